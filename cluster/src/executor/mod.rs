//! An executor. It runs a task on each core, and keeps their shuffle files for the other executors.

mod connections;
mod engine;

use std::net::{IpAddr, TcpListener};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::metrics::ExecutorMetricCollectionPolicy;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionConfig;
use ticklake_context::{Error, Result, Settings};
use ticklake_core::Scratch;
use tokio::net::TcpStream;
use url::Url;

use self::engine::Engine;
use crate::jobs::Jobs;
use crate::plan::{self, Codec, Ticket};
use crate::{Common, MESSAGE_BYTES, failures};

/// Ballista's executor stops when five in a row have failed.
const HEARTBEATS_IN_PATIENCE: u64 = 6;
const KNOCK_EVERY: Duration = Duration::from_millis(200);
/// How long a job stays open for its next task.
const BETWEEN_TASKS: Duration = Duration::from_secs(60);

/// Run a scheduler's tasks; stops when that scheduler is gone
#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    common: Common,
    /// The URL that the scheduler has printed
    #[arg(long, env = "TICKLAKE_CLUSTER", value_name = "URL")]
    scheduler: Url,
    /// How many tasks run at once [default: the machine's cores]
    #[arg(long)]
    cores: Option<NonZeroUsize>,
    /// For the joins and sorts of all tasks, which spill beyond it [default: 512 MiB a core]
    #[arg(long, env = "TICKLAKE_MEMORY_BYTES", value_name = "BYTES")]
    memory_bytes: Option<NonZeroUsize>,
    /// Stop after so many seconds, whatever is running
    #[arg(long, value_name = "SECONDS")]
    deadline: Option<u32>,
}

pub async fn serve(options: Options) -> Result<()> {
    let Some(seconds) = options.deadline else { return work(&options).await };
    let ended = tokio::time::timeout(Duration::from_secs(seconds.into()), work(&options)).await;
    let late =
        || Error::of_cluster(format!("an executor's deadline of {seconds} seconds has passed"));
    ended.unwrap_or_else(|_| Err(late()))
}

async fn work(options: &Options) -> Result<()> {
    let defaults = Settings::default();
    let cores = options.cores.map_or(defaults.threads, usize::from);
    let task_memory = options.memory_bytes.map_or(defaults.memory_bytes, |all| all.get() / cores);
    let jobs = Jobs::new(&options.common.lake, task_memory)?;
    let (scheduler_host, scheduler_port) = host_and_port(&options.scheduler)?;
    let own_address = reach(&scheduler_host, scheduler_port, options.common.patience()).await?;
    let [port, grpc_port] = free_ports(own_address)?;
    let shuffles = Scratch::new()?;
    let for_tasks = jobs.clone();
    let config = ExecutorProcessConfig {
        bind_host: crate::host_of(own_address),
        external_host: Some(crate::host_of(own_address)),
        port,
        grpc_port,
        scheduler_host,
        scheduler_port,
        vcores: cores,
        task_scheduling_policy: TaskSchedulingPolicy::PushStaged,
        work_dir: Some(shuffles.path().display().to_string()),
        grpc_max_decoding_message_size: MESSAGE_BYTES,
        grpc_max_encoding_message_size: MESSAGE_BYTES,
        executor_heartbeat_interval_seconds: options
            .common
            .patience
            .div_ceil(HEARTBEATS_IN_PATIENCE),
        metric_collection_policy: ExecutorMetricCollectionPolicy::Off,
        // With these two, Ballista leaves each task's runtime as it is made here.
        memory_pool_size: Some(0),
        session_runtime_cache_capacity: 0,
        override_runtime_producer: Some(Arc::new(move |config| {
            runtime_of_task(&for_tasks, config).map_err(failures::wrapped)
        })),
        override_config_producer: Some(Arc::new(plan::base_config)),
        override_physical_codec: Some(Codec::new(jobs)),
        override_execution_engine: Some(Arc::new(Engine::new(cores)?)),
        ..ExecutorProcessConfig::default()
    };
    tracing::info!(executor = config.executor_id, cores, "the executor starts");
    start_executor_process(Arc::new(config)).await.map_err(Error::of_cluster)
}

/// Ballista asks for this before it decodes a task's plan, so here the task's job is opened.
fn runtime_of_task(jobs: &Jobs, config: &SessionConfig) -> Result<Arc<RuntimeEnv>> {
    let ticket = Ticket::read(config)?;
    let job = match jobs.get(ticket.id) {
        Some(job) => job,
        None => {
            let runtime = tokio::runtime::Handle::current();
            let open = jobs.open(ticket.id, &ticket.job, Some(&ticket.digest));
            let job = tokio::task::block_in_place(|| runtime.block_on(open))?;
            let job = job.ok_or_else(|| Error::of_cluster("an executor plans a job otherwise than its scheduler; run one build of ticklake-cluster on both"))?;
            tracing::info!(job = %job.id, org = %job.cx.scope.org, "job taken up");
            job
        }
    };
    let runtime = job.cx.session()?.task_runtime()?;
    tokio::spawn(async move {
        tokio::time::sleep(BETWEEN_TASKS).await;
        drop(job);
    });
    Ok(runtime)
}

fn host_and_port(url: &Url) -> Result<(String, u16)> {
    let address =
        url.host_str().zip(url.port_or_known_default()).filter(|_| url.scheme() == "http");
    let refused = || Error::Data("--scheduler: give a URL such as http://10.0.0.5:50050".into());
    address.map(|(host, port)| (host.to_owned(), port)).ok_or_else(refused)
}

/// Waits for the scheduler. Returns this machine's address on the way to it, which the other
/// executors can reach too.
async fn reach(host: &str, port: u16, patience: Duration) -> Result<IpAddr> {
    let knock = async {
        loop {
            if let Ok(connection) = TcpStream::connect(format!("{host}:{port}")).await {
                return connection.local_addr();
            }
            tokio::time::sleep(KNOCK_EVERY).await;
        }
    };
    let silent = |_| {
        Error::of_cluster(format!(
            "no scheduler answers at {host}:{port}; start it, or correct --scheduler"
        ))
    };
    Ok(tokio::time::timeout(patience, knock).await.map_err(silent)??.ip())
}

/// Ballista announces its ports before it binds them, so it cannot be left to take any.
fn free_ports(address: IpAddr) -> Result<[u16; 2]> {
    let (first, second) = (TcpListener::bind((address, 0))?, TcpListener::bind((address, 0))?);
    Ok([first.local_addr()?.port(), second.local_addr()?.port()])
}
