//! Keeps totals as they were written: a filter stays above a grand total, and a sum is taken once.
//!
//! ```text
//! before  Filter 'b' = 'a'           after  Filter 'b' = 'a'
//!           Aggregate count(*)                Limit 1
//!                                               Aggregate count(*)
//! ```
//!
//! DataFusion moves a filter that names no column, as in a branch of a union, below an aggregate,
//! whose total then comes out although it was filtered away. No filter passes a limit, so each such
//! aggregate gets one that cuts nothing.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit};
use ticklake_pg::typed::Typing;

use crate::Result;

/// A limit that cuts nothing, and that an offset can still be added to.
pub(super) const ALL_ROWS: usize = usize::MAX >> 2;

/// Beside `count(DISTINCT x)`, DataFusion would add up a sum for each `x`. A sum of those sums has
/// ten more digits than the operators above expect. It leaves an aggregate with a filter alone.
pub(super) fn sum_once(plan: LogicalPlan, _: &Typing) -> Result<LogicalPlan> {
    let filtered = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Aggregate(aggregate) = &node else { return Ok(Transformed::no(node)) };
        let is_distinct =
            |expr: &Expr| matches!(expr, Expr::AggregateFunction(call) if call.params.distinct);
        if !aggregate.aggr_expr.iter().any(is_distinct) {
            return Ok(Transformed::no(node));
        }
        let input = aggregate.input.clone();
        node.map_expressions(|expr| match &expr {
            Expr::AggregateFunction(call)
                if call.func.name() == "sum"
                    && call.params.filter.is_none()
                    && expr.get_type(input.schema())?.is_decimal() =>
            {
                let mut call = call.clone();
                call.params.filter = Some(Box::new(lit(true)));
                Ok(Transformed::yes(
                    Expr::AggregateFunction(call).alias(expr.schema_name().to_string()),
                ))
            }
            _ => Ok(Transformed::no(expr)),
        })
    });
    Ok(filtered?.data)
}

pub(super) fn fence(plan: LogicalPlan, _: &Typing) -> Result<LogicalPlan> {
    let fenced = plan.transform_up_with_subqueries(|node| match &node {
        LogicalPlan::Aggregate(aggregate)
            if matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)])
                && node.all_out_ref_exprs().is_empty() =>
        {
            let all = if aggregate.group_expr.is_empty() { 1 } else { ALL_ROWS };
            LogicalPlanBuilder::from(node).limit(0, Some(all))?.build().map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    });
    Ok(fenced?.data)
}
