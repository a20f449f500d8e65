//! The state of a scope's tables, from the three newest journal entries and no data file.

use crate::quality::gold_results;
use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::fmt::Debug;
use ticklake_definition::Contract;
use ticklake_definition::OnFail;
use ticklake_definition::names::folded;
use ticklake_state::{ColumnDrift, RuleCounts, TickRows};

use serde::Serialize;
use ticklake_context::{Context, Result};
use ticklake_core::model::arrivals::Freshness;
use ticklake_core::model::table_id::Layer;
use ticklake_core::store::journal::Progress;
use ticklake_core::{TableName, TickId};
use ticklake_journal::JournalHead;
use ticklake_state::{BronzeState, GoldState, SilverState, StepRefresh, Unmatched};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Overview {
    pub tables: BTreeMap<TableName, TableOverview>,
    /// Why each failing silver or gold table is behind.
    pub failures: Vec<String>,
    /// Of bronze, silver and gold.
    #[serde(skip)]
    pub progress: [Progress; 3],
}

/// Row counts by layer; `None` where the layer has no such table.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TableOverview {
    /// The newest that carried it.
    pub last_tick: Option<TickId>,
    /// Only [`crate::health`] fills it in.
    pub freshness: Option<Freshness>,
    pub bronze: Option<u64>,
    pub silver: Option<u64>,
    pub quarantine: Option<u64>,
    pub gold: Option<u64>,
    /// The keys that silver has in an older version, because their newest was quarantined.
    pub stale_keys: u64,
    /// The keys that silver had, and that a full tick sent only to quarantine.
    pub lost_keys: u64,
    /// The keys under which the newest snapshot has different rows.
    pub duplicate_keys: u64,
    /// A tick with over half of its rows in quarantine, until a better one follows.
    pub mostly_quarantined: Option<TickRows>,
    #[serde(flatten)]
    pub drift: ColumnDrift,
    /// The silver entry that took its rows in last, and how many of those failed each check that
    /// sends a row to quarantine.
    #[serde(skip)]
    pub set_aside: RuleCounts,
    /// The rows that fail each `warn` rule.
    pub warnings: BTreeMap<String, u64>,
    /// The same for its gold table or view.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gold_warnings: BTreeMap<String, u64>,
    pub unmatched: Vec<Unmatched>,
    /// The steps that ran when its gold table was last refreshed.
    pub refreshes: Vec<StepRefresh>,
}

pub async fn overview(cx: &Context) -> Result<Overview> {
    let (bronze, silver, gold) = tokio::try_join!(
        JournalHead::<BronzeState>::of_this_pass(cx, 0),
        JournalHead::<SilverState>::of_this_pass(cx, 0),
        JournalHead::<GoldState>::of_this_pass(cx, 0)
    )?;
    let version = gold.done.progress.definition.max(silver.done.progress.definition);
    let definition = cx.definition(version).await?;
    // A renamed table that fails still has its last good rows under its previous name.
    let is_current =
        |layer: Layer, name: &TableName| definition.current(&layer.table(name)).name == *name;

    let mut tables: BTreeMap<TableName, TableOverview> = BTreeMap::new();
    for (name, state) in bronze.entry.state.tables {
        let mut drift = state.drift;
        if let Some(contract) = definition.contracts.get(&name) {
            forget_what_is_declared(&mut drift, contract);
        }
        let table = tables.entry(name).or_default();
        table.drift = drift;
        table.bronze = Some(state.rows);
        table.last_tick = state.newest_tick;
    }
    for (name, state) in silver.entry.state.tables {
        if is_current(Layer::Silver, &name) {
            let table = tables.entry(name).or_default();
            table.silver = Some(state.rows);
            // A history table has no quarantine.
            table.quarantine = state.history_of.is_none().then_some(state.quarantined);
            table.stale_keys = state.stale.keys;
            table.lost_keys = state.lost.count();
            table.duplicate_keys = state.duplicate_keys;
            table.mostly_quarantined = state.last_tick_rows.filter(TickRows::is_mostly_quarantined);
            table.set_aside = state.rule_counts;
            table.set_aside.failing.retain(|rule, _| !state.warnings.contains_key(rule));
            table.warnings = state.warnings;
        }
    }
    for result in gold_results(&definition, gold.state()) {
        if let (OnFail::Warn, Some(rows @ 1..)) = (result.on_fail, result.failed) {
            tables.entry(result.table).or_default().gold_warnings.insert(result.rule, rows);
        }
    }
    for (name, state) in gold.entry.state.tables {
        if is_current(Layer::Gold, &name) {
            let table = tables.entry(name).or_default();
            table.gold = Some(state.rows());
            table.unmatched = state.unmatched;
            table.refreshes = state.refreshes;
        }
    }
    let failures =
        silver.done.progress.failures.values().chain(gold.done.progress.failures.values());
    let failures = failures.map(|failure| failure.reason.clone()).collect();
    let progress = [bronze.done.progress, silver.done.progress, gold.done.progress];
    Ok(Overview { tables, failures, progress })
}

/// A deploy may have declared a new column since it came, or dropped a missing one.
fn forget_what_is_declared(drift: &mut ColumnDrift, contract: &Contract) {
    let columns = contract.columns.iter();
    let names = columns.flat_map(|column| column.previous_names.iter().chain([&column.name]));
    let declared: BTreeSet<_> = names.map(|name| folded(name)).collect();
    drift.new_columns.retain(|name| !declared.contains(&folded(name)));
    if !declared.is_empty() && !contract.partial {
        drift
            .missing_columns
            .retain(|name| contract.columns.iter().any(|column| column.name == *name));
    }
}
