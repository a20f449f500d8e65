//! Values that are compared, or are each other's alternatives, meet in the type that PostgreSQL
//! gives them.
//!
//! ```text
//! before  coalesce(CAST(day AS text), '9999-12-31')     CAST(ratio AS decimal(30,15)) > 0.5
//! after   coalesce(day, date '9999-12-31')              ratio > CAST(0.5 AS double precision)
//! ```

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, plan_err};
use datafusion::logical_expr::expr::{InList, InSubquery, ScalarFunction, SetComparison};
use datafusion::logical_expr::{
    Between, BinaryExpr, Case, Expr, LogicalPlanBuilder, Operator, Subquery, binary_expr, lit, when,
};
use ticklake_pg::typed::call::{self, Shown};
use ticklake_pg::typed::keys::{from_key, needs_key};
use ticklake_pg::typed::types::{self, Kind, Purpose};
use ticklake_pg::typed::{Operand, Typing};
use ticklake_pg::values::calendar::DAY;

use super::{in_lists, json};
use crate::Result;

/// No folded name has a space, so none of the user's is this.
const COMPARED: &str = "compared value";

pub(super) fn correct(expr: &Expr, typing: &Typing) -> Result<Option<Expr>> {
    use Operator as Op;
    Ok(Some(match expr {
        Expr::Literal(..) => typing.operand(expr)?.expr,
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Op::Eq | Op::NotEq | Op::Lt | Op::LtEq | Op::Gt | Op::GtEq => {
                compare(left, *op, right, typing)?
            }
            Op::IsDistinctFrom | Op::IsNotDistinctFrom => compare(left, *op, right, typing)?,
            Op::Or if in_lists::is_list(left, right) => in_lists::fenced(expr.clone(), typing),
            Op::And | Op::Or => {
                binary_expr(condition(left, typing)?, *op, condition(right, typing)?)
            }
            _ => return Ok(None),
        },
        Expr::Between(Between { expr, negated, low, high }) => {
            let above = compare(expr, Op::GtEq, low, typing)?;
            let below = compare(expr, Op::LtEq, high, typing)?;
            between(above, below, *negated)
        }
        Expr::InList(list) => in_list(list, typing)?,
        Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
            let (value, subquery) = against(expr, subquery, typing)?;
            Expr::InSubquery(InSubquery::new(Box::new(value), subquery, *negated))
        }
        Expr::SetComparison(SetComparison { expr, subquery, op, quantifier }) => {
            let (value, subquery) = against(expr, subquery, typing)?;
            Expr::SetComparison(SetComparison::new(Box::new(value), subquery, *op, *quantifier))
        }
        Expr::Case(case) => alternatives(case, typing)?,
        Expr::ScalarFunction(call) => return choice(call, typing),
        _ => return Ok(None),
    }))
}

fn condition(expr: &Expr, typing: &Typing) -> Result<Expr> {
    let operand = typing.operand(expr)?;
    if operand.has_type() { Ok(operand.expr) } else { typing.convert(&operand, &DataType::Boolean) }
}

/// What stands for each of `operands` in a comparison.
fn keys(operands: &[Operand], typing: &Typing) -> Result<Vec<Expr>> {
    // Arrow compares these itself, even where their members' names differ.
    if operands.iter().all(|operand| has_struct(&operand.data_type)) {
        return Ok(operands.iter().map(|operand| operand.expr.clone()).collect());
    }
    if operands.iter().any(|operand| json::is_json(&operand.expr)) {
        return operands.iter().map(|operand| json::key(operand, typing)).collect();
    }
    Ok(typing
        .unify(operands, Purpose::Operator)?
        .iter()
        .map(|operand| typing.key(operand))
        .collect())
}

fn has_struct(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) => has_struct(item.data_type()),
        other => other.is_nested(),
    }
}

