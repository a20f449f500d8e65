//! Results that are named by their position, or by their function, where DataFusion does not look.
//!
//! ```text
//! before  SELECT state, count(*) ... GROUP BY ROLLUP (1) ORDER BY count
//! after   SELECT state, count(*) ... GROUP BY ROLLUP (state) ORDER BY 2
//! ```

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, GroupByExpr, OrderByKind, Query, SelectItem, SetExpr, Value, VisitMut,
    VisitorMut,
};

use super::Source;
use super::select_list::item_name;
use crate::Result;

pub(super) fn resolve(query: &mut Query, _: &Source) -> Result<()> {
    let ControlFlow::Continue(()) = query.visit(&mut Positions);
    Ok(())
}

struct Positions;

impl VisitorMut for Positions {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        let SetExpr::Select(select) = query.body.as_mut() else { return ControlFlow::Continue(()) };
        let items = &select.projection;
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            let is_sets =
                |key: &Expr| matches!(key, Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_));
            let has_sets = keys.iter().any(is_sets);
            for key in keys {
                // To a plain key DataFusion adds the columns that depend on it, which the sets
                // could then not leave out.
                if has_sets && !is_sets(key) {
                    *key = Expr::GroupingSets(vec![vec![key.clone()]]);
                }
                if let Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) = key {
                    sets.iter_mut().flatten().for_each(|key| spell_out(key, items));
                }
            }
        }
        if let Some(Distinct::On(keys)) = &mut select.distinct {
            keys.iter_mut().for_each(|key| spell_out(key, items));
        }
        if let Some(OrderByKind::Expressions(keys)) =
            query.order_by.as_mut().map(|order| &mut order.kind)
        {
            keys.iter_mut().for_each(|key| by_function(&mut key.expr, items));
        }
        ControlFlow::Continue(())
    }
}

fn spell_out(key: &mut Expr, items: &[SelectItem]) {
    let Expr::Value(literal) = &*key else { return };
    let Value::Number(digits, _) = &literal.value else { return };
    let item =
        digits.parse::<usize>().ok().and_then(|position| items.get(position.checked_sub(1)?));
    if let Some(SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item {
        *key = expr.clone();
    }
}

/// PostgreSQL names a result that has no alias after its function.
fn by_function(key: &mut Expr, items: &[SelectItem]) {
    let Expr::Identifier(name) = &*key else { return };
    let is_call = |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(Expr::Function(call)) if call.name.to_string() == name.value);
    let is_taken = items.iter().any(|item| item_name(item) == Some(&name.value));
    if let Some(at) = items.iter().position(is_call).filter(|_| !is_taken) {
        *key = Expr::value(Value::Number((at + 1).to_string(), false));
    }
}
