//! The watchdog's rules for one stage of one scope: leave it, wake it, or give up on it.

use crate::store::abridged;
use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Ending, Policy, Report, Stalled};
use crate::control::launch;
use crate::control::status::Stall;
use crate::control::trigger::fingerprint;
use crate::model::layout;
use crate::ports::{Launcher, Services, Task};
use crate::store::journal;
use crate::store::pending::{self, Marker, Pending, RunningWorker};
use crate::{Error, Lake, Result, Scope, Stage, TickId};

/// The deaths of its own after which the next worker records a tick as failed.
const DEATHS_OF_A_POISON_TICK: usize = 5;
/// Later wakes are left to the schedule, so that a short outage cannot use them all up.
const PROMPT_WAKES: usize = 3;
/// An attempt this many idle periods old is taken for dead, should its task's event have been lost.
const IDLE_PERIODS_OF_AN_ATTEMPT: i32 = 4;

/// After this, a lack of room uses up wakes too, so that a quota which fits no task ends in a stall.
const LONGEST_WAIT_FOR_ROOM: TimeDelta = TimeDelta::hours(6);

/// What a [`Marker::Wake`] holds. It counts only while `round` is the stage's.
#[derive(Serialize, Deserialize)]
struct Wake {
    at: DateTime<Utc>,
    round: Round,
}

/// A run of wakes ends when the stage finishes a journal entry, or stalls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Round {
    done: u64,
    stalled_at: Option<DateTime<Utc>>,
}

/// A [`Stall`], with what tells new work and new progress from old.
#[derive(Serialize, Deserialize)]
struct GaveUp {
    #[serde(flatten)]
    stall: Stall,
    #[serde(default)]
    done: u64,
    #[serde(default)]
    markers: BTreeSet<String>,
}

/// The part of a bronze or silver entry that says whether a message told of it.
#[derive(Deserialize)]
struct Passed {
    body: PassedBody,
}

#[derive(Deserialize)]
struct PassedBody {
    ticks: Vec<serde::de::IgnoredAny>,
    wakes_silver: Option<bool>,
}

/// What the watchdog has done about a stage's present work.
struct History {
    round: Round,
    wakes: BTreeMap<Uuid, DateTime<Utc>>,
    /// Wakes of earlier rounds.
    outdated: Vec<Marker>,
    /// The wakes that count against the bound.
    spent: usize,
    /// The markers that a stall has counted as failed.
    given_up: BTreeSet<String>,
    /// See [`LONGEST_WAIT_FOR_ROOM`].
    is_out_of_patience: bool,
}

pub struct Watch<'a> {
    pub services: &'a Services,
    pub launcher: &'a dyn Launcher,
    pub policy: &'a Policy,
    pub scope: &'a Scope,
    pub stage: Stage,
}

