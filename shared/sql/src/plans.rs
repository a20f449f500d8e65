//! Small steps that rewritten plans are built from.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, DFSchemaRef};
use datafusion::logical_expr::{Expr, ExprSchemable, Filter, LogicalPlan, Projection, cast};

use crate::Result;

/// From so many on, it pays to keep DataFusion from searching them.
pub(crate) const MANY_COLUMNS: usize = 64;

/// A column of ours, under whatever alias the plan has put it.
pub fn named(plan: &LogicalPlan, name: &str) -> Result<Expr> {
    Ok(Expr::Column(plan.schema().qualified_field_with_unqualified_name(name)?.into()))
}

pub fn all_columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// `values` under the names of `schema`.
pub fn renamed(values: Vec<Expr>, schema: &DFSchemaRef) -> Vec<Expr> {
    let rename = |(value, name): (Expr, Column)| match value {
        Expr::Column(column) if column == name => Expr::Column(column),
        other => other.unalias().alias_qualified(name.relation, name.name),
    };
    values.into_iter().zip(schema.columns()).map(rename).collect()
}

/// The columns of `plan` with the types and the names of `schema`.
pub(crate) fn conformed(plan: &LogicalPlan, schema: &DFSchemaRef) -> Result<LogicalPlan> {
    let mut values = all_columns(plan);
    for (at, wanted) in schema.fields().iter().enumerate() {
        if plan.schema().field(at).data_type() != wanted.data_type() {
            values[at] = cast(values[at].clone(), wanted.data_type().clone());
        }
    }
    project(plan, renamed(values, schema))
}

pub fn project(plan: &LogicalPlan, columns: Vec<Expr>) -> Result<LogicalPlan> {
    let input = Arc::new(plan.clone());
    if columns.len() < MANY_COLUMNS || !plan.schema().functional_dependencies().is_empty() {
        return Projection::try_new(columns, input).map(LogicalPlan::Projection);
    }
    let schema = Arc::new(schema_of_many(plan.schema(), &columns)?);
    Projection::try_new_with_schema(columns, input, schema).map(LogicalPlan::Projection)
}

/// DataFusion would search all of `input` for each column that is passed on.
fn schema_of_many(input: &DFSchema, columns: &[Expr]) -> Result<DFSchema> {
    let known: HashMap<_, _> = input.columns().into_iter().zip(input.fields()).collect();
    let field = |expr: &Expr| {
        let value = match expr {
            Expr::Alias(alias) if alias.metadata.is_none() => &alias.expr,
            other => other,
        };
        let Some(field) = value.try_as_col().and_then(|column| known.get(column)) else {
            return expr.to_field(input);
        };
        let (table, name) = expr.qualified_name();
        Ok((table, Arc::new(field.as_ref().clone().with_name(name))))
    };
    let fields = columns.iter().map(field).collect::<Result<_>>()?;
    DFSchema::new_with_metadata(fields, input.metadata().clone())
}

pub fn filter(plan: &LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
    Filter::try_new(condition, Arc::new(plan.clone())).map(LogicalPlan::Filter)
}

/// The operator `node` on other inputs, which have the columns of its own.
pub fn with_inputs(
    node: &LogicalPlan,
    inputs: impl IntoIterator<Item = LogicalPlan>,
) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter();
    let replaced =
        node.clone().map_children(|own| Ok(Transformed::yes(inputs.next().unwrap_or(own))));
    Ok(replaced?.data)
}
