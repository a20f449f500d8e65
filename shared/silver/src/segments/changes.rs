//! Gathers a table's change set from the jobs that merge its segments.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::{ArrayRef, Int8Array, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use ticklake_context::{FileSizes, Result};
use ticklake_state::{ChangeSet, columns, encoder};
use ticklake_tables::{DataFile, EncodedFile};

use crate::segments::{MergeJob, Segment, SegmentedTable};

#[derive(Clone, Copy)]
pub(crate) enum Sign {
    Removed = -1,
    Added = 1,
}

pub(crate) struct ChangeLog {
    table: Arc<SegmentedTable>,
    schema: SchemaRef,
    gathered: Mutex<Gathered>,
}

#[derive(Default)]
struct Gathered {
    set: ChangeSet,
    /// Not in a file yet.
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl ChangeLog {
    pub fn new(table: &Arc<SegmentedTable>) -> Self {
        let mut fields = table.row_fields();
        fields.push(columns::field(ChangeSet::SIGN, DataType::Int8));
        let schema = Arc::new(Schema::new(fields));
        Self { table: table.clone(), schema, gathered: Mutex::default() }
    }

    fn gathered(&self) -> MutexGuard<'_, Gathered> {
        self.gathered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes what a job did, which made `segments` and took `removed` rows out of its own.
    /// `rows` gives the columns of the removed or the added rows, if those are worth storing.
    pub fn record(
        &self,
        job: &MergeJob,
        segments: &[Segment],
        removed: usize,
        rows: impl Fn(Sign) -> Result<Vec<ArrayRef>>,
    ) -> Result<()> {
        let old = job.segment.as_ref().and_then(|segment| segment.file.as_ref());
        // Its reader then has at most a few times the rows to read, and a file less is written.
        let is_worth_naming =
            |old: &DataFile| old.rows as usize <= 4 * removed.max(self.table.sizes().tail_for(0));
        if old.is_none_or(|old| job.covers_whole_segment() && is_worth_naming(old)) {
            self.add_files(Sign::Removed, old);
            self.add_files(
                Sign::Added,
                segments.iter().filter_map(|segment| segment.file.as_ref()),
            );
            return Ok(());
        }
        self.add_rows(Sign::Removed, rows(Sign::Removed)?)?;
        self.add_rows(Sign::Added, rows(Sign::Added)?)
    }

    pub fn add_files<'a>(&self, sign: Sign, files: impl IntoIterator<Item = &'a DataFile>) {
        let set = &mut self.gathered().set;
        let list = match sign {
            Sign::Removed => &mut set.removed_files,
            Sign::Added => &mut set.added_files,
        };
        list.extend(files.into_iter().map(DataFile::without_stats));
    }

    fn add_rows(&self, sign: Sign, mut columns: Vec<ArrayRef>) -> Result<()> {
        let count = columns[0].len();
        if count == 0 {
            return Ok(());
        }
        columns.push(Arc::new(Int8Array::from_value(sign as i8, count)));
        let batch = RecordBatch::try_new(self.schema.clone(), columns)?;
        let is_full = {
            let mut gathered = self.gathered();
            gathered.rows += count;
            gathered.bytes += batch.get_array_memory_size();
            gathered.batches.push(batch);
            gathered.rows >= self.table.sizes().file_rows
                || gathered.bytes >= FileSizes::FILE_BYTES / 4
        };
        if is_full { self.flush() } else { Ok(()) }
    }

    fn flush(&self) -> Result<()> {
        let batches = {
            let mut gathered = self.gathered();
            gathered.rows = 0;
            gathered.bytes = 0;
            std::mem::take(&mut gathered.batches)
        };
        if batches.is_empty() {
            return Ok(());
        }
        let mut chunks = Vec::new();
        for (at, field) in self.schema.fields().iter().enumerate() {
            let mut encoder = encoder(field);
            batches.iter().try_for_each(|batch| encoder.write(batch.column(at)))?;
            chunks.push(encoder.finish()?);
        }
        let file =
            self.table.staging.put(&self.table.state_folder, EncodedFile::assemble(chunks)?)?;
        self.gathered().set.signed_rows.push(file.without_stats());
        Ok(())
    }

    /// Blocks.
    pub fn finish(&self) -> Result<ChangeSet> {
        self.flush()?;
        Ok(std::mem::take(&mut self.gathered().set))
    }
}
