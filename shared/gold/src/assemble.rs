//! Makes a gold table's files from its sources' rows: unites them, then maps, enriches and casts.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::logical_expr::lit;
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;
use ticklake_catalog::gold_plan::{self, THIS};
use ticklake_catalog::{Catalog, require_plan};
use ticklake_context::{Error, Result, concurrently};
use ticklake_definition::{GoldTable, Lookup, Sql};
use ticklake_incremental::{Changed, Input};
use ticklake_jobs::PackedSchema;
use ticklake_sql::Relation;
use ticklake_state::{GoldTableState, SourceOutput, StepRefresh, Unmatched};
use ticklake_tables::DeltaSchema;
use ticklake_values::text_at;

use crate::lineage;
use crate::place::Place;
use crate::recipe::{SourceColumns, Subject};
use crate::start::Start;
use crate::step::{Refreshed, Setting, Step};

/// Stands for a step's name where a table's files mix the rows of all its sources.
const MIXED: &str = "*";
/// How many of the values that a mapping lacks are kept to be shown.
const UNMATCHED_SHOWN: usize = 20;

pub(crate) struct Assembly<'a> {
    pub setting: &'a Setting<'a>,
    pub catalog: &'a Catalog<'a>,
    pub table: &'a GoldTable,
    /// Kept up to date, so that the caller can say which step an error is from.
    pub current_step: &'a mut String,
    /// What became of the rows of each source that ran, where that is known.
    pub changed: BTreeMap<String, Option<Changed>>,
}

impl<'a> Assembly<'a> {
    /// Fills in the schema, files, lineage and unmatched values of `state`, which has its sources.
    /// Returns what became of the table's rows, if it has the columns that it had `before`.
    pub async fn run(
        mut self,
        mut start: Start<'a>,
        state: &mut GoldTableState,
        before: Option<&GoldTableState>,
    ) -> Result<(Option<Changed>, Option<StepRefresh>)> {
        let table = self.table;
        let zone = self.setting.zone;
        let steps = table.sources.iter().map(|source| &source.step);
        let steps: Vec<_> = steps.filter(|step| state.sources[*step].has_columns()).collect();
        let mut outputs = Vec::new();
        for step in &steps {
            let output = &state.sources[*step];
            start.inputs.insert(input_name(step), self.input(step, output).await?);
            start.columns.sources.push(SourceColumns {
                step: step.to_string(),
                schema: PackedSchema(output.schema.0.clone()),
                untyped: output.untyped.clone(),
            });
            outputs.push(self.read_output(step, output)?);
        }
        let rows = state.sources.values().map(SourceOutput::rows).sum();
        let mut step = Step::new(self.setting, start)?;

        let aligned = gold_plan::align(&outputs, zone)?;
        let united = gold_plan::unite(&aligned)?;
        state.unmatched = self.find_unmatched(&mut step, &united).await?;
        let mapped = gold_plan::with_mappings(&table.lookups, &united)?;
        let finished =
            gold_plan::as_declared(table, &self.enrich(&mut step, mapped, rows).await?, zone)?;
        state.schema = DeltaSchema(gold_plan::stored_schema(&finished)?);
        state.lineage =
            lineage::store_assembly(self.catalog, table, &united, &state.schema).await?;

        let place = Place::of_table(self.catalog.cx, &self.setting.id, state.schema.0.clone());
        let before = before.filter(|before| {
            before.schema == state.schema && before.inputs.rebuilt_in == state.inputs.rebuilt_in
        });
        let old = |name: &str| before.and_then(|before| before.stored(name));
        let mut results = BTreeMap::new();
        if table.enrichments.is_empty() {
            // A mapping reads only the row itself, so each source has files of its own.
            for (name, relation) in steps.into_iter().zip(&aligned) {
                let output = &state.sources[name];
                let refreshed = if self.can_publish(output, &state.schema) {
                    Refreshed { stored: output.stored.clone(), changed: self.changed_in(name) }
                } else {
                    let mapped = gold_plan::with_mappings(&table.lookups, relation)?;
                    let finished = gold_plan::as_declared(table, &mapped, zone)?;
                    step.write(name, Subject::Mapped(name.clone()), &finished, &place, old(name))
                        .await?
                };
                results.insert(name.as_str(), refreshed);
            }
        } else {
            let refreshed =
                step.write(MIXED, Subject::Enriched, &finished, &place, old(MIXED)).await?;
            check_same_count(refreshed.stored.rows(), rows)?;
            results.insert(MIXED, refreshed);
        }
        for (name, refreshed) in &results {
            state.set_stored(name, refreshed.stored.clone());
        }
        self.withdraw_unfit_sources(state).await?;
        let refresh;
        (state.memory, refresh) = step.finish(None);
        Ok((before.map(|before| table_change(before, results)), refresh))
    }

