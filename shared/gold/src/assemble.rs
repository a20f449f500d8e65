//! Makes a gold table's files from its sources' rows: unites them, then maps, enriches and casts.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::logical_expr::{Expr, lit};
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;
use ticklake_catalog::Catalog;
use ticklake_catalog::gold_plan::{self, THIS};
use ticklake_context::{Error, Result};
use ticklake_core::model::layout::{Layer, TableId};
use ticklake_definition::{GoldTable, Lookup, Sql};
use ticklake_journal::Staging;
use ticklake_sql::{Query, Relation};
use ticklake_state::{GoldTableState, SourceOutput, Unmatched};
use ticklake_tables::{DataFile, DeltaSchema};
use ticklake_values::text_at;

use crate::{lineage, write};

/// Stands for a step's name where a table's files mix the rows of all its sources.
const MIXED: &str = "*";
/// How many of the values that a mapping lacks are kept to be shown.
const UNMATCHED_SHOWN: usize = 20;

pub(crate) struct Assembly<'a> {
    pub staging: &'a Staging,
    pub catalog: &'a Catalog<'a>,
    pub table: &'a GoldTable,
    /// Kept up to date, so that the caller can say which step an error is from.
    pub current_step: &'a mut String,
}

impl Assembly<'_> {
    /// Fills in the schema, files, lineage and unmatched values of `state`, which has its sources.
    /// `reusable` is the table before, if its files were mapped as they would be now.
    pub async fn run(
        &mut self,
        state: &mut GoldTableState,
        reusable: Option<&GoldTableState>,
    ) -> Result<()> {
        let table = self.table;
        let zone = &self.catalog.definition.session_zone;
        let outputs =
            table.sources.iter().map(|source| (&source.step, &state.sources[&source.step]));
        let outputs: Vec<_> = outputs.filter(|(_, output)| output.has_columns()).collect();
        let files = outputs.iter().flat_map(|(_, output)| &output.files);
        self.staging.cx.check_size(files.map(|file| file.bytes).sum())?;
        let rows = outputs.iter().map(|(_, output)| output.rows()).sum();

        let stored = outputs.iter().map(|(step, output)| self.read_output(step, output));
        let aligned = gold_plan::align(&stored.collect::<Result<Vec<_>>>()?, zone)?;
        let united = gold_plan::unite(&aligned)?;
        state.unmatched = self.find_unmatched(&united).await?;
        let enriched =
            self.enrich(gold_plan::with_mappings(&table.lookups, &united)?, rows).await?;
        let finished = gold_plan::as_declared(table, &enriched, zone)?;
        state.schema = DeltaSchema(gold_plan::stored_schema(&finished)?);
        state.lineage =
            lineage::store_assembly(self.catalog, table, &united, &state.schema).await?;

        // An enrichment may read any row, so the whole table is written again.
        if !table.enrichments.is_empty() {
            let files = self.write(&finished).await?;
            check_same_count(files.iter().map(|file| file.rows).sum(), rows)?;
            state.files.insert(MIXED.into(), files);
            return Ok(());
        }
        // A mapping reads only the row itself, so each source has its own files, which can stay.
        let reusable = reusable.filter(|before| before.schema == state.schema);
        for ((step, output), relation) in outputs.into_iter().zip(&aligned) {
            let unchanged = reusable.filter(|before| before.sources.get(step) == Some(output));
            let files = match unchanged.and_then(|before| before.files.get(step)) {
                Some(files) => files.clone(),
                None => {
                    let mapped = gold_plan::with_mappings(&table.lookups, relation)?;
                    self.write(&gold_plan::as_declared(table, &mapped, zone)?).await?
                }
            };
            state.files.insert(step.clone(), files);
        }
        Ok(())
    }

    fn id(&self) -> TableId {
        Layer::Gold.table(&self.table.table)
    }

    /// A bare `null` was stored as text, and is read as a bare `null` again.
    fn read_output(&self, step: &str, output: &SourceOutput) -> Result<Relation> {
        let folder = self.staging.cx.state_folder(&self.id());
        let mut relation =
            Relation::of_files(step, output.schema.0.clone(), &folder, &output.files)?;
        for name in &output.untyped {
            relation = relation.with_column(name, lit(ScalarValue::Null))?;
        }
        Ok(relation)
    }

    async fn write(&self, relation: &Relation) -> Result<Vec<DataFile>> {
        let folder = self.staging.cx.folder(&self.id());
        write::write(self.staging, &folder, relation, None, &self.id().to_string()).await
    }

    /// Applies the enrichments in turn. Each must keep every one of the table's `rows`, once.
    async fn enrich(&mut self, mut this: Relation, rows: u64) -> Result<Relation> {
        let enrichments = &self.table.enrichments;
        for (at, enrichment) in enrichments.iter().enumerate() {
            self.current_step.clone_from(&enrichment.step);
            let is_last = at + 1 == enrichments.len();
            let enriched = self.apply_enrichment(&enrichment.sql, &this, rows, is_last).await;
            this = enriched.map_err(|error| error.in_sql(&enrichment.sql))?;
        }
        Ok(this)
    }

    async fn apply_enrichment(
        &self,
        sql: &Sql,
        this: &Relation,
        rows: u64,
        is_last: bool,
    ) -> Result<Relation> {
        let cx = &self.staging.cx;
        let query = gold_plan::parse(sql)?;
        cx.check_size(self.catalog.input_bytes(&query).await?)?;
        let result = plan(self.catalog, &query, Some(this)).await?;
        let result = result.select(result.columns())?;
        // The last one is counted as it is written.
        if !is_last {
            check_same_count(self.count(&result).await?, rows)?;
        }
        // With another count, the message about the count says more.
        if !cx.session()?.keeps_rows(&result, THIS, this).await?
            && self.count(&result).await? == rows
        {
            return Err(Error::Data("the enrichment drops some rows and repeats others; it must keep every row, once: use a LEFT JOIN to a table with one row for each key".into()));
        }
        Ok(result)
    }

    async fn find_unmatched(&mut self, united: &Relation) -> Result<Vec<Unmatched>> {
        let lookups = &self.table.lookups;
        let mut all = Vec::new();
        for (at, lookup) in lookups.iter().enumerate() {
            self.current_step.clone_from(&lookup.mapping.file);
            // A mapping may match on a column that an earlier one adds.
            let rows = gold_plan::with_mappings(&lookups[..at], united)?;
            let unmatched = self.unmatched_by(lookup, &rows).await?;
            if unmatched.rows > 0 {
                all.push(unmatched);
            }
        }
        Ok(all)
    }

    async fn unmatched_by(&self, lookup: &Lookup, rows: &Relation) -> Result<Unmatched> {
        let keys = gold_plan::lookup_keys(lookup, rows)?;
        let null_unless_matched =
            ticklake_sql::lookup("mapping_match", lookup, keys.clone(), |row| {
                row.map(|_| String::new())
            });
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
        self.count_by(&rows.filter(null_unless_matched.is_null())?, keys, note).await?;
        Ok(unmatched)
    }

    async fn count(&self, relation: &Relation) -> Result<u64> {
        let mut total = 0;
        self.count_by(relation, Vec::new(), |_, rows| total += rows).await?;
        Ok(total)
    }

    /// Calls `each` with every value of `keys`, as text, and its number of rows.
    async fn count_by(
        &self,
        relation: &Relation,
        keys: Vec<Expr>,
        mut each: impl FnMut(Vec<Option<String>>, u64),
    ) -> Result<()> {
        let key_count = keys.len();
        let mut groups = self.staging.cx.session()?.run(&relation.count_by(keys)?).await?;
        while let Some(batch) = groups.try_next().await? {
            let keys = &batch.columns()[..key_count];
            let counts = batch.column(key_count).as_primitive::<Int64Type>();
            for (row, count) in counts.values().iter().enumerate() {
                each(keys.iter().map(|key| text_at(key, row)).collect(), *count as u64);
            }
        }
        Ok(())
    }
}

/// Even a table without rows can give a query some, so a query that cannot be planned for lack of
/// a table's columns is an error, and is not taken for empty.
pub(crate) async fn plan(
    catalog: &Catalog<'_>,
    query: &Query,
    this: Option<&Relation>,
) -> Result<Relation> {
    let reason = "it reads a table whose columns are not known yet; declare that table's schema";
    catalog.plan(query, this).await?.ok_or_else(|| Error::Data(reason.into()))
}

fn check_same_count(after: u64, before: u64) -> Result<()> {
    if after != before {
        return Err(Error::Data(format!(
            "the enrichment turns {before} rows into {after}; it must keep every row, once"
        )));
    }
    Ok(())
}
