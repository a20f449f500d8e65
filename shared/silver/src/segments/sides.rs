//! The three inputs of a merge: a segment's rows, its tombstones, and the incoming rows.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt::Debug;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_empty_array};
use arrow::compute::{filter_record_batch, not, take};
use arrow::datatypes::FieldRef;
use arrow::row::{Row, Rows};
use foldhash::fast::RandomState;
use ticklake_context::{FileSizes, Result};
use ticklake_rules::CompiledContract;
use ticklake_state::read_as;
use ticklake_tables::{DataFile, StoredFile};

use crate::segments::{MergeJob, SegmentedTable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    Table,
    Tombstones,
    Incoming,
}

impl Origin {
    pub const ALL: [Self; 3] = [Self::Table, Self::Tombstones, Self::Incoming];
}

/// Rows whose keys are known, and whose other columns are decoded on demand. They are in key order,
/// but for a file that silver copied from bronze.
pub(crate) struct Side<'a> {
    compiled: &'a CompiledContract,
    /// `None` for the incoming rows, and for a side without rows.
    pub file: Option<StoredFile>,
    pub keys: Rows,
    columns: Vec<OnceCell<ArrayRef>>,
}

impl<'a> Side<'a> {
    fn new(
        table: &'a SegmentedTable,
        file: Option<StoredFile>,
        decoded: &[ArrayRef],
    ) -> Result<Self> {
        let compiled = table.compiled.as_ref();
        let cell = |at| decoded.get(at).cloned().map_or_else(OnceCell::new, OnceCell::from);
        let columns = (0..compiled.column_count()).map(cell).collect();
        let mut side = Self { compiled, file, keys: table.keys.no_keys(), columns };
        side.keys = table.keys.encode(compiled.keys.iter().map(|at| side.column(*at)))?;
        Ok(side)
    }

    pub fn row_count(&self) -> usize {
        self.keys.num_rows()
    }

    /// One of silver's columns, which is then kept.
    pub fn column(&self, at: usize) -> Result<ArrayRef> {
        let column = self.column_once(at)?;
        Ok(self.columns[at].get_or_init(|| column).clone())
    }

    /// The given ascending rows of a column, which may be one that only a history has.
    pub fn rows_of(&self, at: usize, field: &FieldRef, rows: &[usize]) -> Result<ArrayRef> {
        match (self.columns.get(at).and_then(OnceCell::get), &self.file) {
            (Some(column), _) => {
                let picks = UInt32Array::from_iter_values(rows.iter().map(|row| *row as u32));
                Ok(take(column, &picks, None)?)
            }
            (None, Some(file)) if !rows.is_empty() => {
                let ranges = Vec::from_iter(rows.iter().map(|row| *row..row + 1));
                read_as(file, field, Some(&ranges))
            }
            (None, _) => Ok(new_empty_array(field.data_type())),
        }
    }

    /// For a column that is needed once, and so is not kept.
    pub fn column_once(&self, at: usize) -> Result<ArrayRef> {
        let field = &self.compiled.schema.fields()[at];
        match (self.columns[at].get(), &self.file) {
            (Some(column), _) => Ok(column.clone()),
            (None, Some(file)) => read_as(file, field, None),
            (None, None) => Ok(new_empty_array(field.data_type())),
        }
    }
}

pub(crate) struct Sides<'a> {
    pub table: Side<'a>,
    pub tombstones: Side<'a>,
    pub incoming: Side<'a>,
    /// Whether each incoming row deletes its key.
    pub deletes: BooleanArray,
    /// For each incoming row, one that the segment has for its key.
    pub stored: Vec<Option<(Origin, usize)>>,
    batch: RecordBatch,
}

impl<'a> Sides<'a> {
    pub fn read(table: &'a SegmentedTable, job: &MergeJob) -> Result<Self> {
        let fetch = |folder, file: Option<&DataFile>| {
            file.map(|file| table.staging.fetch(folder, file)).transpose()
        };
        let segment = job.segment.as_ref();
        let rows = segment.and_then(|segment| segment.file.as_ref());
        // A deletion from before a full tick no longer keeps any row out.
        let tombstones = segment
            .filter(|segment| !segment.superseded)
            .and_then(|segment| segment.tombstones.as_ref());
        let rows = Side::new(table, fetch(&table.folder, rows)?, &[])?;
        let tombstones = Side::new(table, fetch(&table.state_folder, tombstones)?, &[])?;
        Self::new(table, rows, tombstones, table.concat_incoming(&job.incoming)?)
    }

    fn new(
        table: &'a SegmentedTable,
        rows: Side<'a>,
        tombstones: Side<'a>,
        batch: RecordBatch,
    ) -> Result<Self> {
        let mut sides = Self {
            table: rows,
            tombstones,
            incoming: Side::new(table, None, batch.columns())?,
            deletes: batch.column(table.compiled.column_count()).as_boolean().clone(),
            stored: Vec::new(),
            batch,
        };
        sides.stored = sides.match_keys();
        Ok(sides)
    }

    fn match_keys(&self) -> Vec<Option<(Origin, usize)>> {
        let keys = &self.incoming.keys;
        let mut stored = vec![None; keys.num_rows()];
        if self.table.row_count() + self.tombstones.row_count() == 0 {
            return stored;
        }
        // Of equal keys, the last row is found.
        let last_rows: HashMap<_, _, RandomState> =
            keys.iter().map(|key| key.data()).zip(0..).collect();
        for origin in [Origin::Table, Origin::Tombstones] {
            for (row, key) in self.get(origin).keys.iter().enumerate() {
                if let Some(&incoming) = last_rows.get(key.data()) {
                    stored[incoming] = Some((origin, row));
                }
            }
        }
        for row in (1..stored.len()).rev() {
            if keys.row(row - 1) == keys.row(row) {
                stored[row - 1] = stored[row];
            }
        }
        stored
    }

    /// The same without some incoming rows, and those rows.
    pub fn split_off(
        self,
        table: &'a SegmentedTable,
        leaving: &BooleanArray,
    ) -> Result<(Self, RecordBatch)> {
        let staying = filter_record_batch(&self.batch, &not(leaving)?)?;
        let left = filter_record_batch(&self.batch, leaving)?;
        Ok((Self::new(table, self.table, self.tombstones, staying)?, left))
    }

    pub fn get(&self, origin: Origin) -> &Side<'a> {
        match origin {
            Origin::Table => &self.table,
            Origin::Tombstones => &self.tombstones,
            Origin::Incoming => &self.incoming,
        }
    }

    pub fn key(&self, origin: Origin, row: usize) -> Row<'_> {
        self.get(origin).keys.row(row)
    }

    /// How many files the segment's own rows would fill by their decoded size, which is what limits
    /// a file of wide rows.
    pub fn files_by_size(&self) -> usize {
        let bytes = self.table.file.as_ref().map_or(0, |file| file.plain_bytes() as usize);
        bytes.div_ceil(FileSizes::FILE_BYTES)
    }
}
