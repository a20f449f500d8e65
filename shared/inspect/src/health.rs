//! How an org is doing, from its markers and its newest journal entries. The number of requests
//! does not grow with its history.

use std::collections::BTreeMap;
use std::fmt::Debug;
use ticklake_core::store::damage::{self, Damaged};
use ticklake_core::store::journal::read_done;

use chrono::{DateTime, Utc};
use futures::StreamExt;
use futures::future::try_join_all;
use serde::Serialize;
use ticklake_context::{Context, Error, Result};
use ticklake_core::control::rollout;
use ticklake_core::control::status::Stall;
use ticklake_core::model::layout;
use ticklake_core::store::extracts::Extracts;
use ticklake_core::store::journal::Progress;
use ticklake_core::store::pending::{self, Marker, Pending};
use ticklake_core::ticks::failed_ticks;
use ticklake_core::{Scope, Stage, TableName, TickId};
use ticklake_definition::Database;

use crate::overview::{Overview, overview};

const ORGS_AT_ONCE: usize = 64;

#[derive(Clone, Debug, Serialize)]
pub struct Health {
    #[serde(flatten)]
    pub scope: Scope,
    /// Whether no tick is rejected or failed, no snapshot incomplete, no stage stalled, no extract
    /// failed, and no table failing, damaged, stale or losing its rows to quarantine.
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
    /// Why the last extract of each of these registered databases failed.
    pub failed_extracts: BTreeMap<String, String>,
    pub failing_tables: Vec<String>,
    /// What `maintain` last found wrong with each table, until a rebuild.
    pub damaged: Damaged,
    pub stale_tables: Vec<TableName>,
    /// The tables with `lost_keys`, or that are `mostly_quarantined`.
    pub quarantining_tables: Vec<TableName>,
    /// The ticks that wait for the rest of a split snapshot, each with what is missing.
    pub incomplete: BTreeMap<TickId, String>,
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

impl Health {
    /// When a tick was last loaded.
    pub fn loaded_at(&self) -> Option<DateTime<Utc>> {
        self.overview.tables.values().filter_map(|table| table.freshness.as_ref()?.loaded_at).max()
    }
}

/// One answer for each of `contexts`, which are of one pipeline, so that a damaged org hides no other.
pub async fn health(contexts: &[Context]) -> Result<Vec<Result<Health>>> {
    let Some(first) = contexts.first() else { return Ok(Vec::new()) };
    let current = async {
        let version = first.current_definition_version().await?;
        // Read into the shared cache once here, and not by many orgs at once. Each org reports an
        // error for itself.
        let _ = first.definition(version).await;
        Ok::<_, Error>(version)
    };
    let rollouts =
        async { Ok(rollout::unfinished(first.lake(), Some(&first.scope.pipeline)).await?) };
    let (mut work, current, rollouts) =
        tokio::try_join!(work_by_scope(contexts), current, rollouts)?;

    let mut checks = Vec::new();
    for cx in contexts {
        let own_rollouts = rollouts.iter().filter(|rollout| rollout.affects(&cx.scope));
        let unmarked = own_rollouts.map(|rollout| rollout.version).max();
        checks.push(health_of(cx, work.remove(&cx.scope).unwrap_or_default(), current, unmarked));
    }
    Ok(futures::stream::iter(checks).buffered(ORGS_AT_ONCE).collect().await)
}

/// The markers of unfinished work. For more than one scope, one listing of the lake's is cheaper.
async fn work_by_scope(contexts: &[Context]) -> Result<BTreeMap<Scope, Vec<Pending>>> {
    let lake = contexts[0].lake();
    let markers = match contexts {
        [only] => try_join_all(Stage::ALL.map(|stage| pending::list(lake, &only.scope, stage)))
            .await?
            .concat(),
        _ => pending::list_all(lake).await?,
    };
    let mut work: BTreeMap<Scope, Vec<Pending>> = BTreeMap::new();
    for listed in markers.into_iter().filter(|listed| listed.marker.is_work()) {
        work.entry(listed.scope.clone()).or_default().push(listed);
    }
    Ok(work)
}

/// `current` is the newest version of the definition, and `unmarked` the newest that affects the
/// scope and has yet to give it a marker.
async fn health_of(
    cx: &Context,
    work: Vec<Pending>,
    current: u64,
    unmarked: Option<u64>,
) -> Result<Health> {
    let (mut overview, rejected_or_failed, stalls, failed_extracts, damaged, canary) = tokio::try_join!(
        overview(cx),
        async { Ok(failed_ticks::list(cx.lake(), &cx.scope, &work).await?) },
        stalls(cx, &work),
        failed_extracts(cx, current),
        async { Ok(damage::read(cx.lake(), &cx.scope).await?) },
        is_canary(cx, current)
    )?;
    let [mut bronze, silver, gold] = std::mem::take(&mut overview.progress);
    if bronze.through == 0 {
        // A journal of which no record can be read must not pass for a new org's.
        read_done(cx.lake(), &cx.scope, Stage::Bronze, 1).await?;
    }
    bronze.arrivals.watermarks.clone_from(&silver.arrivals.watermarks);
    let tables = overview.tables.iter();
    let quarantining =
        tables.filter(|(_, table)| table.lost_keys > 0 || table.mostly_quarantined.is_some());
    let quarantining_tables: Vec<_> = quarantining.map(|(name, _)| name.clone()).collect();
    let incomplete = std::mem::take(&mut bronze.arrivals.incomplete);
    let mut stale_tables = Vec::new();
    for (name, freshness) in bronze.arrivals.freshness(cx.now()) {
        if freshness.stale {
            stale_tables.push(name.clone());
        }
        overview.tables.entry(name).or_default().freshness = Some(freshness);
    }
    let failing_silver = silver.failures.keys().map(|table| format!("silver.{table}"));
    let failing_gold = gold.failures.keys().map(|table| format!("gold.{table}"));
    let waiting = waiting_ticks(cx, &work, [&bronze, &silver, &gold]).await?;
    let carries_a_deploy = |listed: &Pending| match listed.marker {
        Marker::Definition(version) => version > bronze.definition,
        Marker::Batch(_) => gold.definition < bronze.definition,
        _ => false,
    };
    let queued_ticks = work.iter().filter_map(|listed| listed.marker.tick());
    let last_tick = queued_ticks
        .chain(incomplete.keys())
        .chain(&rejected_or_failed)
        .chain(&bronze.arrivals.last_tick)
        .max();
    Ok(Health {
        scope: cx.scope.clone(),
        healthy: rejected_or_failed.is_empty()
            && stalls.is_empty()
            && failed_extracts.is_empty()
            && overview.failures.is_empty()
            && stale_tables.is_empty()
            && quarantining_tables.is_empty()
            && damaged.is_empty()
            && incomplete.is_empty(),
        backlog: waiting.values().sum(),
        waiting,
        waiting_since: work.iter().map(|listed| listed.since).min(),
        last_tick: last_tick.cloned(),
        rejected_or_failed,
        stalls,
        failed_extracts,
        failing_tables: failing_silver.chain(failing_gold).collect(),
        damaged,
        stale_tables,
        quarantining_tables,
        incomplete,
        quarantined: overview.tables.values().filter_map(|table| table.quarantine).sum(),
        definition: bronze.definition,
        definition_pending: unmarked > Some(bronze.definition) || work.iter().any(carries_a_deploy),
        canary,
        overview,
    })
}

async fn is_canary(cx: &Context, version: u64) -> Result<bool> {
    match cx.is_canary(version).await {
        // A version that no org could take up must not hide how they are.
        Err(Error::Lake(ticklake_core::Error::Damaged { .. })) => Ok(false),
        other => other,
    }
}

/// Of the databases that `version` of the definition still registers.
async fn failed_extracts(cx: &Context, version: u64) -> Result<BTreeMap<String, String>> {
    let registered = match cx.definition(version).await {
        Err(Error::Lake(ticklake_core::Error::Damaged { .. })) => Vec::new(),
        definition => definition?.databases,
    };
    if registered.is_empty() {
        return Ok(BTreeMap::new());
    }
    let mut last = Extracts::read(cx.lake(), &cx.scope).await?.databases;
    let failure = |name: &str| Some((name.to_owned(), last.remove(name)?.error?));
    Ok(registered.iter().map(Database::name).filter_map(failure).collect())
}

async fn stalls(cx: &Context, work: &[Pending]) -> Result<BTreeMap<Stage, String>> {
    let mut stalls = BTreeMap::new();
    for stage in Stage::ALL.into_iter().filter(|stage| has_work(work, *stage)) {
        let Some(stall) = cx.lake().get::<Stall>(&layout::stall(&cx.scope, stage)).await? else {
            continue;
        };
        // The note outlives its work until the next sweep, and says nothing of newer work.
        if work.iter().any(|listed| listed.stage == stage && listed.since <= stall.at) {
            stalls.insert(stage, stall.reason);
        }
    }
    Ok(stalls)
}

/// By the stage that they wait for. A stage without a marker waits for nothing, as where another
/// program makes silver.
async fn waiting_ticks(
    cx: &Context,
    work: &[Pending],
    [bronze, silver, gold]: [&Progress; 3],
) -> Result<BTreeMap<Stage, u64>> {
    let queued = work.iter().filter(|listed| listed.marker.tick().is_some()).count() as u64;
    let mut waiting =
        BTreeMap::from([(Stage::Bronze, queued), (Stage::Silver, 0), (Stage::Gold, 0)]);
    if has_work(work, Stage::Silver) {
        waiting
            .insert(Stage::Silver, bronze.arrivals.loaded.saturating_sub(silver.arrivals.loaded));
    }
    if has_work(work, Stage::Gold) {
        // Gold keeps no count of ticks, so it is taken from the batch that gold has reached.
        let reached = read_done(cx.lake(), &cx.scope, Stage::Bronze, gold.through).await?;
        let reached = reached.unwrap_or_default();
        waiting.insert(
            Stage::Gold,
            silver.arrivals.loaded.saturating_sub(reached.progress.arrivals.loaded),
        );
    }
    Ok(waiting)
}

fn has_work(work: &[Pending], stage: Stage) -> bool {
    work.iter().any(|listed| listed.stage == stage)
}
