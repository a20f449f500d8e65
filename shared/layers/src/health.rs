//! How an org is doing, from its markers and its newest journal entries. The number of requests
//! does not grow with its history.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use futures::StreamExt;
use futures::future::try_join_all;
use serde::Serialize;
use ticklake_core::journal::{Done, Progress};
use ticklake_core::pending::{self, Marker, Pending};
use ticklake_core::rollout;
use ticklake_core::status::Stall;
use ticklake_core::{PipelineName, Scope, Stage, TableName, TickId, layout, setbacks};

use crate::{Engine, Overview, Result};

const ORGS_AT_ONCE: usize = 64;

#[derive(Clone, Debug, Serialize)]
pub struct Health {
    #[serde(flatten)]
    pub scope: Scope,
    /// Whether no tick is rejected or failed, no stage stalled, and no table failing or stale.
    pub healthy: bool,
    /// Ticks that have not ended, in all and by the stage that they wait for.
    pub backlog: u64,
    pub waiting: BTreeMap<Stage, u64>,
    /// Of the oldest unfinished work.
    pub waiting_since: Option<DateTime<Utc>>,
    pub last_tick: Option<TickId>,
    /// The ticks that have not reached bronze in any try.
    pub rejected_or_failed: Vec<TickId>,
    /// Why the watchdog gave up on a stage that still has work.
    pub stalls: BTreeMap<Stage, String>,
    pub failing_tables: Vec<String>,
    pub stale_tables: Vec<TableName>,
    pub quarantined: u64,
    /// The version that it last took up. A deploy that changes nothing for it leaves this as it is.
    pub definition: u64,
    /// Whether a version that affects it has yet to reach its gold.
    pub definition_pending: bool,
    /// Whether it has other files than the pipeline's own, through `deploy --orgs`.
    pub canary: bool,
    #[serde(flatten)]
    pub overview: Overview,
}

impl Engine {
    /// One answer for each of a pipeline's `scopes`, so that a damaged org hides no other.
    pub async fn health(
        &self,
        pipeline: &PipelineName,
        scopes: &[Scope],
    ) -> Result<Vec<Result<Health>>> {
        let lake = &self.services.lake;
        let markers = async {
            let [scope] = scopes else { return pending::list_all(lake).await };
            Ok(try_join_all(Stage::ALL.map(|stage| pending::list(lake, scope, stage)))
                .await?
                .concat())
        };
        let current = async {
            let version = ticklake_definition::current_version(lake, pipeline).await?;
            if let Some(first) = scopes.first() {
                // Read once here, and not by many orgs at once. Each reports an error for itself.
                let _ = self.shelf.load(lake, first, version).await;
            }
            Ok(version)
        };
        let (markers, current, rollouts) =
            tokio::try_join!(markers, current, rollout::unfinished(lake, Some(pipeline)))?;
        let mut work: BTreeMap<Scope, Vec<Pending>> = BTreeMap::new();
        for found in markers.into_iter().filter(|found| found.marker.is_work()) {
            work.entry(found.scope.clone()).or_default().push(found);
        }
        let one = |scope| {
            let own = rollouts.iter().filter(|rollout| rollout.affects(scope));
            let unmarked = own.map(|rollout| rollout.version).max();
            self.examine(scope, work.remove(scope).unwrap_or_default(), current, unmarked)
        };
        let all: Vec<_> = scopes.iter().map(one).collect();
        Ok(futures::stream::iter(all).buffered(ORGS_AT_ONCE).collect().await)
    }

