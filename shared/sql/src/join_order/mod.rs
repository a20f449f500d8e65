//! Chooses the order of inner joins, and the side of each join that is held in memory.
//!
//! ```text
//! written  lines JOIN orders JOIN customers, of whom a filter keeps few
//! run      (customers JOIN orders) JOIN lines, each time with the smaller side on the left
//! ```
//!
//! DataFusion joins in the order of the SQL, and holds the left side.

mod estimate;
mod graph;
mod semi;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::{Join, JoinType, LogicalPlan};

use self::graph::JoinGraph;
use crate::Result;
use crate::plans::{all_columns, project};

pub(crate) fn choose(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = plan.transform_down_with_subqueries(semi::before_inner_join)?.data;
    let ordered = plan.transform_down_with_subqueries(|node| {
        let Some(mut graph) = JoinGraph::of(&node) else { return Ok(Transformed::no(node)) };
        for table in &mut graph.tables {
            *table = choose(table.clone())?;
        }
        Ok(Transformed::new(graph.joined(&node)?, true, TreeNodeRecursion::Jump))
    })?;
    Ok(ordered.data.transform_up_with_subqueries(with_smaller_side_left)?.data)
}

fn with_smaller_side_left(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(join) = &node else { return Ok(Transformed::no(node)) };
    let can_swap =
        !join.null_aware && !matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark);
    if !can_swap || estimate::rows(&join.left) <= estimate::rows(&join.right) {
        return Ok(Transformed::no(node));
    }
    let swapped = Join::try_new(
        join.right.clone(),
        join.left.clone(),
        join.on.iter().map(|(left, right)| (right.clone(), left.clone())).collect(),
        join.filter.clone(),
        join.join_type.swap(),
        join.join_constraint,
        join.null_equality,
        false,
    )?;
    project(&LogicalPlan::Join(swapped), all_columns(&node)).map(Transformed::yes)
}
