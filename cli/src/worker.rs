//! `ticklake worker`: one stage of one pipeline, run to its end as an ECS task.
//!
//! Its exit code and its attempt markers are all that the watchdog learns of it, so an orderly
//! stop leaves no marker behind to be taken for a death.

use std::sync::Arc;
use std::time::Duration;

use ticklake_aws::{ConfigError, Env, Metrics, SqsQueue, telemetry};
use ticklake_context::{Settings, StageReport};
use ticklake_core::control::launch;
use ticklake_core::control::outbox::{EventFilter, Timeouts};
use ticklake_core::ports::{Services, SystemClock};
use ticklake_core::store::pending::{self, RunningWorker};
use ticklake_core::{Scope, Stage};
use ticklake_engine::{Engine, Outcome};
use tracing::Instrument;

use crate::cluster::OwnCluster;
use crate::failure::{Failure, Result};
use crate::options::{self, Options};

/// ECS kills a task 30 seconds after SIGTERM, unless its definition says otherwise.
const WITHDRAWAL_TIME: Duration = Duration::from_secs(10);

const EXAMPLES: &str = "\
Example:
  TICKLAKE_LAKE=s3://bucket/lake TICKLAKE_ORG=acme TICKLAKE_PIPELINE=hotel ticklake worker bronze

Completion messages go to SQS_BRONZE_COMPLETED_URL and SQS_SILVER_COMPLETED_URL, or to the log
where those are not set. Exit codes: 0 all dealt with, 75 stopped or a retry may help, 1 otherwise.";

/// Do all that is pending for one stage, with JSON logs: the entry point of the ECS tasks
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Worker {
    /// bronze, silver or gold
    stage: Stage,
}

impl Worker {
    pub async fn run(self, options: &Options) -> Result<()> {
        telemetry::init();
        let env = Env::of_process();
        let scope = options.scope();
        let stage = self.stage;
        let name =
            env.worker().map_or_else(|| uuid::Uuid::new_v4().simple().to_string(), str::to_owned);
        // At the highest level, so that errors carry it whatever LOG_LEVEL is.
        let span = tracing::error_span!("worker", org = %scope.org, pipeline = %scope.pipeline, %stage, worker = name);
        let result = async {
            let Connected { services, settings, own_cluster } =
                connect(&env, options, name).map_err(Failure::refused)?;
            let worked = work(services, settings, &scope, stage).await;
            if let Some(cluster) = own_cluster {
                cluster.stop().await;
            }
            worked
        };
        let result = result.instrument(span.clone()).await;
        let org = scope.org.as_str();
        let pipeline = scope.pipeline.as_str();
        let _entered = span.enter();
        let StageReport { ticks, rejected, failed, .. } = result
            .inspect_err(|error| tracing::error!(org, pipeline, %error, "stage unfinished"))?;
        for tick in &ticks {
            tracing::info!(org, pipeline, %tick, "tick dealt with");
        }
        tracing::info!(org, pipeline, ticks = ticks.len(), rejected, failed, "stage finished");
        let metrics = Metrics::new(&env);
        metrics.ticks_rejected(&scope, rejected);
        metrics.ticks_failed(&scope, failed);
        Ok(())
    }
}

struct Connected {
    services: Services,
    settings: Settings,
    own_cluster: Option<Arc<OwnCluster>>,
}

fn connect(env: &Env, options: &Options, worker: String) -> Result<Connected, ConfigError> {
    let from_env = options.lake.is_none().then(|| env.lake_location().ok()).flatten();
    let location = from_env.as_deref().unwrap_or(options.location());
    let services = Services {
        lake: ticklake_aws::open_lake(location)?,
        queue: Arc::new(SqsQueue::new(env)?),
        clock: Arc::new(SystemClock),
    };
    let own_cluster =
        env.executors()?.map(|count| Arc::new(options.cluster.on_fargate(location, count)));
    let settings = Settings {
        worker,
        external_silver: env.external_silver()?,
        cluster: options.cluster.cluster().or_else(|| Some(own_cluster.clone()?)),
        ..options::settings_from(env)?
    };
    Ok(Connected { services, settings, own_cluster })
}

async fn work(
    services: Services,
    settings: Settings,
    scope: &Scope,
    stage: Stage,
) -> Result<StageReport> {
    let stopped = stop_signal()?;
    let lake = services.lake.clone();
    let worker = settings.worker.clone();
    let now = services.clock.now();
    let engine = Engine::new(services, settings);
    let run = async {
        pending::note_started_worker(&lake, scope, stage, &worker, now).await?;
        launch::release(&lake, scope, stage).await?;
        Ok(engine.run(scope, stage).await?)
    };
    let outcome = tokio::select! {
        outcome = run => outcome,
        () = stopped => Err(Failure::Retry("stopped by a signal: the next worker finishes the work".into())),
    };
    let withdrawal =
        pending::clear_stopped_workers(&lake, scope, stage, |attempt: &RunningWorker| {
            attempt.worker == worker
        });
    if !matches!(tokio::time::timeout(WITHDRAWAL_TIME, withdrawal).await, Ok(Ok(()))) {
        tracing::warn!("this worker's attempt markers are left for the watchdog to clear");
    }
    match outcome? {
        Outcome::Finished(report) => {
            engine.post_events(EventFilter::Stage(scope, stage), Timeouts::BRIEF).await;
            Ok(report)
        }
        Outcome::TooLarge => Err(ticklake_context::Error::TooLarge.into()),
    }
}

/// Listens from the call on, and not from the first poll.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
