//! Builds one gold table: runs the sources that are due, then maps and enriches.

use std::collections::{BTreeMap, HashSet};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::logical_expr::{Expr, lit};
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;
use ticklake_core::layout::{Layer, TableId};
use ticklake_definition::{GoldTable, Lookup, SessionZone, Source, Sql};
use ticklake_sql::{MEANING, Relation};
use ticklake_tables::{Commit, DataFile, DeltaSchema};

use super::request::Chosen;
use super::write::{stored_schema, write};
use super::{GoldState, Part, Read, Unmatched, plan};
use crate::catalog::Catalog;
use crate::engine::fingerprint;
use crate::staging::Staging;
use crate::{Error, Result, lineage};

const MIXED: &str = "*";
const UNMATCHED_SHOWN: usize = 20;

pub(super) struct Built {
    pub state: GoldState,
    pub commit: Commit,
}

pub(super) struct Failed {
    pub step: String,
    pub reason: String,
}

pub(super) struct Builder<'a> {
    staging: &'a Staging,
    catalog: &'a Catalog<'a>,
    table: &'a GoldTable,
    id: TableId,
    /// The step that an error is charged to.
    step: String,
    /// The entry in the making, and its definition.
    now: Read,
}

impl<'a> Builder<'a> {
    pub fn new(
        staging: &'a Staging,
        catalog: &'a Catalog<'a>,
        table: &'a GoldTable,
        now: Read,
    ) -> Self {
        let id = Layer::Gold.table(&table.table);
        Self { staging, catalog, table, id, step: String::new(), now }
    }

