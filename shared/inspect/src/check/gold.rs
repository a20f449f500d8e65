//! Plans the gold tables, and says how each of their steps will be refreshed.

use std::collections::BTreeSet;

use serde::Serialize;
use ticklake_catalog::{Catalog, Resolved, gold_plan};
use ticklake_context::{Error, Result};
use ticklake_core::TableName;
use ticklake_core::model::layout::{Layer, TableId};
use ticklake_definition::{Definition, GoldTable, Sql};
use ticklake_incremental::Forecast;
use ticklake_sql::Relation;
use ticklake_state::{GoldTableState, RefreshWay};
use ticklake_tables::DeltaSchema;

use super::Checked;

/// How a source or an enrichment will be refreshed, where its tables are large and little has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PlannedRefresh {
    pub table: TableName,
    pub step: String,
    pub way: RefreshWay,
    /// What in its SQL prevents a better way.
    pub reason: Option<&'static str>,
}

/// Returns the tables that have a problem. Each that has none is added to the catalog, without rows.
pub(super) async fn check_gold(
    catalog: &mut Catalog<'_>,
    definition: &Definition,
    checked: &mut Checked,
) -> BTreeSet<TableId> {
    let mut failed = BTreeSet::new();
    let tables = match gold_plan::in_dependency_order(definition) {
        Ok(tables) => tables,
        Err(error) => {
            checked.problems.push(error.to_string());
            return failed;
        }
    };
    for table in tables {
        match (TablePlanner { catalog, table, refreshes: &mut checked.refreshes }).schema().await {
            Ok(Some(schema)) => {
                let state = GoldTableState { schema, ..GoldTableState::default() };
                catalog.gold.insert(table.table.clone(), state);
            }
            Ok(None) => checked.notes.push(format!(
                "{}: it reads a table that does not declare every column's type, so some of its SQL was only parsed",
                table.file
            )),
            Err(error) => {
                checked.problems.push(error.to_string());
                failed.insert(Layer::Gold.table(&table.table));
            }
        }
    }
    failed
}

struct TablePlanner<'a> {
    catalog: &'a Catalog<'a>,
    table: &'a GoldTable,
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
        let mut inputs_are_known = true;
        for name in query.tables().iter().filter(|name| name.contains('.')) {
            inputs_are_known &= matches!(catalog.resolve(name).await?, Resolved::Known(_));
        }
        let session = catalog.cx.session()?;
        session.check_syntax(&query)?;
        let result = match this {
            This::Absent if inputs_are_known => catalog.plan(&query, None).await?,
            This::Known(this) if inputs_are_known => catalog.plan(&query, Some(this)).await?,
            _ => None,
        };
        if let Some(result) = &result {
            let forecast = Forecast::of(result, &session.check_runnable(result).await?)?;
            self.refreshes.push(PlannedRefresh {
                table: self.table.table.clone(),
                step: name.to_owned(),
                way: RefreshWay::of(forecast.has_maintained_part, forecast.obstacle.is_some()),
                reason: forecast.obstacle,
            });
        }
        Ok(result)
    }
}
