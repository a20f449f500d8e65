//! A bronze file as silver sees it, with nothing left out, for those who ask what became of a row.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use ticklake_tables::StoredFile;

use super::Shape;
use super::rows::Rows;
use crate::Result;

pub(crate) struct Delivered {
    /// In silver's columns.
    pub rows: RecordBatch,
    /// By row, the names of what it fails.
    pub failures: BTreeMap<usize, Vec<String>>,
    pub deletes: Vec<bool>,
}

impl Delivered {
    pub fn of(shape: &Shape, file: &StoredFile) -> Result<Self> {
        let rows = Rows::read(shape, file, 0..file.rows())?;
        let columns = (0..shape.cells.len()).map(|at| rows.column(at)).collect::<Result<_>>()?;
        Ok(Self {
            rows: RecordBatch::try_new(shape.schema.clone(), columns)?,
            deletes: (0..rows.count).map(|row| rows.is_deleted(row)).collect(),
            failures: rows.failures,
        })
    }
}
