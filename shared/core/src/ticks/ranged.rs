//! Reads a stored ZIP's directory and manifest by ranged requests, without fetching its data.

use std::io::{self, Read, Seek, SeekFrom};

use bytes::Bytes;
use object_store::{ObjectMeta, ObjectStoreExt};
use tokio::runtime::Handle;

use crate::ticks::archive::Archive;
use crate::{Lake, Result};

const BLOCK_BYTES: u64 = 256 << 10;

pub(crate) async fn read_archive(lake: &Lake, object: &ObjectMeta) -> Result<Archive> {
    let reader = RangedReader {
        lake: lake.clone(),
        object: object.clone(),
        runtime: Handle::current(),
        position: 0,
        blocks: Vec::new(),
    };
    read_blocking(reader).await
}

pub(crate) async fn read_blocking(reader: impl Read + Seek + Send + 'static) -> Result<Archive> {
    let read = move || Archive::read(reader).map(|(archive, _)| archive);
    tokio::task::spawn_blocking(read).await.map_err(io::Error::other)?
}

struct RangedReader {
    lake: Lake,
    object: ObjectMeta,
    runtime: Handle,
    position: u64,
    /// The last few blocks read, by their offset.
    blocks: Vec<(u64, Bytes)>,
}

impl RangedReader {
    fn block(&mut self, start: u64) -> io::Result<Bytes> {
        if let Some((_, block)) = self.blocks.iter().find(|(offset, _)| *offset == start) {
            return Ok(block.clone());
        }
        let range = start..self.object.size.min(start + BLOCK_BYTES);
        let fetch = self.lake.store().get_range(&self.object.location, range);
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
        let within = self.position % BLOCK_BYTES;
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
