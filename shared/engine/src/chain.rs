//! The whole chain in one process: the same triggers and stages as on AWS, joined by an in-process
//! queue and launcher.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use chrono::TimeDelta;
use ticklake_context::{Context, Result, Settings, StageReport};
use ticklake_core::control::trigger::{self, Delivery};
use ticklake_core::model::message::Message;
use ticklake_core::ports::{Mailbox, Queue, Services, SystemClock, Task};
use ticklake_core::store::pending::{self, RunningWorker};
use ticklake_core::{Lake, Scope, Stage, TickId};

use crate::engine::{Engine, Outcome, outcome_of, run_stage};

const WORKER_PREFIX: &str = "ticklake-worker-";

/// It serves one scope at a time: its queue must have no message about another.
pub struct Chain {
    /// Admit ticks through these, and [`Self::drain`] hears of them.
    pub services: Services,
    pub engine: Engine,
    queue: Arc<Mailbox<Message>>,
    lock: WorkerLock,
    /// Bronze, where another program makes silver.
    last_stage: Stage,
}

impl Chain {
    /// With `outside`, messages go to that queue instead, and each stage is simply run in turn.
    pub fn new(lake: Lake, settings: Settings, outside: Option<Arc<dyn Queue>>) -> Result<Self> {
        let queue = Arc::new(Mailbox::default());
        let lock = WorkerLock::new()?;
        let services = Services {
            lake,
            queue: outside.unwrap_or(queue.clone()),
            clock: Arc::new(SystemClock),
        };
        let last_stage = if settings.external_silver { Stage::Bronze } else { Stage::Gold };
        let engine =
            Engine::new(services.clone(), Settings { worker: lock.name.clone(), ..settings });
        Ok(Self { services, engine, queue, lock, last_stage })
    }

    /// Finishes all that is pending for `scope`, up to a stage, and returns the ticks that moved.
    pub async fn drain(&self, scope: &Scope, until: Stage) -> Result<Vec<TickId>> {
        self.drain_in(&self.pass(scope), until).await
    }

    /// For a caller that admits ticks before [`Self::drain_in`], or asks about them after it.
    pub fn pass(&self, scope: &Scope) -> Context {
        self.engine.context(scope).for_one_pass()
    }

    pub async fn drain_in(&self, pass: &Context, until: Stage) -> Result<Vec<TickId>> {
        let now = pass.now();
        let is_dead = |running: &RunningWorker| {
            WorkerLock::has_died(&running.worker) || now - running.started_at > TimeDelta::days(1)
        };
        pending::record_worker_crashes(pass.lake(), &pass.scope, is_dead).await?;
        let stages = async {
            let mut moved = StageReport::default();
            for stage in Stage::ALL.into_iter().filter(|stage| *stage <= until.min(self.last_stage))
            {
                let mut due = self.deliver(&pass.services).await?;
                // Work may have lost its message, and a deploy sends none. On AWS the watchdog sees to it.
                if !due.contains(&stage) {
                    due.push(stage);
                }
                for stage in due {
                    moved.ticks.extend(run_stage(pass, stage).await?.ticks);
                }
            }
            Ok(moved)
        };
        Ok(match outcome_of(pass, Box::pin(stages)).await? {
            Outcome::Finished(moved) => moved.ticks,
            Outcome::TooLarge => Vec::new(),
        })
    }

    pub fn makes_silver(&self) -> bool {
        self.last_stage > Stage::Bronze
    }

    /// For a process that is stopped on purpose: removes its markers, so that no tick is blamed.
    pub async fn clear_own_markers(&self, scope: &Scope) -> Result<()> {
        pending::clear_stopped_workers(&self.services.lake, scope, Stage::Bronze, |running| {
            running.worker == self.lock.name
        })
        .await?;
        Ok(())
    }

    /// Hands the queued messages to their triggers, and returns the stages that those start.
    async fn deliver(&self, services: &Services) -> Result<Vec<Stage>> {
        fn delivery<T>(message: T) -> Delivery<T> {
            Delivery { id: uuid::Uuid::new_v4().to_string(), attempt: 1, message }
        }
        let mut bronze = Vec::new();
        let mut silver = Vec::new();
        let mut gold = Vec::new();
        for message in self.queue.take() {
            match message {
                Message::BronzeIngest(message) => bronze.push(delivery(message)),
                Message::BronzeCompleted(message) => silver.push(delivery(message)),
                Message::SilverCompleted(message) => gold.push(delivery(message)),
            }
        }
        let launcher = &Mailbox::<Task>::default();
        let handled = [
            trigger::bronze(services, launcher, u64::MAX, &bronze).await,
            trigger::silver(services, launcher, &silver).await,
            trigger::gold(services, launcher, &gold).await,
        ];
        match handled.into_iter().flat_map(|handled| handled.failed).next() {
            Some(failed) => {
                let reason = failed.error.to_string();
                Err(ticklake_core::Error::Service { service: "a trigger", reason }.into())
            }
            None => Ok(launcher.take().into_iter().map(|task| task.stage).collect()),
        }
    }
}

/// A locked file in the temporary folder. The system releases the lock when the process dies, which
/// is how a later run tells a dead worker from one that it is racing.
struct WorkerLock {
    name: String,
    _lock: File,
}

impl WorkerLock {
    fn new() -> Result<Self> {
        let name = format!("{WORKER_PREFIX}{}", uuid::Uuid::new_v4().simple());
        let lock = File::create(Self::path(&name))?;
        lock.lock()?;
        Ok(Self { name, _lock: lock })
    }

    fn path(name: &str) -> PathBuf {
        std::env::temp_dir().join(name)
    }

    fn has_died(worker: &str) -> bool {
        let is_local =
            worker.strip_prefix(WORKER_PREFIX).is_some_and(|id| id.parse::<uuid::Uuid>().is_ok());
        is_local && File::open(Self::path(worker)).is_ok_and(|file| file.try_lock().is_ok())
    }
}

impl Drop for WorkerLock {
    fn drop(&mut self) {
        // A panic is a death, which the file has to show. It is empty, and in the temporary folder.
        if !std::thread::panicking() {
            let _ = std::fs::remove_file(Self::path(&self.name));
        }
    }
}
