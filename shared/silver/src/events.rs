//! A silver entry as OpenLineage runs: one for each contract that it worked on or failed at.

use std::collections::{BTreeMap, BTreeSet};

use ticklake_context::{Context, Result};
use ticklake_core::Stage;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::{Contract, OnFail};
use ticklake_journal::{Entry, read_done};
use ticklake_openlineage::{Assertion, DescribesRuns, FinishedEntry, Input, Run};
use ticklake_state::{SilverState, SilverTableState, columns};

pub(crate) struct SilverRuns;

impl DescribesRuns for SilverRuns {
    type State = SilverState;

    fn tables_worked_on(entry: &Entry<SilverState>) -> BTreeSet<TableId> {
        let tables = entry.state.tables.iter();
        let updated = tables.filter(|(_, table)| table.rule_counts.entry == entry.number);
        updated
            .flat_map(|(name, _)| [Layer::Silver.table(name), Layer::Quarantine.table(name)])
            .collect()
    }

    async fn runs(cx: &Context, finished: &FinishedEntry<'_, SilverState>) -> Result<Vec<Run>> {
        let entry = finished.entry;
        let bronze = read_done(cx, Stage::Bronze, entry.progress.through).await?;
        let mut runs = Vec::new();
        for (name, contract) in &finished.definition.contracts {
            let source = Layer::Bronze.table(name);
            let version = bronze.versions.get(&source).map(u64::to_string);
            let input = Input { table: source.to_string(), version, ..Input::default() };
            if let Some(failure) = entry.progress.failures.get(name) {
                runs.push(Run {
                    job: Layer::Silver.table(name).to_string(),
                    inputs: vec![input],
                    error: Some(failure.reason.clone()),
                    ..Run::default()
                });
            } else if let Some(table) = entry.state.tables.get(name)
                && table.rule_counts.entry == entry.number
            {
                runs.push(completed_run(finished, contract, table, input));
            }
        }
        Ok(runs)
    }
}

fn completed_run(
    finished: &FinishedEntry<SilverState>,
    contract: &Contract,
    table: &SilverTableState,
    mut input: Input,
) -> Run {
    let state = &finished.entry.state;
    let id = Layer::Silver.table(&contract.table);
    input.assertions = assertions(contract, &table.rule_counts.failing);
    let mut silver = finished.output(&id, table.schema.0.fields());
    silver.assertions.clone_from(&input.assertions);
    let quarantine_schema = columns::quarantine_schema(&table.schema.0);
    let quarantine =
        finished.output(&Layer::Quarantine.table(&contract.table), quarantine_schema.fields());

    let mut outputs = vec![silver, quarantine];
    if let Some(name) = contract.history_table()
        && let Some(history) = state.tables.get(&name)
    {
        outputs.push(finished.output(&Layer::Silver.table(&name), history.schema.0.fields()));
    }
    // Rows that are sent again unchanged are judged, and nothing is written.
    let all_ticks = || state.ticks.iter().map(|completed| completed.tick.clone()).collect();
    let ticks = finished.ticks(&id).unwrap_or_else(all_ticks);
    Run { job: id.to_string(), ticks, inputs: vec![input], outputs, ..Run::default() }
}

/// All that the contract asks of silver's rows, and whatever else some of them failed.
fn assertions(contract: &Contract, failing: &BTreeMap<String, u64>) -> Vec<Assertion> {
    let built_in = |name: String| {
        let column = name.strip_prefix("not_null:").or(name.strip_prefix("type:"));
        Assertion { column: column.map(str::to_owned), name, ..Assertion::default() }
    };
    let rules = contract.rules.iter().filter(|rule| rule.on_fail != OnFail::Reject);
    let mut all: Vec<_> = rules.map(Assertion::of_rule).collect();
    let key = (!contract.primary_key.is_empty()).then(|| "primary_key".to_owned());
    let required = contract.columns.iter().filter(|column| !column.nullable);
    let required = required.map(|column| format!("not_null:{}", column.name));
    for name in key.into_iter().chain(required).chain(failing.keys().cloned()) {
        if all.iter().all(|known| known.name != name) {
            all.push(built_in(name));
        }
    }
    for assertion in &mut all {
        assertion.failing_rows = failing.get(&assertion.name).copied().unwrap_or(0);
    }
    all
}
