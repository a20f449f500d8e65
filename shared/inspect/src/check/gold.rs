//! Plans the gold tables, and says how each of their steps will be refreshed.

use std::collections::BTreeSet;

use serde::Serialize;
use ticklake_catalog::{Catalog, gold_plan, graph};
use ticklake_context::{Error, Result};
use ticklake_core::TableName;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::{Definition, GoldRule, GoldTable, Sql};
use ticklake_incremental::Forecast;
use ticklake_sql::Relation;
use ticklake_state::{GoldTableState, RefreshWay};
use ticklake_tables::DeltaSchema;

use super::{Checked, Review};

/// How a source, an enrichment or a rule will be refreshed, where its tables are large and little has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PlannedRefresh {
    pub table: TableName,
    pub step: String,
    pub way: RefreshWay,
    /// What in its SQL prevents a better way.
    pub reason: Option<&'static str>,
}

/// A problem in a gold table's SQL, or in one of its rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GoldFault {
    pub table: TableName,
    pub rule: Option<String>,
    pub reason: String,
}

/// Returns the tables that have a problem. Each that has none is added to the catalog, without rows.
pub(crate) async fn check_gold(
    catalog: &mut Catalog<'_>,
    review: Review<'_>,
    checked: &mut Checked,
) -> BTreeSet<TableId> {
    let definition = catalog.definition.clone();
    let mut failed = BTreeSet::new();
    let tables = match graph::in_dependency_order(&definition) {
        Ok(tables) => tables,
        Err(error) => {
            checked.problems.push(error.to_string());
            return failed;
        }
    };
    for table in &tables {
        if reads_any(&definition, graph::names_in(table.all_sql()), &failed) {
            continue;
        }
        let refreshes = &mut checked.refreshes;
        match (TablePlanner { catalog, table, review, refreshes }).schema().await {
            Ok(Some(schema)) => {
                let state = GoldTableState { schema, ..GoldTableState::default() };
                catalog.gold.insert(table.table.clone(), state);
            }
            Ok(None) => checked.notes.push(format!(
                "{}: it reads a table that does not declare every column's type, so some of its SQL was only parsed",
                table.file
            )),
            Err(error) => {
                checked.add_fault(table, None, &error);
                failed.insert(Layer::Gold.table(&table.table));
            }
        }
    }
    for table in tables {
        for rule in &table.rules {
            if reads_any(&definition, graph::names_in_rule(table, rule), &failed) {
                continue;
            }
            let refreshes = &mut checked.refreshes;
            if let Err(error) =
                (TablePlanner { catalog, table, review, refreshes }).rule(rule).await
            {
                checked.add_fault(table, Some(rule), &error.in_sql(&rule.failing_rows));
            }
        }
    }
    failed
}

/// Such SQL would only repeat that table's problem.
fn reads_any(definition: &Definition, names: Vec<String>, failed: &BTreeSet<TableId>) -> bool {
    let read = || graph::tables_behind(definition, names, Layer::Gold);
    !failed.is_empty() && read().iter().any(|name| failed.contains(&Layer::Gold.table(name)))
}

impl Checked {
    fn add_fault(&mut self, table: &GoldTable, rule: Option<&GoldRule>, error: &Error) {
        let (rule, reason) = (rule.map(|rule| rule.name.clone()), error.to_string());
        self.problems.push(match &rule {
            Some(rule) => format!("{reason} (in the rule {rule})"),
            None => reason.clone(),
        });
        self.gold_faults.push(GoldFault { table: table.table.clone(), rule, reason });
    }
}

struct TablePlanner<'a> {
    catalog: &'a Catalog<'a>,
    table: &'a GoldTable,
    review: Review<'a>,
    refreshes: &'a mut Vec<PlannedRefresh>,
}

/// What some SQL finds under the name `this`.
enum This<'a> {
    /// It is a source.
    Absent,
    Known(&'a Relation),
    /// It is an enrichment of a table whose columns are not known.
    Unknown,
}

