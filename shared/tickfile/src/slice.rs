//! A Parquet file where it lies: in a ZIP, or in the scratch file that it was inflated into.

use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parquet::file::reader::{ChunkReader, Length};
use ticklake_context::Result;

/// A stretch of a file that any number of threads can read at once.
#[derive(Clone, Debug)]
pub struct FileSlice {
    file: Arc<File>,
    start: u64,
    length: u64,
    position: u64,
    /// A part of it that is in memory, and where that starts.
    held: Option<(u64, Bytes)>,
}

impl FileSlice {
    pub fn whole(file: File) -> Result<Self> {
        let length = file.metadata()?.len();
        Ok(Self { file: Arc::new(file), start: 0, length, position: 0, held: None })
    }

    /// The `length` bytes from `start` on. In a scratch file they need not have been written yet.
    pub fn part(&self, start: u64, length: u64) -> Self {
        Self { file: self.file.clone(), start: self.start + start, length, position: 0, held: None }
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        Ok(self.file.write_all_at(bytes, self.start + offset)?)
    }

    /// Room for an entry of this size, on a file of its own.
    pub fn scratch(length: u64) -> Result<Self> {
        Ok(Self { length, ..Self::whole(tempfile::tempfile()?)? })
    }

    /// The same slice with `span` read at once, for decoding and copying to share.
    pub fn holding(&self, span: std::ops::Range<u64>) -> Result<Self> {
        Ok(Self {
            held: Some((span.start, self.get_bytes(span.start, (span.end - span.start) as usize)?)),
            ..self.clone()
        })
    }

    fn held(&self, start: u64, length: usize) -> Option<Bytes> {
        let (first, bytes) = self.held.as_ref()?;
        let from = usize::try_from(start.checked_sub(*first)?).ok()?;
        (from.checked_add(length)? <= bytes.len()).then(|| bytes.slice(from..from + length))
    }
}

impl Read for FileSlice {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (buffer.len() as u64).min(self.length.saturating_sub(self.position)) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let count = self.file.read_at(&mut buffer[..wanted], self.start + self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for FileSlice {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(by) => self.length.checked_add_signed(by),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl Length for FileSlice {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for FileSlice {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(512, Self { position: start, ..self.clone() }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if let Some(bytes) = self.held(start, length) {
            return Ok(bytes);
        }
        // Checked before allocating, since a damaged file may ask for any length.
        if start.saturating_add(length as u64) > self.length {
            return Err(parquet::errors::ParquetError::EOF(
                "it refers to bytes past its end".into(),
            ));
        }
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, self.start + start)?;
        Ok(bytes.into())
    }
}
