//! Each table's watermark, and the ticks that it rests on.
//!
//! A step is claimed before its ticks are handed over, and counts only while none of them is lost.
//! So the watermark moves when they are accepted, and moves back if one is then rejected.

use std::collections::{BTreeMap, BTreeSet};
use ticklake_core::Stage;
use ticklake_core::store::journal::newest_done;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use ticklake_core::model::provenance::Origin;
use ticklake_core::ports::Services;
use ticklake_core::ticks::admission;
use ticklake_core::ticks::attempts::LatestAttempt;
use ticklake_core::{Lake, Mode, Scope, TableName, TickId};

use crate::log::{Log, State};
use crate::{Error, Result, ids};

/// What became of a tick, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TickFate {
    Loaded,
    /// Accepted, and not known to have been judged.
    Waiting,
    /// Never accepted, rejected, or failed before bronze.
    Lost,
}

/// What one extract did for one table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Step {
    pub mode: Mode,
    pub ticks: Vec<TickId>,
    /// A digest of the source table's identity and columns. A watermark holds for no other.
    pub basis: String,
    /// Microseconds or days since 1970, or the integer itself.
    pub watermark: Option<i64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Steps {
    /// From the newest that is known to be loaded.
    tables: BTreeMap<TableName, Vec<Step>>,
    /// No later tick may sort before it, even if its step is gone.
    floor: Option<TickId>,
    /// The newest bronze batch whose undoing of a tick the steps allow for.
    #[serde(default)]
    undone_through: u64,
}

impl State for Steps {
    const ORIGIN: Origin = Origin::Extract;
    type Entry = Self;

    fn apply(&mut self, entry: Self) {
        *self = entry;
    }
}

pub struct Ledger {
    store: Lake,
    scope: Scope,
    log: Log<Steps>,
}

impl Ledger {
    /// `store` is the lake that takes the ticks or, where a server does, the spool folder.
    pub async fn read(store: Lake, scope: Scope) -> Result<Self> {
        Ok(Self { log: Log::read(&store, &scope).await?, store, scope })
    }

    /// The ticks whose fates [`Self::record_fates`] needs.
    pub fn ticks(&self) -> BTreeSet<TickId> {
        self.log.state.tables.values().flatten().flat_map(|step| step.ticks.clone()).collect()
    }

    /// Drops the steps that do not count, and returns the tables that had one.
    pub fn record_fates(
        &mut self,
        fates: &BTreeMap<TickId, TickFate>,
        now: DateTime<Utc>,
    ) -> Vec<TableName> {
        let Steps { tables, floor, .. } = &mut self.log.state;
        let counts = |(tick, fate): &(&TickId, &TickFate)| {
            **fate != TickFate::Lost || !ids::is_too_far_ahead(tick, now)
        };
        *floor = fates
            .iter()
            .filter(counts)
            .map(|(tick, _)| tick.clone())
            .chain(floor.take().filter(|tick| !ids::is_too_far_ahead(tick, now)))
            .max();
        let broken = |(table, steps): (&TableName, &mut Vec<Step>)| {
            (!keep_sound(steps, fates)).then(|| table.clone())
        };
        tables.iter_mut().filter_map(broken).collect()
    }

    /// [`Self::record_fates`] by the lake's own records. An admission that was cut short is completed.
    pub async fn settle_in_lake(&mut self, services: &Services) -> Result<Vec<TableName>> {
        let now = services.clock.now();
        let mut fates = BTreeMap::new();
        for tick in self.ticks() {
            let fate = match LatestAttempt::read(&services.lake, &self.scope, &tick).await? {
                Some(latest) if latest.is_waiting() => {
                    admission::readmit(services, &self.scope, &latest.record).await?;
                    TickFate::Waiting
                }
                Some(latest) if latest.loaded().is_some() => TickFate::Loaded,
                Some(_) | None => TickFate::Lost,
            };
            fates.insert(tick, fate);
        }
        let ahead = ids::ahead(&services.lake, &self.scope, now).await?;
        self.log.state.floor = self.log.state.floor.take().max(ahead);
        let bronze = newest_done(&services.lake, &self.scope, Stage::Bronze).await?;
        let mut broken = self.forget_undone(bronze.progress.arrivals.undone);
        broken.extend(self.record_fates(&fates, now));
        Ok(broken)
    }

    /// Only the newest steps are kept, so any tick that was undone may be one that the watermark has
    /// passed. Its tables are read whole, and are returned.
    fn forget_undone(&mut self, undone: BTreeMap<TableName, u64>) -> Vec<TableName> {
        let Steps { tables, undone_through, .. } = &mut self.log.state;
        let news: Vec<_> =
            undone.into_iter().filter(|(_, batch)| *batch > *undone_through).collect();
        *undone_through = news.iter().map(|(_, batch)| *batch).max().unwrap_or(*undone_through);
        news.into_iter()
            .map(|(table, _)| table)
            .filter(|table| tables.remove(table).is_some())
            .collect()
    }

    /// Keeps a spool folder from growing. Only for a ledger that a lock keeps to one run.
    pub async fn prune(&self) -> Result<()> {
        self.log.save_hint(&self.store, &self.scope).await?;
        self.log.delete_newest_entry(&self.store, &self.scope).await
    }

    pub(super) fn scope(&self) -> &Scope {
        &self.scope
    }

    pub(super) fn floor(&self) -> Option<&TickId> {
        self.log.state.floor.as_ref()
    }

    pub(super) fn newest(&self, table: &TableName) -> Option<&Step> {
        self.log.state.tables.get(table)?.last()
    }

    pub(super) async fn claim(&mut self, steps: BTreeMap<TableName, Step>) -> Result<()> {
        let mut next = self.log.state.clone();
        for (table, step) in steps {
            let steps = next.tables.entry(table).or_default();
            // A full tick may be in the lake without its deltas, so nothing before it can be relied on.
            if step.mode == Mode::Full {
                steps.clear();
            }
            steps.push(step);
        }
        if !self.log.claim(&self.store, &self.scope, next).await? {
            return Err(Error::Unavailable(format!(
                "another extract of {} finished first, so this one sent nothing: run it again, with any schedule paused",
                self.scope
            )));
        }
        self.log.save_hint(&self.store, &self.scope).await
    }
}

/// Cuts `steps` at the first with a lost tick, and says whether there was none.
fn keep_sound(steps: &mut Vec<Step>, fates: &BTreeMap<TickId, TickFate>) -> bool {
    let fate = |step: &Step| {
        step.ticks.iter().map(|tick| fates.get(tick).copied().unwrap_or(TickFate::Lost)).max()
    };
    let lost = steps.iter().position(|step| fate(step) == Some(TickFate::Lost));
    steps.truncate(lost.unwrap_or(steps.len()));
    let loaded = steps.iter().take_while(|step| fate(step) == Some(TickFate::Loaded)).count();
    if loaded > 0 {
        steps.drain(..loaded - 1);
        // One tick is enough to notice a lake that has been replaced.
        steps[0].ticks.truncate(1);
    }
    lost.is_none()
}
