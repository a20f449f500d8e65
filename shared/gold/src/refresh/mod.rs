//! One entry of the gold journal in the making: which tables to build, and what to record.

mod group;
mod requested;
mod wave;

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use ticklake_catalog::{Catalog, graph};
use ticklake_context::{Context, Result, unless_damaged};
use ticklake_core::TableName;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::store::journal::Progress;
use ticklake_definition::GoldTable;
use ticklake_journal::{Claim, Commits, JournalHead, NewEntry, Staging};
use ticklake_state::{
    GoldState, GoldTableState, InputVersions, RuleOutputs, SilverState, ViewState, describe_tables,
};

use crate::company::Company;
use crate::entry::claim;
use crate::inputs::News;
use crate::request::ChosenSteps;
use crate::step::Setting;
use crate::table::{BuildOutcome, Built, FailedStep, TableBuilder};
use crate::{damage, lineage, view};

pub(crate) struct Refresh<'a> {
    pub staging: Staging,
    pub progress: Progress,
    head: &'a JournalHead<GoldState>,
    silver: &'a JournalHead<SilverState>,
    news: News<'a>,
    /// Holds the gold tables as this refresh has left them so far.
    catalog: Catalog<'a>,
    views: BTreeMap<TableName, ViewState>,
    rules: BTreeMap<TableName, RuleOutputs>,
    commits: Commits,
    /// The tables of the present wave that are built, and are yet to be taken into the entry.
    built_ahead: BTreeMap<TableName, Attempt>,
    /// The silver tables behind each gold table, whose ticks a failure of it holds up.
    silver_behind: BTreeMap<TableName, BTreeSet<TableName>>,
    /// See [`GoldState::partial`].
    partial: bool,
    enforces_rules: bool,
}

