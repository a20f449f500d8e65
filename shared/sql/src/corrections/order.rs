//! Sorts as PostgreSQL does, and keeps the optimiser from dropping a sort that matters.
//!
//! ```text
//! before  Limit skip 2        after  Limit skip 2, fetch all
//!           Sort ratio                 Sort key(ratio)
//! ```
//!
//! [`ticklake_pg::typed::keys`] says why floats, intervals and lists need a key. In a subquery,
//! DataFusion drops the sort under an `OFFSET` that has no `LIMIT`.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, FetchType, LogicalPlan, SortExpr, lit,
};
use ticklake_pg::typed::{Operand, Typing};

use super::totals::ALL_ROWS;
use crate::Result;

/// DataFusion would make room for as many groups as a `LIMIT` allows, and panic on a large one.
pub(super) fn without_top_groups(options: &mut ConfigOptions) {
    options.optimizer.enable_topk_aggregation = false;
}

pub(super) fn by_keys(plan: LogicalPlan, typing: &Typing) -> Result<LogicalPlan> {
    let keyed = |order: &mut [SortExpr], input: &LogicalPlan| {
        for sort in order {
            let data_type = sort.expr.get_type(input.schema())?;
            sort.expr = typing.key(&Operand::new(sort.expr.clone(), data_type));
        }
        Ok::<_, crate::Error>(())
    };
    let sorted = plan.transform_up_with_subqueries(|mut node| {
        match &mut node {
            LogicalPlan::Sort(sort) => keyed(&mut sort.expr, &sort.input)?,
            LogicalPlan::Distinct(Distinct::On(on)) => {
                for value in &on.on_expr {
                    super::groups::refuse_spellings(value, on.input.schema(), "DISTINCT ON")?;
                }
                // Its order starts with what it is distinct on, which must stay as it is.
                let rest =
                    on.sort_expr.as_mut().and_then(|order| order.get_mut(on.on_expr.len()..));
                keyed(rest.unwrap_or_default(), &on.input)?;
            }
            LogicalPlan::Limit(limit)
                if limit.skip.is_some()
                    && matches!(limit.get_fetch_type()?, FetchType::Literal(None)) =>
            {
                limit.fetch = Some(Box::new(lit(ALL_ROWS as i64)));
            }
            _ => return Ok(Transformed::no(node)),
        }
        Ok(Transformed::yes(node))
    });
    Ok(sorted?.data)
}

/// DataFusion panics where an aggregate, or the one that `DISTINCT ON` becomes, is ordered by one
/// thing twice. Nor may a group's own key order it, since the two zeros differ there.
pub(super) fn without_repeats(plan: LogicalPlan) -> Result<LogicalPlan> {
    let once_each = |mut part: Expr, keys: &[Expr]| {
        let Expr::AggregateFunction(call) = &mut part else { return Ok(Transformed::no(part)) };
        if call.params.distinct || call.func.supports_within_group_clause() {
            return Ok(Transformed::no(part));
        }
        let mut seen = keys.to_vec();
        call.params.order_by.retain(|sort| {
            let key = sort.expr.clone().unalias_nested().data;
            let is_new = !seen.contains(&key);
            seen.push(key);
            is_new
        });
        Ok(Transformed::yes(part))
    };
    let cleaned = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Aggregate(aggregate) = &node else { return Ok(Transformed::no(node)) };
        let keys: Vec<_> =
            aggregate.group_expr.iter().map(|key| key.clone().unalias_nested().data).collect();
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr
                .transform_up(|part| once_each(part, &keys))?
                .update_data(|expr| name.restore(expr)))
        })
    });
    Ok(cleaned?.data)
}
