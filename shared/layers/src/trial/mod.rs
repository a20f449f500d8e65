//! Tries a change of definition on an org's recent ticks, and writes nothing to its lake.
//!
//! The ticks go through the real stages twice, in a scratch lake: once under the org's current
//! definition and once under the new one. So every difference comes from the definition. A deploy
//! does not load bronze again, so where that matters they go through a third time, as they would then.

mod rows;
mod sample;
mod tables;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use ticklake_core::message::Message;
use ticklake_core::ports::{Mailbox, Services};
use ticklake_core::tick::{Standing, Verdict};
use ticklake_core::{Lake, OrgId, Scope, Stage, TableName, TickId};
use ticklake_definition::{Bundle, Release};

pub use self::rows::RowChanges;
pub use self::tables::TableChanges;
use crate::{Engine, Result, Settings};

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

impl Engine {
    /// Uses the `recent` newest ticks, and for each table the tick that its rows start from.
    /// `scratch` must be empty, and is left with copies of the org's rows.
    pub async fn trial(
        &self,
        scope: &Scope,
        [before, after]: [&Release; 2],
        recent: usize,
        scratch: Lake,
    ) -> Result<Trial> {
        let queue = Arc::new(Mailbox::<Message>::default());
        let engine = Self::new(
            Services { lake: scratch, queue, clock: self.services.clock.clone() },
            Settings {
                collector: None,
                metastore: None,
                duckdb: None,
                external_silver: false,
                ..self.settings.as_ref().clone()
            },
        );
        let side = |name| Scope::new(scope.org.as_str(), name).map_err(ticklake_core::Error::from);
        let [before, after] = [before, after].map(|release| {
            Bundle::from_files(release.bundle(Some(&scope.org)).seen_by(Some(&scope.org)))
        });
        let sides = [side("current")?, side("new")?];
        let lake = &engine.services.lake;
        let kept =
            loads_otherwise(&scope.org, &before, &after).then(|| side("kept")).transpose()?;
        let all = Vec::from_iter(sides.iter().chain(&kept).cloned());
        let (ticks, expired) = sample::copy(&self.context(scope), recent, lake, &all).await?;
        engine.run_under(&sides[0], &before, &Stage::ALL).await?;
        engine.run_under(&sides[1], &after, &Stage::ALL).await?;
        let mut until_reload = None;
        if let Some(kept) = kept {
            engine.run_under(&kept, &before, &[Stage::Bronze]).await?;
            engine.run_under(&kept, &after, &Stage::ALL).await?;
            let [current, fresh] = sides.clone().map(|side| [side, kept.clone()]);
            if !Box::pin(tables::compare(&engine, &fresh)).await?.is_empty() {
                until_reload = Some(Box::pin(tables::compare(&engine, &current)).await?);
            }
        }
        let was = rejections(lake, &sides[0], &ticks).await?;
        let mut is = rejections(lake, &sides[1], &ticks).await?;
        let accepted = was.keys().filter(|tick| !is.contains_key(*tick)).cloned().collect();
        let still_rejected = is.extract_if(.., |tick, _| was.contains_key(tick)).collect();
        Ok(Trial {
            org: scope.org.clone(),
            ticks,
            expired,
            rejected: is,
            still_rejected,
            accepted,
            failures: engine.overview(&sides[1]).await?.failures,
            quarantine: quarantine(&engine, &sides).await?,
            tables: Box::pin(tables::compare(&engine, &sides)).await?,
            until_reload,
        })
    }

    async fn run_under(&self, side: &Scope, bundle: &Bundle, stages: &[Stage]) -> Result<()> {
        let lake = &self.services.lake;
        let now = self.services.clock.now();
        ticklake_definition::deploy(lake, &side.pipeline, bundle, now).await?;
        for stage in stages {
            let _ = self.run(side, *stage).await?;
        }
        Ok(())
    }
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
        let outcome = Standing::read(lake, side, tick).await?.and_then(|standing| standing.outcome);
        if let Some(Verdict::Rejected { reason }) = outcome.map(|outcome| outcome.verdict) {
            found.insert(tick.clone(), reason);
        }
    }
    Ok(found)
}

async fn quarantine(
    engine: &Engine,
    [before, after]: &[Scope; 2],
) -> Result<BTreeMap<TableName, Quarantined>> {
    let mut tables: BTreeMap<TableName, Quarantined> = BTreeMap::new();
    for (name, table) in engine.overview(before).await?.tables {
        tables.entry(name).or_default().before = table.quarantine.unwrap_or_default();
    }
    for (name, table) in engine.overview(after).await?.tables {
        tables.entry(name).or_default().after = table.quarantine.unwrap_or_default();
    }
    for rule in engine.quality(after).await? {
        let sets_aside = rule.on_fail == ticklake_definition::OnFail::Quarantine;
        if let Some(rows) = rule.failed.filter(|rows| sets_aside && *rows > 0) {
            tables.entry(rule.table).or_default().rules.insert(rule.rule, rows);
        }
    }
    tables.retain(|_, table| table.before + table.after > 0);
    Ok(tables)
}
