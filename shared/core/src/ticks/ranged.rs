//! Reads a stored ZIP by ranged requests, so that its directory and manifest cost none of its data.

use object_store::GetOptions;
use std::io::{self, Read, Seek, SeekFrom};

use bytes::Bytes;
use object_store::ObjectMeta;
use tokio::runtime::Handle;

use crate::ticks::archive::Archive;
use crate::{Lake, Result};

/// For a directory and a manifest, and for reading a ZIP through.
const SMALL_BLOCK_BYTES: u64 = 256 << 10;
const LARGE_BLOCK_BYTES: u64 = 8 << 20;

pub(crate) async fn read_archive(lake: &Lake, object: &ObjectMeta) -> Result<Archive> {
    read_blocking(RangedReader::new(lake, object, SMALL_BLOCK_BYTES)).await
}

pub(crate) async fn read_content_digest(
    lake: &Lake,
    object: &ObjectMeta,
) -> Result<Option<String>> {
    content_digest_blocking(RangedReader::new(lake, object, LARGE_BLOCK_BYTES)).await
}

pub(crate) async fn content_digest_blocking(
    reader: impl Read + Seek + Send + 'static,
) -> Result<Option<String>> {
    let digest = move || {
        let (archive, mut zip) = Archive::read(reader)?;
        archive.content_digest(&mut zip)
    };
    tokio::task::spawn_blocking(digest).await.map_err(io::Error::other)?
}

pub(crate) async fn read_blocking(reader: impl Read + Seek + Send + 'static) -> Result<Archive> {
    let read = move || Archive::read(reader).map(|(archive, _)| archive);
    tokio::task::spawn_blocking(read).await.map_err(io::Error::other)?
}

struct RangedReader {
    lake: Lake,
    object: ObjectMeta,
    runtime: Handle,
    block_bytes: u64,
    position: u64,
    /// The last few blocks read, by their offset.
    blocks: Vec<(u64, Bytes)>,
}

impl RangedReader {
    fn new(lake: &Lake, object: &ObjectMeta, block_bytes: u64) -> Self {
        Self {
            lake: lake.clone(),
            object: object.clone(),
            runtime: Handle::current(),
            block_bytes,
            position: 0,
            blocks: Vec::new(),
        }
    }

    fn block(&mut self, start: u64) -> io::Result<Bytes> {
        if let Some((_, block)) = self.blocks.iter().find(|(offset, _)| *offset == start) {
            return Ok(block.clone());
        }
        let range = start..self.object.size.min(start + self.block_bytes);
        // An erasure may replace the ZIP meanwhile. That must fail the read, and not pass for damage.
        let options =
            GetOptions::new().with_range(Some(range)).with_if_match(self.object.e_tag.clone());
        let fetch = async {
            self.lake.store().get_opts(&self.object.location, options).await?.bytes().await
        };
        let block = self.runtime.block_on(fetch).map_err(io::Error::other)?;
        self.blocks.truncate(3);
        self.blocks.insert(0, (start, block.clone()));
        Ok(block)
    }
}

impl Read for RangedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.object.size {
            return Ok(0);
        }
        let within = self.position % self.block_bytes;
        let block = self.block(self.position - within)?;
        let count = block.get(within as usize..).unwrap_or_default().read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for RangedReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(by) => self.object.size.checked_add_signed(by),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
