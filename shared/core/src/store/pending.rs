//! Markers of unfinished work. A stage has work exactly while it has one that
//! [`Marker::is_work`], and it removes one only after it has marked the next stage.
//!
//! The other markers trace a worker's death to the tick that it was loading.

use std::fmt;

use chrono::{DateTime, Utc};
use futures::future::try_join_all;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::layout;
use crate::model::tick::TickRecord;
use crate::{Lake, Result, Scope, Stage, TickId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Marker {
    /// A tick waits for bronze.
    Tick(TickId),
    /// A tick waits for bronze again, under its retry's number.
    Retry(TickId, u32),
    /// A bronze batch waits for silver or gold. On bronze itself, an operator is about to claim it.
    Batch(u64),
    /// A version of the definition waits for bronze, which passes it on as a batch.
    Definition(u64),
    /// So does this silver entry of the reference org.
    Reference(u64),
    /// Gold is to run at this second, for a table that reads the clock. It is not work until then.
    Alarm(i64),
    /// That second has come.
    Due(i64),
    /// A worker is loading ticks; the marker holds a [`RunningWorker`].
    Worker(Uuid),
    /// A worker died with this tick among others.
    Suspect(TickId),
    /// A worker died with this tick alone.
    Death(TickId, Uuid),
    /// The watchdog woke the stage.
    Wake(Uuid),
    /// There was no room for the stage's task. The watchdog starts it when there is.
    Queued,
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tick(tick) => write!(f, "tick.{tick}"),
            Self::Retry(tick, number) => write!(f, "retry.{tick}.{number}"),
            Self::Batch(number) => write!(f, "batch.{number}"),
            Self::Definition(version) => write!(f, "definition.{version}"),
            Self::Reference(entry) => write!(f, "reference.{entry}"),
            Self::Alarm(second) => write!(f, "alarm.{second}"),
            Self::Due(second) => write!(f, "due.{second}"),
            Self::Worker(id) => write!(f, "attempt.{id}"),
            Self::Suspect(tick) => write!(f, "suspect.{tick}"),
            Self::Death(tick, id) => write!(f, "death.{tick}.{id}"),
            Self::Wake(id) => write!(f, "wake.{id}"),
            Self::Queued => f.write_str("queued"),
        }
    }
}

impl Marker {
    /// The marker of a tick's arrival (0), or of one of its retries.
    pub fn waiting(tick: TickId, retry: u32) -> Self {
        if retry == 0 { Self::Tick(tick) } else { Self::Retry(tick, retry) }
    }

    /// The marker that stands while this attempt at a tick waits for bronze.
    pub fn of_record(record: &TickRecord) -> Self {
        Self::waiting(record.tick.clone(), record.retry.number)
    }

    fn parse(name: &str) -> Option<Self> {
        Some(match name.split('.').collect::<Vec<_>>()[..] {
            ["tick", tick] => Self::Tick(tick.parse().ok()?),
            ["retry", tick, number] => Self::Retry(tick.parse().ok()?, number.parse().ok()?),
            ["batch", number] => Self::Batch(number.parse().ok()?),
            ["definition", version] => Self::Definition(version.parse().ok()?),
            ["reference", entry] => Self::Reference(entry.parse().ok()?),
            ["alarm", second] => Self::Alarm(second.parse().ok()?),
            ["due", second] => Self::Due(second.parse().ok()?),
            ["attempt", id] => Self::Worker(id.parse().ok()?),
            ["suspect", tick] => Self::Suspect(tick.parse().ok()?),
            ["death", tick, id] => Self::Death(tick.parse().ok()?, id.parse().ok()?),
            ["wake", id] => Self::Wake(id.parse().ok()?),
            ["queued"] => Self::Queued,
            _ => return None,
        })
    }

    pub(crate) fn key(&self, scope: &Scope, stage: Stage) -> Path {
        layout::pending(scope, stage).join(self.to_string())
    }

    /// Whether the marker stands for work to do.
    pub fn is_work(&self) -> bool {
        matches!(
            self,
            Self::Tick(_)
                | Self::Retry(..)
                | Self::Batch(_)
                | Self::Definition(_)
                | Self::Reference(_)
                | Self::Due(_)
        )
    }

    pub fn tick(&self) -> Option<&TickId> {
        match self {
            Self::Tick(tick)
            | Self::Retry(tick, _)
            | Self::Suspect(tick)
            | Self::Death(tick, _) => Some(tick),
            _ => None,
        }
    }
}

/// A marker as listed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub scope: Scope,
    pub stage: Stage,
    pub marker: Marker,
    /// When the store last wrote it.
    pub since: DateTime<Utc>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunningWorker {
    pub worker: String,
    pub ticks: Vec<TickId>,
    pub started_at: DateTime<Utc>,
}

pub async fn mark(lake: &Lake, scope: &Scope, stage: Stage, marker: &Marker) -> Result<()> {
    lake.put(&marker.key(scope, stage), &serde_json::Map::new()).await
}

/// A stage that is in the queue already keeps its place.
pub(crate) async fn queue_for_room(lake: &Lake, scope: &Scope, stage: Stage) -> Result<()> {
    tracing::warn!(org = %scope.org, pipeline = %scope.pipeline, %stage, "no room for a task, so it waits");
    lake.create(&Marker::Queued.key(scope, stage), &serde_json::Map::new()).await.map(drop)
}

