//! Where a segmented table's files are, and what its rows look like.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use object_store::path::Path;
use ticklake_context::{FileSizes, Result};
use ticklake_core::TableName;
use ticklake_core::model::layout::Layer;
use ticklake_journal::Staging;
use ticklake_rules::CompiledContract;
use ticklake_state::columns;
use ticklake_tables::{DataFile, StoredFile};

use super::index::KeyEncoder;
use crate::segments::Segment;

/// The column after silver's, in incoming rows, that says whether a row deletes its key.
pub(crate) const DELETED: &str = "_metadata_deleted";

pub(crate) struct SegmentedTable {
    pub compiled: Arc<CompiledContract>,
    pub keys: KeyEncoder,
    pub staging: Staging,
    /// For the segments' rows.
    pub folder: Path,
    /// For their tombstones, and the index.
    pub state_folder: Path,
    incoming_schema: SchemaRef,
}

impl SegmentedTable {
    /// `name` is that of the silver table or of its history.
    pub fn new(
        staging: &Staging,
        compiled: &Arc<CompiledContract>,
        name: &TableName,
    ) -> Result<Self> {
        let id = Layer::Silver.table(name);
        let mut incoming = compiled.schema.fields().to_vec();
        incoming.push(columns::field(DELETED, DataType::Boolean));
        Ok(Self {
            keys: KeyEncoder::new(compiled)?,
            folder: staging.cx.folder(&id),
            state_folder: staging.cx.state_folder(&id),
            compiled: compiled.clone(),
            staging: staging.clone(),
            incoming_schema: Arc::new(Schema::new(incoming)),
        })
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

    /// Rows as a merge takes them: silver's columns, then [`DELETED`].
    pub fn incoming_batch(
        &self,
        mut columns: Vec<ArrayRef>,
        deleted: ArrayRef,
    ) -> Result<RecordBatch> {
        columns.push(deleted);
        Ok(RecordBatch::try_new(self.incoming_schema.clone(), columns)?)
    }

    /// The same rows in one batch.
    pub fn concat_incoming(&self, batches: &[RecordBatch]) -> Result<RecordBatch> {
        Ok(concat_batches(&self.incoming_schema, batches)?)
    }

    /// How many of a job's `rows` go into segments of the usual size. The rest, at the table's end,
    /// get a small segment of their own, since the next tick will probably rewrite that one.
    pub fn rows_before_tail(&self, rows: usize, is_tail: bool) -> usize {
        let tail_rows = self.sizes().tail_rows();
        if is_tail && rows > 2 * tail_rows { rows - tail_rows } else { rows }
    }
}
