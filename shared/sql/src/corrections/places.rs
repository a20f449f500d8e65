//! Refuses to show a number whose places PostgreSQL would vary by row.
//!
//! ```text
//! before  'R$ ' || coalesce(price, 0) gives 'R$ 0.00', where PostgreSQL gives 'R$ 0'
//! after   refused: write 'R$ ' || round(coalesce(price, 0), 2)
//! ```

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use ticklake_pg::typed::Typing;
use ticklake_pg::typed::call::{Call, Shown};
use ticklake_pg::typed::convert::PLACES_VARY;

use super::definitions;
use crate::Result;

pub(super) fn check(plan: LogicalPlan, _: &Typing) -> Result<LogicalPlan> {
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|part| match Call::of_expr(part) {
                Some((call, [number])) if call.shows_places && vary(number, node) => {
                    Err(call.site().fault(PLACES_VARY))
                }
                _ => Ok(TreeNodeRecursion::Continue),
            })
        })
    })?;
    Ok(plan)
}

/// `number` is one of the expressions of `node`, or a part of one.
fn vary(number: &Expr, node: &LogicalPlan) -> bool {
    let any = |parts: &[Expr]| parts.iter().any(|part| vary(part, node));
    if let Some((call, arguments)) = Call::of_expr(number) {
        return match &call.shown {
            Shown::Implicit => call.pads_places || any(arguments),
            Shown::Operator(_) | Shown::Negation => any(arguments),
            Shown::Function(name) => name == "abs" && any(arguments),
            _ => false,
        };
    }
    match number {
        Expr::Alias(alias) => vary(&alias.expr, node),
        Expr::Column(column) => definitions::any_of_column(column, node, vary),
        Expr::Case(case) => {
            let mut results =
                case.when_then_expr.iter().map(|(_, result)| result).chain(&case.else_expr);
            results.any(|result| vary(result, node))
        }
        Expr::ScalarFunction(call) if call.name() == "nullif" => any(&call.args[..1]),
        Expr::ScalarFunction(call) => any(&call.args),
        Expr::AggregateFunction(call) => call.func.name() != "count" && any(&call.params.args),
        Expr::WindowFunction(call) => call.fun.name() != "count" && any(&call.params.args),
        Expr::ScalarSubquery(inner) => definitions::any_of_output(0, &inner.subquery, vary),
        _ => false,
    }
}
