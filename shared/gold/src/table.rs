//! Builds one gold table: runs the sources that are due, and has the table assembled from them.

use std::collections::BTreeMap;

use ticklake_catalog::graph::names_in;
use ticklake_catalog::{Catalog, gold_plan, require_plan};
use ticklake_context::{Error, Result, fingerprint};
use ticklake_definition::{GoldTable, Source, Sql};
use ticklake_incremental::Changed;
use ticklake_sql::Relation;
use ticklake_state::{GoldTableState, InputVersions, SourceOutput, StepRefresh};
use ticklake_tables::{Commit, DeltaSchema};

use crate::assemble::Assembly;
use crate::inputs::{News, Tables, common_basis, versions_read};
use crate::place::Place;
use crate::recipe::Subject;
use crate::request::ChosenSteps;
use crate::start::{Due, Start};
use crate::step::{Setting, Step};
use crate::{damage, lineage};

pub(crate) enum BuildOutcome {
    UpToDate,
    Built(Box<Built>),
    /// The same inputs would fail the same way, so the failure is to be recorded.
    Failed(FailedStep),
}

pub(crate) struct Built {
    pub state: GoldTableState,
    pub commit: Commit,
    /// `None` where it has other columns than before, or nothing is going to read its change.
    pub changed: Option<Changed>,
}

pub(crate) struct FailedStep {
    pub step: String,
    pub reason: String,
}

impl FailedStep {
    pub fn describe(&self, table: &GoldTable) -> String {
        format!("gold.{}, step {}: {}", table.table, self.step, self.reason)
    }
}

pub(crate) struct TableBuilder<'a> {
    setting: &'a Setting<'a>,
    catalog: &'a Catalog<'a>,
    news: &'a News<'a>,
    table: &'a GoldTable,
    /// The entry in the making and its definition, with no table read yet.
    now: InputVersions,
    /// The step that an error is charged to.
    current_step: String,
    /// Whether a step's plans were cut into parts.
    has_cut: bool,
    is_second_try: bool,
    refreshes: Vec<StepRefresh>,
    /// What became of the rows of each source that ran, where that is known.
    changed: BTreeMap<String, Option<Changed>>,
}

impl<'a> TableBuilder<'a> {
    pub fn new(
        setting: &'a Setting<'a>,
        catalog: &'a Catalog<'a>,
        news: &'a News<'a>,
        table: &'a GoldTable,
        now: InputVersions,
    ) -> Self {
        let (current_step, refreshes, changed) = Default::default();
        let (has_cut, is_second_try) = (false, false);
        Self {
            setting,
            catalog,
            news,
            table,
            now,
            current_step,
            has_cut,
            is_second_try,
            refreshes,
            changed,
        }
    }

    /// Runs the `chosen` steps, or else those whose inputs changed. `Err` is for what a retry or a
    /// larger worker may cure.
    pub async fn build(mut self, chosen: Option<&ChosenSteps>) -> Result<BuildOutcome> {
        let company = self.setting.company;
        let mut outcome = self.try_build(chosen).await.map_err(|error| company.judge(error));
        // A row that is gone by now may have raised the error, or a hidden file may be damaged. Only
        // what the plain SQL makes of the present rows counts.
        if self.has_cut && outcome.as_ref().is_err_and(|error| !matches!(error, Error::TooLarge)) {
            self.setting.staging.discard().await;
            self.is_second_try = true;
            self.refreshes.clear();
            self.changed.clear();
            outcome = self.try_build(chosen).await.map_err(|error| company.judge(error));
        }
        let Err(error) = outcome else { return outcome };
        let error = damage::explain(self.catalog, names_in(self.table.all_sql()), error).await;
        let reason = self.catalog.cx.failure_reason(error)?;
        Ok(BuildOutcome::Failed(FailedStep { step: self.current_step, reason }))
    }

