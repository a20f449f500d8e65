//! Room for what one table's update holds between its steps: memory up to a budget, then a file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use ticklake_context::Result;

/// Of the memory that SQL may have, since several tables are updated at once.
const MEMORY_SHARES: usize = 4;

pub(crate) struct Scratch {
    budget: usize,
    asked_bytes: AtomicUsize,
    file: OnceLock<File>,
    file_bytes: AtomicU64,
}

impl Scratch {
    pub fn new(memory_bytes: usize) -> Self {
        Self {
            budget: memory_bytes / MEMORY_SHARES,
            asked_bytes: AtomicUsize::default(),
            file: OnceLock::new(),
            file_bytes: AtomicU64::default(),
        }
    }

    /// Whether this many more bytes may stay in memory.
    pub fn reserve(&self, bytes: usize) -> bool {
        self.asked_bytes.fetch_add(bytes, Relaxed) + bytes <= self.budget
    }

    /// Returns where the bytes start.
    pub fn write(&self, bytes: &[u8]) -> Result<u64> {
        let start = self.file_bytes.fetch_add(bytes.len() as u64, Relaxed);
        self.file()?.write_all_at(bytes, start)?;
        Ok(start)
    }

    pub fn read(&self, start: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file()?.read_exact_at(&mut bytes, start)?;
        Ok(bytes)
    }

    fn file(&self) -> Result<&File> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        let file = tempfile::tempfile()?;
        Ok(self.file.get_or_init(|| file))
    }
}
