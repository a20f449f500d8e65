//! Why some rows differ from what they were at an earlier moment.
//!
//! Say that shop `a` totals 5, and totalled 12 at tick 1.
//!
//! | Step | Module | Finds |
//! |---|---|---|
//! | 1 | here | The table as one plan over silver, and the silver columns that it reads |
//! | 2 | `silver_change` | The rows whose values in those columns differ: sales 2 and 9 |
//! | 3 | `causes` | That sale 2 was behind the total then or is now, and sale 9 never was |
//! | 4 | `causes` | That the earlier silver, with only sale 2 changed, gives 5: nothing is missing |
//! | 5 | `deploys` | That today's SQL gives 12 over the earlier silver, so no deploy had a part |

mod causes;
mod deploys;
mod silver_change;

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use serde::Serialize;
use ticklake_catalog::{Catalog, gold_plan, graph, require_plan};
use ticklake_context::{Context, Error, Result};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::Renamed;
use ticklake_sql::Relation;
use ticklake_state::columns;

use self::causes::Search;
pub use self::deploys::Deploy;
use self::silver_change::SilverChange;
use super::{Inquiry, Question, Row, names, objects};
use crate::compare::{Comparable, comparable, same_rows};
use crate::moment::Moment;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Difference {
    pub table: String,
    /// The tick or the pin.
    pub since: String,
    pub column: Option<String>,
    pub rows_then: Vec<Row>,
    pub rows: Vec<Row>,
    /// Whether `changes` and `deploys` account for all of the difference.
    pub exact: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub changes: Vec<SourceChange>,
    pub deploys: Vec<Deploy>,
}

/// A silver row that made a difference.
#[derive(Clone, Debug, Serialize)]
pub struct SourceChange {
    pub table: String,
    /// Empty for a table without a key.
    pub key: Row,
    /// `None` for a row that an undo or a deploy took out.
    pub tick_id: Option<String>,
    pub change: ChangeKind,
    pub old: Option<Row>,
    pub new: Option<Row>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Inserted,
    Updated,
    Deleted,
}

impl ChangeKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Inserted => "inserted",
            Self::Updated => "updated",
            Self::Deleted => "deleted",
        }
    }
}

/// `since` is a tick's id or a pin's name.
pub async fn why_since(cx: &Context, question: &Question, since: &str) -> Result<Difference> {
    let then = Moment::called(cx, since).await?;
    let now = Moment::now(cx).await?;
    let inquiry = Inquiry::new(cx, question, now.catalog.definition.as_ref().clone())?;
    let table = inquiry.names[0].to_string();
    let rows_now = inquiry.as_stored(require_plan(now.catalog.plan_table(&table).await?)?)?;
    let fields = rows_now.fields();
    let column = inquiry.column(&fields)?.map(|at| fields[at].name().clone());
    let compared = column.clone().map_or_else(|| inquiry.own_columns(&rows_now), |name| vec![name]);

    let rows_now = inquiry.select(&rows_now).await?;
    let rows_then = match inquiry.table_at(&then).await? {
        Some(rows) => inquiry.select(&rows).await?,
        None => Selected::default(),
    };
    let mut difference = Difference {
        table,
        since: since.to_owned(),
        column,
        rows_then: rows_then.objects(),
        rows: rows_now.objects(),
        exact: true,
        ..Difference::default()
    };
    let [rows_then, rows_now] = [rows_then.values(&compared)?, rows_now.values(&compared)?];
    if !same_rows(rows_then.clone(), rows_now.clone()) {
        let comparison = Comparison { inquiry: &inquiry, then, now, compared, rows_then, rows_now };
        Box::pin(comparison.explain(&mut difference)).await?;
    }
    Ok(difference)
}

/// The rows that meet the condition.
#[derive(Default)]
struct Selected {
    names: Vec<String>,
    batches: Vec<RecordBatch>,
}

impl Selected {
    fn objects(&self) -> Vec<Row> {
        objects(&self.names, &self.batches)
    }

    /// In those of `columns` that it has.
    fn values(&self, columns: &[String]) -> Result<Vec<Comparable>> {
        let position = |name| self.names.iter().position(|own| own == name);
        comparable(&self.batches, &Vec::from_iter(columns.iter().filter_map(position)))
    }
}

