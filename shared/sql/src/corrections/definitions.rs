//! Follows a column down a plan, to the expressions that compute it.

use datafusion::common::Column;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

/// Is asked about an expression of a node, or a part of one.
pub(super) type Test = fn(&Expr, &LogicalPlan) -> bool;

/// Whether `test` holds for anything that computes `column`, which `node` reads.
pub(super) fn any_of_column(column: &Column, node: &LogicalPlan, test: Test) -> bool {
    node.inputs().iter().any(|input| {
        let at = input.schema().maybe_index_of_column(column);
        at.is_some_and(|at| any_of_output(at, input, test))
    })
}

/// The same, for the column that `plan` gives at a position.
pub(super) fn any_of_output(at: usize, plan: &LogicalPlan, test: Test) -> bool {
    let column = Column::from(plan.schema().qualified_field(at));
    let is_named = |expr: &&Expr| expr.qualified_name().1 == column.name;
    match plan {
        LogicalPlan::Projection(projection) => test(&projection.expr[at], plan),
        LogicalPlan::Distinct(Distinct::On(on)) => test(&on.select_expr[at], plan),
        LogicalPlan::Values(values) => values.values.iter().any(|row| test(&row[at], plan)),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            plan.inputs().iter().any(|input| any_of_output(at, input, test))
        }
        _ if plan.inputs().iter().any(|input| input.schema().has_column(&column)) => {
            any_of_column(&column, plan, test)
        }
        _ => plan.expressions().iter().find(is_named).is_some_and(|expr| test(expr, plan)),
    }
}
