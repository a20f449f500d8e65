//! Groups by views, where a text is a key and comes straight from a table.
//!
//! ```text
//! written  Aggregate by mode      run  Projection CAST(mode AS text) AS mode
//!            Filter day > 20              Aggregate by mode
//!              Scan mode text               Filter day > 20
//!                                             Scan mode view
//! ```
//!
//! A text is then copied once for its group, and not for each row.

use std::collections::HashSet;

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::scan_of_views;
use crate::Result;
use crate::plans::{all_columns, conformed, with_inputs};

pub(crate) fn in_group_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Aggregate(own) = &node else { return Ok(Transformed::no(node)) };
        let keys = only_passed_on(own.group_expr.iter(), own.aggr_expr.iter());
        match over_views(&node, &keys)? {
            Some(grouped) => conformed(&grouped, node.schema()).map(Transformed::yes),
            None => Ok(Transformed::no(node)),
        }
    });
    Ok(rewritten?.data)
}

/// `node` on an input in which some of `columns` are views. `None` if none of them can be.
fn over_views(node: &LogicalPlan, columns: &HashSet<String>) -> Result<Option<LogicalPlan>> {
    if columns.is_empty() {
        return Ok(None);
    }
    let Some(input) = with_views(node.inputs()[0], columns)? else { return Ok(None) };
    with_inputs(node, [input])?.recompute_schema().map(Some)
}

fn with_views(node: &LogicalPlan, columns: &HashSet<String>) -> Result<Option<LogicalPlan>> {
    let (values, condition) = match node {
        LogicalPlan::TableScan(scan) => {
            let views = scan_of_views(scan, |_, name| columns.contains(name))?;
            return Ok(views.map(|(scan, _)| scan));
        }
        LogicalPlan::Projection(own) => (own.expr.clone(), None),
        LogicalPlan::Filter(own) => (all_columns(&own.input), Some(&own.predicate)),
        LogicalPlan::SubqueryAlias(own) => (all_columns(&own.input), None),
        _ => return Ok(None),
    };
    let (mut wanted, mut others) = (Vec::new(), Vec::from_iter(condition));
    for (value, field) in values.iter().zip(node.schema().fields()) {
        if columns.contains(field.name()) {
            wanted.push(value);
        } else {
            others.push(value);
        }
    }
    over_views(node, &only_passed_on(wanted.into_iter(), others.into_iter()))
}

/// The columns that are among `values` as they are, and that nothing else reads.
fn only_passed_on<'e>(
    values: impl Iterator<Item = &'e Expr>,
    others: impl Iterator<Item = &'e Expr>,
) -> HashSet<String> {
    let (plain, computed): (Vec<_>, Vec<_>) = values.partition(|value| is_column(value));
    let names_in =
        |expr: &Expr| Vec::from_iter(expr.column_refs().iter().map(|it| it.name.clone()));
    let used_otherwise: HashSet<_> = others.chain(computed).flat_map(names_in).collect();
    plain.into_iter().flat_map(names_in).filter(|name| !used_otherwise.contains(name)).collect()
}

fn is_column(value: &Expr) -> bool {
    match value {
        Expr::Alias(alias) => is_column(&alias.expr),
        other => matches!(other, Expr::Column(_)),
    }
}
