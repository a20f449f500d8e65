//! Keeps OpenLineage events in the lake, and gets them to a collector at least once.
//!
//! A stage only writes a file of events and a marker. Posting comes after its work, within a time
//! limit, and whatever is left stays marked for the next stage, or the watchdog, to take up.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::model::layout;
use crate::ports::{Collector, ServiceError};
use crate::{Error, Lake, Result, Scope, Stage};

/// Where `OPENLINEAGE_NAMESPACE` names no other.
pub const JOB_NAMESPACE: &str = "ticklake";

/// An event is offered again after 50, 150 and 450 ms.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_factor(3.0)
    .with_max_times(3);

#[derive(Debug, Default, Serialize, Deserialize)]
struct Marker {
    /// How many of the file's events are dealt with, so that a slow collector still gets through it.
    posted: usize,
}

/// How long a delivery may take.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// For one event, with its retries.
    pub event: Duration,
    pub total: Duration,
}

impl Timeouts {
    /// For a process that has just done a tick's work.
    pub const BRIEF: Self = Self { event: Duration::from_secs(2), total: Duration::from_secs(4) };
    /// For one that nothing waits for.
    pub const AMPLE: Self = Self { event: Duration::from_secs(10), total: Duration::from_secs(60) };
}

/// Which of the waiting files to post.
#[derive(Clone, Copy, Debug)]
pub enum EventFilter<'a> {
    Scope(&'a Scope),
    /// Stages run side by side, and would otherwise each post the others' events.
    Stage(&'a Scope, Stage),
    /// Of every scope. Newer ones are left to the worker that wrote them.
    Before(DateTime<Utc>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Posted {
    pub posted: u64,
    /// Events that the collector objected to. They are not offered again.
    pub refused: u64,
    /// Why some events still wait.
    pub stopped: Option<String>,
}

/// The name of a file of events. Names sort by time, and `id` tells apart those of one stage and time.
pub fn file_name(at: DateTime<Utc>, stage: Stage, id: &str) -> String {
    format!("{}-{stage}-{id}", at.format("%Y%m%dT%H%M%S%6f"))
}

/// Stores events, one a line. Doing it again changes nothing, but for posting them once more.
pub async fn store_events(
    lake: &Lake,
    scope: &Scope,
    name: &str,
    events: &[serde_json::Value],
    to_post: bool,
) -> Result<()> {
    let lines: String = events.iter().map(|event| format!("{event}\n")).collect();
    lake.store().put(&layout::event_file(scope, name), lines.into()).await?;
    if to_post {
        mark(lake, scope, name).await?;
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
    waiting: EventFilter<'_>,
    timeouts: Timeouts,
) -> Posted {
    let deadline = Instant::now() + timeouts.total;
    let mut poster = Poster { lake, collector, timeouts, deadline, done: Posted::default() };
    if let Err(error) = poster.post_all(waiting).await {
        poster.done.stopped = Some(error.to_string());
    }
    if let Some(reason) = &poster.done.stopped {
        tracing::warn!(reason, "OpenLineage events wait for a later attempt");
    }
    poster.done
}

struct Poster<'a> {
    lake: &'a Lake,
    collector: &'a dyn Collector,
    timeouts: Timeouts,
    deadline: Instant,
    done: Posted,
}

impl Poster<'_> {
    async fn post_all(&mut self, waiting: EventFilter<'_>) -> Result<()> {
        let folder = layout::outbox(match waiting {
            EventFilter::Scope(scope) | EventFilter::Stage(scope, _) => Some(scope),
            EventFilter::Before(_) => None,
        });
        let mut markers = self.lake.list(&folder).await?;
        markers.sort_by(|a, b| a.location.filename().cmp(&b.location.filename()));
        for marker in &markers {
            let Some((scope, name)) = layout::parse_outbox(&marker.location) else { continue };
            let wanted = match waiting {
                EventFilter::Scope(_) => true,
                EventFilter::Stage(_, stage) => name.split('-').nth(1) == Some(stage.as_str()),
                EventFilter::Before(time) => marker.last_modified <= time,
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
                Err(ServiceError::Refused(reason)) => {
                    tracing::error!(%file, line = posted + 1, reason, "an OpenLineage event was refused");
                    self.done.refused += 1;
                }
                Err(ServiceError::Unavailable(reason)) => {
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

    async fn post(&self, event: Bytes) -> Result<(), ServiceError> {
        let deadline = self.deadline.min(Instant::now() + self.timeouts.event);
        let too_late = || ServiceError::Unavailable("the collector took too long".into());
        if Instant::now() >= deadline {
            return Err(too_late());
        }
        let attempt = async || {
            let posted = timeout_at(deadline, self.collector.post(event.clone())).await;
            posted.unwrap_or_else(|_| Err(too_late()))
        };
        attempt
            .retry(RETRIES)
            .when(|error| matches!(error, ServiceError::Unavailable(_)))
            // Stopping short of the deadline keeps the collector's own reason for the log.
            .adjust(|_, pause| pause.filter(|pause| Instant::now() + *pause < deadline))
            .await
    }
}
