//! The three inputs of a merge: a segment's rows, its tombstones, and the incoming rows.

use std::cell::OnceCell;
use std::fmt::Debug;

use arrow::array::{ArrayRef, AsArray, BooleanArray, new_empty_array};
use arrow::row::{Row, Rows};
use ticklake_context::{FileSizes, Result};
use ticklake_rules::CompiledContract;
use ticklake_state::read_as;
use ticklake_tables::{DataFile, StoredFile};

use crate::segments::{MergeJob, SegmentedTable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Table,
    Tombstones,
    Incoming,
}

impl Origin {
    pub const ALL: [Self; 3] = [Self::Table, Self::Tombstones, Self::Incoming];
}

/// Rows in key order, whose other columns are decoded on demand.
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
        let incoming = table.concat_incoming(&job.incoming)?;
        Ok(Self {
            table: Side::new(table, fetch(&table.folder, rows)?, &[])?,
            tombstones: Side::new(table, fetch(&table.state_folder, tombstones)?, &[])?,
            incoming: Side::new(table, None, incoming.columns())?,
            deletes: incoming.column(table.compiled.column_count()).as_boolean().clone(),
        })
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
