//! Sees one job to its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::AsArray;
use ballista_core::JobId;
use ballista_core::client::BallistaClient;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::{self, job_status::Status};
use ballista_core::serde::scheduler::PartitionLocation;
use ballista_scheduler::state::execution_stage::ExecutionStage;
use datafusion::prelude::SessionContext;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use ticklake_context::{Error, Result};
use ticklake_jobs::{Answer, Failure, Job};
use uuid::Uuid;

use super::Scheduler;
use crate::plan::{self, Joins, Plan};
use crate::{MESSAGE_BYTES, failures};

/// Of the whole job. Ballista has its own count for a task.
const RUNS: usize = 3;
const LOOK_EVERY: Duration = Duration::from_millis(10);
const FETCHES_AT_ONCE: usize = 16;
/// A cancelled task may write one more file.
const SECOND_SWEEP: Duration = Duration::from_secs(5);

enum Ending {
    Done(Vec<Value>),
    Failed(Failure),
    /// One machine may well run what the cluster could not.
    Unfit,
    /// With an executor, and only a new run of the whole job can replace it.
    Lost,
}

impl Scheduler {
    pub async fn answer(self: &Arc<Self>, job: &Job) -> Answer {
        let (org, pipeline, stage) = (&job.scope.org, &job.scope.pipeline, job.stage);
        let (id, start) = (Uuid::new_v4(), Instant::now());
        tracing::info!(job = %id, %org, %pipeline, %stage, bytes = job.bytes(), "job started");
        let answer = match self.run(id, job).await {
            // A coordinator may have more memory than one task has.
            Ok(Answer::Failed(Failure::Memory(_))) | Err(Error::Memory(_)) => {
                Answer::Declined("it does not fit in the memory of a cluster's task".into())
            }
            Ok(answer) => answer,
            Err(error) => Answer::Failed((&error).into()),
        };
        let seconds = start.elapsed().as_secs_f64();
        match &answer {
            Answer::Done(_) => tracing::info!(job = %id, seconds, "job done"),
            Answer::Declined(reason) => tracing::info!(job = %id, reason, "job declined"),
            Answer::Failed(failure) => tracing::warn!(job = %id, ?failure, "job failed"),
        }
        answer
    }

    async fn run(self: &Arc<Self>, id: Uuid, job: &Job) -> Result<Answer> {
        let Some(open) = self.jobs.open(id, job, None).await? else {
            return Ok(Answer::Declined("the cluster plans it otherwise".into()));
        };
        let is_repeatable = open.query().map_or(Ok(true), plan::is_repeatable)?;
        let mut joins = Joins::Hashed;
        for _ in 0..RUNS {
            let tasks = plan::tasks(&open, job, self.cores().await?)?;
            let plan = plan::of(&open, job, tasks, joins).await?;
            if let Some(reason) = plan::obstacle(&plan, &self.codec)? {
                return Ok(Answer::Declined(reason));
            }
            let run = Run::submit(self.clone(), plan).await.map_err(Error::of_cluster)?;
            match run.end(is_repeatable).await.map_err(Error::of_cluster)? {
                Ending::Done(results) => return Ok(Answer::Done(results)),
                Ending::Failed(Failure::Memory(_))
                    if joins == Joins::Hashed && open.query().is_some() =>
                {
                    tracing::info!(job = %id, "a task ran out of memory, so joins will spill");
                    joins = Joins::Sorted;
                }
                Ending::Failed(failure) => return Ok(Answer::Failed(failure)),
                Ending::Unfit => return Ok(Answer::Declined(plan::UNFIT.into())),
                Ending::Lost => {
                    tracing::warn!(job = %id, "an executor was lost, so the job runs again")
                }
            }
        }
        Err(Error::of_cluster("it keeps losing executors; their logs say why"))
    }

    async fn cores(&self) -> Result<usize> {
        let executors = self.executors_when(|count| count > 0, self.patience).await;
        if executors.is_empty() {
            return Err(Error::of_cluster(ticklake_jobs::NO_EXECUTOR));
        }
        Ok(executors.iter().map(|executor| executor.specification.vcores as usize).sum())
    }
}

/// One run of a job by Ballista. Dropping it stops its tasks and deletes its shuffle files.
struct Run {
    scheduler: Arc<Scheduler>,
    id: JobId,
    has_ended: bool,
}

impl Run {
    async fn submit(scheduler: Arc<Scheduler>, plan: Plan) -> Result<Self, BallistaError> {
        let session = Arc::new(SessionContext::new_with_state(plan.state));
        let id = scheduler.ballista.submit_physical_plan("", session, plan.root, None).await?;
        Ok(Self { scheduler, id, has_ended: false })
    }

    async fn end(mut self, is_repeatable: bool) -> Result<Ending, BallistaError> {
        let outcome = loop {
            let status =
                self.scheduler.ballista.state.task_manager.get_job_status(&self.id).await?;
            match status.and_then(|status| status.status) {
                Some(Status::Successful(job)) => break Ok(job.partition_location),
                Some(Status::Failed(job)) => break Err(failures::from_ballista(&job.error)),
                _ => tokio::time::sleep(LOOK_EVERY).await,
            }
        };
        self.has_ended = true;
        Ok(match outcome {
            Err(failure) => failure.map_or(Ending::Unfit, Ending::Failed),
            Ok(_) if !is_repeatable && self.has_repeated_a_stage().await? => Ending::Lost,
            Ok(locations) => {
                let fetches = stream::iter(locations).map(fetch_results).buffered(FETCHES_AT_ONCE);
                fetches.try_concat().await.map_or(Ending::Lost, Ending::Done)
            }
        })
    }

    async fn has_repeated_a_stage(&self) -> Result<bool, BallistaError> {
        let jobs = self.scheduler.cluster.job_state();
        // A job is seen to have succeeded just before its stages are stored.
        loop {
            if let Some(graph) = jobs.get_execution_graph(&self.id).await? {
                let is_first = |stage: &ExecutionStage| matches!(stage, ExecutionStage::Successful(stage) if stage.stage_attempt_num == 0);
                return Ok(!graph.stages().values().all(is_first));
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let (scheduler, id, has_ended) = (self.scheduler.clone(), self.id.clone(), self.has_ended);
        tokio::spawn(async move {
            if !has_ended {
                tracing::warn!("a job is cancelled, since its coordinator has gone");
                let _ = scheduler.ballista.cancel_job(id.clone()).await;
            }
            let executors = &scheduler.ballista.state.executor_manager;
            executors.clean_up_job_data(id.clone());
            tokio::time::sleep(SECOND_SWEEP).await;
            executors.clean_up_job_data(id);
        });
    }
}

/// What one of the last tasks has left on its executor.
async fn fetch_results(location: protobuf::PartitionLocation) -> Result<Vec<Value>, BallistaError> {
    let location: PartitionLocation = location.try_into()?;
    let (executor, limit) = (&location.executor_meta, MESSAGE_BYTES as usize);
    let (tries, pause_ms, default_window) = (3, 300, 0);
    let mut client = BallistaClient::try_new(
        &executor.host,
        executor.port,
        limit,
        false,
        None,
        tries,
        pause_ms,
        default_window,
        default_window,
    )
    .await?;
    let PartitionLocation { partition_id, file_id, .. } = &location;
    let mut batches = client
        .fetch_partition(&executor.id, partition_id, *file_id, location.layout(), false)
        .await?;
    let mut results = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        for text in batch.column(0).as_string::<i32>().iter().flatten() {
            results.push(serde_json::from_str(text).map_err(std::io::Error::from)?);
        }
    }
    Ok(results)
}
