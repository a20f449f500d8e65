//! A batch as OpenLineage runs: one for each table, and one for each tick that stayed out.

use std::collections::BTreeSet;

use ticklake_context::{Context, Result};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::model::tick::Verdict;
use ticklake_core::{Stage, TableName};
use ticklake_definition::OnFail;
use ticklake_journal::Entry;
use ticklake_openlineage::{Assertion, Change, DescribesRuns, FinishedEntry, Run};
use ticklake_state::{BronzeState, BronzeTableState, DecidedTick};

pub(crate) struct BronzeRuns;

impl DescribesRuns for BronzeRuns {
    type State = BronzeState;

    fn tables_worked_on(entry: &Entry<BronzeState>) -> BTreeSet<TableId> {
        let mut tables = BTreeSet::new();
        for (table, commit) in &entry.commits {
            if table.layer == Layer::Bronze && !commit.compacts {
                tables.insert(table.clone());
            }
        }
        // A tick may carry a table without any row, which makes no commit.
        for loaded in entry.state.ticks.iter().filter_map(DecidedTick::loaded) {
            tables.extend(loaded.tables.keys().map(|name| Layer::Bronze.table(name)));
        }
        tables
    }

    async fn runs(_: &Context, finished: &FinishedEntry<'_, BronzeState>) -> Result<Vec<Run>> {
        let batch = &finished.entry.state;
        let mut runs = Vec::new();
        for id in Self::tables_worked_on(finished.entry) {
            if let Some(table) = batch.tables.get(&id.name) {
                runs.push(table_run(finished, &id, table));
            }
        }
        for DecidedTick { tick, verdict, .. } in &batch.ticks {
            if let Verdict::Rejected { reason } | Verdict::Failed { reason } = verdict {
                runs.push(Run {
                    job: Stage::Bronze.to_string(),
                    ticks: vec![tick.clone()],
                    error: Some(reason.clone()),
                    ..Run::default()
                });
            }
        }
        Ok(runs)
    }
}

fn table_run(finished: &FinishedEntry<BronzeState>, id: &TableId, table: &BronzeTableState) -> Run {
    let ticks: Vec<_> = finished.entry.state.ticks_carrying(&id.name).cloned().collect();
    let mut output = finished.output(id, table.schema.0.fields());
    if table.renamed_in == finished.entry.number {
        output.change = finished.previous_name(id).map(Change::Rename);
    } else {
        output.assertions = assertions(finished, &id.name);
    }
    let mut inputs = output.inputs();
    for input in &mut inputs {
        input.version = ticks.last().map(ToString::to_string);
        input.assertions.clone_from(&output.assertions);
    }
    Run { job: id.to_string(), ticks, inputs, outputs: vec![output], ..Run::default() }
}

/// The `reject` rules, which loaded rows have all passed, and that each value fit its type.
fn assertions(finished: &FinishedEntry<BronzeState>, table: &TableName) -> Vec<Assertion> {
    let rules =
        finished.definition.contracts.get(table).into_iter().flat_map(|contract| &contract.rules);
    let rules = rules.filter(|rule| rule.on_fail == OnFail::Reject);
    let loaded = finished.entry.state.ticks.iter().filter_map(DecidedTick::loaded);
    let failing_rows =
        loaded.filter_map(|loaded| loaded.tables.get(table)).map(|counts| counts.rescued).sum();
    let types =
        Assertion { name: "types".into(), warns: true, failing_rows, ..Assertion::default() };
    rules.map(Assertion::of_rule).chain([types]).collect()
}
