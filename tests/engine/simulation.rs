//! Seeded schedules of agents, triggers, workers, operators and the watchdog, all misbehaving.
//!
//! One process runs at a time, until it ends or stalls, so a seed fixes who does what and at which
//! call each fault strikes. Only the order of one process's own parallel calls can vary.

mod guarantees;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use chrono::TimeDelta;
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use ticklake_core::control::rollout;
use ticklake_core::control::trigger::{self, Delivery, Examined};
use ticklake_core::control::watchdog::{self, Ending, Policy};
use ticklake_core::model::layout;
use ticklake_core::model::message::Message;
use ticklake_core::ports::{Mailbox, Task};
use ticklake_core::store::pending;
use ticklake_core::ticks::admission::{self, Headers};
use ticklake_core::{Error, Stage, TickId};
use tokio::task::JoinHandle;

use crate::support::faults::{Fault, Process, Sabotage, SkippingClock};
use crate::support::logbook::Logbook;
use crate::support::model::{self, Sample};
use crate::support::operator::{Answer, CLEAN_UP, Command};
use crate::support::oracle::Violation;
use crate::support::{World, for_each_seed, unless_it_panics};

/// Fewer than make a tick `failed`.
const MAX_DEATHS: usize = 4;

/// What a process leaves for the schedule to act on.
enum Sequel {
    Nothing,
    SendAgain(Sample),
    Stopped(Task, bool),
    /// An operator's command, by its number in the logbook.
    Answered(usize, Answer),
}

pub struct Simulation {
    world: World,
    rng: StdRng,
    clock: Arc<SkippingClock>,
    sabotage: Option<Sabotage>,
    samples: Vec<Sample>,
    unsent: Vec<Sample>,
    logbook: Logbook,
    messages: Vec<Message>,
    /// The ticks for which a bronze-completed (`true`) or silver-completed message was sent.
    completions: BTreeSet<(TickId, bool)>,
    launched: Arc<Mailbox<Task>>,
    tasks: Vec<Task>,
    tokens: HashSet<String>,
    stalled: Vec<(Arc<Process>, JoinHandle<Sequel>)>,
    deaths: usize,
    deliveries: usize,
}

