//! Keeps OpenLineage events in the lake, and gets them to a collector at least once.
//!
//! A stage only writes a file of events and a marker. Posting comes after its work, within a time
//! limit, and whatever is left stays marked for the next stage, or the watchdog, to take up.

use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout_at};

use crate::ports::{Collector, NotTaken};
use crate::{Error, Lake, Result, Scope, Stage, layout};

/// Where `OPENLINEAGE_NAMESPACE` names no other.
pub const JOB_NAMESPACE: &str = "ticklake";

/// The pauses between an event's attempts.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_millis(200), Duration::from_millis(500)];

#[derive(Debug, Default, Serialize, Deserialize)]
struct Marker {
    /// How many of the file's events are dealt with, so that a slow collector still gets through it.
    posted: usize,
}

/// How long a delivery may take.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// For one event, with its retries.
    pub event: Duration,
    pub total: Duration,
}

impl Patience {
    /// For a process that has just done a tick's work.
    pub const BRIEF: Self = Self { event: Duration::from_secs(2), total: Duration::from_secs(4) };
    /// For one that nothing waits for.
    pub const AMPLE: Self = Self { event: Duration::from_secs(10), total: Duration::from_secs(60) };
}

/// Which of the waiting files to post.
#[derive(Clone, Copy, Debug)]
pub enum Waiting<'a> {
    Scope(&'a Scope),
    /// Stages run side by side, and would otherwise each post the others' events.
    Stage(&'a Scope, Stage),
    /// Of every scope. Newer ones are left to the worker that wrote them.
    Before(DateTime<Utc>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Delivered {
    pub posted: u64,
    /// Events that the collector objected to. They are not offered again.
    pub refused: u64,
    /// Why some events still wait.
    pub stopped: Option<String>,
}

/// Stores events, one a line. `id` tells the file from others of its stage and time. Doing it again
/// changes nothing, but for posting the same events once more.
pub async fn keep(
    lake: &Lake,
    scope: &Scope,
    (at, stage, id): (DateTime<Utc>, Stage, &str),
    events: &[serde_json::Value],
    to_post: bool,
) -> Result<()> {
    let name = format!("{}-{stage}-{id}", at.format("%Y%m%dT%H%M%S%6f"));
    let lines: String = events.iter().map(|event| format!("{event}\n")).collect();
    lake.store().put(&layout::event_file(scope, &name), lines.into()).await?;
    if to_post {
        mark(lake, scope, &name).await?;
    }
    Ok(())
}

async fn mark(lake: &Lake, scope: &Scope, name: &str) -> Result<()> {
    lake.put(&layout::outbox(Some(scope)).join(name), &Marker::default()).await
}

/// Marks every event that a scope has kept, for a collector that is new or has lost them.
pub async fn mark_all(lake: &Lake, scope: &Scope) -> Result<()> {
    let files = lake.list(&layout::event_files(scope)).await?;
    for some in files.chunks(32) {
        let names = some.iter().filter_map(|file| layout::parse_event_file(&file.location));
        futures::future::try_join_all(names.map(|name| mark(lake, scope, name))).await?;
    }
    Ok(())
}

/// Posts waiting events, oldest first, until the collector is unavailable or the time is up. It
/// cannot fail: what goes wrong is logged, and those events go on waiting.
pub async fn deliver(
    lake: &Lake,
    collector: &dyn Collector,
    waiting: Waiting<'_>,
    patience: Patience,
) -> Delivered {
    let deadline = Instant::now() + patience.total;
    let mut courier = Courier { lake, collector, patience, deadline, done: Delivered::default() };
    if let Err(error) = courier.post_all(waiting).await {
        courier.done.stopped = Some(error.to_string());
    }
    if let Some(reason) = &courier.done.stopped {
        tracing::warn!(reason, "OpenLineage events wait for a later attempt");
    }
    courier.done
}

struct Courier<'a> {
    lake: &'a Lake,
    collector: &'a dyn Collector,
    patience: Patience,
    deadline: Instant,
    done: Delivered,
}

impl Courier<'_> {
    async fn post_all(&mut self, waiting: Waiting<'_>) -> Result<()> {
        let folder = layout::outbox(match waiting {
            Waiting::Scope(scope) | Waiting::Stage(scope, _) => Some(scope),
            Waiting::Before(_) => None,
        });
        let mut markers = self.lake.list(&folder).await?;
        markers.sort_by(|a, b| a.location.filename().cmp(&b.location.filename()));
        for marker in &markers {
            let Some((scope, name)) = layout::parse_outbox(&marker.location) else { continue };
            let wanted = match waiting {
                Waiting::Scope(_) => true,
                Waiting::Stage(_, stage) => name.split('-').nth(1) == Some(stage.as_str()),
                Waiting::Before(time) => marker.last_modified <= time,
            };
            if wanted && self.done.stopped.is_none() {
                self.post_file(&marker.location, &layout::event_file(&scope, name)).await?;
            }
        }
        Ok(())
    }

    async fn post_file(&mut self, key: &Path, file: &Path) -> Result<()> {
        let before = match self.lake.get(key).await {
            Ok(Some(Marker { posted })) => posted,
            // Another process has just delivered it.
            Ok(None) => return Ok(()),
            Err(Error::Damaged { .. }) => 0,
            Err(error) => return Err(error),
        };
        let lines = self.lake.get_bytes(file).await?.unwrap_or_default();
        let events = lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
        for (posted, event) in events.enumerate().skip(before) {
            match self.post(lines.slice_ref(event)).await {
                Ok(()) => self.done.posted += 1,
                Err(NotTaken::Refused(reason)) => {
                    tracing::error!(%file, line = posted + 1, reason, "an OpenLineage event was refused");
                    self.done.refused += 1;
                }
                Err(NotTaken::Unavailable(reason)) => {
                    self.done.stopped = Some(reason);
                    if posted > before {
                        self.lake.put(key, &Marker { posted }).await?;
                    }
                    return Ok(());
                }
            }
        }
        self.lake.delete(key).await
    }

    async fn post(&self, event: Bytes) -> Result<(), NotTaken> {
        let deadline = self.deadline.min(Instant::now() + self.patience.event);
        let late = || NotTaken::Unavailable("the collector took too long".into());
        let mut pauses = PAUSES.into_iter();
        while Instant::now() < deadline {
            let attempt = timeout_at(deadline, self.collector.post(event.clone())).await;
            match (attempt.map_err(|_| late())?, pauses.next()) {
                (Err(NotTaken::Unavailable(_)), Some(pause))
                    if Instant::now() + pause < deadline =>
                {
                    sleep(pause).await
                }
                (result, _) => return result,
            }
        }
        Err(late())
    }
}
