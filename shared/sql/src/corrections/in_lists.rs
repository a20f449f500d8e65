//! Keeps two `IN` lists of one column from being merged.
//!
//! ```text
//! before  n IN (7, 9) AND n NOT IN (9, NULL)   becomes   n = 7
//! after   fence(n IN (7, 9)) AND fence(n NOT IN (9, NULL))   stays
//! ```
//!
//! DataFusion's optimiser merges them as if there were no nulls, and takes `n = 7 OR n = 9` for such
//! a list too. It does not look through a function, so each is put in one until it has finished.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use ticklake_pg::typed::Typing;
use ticklake_pg::typed::call::{Call, Shown};

use crate::Result;

pub(super) fn fenced(list: Expr, typing: &Typing) -> Expr {
    Call::fence(DataType::Boolean).of(typing, vec![list])
}

/// Whether DataFusion would make a list of `left OR right`.
pub(super) fn is_list(left: &Expr, right: &Expr) -> bool {
    [left, right].iter().all(|side| match side {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            !left.any_column_refs() || !right.any_column_refs()
        }
        _ => false,
    })
}

pub(super) fn unfence(plan: LogicalPlan) -> Result<LogicalPlan> {
    let bare = |part: Expr| match Call::of_expr(&part) {
        Some((call, [list])) if call.shown == Shown::Fence => Ok(Transformed::yes(list.clone())),
        _ => Ok(Transformed::no(part)),
    };
    // Only in a filter does it matter, since there a list can skip files.
    let unfenced = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Filter(_) => node.map_expressions(|expr| expr.transform_up(bare)),
        _ => Ok(Transformed::no(node)),
    });
    Ok(unfenced?.data)
}
