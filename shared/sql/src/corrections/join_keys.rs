//! Joins in which a null matches a null, and joins on converted keys.
//!
//! ```text
//! before  Join a.k IS NOT DISTINCT FROM b.k     after  Join pack(a.k) = pack(b.k)
//! ```
//!
//! DataFusion has one switch for whether nulls match, for all of a join's keys. When its optimiser
//! adds a plain `=` to such a join, nulls match in that too. A packed value is never null.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};
use ticklake_pg::typed::call::{Call, Shown};
use ticklake_pg::typed::{Operand, Typing};

use crate::Result;
use crate::pack::pack;

pub(super) fn pack_nulls(plan: LogicalPlan, typing: &Typing) -> Result<LogicalPlan> {
    let packed = plan.transform_up_with_subqueries(|node| {
        if !matches!(node, LogicalPlan::Join(_) | LogicalPlan::Filter(_)) {
            return Ok(Transformed::no(node));
        }
        let schema = merge_schema(&node.inputs());
        let side = |value: Expr| {
            let operand = Operand::new(value.clone(), value.get_type(&schema)?);
            // The two zeros are one value.
            Result::<_>::Ok(pack(vec![if operand.data_type.is_floating() {
                typing.key(&operand)
            } else {
                value
            }]))
        };
        let is_key = |value: &Expr| value.any_column_refs() || value.contains_outer();
        node.map_expressions(|condition| {
            condition.transform_up(|part| match part {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::IsNotDistinctFrom, right })
                    if is_key(&left)
                        && is_key(&right)
                        && left.get_type(&schema)? == right.get_type(&schema)? =>
                {
                    Ok(Transformed::yes(side(*left)?.eq(side(*right)?)))
                }
                other => Ok(Transformed::no(other)),
            })
        })
    });
    Ok(packed?.data)
}

/// DataFusion computes a key as a column beside the others, so it cannot have the name of one.
pub(super) fn name_conversions(plan: LogicalPlan) -> Result<LogicalPlan> {
    let named = |part: Expr| match Call::of_expr(&part) {
        Some((call, arguments)) if call.shown == Shown::Implicit => {
            let mut named = call.clone();
            named.shown = Shown::Cast(call.returns.to_string());
            Ok(Transformed::yes(named.at(call.site().clone(), arguments.to_vec())))
        }
        _ => Ok(Transformed::no(part)),
    };
    let renamed = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(_) => node.map_expressions(|key| key.transform_up(named)),
        _ => Ok(Transformed::no(node)),
    });
    Ok(renamed?.data)
}
