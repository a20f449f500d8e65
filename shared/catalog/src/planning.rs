//! Plans SQL over a catalog's tables. A view is planned in the place of its name.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, FieldRef};
use ticklake_context::{Error, Result};
use ticklake_core::TableName;
use ticklake_core::model::table_id::Layer;
use ticklake_definition::{GoldRule, GoldTable};
use ticklake_sql::{Query, Relation};
use ticklake_state::columns;

use crate::gold_plan::{self, THIS};
use crate::{Catalog, Resolved, graph, renames};

/// How many columns of tables that have not arrived are guessed from one query.
const MAX_GUESSES: usize = 200;

/// By the name that SQL has for each.
type Tables = BTreeMap<String, Relation>;

/// Why one try at planning failed.
enum Unplanned {
    /// The planner's own error, which may name a column that a table has yet to bring.
    Sql(ticklake_sql::Error),
    Other(Error),
}

impl From<Error> for Unplanned {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// Even a table without rows can give a query some, so a query that cannot be planned for lack of
/// a table's columns is an error, and is not taken for empty.
pub fn require_plan(planned: Option<Relation>) -> Result<Relation> {
    let reason = "it reads a table whose columns are not known yet; declare that table's schema";
    planned.ok_or_else(|| Error::Data(reason.into()))
}

impl Catalog<'_> {
    /// Plans a query. `this` is what an enrichment reads under that name.
    ///
    /// A table that awaits its columns is given whatever columns the query asks of it, as nulls.
    /// `None` where even that does not make a plan.
    pub async fn plan(&self, query: &Query, this: Option<&Relation>) -> Result<Option<Relation>> {
        self.plan_supposing(query, this, None).await
    }

    /// The same, where each table that awaits its columns also has the column `supposed`.
    pub async fn plan_supposing(
        &self,
        query: &Query,
        this: Option<&Relation>,
        supposed: Option<&str>,
    ) -> Result<Option<Relation>> {
        let plan = |tables: &Tables| self.plan_over(query, tables, this);
        self.with_tables(query.tables(), supposed, plan).await
    }

    /// For lineage, which has a node for each view: the plan scans a view as it does a table.
    pub async fn plan_up_to_views(
        &self,
        query: &Query,
        this: Option<&Relation>,
    ) -> Result<Option<Relation>> {
        let plan = |tables: &Tables| {
            let mut tables = tables.clone();
            for (name, relation) in &mut tables {
                if let Some(view) = graph::view_called(&self.definition, name) {
                    let name = Layer::Gold.table(&view.table).to_string();
                    *relation =
                        Relation::empty(&name, relation.fields()).map_err(Unplanned::Sql)?;
                }
            }
            self.plan_over(query, &tables, this)
        };
        self.with_tables(query.tables(), None, plan).await
    }

    /// The rows that fail one of a table's rules, as they are stored.
    pub async fn plan_rule(&self, table: &GoldTable, rule: &GoldRule) -> Result<Option<Relation>> {
        let query = gold_plan::parse(&rule.failing_rows)?;
        let own_name = Layer::Gold.table(&table.table).to_string();
        let plan = |tables: &Tables| self.plan_over(&query, tables, tables.get(&own_name));
        let planned = self.with_tables(graph::names_in_rule(table, rule), None, plan).await?;
        planned.map(|rows| gold_plan::as_storable(&rows, &self.definition.session_zone)).transpose()
    }

    /// The rows of any table or view.
    pub async fn plan_table(&self, name: &str) -> Result<Option<Relation>> {
        self.with_tables(vec![name.to_owned()], None, |tables| {
            tables.get(name).cloned().ok_or_else(|| self.unknown_table(name).into())
        })
        .await
    }

    /// A gold table as one plan over what it reads, which uses none of its own stored rows.
    pub async fn plan_whole(&self, table: &GoldTable) -> Result<Relation> {
        let zone = &self.definition.session_zone;
        let mut sources = Vec::new();
        for source in &table.sources {
            let result = require_plan(self.plan(&gold_plan::parse(&source.sql)?, None).await?)?;
            sources.push(gold_plan::with_origem(table, source, &result, zone)?);
        }
        self.plan_assembly(table, &sources).await
    }

    /// What a table's mappings, enrichments and casts make of its `sources`' rows.
    pub async fn plan_assembly(&self, table: &GoldTable, sources: &[Relation]) -> Result<Relation> {
        let zone = &self.definition.session_zone;
        let united = gold_plan::unite(&gold_plan::align(sources, zone)?)?;
        let mut this = gold_plan::with_mappings(&table.lookups, &united)?;
        for enrichment in &table.enrichments {
            let query = gold_plan::parse(&enrichment.sql)?;
            let result = require_plan(self.plan(&query, Some(&this)).await?)?;
            this = result.select(result.columns())?;
        }
        gold_plan::as_declared(table, &this, zone)
    }