    async fn try_build(&mut self, chosen: Option<&ChosenSteps>) -> Result<BuildOutcome> {
        let known = self.catalog.gold.get(&self.table.table);
        let before = known.cloned().unwrap_or_default();
        let sources = self.update_sources(&before, chosen).await?;

        let assembly_fingerprint = self.assembly_fingerprint()?;
        let is_asked_for = chosen.is_some_and(|chosen| chosen.assembly);
        let is_unchanged = assembly_fingerprint == before.assembly_fingerprint
            && sources == before.sources
            && !before.memory.is_due(self.setting.now);
        if (is_unchanged && !is_asked_for) || !sources.values().any(SourceOutput::has_columns) {
            return Ok(BuildOutcome::UpToDate);
        }

        let inputs = versions_read(self.catalog, &self.now, names_in(self.enrichments()));
        let mut state =
            GoldTableState { sources, assembly_fingerprint, inputs, ..GoldTableState::default() };
        let changed = self.assemble(&mut state, known, is_asked_for).await?;
        state.refreshes = std::mem::take(&mut self.refreshes);

        let commit = commit_between(known, &state);
        // The commit has the statistics. Each entry repeats the state, so that is kept small.
        let of_sources = state.sources.values_mut().map(|output| &mut output.stored.files);
        for file in state.files.values_mut().chain(of_sources).flatten() {
            file.stats = None;
        }
        Ok(BuildOutcome::Built(Box::new(Built { state, commit, changed })))
    }

    async fn update_sources(
        &mut self,
        before: &GoldTableState,
        chosen: Option<&ChosenSteps>,
    ) -> Result<BTreeMap<String, SourceOutput>> {
        let mut outputs = BTreeMap::new();
        for source in &self.table.sources {
            self.current_step.clone_from(&source.step);
            let fingerprint = self.source_fingerprint(source)?;
            let stored = before.sources.get(&source.step);
            let is_current = |output: &SourceOutput| {
                output.fingerprint == fingerprint && !output.memory.is_due(self.setting.now)
            };
            let is_due = match chosen {
                Some(chosen) => chosen.sources.contains(&source.step),
                None => !stored.is_some_and(is_current),
            };
            let output = match stored {
                _ if is_due => self.run_source(source, fingerprint, before, chosen.is_some()).await,
                Some(stored) => Ok(stored.clone()),
                // A source that was not chosen and has never run still gives the table its columns.
                None => self.plan_source(source).await.map(|(output, _)| output),
            };
            outputs.insert(source.step.clone(), output.map_err(|error| error.in_sql(&source.sql))?);
        }
        Ok(outputs)
    }

    /// The source's output without rows, and the plan that gives them.
    async fn plan_source(&self, source: &Source) -> Result<(SourceOutput, Relation)> {
        let result = require_plan(self.catalog.plan(&gold_plan::parse(&source.sql)?, None).await?)?;
        let relation = gold_plan::with_origem(
            self.table,
            source,
            &result,
            &self.catalog.definition.session_zone,
        )?;
        let fields = relation.fields();
        let untyped = fields.iter().filter(|field| field.data_type().is_null());
        let output = SourceOutput {
            schema: DeltaSchema(gold_plan::stored_schema(&relation)?),
            untyped: untyped.map(|field| field.name().clone()).collect(),
            lineage: lineage::store_source(self.catalog, self.table, source, &result).await?,
            ..SourceOutput::default()
        };
        Ok((output, relation))
    }

    async fn run_source(
        &mut self,
        source: &Source,
        fingerprint: String,
        table_before: &GoldTableState,
        is_asked_for: bool,
    ) -> Result<SourceOutput> {
        let GoldTable { lookups, enrichments, casts, renamed_columns, .. } = self.table;
        let (mut output, relation) = self.plan_source(source).await?;
        let before = table_before.sources.get(&source.step);
        // Whether the table will have just these columns is a guess, which the assembly puts right.
        let may_fit = before.is_none_or(|before| before.schema != output.schema)
            || table_before.schema == output.schema;
        output.is_published = lookups.is_empty() && enrichments.is_empty() && may_fit;
        let has_same_place = |before: &&SourceOutput| {
            before.schema == output.schema && before.is_published == output.is_published
        };
        // A rebuild keeps no file, so that its commit also undoes what another program did to the table.
        let old = before.filter(|before| before.inputs.rebuilt_in == self.now.rebuilt_in);
        let old = old.filter(has_same_place).map(|before| before.stored.clone());
        let origens = self.table.has_origem().then(|| source.origens.as_slice().into());
        let place =
            Place { origens, ..Place::of_source(self.catalog.cx, &self.setting.id, &output) };

        let tables = Tables::behind(self.catalog, names_in([&source.sql])).await?;
        let basis = ticklake_context::fingerprint(&(
            common_basis(self.catalog, &self.now),
            source,
            casts,
            renamed_columns,
            &tables.basis,
        ));
        let before = before.map(|before| (&before.inputs, &before.memory));
        let start = self.start(Due { tables, other_bytes: 0, basis, before, is_asked_for }).await?;
        let mut step = Step::new(self.setting, start)?;
        let subject = Subject::Source(source.step.clone());
        let written = step.write(&source.step, subject, &relation, &place, old);
        let refreshed = self.catalog.cx.bounded(written).await?;
        let (memory, refresh) = step.finish(Some(&source.step));
        self.refreshes.extend(refresh);
        self.changed.insert(source.step.clone(), refreshed.changed);
        let inputs = versions_read(self.catalog, &self.now, names_in([&source.sql]));
        Ok(SourceOutput { fingerprint, stored: refreshed.stored, memory, inputs, ..output })
    }