impl Simulation {
    pub async fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let clock = Arc::new(SkippingClock::default());
        let mut world = World::over(Arc::new(InMemory::new()), model::sizes(&mut rng));
        world.services.clock = clock.clone();
        let variant = rng.random_range(0..model::VARIANTS);
        model::deploy(&world, variant).await.unwrap();
        let count = if is_long(seed) { rng.random_range(4..8) } else { rng.random_range(1..4) };
        let mut samples = model::samples(&mut rng, count);
        model::add_accidents(&mut rng, &mut samples);
        let mut unsent = samples.clone();
        unsent.shuffle(&mut rng);
        let (messages, completions, launched, tasks, tokens, stalled) = Default::default();
        Self {
            world,
            rng,
            clock,
            sabotage,
            samples,
            unsent,
            logbook: Logbook::new(variant),
            messages,
            completions,
            launched,
            tasks,
            tokens,
            stalled,
            deaths: 0,
            deliveries: 0,
        }
    }

    /// Replaces the random ticks. They are sent from first to last.
    pub fn with_samples(self, samples: Vec<Sample>) -> Self {
        Self { unsent: samples.iter().rev().cloned().collect(), samples, ..self }
    }

    /// A fault somewhere in a process of about `calls` calls, or none.
    fn fault(&mut self, calls: usize) -> Option<(usize, Fault)> {
        let fault = *[Fault::FailBefore, Fault::FailAfter, Fault::Die, Fault::Stall, Fault::Stall]
            .choose(&mut self.rng)?;
        let allowed = fault != Fault::Die || self.deaths < MAX_DEATHS;
        (allowed && self.rng.random_bool(0.65)).then(|| (self.rng.random_range(0..calls), fault))
    }

    async fn start(
        &mut self,
        fault: Option<(usize, Fault)>,
        body: impl FnOnce(World, Arc<Process>) -> BoxFuture<'static, Sequel>,
    ) {
        let process = Process::new(fault, self.sabotage);
        let running = tokio::spawn(body(process.view(&self.world), process.clone()));
        self.follow(process, running).await;
    }

    /// Waits until a process ends or stalls.
    async fn follow(&mut self, process: Arc<Process>, mut running: JoinHandle<Sequel>) {
        let mut stalls = process.stalled.subscribe();
        let stalled = stalls.wait_for(|stalled| *stalled).map(drop);
        let sequel = tokio::select! {
            sequel = &mut running => Some(sequel.unwrap()),
            () = stalled => None,
        };
        match sequel {
            None => self.stalled.push((process, running)),
            Some(Sequel::Nothing) => {}
            Some(Sequel::SendAgain(sample)) => self.unsent.push(sample),
            Some(Sequel::Answered(number, answer)) => self.logbook.end(number, answer),
            Some(Sequel::Stopped(task, succeeded)) => {
                self.report(task, succeeded, process.dead.load(SeqCst)).await
            }
        }
        for message in self.world.queue.take() {
            if !matches!(message, Message::BronzeIngest(_)) {
                self.completions.insert((
                    message.subject().tick.clone(),
                    matches!(message, Message::BronzeCompleted(_)),
                ));
            }
            self.messages.push(message);
        }
        // As on ECS, a token starts one task however often it is launched.
        self.tasks.extend(
            self.launched.take().into_iter().filter(|task| self.tokens.insert(task.token.clone())),
        );
    }

    /// Sends a task's stopped event, unless that is lost.
    async fn report(&mut self, task: Task, succeeded: bool, died: bool) {
        self.deaths += usize::from(!succeeded);
        let ending = match (died, succeeded) {
            (true, _) => Ending::Died("killed".into()),
            (_, true) => Ending::Succeeded,
            _ => Ending::Interrupted("exit 75".into()),
        };
        if self.rng.random_bool(0.7) {
            let _ = watchdog::task_stopped(
                &self.world.services,
                self.launched.as_ref(),
                &policy(),
                &task,
                &ending,
            )
            .await
            .unwrap();
        }
    }

    /// An agent sends a tick, by the API or by dropping it in place, until it hears an answer.
    async fn send(&mut self, sample: Sample, fault: Option<(usize, Fault)>) {
        let drops = self.rng.random_bool(0.3);
        let send = move |world: World| async move {
            if !drops {
                return world
                    .admit(&sample.tick)
                    .await
                    .map(drop)
                    .or_else(answered)
                    .err()
                    .map(|_| sample);
            }
            let key = layout::incoming(&world.scope, &layout::zip_name(&sample.tick.id));
            let sent = async {
                world.lake().store().put(&key, sample.tick.zip().into()).await?;
                match trigger::examine(&world.services, &key, &Headers::default(), u64::MAX).await?
                {
                    Examined::Admitted(admitted) => {
                        admission::announce(&world.services, &world.scope, &admitted.record).await
                    }
                    Examined::Rejected(_) | Examined::AlreadyRejected(_) => Ok(()),
                }
            };
            sent.await.err().map(|_| sample)
        };
        self.start(fault, |world, _| {
            async move { send(world).await.map_or(Sequel::Nothing, Sequel::SendAgain) }.boxed()
        })
        .await;
    }

    async fn deliver(&mut self, messages: Vec<Message>, fault: Option<(usize, Fault)>) {
        let mut bronze = Vec::new();
        let mut silver = Vec::new();
        let mut gold = Vec::new();
        for message in messages {
            self.deliveries += 1;
            let id = self.deliveries.to_string();
            let attempt = self.rng.random_range(1..3);
            match message {
                Message::BronzeIngest(message) => bronze.push(Delivery { id, attempt, message }),
                Message::BronzeCompleted(message) => silver.push(Delivery { id, attempt, message }),
                Message::SilverCompleted(message) => gold.push(Delivery { id, attempt, message }),
            }
        }
        let launched = self.launched.clone();
        let handle = move |world: World, process: Arc<Process>| async move {
            // A delivery that fails is dropped, which is the worst that a queue can do to it.
            let launcher = process.launcher(&launched);
            let _ = trigger::bronze(&world.services, launcher.as_ref(), u64::MAX, &bronze).await;
            let _ = trigger::silver(&world.services, launcher.as_ref(), &silver).await;
            let _ = trigger::gold(&world.services, launcher.as_ref(), &gold).await;
            Sequel::Nothing
        };
        self.start(fault, |world, process| handle(world, process).boxed()).await;
    }

    async fn work(&mut self, task: Task, fault: Option<(usize, Fault)>) {
        let work = move |mut world: World| async move {
            world.settings.worker.clone_from(&task.token);
            let result = world.engine().run(&task.scope, task.stage).await;
            assert!(
                result.as_ref().err().is_none_or(ticklake_context::Error::retry_helps),
                "{result:?}"
            );
            Sequel::Stopped(task, result.is_ok())
        };
        self.start(fault, |world, _| work(world).boxed()).await;
    }

    async fn sweep(&mut self, fault: Option<(usize, Fault)>) {
        self.clock.skip(TimeDelta::minutes(20));
        let launched = self.launched.clone();
        let sweep = move |world: World, process: Arc<Process>| async move {
            let _ =
                watchdog::sweep(&world.services, process.launcher(&launched).as_ref(), &policy())
                    .await;
            Sequel::Nothing
        };
        self.start(fault, |world, process| sweep(world, process).boxed()).await;
    }

    async fn operate(&mut self) {
        let command = Command::random(&mut self.rng, &self.samples);
        let fault = self.fault(command.calls());
        let number = self.logbook.start(command.clone());
        let operate =
            move |world: World| async move { Sequel::Answered(number, command.run(&world).await) };
        self.start(fault, |world, _| operate(world).boxed()).await;
    }

    async fn resume(&mut self) {
        let (process, running) =
            self.stalled.swap_remove(self.rng.random_range(0..self.stalled.len()));
        process.stalled.send_replace(false);
        self.follow(process, running).await;
    }

    async fn misbehave(&mut self) {
        match self.rng.random_range(0..21) {
            0..4 => {
                let replay = self
                    .samples
                    .choose(&mut self.rng)
                    .cloned()
                    .filter(|_| self.rng.random_bool(0.2));
                if let Some(sample) = replay.or_else(|| self.unsent.pop()) {
                    let fault = self.fault(12);
                    self.send(sample, fault).await;
                }
            }
            4..9 => {
                self.messages.shuffle(&mut self.rng);
                let mut taken = self.messages.split_off(self.messages.len().saturating_sub(3));
                self.messages.extend(taken.iter().filter(|_| self.rng.random_bool(0.2)).cloned());
                taken.retain(|_| self.rng.random_bool(0.9));
                let fault = self.fault(12);
                self.deliver(taken, fault).await;
            }
            9..16 if !self.tasks.is_empty() => {
                let task = self.tasks.swap_remove(self.rng.random_range(0..self.tasks.len()));
                // Something else starts the same stage, as an operator or a second trigger may.
                if self.rng.random_bool(0.4) {
                    self.tasks.push(Task {
                        token: format!("{:x}", self.rng.random::<u64>()),
                        ..task.clone()
                    });
                }
                let fault = self
                    .fault(60)
                    .filter(|(_, fault)| *fault == Fault::Stall || self.deaths < MAX_DEATHS);
                self.work(task, fault).await;
            }
            16 if !self.stalled.is_empty() => self.resume().await,
            17 => {
                let fault = self.fault(10);
                self.sweep(fault).await;
            }
            18..21 => self.operate().await,
            _ => {}
        }
    }

    /// Faults stop, and the watchdog is left to run. Stalled processes come back only once the
    /// others have finished everything without them.
    pub async fn settle(&mut self) {
        for _ in 0..500 {
            if let Some(sample) = self.unsent.pop() {
                self.send(sample, None).await;
            } else if !self.messages.is_empty() {
                let messages = std::mem::take(&mut self.messages);
                self.deliver(messages, None).await;
            } else if let Some(task) = self.tasks.pop() {
                self.work(task, None).await;
            } else if pending::list_all(self.world.lake())
                .await
                .unwrap()
                .iter()
                .any(|pending| pending.marker.is_work())
                || !rollout::unfinished(self.world.lake(), None).await.unwrap().is_empty()
            {
                self.sweep(None).await;
            } else if !self.stalled.is_empty() {
                self.resume().await;
            } else {
                return;
            }
        }
        panic!("work is still pending: {:?}", pending::list_all(self.world.lake()).await);
    }

    /// Sends a tick and runs the chain once, as a single process that dies at call `at`.
    /// Returns whether it lived to the end.
    pub async fn crash(&mut self, at: usize) -> bool {
        let sample = self.unsent.pop().unwrap();
        let process = Process::new(Some((at, Fault::Die)), None);
        let world = process.view(&self.world);
        let chain = tokio::spawn(async move {
            if world.admit(&sample.tick).await.is_err() {
                return Sequel::SendAgain(sample);
            }
            for stage in Stage::ALL {
                let _ = world.engine().run(&world.scope, stage).await;
            }
            Sequel::Nothing
        });
        self.follow(process.clone(), chain).await;
        // Only the watchdog is left to notice.
        self.messages.clear();
        !process.dead.load(SeqCst)
    }
}