    fn changed_in(&self, step: &str) -> Option<Changed> {
        self.changed.get(step).cloned().unwrap_or(Some(Changed::default()))
    }

    async fn input(&self, step: &str, output: &SourceOutput) -> Result<Input> {
        let cx = self.catalog.cx;
        let place = Place::of_source(cx, &self.setting.id, output);
        place.input(cx, &output.stored, self.changed_in(step)).await
    }

    fn read_output(&self, step: &str, output: &SourceOutput) -> Result<Relation> {
        let folder = output.folder(self.catalog.cx, &self.setting.id);
        let schema = output.schema.0.clone();
        let relation =
            Relation::of_files(&input_name(step), schema, &folder, &output.stored.files)?;
        with_untyped(relation, &output.untyped)
    }

    /// Whether a source's files, which are in the table's folder, can be the table's as they are.
    fn can_publish(&self, output: &SourceOutput, schema: &DeltaSchema) -> bool {
        let adds_nothing = self.table.lookups.is_empty() && self.table.enrichments.is_empty();
        output.is_published && adds_nothing && output.schema == *schema
    }

    /// Cleanup removes from a table's folder whatever the table does not have, so such a source's
    /// files move to the state folder.
    async fn withdraw_unfit_sources(&self, state: &mut GoldTableState) -> Result<()> {
        let Setting { staging, id, .. } = self.setting;
        let (from, to) = (staging.cx.folder(id), staging.cx.state_folder(id));
        for output in state.sources.values_mut() {
            if output.is_published && !self.can_publish(output, &state.schema) {
                let copies = output.stored.files.iter().map(|file| staging.copy(&from, file, &to));
                output.stored.files = concurrently(copies).await?;
                output.is_published = false;
            }
        }
        Ok(())
    }

    /// Applies the enrichments in turn. Each must keep every one of the table's `rows`, once.
    async fn enrich(
        &mut self,
        step: &mut Step<'_>,
        mut this: Relation,
        rows: u64,
    ) -> Result<Relation> {
        let enrichments = &self.table.enrichments;
        for (at, enrichment) in enrichments.iter().enumerate() {
            self.current_step.clone_from(&enrichment.step);
            let enriched = self.apply_enrichment(step, at, &this, rows).await;
            this = enriched.map_err(|error| error.in_sql(&enrichment.sql))?;
        }
        Ok(this)
    }

    async fn apply_enrichment(
        &self,
        step: &mut Step<'_>,
        enrichment: usize,
        this: &Relation,
        rows: u64,
    ) -> Result<Relation> {
        let result = enriched(self.catalog, &self.table.enrichments[enrichment].sql, this).await?;
        let Some(proofs) = result.proofs_of_kept_rows(THIS, this)? else { return Ok(result) };
        // The last one is counted as it is written.
        if enrichment + 1 < self.table.enrichments.len() {
            check_same_count(count(step, enrichment, &result).await?, rows)?;
        }
        let mut is_proven = proofs.is_empty();
        for (proof, [before, after]) in proofs.iter().enumerate() {
            let subject = |side| Subject::Digest { enrichment, proof, side };
            is_proven |=
                digest(step, subject(0), before).await? == digest(step, subject(1), after).await?;
        }
        // With another count, the message about the count says more.
        if !is_proven && count(step, enrichment, &result).await? == rows {
            return Err(Error::Data("the enrichment drops some rows and repeats others; it must keep every row, once: use a LEFT JOIN to a table with one row for each key".into()));
        }
        Ok(result)
    }

    async fn find_unmatched(
        &mut self,
        step: &mut Step<'_>,
        united: &Relation,
    ) -> Result<Vec<Unmatched>> {
        let lookups = &self.table.lookups;
        let mut all = Vec::new();
        for (at, lookup) in lookups.iter().enumerate() {
            self.current_step.clone_from(&lookup.mapping.file);
            // A mapping may match on a column that an earlier one adds.
            let rows = gold_plan::with_mappings(&lookups[..at], united)?;
            let unmatched = unmatched_by(step, Subject::Unmatched(at), lookup, &rows).await?;
            if unmatched.rows > 0 {
                all.push(unmatched);
            }
        }
        Ok(all)
    }
}

/// The name by which the assembly's plans scan a source's rows. No table's has a space.
pub(crate) fn input_name(step: &str) -> String {
    format!("source {step}")
}

