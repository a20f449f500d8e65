//! Tests `IN` and `EXISTS` on the one table that they read, before that is joined to a larger one.
//!
//! ```text
//! written  (orders JOIN lines) where the order is among the large ones
//! run      (orders where the order is among the large ones) JOIN lines
//! ```

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan};

use super::estimate;
use super::graph::inner_join;
use crate::Result;
use crate::corrections::may_fail;
use crate::plans::{all_columns, project, with_inputs};

pub(super) fn before_inner_join(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(semi @ Join { join_type: JoinType::LeftSemi, .. }) = &node else {
        return Ok(Transformed::no(node));
    };
    // The inner join may keep from a condition the rows on which it would fail.
    let can_fail = semi.on.iter().map(|(own, _)| own).chain(&semi.filter).any(may_fail);
    let Some(inner) = inner_join(&semi.left).filter(|_| !can_fail) else {
        return Ok(Transformed::no(node));
    };
    let mut sides = [inner.left.clone(), inner.right.clone()];
    let is_better = |side: &LogicalPlan| {
        reads_only(semi, side) && estimate::rows(side) <= estimate::rows(&semi.left)
    };
    let Some(side) = sides.iter_mut().find(|side| is_better(side)) else {
        return Ok(Transformed::no(node));
    };
    let tested = Join { left: side.clone(), schema: side.schema().clone(), ..semi.clone() };
    *side = LogicalPlan::Join(tested).into();
    let sides = sides.map(|side| side.as_ref().clone());
    let joined = with_inputs(&LogicalPlan::Join(inner.clone()), sides)?;
    project(&joined, all_columns(&node)).map(Transformed::yes)
}

/// Whether `side` has every column that `semi` reads of its own rows, and none that it could be
/// confused about.
fn reads_only(semi: &Join, side: &LogicalPlan) -> bool {
    let in_keys = semi.on.iter().flat_map(|(own, _)| own.column_refs());
    let in_filter = semi.filter.iter().flat_map(Expr::column_refs);
    let in_filter = in_filter.filter(|column| !semi.right.schema().is_column_from_schema(column));
    in_keys.chain(in_filter).all(|column| side.schema().is_column_from_schema(column))
        && (semi.filter.is_none() || side.schema().join(semi.right.schema()).is_ok())
}
