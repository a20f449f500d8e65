//! Where a segmented table's files are, and what its rows look like.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use object_store::path::Path;
use ticklake_context::{FileSizes, Result};
use ticklake_core::TableName;
use ticklake_core::model::table_id::Layer;
use ticklake_journal::Staging;
use ticklake_rules::{CheckedRows, CompiledContract};
use ticklake_state::{columns, encoder};
use ticklake_tables::{DataFile, EncodedFile, StoredFile};

use super::index::KeyEncoder;
use super::scratch::Scratch;
use crate::segments::{Segment, Sorter};

/// The column after silver's, in incoming rows, that says whether a row deletes its key.
pub(crate) const DELETED: &str = "_metadata_deleted";
/// The next two: the group that a row goes to, and whether the key index knows it for a re-send.
const GROUP: &str = "_metadata_group";
const RESENT: &str = "_metadata_resent";

/// Which rows of each key a table has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holds {
    Winners,
    Versions,
}

pub(crate) struct SegmentedTable {
    pub compiled: Arc<CompiledContract>,
    pub holds: Holds,
    pub keys: KeyEncoder,
    pub staging: Staging,
    /// For the segments' rows.
    pub folder: Path,
    /// For their tombstones, the indexes and the change sets.
    pub state_folder: Path,
    pub incoming_schema: SchemaRef,
    pub scratch: Scratch,
    /// For each of silver's columns, whether this update has changed it in any file so far.
    pub updated_columns: Vec<AtomicBool>,
}

impl SegmentedTable {
    /// `name` is that of the silver table or of its history.
    pub fn new(
        staging: &Staging,
        compiled: &Arc<CompiledContract>,
        name: &TableName,
        holds: Holds,
    ) -> Result<Self> {
        let id = Layer::Silver.table(name);
        let mut incoming = compiled.schema.fields().to_vec();
        incoming.push(columns::field(DELETED, DataType::Boolean));
        incoming.push(columns::field(GROUP, DataType::UInt32));
        incoming.push(columns::field(RESENT, DataType::Boolean));
        Ok(Self {
            keys: KeyEncoder::new(compiled)?,
            folder: staging.cx.folder(&id),
            state_folder: staging.cx.state_folder(&id),
            compiled: compiled.clone(),
            holds,
            staging: staging.clone(),
            incoming_schema: Arc::new(Schema::new(incoming)),
            scratch: Scratch::new(staging.cx.settings.memory_bytes),
            updated_columns: (0..compiled.column_count()).map(|_| false.into()).collect(),
        })
    }

    /// The columns of a segment's file.
    pub fn row_fields(&self) -> Vec<FieldRef> {
        let mut fields = self.compiled.schema.fields().to_vec();
        if self.holds == Holds::Versions {
            fields.extend(columns::history_fields());
        }
        fields
    }

    /// Those of its tombstones. A history keeps each one's place among its key's events.
    pub fn tombstone_fields(&self) -> Vec<FieldRef> {
        let compiled = &self.compiled;
        let field = |at: usize| compiled.schema.fields()[at].clone();
        if self.holds == Holds::Winners {
            return compiled.tombstone_columns().into_iter().map(field).collect();
        }
        let audit = [compiled.row_hash_column(), compiled.tick_id_column()];
        let own = self.key_and_watermark().into_iter().chain(audit).map(field);
        own.chain([columns::field(columns::POSITION, DataType::Int64)]).collect()
    }

    pub fn key_and_watermark(&self) -> Vec<usize> {
        let mut columns = self.compiled.tombstone_columns();
        columns.retain(|at| *at < self.compiled.row_hash_column());
        columns
    }

    /// The name of the key's first column.
    pub fn first_key(&self) -> Option<String> {
        self.compiled.keys.first().map(|at| self.compiled.schema.field(*at).name().clone())
    }

    pub fn sizes(&self) -> FileSizes {
        self.staging.cx.settings.sizes
    }

    /// A table without an index has no segments.
    pub async fn read_index(&self, index: Option<&DataFile>) -> Result<Vec<Segment>> {
        let Some(index) = index else { return Ok(Vec::new()) };
        let file = StoredFile::fetch(self.staging.cx.store(), &self.state_folder, index).await?;
        self.keys.read_index(&file)
    }

    /// The given rows as a merge takes them: silver's columns, [`DELETED`], [`GROUP`] and [`RESENT`].
    pub fn incoming_batch(
        &self,
        rows: &CheckedRows,
        picks: &UInt32Array,
        groups: Vec<u32>,
        resent: Vec<bool>,
    ) -> Result<RecordBatch> {
        let mut columns = rows.columns(picks)?;
        // Versions are told apart by their hashes, so all are hashed under today's columns.
        if self.holds == Holds::Versions {
            columns[self.compiled.row_hash_column()] = rows.hashes(picks)?;
        }
        columns.push(rows.deletions(picks));
        columns.push(Arc::new(UInt32Array::from(groups)));
        columns.push(Arc::new(BooleanArray::from(resent)));
        Ok(RecordBatch::try_new(self.incoming_schema.clone(), columns)?)
    }

    pub fn group_column(&self) -> usize {
        self.compiled.column_count() + 1
    }

    pub fn resent_column(&self) -> usize {
        self.compiled.column_count() + 2
    }

    /// For about this many incoming `rows`, by group and key.
    pub fn sorter(self: &Arc<Self>, rows: usize) -> Result<Arc<Sorter>> {
        let columns = [&[self.group_column()], &self.compiled.keys[..]].concat();
        Sorter::new(self, &self.incoming_schema, columns, rows)
    }

    /// Stages a file in `folder`. Each of the `columns` is dropped before the next is made.
    pub fn put_columns(
        &self,
        folder: &Path,
        fields: &[FieldRef],
        columns: impl Iterator<Item = Result<ArrayRef>>,
    ) -> Result<DataFile> {
        let mut chunks = Vec::new();
        for (field, column) in fields.iter().zip(columns) {
            let mut encoder = encoder(field);
            encoder.write(&column?)?;
            chunks.push(encoder.finish()?);
        }
        self.staging.put(folder, EncodedFile::assemble(chunks)?)
    }

    /// The same rows in one batch.
    pub fn concat_incoming(&self, batches: &[RecordBatch]) -> Result<RecordBatch> {
        Ok(concat_batches(&self.incoming_schema, batches)?)
    }
}
