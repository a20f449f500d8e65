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
mod hints;
mod joins;
mod operator;
mod query;
mod shuffle_keys;
mod sorts;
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
use ticklake_context::Result;
use ticklake_jobs::{Job, Source, files_as_rows};
use ticklake_tables::DataFile;

pub use self::codec::Codec;
pub use self::functions::Functions;
pub use self::operator::{Operator, OwnExec};
pub use self::query::{Joins, is_repeatable};
pub use self::stages::{UNFIT, obstacle};
use self::task::{Phase, Task};
pub use self::ticket::Ticket;
use crate::MESSAGE_BYTES;
use crate::jobs::OpenJob;

/// Of Parquet. Decoded, the smaller side of a join of that much fits in the memory of one task.
/// Smaller tasks cost more, since a shuffle has a piece for each pair of them.
const TASK_BYTES: u64 = 64 << 20;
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

/// How many tasks a stage has: as many for each core.
pub fn tasks(open: &OpenJob, job: &Job, cores: usize) -> Result<usize> {
    let bytes = open.query().map_or(Ok(job.bytes()), |plan| query::bytes_read(plan, &job.files))?;
    let per_core = (bytes / TASK_BYTES).div_ceil(cores as u64) as usize;
    Ok((per_core.max(TASKS_PER_CORE) * cores).min(MAX_TASKS))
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
        // The sender takes 8 MiB for each, however small it is.
        ("ballista.shuffle.reader.max_blocks_in_flight_per_address", 2),
        ("ballista.client.grpc_max_message_size", MESSAGE_BYTES),
        // A piece that cannot be fetched is made again, which seldom takes as long as waiting would.
        ("ballista.client.io_retry_wait_time_ms", 300),
    ] {
        options.set(key, &value.to_string())?;
    }
    Ok(())
}

/// They are dealt in turn. Neighbours often go to one sink, which holds each piece of a shuffle in
/// memory whole.
fn files_by_task(job: &Job, tasks: usize) -> Result<Node> {
    let files: Vec<_> = job.files.values().flatten().collect();
    let share = |first| {
        let dealt = files.iter().skip(first).step_by(tasks).map(|file| DataFile::clone(file));
        Ok(vec![files_as_rows(&dealt.collect::<Vec<_>>())?])
    };
    let shares = (0..tasks.min(files.len())).map(share);
    let schema = files_as_rows(&[])?.schema();
    Ok(MemorySourceConfig::try_new_exec(&shares.collect::<Result<Vec<_>>>()?, schema, None)?)
}
