//! The state of a scope's tables, from the three newest journal entries and no data file.

use std::collections::BTreeMap;

use serde::Serialize;
use ticklake_core::freshness::Freshness;
use ticklake_core::journal::Progress;
use ticklake_core::layout::Layer;
use ticklake_core::{Scope, TableName, TickId};

use crate::bronze::BronzeBody;
use crate::gold::GoldBody;
use crate::journal::Position;
use crate::silver::SilverBody;
use crate::{Engine, Result, Unmatched};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Overview {
    pub tables: BTreeMap<TableName, TableOverview>,
    /// Why each failing silver or gold table is behind.
    pub failures: Vec<String>,
    /// Of bronze, silver and gold.
    #[serde(skip)]
    pub(crate) progress: [Progress; 3],
}

/// Row counts by layer; `None` where the layer has no such table.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TableOverview {
    /// The newest that carried it.
    pub last_tick: Option<TickId>,
    /// Only [`Engine::health`] fills it in.
    pub freshness: Option<Freshness>,
    pub bronze: Option<u64>,
    pub silver: Option<u64>,
    pub quarantine: Option<u64>,
    pub gold: Option<u64>,
    /// The keys that silver has in an older version, because their newest was quarantined.
    pub stale_keys: u64,
    /// The rows that fail each `warn` rule.
    pub warnings: BTreeMap<String, u64>,
    pub unmatched: Vec<Unmatched>,
}

impl Engine {
    pub async fn overview(&self, scope: &Scope) -> Result<Overview> {
        let cx = &self.context(scope);
        let (bronze, silver, gold) = tokio::try_join!(
            Position::<BronzeBody>::newest(cx),
            Position::<SilverBody>::newest(cx),
            Position::<GoldBody>::newest(cx)
        )?;
        // The tables of previous names stay in the lake, and in the journals, as they were left.
        let definition = cx
            .definition(gold.done.progress.definition.max(silver.done.progress.definition))
            .await?;
        let is_current =
            |layer: Layer, name: &TableName| definition.current(&layer.table(name)).name == *name;
        let progress = [&bronze.done, &silver.done, &gold.done].map(|done| done.progress.clone());
        let failures = silver
            .done
            .progress
            .failures
            .into_values()
            .chain(gold.done.progress.failures.into_values());
        let mut overview = Overview {
            failures: failures.map(|failure| failure.reason).collect(),
            progress,
            ..Overview::default()
        };
        for (name, state) in bronze.entry.body.tables {
            let table = overview.tables.entry(name).or_default();
            table.bronze = Some(state.rows);
            table.last_tick = state.newest_tick;
        }
        for (name, state) in
            silver.entry.body.tables.into_iter().filter(|(name, _)| is_current(Layer::Silver, name))
        {
            let table = overview.tables.entry(name).or_default();
            table.stale_keys = state.stale.keys;
            let quarantined = state.history_of.is_none().then_some(state.quarantined);
            table.silver = Some(state.rows);
            table.quarantine = quarantined;
            table.warnings = state.warnings;
        }
        for (name, state) in
            gold.entry.body.tables.into_iter().filter(|(name, _)| is_current(Layer::Gold, name))
        {
            let table = overview.tables.entry(name).or_default();
            table.gold = Some(state.rows());
            table.unmatched = state.unmatched;
        }
        Ok(overview)
    }
}