/// One try at building a table, which has changed nothing in the entry.
struct Attempt {
    /// Has its new files.
    staging: Staging,
    /// `None` where the table's own files or log are damaged.
    outcome: Option<Result<BuildOutcome>>,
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
            views: head.state().views.clone(),
            rules: head.state().rules.clone(),
            commits: Commits::new(),
            built_ahead: BTreeMap::new(),
            silver_behind: BTreeMap::new(),
            partial: false,
            enforces_rules: true,
        })
    }

    /// Refreshes whatever is out of date. A table that fails holds back only those that need it.
    pub async fn refresh_all(&mut self) -> Result<()> {
        self.progress.through = self.silver.done.progress.through;
        self.refresh_where(|_| true).await?;
        self.retire_tables().await
    }

    /// For a preview: one table and those that it needs, published whatever their rules find.
    pub async fn refresh_draft(&mut self, table: &TableName) -> Result<()> {
        let definition = self.catalog.definition.clone();
        let inputs = |table: &GoldTable| {
            let all_sql = table.all_sql().chain(table.rules.iter().map(|rule| &rule.failing_rows));
            graph::tables_behind(&definition, graph::names_in(all_sql), Layer::Gold)
        };
        let needed = graph::upstream_of(&definition, table, inputs);
        self.partial = true;
        self.enforces_rules = false;
        self.refresh_where(|table| needed.contains(&table.table)).await
    }

    async fn refresh_where(&mut self, is_wanted: impl Fn(&GoldTable) -> bool) -> Result<()> {
        let definition = self.catalog.definition.clone();
        self.progress.failures.clear();
        let mut waves = graph::in_waves(&definition)?;
        for wave in &mut waves {
            wave.retain(|group| group.iter().any(|table| is_wanted(table)));
            self.refresh_wave(wave).await?;
        }
        // A warning holds nothing back, so it comes last, and may read any table.
        for table in waves.concat().concat() {
            self.evaluate_warnings(table).await?;
        }
        Ok(())
    }

    /// Retires the tables that have left the definition, so that no reader is served frozen rows. A
    /// renamed table that fails keeps its last good rows under its old name.
    async fn retire_tables(&mut self) -> Result<()> {
        let Catalog { cx, definition, gold, .. } = &mut self.catalog;
        let built: BTreeSet<_> = gold.keys().cloned().collect();
        gold.retain(|name, _| {
            let current = definition.current(&Layer::Gold.table(name)).name;
            definition.gold.get(&current).is_some_and(|table| !table.is_view)
                && (current == *name || !built.contains(&current))
        });
        self.views.retain(|name, _| definition.gold.get(name).is_some_and(|table| table.is_view));
        self.rules.retain(|name, _| definition.gold.contains_key(name));
        let is_kept = |id: &TableId| gold.contains_key(&id.name);
        self.commits.extend(self.head.commits_that_retire(cx, is_kept).await?);
        Ok(())
    }

    pub async fn claim(mut self) -> Result<Claim<GoldState>> {
        let state = self.next_state().await;
        let state = self.staging.discard_on_error(state).await?;
        let progress = Progress { due_at: self.next_due(&state), ..self.progress };
        claim(self.head, &self.staging, NewEntry { progress, commits: self.commits, state }).await
    }

    async fn next_state(&mut self) -> Result<GoldState> {
        let Self { head, news, catalog, views, commits, .. } = self;
        let lineage = lineage::last_writes(head, news, catalog, views, commits).await?;
        let mut described = head.state().described.clone();
        let tables =
            catalog.gold.iter().map(|(name, table)| (Layer::Gold.table(name), &table.schema));
        describe_tables(
            catalog.cx,
            head,
            &catalog.definition,
            tables.collect(),
            &mut described,
            commits,
        )
        .await?;
        Ok(GoldState {
            silver_entry: if self.partial {
                head.state().silver_entry
            } else {
                self.silver.done.number
            },
            partial: self.partial,
            tables: std::mem::take(&mut catalog.gold),
            views: std::mem::take(views),
            rules: std::mem::take(&mut self.rules),
            lineage,
            described,
        })
    }

    /// When the first table that reads the clock is to run again. One that is overdue has failed, or
    /// was not among the chosen, and is tried again in an hour.
    fn next_due(&self, state: &GoldState) -> Option<DateTime<Utc>> {
        let now = self.staging.started_at;
        let of_rules = state.rules.values().flat_map(RuleOutputs::values).map(|rule| &rule.memory);
        let memories = state.tables.values().flat_map(GoldTableState::memories).chain(of_rules);
        let times = memories.filter_map(|memory| memory.due_at);
        times.map(|due_at| if due_at > now { due_at } else { now + TimeDelta::hours(1) }).min()
    }

    /// Builds a table into this entry, with its files in `staging`, or returns the step that failed.
    async fn build(
        &mut self,
        staging: &Staging,
        table: &GoldTable,
        chosen: Option<&ChosenSteps>,
    ) -> Result<Option<FailedStep>> {
        let id = Layer::Gold.table(&table.table);
        if table.is_view {
            return self.plan_view(table).await;
        }
        let Attempt { staging: child, outcome } = match self.built_ahead.remove(&table.table) {
            Some(attempt) => attempt,
            None => self.attempt(table, chosen, Company::Alone).await,
        };
        let outcome = match outcome {
            Some(outcome) => outcome,
            None => {
                child.discard().await;
                self.build_afresh(&child, table).await
            }
        };
        match child.discard_on_error(outcome).await? {
            BuildOutcome::UpToDate => {}
            BuildOutcome::Built(built) => {
                let Built { state, commit, changed } = *built;
                staging.keep_or_discard(child, Ok(())).await?;
                if let Some(changed) = changed {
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

    async fn attempt(
        &self,
        table: &GoldTable,
        chosen: Option<&ChosenSteps>,
        company: Company,
    ) -> Attempt {
        let staging = self.staging.child();
        let outcome = self.try_build(&staging, table, chosen, company).await;
        let suspect = match &outcome {
            Ok(BuildOutcome::UpToDate) => None,
            Ok(BuildOutcome::Built(built)) => Some(&built.state),
            Ok(BuildOutcome::Failed(_)) | Err(_) => self.catalog.gold.get(&table.table),
        };
        let id = Layer::Gold.table(&table.table);
        let checked = match suspect {
            Some(state) => damage::check_own(&staging.cx, self.head, &id, state).await,
            None => Ok(()),
        };
        let outcome = match unless_damaged(checked) {
            Ok(Some(())) => Some(outcome),
            Ok(None) => None,
            Err(error) => Some(Err(error)),
        };
        Attempt { staging, outcome }
    }

    async fn plan_view(&mut self, table: &GoldTable) -> Result<Option<FailedStep>> {
        let before = self.views.get(&table.table);
        match view::plan(&self.catalog, table, before, &self.nothing_read()).await {
            Ok(state) => {
                self.views.insert(table.table.clone(), state);
                Ok(None)
            }
            Err(error) => {
                let reason = self.catalog.cx.failure_reason(error)?;
                Ok(Some(FailedStep { step: table.table.to_string(), reason }))
            }
        }
    }

    /// Otherwise its changed rows need not stay in memory. A table that has never read it runs whole.
    fn is_read_by_gold(&self, table: &GoldTable) -> bool {
        let of_rules = self.head.state().rules.values().flat_map(RuleOutputs::values);
        let of_tables = self.catalog.gold.values().flat_map(GoldTableState::all_inputs);
        let mut inputs = of_tables.chain(of_rules.map(|rule| &rule.inputs));
        inputs.any(|inputs| inputs.gold.contains(&Layer::Gold.table(&table.table)))
    }

    async fn try_build(
        &self,
        staging: &Staging,
        table: &GoldTable,
        chosen: Option<&ChosenSteps>,
        company: Company,
    ) -> Result<BuildOutcome> {
        let setting = Setting { company, ..self.setting(staging, table) };
        let builder =
            TableBuilder::new(&setting, &self.catalog, &self.news, table, self.nothing_read());
        let mut outcome = Box::pin(builder.build(chosen)).await?;
        if let BuildOutcome::Built(built) = &mut outcome {
            built.changed.take_if(|_| !self.is_read_by_gold(table));
        }
        Ok(outcome)
    }

    fn setting<'s>(&'s self, staging: &'s Staging, table: &GoldTable) -> Setting<'s> {
        Setting {
            staging,
            id: Layer::Gold.table(&table.table),
            definition: self.progress.definition,
            zone: &self.catalog.definition.session_zone,
            now: self.staging.started_at,
            company: Company::Alone,
        }
    }

    /// The entry in the making and its definition, with no table read yet.
    fn nothing_read(&self) -> InputVersions {
        InputVersions {
            entry: self.head.next_number(),
            definition: self.progress.definition,
            rebuilt_in: self.silver.done.progress.rebuilt_in,
            ..InputVersions::default()
        }
    }

    /// For a table whose own files or log are damaged: nothing of them is used.
    async fn build_afresh(&mut self, staging: &Staging, table: &GoldTable) -> Result<BuildOutcome> {
        let damaged = self.catalog.gold.remove_entry(&table.table);
        let outcome = self.try_build(staging, table, None, Company::Alone).await;
        self.catalog.gold.extend(damaged);
        let mut outcome = outcome?;
        if let BuildOutcome::Built(built) = &mut outcome {
            let id = Layer::Gold.table(&table.table);
            built.commit.reset = self.head.commit_that_restarts(&staging.cx, &id).await?.reset;
        }
        Ok(outcome)
    }
}
