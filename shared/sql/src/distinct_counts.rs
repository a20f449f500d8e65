//! Counts each group's distinct texts by grouping twice.
//!
//! ```text
//! written  Aggregate by guest: count(DISTINCT hotel), count(*), max(day)
//! run      Aggregate by guest: count(hotel), sum(n), max(last)
//!            Aggregate by guest, hotel: count(*) AS n, max(day) AS last
//! ```
//!
//! DataFusion gives each group a hash table of its own, of several kilobytes. It groups twice by
//! itself only where there is no other count.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::min_max::{max, min};
use datafusion::functions_aggregate::sum::sum;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, ident};

use crate::Result;
use crate::plans::conformed;

const COUNTED: &str = "counted text";

pub(crate) fn group_twice(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Aggregate(aggregate) = &node else { return Ok(Transformed::no(node)) };
        Ok(in_two(aggregate)?.map_or(Transformed::no(node), Transformed::yes))
    });
    Ok(rewritten?.data)
}

/// `None` unless one text is counted, and every other aggregate can be made of its own parts.
fn in_two(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    if matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)]) {
        return Ok(None);
    }
    let mut counted: Option<Expr> = None;
    let mut parts = Vec::new();
    let mut totals = Vec::new();
    for (at, expr) in aggregate.aggr_expr.iter().enumerate() {
        let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else {
            return Ok(None);
        };
        let part = format!("part {at}");
        let total = match (call.func.name(), call.params.distinct, &call.params.args[..]) {
            ("count", true, [value]) if call.params.filter.is_none() => {
                if counted.get_or_insert(value.clone()) != value {
                    return Ok(None);
                }
                count(ident(COUNTED))
            }
            ("count" | "sum", false, _) => sum(ident(&part)),
            ("min", false, _) => min(ident(&part)),
            ("max", false, _) => max(ident(&part)),
            _ => return Ok(None),
        };
        totals.push(total.alias(format!("total {at}")));
        if !call.params.distinct {
            parts.push(Expr::AggregateFunction(call).alias(part));
        }
    }
    let is_text =
        |value: &Expr| matches!(value.get_type(aggregate.input.schema()), Ok(DataType::Utf8));
    let Some(counted) = counted.filter(is_text) else { return Ok(None) };

    let names: Vec<_> = (0..aggregate.group_expr.len()).map(|at| format!("key {at}")).collect();
    let keys = aggregate
        .group_expr
        .iter()
        .zip(&names)
        .map(|(key, name)| key.clone().unalias().alias(name));
    let keys = keys.chain([counted.alias(COUNTED)]).collect();
    let inner = LogicalPlan::Aggregate(Aggregate::try_new(aggregate.input.clone(), keys, parts)?);
    let outer = Aggregate::try_new(Arc::new(inner), names.iter().map(ident).collect(), totals)?;
    // A sum of sums has more digits than the operators above expect.
    conformed(&LogicalPlan::Aggregate(outer), &aggregate.schema).map(Some)
}
