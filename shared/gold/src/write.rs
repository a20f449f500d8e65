//! Runs a plan whole, and streams its rows into files.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use datafusion::logical_expr::LogicalPlan;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use ticklake_catalog::gold_plan;
use ticklake_context::{Context, Error, FileSizes, Result};
use ticklake_incremental::bytes_in;
use ticklake_jobs::Rows;
use ticklake_journal::Staging;
use ticklake_sql::{Relation, Session};
use ticklake_state::StoredRows;
use ticklake_tables::{DataFile, DeltaSchema};

use crate::place::{Place, RangedFile};

/// Stages rows that are of no table's present version, such as a pin's, in `folder`.
pub async fn store_rows(
    staging: &Staging,
    session: &Session,
    folder: Path,
    rows: &Relation,
) -> Result<(DeltaSchema, Vec<DataFile>)> {
    let schema = gold_plan::stored_schema(rows)?;
    let place = Place { state_folder: folder.clone(), folder, schema, origens: None };
    let stored = write(staging, session, &place, session.optimize(rows)?).await?;
    Ok((DeltaSchema(place.schema), stored.files.iter().map(DataFile::without_stats).collect()))
}

/// `plan` is an optimised one.
pub(crate) async fn write(
    staging: &Staging,
    session: &Session,
    place: &Place,
    plan: LogicalPlan,
) -> Result<StoredRows> {
    let child = staging.child();
    let written = try_once(&child, session, place, plan.clone()).await;
    match staging.keep_or_discard(child, written).await {
        // The second try has joins that are slower, and can spill.
        Err(Error::Memory(_)) => try_once(staging, &session.frugal()?, place, plan).await,
        written => written,
    }
}

pub(crate) async fn try_once(
    staging: &Staging,
    session: &Session,
    place: &Place,
    plan: LogicalPlan,
) -> Result<StoredRows> {
    let cores = session.run_by_core(plan).await?;
    let cores = cores.into_iter().map(|rows| rows.map_err(Error::from).boxed()).collect();
    place.list(staging, write_files(staging, place, cores).await?).await
}

/// Each core fills files of its own, so that rows which were read together are stored together, and a
/// later change to them touches few files.
pub(crate) async fn write_files(
    staging: &Staging,
    place: &Place,
    cores: Vec<Rows>,
) -> Result<Vec<RangedFile>> {
    let max_rows = staging.cx.settings.sizes.file_rows;
    let buffers: Vec<_> = cores.iter().map(|_| FileBuffer::new(max_rows)).collect();
    let buffers = Arc::new(Mutex::new(buffers));

    let filling = buffers.clone();
    let numbered = cores.into_iter().enumerate();
    let batches =
        stream::select_all(numbered.map(|(at, core)| core.map_ok(move |rows| (at, rows))));
    let full_files = batches.try_filter_map(move |(at, rows)| {
        let mut buffers = filling.lock().unwrap_or_else(PoisonError::into_inner);
        std::future::ready(Ok(buffers[at].push(rows)))
    });
    let last_files = stream::once(async move {
        let buffers = std::mem::take(&mut *buffers.lock().unwrap_or_else(PoisonError::into_inner));
        stream::iter(gather_rest(buffers, max_rows).into_iter().map(Ok))
    });

    let (job, to) = (staging.clone(), place.clone());
    let written = AtomicU64::new(0);
    let store = move |batches: Vec<RecordBatch>| {
        let stored = to.put(&job, &batches)?;
        let bytes = stored.file.bytes;
        check_bytes(&job.cx, written.fetch_add(bytes, Ordering::Relaxed) + bytes)?;
        job.cx.settings.observer.advance(stored.file.rows);
        Ok(stored)
    };
    staging.cx.pool.stream(full_files.chain(last_files.flatten()), store).try_collect().await
}

pub(crate) fn check_bytes(cx: &Context, written: u64) -> Result<()> {
    let limit = cx.settings.step_bytes;
    if written > limit {
        return Err(Error::Data(format!(
            "it wrote past the limit of {limit} bytes: look for a join that multiplies rows, or raise TICKLAKE_STEP_BYTES"
        )));
    }
    Ok(())
}

/// What the cores have left, in as few files as it fits.
fn gather_rest(buffers: Vec<FileBuffer>, max_rows: usize) -> Vec<Vec<RecordBatch>> {
    let mut all = FileBuffer::new(max_rows);
    let batches = buffers.into_iter().flat_map(|buffer| buffer.batches);
    let mut files: Vec<_> = batches.filter_map(|rows| all.push(rows)).collect();
    files.extend(all.flush());
    files
}

/// Gathers batches until they fill a file.
struct FileBuffer {
    max_rows: usize,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl FileBuffer {
    fn new(max_rows: usize) -> Self {
        Self { max_rows, batches: Vec::new(), rows: 0, bytes: 0 }
    }

    fn push(&mut self, batch: RecordBatch) -> Option<Vec<RecordBatch>> {
        self.bytes += bytes_in(&batch);
        self.rows += batch.num_rows();
        self.batches.push(batch);
        let is_full = self.rows >= self.max_rows || self.bytes >= FileSizes::FILE_BYTES;
        if is_full { self.flush() } else { None }
    }

    fn flush(&mut self) -> Option<Vec<RecordBatch>> {
        let full = std::mem::replace(self, Self::new(self.max_rows));
        (full.rows > 0).then_some(full.batches)
    }
}
