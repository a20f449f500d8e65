//! A recursive CTE's columns have the types of its first term, and no later row is cut to fit them.
//!
//! ```text
//! before  SELECT 0.0 AS total UNION ALL SELECT CAST(total + price AS decimal(1,1))
//! after   SELECT 0.0::numeric AS total UNION ALL SELECT total + price
//! ```

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, SetExpr, TableFactor};
use ticklake_pg::syntax;
use ticklake_pg::typed::Typing;
use ticklake_pg::typed::types::{self, Kind};

use crate::Result;
use crate::plans::{all_columns, project, renamed};

/// No folded name has a space, so none of the user's is this.
const FIRST_TERM: &str = "first term";

/// DataFusion knows a recursive CTE by the `UNION` at its top, which [`super::sets`] has just set
/// apart. This puts it back, and sets its first term apart instead.
pub(super) fn restore(cte: &mut ast::Cte) -> Result<()> {
    let is_itself = |name: &ast::ObjectName| match name.0.as_slice() {
        [part] if part.as_ident().is_some_and(|name| name.value == cte.alias.name.value) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    let table = cte.query.body.as_select().and_then(|select| select.from.first());
    let Some(TableFactor::Derived { subquery, alias: None, .. }) =
        table.map(|table| &table.relation)
    else {
        return Ok(());
    };
    if ast::visit_relations(subquery, is_itself).is_continue() {
        return Ok(());
    }
    cte.query.body = subquery.body.clone();
    if let SetExpr::SetOperation { left, .. } = cte.query.body.as_mut() {
        let first = syntax::derived(
            syntax::query(left.as_ref().clone()),
            Some(syntax::alias(FIRST_TERM, &[])),
        );
        **left = SetExpr::Select(syntax::select_all(Some(first))?);
    }
    Ok(())
}

/// Gives the first term's numerics room for any digits and places.
pub(super) fn plan_first_term(
    table: &TableFactor,
    context: &mut dyn RelationPlannerContext,
    typing: &Typing,
) -> Result<Option<LogicalPlan>> {
    let TableFactor::Derived { subquery, alias: Some(alias), .. } = table else { return Ok(None) };
    if alias.name.value != FIRST_TERM {
        return Ok(None);
    }
    let plan = context.plan(syntax::derived(subquery.clone(), None))?;
    let typing = typing.over(plan.schema());
    let widened =
        typing.operands(&all_columns(&plan))?.into_iter().map(|column| match column.kind {
            Kind::Numeric if !types::is_whole(&column.data_type) => {
                typing.convert(&column, &types::QUOTIENT)
            }
            _ => Ok(column.expr),
        });
    project(&plan, renamed(widened.collect::<Result<_>>()?, plan.schema())).map(Some)
}

/// Replaces the casts with which DataFusion fits the recursive term to the first.
pub(super) fn fit_later_rows(plan: LogicalPlan, typing: &Typing) -> Result<LogicalPlan> {
    let fitted = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::RecursiveQuery(mut query) = node else { return Ok(Transformed::no(node)) };
        if let LogicalPlan::Projection(top) = query.recursive_term.as_ref() {
            let typing = typing.over(top.input.schema());
            let columns = top
                .expr
                .iter()
                .map(|column| Ok(column.clone().transform_up(|part| checked(part, &typing))?.data));
            let columns = renamed(columns.collect::<Result<_>>()?, &top.schema);
            query.recursive_term = Arc::new(project(&top.input, columns)?);
        }
        Ok(Transformed::yes(LogicalPlan::RecursiveQuery(query)))
    });
    Ok(fitted?.data)
}

/// Every cast that was written has become a call, so one that is left is DataFusion's.
fn checked(expr: Expr, typing: &Typing) -> Result<Transformed<Expr>> {
    let Expr::Cast(cast) = &expr else { return Ok(Transformed::no(expr)) };
    let value = typing.operand(&cast.expr)?;
    let to = cast.field.data_type();
    let is_whole = types::is_whole(&value.data_type) && types::is_whole(to);
    if value.has_type() && !is_whole && (value.kind > Kind::of(to) || types::is_whole(to)) {
        let first = types::name(to);
        let later = types::name(&value.data_type);
        return plan_err!(
            "a column of a recursive CTE starts as {first} and goes on as {later}; cast it in the first SELECT"
        );
    }
    typing.convert(&value, to).map(Transformed::yes)
}
