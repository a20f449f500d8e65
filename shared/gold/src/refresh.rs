//! One entry of the gold journal in the making: which tables to build, and what to record.

use crate::damage;
use chrono::{DateTime, TimeDelta, Utc};
use std::collections::{BTreeMap, BTreeSet};
use ticklake_context::unless_damaged;
use ticklake_core::model::layout::TableId;

use ticklake_catalog::{Catalog, gold_plan};
use ticklake_context::{Context, Result};
use ticklake_core::TableName;
use ticklake_core::model::layout::Layer;
use ticklake_core::store::journal::{Failure, Progress};
use ticklake_definition::GoldTable;
use ticklake_journal::{Claim, Commits, JournalHead, NewEntry, Staging};
use ticklake_openlineage::record_failed_request;
use ticklake_state::{GoldState, GoldTableState, InputVersions, SilverState, SourceOutput};

use crate::entry::claim;
use crate::inputs::News;
use crate::lineage;
use crate::request::{ChosenSteps, GoldRequest, GoldResult, StepResult};
use crate::step::Setting;
use crate::table::{BuildOutcome, Built, FailedStep, TableBuilder};

pub(crate) struct Refresh<'a> {
    pub staging: Staging,
    pub progress: Progress,
    head: &'a JournalHead<GoldState>,
    silver: &'a JournalHead<SilverState>,
    news: News<'a>,
    /// Holds the gold tables as this refresh has left them so far.
    catalog: Catalog<'a>,
    commits: Commits,
    /// See [`GoldState::partial`].
    partial: bool,
}

impl<'a> Refresh<'a> {
    pub async fn new(
        cx: &'a Context,
        head: &'a JournalHead<GoldState>,
        silver: &'a JournalHead<SilverState>,
        definition_version: u64,
    ) -> Result<Self> {
        let staging = head.staging(cx);
        let definition = cx.definition(definition_version).await?;
        let mut catalog = Catalog::for_gold(
            cx,
            definition,
            silver.done.versions.clone(),
            head.state().tables.clone(),
        );
        catalog.silver = Some(silver.state());
        let progress = Progress { definition: definition_version, ..head.done.progress.clone() };
        Ok(Self {
            staging,
            progress,
            head,
            silver,
            news: News::new(cx, silver, head.state().silver_entry),
            catalog,
            commits: Commits::new(),
            partial: false,
        })
    }

    /// Refreshes whatever is out of date. A table that fails holds back only those that read it.
    pub async fn refresh_all(&mut self) -> Result<()> {
        let definition = self.catalog.definition.clone();
        self.progress.through = self.silver.done.progress.through;
        self.progress.failures.clear();
        // The silver tables behind each gold table, whose ticks a failure of it holds up.
        let mut silver_inputs: BTreeMap<&TableName, BTreeSet<TableName>> = BTreeMap::new();
        for table in gold_plan::in_dependency_order(&definition)? {
            let mut inputs = gold_plan::tables_read(&definition, table, Layer::Silver);
            for gold_input in gold_plan::tables_read(&definition, table, Layer::Gold) {
                inputs.extend(silver_inputs.get(&gold_input).cloned().unwrap_or_default());
            }
            if let Some(failure) = self.failing_input(table) {
                let reason = format!("gold.{} waits for {}", table.table, failure.reason);
                self.record_failure(table, reason, &inputs);
            } else if let Some(failed) = self.build(table, None).await? {
                self.record_failure(table, failed.describe(table), &inputs);
            }
            silver_inputs.insert(&table.table, inputs);
        }
        self.retire_tables().await
    }

    /// Retires the tables that have left the definition, so that no reader is served frozen rows. A
    /// renamed table that fails keeps its last good rows under its old name.
    async fn retire_tables(&mut self) -> Result<()> {
        let Catalog { cx, definition, gold, .. } = &mut self.catalog;
        let built: BTreeSet<_> = gold.keys().cloned().collect();
        gold.retain(|name, _| {
            let current = definition.current(&Layer::Gold.table(name)).name;
            definition.gold.contains_key(&current)
                && (current == *name || !built.contains(&current))
        });
        let is_kept = |id: &TableId| gold.contains_key(&id.name);
        self.commits.extend(self.head.commits_that_retire(cx, is_kept).await?);
        Ok(())
    }

    /// Runs the chosen steps, then the sources of other gold tables that read what they changed.
    pub async fn run_requested(&mut self, request: &GoldRequest) -> Result<GoldResult> {
        let definition = self.catalog.definition.clone();
        if let Some(error) = request.unknown_step(&definition) {
            return Ok(error);
        }
        self.partial = true;
        let mut results = Vec::new();
        for table in gold_plan::in_dependency_order(&definition)? {
            let chosen = request.choose(table);
            let is_asked_for = chosen.assembly || !chosen.sources.is_empty();
            let gold_inputs = gold_plan::tables_read(&definition, table, Layer::Gold);
            let reads_a_change = gold_inputs
                .iter()
                .any(|input| self.commits.contains_key(&Layer::Gold.table(input)));
            if !is_asked_for && !reads_a_change {
                continue;
            }
            if let Some(failed) = self.build(table, is_asked_for.then_some(&chosen)).await? {
                return self.failed_request(table, failed).await;
            }
            results.extend(self.step_results(table, &chosen));
        }
        if request.runs_every_source() {
            // Everything has just run, so this only records that gold has caught up.
            self.partial = false;
            self.refresh_all().await?;
        }
        Ok(GoldResult::Ok { results })
    }