    fn read<'s>(&self, sql: impl IntoIterator<Item = &'s Sql>) -> Result<Read> {
        let mut read = self.now.clone();
        for sql in sql {
            for id in
                plan::parse(sql)?.tables().iter().filter_map(|name| self.catalog.table_id(name))
            {
                match self.catalog.version(&id) {
                    _ if id.layer == Layer::Gold => drop(read.gold.insert(id)),
                    version => read.silver.extend(version.map(|version| (id, version))),
                }
            }
        }
        Ok(read)
    }

    /// Runs the `chosen` steps, or else those whose inputs changed. `None` where nothing was due.
    pub async fn build(mut self, chosen: Option<&Chosen>) -> Result<Result<Option<Built>, Failed>> {
        match self.try_build(chosen).await {
            Ok(built) => Ok(Ok(built)),
            Err(error) => {
                Ok(Err(Failed { reason: self.staging.cx.reason(error)?, step: self.step }))
            }
        }
    }

    async fn try_build(&mut self, chosen: Option<&Chosen>) -> Result<Option<Built>> {
        let known = self.catalog.gold.get(&self.table.table);
        let before = known.cloned().unwrap_or_default();
        let mut parts = BTreeMap::new();
        for source in &self.table.sources {
            self.step.clone_from(&source.step);
            let current = fingerprint(&(
                self.basis(),
                source,
                &self.table.casts,
                &self.table.renamed_columns,
                self.catalog.versions(&plan::parse(&source.sql)?),
            ));
            let held = before.parts.get(&source.step);
            let due = chosen
                .map_or(held.is_none_or(|part| part.fingerprint != current), |chosen| {
                    chosen.sources.contains(&source.step)
                });
            let part = match held.filter(|_| !due) {
                Some(part) => part.clone(),
                None => self
                    .part(source, due.then_some(current))
                    .await
                    .map_err(|error| error.in_sql(&source.sql))?,
            };
            parts.insert(source.step.clone(), part);
        }
        let finish = self.finish_fingerprint()?;
        let same_finish = finish == before.finish && !chosen.is_some_and(|chosen| chosen.finish);
        if same_finish && parts == before.parts {
            return Ok(None);
        }
        let read = self.read(self.table.enrichments.iter().map(|enrichment| &enrichment.sql))?;
        let mut state = GoldState { parts, finish, read, ..GoldState::default() };
        if !self.finish(&mut state, same_finish.then_some(&before)).await? {
            return Ok(None);
        }
        let paths = |state: &GoldState| {
            state.all_files().into_iter().map(|file| file.path).collect::<HashSet<_>>()
        };
        let old = paths(&before);
        let new = paths(&state);
        let commit = Commit {
            schema: (known.is_none() || before.schema != state.schema)
                .then(|| state.schema.clone()),
            add: state.all_files().into_iter().filter(|file| !old.contains(&file.path)).collect(),
            remove: before
                .all_files()
                .into_iter()
                .filter(|file| !new.contains(&file.path))
                .collect(),
            compacts: false,
        };
        state.files.values_mut().flatten().for_each(|file| file.stats = None);
        Ok(Some(Built { state, commit }))
    }

    fn zone(&self) -> &'a SessionZone {
        &self.catalog.definition.session_zone
    }

    /// What every step's result depends on, beside its own SQL and inputs.
    fn basis(&self) -> (u64, u32, Option<&str>) {
        (self.now.rebuilt, MEANING, self.zone().name())
    }

    fn finish_fingerprint(&self) -> Result<String> {
        let table = self.table;
        let lookups: Vec<_> = table
            .lookups
            .iter()
            .map(|lookup| (&lookup.mapping.digest, &lookup.on, &lookup.add))
            .collect();
        let inputs = table
            .enrichments
            .iter()
            .map(|enrichment| Ok(self.catalog.versions(&plan::parse(&enrichment.sql)?)));
        Ok(fingerprint(&(
            self.basis(),
            &table.casts,
            &table.renamed_columns,
            lookups,
            &table.enrichments,
            inputs.collect::<Result<Vec<_>>>()?,
        )))
    }

    /// Runs a source. Without a fingerprint it is only planned, so that the table has its columns.
    async fn part(&self, source: &Source, fingerprint: Option<String>) -> Result<Part> {
        let cx = &self.staging.cx;
        let query = plan::parse(&source.sql)?;
        let result = self.catalog.plan(&query, None).await?.ok_or_else(waits_for_columns)?;
        let relation = plan::source(self.table, source, &result, self.zone())?;
        let untyped = relation
            .fields()
            .iter()
            .filter(|field| field.data_type().is_null())
            .map(|field| field.name().clone())
            .collect();
        let mut part =
            Part { schema: DeltaSchema(stored_schema(&relation)?), untyped, ..Part::default() };
        part.lineage = lineage::gold::source(cx, self.catalog, self.table, source, &result).await?;
        let Some(fingerprint) = fingerprint else { return Ok(part) };
        cx.check_size(self.catalog.input_bytes(&query).await?)?;
        let files = write(
            self.staging,
            &cx.state_folder(&self.id),
            &relation,
            Some(&source.origens),
            &format!("gold {}", source.step),
        )
        .await?;
        part.fingerprint = fingerprint;
        part.files = files.iter().map(DataFile::without_stats).collect();
        part.read = self.read([&source.sql])?;
        Ok(part)
    }

    fn read_part(&self, step: &str, part: &Part) -> Result<Relation> {
        let relation = Relation::of_files(
            step,
            part.schema.0.clone(),
            &self.staging.cx.state_folder(&self.id),
            &part.files,
        )?;
        Ok(part.untyped.iter().try_fold(relation, |relation, name| {
            relation.with_column(name, lit(ScalarValue::Null))
        })?)
    }

    /// Fills in the table's schema and files; `false` while no source's columns are known. `before`
    /// is given where its files were mapped as they would be now.
    async fn finish(&mut self, state: &mut GoldState, before: Option<&GoldState>) -> Result<bool> {
        let table = self.table;
        let cx = &self.staging.cx;
        let steps = table.sources.iter().map(|source| &source.step);
        let parts: Vec<_> = steps
            .map(|step| (step, &state.parts[step]))
            .filter(|(_, part)| !part.schema.0.fields().is_empty())
            .collect();
        if parts.is_empty() {
            return Ok(false);
        }
        cx.check_size(parts.iter().flat_map(|(_, part)| &part.files).map(|file| file.bytes).sum())?;
        let aligned = plan::align(
            &parts
                .iter()
                .map(|(step, part)| self.read_part(step, part))
                .collect::<Result<Vec<_>>>()?,
            self.zone(),
        )?;
        let united = plan::unite(&aligned)?;
        for (at, lookup) in table.lookups.iter().enumerate() {
            self.step.clone_from(&lookup.mapping.file);
            state.unmatched.extend(
                self.unmatched(lookup, &plan::mapped(&table.lookups[..at], &united)?).await?,
            );
        }
        let rows = parts.iter().flat_map(|(_, part)| &part.files).map(|file| file.rows).sum();
        let enriched = self.enriched(plan::mapped(&table.lookups, &united)?, rows).await?;
        let finished = plan::finished(table, &enriched, self.zone())?;
        state.schema = DeltaSchema(stored_schema(&finished)?);
        state.lineage =
            lineage::gold::finish(cx, self.catalog, table, &united, &state.schema).await?;
        let folder = cx.folder(&self.id);
        let label = self.id.to_string();
        if !table.enrichments.is_empty() {
            let files = write(self.staging, &folder, &finished, None, &label).await?;
            same_count(files.iter().map(|file| file.rows).sum(), rows)?;
            state.files.insert(MIXED.into(), files);
            return Ok(true);
        }
        for ((step, part), relation) in parts.into_iter().zip(&aligned) {
            let unchanged = before.filter(|before| {
                before.schema == state.schema && before.parts.get(step) == Some(part)
            });
            let files = match unchanged.and_then(|before| before.files.get(step)) {
                Some(files) => files.clone(),
                None => {
                    write(
                        self.staging,
                        &folder,
                        &plan::finished(
                            table,
                            &plan::mapped(&table.lookups, relation)?,
                            self.zone(),
                        )?,
                        None,
                        &label,
                    )
                    .await?
                }
            };
            state.files.insert(step.clone(), files);
        }
        Ok(true)
    }

    async fn enriched(&mut self, mut this: Relation, rows: u64) -> Result<Relation> {
        for (at, enrichment) in self.table.enrichments.iter().enumerate() {
            self.step.clone_from(&enrichment.step);
            let enrich = async {
                let query = plan::parse(&enrichment.sql)?;
                self.staging.cx.check_size(self.catalog.input_bytes(&query).await?)?;
                let result =
                    self.catalog.plan(&query, Some(&this)).await?.ok_or_else(waits_for_columns)?;
                let result = result.select(result.columns())?;
                // The last one is counted as it is written.
                if at + 1 < self.table.enrichments.len() {
                    same_count(self.groups(&result, Vec::new(), |_, _| ()).await?, rows)?;
                }
                let keeps_rows = self.staging.cx.session()?.keeps_rows(&result, plan::THIS, &this);
                if !keeps_rows.await? && self.groups(&result, Vec::new(), |_, _| ()).await? == rows
                {
                    return Err(Error::Data("the enrichment drops some rows and repeats others; it must keep every row, once: use a LEFT JOIN to a table with one row for each key".into()));
                }
                Ok(result)
            };
            this = enrich.await.map_err(|error| error.in_sql(&enrichment.sql))?;
        }
        Ok(this)
    }

    /// Calls `each` with every value of `keys` and its number of rows, and returns the total.
    async fn groups(
        &self,
        relation: &Relation,
        keys: Vec<Expr>,
        mut each: impl FnMut(Vec<Option<String>>, u64),
    ) -> Result<u64> {
        let width = keys.len();
        let mut total = 0;
        let mut groups = self.staging.cx.session()?.run(&relation.count_by(keys)?).await?;
        while let Some(batch) = groups.try_next().await? {
            for (row, count) in
                batch.column(width).as_primitive::<Int64Type>().values().iter().enumerate()
            {
                each(
                    batch.columns()[..width]
                        .iter()
                        .map(|column| ticklake_values::text_at(column, row))
                        .collect(),
                    *count as u64,
                );
                total += *count as u64;
            }
        }
        Ok(total)
    }

    async fn unmatched(&self, lookup: &Lookup, relation: &Relation) -> Result<Option<Unmatched>> {
        let keys = plan::lookup_keys(lookup, relation)?;
        let missed = ticklake_sql::lookup("mapping_match", lookup, keys.clone(), |row| {
            row.map(|_| String::new())
        })
        .is_null();
        let columns = lookup.on.iter().map(|(name, _)| name.clone()).collect();
        let mut found = Unmatched {
            mapping: lookup.mapping.file.clone(),
            columns,
            rows: 0,
            distinct: 0,
            values: Vec::new(),
        };
        let note = |value, rows| {
            found.distinct += 1;
            found.values.push((value, rows));
            found.values.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
            found.values.truncate(UNMATCHED_SHOWN);
        };
        found.rows = self.groups(&relation.filter(missed)?, keys, note).await?;
        Ok((found.rows > 0).then_some(found))
    }
}

/// Even a table without rows can give a query some, so such a query is not taken for empty.
fn waits_for_columns() -> Error {
    Error::Data(
        "it reads a table whose columns are not known yet; declare that table's schema".into(),
    )
}

fn same_count(after: u64, before: u64) -> Result<()> {
    if after == before {
        Ok(())
    } else {
        Err(Error::Data(format!(
            "the enrichment turns {before} rows into {after}; it must keep every row, once"
        )))
    }
}
