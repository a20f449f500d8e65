//! When each table last had a tick, and whether that is too long ago.
//!
//! Bronze keeps these times and the contracts' limits in its progress, so that freshness can be
//! judged from one small record for each org, without reading a definition or a table.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::model::tick::Verdict;
use crate::{TableName, TickId};

/// What bronze has been sent so far. Times are the worker's, since an agent's clock may be wrong.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrivals {
    /// When it decided on its first tick.
    pub since: Option<DateTime<Utc>>,
    /// The greatest id that it has decided on.
    pub last_tick: Option<TickId>,
    /// How many ticks it has loaded.
    pub loaded: u64,
    /// When it last loaded a tick that carried each table.
    pub tables: BTreeMap<TableName, DateTime<Utc>>,
    /// The contracts' `freshness.max_age_minutes`.
    pub limits: BTreeMap<TableName, u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Freshness {
    /// `None` for a table that has never arrived.
    pub loaded_at: Option<DateTime<Utc>>,
    /// Since then, or else since the org's first tick.
    pub age_seconds: u64,
    pub max_age_minutes: Option<u32>,
    pub stale: bool,
}

impl Arrivals {
    pub fn note(&mut self, tick: &TickId, verdict: &Verdict, now: DateTime<Utc>) {
        self.since.get_or_insert(now);
        self.last_tick = self.last_tick.take().max(Some(tick.clone()));
        if let Verdict::Loaded(loaded) = verdict {
            self.loaded += 1;
            self.tables.extend(loaded.tables.keys().map(|table| (table.clone(), now)));
        }
    }

    /// Every table that has arrived or has a limit; none before the org's first tick.
    pub fn freshness(&self, now: DateTime<Utc>) -> BTreeMap<TableName, Freshness> {
        let Some(since) = self.since else { return BTreeMap::new() };
        let judge = |table: &TableName| {
            let loaded_at = self.tables.get(table);
            let limit = self.limits.get(table).copied();
            let age = now - *loaded_at.unwrap_or(&since);
            let freshness = Freshness {
                loaded_at: loaded_at.copied(),
                age_seconds: age.num_seconds().try_into().unwrap_or_default(),
                max_age_minutes: limit,
                stale: limit.is_some_and(|minutes| age > TimeDelta::minutes(minutes.into())),
            };
            (table.clone(), freshness)
        };
        self.tables.keys().chain(self.limits.keys()).map(judge).collect()
    }
}
