//! Runs the small queries of one change, each on a task of its own and all within one set of limits.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::runtime::SpawnedTask;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use ticklake_sql::{Error, Session};

use crate::Stop;
use crate::derive::Derived;
use crate::rows::{bytes_in, relabelled, schema_of};

const REACHES_TOO_FAR: &str = "the change reaches too many rows";

/// What working out a change may take in all, before a whole run is the better way.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub memory_bytes: u64,
    pub rows_in_memory: u64,
    /// Of the files that are searched.
    pub file_bytes: u64,
    /// Of the part's own rows, which are computed again for their keys.
    pub own_rows: u64,
}

pub(crate) struct Queries {
    session: Session,
    left: Mutex<Limits>,
}

impl Queries {
    pub fn new(session: Session, limits: Limits) -> Arc<Self> {
        Arc::new(Self { session, left: Mutex::new(limits) })
    }

    /// Most of a small query is planning. On the caller's task, that would leave the other cores idle.
    pub async fn run(self: &Arc<Self>, plan: LogicalPlan) -> Derived<RecordBatch> {
        let task = SpawnedTask::spawn(self.clone().collect(plan));
        task.join_unwind().await.map_err(|error| Error::ExecutionJoin(Box::new(error)))?
    }

    async fn collect(self: Arc<Self>, plan: LogicalPlan) -> Derived<RecordBatch> {
        let schema = schema_of(plan.schema());
        let mut stream = self.session.run_optimized(plan).await?;
        let mut batches = Vec::new();
        while let Some(rows) = stream.try_next().await? {
            spend(&mut self.left().rows_in_memory, rows.num_rows() as u64)?;
            spend(&mut self.left().memory_bytes, bytes_in(&rows) as u64)?;
            batches.push(relabelled(&rows, &schema)?);
        }
        Ok(concat_batches(&schema, &batches)?)
    }

    pub fn spend_on_files(&self, bytes: u64) -> Derived<()> {
        spend(&mut self.left().file_bytes, bytes)
    }

    pub fn spend_on_own_rows(&self, rows: usize) -> Derived<()> {
        spend(&mut self.left().own_rows, rows as u64)
    }

    fn left(&self) -> MutexGuard<'_, Limits> {
        self.left.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn spend(left: &mut u64, amount: u64) -> Derived<()> {
    *left = left.checked_sub(amount).ok_or(Stop::Whole(REACHES_TOO_FAR))?;
    Ok(())
}
