//! Makes the plan that Ballista runs for a job. Its last step gives each task's rows to the job's sink.
//!
//! ```text
//! Finish                     one row for each task: what the sink returned
//!   HashJoin
//!     Repartition by key     Ballista ends a stage here, and shuffles
//!       Scan orders
//!     Repartition by key
//!       Scan lines
//! ```

mod codec;
mod functions;
mod joins;
mod operator;
mod query;
mod stages;
mod task;
mod ticket;

use std::sync::Arc;

use ballista_core::config::BallistaConfig;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};
use datafusion::prelude::SessionConfig;
use ticklake_context::{Error, Result};
use ticklake_jobs::{Job, Source, files_as_rows};

pub use self::codec::Codec;
pub use self::functions::Functions;
pub use self::operator::{Operator, OwnExec};
pub use self::query::{Joins, is_repeatable};
pub use self::stages::obstacle;
use self::task::{Phase, Task};
pub use self::ticket::Ticket;
use crate::MESSAGE_BYTES;
use crate::jobs::OpenJob;

/// Of Parquet. Decoded, that much of a join's side fits in the memory of one task.
const TASK_BYTES: u64 = 16 << 20;
/// So that a core which ends early finds another task.
const TASKS_PER_CORE: usize = 2;
/// The scheduler keeps a note for each pair of a writing and a reading task.
const MAX_TASKS: usize = 512;

pub type Node = Arc<dyn ExecutionPlan>;

pub struct Plan {
    pub root: Node,
    /// Its options go to the executors with each task.
    pub state: SessionState,
}

/// How many tasks a stage has.
pub fn tasks(job: &Job, cores: usize) -> usize {
    let by_size = (job.bytes() / TASK_BYTES) as usize;
    by_size.max(TASKS_PER_CORE * cores).clamp(TASKS_PER_CORE, MAX_TASKS)
}

pub async fn of(open: &Arc<OpenJob>, job: &Job, tasks: usize, joins: Joins) -> Result<Plan> {
    let task = |phase, input| OwnExec::over(Task { job: open.clone(), phase }, input);
    let without_sql = || SessionStateBuilder::new().build();
    let Plan { root: rows, mut state } = match &open.work.source {
        Source::Query(prepared) => query::plan(open.cx.session()?, prepared, tasks, joins).await?,
        Source::Files => Plan { root: files_by_task(job, tasks)?, state: without_sql() },
        Source::Shuffle(shuffle) => {
            let column = Column::new(shuffle.schema.field(shuffle.column).name(), shuffle.column);
            let by_column = Partitioning::Hash(vec![Arc::new(column)], shuffle.sinks);
            let rows = task(Phase::Read, files_by_task(job, tasks)?);
            Plan {
                root: Arc::new(RepartitionExec::try_new(rows, by_column)?),
                state: without_sql(),
            }
        }
    };
    set_for_ballista(state.config_mut())?;
    state.config_mut().options_mut().extensions.insert(Ticket::of(open, job)?);
    Ok(Plan { root: task(Phase::Finish, rows), state })
}

/// What an executor starts from, before a task's own options are set.
pub fn base_config() -> SessionConfig {
    let config = SessionConfig::new().with_option_extension(BallistaConfig::default());
    config.with_option_extension(Ticket::default())
}

fn set_for_ballista(config: &mut SessionConfig) -> Result<()> {
    let options = config.options_mut();
    options.extensions.insert(BallistaConfig::default());
    // These would cut a stage's input into other pieces than the scheduler has counted.
    options.optimizer.enable_round_robin_repartition = false;
    options.optimizer.repartition_file_scans = false;
    options.execution.enable_file_stream_work_stealing = false;
    for (key, value) in [
        // A task's memory is that of one core.
        ("ballista.scheduler.max_partitions_per_task", 1),
        ("ballista.shuffle.reader.max_bytes_in_flight", 16 << 20),
        ("ballista.client.grpc_max_message_size", MESSAGE_BYTES),
        // A piece that cannot be fetched is made again, which seldom takes as long as waiting would.
        ("ballista.client.io_retry_wait_time_ms", 300),
    ] {
        options.set(key, &value.to_string())?;
    }
    Ok(())
}

/// Neighbours stay together, since their rows mostly go to the same sinks.
fn files_by_task(job: &Job, tasks: usize) -> Result<Node> {
    let files: Vec<_> = job.files.values().flatten().cloned().collect();
    let shares = files.chunks(files.len().div_ceil(tasks).max(1));
    let shares = shares.map(|files| Ok::<_, Error>(vec![files_as_rows(files)?]));
    let schema = files_as_rows(&[])?.schema();
    Ok(MemorySourceConfig::try_new_exec(&shares.collect::<Result<Vec<_>>>()?, schema, None)?)
}
