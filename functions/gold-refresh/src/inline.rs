//! A launcher that does the work here, and launches a task only for what it cannot finish.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use ticklake_aws::Metrics;
use ticklake_context::Settings;
use ticklake_core::ports::{Launcher, Services, Task};
use ticklake_core::store::pending::{self, RunningWorker};
use ticklake_core::{Error, Result, Scope};
use ticklake_engine::{Engine, Outcome};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tracing::Instrument;

/// Kept back from the invocation's time, to launch tasks and answer.
const HAND_OVER_TIME: Duration = Duration::from_secs(15);
/// Starts the name of every worker that runs in a function.
const WORKER_PREFIX: &str = "lambda-";

#[derive(Debug)]
pub(crate) struct InlineLauncher<'a> {
    pub services: &'a Services,
    pub settings: &'a Settings,
    pub metrics: &'a Metrics,
    /// Takes what this function cannot finish. Without it, such work fails.
    pub ecs: Option<&'a dyn Launcher>,
    /// Scopes with a message that has been here before, and may have killed that invocation.
    pub redelivered: BTreeSet<Scope>,
    pub deadline: Option<Instant>,
    /// The memory limit is for one run, so scopes take turns.
    pub turn: Mutex<()>,
}

/// When to stop working, in an invocation that has `time_left`.
pub(crate) fn deadline(time_left: Duration) -> Instant {
    Instant::now() + time_left - HAND_OVER_TIME.min(time_left / 2)
}

impl InlineLauncher<'_> {
    /// `Err` says why the stage is unfinished.
    async fn run(&self, task: &Task) -> Result<(), String> {
        let Self { services, settings, metrics, .. } = *self;
        let worker = format!("{WORKER_PREFIX}{}", task.token);
        let engine = Engine::new(services.clone(), Settings { worker, ..settings.clone() });
        let run = async {
            let _turn = self.turn.lock().await;
            engine.run(&task.scope, task.stage).await
        };
        let outcome = match self.deadline {
            Some(deadline) => tokio::time::timeout_at(deadline, run).await,
            None => Ok(run.await),
        };
        match outcome.map_err(|_| "the function's time ran out")? {
            Ok(Outcome::Finished(report)) => {
                metrics.ticks_rejected(&task.scope, report.rejected);
                metrics.ticks_failed(&task.scope, report.failed);
                tracing::info!(
                    rejected = report.rejected,
                    failed = report.failed,
                    "stage finished"
                );
                Ok(())
            }
            Ok(Outcome::TooLarge) => Err("the work is too large for a function".into()),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Even after an error the task comes at once, since a redelivery would first wait out the
    /// queue's visibility timeout.
    async fn run_or_hand_over(&self, task: &Task) -> Result<()> {
        let Some(ecs) = self.ecs else {
            return self
                .run(task)
                .await
                .map_err(|reason| Error::Service { service: "the stage", reason });
        };
        let finished = if self.redelivered.contains(&task.scope) {
            Err("an earlier invocation did not finish".into())
        } else {
            self.run(task).await
        };
        let Err(reason) = finished else { return Ok(()) };
        tracing::info!(reason, "handing over to ECS");
        // A task has more memory and time, so an end met here is no death of a tick's own.
        let ran_here = |attempt: &RunningWorker| attempt.worker.starts_with(WORKER_PREFIX);
        pending::clear_stopped_workers(&self.services.lake, &task.scope, task.stage, ran_here)
            .await?;
        ecs.launch(task).await
    }
}

#[async_trait]
impl Launcher for InlineLauncher<'_> {
    async fn launch(&self, task: &Task) -> Result<()> {
        let Task { scope, stage, .. } = task;
        // At the highest level, so that errors carry it whatever LOG_LEVEL is.
        let span =
            tracing::error_span!("stage", org = %scope.org, pipeline = %scope.pipeline, %stage);
        self.run_or_hand_over(task).instrument(span).await
    }
}
