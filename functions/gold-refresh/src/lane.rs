//! A launcher that does the work here, and launches a task only for what it cannot finish.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use ticklake_core::pending::{self, Attempt};
use ticklake_core::ports::{Launcher, Task};
use ticklake_core::{Error, Result, Scope};
use ticklake_layers::{Engine, Outcome, Settings};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tracing::Instrument;

use crate::Function;

/// Kept back from the invocation's time, to launch tasks and answer.
const HAND_OVER_TIME: Duration = Duration::from_secs(15);
/// Starts the name of every worker that runs in a function.
const WORKER_PREFIX: &str = "lambda-";

#[derive(Debug)]
pub struct Lane<'a> {
    function: &'a Function,
    /// Scopes with a message that has been here before, and may have killed that invocation.
    redelivered: BTreeSet<Scope>,
    deadline: Option<Instant>,
    /// The memory limit is for one run, so scopes take turns.
    turn: Mutex<()>,
}

impl<'a> Lane<'a> {
    pub fn new(
        function: &'a Function,
        redelivered: BTreeSet<Scope>,
        time_left: Option<Duration>,
    ) -> Self {
        let deadline = time_left.map(|left| Instant::now() + left - HAND_OVER_TIME.min(left / 2));
        Self { function, redelivered, deadline, turn: Mutex::new(()) }
    }

    /// `Err` says why the stage is unfinished.
    async fn run(&self, task: &Task) -> Result<(), String> {
        let Function { services, settings, metrics, .. } = self.function;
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
        let Some(ecs) = &self.function.ecs else {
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
        let ran_here = |attempt: &Attempt| attempt.worker.starts_with(WORKER_PREFIX);
        pending::withdraw(&self.function.services.lake, &task.scope, task.stage, ran_here).await?;
        ecs.launch(task).await
    }
}

#[async_trait]
impl Launcher for Lane<'_> {
    async fn launch(&self, task: &Task) -> Result<()> {
        let Task { scope, stage, .. } = task;
        // At the highest level, so that errors carry it whatever LOG_LEVEL is.
        let span =
            tracing::error_span!("stage", org = %scope.org, pipeline = %scope.pipeline, %stage);
        self.run_or_hand_over(task).instrument(span).await
    }
}