    /// A gold table or view as one plan down to silver, or to the tables that are given. Each stored
    /// table on the way is given as its own plan from then on.
    pub async fn plan_from_silver(&mut self, name: &TableName) -> Result<Relation> {
        let definition = self.definition.clone();
        let in_sql = |name: &TableName| Layer::Gold.table(name).to_string();
        let inputs = |table: &GoldTable| {
            if self.given.contains_key(&in_sql(&table.table)) {
                return Default::default();
            }
            let names = self.names_behind(graph::names_in(table.all_sql()));
            let ids = names.into_iter().filter_map(|name| self.table_id(&name));
            ids.filter(|id| id.layer == Layer::Gold)
                .map(|id| definition.current(&id).name)
                .collect()
        };
        let needed = graph::upstream_of(&definition, name, inputs);
        for table in graph::in_dependency_order(&definition)? {
            let name = in_sql(&table.table);
            if needed.contains(&table.table) && !table.is_view && !self.given.contains_key(&name) {
                let rows = self.plan_whole(table).await?;
                self.given.insert(name, rows);
            }
        }
        require_plan(self.plan_table(&in_sql(name)).await?)
    }

    /// Calls `plan` with the tables and views of `names`, and again after each guess at a column.
    async fn with_tables(
        &self,
        names: Vec<String>,
        supposed: Option<&str>,
        plan: impl Fn(&Tables) -> Result<Relation, Unplanned>,
    ) -> Result<Option<Relation>> {
        let mut tables = Tables::new();
        let mut views = Vec::new();
        let mut guessed = BTreeMap::new();
        for name in self.names_behind(names).into_iter().filter(|name| name.contains('.')) {
            if let Some(view) = self.view_to_plan(&name) {
                views.push((name, view));
                continue;
            }
            match self.resolve_table(&name).await? {
                Resolved::Known(relation) => {
                    tables.insert(name, relation);
                }
                Resolved::AwaitingColumns(mut fields) => {
                    fields.extend(supposed.map(|column| columns::field(column, DataType::Null)));
                    guessed.insert(name, fields);
                }
            }
        }

        // The planner names one missing column at a time, so each is supplied and it is asked again.
        for _ in 0..MAX_GUESSES {
            for (name, fields) in &guessed {
                tables.insert(name.clone(), Relation::empty(name, fields.clone())?);
            }
            let error = match self.add_views(&views, &mut tables).and_then(|()| plan(&tables)) {
                Ok(relation) => return Ok(Some(relation)),
                Err(Unplanned::Sql(error)) if guessed.is_empty() => return Err(error.into()),
                Err(Unplanned::Sql(error)) => error,
                Err(Unplanned::Other(error)) => return Err(error),
            };
            let Some(missing) = ticklake_sql::unknown_column(&error) else { break };
            let lacks_it =
                |fields: &&mut Vec<FieldRef>| columns::position(fields, missing).is_none();
            let Some(fields) = guessed.values_mut().find(lacks_it) else { break };
            fields.push(columns::field(missing, DataType::Null));
        }
        Ok(None)
    }

    /// Each of `views` comes after those that it reads.
    fn add_views(
        &self,
        views: &[(String, &GoldTable)],
        tables: &mut Tables,
    ) -> Result<(), Unplanned> {
        for (name, view) in views {
            for sql in view.all_sql() {
                let result = self.plan_over(&gold_plan::parse(sql)?, tables, None)?;
                let declared = gold_plan::as_declared(view, &result, &self.definition.session_zone);
                tables.insert(name.clone(), declared.map_err(|error| error.in_sql(sql))?);
            }
        }
        Ok(())
    }

    fn plan_over(
        &self,
        query: &Query,
        tables: &Tables,
        this: Option<&Relation>,
    ) -> Result<Relation, Unplanned> {
        let named = query.tables().into_iter();
        let mut own: Tables =
            named.filter_map(|name| Some((name.clone(), tables.get(&name)?.clone()))).collect();
        own.extend(this.map(|this| (THIS.to_owned(), this.clone())));
        let session = self.cx.session()?;
        let mut tries = 0;
        loop {
            let error = match session.plan(query, &own, &self.definition.session_zone) {
                Ok(relation) => return Ok(relation),
                Err(error) => error,
            };
            tries += 1;
            if tries == MAX_GUESSES
                || !renames::supply_missing_name(&self.definition, query, &error, &mut own)?
            {
                return Err(Unplanned::Sql(error));
            }
        }
    }
}
