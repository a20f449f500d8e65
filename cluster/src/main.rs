//! `ticklake-cluster`: Apache Ballista's scheduler and executors, taught ticklake's jobs.
//!
//! Ballista cuts a plan into tasks, shuffles rows between them and reruns those that are lost. This
//! program makes the plans, and says what a task does with the lake. `ticklake_jobs` has what a
//! coordinator sends.
//!
//! | Module | Job |
//! |---|---|
//! | `jobs` | Makes of a job the same work on every machine |
//! | `plan` | Makes Ballista's plan of that work, and sends its parts to the executors |
//! | `scheduler` | Takes jobs over HTTP, and sees each to its end |
//! | `executor` | Runs tasks |

mod executor;
mod failures;
mod jobs;
mod plan;
mod scheduler;

use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use ticklake_context::Result;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Planning SQL is recursive, and tokio's threads have a quarter of the main thread's stack.
const STACK_BYTES: usize = 8 << 20;
/// Of one message between two machines. A task's lists every piece of the shuffle that it reads.
const MESSAGE_BYTES: u32 = 256 << 20;

/// They warn of what is usual: a stage without metrics, and a shuffle that spills.
const HUSHED: [&str; 2] =
    ["ballista_scheduler::state::execution_stage", "ballista_core::execution_plans::sort_shuffle"];

const EXAMPLES: &str = "\
Examples:
  ticklake-cluster scheduler --lake s3://bucket/lake --listen 10.0.0.5:50050
  ticklake-cluster executor --lake s3://bucket/lake --scheduler http://10.0.0.5:50050
  ticklake rebuild --lake s3://bucket/lake --cluster http://10.0.0.5:50050

Nothing asks who is calling: keep these machines' ports to a network that only they and
their coordinators can reach.

Exit codes: 0 stopped, 1 refused, 2 usage, 75 a retry may help.";

/// Runs one org's large rebuilds and whole gold runs on many machines.
#[derive(Debug, Parser)]
#[command(name = "ticklake-cluster", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Scheduler(scheduler::Options),
    Executor(executor::Options),
}

/// The options that both take.
#[derive(Debug, clap::Args)]
struct Common {
    /// The lake that jobs may work on, or a folder of such lakes: s3://bucket/prefix, or a directory
    #[arg(long, env = "TICKLAKE_LAKE", value_name = "LOCATION")]
    lake: String,
    /// Seconds after which a silent machine counts as lost
    #[arg(long, default_value_t = 30, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(3..=3600))]
    patience: u64,
}

impl Common {
    fn patience(&self) -> Duration {
        Duration::from_secs(self.patience)
    }
}

/// As it stands before a port.
fn host_of(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => format!("[{address}]"),
    }
}

fn runtime() -> tokio::runtime::Builder {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.thread_stack_size(STACK_BYTES).enable_all();
    builder
}

fn run(command: Command) -> Result<()> {
    let runtime = runtime().build()?;
    let result = match command {
        Command::Scheduler(options) => runtime.block_on(scheduler::serve(options)),
        Command::Executor(options) => runtime.block_on(executor::serve(options)),
    };
    // Tasks only stage files, so they are safe to cut off.
    runtime.shutdown_background();
    result
}

fn main() -> ExitCode {
    let Cli { command } = Cli::parse();
    ticklake_aws::telemetry::init_hushing(&HUSHED);
    let Err(error) = run(command) else { return ExitCode::SUCCESS };
    tracing::error!(%error, "stopped");
    ExitCode::from(if error.retry_helps() { 75 } else { 1 })
}
