//! Tries a change of definition on an org's recent ticks, and writes nothing to its lake.
//!
//! The ticks go through the real stages twice, in a scratch lake: once under the org's current
//! definition and once under the new one. So every difference comes from the definition. A deploy
//! does not load bronze again, so where that matters they go through a third time, as they would then.

mod rows;
mod sample;
mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;

use serde::Serialize;
use ticklake_context::{Context, Result, Settings};
use ticklake_core::model::message::Message;
use ticklake_core::model::tick::Verdict;
use ticklake_core::ports::{Mailbox, Services};
use ticklake_core::ticks::attempts::LatestAttempt;
use ticklake_core::{Lake, OrgId, Scope, Stage, TableName, TickId};
use ticklake_definition::{Bundle, Release};
use ticklake_inspect::{overview, quality};

use crate::engine::Engine;

pub use self::rows::RowChanges;
pub use self::tables::TableChanges;
pub(crate) use self::tables::{Side, compare_tables};

#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    #[serde(rename = "org_id")]
    pub org: OrgId,
    pub ticks: Vec<TickId>,
    /// Ticks that were left out because their ZIPs are gone.
    pub expired: Vec<TickId>,
    /// Ticks that only the new definition rejects, with the reasons.
    pub rejected: BTreeMap<TickId, String>,
    /// Ticks that both reject, with the new one's reasons.
    pub still_rejected: BTreeMap<TickId, String>,
    /// Ticks that only the current definition rejects.
    pub accepted: Vec<TickId>,
    /// Why each table that the new definition cannot build fails.
    pub failures: Vec<String>,
    /// For the tables that have any under either definition.
    pub quarantine: BTreeMap<TableName, Quarantined>,
    /// The silver and gold tables that differ.
    pub tables: Vec<TableChanges>,
    /// The same while bronze keeps what the current definition loaded, if that gives other rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until_reload: Option<Vec<TableChanges>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Quarantined {
    pub before: u64,
    pub after: u64,
    /// The rows that fail each check, under the new definition.
    pub rules: BTreeMap<String, u64>,
}

/// Uses the `recent` newest ticks, and for each table the tick that its rows start from.
/// `scratch` must be empty, and is left with copies of the org's rows.
pub async fn trial(
    cx: &Context,
    [before, after]: [&Release; 2],
    recent: usize,
    scratch: Lake,
) -> Result<Trial> {
    let org = &cx.scope.org;
    let files_of =
        |release: &Release| Bundle::from_files(release.bundle(Some(org)).seen_by(Some(org)));
    let before = files_of(before);
    let after = files_of(after);
    let engine = scratch_engine(cx, scratch);
    let lake = &engine.services.lake;

    // Each run is a pipeline of its own in the scratch lake.
    let side = |name| Scope::new(org.as_str(), name).map_err(ticklake_core::Error::from);
    let current = side("current")?;
    let new = side("new")?;
    let kept_bronze = loads_otherwise(org, &before, &after).then(|| side("kept")).transpose()?;
    let all_sides =
        Vec::from_iter([current.clone(), new.clone()].into_iter().chain(kept_bronze.clone()));
    let (ticks, expired) = sample::copy(cx, recent, lake, &all_sides).await?;
    let definitions = [&before, &after].into_iter().flat_map(|it| it.definition(Some(org)));
    let readers = definitions.filter(|definition| !definition.reference.is_empty());
    for source in BTreeSet::from_iter(readers.filter_map(|definition| definition.reference_org)) {
        sample::copy_reference(&cx.of_org(&source), lake, &all_sides).await?;
    }
    run_under(&engine, &current, &before, &Stage::ALL).await?;
    run_under(&engine, &new, &after, &Stage::ALL).await?;

    let compare = async |before: &Scope, after: &Scope| {
        Box::pin(compare_tables([&engine.context(before), &engine.context(after)], None)).await
    };
    let mut until_reload = None;
    if let Some(kept) = &kept_bronze {
        run_under(&engine, kept, &before, &[Stage::Bronze]).await?;
        run_under(&engine, kept, &after, &Stage::ALL).await?;
        if !compare(&new, kept).await?.is_empty() {
            until_reload = Some(compare(&current, kept).await?);
        }
    }

    let rejected_before = rejections(lake, &current, &ticks).await?;
    let mut rejected = rejections(lake, &new, &ticks).await?;
    let accepted =
        rejected_before.keys().filter(|tick| !rejected.contains_key(*tick)).cloned().collect();
    let still_rejected =
        rejected.extract_if(.., |tick, _| rejected_before.contains_key(tick)).collect();
    Ok(Trial {
        org: org.clone(),
        ticks,
        expired,
        rejected,
        still_rejected,
        accepted,
        failures: overview(&engine.context(&new)).await?.failures,
        quarantine: quarantine(&engine.context(&current), &engine.context(&new)).await?,
        tables: compare(&current, &new).await?,
        until_reload,
    })
}

