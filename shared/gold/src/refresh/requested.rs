//! Runs the steps that an operator has chosen. If one fails, or a rule rejects its rows, the whole
//! entry is given up.

use std::collections::BTreeSet;

use ticklake_catalog::graph;
use ticklake_context::Result;
use ticklake_core::TableName;
use ticklake_core::model::table_id::Layer;
use ticklake_definition::{Definition, GoldTable, OnFail};
use ticklake_journal::Staging;
use ticklake_openlineage::record_failed_request;
use ticklake_state::{GoldTableState, SourceOutput};

use super::Refresh;
use crate::request::{ChosenSteps, GoldRequest, GoldResult, StepResult};
use crate::table::FailedStep;

impl Refresh<'_> {
    /// Runs the chosen steps, then the sources of other gold tables that read what they changed.
    pub async fn run_requested(&mut self, request: &GoldRequest) -> Result<GoldResult> {
        let definition = self.catalog.definition.clone();
        if let Some(error) = request.unknown_step(&definition) {
            return Ok(error);
        }
        self.partial = true;
        let staging = self.staging.clone();
        let mut results = Vec::new();
        let mut touched = BTreeSet::new();
        for table in graph::in_dependency_order(&definition)? {
            let chosen = request.choose(table);
            let is_asked_for = chosen.assembly || !chosen.sources.is_empty();
            let gold_inputs = graph::tables_read(&definition, table, Layer::Gold);
            let reads_a_change = gold_inputs
                .iter()
                .any(|input| self.commits.contains_key(&Layer::Gold.table(input)));
            if !is_asked_for && !reads_a_change {
                continue;
            }
            if let Some(failed) =
                self.build(&staging, table, is_asked_for.then_some(&chosen)).await?
            {
                return self.failed_request(table, failed).await;
            }
            touched.insert(table.table.clone());
            touched.extend(
                gold_inputs
                    .into_iter()
                    .filter(|input| definition.gold.get(input).is_some_and(|table| table.is_view)),
            );
            results.extend(self.step_results(table, &chosen));
        }
        if let Some((table, failed)) = self.first_rejected(&definition, &touched).await? {
            return self.failed_request(table, failed).await;
        }
        if request.runs_every_source() {
            // Everything has just run, so this only records that gold has caught up.
            self.partial = false;
            self.refresh_all().await?;
        }
        Ok(GoldResult::Ok { results })
    }

    /// Tests the `touched` tables and views, and those whose rules read a table that has changed.
    async fn first_rejected<'d>(
        &mut self,
        definition: &'d Definition,
        touched: &BTreeSet<TableName>,
    ) -> Result<Option<(&'d GoldTable, FailedStep)>> {
        for table in graph::in_dependency_order(definition)? {
            let needed = graph::tables_needed(definition, table, Layer::Gold);
            let has_changed = |name| self.commits.contains_key(&Layer::Gold.table(name));
            if !touched.contains(&table.table) && !needed.iter().any(has_changed) {
                continue;
            }
            let reasons = self.evaluate_rules(table, OnFail::Reject).await?;
            if !reasons.is_empty() {
                let step = table.table.to_string();
                return Ok(Some((table, FailedStep { step, reason: reasons.join(". ") })));
            }
        }
        Ok(None)
    }

    async fn failed_request(&self, table: &GoldTable, failed: FailedStep) -> Result<GoldResult> {
        let id = Layer::Gold.table(&table.table);
        let Staging { cx, started_at, .. } = &self.staging;
        record_failed_request(
            cx,
            &id,
            self.progress.definition,
            *started_at,
            failed.describe(table),
        )
        .await?;
        Ok(GoldResult::Error { step: failed.step, reason: format!("{id}: {}", failed.reason) })
    }

    /// The rows that each chosen step gave, in the definition's order.
    fn step_results(&self, table: &GoldTable, chosen: &ChosenSteps) -> Vec<StepResult> {
        let state = self.catalog.gold.get(&table.table);
        let mut results = Vec::new();
        for source in table.sources.iter().filter(|source| chosen.sources.contains(&source.step)) {
            let output = state.and_then(|state| state.sources.get(&source.step));
            results.push(StepResult {
                step: source.step.clone(),
                rows: output.map_or(0, SourceOutput::rows),
            });
        }
        for enrichment in &table.enrichments {
            if chosen.enrichments.contains(&enrichment.step) {
                let rows = state.map_or(0, GoldTableState::rows);
                results.push(StepResult { step: enrichment.step.clone(), rows });
            }
        }
        results
    }
}