impl Watch<'_> {
    pub async fn task_stopped(&self, worker: &str, ending: &Ending) -> Result<Report> {
        let its_own = |attempt: &RunningWorker| attempt.worker == worker;
        let (markers, how) = match ending {
            Ending::Succeeded => (self.end_attempts(false, its_own).await?, None),
            Ending::Interrupted(how) => (self.end_attempts(false, its_own).await?, Some(how)),
            Ending::Died(how) => (self.end_attempts(true, its_own).await?, Some(how)),
        };
        let has_work = self.clear_orphans(&markers).await?;
        let held_claim =
            launch::release_if_held(self.lake(), self.scope, self.stage, worker).await?;
        // Work that arrived after a task's last look has a message of its own, unless that met the claim.
        let how = how.map(String::as_str).or(held_claim.then_some("ended before this work came"));
        let Some(how) = how.filter(|_| has_work && self.is_watched()) else {
            return Ok(Report::default());
        };
        let attempts = self.attempts(&markers).await?;
        if attempts.iter().any(|attempt| !self.is_too_old(attempt)) {
            return Ok(Report::default());
        }
        let Some(history) = self.history(&markers).await? else { return Ok(Report::default()) };
        let id = self.wake_id([worker.to_owned()]);
        if history.wakes.contains_key(&id) {
            // The event is a repeat, but its first handler may have died before the launch.
            self.launch_or_queue(id, false).await
        } else if history.spent >= self.policy.max_wakes {
            self.give_up(&markers, history, &format!("the last one {how}")).await
        } else if history.spent < PROMPT_WAKES {
            self.wake(id, history).await
        } else {
            Ok(Report::default())
        }
    }

    /// Wakes the stage for work that `task`, of the stage before, passed on without a message.
    pub async fn take_over_from(&self, task: &Task) -> Result<Report> {
        let lake = self.lake();
        let nothing = Ok(Report::default());
        let markers = pending::list(lake, self.scope, self.stage).await?;
        if !self.is_watched() || work(&markers).next().is_none() {
            return nothing;
        }
        let number = journal::newest_done(lake, self.scope, task.stage).await?.number;
        if number == 0 {
            return nothing;
        }
        let (entry, _) = abridged::read_entry(lake, self.scope, task.stage, number).await?;
        let is_silent = |Passed { body }| body.ticks.is_empty() && body.wakes_silver != Some(false);
        if !is_silent(entry) || !self.attempts(&markers).await?.is_empty() {
            return nothing;
        }
        match self.history(&markers).await?.filter(|history| history.wakes.is_empty()) {
            Some(history) => self.wake(self.wake_id([task.token.clone()]), history).await,
            None => nothing,
        }
    }

    pub async fn sweep(&self, mut markers: Vec<Pending>) -> Result<Report> {
        let nothing = Ok(Report::default());
        let has_work = self.clear_orphans(&markers).await?;
        // No message tells of a deploy, of reference data or of the clock, so there is none to wait for.
        let is_silent = |one: &Pending| {
            matches!(one.marker, Marker::Definition(_) | Marker::Reference(_) | Marker::Due(_))
        };
        let is_due = |one: &Pending| is_silent(one) || self.is_idle(one.since);
        if !has_work || !self.is_watched() || !work(&markers).any(is_due) {
            return nothing;
        }
        if self.queued_for(&markers).is_some_and(|waited| waited < LONGEST_WAIT_FOR_ROOM) {
            return nothing;
        }
        let attempts = self.attempts(&markers).await?;
        if attempts.iter().any(|attempt| self.is_too_old(attempt)) {
            markers = self.end_attempts(true, |attempt| self.is_too_old(attempt)).await?;
        }
        if attempts.iter().any(|attempt| !self.is_too_old(attempt)) {
            return nothing;
        }
        let Some(history) = self.history(&markers).await? else { return nothing };
        let is_new = |one: &&Pending| !history.given_up.contains(&one.marker.to_string());
        let newest_wake = history.wakes.values().max().copied();
        let oldest_new = work(&markers).filter(is_new).map(|one| one.since).min();
        let oldest_new = oldest_new.filter(|_| !work(&markers).filter(is_new).any(is_silent));
        if newest_wake.or(oldest_new).is_some_and(|since| !self.is_idle(since)) {
            return nothing;
        }
        if history.spent >= self.policy.max_wakes {
            return self.give_up(&markers, history, "none of them finished").await;
        }
        let overdue = self.services.clock.now() - self.policy.idle;
        launch::release_if_made_by(self.lake(), self.scope, self.stage, overdue).await?;
        let Round { done, stalled_at } = history.round;
        let cause = (work(&markers).take(1).map(|one| one.marker.to_string()))
            .chain([format!("{done} {stalled_at:?}")])
            .chain(history.wakes.keys().map(Uuid::to_string));
        let id = self.wake_id(cause);
        self.wake(id, history).await
    }

    /// Starts a stage that has waited for room. [`Error::NoCapacity`] leaves it its place.
    pub async fn start_queued(&self) -> Result<Report> {
        // ECS would answer an earlier token with its refusal.
        let started = self.launch(Uuid::new_v4()).await;
        if !matches!(started, Err(Error::NoCapacity(_))) {
            pending::clear(self.lake(), self.scope, self.stage, &Marker::Queued).await?;
        }
        started
    }

    fn queued_for(&self, markers: &[Pending]) -> Option<TimeDelta> {
        let queued = markers.iter().find(|one| one.marker == Marker::Queued)?;
        Some((self.services.clock.now() - queued.since).abs())
    }

    fn lake(&self) -> &Lake {
        &self.services.lake
    }

    fn is_watched(&self) -> bool {
        self.stage == Stage::Bronze || !self.policy.external_silver
    }

    /// A marker's time is the store's. If that clock is far ahead, work must not wait for it.
    fn is_idle(&self, since: DateTime<Utc>) -> bool {
        (self.services.clock.now() - since).abs() >= self.policy.idle
    }

    fn is_too_old(&self, attempt: &RunningWorker) -> bool {
        (self.services.clock.now() - attempt.started_at).abs() / IDLE_PERIODS_OF_AN_ATTEMPT
            >= self.policy.idle
    }

    /// Removes some attempts, and returns the markers that are then left.
    async fn end_attempts(
        &self,
        charge: bool,
        has_ended: impl Fn(&RunningWorker) -> bool,
    ) -> Result<Vec<Pending>> {
        if charge && self.stage == Stage::Bronze {
            pending::record_worker_crashes(self.lake(), self.scope, has_ended).await?;
        } else {
            pending::clear_stopped_workers(self.lake(), self.scope, self.stage, has_ended).await?;
        }
        pending::list(self.lake(), self.scope, self.stage).await
    }

    /// Clears the markers that no longer say anything, and returns whether the stage has work.
    async fn clear_orphans(&self, markers: &[Pending]) -> Result<bool> {
        let has_work = work(markers).next().is_some();
        // A stall keeps its wakes, so they lead the sweep back here once the work is done.
        if !has_work && markers.iter().any(|one| matches!(one.marker, Marker::Wake(_))) {
            self.lake().delete(&layout::stall(self.scope, self.stage)).await?;
        }
        let waiting = waiting_ticks(markers);
        for Pending { marker, .. } in markers {
            let is_orphan = !has_work || marker.tick().is_some_and(|tick| !waiting.contains(tick));
            if is_orphan && !matches!(marker, Marker::Alarm(_)) {
                pending::clear(self.lake(), self.scope, self.stage, marker).await?;
            }
        }
        Ok(has_work)
    }

    /// The attempts at what still waits. One whose ticks are all settled is cleared.
    async fn attempts(&self, markers: &[Pending]) -> Result<Vec<RunningWorker>> {
        let waiting = waiting_ticks(markers);
        let mut attempts = Vec::new();
        for Pending { marker, .. } in markers {
            let Marker::Worker(_) = marker else { continue };
            let attempt =
                self.lake().get::<RunningWorker>(&marker.key(self.scope, self.stage)).await?;
            let Some(attempt) = attempt else { continue };
            if attempt.ticks.is_empty() || attempt.ticks.iter().any(|tick| waiting.contains(tick)) {
                attempts.push(attempt);
            } else {
                pending::clear(self.lake(), self.scope, self.stage, marker).await?;
            }
        }
        Ok(attempts)
    }

    /// `None` where there is nothing to wake: no work, or only what was given up on, with no
    /// progress since.
    async fn history(&self, markers: &[Pending]) -> Result<Option<History>> {
        let lake = self.lake();
        let stall_key = layout::stall(self.scope, self.stage);
        let (done, mut gave_up) = tokio::try_join!(
            journal::newest_done(lake, self.scope, self.stage),
            lake.get::<GaveUp>(&stall_key)
        )?;
        let names = work_names(markers);
        if gave_up.take_if(|old| old.markers.is_disjoint(&names)).is_some() {
            lake.delete(&stall_key).await?;
        }
        let stands = |old: &GaveUp| old.done == done.number && old.markers.is_superset(&names);
        if names.is_empty() || gave_up.as_ref().is_some_and(stands) {
            return Ok(None);
        }
        let stalled_at = gave_up.as_ref().map(|old| old.stall.at);
        let round = Round { done: done.number, stalled_at };
        let mut wakes = BTreeMap::new();
        let mut outdated = Vec::new();
        for Pending { marker, .. } in markers {
            let Marker::Wake(id) = marker else { continue };
            match lake.get::<Wake>(&marker.key(self.scope, self.stage)).await? {
                Some(wake) if wake.round == round => drop(wakes.insert(*id, wake.at)),
                _ => outdated.push(marker.clone()),
            }
        }
        let spent = wakes.len().saturating_sub(charged_deaths(markers));
        let given_up = gave_up.map(|old| old.markers).unwrap_or_default();
        let is_out_of_patience = self.queued_for(markers) >= Some(LONGEST_WAIT_FOR_ROOM);
        Ok(Some(History { round, wakes, outdated, spent, given_up, is_out_of_patience }))
    }

    fn wake_id(&self, cause: impl IntoIterator<Item = String>) -> Uuid {
        let parts = ["wake".to_owned()].into_iter().chain(cause);
        Uuid::from_bytes(fingerprint(self.lake(), self.scope, self.stage, parts))
    }

    /// The marker comes first, so that launches which keep failing end in a stall too.
    async fn wake(&self, id: Uuid, history: History) -> Result<Report> {
        let marker = Marker::Wake(id);
        let wake = Wake { at: self.services.clock.now(), round: history.round };
        self.lake().put(&marker.key(self.scope, self.stage), &wake).await?;
        for outdated in history.outdated.iter().filter(|outdated| **outdated != marker) {
            pending::clear(self.lake(), self.scope, self.stage, outdated).await?;
        }
        self.launch_or_queue(id, history.is_out_of_patience).await
    }

    /// A lack of room is no fault of the work's, so the wake is taken back unless it `always_counts`.
    async fn launch_or_queue(&self, id: Uuid, always_counts: bool) -> Result<Report> {
        match self.launch(id).await {
            Err(Error::NoCapacity(_)) if !always_counts => {
                pending::queue_for_room(self.lake(), self.scope, self.stage).await?;
                pending::clear(self.lake(), self.scope, self.stage, &Marker::Wake(id)).await?;
                Ok(Report::default())
            }
            launched => launched,
        }
    }

    async fn launch(&self, id: Uuid) -> Result<Report> {
        let mut bronze_db_key = None;
        if self.stage == Stage::Silver {
            let bronze = journal::newest_done(self.lake(), self.scope, Stage::Bronze).await?;
            let key = layout::db_file(self.scope, bronze.progress.exports);
            bronze_db_key = Some(self.lake().full_key(&key));
        }
        let task = Task {
            scope: self.scope.clone(),
            stage: self.stage,
            token: id.simple().to_string(),
            bronze_db_key,
        };
        self.launcher.launch(&task).await?;
        tracing::warn!(
            org = %self.scope.org, pipeline = %self.scope.pipeline, stage = %self.stage,
            worker = task.token, "unfinished work woken"
        );
        Ok(Report { woken: vec![task], ..Report::default() })
    }

    async fn give_up(&self, markers: &[Pending], history: History, why: &str) -> Result<Report> {
        let scope = self.scope;
        let stage = self.stage;
        let names = work_names(markers);
        let failed = names.difference(&history.given_up).count() as u64;
        let reason = format!(
            "the watchdog tried {} times to start a {stage} worker and {why}: read the worker's and the watchdog's logs, remove the cause, then send a tick or use `ticklake run`",
            history.wakes.len()
        );
        tracing::error!(org = %scope.org, pipeline = %scope.pipeline, %stage, reason, "stage stalled");
        let stall = Stall { at: self.services.clock.now(), reason };
        let record = GaveUp { stall, done: history.round.done, markers: names };
        self.lake().put(&layout::stall(scope, stage), &record).await?;
        let stalled = Stalled { scope: scope.clone(), stage, failed };
        Ok(Report { stalled: vec![stalled], ..Report::default() })
    }
}

fn work(markers: &[Pending]) -> impl Iterator<Item = &Pending> {
    markers.iter().filter(|one| one.marker.is_work())
}

fn work_names(markers: &[Pending]) -> BTreeSet<String> {
    work(markers).map(|one| one.marker.to_string()).collect()
}

fn waiting_ticks(markers: &[Pending]) -> BTreeSet<&TickId> {
    work(markers).filter_map(|one| one.marker.tick()).collect()
}

/// The deaths that brought a waiting tick closer to being recorded as failed. Each earns a wake,
/// so no bound, however low, stalls a stage before its poison tick is out of the way.
fn charged_deaths(markers: &[Pending]) -> usize {
    let waiting = waiting_ticks(markers);
    let mut among_several = false;
    let mut alone = BTreeMap::<&TickId, usize>::new();
    for Pending { marker, .. } in markers {
        match marker {
            Marker::Suspect(tick) if waiting.contains(tick) => among_several = true,
            Marker::Death(tick, _) if waiting.contains(tick) => {
                *alone.entry(tick).or_default() += 1
            }
            _ => {}
        }
    }
    let alone = alone.into_values().map(|deaths| deaths.min(DEATHS_OF_A_POISON_TICK));
    usize::from(among_several) + alone.sum::<usize>()
}
