//! `->`, `->>` and `=`, on text that holds JSON.
//!
//! ```text
//! before  doc ->> 'city', an error
//! after   json_text(doc, 'city')
//! ```

use arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::{InList, InSubquery};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, LogicalPlan, SortExpr};
use ticklake_pg::typed::call::{Call, Shown};
use ticklake_pg::typed::row::Value;
use ticklake_pg::typed::types::Kind;
use ticklake_pg::typed::{Operand, Typing};
use ticklake_pg::values::json::{self, Places};

use super::{definitions, function};
use crate::Result;
use crate::plans::all_columns;

pub(super) const PART: &str = "json_part";
pub(super) const TEXT: &str = "json_text";
pub(super) const OWN: &[&str] = &[PART, TEXT];
/// As text, 10 would come before 9, and differ from 10.0.
pub(super) const NO_ORDER: &str = "JSON has no order, and cannot be grouped or matched here; read the value with ->>, and cast it";

/// Whether PostgreSQL would have `json` or `jsonb` here, where ticklake has text.
pub(super) fn is_json(expr: &Expr) -> bool {
    Call::of_expr(expr).is_some_and(|(call, _)| {
        matches!(&call.shown, Shown::Function(name) if matches!(name.as_str(), PART | "json" | "jsonb"))
    })
}

/// What stands for JSON in `=`: the same text for `{"a": 1.0}` and `{"a":1}`.
pub(super) fn key(operand: &Operand, typing: &Typing) -> Result<Expr> {
    let call = Call::by_row(Shown::Key, DataType::Utf8, |row| {
        json::normalized(json::parse(row.text(0))?, Places::Trimmed).map(Value::Text)
    });
    Ok(call.of(typing, vec![typing.convert(operand, &DataType::Utf8)?]))
}

/// Refuses to sort, group or match JSON in the places where it has not been given a [`key`].
pub(super) fn refuse_comparing_as_text(plan: LogicalPlan, _: &Typing) -> Result<LogicalPlan> {
    plan.apply_with_subqueries(|node| {
        if compared(node)?.iter().any(|value| holds_json(value, node)) {
            return plan_err!("{NO_ORDER}");
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(plan)
}

/// The values that a node sorts, groups or compares.
fn compared(node: &LogicalPlan) -> Result<Vec<Expr>> {
    let sorted = |order: &[SortExpr]| order.iter().map(|sort| sort.expr.clone()).collect();
    let mut values: Vec<Expr> = match node {
        LogicalPlan::Sort(sort) => sorted(&sort.expr),
        LogicalPlan::Aggregate(aggregate) => {
            grouping_set_to_exprlist(&aggregate.group_expr)?.into_iter().cloned().collect()
        }
        LogicalPlan::Distinct(Distinct::All(input)) => all_columns(input),
        LogicalPlan::Distinct(Distinct::On(on)) => on.on_expr.clone(),
        LogicalPlan::Join(join) => join.on.iter().map(|(left, _)| left.clone()).collect(),
        _ => Vec::new(),
    };
    node.apply_expressions(|expr| {
        expr.apply(|part| {
            match part {
                Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.negate().is_some() => {
                    values.extend([*left.clone(), *right.clone()]);
                }
                Expr::InList(InList { expr, .. }) | Expr::InSubquery(InSubquery { expr, .. }) => {
                    values.push(*expr.clone());
                }
                Expr::AggregateFunction(call) => {
                    values.extend(sorted(&call.params.order_by));
                    if call.params.distinct || matches!(call.func.name(), "min" | "max") {
                        values.extend(call.params.args.clone());
                    }
                }
                Expr::WindowFunction(call) => {
                    values.extend(sorted(&call.params.order_by));
                    values.extend(call.params.partition_by.clone());
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(values)
}

/// As [`is_json`], also where the value has come through a column or a choice.
fn holds_json(value: &Expr, node: &LogicalPlan) -> bool {
    match value {
        Expr::Alias(alias) => holds_json(&alias.expr, node),
        Expr::Column(column) => definitions::any_of_column(column, node, holds_json),
        Expr::ScalarSubquery(inner) => definitions::any_of_output(0, &inner.subquery, holds_json),
        Expr::Case(case) => case.when_then_expr.iter().any(|(_, result)| holds_json(result, node)),
        Expr::ScalarFunction(call) if call.name() == "coalesce" => {
            call.args.iter().any(|choice| holds_json(choice, node))
        }
        other => is_json(other),
    }
}

pub(super) fn correct(expr: &Expr, typing: &Typing) -> Result<Option<Expr>> {
    let Some((name @ (PART | TEXT), [document, key])) = function(expr) else { return Ok(None) };
    let document = typing.operand(document)?;
    let key = typing.operand(key)?;
    if !matches!(document.kind, Kind::Text | Kind::Null) {
        return plan_err!(
            "-> and ->> read text that holds JSON; read a struct's member as column.member"
        );
    }
    let is_index = key.kind == Kind::Integer;
    let unquotes = name == TEXT;
    let key = if is_index { key.expr } else { typing.convert(&key, &DataType::Utf8)? };
    let arguments = vec![typing.convert(&document, &DataType::Utf8)?, key];
    Ok(Some(typing.function(name, arguments, DataType::Utf8, move |row| {
        let document = json::parse(row.text(0))?;
        let part = if is_index {
            json::item(document, row.integer(1))
        } else {
            json::member(document, row.text(1))
        };
        let text = part.and_then(|part| {
            if unquotes { json::unquoted(part) } else { Some(part.get().to_owned()) }
        });
        Ok(text.map_or(Value::Null, Value::Text))
    })))
}
