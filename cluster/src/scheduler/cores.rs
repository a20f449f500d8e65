//! Tells Ballista which cores are free, by counting the tasks that are running.
//!
//! Its own tally never gets back the core of a task whose job has failed, or whose stage has started
//! over. After as many of those as there are cores, every job would wait for ever.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::AvailableVcores;
use ballista_core::serde::scheduler::ExecutorData;
use ballista_scheduler::cluster::memory::InMemoryClusterState;
use ballista_scheduler::cluster::{BoundTask, ClusterState, DistributionPolicy};
use ballista_scheduler::config::TaskDistributionPolicy;
use ballista_scheduler::state::task_manager::JobInfoCache;
use datafusion::error::DataFusionError;

type RunningJobs = Arc<HashMap<JobId, JobInfoCache>>;

pub struct FreeCores(pub Arc<dyn ClusterState>);

impl FreeCores {
    async fn fill(
        &self,
        executors: Vec<String>,
        jobs: RunningJobs,
    ) -> Result<Vec<BoundTask>, BallistaError> {
        let mut busy = HashMap::<String, u32>::new();
        for job in jobs.values() {
            for task in job.execution_graph.read().await.running_tasks() {
                *busy.entry(task.executor_id).or_default() += 1;
            }
        }
        // Ballista's own way of filling cores is to be had only through a cluster's state.
        let recounted = InMemoryClusterState::default();
        for executor_id in executors {
            let Ok(executor) = self.0.get_executor_metadata(&executor_id).await else { continue };
            let total_vcores = executor.specification.vcores;
            let available_vcores =
                total_vcores.saturating_sub(busy.remove(&executor_id).unwrap_or(0));
            let cores = ExecutorData { executor_id, total_vcores, available_vcores };
            recounted.register_executor(executor, cores).await?;
        }
        recounted.bind_schedulable_tasks(TaskDistributionPolicy::RoundRobin, jobs, None).await
    }
}

#[async_trait]
impl DistributionPolicy for FreeCores {
    /// Takes nothing off the `tally`, so that every living executor stays in it.
    async fn bind_tasks(
        &self,
        tally: Vec<&mut AvailableVcores>,
        jobs: RunningJobs,
    ) -> Result<Vec<BoundTask>, DataFusionError> {
        let executors = tally.iter().map(|cores| cores.executor_id.clone()).collect();
        self.fill(executors, jobs).await.map_err(|error| DataFusionError::External(error.into()))
    }

    fn name(&self) -> &str {
        "free cores"
    }
}

impl fmt::Debug for FreeCores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
