//! Keeps a filter above a grand total.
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
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use crate::Result;
use crate::typed::Typing;

/// A limit that cuts nothing, and that an offset can still be added to.
pub(super) const ALL_ROWS: usize = usize::MAX >> 2;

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
