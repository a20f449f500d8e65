//! Counts the rows that silver would keep of a full tick, while its files are still in memory.
//!
//! The default `max_shrink` needs only to know that a tenth of the table stays. So the count stops
//! there, which in a usual snapshot is after a tenth of its files, and nothing is read a second time.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ticklake_context::Result;
use ticklake_rules::{CheckedRows, CompiledContract};
use ticklake_tables::EncodedFile;
use ticklake_values::RowHasher;

pub(crate) struct Census {
    compiled: CompiledContract,
    enough: u64,
    counted: Mutex<Counted>,
}

#[derive(Default)]
struct Counted {
    /// The hashes of the keys, or else the rows of a table without a key.
    keys: HashSet<u128>,
    keyless_rows: u64,
}

impl Census {
    pub fn new(compiled: CompiledContract, enough: u64) -> Self {
        Self { compiled, enough, counted: Mutex::default() }
    }

    /// All that there are, or at least enough.
    pub fn rows(&self) -> u64 {
        let counted = self.counted();
        counted.keys.len() as u64 + counted.keyless_rows
    }

    pub fn add(&self, file: &EncodedFile) -> Result<()> {
        if self.rows() >= self.enough {
            return Ok(());
        }
        let file = file.open()?;
        let rows = CheckedRows::read(&self.compiled, &file, 0..file.rows())?;
        let is_kept = |row: &usize| !rows.failures.contains_key(row) && !rows.is_deleted(*row);
        let kept = (0..rows.count).filter(is_kept);
        if self.compiled.keys.is_empty() {
            self.counted().keyless_rows += kept.count() as u64;
            return Ok(());
        }
        let mut hasher = RowHasher::new(rows.count);
        for key in &self.compiled.keys {
            hasher.add(self.compiled.schema.field(*key).name(), &rows.column(*key)?)?;
        }
        let hashes = hasher.into_numbers();
        self.counted().keys.extend(kept.map(|row| hashes[row]));
        Ok(())
    }

    fn counted(&self) -> MutexGuard<'_, Counted> {
        self.counted.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