impl Inquiry<'_> {
    fn as_stored(&self, rows: Relation) -> Result<Relation> {
        gold_plan::as_storable(&rows, &self.definition.session_zone)
    }

    fn own_columns(&self, rows: &Relation) -> Vec<String> {
        let is_own = |name: &String| self.names[0].layer == Layer::Gold || !columns::is_added(name);
        names(&rows.fields()).into_iter().filter(is_own).collect()
    }

    async fn select(&self, rows: &Relation) -> Result<Selected> {
        Ok(Selected { names: names(&rows.fields()), batches: self.matching(rows).await? })
    }

    /// With the names that its columns have now. `None` where there was no such table.
    async fn table_at(&self, moment: &Moment<'_>) -> Result<Option<Relation>> {
        let catalog = &moment.catalog;
        for name in self.names.iter().map(TableId::to_string) {
            moment.check_kept(vec![name.clone()]).await?;
            let is_view = graph::view_called(&catalog.definition, &name).is_some();
            if is_view || catalog.stored(&name).await?.is_some() {
                let rows = self.as_stored(require_plan(catalog.plan_table(&name).await?)?)?;
                let renames = self.definition.renamed_columns(&self.names[0]);
                let current = |(name, column): (String, _)| {
                    (Renamed::current_of(&renames, &name).cloned().unwrap_or(name), column)
                };
                return Ok(Some(rows.select(rows.columns().into_iter().map(current).collect())?));
            }
        }
        Ok(None)
    }

    /// The table as one plan under today's definition, over these silver tables.
    async fn plan_over(&self, silver: BTreeMap<String, Relation>) -> Result<Relation> {
        let mut catalog =
            Catalog::for_gold(self.cx, self.definition.clone(), BTreeMap::new(), BTreeMap::new());
        catalog.given = silver;
        let id = &self.names[0];
        self.as_stored(match id.layer {
            Layer::Gold => catalog.plan_from_silver(&id.name).await?,
            _ => require_plan(catalog.plan_table(&id.to_string()).await?)?,
        })
    }

    /// The gold tables and views that it is made from, itself included.
    fn upstream(&self) -> Vec<&ticklake_definition::GoldTable> {
        let definition = &self.definition;
        let id = &self.names[0];
        let inputs = |table: &_| graph::tables_read(definition, table, Layer::Gold);
        let names = graph::upstream_of(definition, &id.name, inputs);
        names
            .iter()
            .filter(|_| id.layer == Layer::Gold)
            .map(|name| definition.gold[name].as_ref())
            .collect()
    }

    fn silver_upstream(&self) -> BTreeSet<TableId> {
        let names = graph::names_in(self.upstream().into_iter().flat_map(|table| table.all_sql()));
        let ids =
            names.iter().filter_map(|name| TableId::parse(name)).chain([self.names[0].clone()]);
        ids.filter(|id| matches!(id.layer, Layer::Silver | Layer::Reference))
            .map(|id| self.definition.current(&id))
            .collect()
    }
}

struct Comparison<'a> {
    inquiry: &'a Inquiry<'a>,
    then: Moment<'a>,
    now: Moment<'a>,
    compared: Vec<String>,
    rows_then: Vec<Comparable>,
    rows_now: Vec<Comparable>,
}

impl Comparison<'_> {
    async fn explain(self, difference: &mut Difference) -> Result<()> {
        let inquiry = self.inquiry;
        let mut tables = Vec::new();
        for id in inquiry.silver_upstream() {
            tables.extend(SilverChange::between(&self.then, &self.now, id).await?);
        }
        let mut search = Search { inquiry, compared: &self.compared, tables };
        let read = self.columns_read(&search.plan(SilverChange::now).await?)?;
        for table in &mut search.tables {
            table.find_changed_rows(read.get(&table.id.to_string())).await?;
        }

        let mut doubts = Vec::new();
        let target = search.result_of(SilverChange::now).await?;
        if !same_rows(target.clone(), self.rows_now.clone()) {
            doubts.push("its SQL does not give today's rows from today's silver: the table is behind, or it depends on the clock or on chance");
        }
        // Today's SQL may well fail on a value that silver had then.
        let start = match search.result_of(SilverChange::then).await {
            Err(Error::Data(_)) => None,
            result => Some(result?),
        };
        let data_matters = start.clone().is_none_or(|start| !same_rows(start, target.clone()));
        let sql_matters = start.is_none_or(|start| !same_rows(start, self.rows_then.clone()));
        if data_matters {
            let (causes, is_complete) = search.causes(&target).await?;
            difference.changes = search.describe(&causes).await?;
            if !is_complete {
                doubts.push("too many rows made a difference without being among its sources, and not all were found: ask since a later tick");
            }
        }

        let changed: BTreeSet<_> =
            difference.changes.iter().filter_map(|change| TableId::parse(&change.table)).collect();
        let versions = self.then.definition..=self.now.definition;
        difference.deploys = deploys::find(inquiry, versions, sql_matters, &changed).await?;
        if sql_matters && difference.deploys.is_empty() {
            doubts.push("its SQL does not give the earlier rows from the earlier silver: it depends on the clock or on chance");
        }
        difference.reason = doubts.first().map(|doubt| (*doubt).to_owned());
        difference.exact = doubts.is_empty();
        Ok(())
    }

    /// By table, the columns that the compared ones and the condition depend on.
    fn columns_read(&self, rows: &Relation) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let chosen = rows.filter(self.inquiry.condition(rows)?)?;
        let mut columns = chosen.columns();
        columns.retain(|(name, _)| self.compared.contains(name));
        let plan = self.inquiry.cx.session()?.optimize(&chosen.select(columns)?)?;
        let mut read: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                let names = scan.projected_schema.fields().iter().map(|field| field.name().clone());
                read.entry(scan.table_name.table().to_owned()).or_default().extend(names);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(read)
    }
}
