//! Builds a table, tests it, and publishes it only if it passes.
//!
//! The table is built into the entry first, so that its rules read the new rows as any gold table
//! would, and follow their change. If one rejects them, the table is taken out of the entry again.
//! Tables that rules tie together stand or fall as a group.

use std::collections::BTreeSet;

use ticklake_catalog::graph;
use ticklake_context::Result;
use ticklake_core::TableName;
use ticklake_core::model::table_id::Layer;
use ticklake_core::store::journal::Failure;
use ticklake_definition::{GoldTable, OnFail};
use ticklake_journal::Staging;
use ticklake_state::RuleOutputs;

use super::Refresh;
use crate::rule::{self, RuleRun};

/// The table of a group that failed, and why.
type Fault<'t> = (&'t GoldTable, String);

impl Refresh<'_> {
    pub(super) async fn refresh_group(&mut self, group: &[&GoldTable]) -> Result<()> {
        self.note_silver_behind(group);
        let awaited = group.iter().find_map(|table| self.failing_input(table));
        let (culprit, reason) = match awaited {
            Some(reason) => {
                self.forget_rules(group);
                (None, reason)
            }
            None => match self.publish_or_take_back(group).await? {
                Some((table, reason)) => (Some(&table.table), reason),
                None => return Ok(()),
            },
        };
        for table in group {
            if Some(&table.table) == culprit {
                self.record_failure(table, reason.clone());
            } else {
                self.record_failure(table, format!("gold.{} waits for {reason}", table.table));
            }
        }
        Ok(())
    }

    async fn publish_or_take_back<'t>(
        &mut self,
        group: &[&'t GoldTable],
    ) -> Result<Option<Fault<'t>>> {
        let mut before = Vec::new();
        for table in group {
            let id = Layer::Gold.table(&table.table);
            let state = self.catalog.gold.get(&table.table).cloned();
            before.push((self.commits.get(&id).cloned(), state, id));
        }
        let child = self.staging.child();
        let tried = self.build_and_test(&child, group).await;
        let Some(fault) = child.discard_on_error(tried).await? else {
            return self.staging.keep_or_discard(child, Ok(None)).await;
        };
        child.discard().await;
        for (commit, state, id) in before {
            self.news.gold.remove(&id);
            self.catalog.gold.remove(&id.name);
            self.commits.remove(&id);
            self.catalog.gold.extend(state.map(|state| (id.name.clone(), state)));
            self.commits.extend(commit.map(|commit| (id, commit)));
        }
        Ok(Some(fault))
    }

    async fn build_and_test<'t>(
        &mut self,
        staging: &Staging,
        group: &[&'t GoldTable],
    ) -> Result<Option<Fault<'t>>> {
        for table in group {
            if let Some(failed) = self.build(staging, table, None).await? {
                self.forget_rules(group);
                return Ok(Some((table, failed.describe(table))));
            }
        }
        // All rules run, so that one look at the status shows all that is wrong.
        let mut first = None;
        let mut reasons = Vec::new();
        for table in group {
            for reason in self.evaluate_rules(table, OnFail::Reject).await? {
                first.get_or_insert(*table);
                reasons.push(reason);
            }
        }
        Ok(first.map(|table| (table, reasons.join(". "))))
    }

    /// A warning that cannot be evaluated fails its table, since nobody could rely on its silence.
    pub(super) async fn evaluate_warnings(&mut self, table: &GoldTable) -> Result<()> {
        let reasons = self.evaluate_rules(table, OnFail::Warn).await?;
        if !reasons.is_empty() {
            self.record_failure(table, reasons.join(". "));
        }
        Ok(())
    }

    /// Runs the rules of one `kind` whose inputs have changed. Returns why the table fails, if it does.
    pub(super) async fn evaluate_rules(
        &mut self,
        table: &GoldTable,
        kind: OnFail,
    ) -> Result<Vec<String>> {
        let mut before = self.rules.remove(&table.table).unwrap_or_default();
        let mut outputs = RuleOutputs::new();
        let mut reasons = Vec::new();
        for rule in &table.rules {
            let before = before.remove(&rule.name);
            if rule.on_fail != kind {
                outputs.extend(before.map(|output| (rule.name.clone(), output)));
                continue;
            }
            if kind == OnFail::Warn && self.reads_a_failure(graph::names_in_rule(table, rule)) {
                continue;
            }
            // The failing rows stay although the table's new files may not.
            let child = self.staging.child();
            let setting = self.setting(&child, table);
            let now = self.nothing_read();
            let run = RuleRun {
                setting: &setting,
                catalog: &self.catalog,
                news: &self.news,
                table,
                rule,
                now,
            };
            let evaluated = self.catalog.cx.bounded(Box::pin(run.evaluate(before))).await;
            match self.staging.keep_or_discard(child, evaluated).await {
                Ok(output) => {
                    if kind == OnFail::Reject && self.enforces_rules && output.rows() > 0 {
                        reasons.push(rule::rejection(table, rule, output.rows()));
                    }
                    outputs.insert(rule.name.clone(), output);
                }
                Err(error) => {
                    let reason = self.catalog.cx.failure_reason(error)?;
                    reasons.push(format!("gold.{}, rule {}: {reason}", table.table, rule.name));
                }
            }
        }
        if !outputs.is_empty() {
            self.rules.insert(table.table.clone(), outputs);
        }
        Ok(reasons)
    }

    /// Rows that no refresh keeps up must not stay: an erasure would never reach them.
    fn forget_rules(&mut self, group: &[&GoldTable]) {
        self.rules.retain(|name, _| group.iter().all(|table| table.table != *name));
    }

    /// A table that needs one which is behind the others would mix ticks, and so has to wait.
    pub(super) fn failing_input(&self, table: &GoldTable) -> Option<String> {
        let needed = |layer| graph::tables_needed(&self.catalog.definition, table, layer);
        self.first_failure(needed).map(|failure| failure.reason.clone())
    }

    fn reads_a_failure(&self, names: Vec<String>) -> bool {
        let read = |layer| graph::tables_behind(&self.catalog.definition, names.clone(), layer);
        self.first_failure(read).is_some()
    }

    fn first_failure(&self, tables: impl Fn(Layer) -> BTreeSet<TableName>) -> Option<&Failure> {
        let layers = [
            (Layer::Silver, &self.silver.done.progress.failures),
            (Layer::Gold, &self.progress.failures),
        ];
        let mut failing = layers.into_iter().filter(|(_, failures)| !failures.is_empty());
        failing
            .find_map(|(layer, failures)| tables(layer).iter().find_map(|name| failures.get(name)))
    }

    fn note_silver_behind(&mut self, group: &[&GoldTable]) {
        let definition = &self.catalog.definition;
        let mut silver = BTreeSet::new();
        for table in group {
            silver.extend(graph::tables_needed(definition, table, Layer::Silver));
            for input in graph::tables_needed(definition, table, Layer::Gold) {
                silver.extend(self.silver_behind.get(&input).cloned().unwrap_or_default());
            }
        }
        self.silver_behind.extend(group.iter().map(|table| (table.table.clone(), silver.clone())));
    }

    fn record_failure(&mut self, table: &GoldTable, reason: String) {
        let scope = &self.staging.cx.scope;
        tracing::warn!(org = %scope.org, pipeline = %scope.pipeline, table = %table.table, "gold failed; the status has the reason");
        let since = self.head.done.progress.first_batch_lacking(&table.table);
        let inputs = self.silver_behind.get(&table.table).cloned().unwrap_or_default();
        self.progress.failures.insert(table.table.clone(), Failure { since, reason, inputs });
    }
}
