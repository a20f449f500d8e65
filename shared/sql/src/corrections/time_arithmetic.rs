//! `+`, `-`, `*` and `/` on dates, times and intervals.
//!
//! ```text
//! before  sold + interval '1 day', 24 hours on        nights * interval '1 day', an error
//! after   the same time on the zone's next day        an interval
//! ```

use arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, plan_err};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use ticklake_pg::typed::call::{self, Call, Shown};
use ticklake_pg::typed::row::{Row, Value};
use ticklake_pg::typed::types::{self, Kind, Purpose};
use ticklake_pg::typed::{Operand, Typing};
use ticklake_pg::values::calendar::{self, DAY};
use ticklake_pg::values::time_text::Written;
use ticklake_pg::values::zone::Zone;
use ticklake_pg::values::{Computed, DIVISION_BY_ZERO};

use super::arithmetic::{NEGATE, is_arithmetic};
use crate::Result;

pub(super) fn correct(expr: &Expr, typing: &Typing) -> Result<Option<Expr>> {
    let is_temporal = |operand: &Operand| (Kind::Date..=Kind::Interval).contains(&operand.kind);
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_arithmetic(*op) => {
            let left = typing.operand(left)?;
            let right = typing.operand(right)?;
            if !is_temporal(&left) && !is_temporal(&right) {
                return Ok(None);
            }
            let (left, right) =
                (typed(&left, *op, &right, typing)?, typed(&right, *op, &left, typing)?);
            binary(left, *op, right, typing).map(Some)
        }
        Expr::ScalarFunction(call) if call.name() == NEGATE && call.args.len() == 1 => {
            let operand = typing.operand(&call.args[0])?;
            let body = |row: &Row| row.interval(0).negated().map(Value::Interval);
            let call = Call::by_row(Shown::Negation, types::INTERVAL, body);
            Ok((operand.kind == Kind::Interval).then(|| call.of(typing, vec![operand.expr])))
        }
        _ => Ok(None),
    }
}

/// Gives a quoted literal or a null the type that makes sense beside `other`.
fn typed(
    operand: &Operand,
    operator: Operator,
    other: &Operand,
    typing: &Typing,
) -> Result<Operand> {
    let is_a_time =
        operand.untyped().is_none_or(|text| Written::parse(text).is_ok_and(|t| t.day.is_some()));
    let to = match operator {
        // PostgreSQL would refuse `day - date_part('dow', day)`, whose meaning is plain.
        _ if other.kind == Kind::Date && is_date_part(operand) => DataType::Int32,
        _ if operand.has_type() => return Ok(operand.clone()),
        Operator::Multiply | Operator::Divide => DataType::Float64,
        Operator::Minus if other.kind.is_dated() && is_a_time => other.data_type.clone(),
        Operator::Plus if other.kind == Kind::Date && operand.kind == Kind::Null => DataType::Int32,
        Operator::Plus if other.kind == Kind::Interval && operand.kind == Kind::Null => {
            types::instant()
        }
        _ => types::INTERVAL,
    };
    Ok(Operand::new(typing.convert(operand, &to)?, to))
}

fn is_date_part(operand: &Operand) -> bool {
    let converted =
        Call::of_expr(&operand.expr).and_then(|(_, arguments)| Call::of_expr(arguments.first()?));
    operand.kind == Kind::Float
        && converted.is_some_and(|(call, _)| call.returns == types::WHOLE_DOUBLE)
}