    pub async fn claim(self) -> Result<Claim<GoldState>> {
        let lineage =
            lineage::last_writes(self.head, &self.news, &self.catalog, &self.commits).await;
        let progress = Progress { due_at: self.next_due(), ..self.progress };
        let state = GoldState {
            lineage: self.staging.discard_on_error(lineage).await?,
            silver_entry: if self.partial {
                self.head.state().silver_entry
            } else {
                self.silver.done.number
            },
            partial: self.partial,
            tables: self.catalog.gold,
        };
        let new = NewEntry { progress, commits: self.commits, state };
        claim(self.head, &self.staging, new).await
    }

    /// When the first table that reads the clock is to run again. One that is overdue has failed, or
    /// was not among the chosen, and is tried again in an hour.
    fn next_due(&self) -> Option<DateTime<Utc>> {
        let now = self.staging.started_at;
        let memories = self.catalog.gold.values().flat_map(GoldTableState::memories);
        let times = memories.filter_map(|memory| memory.due_at);
        times.map(|due_at| if due_at > now { due_at } else { now + TimeDelta::hours(1) }).min()
    }

    /// Builds a table into this entry, or returns the step that failed.
    async fn build(
        &mut self,
        table: &GoldTable,
        chosen: Option<&ChosenSteps>,
    ) -> Result<Option<FailedStep>> {
        let id = Layer::Gold.table(&table.table);
        let child = self.staging.child();
        let mut outcome = self.try_build(&child, table, chosen).await;
        let suspect = match &outcome {
            Ok(BuildOutcome::UpToDate) => None,
            Ok(BuildOutcome::Built(built)) => Some(&built.state),
            Ok(BuildOutcome::Failed(_)) | Err(_) => self.catalog.gold.get(&table.table),
        };
        if let Some(state) = suspect
            && unless_damaged(damage::check_own(&child.cx, self.head, &id, state).await)?.is_none()
        {
            child.discard().await;
            outcome = self.build_afresh(&child, table).await;
        }
        match child.discard_on_error(outcome).await? {
            BuildOutcome::UpToDate => {}
            BuildOutcome::Built(built) => {
                let Built { state, commit, changed } = *built;
                self.staging.keep_or_discard(child, Ok(())).await?;
                if let Some(changed) = changed.filter(|_| self.is_read_by_gold(table)) {
                    let since = self.catalog.input_fingerprint(id.to_string());
                    self.news.gold.insert(id.clone(), (since, changed));
                }
                self.catalog.gold.insert(table.table.clone(), state);
                if !commit.is_empty() {
                    self.commits.insert(id, commit);
                }
            }
            BuildOutcome::Failed(failed) => {
                child.discard().await;
                return Ok(Some(failed));
            }
        }
        Ok(None)
    }

    /// Otherwise its changed rows need not stay in memory. A table that has never read it runs whole.
    fn is_read_by_gold(&self, table: &GoldTable) -> bool {
        let mut inputs = self.catalog.gold.values().flat_map(GoldTableState::all_inputs);
        inputs.any(|inputs| inputs.gold.contains(&Layer::Gold.table(&table.table)))
    }

    async fn try_build(
        &self,
        staging: &Staging,
        table: &GoldTable,
        chosen: Option<&ChosenSteps>,
    ) -> Result<BuildOutcome> {
        let now = InputVersions {
            entry: self.head.next_number(),
            definition: self.progress.definition,
            rebuilt_in: self.silver.done.progress.rebuilt_in,
            ..InputVersions::default()
        };
        let setting = Setting {
            staging,
            id: Layer::Gold.table(&table.table),
            zone: &self.catalog.definition.session_zone,
            now: self.staging.started_at,
        };
        Box::pin(TableBuilder::new(&setting, &self.catalog, &self.news, table, now).build(chosen))
            .await
    }

    /// For a table whose own files or log are damaged: nothing of them is used.
    async fn build_afresh(&mut self, staging: &Staging, table: &GoldTable) -> Result<BuildOutcome> {
        let damaged = self.catalog.gold.remove_entry(&table.table);
        let outcome = self.try_build(staging, table, None).await;
        self.catalog.gold.extend(damaged);
        let mut outcome = outcome?;
        if let BuildOutcome::Built(built) = &mut outcome {
            let id = Layer::Gold.table(&table.table);
            built.commit.reset = self.head.commit_that_restarts(&staging.cx, &id).await?.reset;
        }
        Ok(outcome)
    }

    /// A table that reads one which is behind the others would mix ticks, and so has to wait.
    fn failing_input(&self, table: &GoldTable) -> Option<&Failure> {
        let layers = [
            (Layer::Silver, &self.silver.done.progress.failures),
            (Layer::Gold, &self.progress.failures),
        ];
        layers.into_iter().find_map(|(layer, failures)| {
            let inputs = gold_plan::tables_read(&self.catalog.definition, table, layer);
            inputs.iter().find_map(|input| failures.get(input))
        })
    }

    fn record_failure(&mut self, table: &GoldTable, reason: String, inputs: &BTreeSet<TableName>) {
        let scope = &self.staging.cx.scope;
        tracing::warn!(org = %scope.org, pipeline = %scope.pipeline, table = %table.table, "gold failed; the status has the reason");
        let since = self.head.done.progress.first_batch_lacking(&table.table);
        let failure = Failure { since, reason, inputs: inputs.clone() };
        self.progress.failures.insert(table.table.clone(), failure);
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
