//! A plan whose columns have folded names, with the spelling that each is to be shown under.

use crate::pack::row_hash;
use crate::plans::{all_columns, project};
use datafusion::common::Column;
use datafusion::functions_aggregate::sum::sum;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::plan_err;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Union};
use object_store::path::Path;
use ticklake_definition::names::folded;
use ticklake_tables::DataFile;

use crate::Result;
use crate::files::Files;

/// Comes between the name of a column and its position, where another column has that name too.
/// No folded name has a space.
pub(crate) const REPEAT: &str = " again at ";

#[derive(Clone, Debug)]
pub struct Relation {
    pub(crate) plan: LogicalPlan,
    pub(crate) names: Vec<String>,
    /// A query's plan in the terms of its SQL. It is for reading, and cannot be run.
    pub(crate) written: Option<Arc<LogicalPlan>>,
}

impl Relation {
    pub(crate) fn new(plan: LogicalPlan, names: Vec<String>) -> Self {
        Self { plan, names, written: None }
    }

    /// Its columns are spelled as the plan has them.
    pub fn of_plan(plan: LogicalPlan) -> Self {
        let names = plan.schema().field_names();
        Self::new(plan, names)
    }

    pub fn plan(&self) -> &LogicalPlan {
        &self.plan
    }

    /// The plan that is nearest to the SQL: without the conversions and joins that planning adds.
    pub fn as_written(&self) -> &LogicalPlan {
        self.written.as_deref().unwrap_or(&self.plan)
    }

    /// Parquet files in a folder of the session's store. A file that lacks a column reads as null.
    pub fn of_files(
        name: &str,
        schema: SchemaRef,
        folder: &Path,
        files: &[DataFile],
    ) -> Result<Self> {
        Self::of(name, Arc::new(Files::new(schema, folder, files)))
    }

    pub fn of_batch(name: &str, batch: RecordBatch) -> Result<Self> {
        Self::of(name, Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
    }

    pub fn empty(name: &str, fields: impl Into<Fields>) -> Result<Self> {
        Self::of_batch(name, RecordBatch::new_empty(Arc::new(Schema::new(fields))))
    }

    pub fn of(name: &str, provider: Arc<dyn TableProvider>) -> Result<Self> {
        let names = provider.schema().fields().iter().map(|field| field.name().clone()).collect();
        let name = datafusion::common::TableReference::bare(name);
        let scan = Self {
            plan: LogicalPlanBuilder::scan(name, provider_as_source(provider), None)?.build()?,
            names,
            written: None,
        };
        scan.select(scan.columns())
    }

    /// The columns as they are spelled, all nullable.
    pub fn fields(&self) -> Fields {
        let fields = self.names.iter().zip(self.plan.schema().fields());
        fields.map(|(name, field)| Field::new(name, field.data_type().clone(), true)).collect()
    }

    pub(crate) fn folded_names(&self) -> Vec<String> {
        self.plan.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    /// Each column's name, and an expression that reads it.
    pub fn columns(&self) -> Vec<(String, Expr)> {
        self.names
            .iter()
            .cloned()
            .zip(self.plan.schema().columns().into_iter().map(Expr::Column))
            .collect()
    }

    /// The column of this name, in any letter case.
    pub fn column(&self, name: &str) -> Option<Expr> {
        let wanted = folded(name);
        let at = self.names.iter().position(|known| folded(known) == wanted)?;
        Some(Expr::Column(self.plan.schema().qualified_field(at).into()))
    }

    /// Every column, by its folded name.
    pub fn columns_by_name(&self) -> HashMap<String, Expr> {
        self.columns().into_iter().rev().map(|(name, column)| (folded(&name), column)).collect()
    }

    pub fn select(&self, columns: Vec<(String, Expr)>) -> Result<Self> {
        let mut seen = HashSet::new();
        if let Some((name, _)) = columns.iter().find(|(name, _)| !seen.insert(folded(name))) {
            return plan_err!("two columns are called {name}: rename one with AS");
        }
        // DataFusion takes the square of the columns to plan a projection, even one that does nothing.
        let wanted = columns.iter().map(|(name, _)| Column::new_unqualified(folded(name)));
        let is_as_it_is = matches!(self.plan, LogicalPlan::Projection(_))
            && wanted.eq(self.plan.schema().columns())
            && columns.iter().map(|(_, expr)| expr).eq(&all_columns(&self.plan));
        let exprs = columns.iter().map(|(name, expr)| expr.clone().alias(folded(name)));
        let plan = if is_as_it_is { self.plan.clone() } else { self.project(exprs.collect())? };
        Ok(Self::new(plan, columns.into_iter().map(|(name, _)| name).collect()))
    }

    /// DataFusion's builder walks the whole plan for each column that it is to find the table of.
    fn project(&self, exprs: Vec<Expr>) -> Result<LogicalPlan> {
        let own: HashSet<_> = self.plan.schema().columns().into_iter().collect();
        if exprs.iter().flat_map(Expr::column_refs).all(|column| own.contains(column)) {
            return project(&self.plan, exprs);
        }
        self.builder().project(exprs)?.build()
    }

    /// Adds a column, or replaces the one of that name where it stands.
    pub fn with_column(&self, name: &str, value: Expr) -> Result<Self> {
        let mut columns = self.columns();
        match columns.iter_mut().find(|(known, _)| folded(known) == folded(name)) {
            Some((_, known)) => *known = value,
            None => columns.push((name.to_owned(), value)),
        }
        self.select(columns)
    }

    pub fn filter(&self, condition: Expr) -> Result<Self> {
        Ok(Self::new(self.builder().filter(condition)?.build()?, self.names.clone()))
    }

    /// The rows of both, which have the same columns.
    pub fn union(&self, other: &Self) -> Result<Self> {
        Ok(Self::new(self.builder().union(other.plan.clone())?.build()?, self.names.clone()))
    }

    /// The rows of all, which have the same columns, in a plan no deeper for their number.
    pub fn union_of(mut all: Vec<Self>) -> Result<Self> {
        match all.len() {
            0 => plan_err!("a union needs a table"),
            1 => Ok(all.remove(0)),
            _ => {
                let names = all[0].names.clone();
                let plans = all.into_iter().map(|relation| Arc::new(relation.plan)).collect();
                Ok(Self::new(LogicalPlan::Union(Union::try_new(plans)?), names))
            }
        }
    }

    /// A row for each value of `keys`, which are columns, followed by its number of rows.
    pub fn count_by(&self, keys: Vec<Expr>) -> Result<Self> {
        let plan = self
            .builder()
            .aggregate(keys, [datafusion::functions_aggregate::count::count_all()])?
            .build()?;
        Ok(Self::of_plan(plan))
    }

    /// One value, which is the same for the same `values` in any order of rows.
    pub fn digest(&self, values: Vec<Expr>) -> Result<Self> {
        let total = sum(row_hash(values)).alias("digest");
        Ok(Self::of_plan(self.builder().aggregate(Vec::<Expr>::new(), [total])?.build()?))
    }

    fn builder(&self) -> LogicalPlanBuilder {
        LogicalPlanBuilder::from(self.plan.clone())
    }
}
