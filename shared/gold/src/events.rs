//! A gold entry as OpenLineage runs: one for each table that it built or failed at.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use ticklake_catalog::graph;
use ticklake_context::{Context, Result};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::{GoldRule, GoldTable, Lookup, OnFail};
use ticklake_journal::Entry;
use ticklake_openlineage::{Assertion, DescribesRuns, FinishedEntry, Input, Output, Run};
use ticklake_state::{GoldState, GoldTableState, columns};

pub(crate) struct GoldRuns;

impl DescribesRuns for GoldRuns {
    type State = GoldState;

    fn tables_worked_on(entry: &Entry<GoldState>) -> BTreeSet<TableId> {
        let built =
            entry.state.tables.iter().filter(|(_, table)| table.inputs.entry == entry.number);
        let planned = entry.state.views.iter().filter(|(_, view)| view.entry == entry.number);
        let names = built.map(|(name, _)| name).chain(planned.map(|(name, _)| name));
        names.map(|name| Layer::Gold.table(name)).collect()
    }

    async fn runs(_: &Context, finished: &FinishedEntry<'_, GoldState>) -> Result<Vec<Run>> {
        let entry = finished.entry;
        let mut runs = Vec::new();
        for table in graph::in_dependency_order(&finished.definition)? {
            let id = Layer::Gold.table(&table.table);
            let mut run = Run { job: id.to_string(), sql: Some(sql_of(table)), ..Run::default() };
            match (entry.progress.failures.get(&table.table), entry.state.tables.get(&table.table))
            {
                // A run of chosen steps carries earlier failures forward without trying them again.
                (Some(failure), _) if !entry.state.partial => {
                    run.error = Some(failure.reason.clone())
                }
                (_, Some(state)) if state.inputs.entry == entry.number => {
                    let mut output = finished.output(&id, state.schema.0.fields());
                    output.assertions = mapping_assertions(table, state);
                    output.assertions.extend(rule_assertions(table, &entry.state));
                    run.ticks = finished.ticks(&id).unwrap_or_default();
                    run.inputs = inputs(finished, state, &output);
                    run.outputs = vec![output];
                }
                _ => {
                    let view = entry.state.views.get(&table.table);
                    let Some(view) = view.filter(|view| view.entry == entry.number) else {
                        continue;
                    };
                    let mut output = finished.output(&id, view.schema.0.fields());
                    output.assertions = rule_assertions(table, &entry.state);
                    run.inputs = output.inputs();
                    run.outputs = vec![output];
                }
            }
            runs.push(run);
        }
        Ok(runs)
    }
}

fn inputs(
    finished: &FinishedEntry<GoldState>,
    state: &GoldTableState,
    output: &Output,
) -> Vec<Input> {
    let mut inputs = output.inputs();
    for input in &mut inputs {
        if let Some(id) = TableId::parse(&input.table) {
            let version = match id.layer {
                Layer::Gold => finished.done.versions.get(&id),
                // Sources may have run at different times, so the newest version read is given.
                _ => state.all_inputs().filter_map(|inputs| inputs.silver.get(&id)).max(),
            };
            input.version = version.map(u64::to_string);
        } else if let Some(stem) = input.table.strip_prefix("mappings.")
            && let Some(mapping) = finished.definition.mappings.get(stem)
        {
            let as_text = |name: &String| columns::field(name, DataType::Utf8);
            input.version = Some(mapping.digest.clone());
            input.fields = Some(mapping.columns.iter().map(as_text).collect());
        }
    }
    inputs
}

/// That each mapping had a row for every value.
fn mapping_assertions(table: &GoldTable, state: &GoldTableState) -> Vec<Assertion> {
    let assertion = |lookup: &Lookup| {
        let on = || lookup.on.iter().map(|(name, _)| name);
        let missed = state
            .unmatched
            .iter()
            .find(|missed| missed.mapping == lookup.mapping.file && missed.columns.iter().eq(on()));
        Assertion {
            name: format!("matched:{}", lookup.mapping.file),
            column: on().next().cloned(),
            sql: None,
            warns: true,
            failing_rows: missed.map_or(0, |missed| missed.rows),
        }
    };
    table.lookups.iter().map(assertion).collect()
}

fn rule_assertions(table: &GoldTable, gold: &GoldState) -> Vec<Assertion> {
    let assertion = |rule: &GoldRule| {
        Some(Assertion {
            name: rule.name.clone(),
            column: None,
            sql: Some(rule.failing_rows.text.clone()),
            warns: rule.on_fail == OnFail::Warn,
            failing_rows: gold.rules.get(&table.table)?.get(&rule.name)?.rows(),
        })
    };
    table.rules.iter().filter_map(assertion).collect()
}

fn sql_of(table: &GoldTable) -> String {
    // The semicolon has a line of its own, since a query may end in a comment.
    table.all_sql().map(|sql| sql.text.trim_end_matches(';')).collect::<Vec<_>>().join("\n;\n")
}