fn compare(left: &Expr, operator: Operator, right: &Expr, typing: &Typing) -> Result<Expr> {
    let is_order =
        matches!(operator, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
    if is_order && (json::is_json(left) || json::is_json(right)) {
        return plan_err!("{}", json::NO_ORDER);
    }
    let left = typing.operand(left)?;
    let right = typing.operand(right)?;
    let operands = [as_date(&left, &right, typing)?, as_date(&right, &left, typing)?];
    let mut keys = keys(&operands, typing)?;
    let right = keys.swap_remove(1);
    Ok(binary_expr(keys.swap_remove(0), operator, right))
}

/// A constant midnight beside a date becomes a date, so that the column is left as it is, and
/// its files' statistics can be used.
fn as_date(operand: &Operand, other: &Operand, typing: &Typing) -> Result<Operand> {
    if (operand.kind, other.kind) == (Kind::Timestamp, Kind::Date)
        && let Some(ScalarValue::TimestampMicrosecond(Some(time), _)) =
            call::constant(&operand.expr)?
        && time % DAY == 0
    {
        return Ok(Operand::new(typing.convert(operand, &DataType::Date32)?, DataType::Date32));
    }
    Ok(operand.clone())
}

/// It stays a `BETWEEN`, for lineage, where both ends are compared with the same thing.
fn between(above: Expr, below: Expr, negated: bool) -> Expr {
    match (above, below) {
        (Expr::BinaryExpr(low), Expr::BinaryExpr(high)) if low.left == high.left => {
            Expr::Between(Between::new(low.left, negated, low.right, high.right))
        }
        (above, below) if negated => !above.and(below),
        (above, below) => above.and(below),
    }
}

/// PostgreSQL makes an array of two or more constants, and compares with each other item alone.
fn in_list(InList { expr, list, negated }: &InList, typing: &Typing) -> Result<Expr> {
    let (constants, mut alone): (Vec<_>, Vec<_>) =
        list.iter().partition(|item| !item.any_column_refs());
    let mut tests = Vec::new();
    if constants.len() > 1 {
        let mut operands = typing.operands(std::iter::once(expr.as_ref()).chain(constants))?;
        let has_text =
            operands.iter().any(|operand| operand.has_type() && operand.kind == Kind::Text);
        // Beside a real, the array is of reals. The value has a say in that, but keeps its own type.
        if !has_text && operands.iter().any(|operand| operand.data_type == DataType::Float32) {
            let items = typing.unify(&operands, Purpose::Alternatives)?.split_off(1);
            operands.splice(1.., items);
        }
        let mut keys = keys(&operands, typing)?;
        tests.push(keys.remove(0).in_list(keys, *negated));
    } else {
        alone.extend(constants);
    }
    let (operator, joined_by) =
        if *negated { (Operator::NotEq, Operator::And) } else { (Operator::Eq, Operator::Or) };
    for item in alone {
        tests.push(compare(expr, operator, item, typing)?);
    }
    let all = tests
        .into_iter()
        .reduce(|all, next| binary_expr(all, joined_by, in_lists::fenced(next, typing)));
    Ok(in_lists::fenced(all.unwrap_or(lit(*negated)), typing))
}

/// A value and a subquery's column, in one type.
fn against(value: &Expr, subquery: &Subquery, typing: &Typing) -> Result<(Expr, Subquery)> {
    let plan = subquery.subquery.as_ref();
    let column = Expr::Column(plan.schema().qualified_field(0).into());
    let operands = [typing.operand(value)?, typing.over(plan.schema()).operand(&column)?];
    let mut keys = keys(&operands, typing)?;
    let key = keys.swap_remove(1);
    if key == column {
        return Ok((keys.swap_remove(0), subquery.clone()));
    }
    let plan = LogicalPlanBuilder::from(plan.clone()).project([key.alias(COMPARED)])?.build()?;
    Ok((keys.swap_remove(0), subquery.with_plan(Arc::new(plan))))
}

fn alternatives(case: &Case, typing: &Typing) -> Result<Expr> {
    let results = case.when_then_expr.iter().map(|(_, result)| result).chain(&case.else_expr);
    let results = typing.operands(results.map(AsRef::as_ref))?;
    let mut results = typing
        .unify(&results, Purpose::Alternatives)?
        .into_iter()
        .map(|result| Box::new(result.expr));
    let mut branches = Vec::new();
    for ((test, _), result) in case.when_then_expr.iter().zip(&mut results) {
        let test = match &case.expr {
            Some(subject) => compare(subject, Operator::Eq, test, typing)?,
            None => condition(test, typing)?,
        };
        branches.push((Box::new(test), result));
    }
    Ok(Expr::Case(Case::new(None, branches, results.next())))
}

/// The functions that give one of their arguments.
fn choice(call: &ScalarFunction, typing: &Typing) -> Result<Option<Expr>> {
    let name = call.name();
    let purpose = match (name, call.args.len()) {
        ("coalesce" | "nvl" | "greatest" | "least" | "make_array", 1..) => Purpose::Alternatives,
        ("nullif", 2) => Purpose::Operator,
        _ => return Ok(None),
    };
    let written = typing.operands(&call.args)?;
    let operands = typing.unify(&written, purpose)?;
    let common = operands[0].data_type.clone();
    let exprs = || operands.iter().map(|operand| operand.expr.clone());
    Ok(Some(match name {
        _ if common.is_null() && name != "make_array" => lit(ScalarValue::Null),
        "make_array" => {
            call.func.call(exprs().map(|item| typing.resolve_type(&item)).collect::<Result<_>>()?)
        }
        "nullif" if needs_key(&common) || common != written[0].data_type => {
            // The first keeps its own type, where PostgreSQL compares the two without converting it.
            let keeps_type = written[0].has_type() && written[0].kind == Kind::of(&common)
                || written[0].kind == Kind::Float
                || written[0].kind.is_dated();
            let value = match written[0].kind {
                _ if keeps_type => written[0].expr.clone(),
                Kind::Integer if Kind::of(&common) == Kind::Numeric => typing.convert(
                    &written[0],
                    &types::exact(types::digits(&written[0].data_type).0, 0),
                )?,
                _ => operands[0].expr.clone(),
            };
            let is_equal = compare(&call.args[0], Operator::Eq, &call.args[1], typing)?;
            when(is_equal.is_not_true(), value).end()?
        }
        // Of 1 day and 24 hours, the first is given.
        "greatest" | "least" if matches!(common, types::INTERVAL | DataType::List(_)) => {
            let stays = if name == "greatest" { Operator::GtEq } else { Operator::LtEq };
            let better = |best: Expr, next: Expr| {
                let keeps = compare(&best, stays, &next, typing)?.or(next.clone().is_null());
                when(keeps, best).otherwise(next)
            };
            exprs().skip(1).try_fold(operands[0].expr.clone(), better)?
        }
        "greatest" | "least" if needs_key(&common) => {
            let key = call
                .func
                .call(operands.iter().map(|operand| typing.reversible_key(operand)).collect());
            from_key(Shown::Implicit, common).of(typing, vec![key])
        }
        "nvl" => datafusion::functions::core::coalesce().call(exprs().collect()),
        _ => call.func.call(exprs().collect()),
    }))
}