pub async fn clear(lake: &Lake, scope: &Scope, stage: Stage, marker: &Marker) -> Result<()> {
    lake.delete(&marker.key(scope, stage)).await
}

/// In one request.
pub async fn clear_all(lake: &Lake, scope: &Scope, stage: Stage, markers: &[Marker]) -> Result<()> {
    lake.delete_all(markers.iter().map(|marker| marker.key(scope, stage)).collect()).await
}

pub async fn list(lake: &Lake, scope: &Scope, stage: Stage) -> Result<Vec<Pending>> {
    list_under(lake, &layout::pending(scope, stage)).await
}

/// The markers of every scope and stage, in key order.
pub async fn list_all(lake: &Lake) -> Result<Vec<Pending>> {
    list_under(lake, &layout::all_pending()).await
}

/// The same without the alarms. Each whose time has come is turned into work.
pub async fn list_all_ringing_alarms(lake: &Lake, now: DateTime<Utc>) -> Result<Vec<Pending>> {
    let mut markers = Vec::new();
    for found in list_all(lake).await? {
        match found.marker {
            Marker::Alarm(second) if is_due(second, now) => {
                let due = Marker::Due(second);
                mark(lake, &found.scope, found.stage, &due).await?;
                clear(lake, &found.scope, found.stage, &found.marker).await?;
                markers.push(Pending { marker: due, since: now, ..found });
            }
            Marker::Alarm(_) => {}
            _ => markers.push(found),
        }
    }
    Ok(markers)
}

/// No alarm is set for more than a day ahead. One that seems so was set by a clock that was wrong.
pub fn is_due(second: i64, now: DateTime<Utc>) -> bool {
    const LONGEST_DAY_SECONDS: i64 = 26 * 3600;
    !(1..=LONGEST_DAY_SECONDS).contains(&second.saturating_sub(now.timestamp()))
}

async fn list_under(lake: &Lake, prefix: &Path) -> Result<Vec<Pending>> {
    let objects = lake.list(prefix).await?;
    let found = objects.iter().filter_map(|object| {
        let (scope, stage, name) = layout::parse_pending(&object.location)?;
        Some(Pending { scope, stage, marker: Marker::parse(name)?, since: object.last_modified })
    });
    Ok(found.collect())
}

/// Notes that a worker is about to load ticks, into the batch with this `id`. The marker is cleared
/// with that batch's others, or else by the worker, unless it dies.
pub async fn note_loading_worker(
    lake: &Lake,
    scope: &Scope,
    id: Uuid,
    attempt: &RunningWorker,
) -> Result<Marker> {
    let marker = Marker::Worker(id);
    lake.put(&marker.key(scope, Stage::Bronze), attempt).await?;
    Ok(marker)
}

/// Charges the attempts of dead workers to their ticks, and returns how many there were.
/// An attempt alone proves nothing, since its worker may be alive and racing.
pub async fn record_worker_crashes(
    lake: &Lake,
    scope: &Scope,
    is_dead: impl Fn(&RunningWorker) -> bool,
) -> Result<usize> {
    let mut crashes = 0;
    for Pending { marker, .. } in list(lake, scope, Stage::Bronze).await? {
        let Marker::Worker(id) = marker else { continue };
        let attempt: Option<RunningWorker> = lake.get(&marker.key(scope, Stage::Bronze)).await?;
        let Some(attempt) = attempt.filter(&is_dead) else { continue };
        let charges: Vec<_> = match &attempt.ticks[..] {
            [only] => vec![Marker::Death(only.clone(), id)],
            several => several.iter().cloned().map(Marker::Suspect).collect(),
        };
        try_join_all(charges.iter().map(|charge| mark(lake, scope, Stage::Bronze, charge))).await?;
        clear(lake, scope, Stage::Bronze, &marker).await?;
        crashes += 1;
    }
    Ok(crashes)
}

/// Notes that a worker has started on a stage, so that the watchdog starts no other beside it.
/// The attempt names no tick, so it is never charged to one.
pub async fn note_started_worker(
    lake: &Lake,
    scope: &Scope,
    stage: Stage,
    worker: &str,
    now: DateTime<Utc>,
) -> Result<Marker> {
    let marker = Marker::Worker(Uuid::new_v4());
    let attempt = RunningWorker { worker: worker.to_owned(), ticks: Vec::new(), started_at: now };
    lake.put(&marker.key(scope, stage), &attempt).await?;
    Ok(marker)
}

/// Removes the attempts of workers that were stopped through no fault of their ticks.
pub async fn clear_stopped_workers(
    lake: &Lake,
    scope: &Scope,
    stage: Stage,
    is_stopped: impl Fn(&RunningWorker) -> bool,
) -> Result<()> {
    for Pending { marker, .. } in list(lake, scope, stage).await? {
        let Marker::Worker(_) = marker else { continue };
        let attempt: Option<RunningWorker> = lake.get(&marker.key(scope, stage)).await?;
        if attempt.is_some_and(|attempt| is_stopped(&attempt)) {
            clear(lake, scope, stage, &marker).await?;
        }
    }
    Ok(())
}
