//! A bronze file as silver sees it, with nothing left out, for those who ask what became of a row.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use ticklake_context::Result;
use ticklake_tables::StoredFile;

use crate::contract::CompiledContract;
use crate::rows::CheckedRows;

pub struct JudgedFile {
    /// In silver's columns.
    pub rows: RecordBatch,
    /// By row, the names of what it fails.
    pub failures: BTreeMap<usize, Vec<String>>,
    pub deletes: Vec<bool>,
}

impl JudgedFile {
    pub fn of(compiled: &CompiledContract, file: &StoredFile) -> Result<Self> {
        let rows = CheckedRows::read(compiled, file, 0..file.rows())?;
        let columns =
            (0..compiled.column_count()).map(|at| rows.column(at)).collect::<Result<_>>()?;
        Ok(Self {
            rows: RecordBatch::try_new(compiled.schema.clone(), columns)?,
            deletes: (0..rows.count).map(|row| rows.is_deleted(row)).collect(),
            failures: rows.failures,
        })
    }
}
