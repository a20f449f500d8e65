//! Small steps that rewritten plans are built from.

use datafusion::common::tree_node::{Transformed, TreeNode};
use std::sync::Arc;

use datafusion::common::{Column, DFSchemaRef};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection};

use crate::Result;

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

pub fn project(plan: &LogicalPlan, columns: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(columns, Arc::new(plan.clone())).map(LogicalPlan::Projection)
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
