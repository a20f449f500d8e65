//! When each tick reached each layer, for the report.

use std::collections::HashMap;
use std::fmt::Debug;
use ticklake_core::store::abridged;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use ticklake_context::{Context, Result};
use ticklake_core::Stage;
use ticklake_core::control::status::{Status, StatusReader, TickStatus};
use ticklake_core::store::journal::{Progress, newest_done};

#[derive(Clone, Debug, Serialize)]
pub struct TimedTick {
    #[serde(flatten)]
    pub status: TickStatus,
    /// When bronze, silver and gold committed it, for as many of them as have.
    pub reached: Vec<DateTime<Utc>>,
}

/// The part of a journal entry that says when, and how far.
#[derive(Clone, Deserialize)]
struct EntryTime {
    claimed_at: DateTime<Utc>,
    progress: Progress,
}

struct Journal<'a> {
    cx: &'a Context,
    stage: Stage,
    newest: u64,
    read: HashMap<u64, EntryTime>,
}

/// The newest `limit` ticks, oldest first.
pub async fn timed_ticks(cx: &Context, limit: usize) -> Result<Vec<TimedTick>> {
    let statuses = StatusReader::read(cx.lake(), &cx.scope).await?.recent(limit).await?;
    let mut journals = Vec::new();
    for stage in Stage::ALL {
        let newest = newest_done(cx.lake(), &cx.scope, stage).await?.number;
        journals.push(Journal { cx, stage, newest, read: HashMap::new() });
    }
    let mut ticks = Vec::new();
    for status in statuses {
        let layers = match (status.status, status.stage) {
            (Status::Done, _) => 3,
            (Status::Silver, _) | (_, Some(Stage::Gold)) => 2,
            (Status::Bronze, _) | (_, Some(Stage::Silver)) => 1,
            _ => 0,
        };
        let mut reached = Vec::new();
        for journal in &mut journals[..layers] {
            reached.extend(journal.time_that_it_took_in(&status).await?);
        }
        ticks.push(TimedTick { status, reached });
    }
    Ok(ticks)
}

impl Journal<'_> {
    /// The time of the first entry that reaches the tick's batch with none of its tables failing.
    async fn time_that_it_took_in(&mut self, tick: &TickStatus) -> Result<Option<DateTime<Utc>>> {
        let Some(batch) = tick.batch else { return Ok(None) };
        let (mut low, mut high) = match self.stage {
            Stage::Bronze => (batch, batch),
            _ => (1, self.newest),
        };
        // A binary search for the first entry that reaches the batch.
        while low < high {
            let middle = low + (high - low) / 2;
            if self.entry_time(middle).await?.progress.through >= batch {
                high = middle
            } else {
                low = middle + 1
            }
        }
        for number in low..=self.newest {
            let EntryTime { claimed_at, progress } = self.entry_time(number).await?;
            if !progress.failures.values().any(|failure| failure.holds_up(batch, &tick.tables)) {
                return Ok(Some(claimed_at));
            }
        }
        Ok(None)
    }

    async fn entry_time(&mut self, number: u64) -> Result<EntryTime> {
        if !self.read.contains_key(&number) {
            let cx = self.cx;
            let (time, _) = abridged::read_entry(cx.lake(), &cx.scope, self.stage, number).await?;
            self.read.insert(number, time);
        }
        Ok(self.read[&number].clone())
    }
}
