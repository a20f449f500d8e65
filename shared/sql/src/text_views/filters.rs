//! Filters by views, where a text is only compared with constants.
//!
//! ```text
//! written  Filter mode = 'AIR'       run  Projection CAST(mode AS text) AS mode
//!            Scan mode text                 Filter mode = 'AIR'
//!                                             Scan mode view
//! ```
//!
//! Only the texts of the rows that pass are then copied. A search is known to keep few rows, so its
//! other texts are read in that way too.

use std::collections::HashSet;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{BinaryExpr, Expr, Filter, LogicalPlan, Operator, lit};

use super::scan_of_views;
use crate::plans::{conformed, filter};
use crate::{Files, Result};

pub(crate) fn in_filters(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Filter(own) = &node else { return Ok(Transformed::no(node)) };
        Ok(on_views(own)?.map_or(Transformed::no(node), Transformed::yes))
    });
    Ok(rewritten?.data)
}

fn on_views(written: &Filter) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::TableScan(scan) = written.input.as_ref() else { return Ok(None) };
    let (compared, used_otherwise) = uses_in(&written.predicate)?;
    let is_chosen = |files: &Files, name: &str| {
        (files.is_searched || compared.contains(name)) && !used_otherwise.contains(name)
    };
    let Some((views, columns)) = scan_of_views(scan, is_chosen)? else { return Ok(None) };
    let condition = written.predicate.clone().transform_down(|part| {
        match compared_column(&part).is_some_and(|name| columns.contains(name)) {
            true => part.map_children(constant_as_view),
            false => Ok(Transformed::no(part)),
        }
    })?;
    conformed(&filter(&views, condition.data)?, &scan.projected_schema).map(Some)
}

/// The columns that `condition` compares with constants, and those of which it makes any other use.
fn uses_in(condition: &Expr) -> Result<(HashSet<&str>, HashSet<&str>)> {
    let (mut compared, mut used_otherwise) = (HashSet::new(), HashSet::new());
    condition.apply(|part| {
        if let Some(name) = compared_column(part) {
            compared.insert(name);
            return Ok(TreeNodeRecursion::Jump);
        }
        used_otherwise.extend(part.try_as_col().map(|column| column.name.as_str()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok((compared, used_otherwise))
}

/// The column in `column = 'text'`, `column <> 'text'` or `column IN ('text', …)`.
fn compared_column(expr: &Expr) -> Option<&str> {
    let is_text = |expr: &Expr| matches!(expr, Expr::Literal(ScalarValue::Utf8(_), _));
    let column = match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::NotEq, right }) => {
            is_text(right).then_some(left)
        }
        Expr::InList(own) => own.list.iter().all(is_text).then_some(&own.expr),
        _ => None,
    };
    Some(&column?.try_as_col()?.name)
}

fn constant_as_view(operand: Expr) -> Result<Transformed<Expr>> {
    Ok(match operand {
        Expr::Literal(ScalarValue::Utf8(text), _) => {
            Transformed::yes(lit(ScalarValue::Utf8View(text)))
        }
        column => Transformed::no(column),
    })
}