/// A source's bare `null` was stored as text, and is read as a bare `null` again.
pub(crate) fn with_untyped(rows: Relation, untyped: &BTreeSet<String>) -> Result<Relation> {
    let with_null = |rows: Relation, name: &String| rows.with_column(name, lit(ScalarValue::Null));
    Ok(untyped.iter().try_fold(rows, with_null)?)
}

pub(crate) async fn enriched(
    catalog: &Catalog<'_>,
    sql: &Sql,
    this: &Relation,
) -> Result<Relation> {
    let result = require_plan(catalog.plan(&gold_plan::parse(sql)?, Some(this)).await?)?;
    Ok(result.select(result.columns())?)
}

/// Each value of `rows` that the mapping lacks, followed by its number of rows.
pub(crate) fn unmatched_counts(lookup: &Lookup, rows: &Relation) -> Result<Relation> {
    let keys = gold_plan::lookup_keys(lookup, rows)?;
    let null_unless_matched = ticklake_sql::lookup("mapping_match", lookup, keys.clone(), |row| {
        row.map(|_| String::new())
    });
    Ok(rows.filter(null_unless_matched.is_null())?.count_by(keys)?)
}

/// Where a result does not know what became of its rows, its old and its new files tell.
fn table_change(before: &GoldTableState, results: BTreeMap<&str, Refreshed>) -> Changed {
    let dropped = before.files.iter().filter(|(name, _)| !results.contains_key(name.as_str()));
    let removed_files = dropped.flat_map(|(_, files)| files.clone()).collect();
    let mut all = Changed { removed_files, ..Changed::default() };
    for (name, Refreshed { stored, changed }) in results {
        let old = before.files.get(name);
        let by_files = || Changed::of_files(old.map_or(&[], Vec::as_slice), &stored.files);
        let changed = changed.filter(|_| old.is_some()).unwrap_or_else(by_files);
        all.rows.extend(changed.rows);
        all.removed_files.extend(changed.removed_files);
        all.added_files.extend(changed.added_files);
    }
    all
}

async fn count(step: &mut Step<'_>, enrichment: usize, result: &Relation) -> Result<u64> {
    let mut total = 0;
    let counts = result.count_by(Vec::new())?;
    read_counts(step, Subject::Count(enrichment), &counts, |_, rows| total += rows).await?;
    Ok(total)
}

async fn digest(
    step: &mut Step<'_>,
    subject: Subject,
    relation: &Relation,
) -> Result<Option<String>> {
    let batches: Vec<RecordBatch> = step.read(subject, relation).await?.try_collect().await?;
    let only = batches.iter().find(|batch| batch.num_rows() > 0);
    Ok(only.and_then(|batch| text_at(batch.column(0), 0)))
}

async fn unmatched_by(
    step: &mut Step<'_>,
    subject: Subject,
    lookup: &Lookup,
    rows: &Relation,
) -> Result<Unmatched> {
    let mut unmatched = Unmatched {
        mapping: lookup.mapping.file.clone(),
        columns: lookup.on.iter().map(|(name, _)| name.clone()).collect(),
        rows: 0,
        distinct: 0,
        values: Vec::new(),
    };
    let note = |value, rows| {
        unmatched.rows += rows;
        unmatched.distinct += 1;
        unmatched.values.push((value, rows));
        // The most frequent first, and equals by their value.
        unmatched.values.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        unmatched.values.truncate(UNMATCHED_SHOWN);
    };
    read_counts(step, subject, &unmatched_counts(lookup, rows)?, note).await?;
    Ok(unmatched)
}

/// Calls `each` with every row of a [`Relation::count_by`]: the keys, as text, and the count.
async fn read_counts(
    step: &mut Step<'_>,
    subject: Subject,
    counts: &Relation,
    mut each: impl FnMut(Vec<Option<String>>, u64),
) -> Result<()> {
    let key_count = counts.fields().len() - 1;
    let mut groups = step.read(subject, counts).await?;
    while let Some(batch) = groups.try_next().await? {
        let keys = &batch.columns()[..key_count];
        let counts = batch.column(key_count).as_primitive::<Int64Type>();
        for (row, count) in counts.values().iter().enumerate() {
            each(keys.iter().map(|key| text_at(key, row)).collect(), *count as u64);
        }
    }
    Ok(())
}

fn check_same_count(after: u64, before: u64) -> Result<()> {
    if after != before {
        return Err(Error::Data(format!(
            "the enrichment turns {before} rows into {after}; it must keep every row, once"
        )));
    }
    Ok(())
}