impl TablePlanner<'_> {
    /// `None` unless the columns of all of its inputs are known.
    async fn schema(mut self) -> Result<Option<DeltaSchema>> {
        let mut this = self.sources().await?;
        for enrichment in &self.table.enrichments {
            // What the steps before it do has no bearing on its own way.
            let bare =
                this.map(|this| Relation::empty(gold_plan::THIS, this.fields())).transpose()?;
            let input = bare.as_ref().map_or(This::Unknown, This::Known);
            let planned = self.step(&enrichment.step, &enrichment.sql, input).await;
            let selected = planned.and_then(|result| {
                Ok(result.map(|result| result.select(result.columns())).transpose()?)
            });
            this = selected.map_err(|error| error.in_sql(&enrichment.sql))?;
        }
        let Some(this) = this else { return Ok(None) };
        let finished =
            gold_plan::as_declared(self.table, &this, &self.catalog.definition.session_zone)?;
        Ok(Some(DeltaSchema(gold_plan::stored_schema(&finished)?)))
    }

    /// The sources, united and mapped, where the columns of all of them are known.
    async fn sources(&mut self) -> Result<Option<Relation>> {
        let (table, zone) = (self.table, &self.catalog.definition.session_zone);
        let mut planned = Vec::new();
        for source in &table.sources {
            let in_source = |error: Error| error.in_sql(&source.sql);
            if let Some(result) =
                self.step(&source.step, &source.sql, This::Absent).await.map_err(in_source)?
            {
                planned
                    .push(gold_plan::with_origem(table, source, &result, zone).map_err(in_source)?);
            }
        }
        if planned.len() < table.sources.len() {
            return Ok(None);
        }
        let united =
            gold_plan::align(&planned, zone).and_then(|aligned| gold_plan::unite(&aligned));
        let united = united.map_err(|error| error.at(&table.file))?;
        gold_plan::with_mappings(&table.lookups, &united).map(Some)
    }

    /// `None` where the columns of an input are not known, so that only the syntax can be checked.
    async fn step(&mut self, name: &str, sql: &Sql, this: This<'_>) -> Result<Option<Relation>> {
        let catalog = self.catalog;
        let query = gold_plan::parse(sql)?;
        let inputs_are_known = catalog.knows_columns_of(query.tables()).await?;
        let session = catalog.cx.session()?;
        session.check_syntax(&query)?;
        let result = match this {
            This::Absent if inputs_are_known => catalog.plan(&query, None).await?,
            This::Known(this) if inputs_are_known => catalog.plan(&query, Some(this)).await?,
            _ => None,
        };
        if let Some(result) = &result {
            self.note_way(name.to_owned(), result).await?;
        }
        Ok(result)
    }

    async fn rule(mut self, rule: &GoldRule) -> Result<()> {
        let catalog = self.catalog;
        catalog.cx.session()?.check_syntax(&gold_plan::parse(&rule.failing_rows)?)?;
        if catalog.knows_columns_of(graph::names_in_rule(self.table, rule)).await?
            && let Some(failing_rows) = catalog.plan_rule(self.table, rule).await?
        {
            gold_plan::stored_schema(&failing_rows)?;
            self.note_way(format!("rule {}", rule.name), &failing_rows).await?;
        }
        Ok(())
    }

    async fn note_way(&mut self, step: String, result: &Relation) -> Result<()> {
        let plan = self.catalog.cx.session()?.check_runnable(result).await?;
        (self.review)(self.table, &step, result)?;
        // A view is refreshed as a part of what reads it.
        if self.table.is_view && step == self.table.table.as_str() {
            return Ok(());
        }
        let forecast = Forecast::of(result, &plan)?;
        self.refreshes.push(PlannedRefresh {
            table: self.table.table.clone(),
            step,
            way: RefreshWay::of(forecast.has_maintained_part, forecast.obstacle.is_some()),
            reason: forecast.obstacle,
        });
        Ok(())
    }
}