fn binary(left: Operand, operator: Operator, right: Operand, typing: &Typing) -> Result<Expr> {
    use Operator::{Divide, Minus, Multiply, Plus};
    let by_row = |returns, body: fn(&Row) -> Computed<Value>| {
        Call::by_row(Shown::Operator(operator), returns, body)
    };
    let is_days = |operand: &Operand| types::is_whole(&operand.data_type);
    let call = match (left.kind, operator, right.kind) {
        (Kind::Date, Plus | Minus, _) if is_days(&right) => add_days(operator, 0),
        (_, Plus, Kind::Date) if is_days(&left) => add_days(operator, 1),
        (Kind::Date, Minus, Kind::Date) => {
            by_row(DataType::Int32, |row| Ok(Value::Integer(row.time(0) / DAY - row.time(1) / DAY)))
        }
        (Kind::Date, Plus, Kind::Time) | (Kind::Time, Plus, Kind::Date) => {
            by_row(types::TIMESTAMP, |row| Ok(Value::Time(row.time(0).saturating_add(row.time(1)))))
        }
        (first, Minus, second)
            if first.is_dated() && second.is_dated() || [first, second] == [Kind::Time; 2] =>
        {
            let both = typing.unify(&[left, right], Purpose::Operator)?;
            let call = by_row(types::DURATION, |row| {
                Ok(Value::Time(row.time(0).checked_sub(row.time(1)).ok_or(calendar::OUT_OF_RANGE)?))
            });
            return Ok(call
                .guarded(false)
                .of(typing, both.into_iter().map(|operand| operand.expr).collect()));
        }
        (Kind::Interval, Plus, Kind::Interval) => by_row(types::INTERVAL, |row| {
            row.interval(0).plus(row.interval(1)).map(Value::Interval)
        }),
        (Kind::Interval, Minus, Kind::Interval) => by_row(types::INTERVAL, |row| {
            row.interval(0).plus(row.interval(1).negated()?).map(Value::Interval)
        }),
        (
            Kind::Date | Kind::Timestamp | Kind::Instant | Kind::Time,
            Plus | Minus,
            Kind::Interval,
        ) => add_interval(&left, operator, &right, 0, typing)?,
        (Kind::Interval, Plus, Kind::Date | Kind::Timestamp | Kind::Instant | Kind::Time) => {
            add_interval(&right, operator, &left, 1, typing)?
        }
        (Kind::Interval, Multiply, factor) if factor.is_number() => {
            by_row(types::INTERVAL, |row| {
                row.interval(0).scaled(|part| part * row.float(1)).map(Value::Interval)
            })
        }
        (factor, Multiply, Kind::Interval) if factor.is_number() => {
            by_row(types::INTERVAL, |row| {
                row.interval(1).scaled(|part| part * row.float(0)).map(Value::Interval)
            })
        }
        (Kind::Interval, Divide, divisor) if divisor.is_number() => {
            by_row(types::INTERVAL, divide_interval)
        }
        _ => {
            let left = types::name(&left.data_type);
            let right = types::name(&right.data_type);
            return plan_err!(
                "there is no {left} {operator} {right}; multiply a number by interval '1 day', or take extract(epoch from ...) of an interval"
            );
        }
    };
    Ok(call.guarded(operator == Divide).of(typing, vec![left.expr, right.expr]))
}

pub(super) fn divide_interval(row: &Row) -> Computed<Value> {
    match row.float(1) {
        0.0 => Err(DIVISION_BY_ZERO.into()),
        divisor => row.interval(0).scaled(|part| part / divisor).map(Value::Interval),
    }
}

/// `date_at` is the date's place among the two operands.
fn add_days(operator: Operator, date_at: usize) -> Call {
    let day = if operator == Operator::Minus { -DAY } else { DAY };
    Call::by_row(Shown::Operator(operator), DataType::Date32, move |row| {
        let days = row.numeric(1 - date_at).to_integer().ok_or(calendar::OUT_OF_RANGE)?;
        Ok(Value::Time(row.time(date_at).saturating_add(days.saturating_mul(day))))
    })
}

fn add_interval(
    time: &Operand,
    operator: Operator,
    interval: &Operand,
    time_at: usize,
    typing: &Typing,
) -> Result<Call> {
    let is_only_time = matches!(
        call::constant(&interval.expr),
        Ok(Some(ScalarValue::IntervalMonthDayNano(Some(parts)))) if parts.months == 0 && parts.days == 0
    );
    let zone = if time.kind == Kind::Instant && !is_only_time {
        typing.session_zone()?
    } else {
        Zone::UTC
    };
    let returns = if time.kind == Kind::Date { types::TIMESTAMP } else { time.data_type.clone() };
    Ok(Call::by_row(Shown::Operator(operator), returns, move |row| {
        let interval = row.interval(1 - time_at);
        let interval = if operator == Operator::Minus { interval.negated()? } else { interval };
        calendar::add(row.time(time_at), interval, zone).map(Value::Time)
    }))
}
