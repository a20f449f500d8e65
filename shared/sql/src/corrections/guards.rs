//! Lets one condition protect the next from the rows on which it would fail.
//!
//! ```text
//! before  Filter nights <> 0 AND price / nights > 100
//! after   Filter nights <> 0 AND CASE WHEN (nights <> 0) IS NOT TRUE THEN false ELSE price / nights > 100 END
//! ```
//!
//! DataFusion computes both sides of `AND` and `OR` for a whole batch of rows.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_binary_owned, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Case, Expr, LogicalPlan, Operator, binary_expr, lit, when,
};
use ticklake_pg::typed::Typing;
use ticklake_pg::typed::call::{Call, Shown};

use crate::Result;

/// `sum(a / b) FILTER (WHERE b <> 0)` divides only where the filter holds. This comes before the
/// optimiser, which may compute an argument that two aggregates share ahead of both.
pub(super) fn in_aggregates(plan: LogicalPlan, _: &Typing) -> Result<LogicalPlan> {
    let guard = |mut part: Expr| {
        let (arguments, filter) = match &mut part {
            // With DISTINCT, it must be ordered by its very argument.
            Expr::AggregateFunction(call)
                if call.params.distinct && !call.params.order_by.is_empty() =>
            {
                return Ok(Transformed::no(part));
            }
            Expr::AggregateFunction(call) => (&mut call.params.args, &call.params.filter),
            Expr::WindowFunction(call) => (&mut call.params.args, &call.params.filter),
            _ => return Ok(Transformed::no(part)),
        };
        let Some(filter) = filter else { return Ok(Transformed::no(part)) };
        let is_computed = |argument: &&mut Expr| {
            let is_written = |part: &Expr| {
                Call::of_expr(part).is_some_and(|(call, _)| call.shown != Shown::Implicit)
            };
            may_fail(argument) || argument.exists(|part| Ok(is_written(part))).unwrap_or(true)
        };
        for argument in arguments.iter_mut().filter(is_computed) {
            *argument = when(filter.as_ref().clone(), argument.clone()).end()?;
        }
        Ok(Transformed::yes(part))
    };
    let guarded = plan.transform_up_with_subqueries(|node| {
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(guard)?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(guarded?.data)
}

pub(super) fn in_order(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guarded = plan.transform_up_with_subqueries(|node| {
        let names = NamePreserver::new(&node);
        let is_filter = matches!(node, LogicalPlan::Filter(_));
        node.map_expressions(|expr| {
            if !may_fail(&expr) || matches!(expr, Expr::GroupingSet(_)) {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            Ok(Transformed::yes(name.restore(if is_filter { filter(expr)? } else { value(expr)? })))
        })
    });
    Ok(guarded?.data)
}

pub(crate) fn may_fail(expr: &Expr) -> bool {
    let needs_guard =
        |part: &Expr| Ok(Call::of_expr(part).is_some_and(|(call, _)| call.needs_guard));
    expr.exists(needs_guard).unwrap_or(true)
}

/// Filters have been merged in any order, so the conditions that cannot fail go first. They also
/// stay outside, where they can skip files.
fn filter(predicate: Expr) -> Result<Expr> {
    let (risky, safe): (Vec<_>, Vec<_>) =
        split_conjunction_owned(predicate).into_iter().partition(may_fail);
    let safe = conjunction(safe);
    let mut tests = safe
        .iter()
        .cloned()
        .map(Ok)
        .chain(risky.into_iter().map(value))
        .collect::<Result<Vec<_>>>()?;
    let last = tests.pop().unwrap_or(lit(true));
    let guarded = unless(tests.into_iter().map(Expr::is_not_true), false, last);
    Ok(conjunction(safe.into_iter().chain([guarded])).unwrap_or(lit(true)))
}

fn value(expr: Expr) -> Result<Expr> {
    let (operator, settled_by): (_, fn(Expr) -> Expr) = match &expr {
        Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => (Operator::And, Expr::is_false),
        Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => (Operator::Or, Expr::is_true),
        _ => return Ok(expr.map_children(|part| value(part).map(Transformed::yes))?.data),
    };
    let parts =
        split_binary_owned(expr, operator).into_iter().map(value).collect::<Result<Vec<_>>>()?;
    let guards = parts[..parts.iter().rposition(may_fail).unwrap_or(0)].to_vec();
    let whole = parts.into_iter().reduce(|left, right| binary_expr(left, operator, right));
    let answer = operator == Operator::Or;
    Ok(unless(guards.into_iter().map(settled_by), answer, whole.unwrap_or(lit(!answer))))
}

/// `answer` where one of `tests` holds, and otherwise `rest`. Each sees only the rows that are left.
fn unless(tests: impl Iterator<Item = Expr>, answer: bool, rest: Expr) -> Expr {
    let branches: Vec<_> = tests.map(|test| (Box::new(test), Box::new(lit(answer)))).collect();
    if branches.is_empty() {
        rest
    } else {
        Expr::Case(Case::new(None, branches, Some(Box::new(rest))))
    }
}