    /// `unmarked` is the newest version that affects the scope and has yet to mark it.
    async fn examine(
        &self,
        scope: &Scope,
        work: Vec<Pending>,
        current: u64,
        unmarked: Option<u64>,
    ) -> Result<Health> {
        let lake = &self.services.lake;
        let (mut overview, rejected_or_failed, stalls, canary) = tokio::try_join!(
            self.overview(scope),
            async { Ok(setbacks::standing(lake, scope, &work).await?) },
            self.stalls(scope, &work),
            async {
                match self.shelf.is_canary(lake, scope, current).await {
                    // A version that no org could take up must not hide how they are.
                    Err(ticklake_core::Error::Damaged { .. }) => Ok(false),
                    other => Ok(other?),
                }
            }
        )?;
        let [bronze, silver, gold] = std::mem::take(&mut overview.progress);
        let mut stale_tables = Vec::new();
        for (name, freshness) in bronze.arrivals.freshness(self.services.clock.now()) {
            stale_tables.extend(freshness.stale.then(|| name.clone()));
            overview.tables.entry(name).or_default().freshness = Some(freshness);
        }
        let failing = [(Stage::Silver, &silver), (Stage::Gold, &gold)].map(|(stage, progress)| {
            Vec::from_iter(progress.failures.keys().map(|table| format!("{stage}.{table}")))
        });
        let waiting = self.waiting(scope, &work, [&bronze, &silver, &gold]).await?;
        let is_deploy = |one: &Pending| match one.marker {
            Marker::Definition(version) => version > bronze.definition,
            Marker::Batch(_) => gold.definition < bronze.definition,
            _ => false,
        };
        let ticks = work.iter().filter_map(|one| one.marker.tick());
        Ok(Health {
            scope: scope.clone(),
            healthy: rejected_or_failed.is_empty()
                && stalls.is_empty()
                && overview.failures.is_empty()
                && stale_tables.is_empty(),
            backlog: waiting.values().sum(),
            waiting,
            waiting_since: work.iter().map(|one| one.since).min(),
            last_tick: ticks
                .chain(&rejected_or_failed)
                .chain(&bronze.arrivals.last_tick)
                .max()
                .cloned(),
            rejected_or_failed,
            stalls,
            failing_tables: failing.concat(),
            stale_tables,
            quarantined: overview.tables.values().filter_map(|table| table.quarantine).sum(),
            definition: bronze.definition,
            definition_pending: unmarked > Some(bronze.definition) || work.iter().any(is_deploy),
            canary,
            overview,
        })
    }

    async fn stalls(&self, scope: &Scope, work: &[Pending]) -> Result<BTreeMap<Stage, String>> {
        let mut stalls = BTreeMap::new();
        for stage in Stage::ALL.into_iter().filter(|stage| has_work(work, *stage)) {
            let stall: Option<Stall> = self.services.lake.get(&layout::stall(scope, stage)).await?;
            // The note outlives its work until the next sweep.
            let stands =
                |stall: &Stall| work.iter().any(|one| one.stage == stage && one.since <= stall.at);
            stalls.extend(stall.filter(stands).map(|stall| (stage, stall.reason)));
        }
        Ok(stalls)
    }

    /// A stage without a marker waits for nothing, as where another program follows bronze.
    async fn waiting(
        &self,
        scope: &Scope,
        work: &[Pending],
        [bronze, silver, gold]: [&Progress; 3],
    ) -> Result<BTreeMap<Stage, u64>> {
        let queued = work.iter().filter(|one| one.marker.tick().is_some()).count() as u64;
        let mut waiting =
            BTreeMap::from([(Stage::Bronze, queued), (Stage::Silver, 0), (Stage::Gold, 0)]);
        if has_work(work, Stage::Silver) {
            let ticks = bronze.arrivals.loaded.saturating_sub(silver.arrivals.loaded);
            waiting.insert(Stage::Silver, ticks);
        }
        if has_work(work, Stage::Gold) {
            let key = layout::journal_done(scope, Stage::Bronze, gold.through);
            let reached: Done = self.services.lake.get(&key).await?.unwrap_or_default();
            let ticks = silver.arrivals.loaded.saturating_sub(reached.progress.arrivals.loaded);
            waiting.insert(Stage::Gold, ticks);
        }
        Ok(waiting)
    }
}

fn has_work(work: &[Pending], stage: Stage) -> bool {
    work.iter().any(|one| one.stage == stage)
}