/// An engine like that of `cx`, which tells nothing outside `scratch` of its work.
pub(crate) fn scratch_engine(cx: &Context, scratch: Lake) -> Engine {
    let queue = Arc::new(Mailbox::<Message>::default());
    let services = Services { lake: scratch, queue, clock: cx.services.clock.clone() };
    let settings = Settings {
        collector: None,
        metastore: None,
        duckdb: None,
        cluster: None,
        external_silver: false,
        ..cx.settings.as_ref().clone()
    };
    Engine::new(services, settings)
}

async fn run_under(engine: &Engine, side: &Scope, bundle: &Bundle, stages: &[Stage]) -> Result<()> {
    let Services { lake, clock, .. } = &engine.services;
    ticklake_definition::deploy(lake, &side.pipeline, bundle, clock.now()).await?;
    for stage in stages {
        let _ = engine.run(side, *stage).await?;
    }
    Ok(())
}

/// Whether bronze would give any table other types or another time zone.
fn loads_otherwise(org: &OrgId, before: &Bundle, after: &Bundle) -> bool {
    let [Ok(before), Ok(after)] = [before, after].map(|bundle| bundle.definition(Some(org))) else {
        return false;
    };
    after.contracts.iter().any(|(name, new)| {
        let old = before.contracts.get(name);
        old.is_none_or(|old| (&old.columns, old.timezone) != (&new.columns, new.timezone))
    })
}

async fn rejections(
    lake: &Lake,
    side: &Scope,
    ticks: &[TickId],
) -> Result<BTreeMap<TickId, String>> {
    let mut found = BTreeMap::new();
    for tick in ticks {
        let outcome =
            LatestAttempt::read(lake, side, tick).await?.and_then(|latest| latest.outcome);
        if let Some(Verdict::Rejected { reason }) = outcome.map(|outcome| outcome.verdict) {
            found.insert(tick.clone(), reason);
        }
    }
    Ok(found)
}

async fn quarantine(before: &Context, after: &Context) -> Result<BTreeMap<TableName, Quarantined>> {
    let mut tables: BTreeMap<TableName, Quarantined> = BTreeMap::new();
    for (name, table) in overview(before).await?.tables {
        tables.entry(name).or_default().before = table.quarantine.unwrap_or_default();
    }
    for (name, table) in overview(after).await?.tables {
        tables.entry(name).or_default().after = table.quarantine.unwrap_or_default();
    }
    for rule in quality(after).await? {
        let sets_aside = rule.on_fail == ticklake_definition::OnFail::Quarantine;
        if let Some(rows) = rule.failed.filter(|rows| sets_aside && *rows > 0) {
            tables.entry(rule.table).or_default().rules.insert(rule.rule, rows);
        }
    }
    tables.retain(|_, table| table.before + table.after > 0);
    Ok(tables)
}
