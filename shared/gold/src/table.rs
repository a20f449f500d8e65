//! Builds one gold table: runs the sources that are due, and has the table assembled from them.

use crate::damage;
use std::collections::{BTreeMap, HashSet};
use ticklake_context::Error;

use ticklake_catalog::{Catalog, gold_plan};
use ticklake_context::{Result, fingerprint};
use ticklake_core::model::layout::Layer;
use ticklake_definition::{GoldTable, Source, Sql};
use ticklake_journal::Staging;
use ticklake_sql::{MEANING, Relation};
use ticklake_state::{GoldTableState, InputVersions, SourceOutput};
use ticklake_tables::{Commit, DataFile, DeltaSchema};

use crate::assemble::{self, Assembly};
use crate::request::ChosenSteps;
use crate::{lineage, write};

pub(crate) enum BuildOutcome {
    UpToDate,
    Built {
        state: Box<GoldTableState>,
        commit: Commit,
    },
    /// The same inputs would fail the same way, so the failure is to be recorded.
    Failed(FailedStep),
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
    staging: &'a Staging,
    catalog: &'a Catalog<'a>,
    table: &'a GoldTable,
    /// The entry in the making and its definition, with no table read yet.
    now: InputVersions,
    /// The step that an error is charged to.
    current_step: String,
}

impl<'a> TableBuilder<'a> {
    pub fn new(
        staging: &'a Staging,
        catalog: &'a Catalog<'a>,
        table: &'a GoldTable,
        now: InputVersions,
    ) -> Self {
        Self { staging, catalog, table, now, current_step: String::new() }
    }

    /// Runs the `chosen` steps, or else those whose inputs changed. `Err` is for what a retry or a
    /// larger worker may cure.
    pub async fn build(mut self, chosen: Option<&ChosenSteps>) -> Result<BuildOutcome> {
        match self.try_build(chosen).await {
            Ok(outcome) => Ok(outcome),
            Err(mut error) => {
                if matches!(error, Error::Lake(_))
                    && let Err(damage @ Error::Damaged(_)) =
                        damage::check_inputs(self.catalog, self.table).await
                {
                    error = damage;
                }
                let reason = self.staging.cx.failure_reason(error)?;
                Ok(BuildOutcome::Failed(FailedStep { step: self.current_step, reason }))
            }
        }
    }

    async fn try_build(&mut self, chosen: Option<&ChosenSteps>) -> Result<BuildOutcome> {
        let known = self.catalog.gold.get(&self.table.table);
        let before = known.cloned().unwrap_or_default();
        let sources = self.update_sources(&before, chosen).await?;

        let assembly_fingerprint = self.assembly_fingerprint()?;
        let is_assembled_as_before = assembly_fingerprint == before.assembly_fingerprint
            && !chosen.is_some_and(|chosen| chosen.assembly);
        let is_unchanged = is_assembled_as_before && sources == before.sources;
        if is_unchanged || !sources.values().any(SourceOutput::has_columns) {
            return Ok(BuildOutcome::UpToDate);
        }

        let inputs =
            self.input_versions(self.table.enrichments.iter().map(|enrichment| &enrichment.sql))?;
        let mut state =
            GoldTableState { sources, assembly_fingerprint, inputs, ..GoldTableState::default() };
        let mut assembly = Assembly {
            staging: self.staging,
            catalog: self.catalog,
            table: self.table,
            current_step: &mut self.current_step,
        };
        assembly.run(&mut state, is_assembled_as_before.then_some(&before)).await?;

        let commit = commit_between(known, &state);
        // The commit has the statistics. Each entry repeats the state, so that is kept small.
        for file in state.files.values_mut().flatten() {
            file.stats = None;
        }
        Ok(BuildOutcome::Built { state: Box::new(state), commit })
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
            let is_due = match chosen {
                Some(chosen) => chosen.sources.contains(&source.step),
                None => stored.is_none_or(|output| output.fingerprint != fingerprint),
            };
            let output = match stored {
                _ if is_due => self.run_source(source, fingerprint).await,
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
        let result = assemble::plan(self.catalog, &gold_plan::parse(&source.sql)?, None).await?;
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

    async fn run_source(&self, source: &Source, fingerprint: String) -> Result<SourceOutput> {
        let cx = &self.staging.cx;
        let (planned, relation) = self.plan_source(source).await?;
        cx.check_size(self.catalog.input_bytes(&gold_plan::parse(&source.sql)?).await?)?;
        let folder = cx.state_folder(&Layer::Gold.table(&self.table.table));
        let label = format!("gold {}", source.step);
        let files =
            write::write(self.staging, &folder, &relation, Some(&source.origens), &label).await?;
        Ok(SourceOutput {
            fingerprint,
            files: files.iter().map(DataFile::without_stats).collect(),
            inputs: self.input_versions([&source.sql])?,
            ..planned
        })
    }

    fn input_versions<'s>(
        &self,
        queries: impl IntoIterator<Item = &'s Sql>,
    ) -> Result<InputVersions> {
        let mut inputs = self.now.clone();
        for sql in queries {
            let names = gold_plan::parse(sql)?.tables();
            for id in names.iter().filter_map(|name| self.catalog.table_id(name)) {
                if id.layer == Layer::Gold {
                    inputs.gold.insert(id);
                } else if let Some(version) = self.catalog.version(&id) {
                    inputs.silver.insert(id, version);
                }
            }
        }
        Ok(inputs)
    }

    /// What every step's result depends on, beside its own SQL and inputs.
    fn common_basis(&self) -> (u64, u32, Option<&str>) {
        (self.now.rebuilt_in, MEANING, self.catalog.definition.session_zone.name())
    }

    fn source_fingerprint(&self, source: &Source) -> Result<String> {
        let inputs = self.catalog.input_fingerprints(&gold_plan::parse(&source.sql)?);
        Ok(fingerprint(&(
            self.common_basis(),
            source,
            &self.table.casts,
            &self.table.renamed_columns,
            inputs,
        )))
    }

    fn assembly_fingerprint(&self) -> Result<String> {
        let GoldTable { casts, renamed_columns, lookups, enrichments, .. } = self.table;
        let lookups: Vec<_> = lookups
            .iter()
            .map(|lookup| (&lookup.mapping.digest, &lookup.on, &lookup.add))
            .collect();
        let mut inputs = Vec::new();
        for enrichment in enrichments {
            inputs.push(self.catalog.input_fingerprints(&gold_plan::parse(&enrichment.sql)?));
        }
        Ok(fingerprint(&(
            self.common_basis(),
            casts,
            renamed_columns,
            lookups,
            enrichments,
            inputs,
        )))
    }
}

/// The Delta commit that takes a table from one state to the next.
fn commit_between(before: Option<&GoldTableState>, after: &GoldTableState) -> Commit {
    let old_files = before.map(GoldTableState::all_files).unwrap_or_default();
    let new_files = after.all_files();
    let only_in = |files: &[DataFile], others: &[DataFile]| {
        let others: HashSet<_> = others.iter().map(|file| &file.path).collect();
        files.iter().filter(|file| !others.contains(&file.path)).cloned().collect()
    };
    let has_new_schema = before.is_none_or(|before| before.schema != after.schema);
    Commit {
        schema: has_new_schema.then(|| after.schema.clone()),
        add: only_in(&new_files, &old_files),
        remove: only_in(&old_files, &new_files),
        ..Commit::default()
    }
}