/// Most races need only a tick or two, and short schedules try more of them in the same time.
fn is_long(seed: u64) -> bool {
    seed.is_multiple_of(16)
}

fn policy() -> Policy {
    // Stalled workers keep their wakes open for a long time; giving up is tested with the watchdog.
    Policy { max_wakes: 1000, ..Policy::default() }
}

/// A refusal is an answer too.
fn answered(error: Error) -> ticklake_core::Result<()> {
    if error.retry_helps() { Err(error) } else { Ok(()) }
}

async fn schedule(seed: u64, sabotage: Option<Sabotage>) -> Result<(), Violation> {
    let mut simulation = Simulation::new(seed, sabotage).await;
    for _ in 0..simulation.rng.random_range(if is_long(seed) { 60..120 } else { 15..45 }) {
        simulation.misbehave().await;
    }
    simulation.settle().await;
    if simulation.is_offboarded().await? {
        return simulation.check_nothing_is_left().await;
    }
    if simulation.logbook.may_have_damage() {
        simulation.world.engine().reload(&simulation.world.scope).await.unwrap();
        simulation.settle().await;
    }
    let variant = simulation.check_guarantees().await?;
    // What the scheduled housekeeping does next finishes every purge.
    let engine = simulation.world.engine();
    let scope = &simulation.world.scope;
    let erased = engine.complete_erasures(scope).await.unwrap();
    assert!(erased.is_none_or(|erased| erased.blocked.is_empty()));
    simulation.check_no_planted_value(variant).await?;
    if simulation.rng.random_bool(0.25) {
        assert_eq!(engine.maintain(scope, CLEAN_UP).await.unwrap().damaged, [].into());
    }
    simulation.check_guarantees().await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_schedule_keeps_the_guarantees() {
    for_each_seed(32, |seed| async move { schedule(seed, None).await.unwrap() }).await;
}

/// A worker that was stalled creates a table which an undo has retired, and then fails.
#[tokio::test(flavor = "multi_thread")]
async fn a_late_worker_that_fails_leaves_no_retired_table() {
    schedule(2077, None).await.unwrap();
}

/// Only a broken guarantee counts. A panic might be the test's own fault.
async fn is_caught(sabotage: Sabotage) -> bool {
    for seed in (0..1000).filter(|seed| is_long(*seed)) {
        if let Some(Err(_)) = unless_it_panics(move || schedule(seed, Some(sabotage))).await {
            return true;
        }
    }
    false
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_txn_is_caught() {
    assert!(is_caught(Sabotage::NoTxn).await);
}

/// A bronze worker with one tick stalls at the call `at`, and goes on after another has loaded two.
async fn overtaken(at: usize, sabotage: Option<Sabotage>) -> Result<(), Violation> {
    let mut simulation = Simulation::new(1, sabotage).await.with_samples(model::two_ticks());
    for (token, fault) in [("slow", Some((at, Fault::Stall))), ("quick", None)] {
        let sample = simulation.unsent.pop().unwrap();
        simulation.send(sample, None).await;
        let scope = simulation.world.scope.clone();
        let task = Task { scope, stage: Stage::Bronze, token: token.into(), bronze_db_key: None };
        simulation.work(task, fault).await;
    }
    simulation.resume().await;
    simulation.settle().await;
    simulation.check_guarantees().await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unconditional_claim_is_caught() {
    for at in 0..30 {
        if overtaken(at, Some(Sabotage::UnconditionalClaim)).await.is_err() {
            return overtaken(at, None).await.unwrap();
        }
    }
    panic!("no guarantee was broken");
}
