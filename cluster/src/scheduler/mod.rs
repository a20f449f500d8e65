//! The scheduler. Coordinators reach it over HTTP, and executors over gRPC, on one port.

mod cores;
mod fargate;
mod routes;
mod run;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_core::serde::scheduler::ExecutorMetadata;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use ticklake_context::{Error, Result, Settings};
use tokio::net::TcpListener;

use self::cores::FreeCores;
use crate::jobs::Jobs;
use crate::plan::Codec;
use crate::{Common, MESSAGE_BYTES};

/// How long Ballista remembers a job that has ended. Its outcome is read at once.
const REMEMBERED_SECONDS: u64 = 60;
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Take jobs from coordinators, and give their tasks to executors; prints its URL when it is ready
#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    common: Common,
    /// The address by which executors reach this machine, and a port; 0 takes any that is free
    #[arg(long, default_value = "127.0.0.1:50050", value_name = "ADDRESS")]
    listen: SocketAddr,
    /// For a worker on ECS: start so many executors, and stop them when standard input closes
    #[arg(long, value_name = "EXECUTORS", conflicts_with = "listen")]
    fargate: Option<usize>,
}

struct Scheduler {
    ballista: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>,
    cluster: BallistaCluster,
    jobs: Arc<Jobs>,
    codec: Arc<Codec>,
    patience: Duration,
}

pub async fn serve(options: Options) -> Result<()> {
    let address = match options.fargate {
        Some(_) => SocketAddr::new(fargate::own_address().await?, 0),
        None => options.listen,
    };
    if address.ip().is_unspecified() {
        let reason = "executors are told this address: name one of this machine's own";
        return Err(Error::Data(format!("--listen {address}: {reason}")));
    }
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| Error::Data(format!("--listen {address}: {error}")))?;
    let address = listener.local_addr()?;
    let scheduler = Arc::new(Scheduler::start(&options.common, address).await?);

    let for_executors = SchedulerGrpcServer::new(scheduler.ballista.clone())
        .max_encoding_message_size(MESSAGE_BYTES as usize)
        .max_decoding_message_size(MESSAGE_BYTES as usize);
    let for_executors = tonic::service::Routes::new(for_executors).into_axum_router();
    let router = routes::for_coordinators(scheduler.clone()).merge(for_executors);
    // A task's end is a small message, for which the next task waits.
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));

    let url = format!("http://{address}");
    let announce = || {
        tracing::info!(url, "the scheduler is ready");
        println!("{url}");
    };
    let lifetime = async {
        match options.fargate {
            Some(count) => fargate::keep_executors(&scheduler, count, &url, announce).await,
            None => {
                announce();
                std::future::pending().await
            }
        }
    };
    tokio::select! {
        served = axum::serve(listener, router).into_future() => Ok(served?),
        ended = lifetime => ended,
    }
}

impl Scheduler {
    async fn start(common: &Common, address: SocketAddr) -> Result<Self> {
        let jobs = Jobs::new(&common.lake, Settings::default().memory_bytes)?;
        let codec = Codec::new(jobs.clone());
        let mut config = SchedulerConfig {
            external_host: crate::host_of(address.ip()),
            bind_port: address.port(),
            scheduling_policy: TaskSchedulingPolicy::PushStaged,
            executor_timeout_seconds: common.patience,
            no_executors_grace_period_seconds: common.patience,
            expire_dead_executor_interval_seconds: 1,
            // A job's shuffle files are deleted when its results have been read, and not after a time.
            finished_job_data_clean_up_interval_seconds: 0,
            finished_job_state_clean_up_interval_seconds: REMEMBERED_SECONDS,
            grpc_client_max_message_size: MESSAGE_BYTES,
            override_physical_codec: Some(codec.clone()),
            ..SchedulerConfig::default()
        };
        let cluster = BallistaCluster::new_from_config(&config).await.map_err(Error::of_cluster)?;
        let free_cores = Arc::new(FreeCores(cluster.cluster_state()));
        config.task_distribution = TaskDistributionPolicy::Custom(free_cores);
        let ballista = create_scheduler(cluster.clone(), Arc::new(config)).await;
        let ballista = ballista.map_err(Error::of_cluster)?;
        Ok(Self { ballista, cluster, jobs, codec, patience: common.patience() })
    }

    async fn executors(&self) -> Vec<ExecutorMetadata> {
        let known = self.ballista.state.executor_manager.get_executors_state().await;
        known.unwrap_or_default().into_iter().map(|(executor, ..)| executor).collect()
    }

    /// Returns when their number is `enough`, or `limit` has passed.
    async fn executors_when(
        &self,
        enough: impl Fn(usize) -> bool,
        limit: Duration,
    ) -> Vec<ExecutorMetadata> {
        let wait = async {
            while !enough(self.executors().await.len()) {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        };
        let _ = tokio::time::timeout(limit, wait).await;
        self.executors().await
    }
}
