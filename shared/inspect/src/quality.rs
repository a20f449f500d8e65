//! How many rows fail each rule, for the report and for a dry run.

use std::collections::BTreeMap;
use std::fmt::Debug;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type, Schema};
use futures::TryStreamExt;
use serde::Serialize;
use ticklake_context::{Context, Result};
use ticklake_core::TableName;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::{Definition, OnFail};
use ticklake_journal::JournalHead;
use ticklake_sql::Relation;
use ticklake_state::{GoldState, SilverState, SourceOutput, columns};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RuleResult {
    pub table: TableName,
    pub rule: String,
    /// `None` for a check that every contract has, such as `primary_key`.
    pub check: Option<String>,
    pub on_fail: OnFail,
    /// The rows that fail it, from the newest full tick onward. `None` for a contract's `reject`
    /// rule, whose failures are rejected ticks, and for a gold rule that has not run.
    pub failed: Option<u64>,
}

impl RuleResult {
    /// Whether it keeps its table from being published.
    pub fn rejects(&self) -> bool {
        self.on_fail == OnFail::Reject && self.failed > Some(0)
    }
}

/// Every rule of the contracts that silver last applied, and every other check that a row fails.
pub async fn quality(cx: &Context) -> Result<Vec<RuleResult>> {
    let silver = JournalHead::<SilverState>::newest(cx).await?;
    let mut results = Vec::new();
    for (name, contract) in cx.definition(silver.done.progress.definition).await?.contracts {
        let Some(state) = silver.state().tables.get(&name) else { continue };
        let id = Layer::Quarantine.table(&name);
        let mut counts = state.warnings.clone();
        if let Some(version) = silver.done.versions.get(&id).filter(|_| state.quarantined > 0) {
            count_failures(cx, &id, *version, &mut counts).await?;
        }
        for rule in &contract.rules {
            let failed = counts.remove(&rule.name).unwrap_or_default();
            results.push(RuleResult {
                table: name.clone(),
                rule: rule.name.clone(),
                check: Some(rule.check.text.clone()),
                on_fail: rule.on_fail,
                failed: (rule.on_fail != OnFail::Reject).then_some(failed),
            });
        }
        results.extend(counts.into_iter().map(|(rule, failed)| RuleResult {
            table: name.clone(),
            rule,
            check: None,
            on_fail: OnFail::Quarantine,
            failed: Some(failed),
        }));
    }
    Ok(results)
}

/// The rules of gold's tables and views, as they were last evaluated.
pub async fn gold_quality(cx: &Context) -> Result<Vec<RuleResult>> {
    let gold = JournalHead::<GoldState>::newest(cx).await?;
    Ok(gold_results(&cx.definition(gold.done.progress.definition).await?, gold.state()))
}

pub(crate) fn gold_results(definition: &Definition, gold: &GoldState) -> Vec<RuleResult> {
    let mut results = Vec::new();
    for (name, table) in &definition.gold {
        for rule in &table.rules {
            let output = gold.rules.get(name).and_then(|outputs| outputs.get(&rule.name));
            results.push(RuleResult {
                table: name.clone(),
                rule: rule.name.clone(),
                check: Some(rule.failing_rows.text.clone()),
                on_fail: rule.on_fail,
                failed: output.map(SourceOutput::rows),
            });
        }
    }
    results
}

async fn count_failures(
    cx: &Context,
    quarantine: &TableId,
    version: u64,
    counts: &mut BTreeMap<String, u64>,
) -> Result<()> {
    let files = cx.table(quarantine).snapshot(version).await?.files;
    let schema = Schema::new([columns::field(columns::FAILED_RULES, DataType::Utf8)]);
    let rows = Relation::of_files("quarantine", schema.into(), &cx.folder(quarantine), &files)?;
    let groups = rows.count_by(rows.column(columns::FAILED_RULES).into_iter().collect())?;
    let mut batches = cx.session()?.run(&groups).await?;
    while let Some(batch) = batches.try_next().await? {
        let sizes = batch.column(1).as_primitive::<Int64Type>().values();
        for (rules, size) in batch.column(0).as_string::<i32>().iter().zip(sizes) {
            for rule in rules.into_iter().flat_map(|rules| rules.split(',')) {
                *counts.entry(rule.to_owned()).or_default() += *size as u64;
            }
        }
    }
    Ok(())
}
