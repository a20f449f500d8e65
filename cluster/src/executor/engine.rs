//! Runs a task as Ballista does, but with ticklake's own operators, errors and stacks.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_executor::execution_engine::{
    DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor,
};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt, stream};
use ticklake_context::Error;
use ticklake_core::ports::Mailbox;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::connections::Connections;
use crate::failures;
use crate::plan::{Node, Operator, OwnExec};

pub struct Engine {
    ballista: DefaultExecutionEngine,
    /// Apart from the threads that send heartbeats, which a busy task must not hold up.
    threads: Handle,
}

impl Engine {
    pub fn new(cores: usize) -> std::io::Result<Self> {
        // It lasts as long as the process, and a runtime cannot be dropped from within another.
        let runtime = Box::leak(Box::new(crate::runtime().worker_threads(cores).build()?));
        let ballista = DefaultExecutionEngine::with_client_pool(Arc::new(Connections::default()));
        Ok(Self { ballista, threads: runtime.handle().clone() })
    }
}

impl ExecutionEngine for Engine {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        writer: Node,
        work_dir: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let guard = Guard::default();
        let [rows] = writer.children()[..] else {
            return exec_err!("a task has no shuffle writer");
        };
        let rows = OwnExec::over(guard.clone(), ticklake_sql::with_own_operators(rows.clone())?);
        let writer = replace_children_if_necessary(writer, vec![rows])?;
        let ballista = self
            .ballista
            .create_query_stage_exec(job, stage, task, partitions, writer, work_dir, config)?;
        Ok(Arc::new(GuardedTask { ballista, guard, threads: self.threads.clone() }))
    }
}

/// Stands between a task's rows and Ballista's writer.
#[derive(Clone, Default)]
struct Guard {
    /// Ballista stops waiting for a task that it cancels, but its writer would go on.
    cancelled: CancellationToken,
    /// Kept from the writer, which would log them with their values.
    errors: Arc<Mailbox<DataFusionError>>,
}

impl Operator for Guard {
    const NAME: &'static str = "GuardExec";

    fn run(&self, input: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let (schema, Self { cancelled, errors }) = (input.schema(), self.clone());
        let rows = input.take_until(cancelled.clone().cancelled_owned()).map_err(move |error| {
            errors.add([error]);
            exec_datafusion_err!("a task failed")
        });
        // Rows that were cut short must not pass for all.
        let end = stream::once(async move { cancelled.is_cancelled() });
        let end = end.filter_map(async |is_cut| is_cut.then(|| exec_err!("a task was cancelled")));
        Box::pin(RecordBatchStreamAdapter::new(schema, rows.chain(end)))
    }
}

struct GuardedTask {
    ballista: Arc<dyn QueryStageExecutor>,
    guard: Guard,
    threads: Handle,
}

#[async_trait]
impl QueryStageExecutor for GuardedTask {
    async fn execute_query_stage(
        &self,
        task: usize,
        context: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        let _cancels_when_dropped = self.guard.cancelled.drop_guard_ref();
        let ballista = self.ballista.clone();
        let run =
            self.threads.spawn(async move { ballista.execute_query_stage(task, context).await });
        let written = run.await.unwrap_or_else(|_| exec_err!("a task panicked"));
        let first_error = self.guard.errors.take().into_iter().next();
        first_error.map_or(written.map_err(with_disks_error), Err).map_err(failures::for_ballista)
    }

    /// None, since the scheduler never learns of the end of a task that has more than another of its stage.
    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        Vec::new()
    }
}

/// Ballista's writer keeps only the text of a disk's error, which must not pass for a fault in the data.
fn with_disks_error(error: DataFusionError) -> DataFusionError {
    match error.find_root() {
        DataFusionError::Execution(text) if text.contains("Os { code") => {
            failures::wrapped(Error::of_cluster(format!("an executor's disk failed: {text}")))
        }
        _ => error,
    }
}

impl fmt::Display for GuardedTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.ballista, f)
    }
}

impl fmt::Debug for GuardedTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.ballista, f)
    }
}