    /// Fills in all that `state` lacks beside its sources, and returns what became of the table's rows.
    async fn assemble(
        &mut self,
        state: &mut GoldTableState,
        before: Option<&GoldTableState>,
        is_asked_for: bool,
    ) -> Result<Option<Changed>> {
        let tables = Tables::behind(self.catalog, names_in(self.enrichments())).await?;
        let outputs =
            self.table.sources.iter().map(|source| (&source.step, &state.sources[&source.step]));
        let columns: Vec<_> =
            outputs.map(|(step, output)| (step, &output.schema, &output.untyped)).collect();
        let files = state.sources.values().flat_map(|output| &output.stored.files);
        let due = Due {
            basis: fingerprint(&(self.assembly_basis(), &tables.basis, columns)),
            tables,
            other_bytes: files.map(|file| file.bytes).sum(),
            before: before.map(|before| (&before.inputs, &before.memory)),
            is_asked_for,
        };
        let start = self.start(due).await?;
        let assembly = Assembly {
            setting: self.setting,
            catalog: self.catalog,
            table: self.table,
            current_step: &mut self.current_step,
            changed: std::mem::take(&mut self.changed),
        };
        let (changed, refresh) =
            self.catalog.cx.bounded(assembly.run(start, state, before)).await?;
        self.refreshes.extend(refresh);
        Ok(changed)
    }

    async fn start<'s>(&mut self, due: Due<'s>) -> Result<Start<'s>> {
        let start = due.start(self.catalog.cx, self.news, self.is_second_try).await?;
        self.has_cut |= start.uncut.is_none();
        Ok(start)
    }

    fn enrichments(&self) -> Vec<&'a Sql> {
        self.table.enrichments.iter().map(|enrichment| &enrichment.sql).collect()
    }

    fn source_fingerprint(&self, source: &Source) -> Result<String> {
        let inputs = self.catalog.input_fingerprints(gold_plan::parse(&source.sql)?.tables());
        Ok(fingerprint(&(
            common_basis(self.catalog, &self.now),
            source,
            &self.table.casts,
            &self.table.renamed_columns,
            inputs,
        )))
    }

    /// Of the casts, mappings and enrichments.
    fn assembly_basis(&self) -> String {
        let GoldTable { casts, renamed_columns, lookups, enrichments, .. } = self.table;
        let lookups: Vec<_> = lookups
            .iter()
            .map(|lookup| (&lookup.mapping.digest, &lookup.on, &lookup.add))
            .collect();
        fingerprint(&(
            common_basis(self.catalog, &self.now),
            casts,
            renamed_columns,
            lookups,
            enrichments,
        ))
    }

    fn assembly_fingerprint(&self) -> Result<String> {
        let mut inputs = Vec::new();
        for sql in self.enrichments() {
            inputs.push(self.catalog.input_fingerprints(gold_plan::parse(sql)?.tables()));
        }
        Ok(fingerprint(&(self.assembly_basis(), inputs)))
    }
}

/// The Delta commit that takes a table from one state to the next.
fn commit_between(before: Option<&GoldTableState>, after: &GoldTableState) -> Commit {
    let old_files = before.map(GoldTableState::all_files).unwrap_or_default();
    let Changed { removed_files, added_files, .. } =
        Changed::of_files(&old_files, &after.all_files());
    let has_new_schema = before.is_none_or(|before| before.schema != after.schema);
    Commit {
        schema: has_new_schema.then(|| after.schema.clone()),
        add: added_files,
        remove: removed_files,
        ..Commit::default()
    }
}
