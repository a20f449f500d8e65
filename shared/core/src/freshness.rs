//! When each table last had a tick, and which have gone without one for too long.
//!
//! Bronze keeps the times and the contracts' limits in its progress, so the watchdog reads one small
//! record for an org, and neither a definition nor a table.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::journal::{self, Done};
use crate::tick::Verdict;
use crate::{Error, Lake, PipelineName, Result, Scope, Stage, TableName, TickId, layout};

const ORGS_AT_ONCE: usize = 32;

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stale {
    pub scope: Scope,
    pub table: TableName,
    pub freshness: Freshness,
}

#[must_use]
#[derive(Debug, Default)]
pub struct Survey {
    pub stale: Vec<Stale>,
    /// The scopes that could not be read. All the others were.
    pub errors: Vec<(Scope, Error)>,
}

/// Has [`survey`] look at a pipeline from now on. It comes before the version that sets a limit.
pub async fn watch(lake: &Lake, pipeline: &PipelineName) -> Result<()> {
    lake.put(&layout::freshness_flag(pipeline), &serde_json::Map::new()).await
}

/// The stale tables of the whole lake. No org is read for a pipeline that never had a limit.
pub async fn survey(lake: &Lake, now: DateTime<Utc>) -> Result<Survey> {
    let mut watched = Vec::new();
    for name in lake.folders(&layout::definitions()).await? {
        let Ok(pipeline) = name.parse() else { continue };
        watched.extend(lake.head(&layout::freshness_flag(&pipeline)).await?.map(|_| name));
    }
    let mut survey = Survey::default();
    if watched.is_empty() {
        return Ok(survey);
    }
    // A listing for each org would cost twelve times as much as the read that finds nothing.
    let mut reads = Vec::new();
    for org in lake.folders(&Default::default()).await? {
        for scope in watched.iter().filter_map(|pipeline| Scope::new(&org, pipeline).ok()) {
            reads.push(async move { (stale(lake, &scope, now).await, scope) });
        }
    }
    let mut reads = futures::stream::iter(reads).buffered(ORGS_AT_ONCE);
    while let Some((found, scope)) = reads.next().await {
        match found {
            Ok(stale) => survey.stale.extend(stale),
            Err(error) => survey.errors.push((scope, error)),
        }
    }
    Ok(survey)
}

async fn stale(lake: &Lake, scope: &Scope, now: DateTime<Utc>) -> Result<Vec<Stale>> {
    let of = |done: Done| -> Vec<Stale> {
        let tables = done.progress.arrivals.freshness(now).into_iter();
        (tables.filter(|(_, freshness)| freshness.stale))
            .map(|(table, freshness)| Stale { scope: scope.clone(), table, freshness })
            .collect()
    };
    let hint = lake.get(&layout::journal_hint(scope, Stage::Bronze)).await?;
    if of(hint.unwrap_or_default()).is_empty() {
        return Ok(Vec::new());
    }
    // The hint may be behind, which must raise no alarm.
    Ok(of(journal::newest_done(lake, scope, Stage::Bronze).await?))
}
