//! Where a tick stands. Nothing stores a status: it follows from the tick's records and the
//! stages' journals, so it cannot go stale, and a later success clears a failure by itself.

use crate::store::journal::Done;
use std::collections::BTreeMap;
use std::fmt;
use tokio::sync::OnceCell;

use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use crate::model::layout;
use crate::model::tick::{Arrival, Loaded, TableCounts, TickOutcome, TickRecord, Verdict};
use crate::store::journal::{self, Progress};
use crate::ticks::attempts::{LatestAttempt, all_ticks};
use crate::{Lake, Mode, Result, Scope, Stage, TableName, TickId};

const READS_AT_ONCE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Queued,
    Bronze,
    Silver,
    Done,
    Rejected,
    Failed,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TickStatus {
    pub tick_id: TickId,
    pub status: Status,
    /// The stage at which a failed tick stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Whether it is `rejected` because an operator undid it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undone: bool,
    pub mode: Option<Mode>,
    pub queued_at: DateTime<Utc>,
    pub zip_key: String,
    /// How often `ticklake retry` has run it again.
    #[serde(default)]
    pub retries: u32,
    pub batch: Option<u64>,
    pub tables: BTreeMap<TableName, TableCounts>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_files: Vec<String>,
}

/// The watchdog's note that it gave up waking a stage. Ticks queued by then show as `failed` for
/// as long as they still wait for that stage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stall {
    pub at: DateTime<Utc>,
    pub reason: String,
}

/// The state of a scope's stages at one moment, against which any number of ticks can be judged.
#[derive(Debug)]
pub struct StatusReader<'a> {
    lake: &'a Lake,
    scope: &'a Scope,
    pub silver: Progress,
    pub gold: Progress,
    /// Of bronze, where the caller has just made it.
    pub newest_batch: Option<u64>,
    /// Read only for a tick that is queued.
    bronze: OnceCell<Done>,
}

impl<'a> StatusReader<'a> {
    pub async fn read(lake: &'a Lake, scope: &'a Scope) -> Result<Self> {
        let done = |stage| journal::newest_done(lake, scope, stage);
        let (silver, gold) = tokio::try_join!(done(Stage::Silver), done(Stage::Gold))?;
        Ok(Self::new(lake, scope, silver.progress, gold.progress))
    }

    pub fn new(lake: &'a Lake, scope: &'a Scope, silver: Progress, gold: Progress) -> Self {
        Self { lake, scope, silver, gold, newest_batch: None, bronze: OnceCell::new() }
    }

    /// Why each failing silver or gold table is behind.
    pub fn failure_reasons(&self) -> Vec<String> {
        let failures = self.silver.failures.values().chain(self.gold.failures.values());
        failures.map(|failure| failure.reason.clone()).collect()
    }

    /// `None` for a tick that the lake has never seen.
    pub async fn tick(&self, tick: &TickId) -> Result<Option<TickStatus>> {
        let Some(LatestAttempt { record, outcome, undo }) =
            LatestAttempt::read_as_of(self.lake, self.scope, tick, self.newest_batch).await?
        else {
            return Ok(None);
        };
        let mut status = self.judge(record, outcome);
        status.undone = undo.is_some();
        if status.status == Status::Queued {
            let read = || journal::newest_done(self.lake, self.scope, Stage::Bronze);
            let bronze = self.bronze.get_or_try_init(read).await?;
            status.reason = bronze.progress.arrivals.incomplete.get(tick).cloned();
        }
        if let Some(stage) = status.waiting_for() {
            let stall: Option<Stall> = self.lake.get(&layout::stall(self.scope, stage)).await?;
            if let Some(stall) = stall.filter(|stall| status.queued_at <= stall.at) {
                status.fail(stage, stall.reason);
            }
        }
        Ok(Some(status))
    }

    /// The newest `limit` ticks, oldest first.
    pub async fn recent(&self, limit: usize) -> Result<Vec<TickStatus>> {
        let mut ticks = all_ticks(self.lake, self.scope).await?;
        let newest = ticks.split_off(ticks.len().saturating_sub(limit));
        self.ticks(newest).await
    }

    /// Of those among `ticks` that the lake has seen, in the same order.
    pub async fn ticks(&self, ticks: Vec<TickId>) -> Result<Vec<TickStatus>> {
        let reads = futures::stream::iter(ticks).map(|tick| async move { self.tick(&tick).await });
        let found: Vec<_> = reads.buffered(READS_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    fn judge(&self, record: TickRecord, outcome: Option<TickOutcome>) -> TickStatus {
        let mut status = TickStatus {
            zip_key: self.lake.full_key(&record.zip_key(self.scope)),
            tick_id: record.tick,
            retries: record.retry.number,
            status: Status::Queued,
            stage: None,
            reason: None,
            undone: false,
            mode: None,
            queued_at: record.queued_at,

            batch: outcome.as_ref().map(|outcome| outcome.batch),
            tables: BTreeMap::new(),
            ignored_files: Vec::new(),
        };
        match record.arrival {
            Arrival::Admitted(envelope) => status.mode = Some(envelope.mode),
            Arrival::Refused { reason } => status.reject(reason),
        }
        match outcome.map(|outcome| (outcome.batch, outcome.verdict)) {
            None => {}
            Some((_, Verdict::Rejected { reason })) => status.reject(reason),
            Some((_, Verdict::Failed { reason })) => status.fail(Stage::Bronze, reason),
            Some((batch, Verdict::Loaded(loaded))) => {
                self.judge_later_stages(&mut status, batch, loaded)
            }
        }
        status
    }

    fn judge_later_stages(&self, status: &mut TickStatus, batch: u64, loaded: Loaded) {
        status.status = Status::Bronze;
        status.tables = loaded.tables;
        status.ignored_files = loaded.ignored_files;
        for (stage, progress, reached) in
            [(Stage::Silver, &self.silver, Status::Silver), (Stage::Gold, &self.gold, Status::Done)]
        {
            if progress.through < batch {
                return;
            }
            let holding =
                progress.failures.values().find(|failure| failure.holds_up(batch, &status.tables));
            if let Some(failure) = holding {
                return status.fail(stage, failure.reason.clone());
            }
            status.status = reached;
        }
    }
}

impl TickStatus {
    /// The stage that has yet to deal with the tick, unless it has ended.
    pub fn waiting_for(&self) -> Option<Stage> {
        match self.status {
            Status::Queued => Some(Stage::Bronze),
            Status::Bronze => Some(Stage::Silver),
            Status::Silver => Some(Stage::Gold),
            Status::Done | Status::Rejected | Status::Failed => None,
        }
    }

    fn reject(&mut self, reason: String) {
        self.status = Status::Rejected;
        self.reason = Some(reason);
    }

    fn fail(&mut self, stage: Stage, reason: String) {
        self.status = Status::Failed;
        self.stage = Some(stage);
        self.reason = Some(reason);
    }
}
