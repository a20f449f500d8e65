//! Aggregates, in groups and over windows.
//!
//! ```text
//! before  sum(cents), which wraps around         avg(price), cut 4 places past the price's
//! after   sum(CAST(cents AS numeric))            sum(price) / count(price)
//! ```

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Float64Type, Int8Type};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::{AggregateUDF, Expr, WindowFunctionDefinition, lit, when};
use ticklake_pg::typed::call::{self, Call, Kernel, Shown, Simplified, cast_kernel};
use ticklake_pg::typed::keys::{from_key, needs_key};
use ticklake_pg::typed::row::{Row, Value};
use ticklake_pg::typed::types::{self, Kind, Purpose};
use ticklake_pg::typed::{Operand, Typing};
use ticklake_pg::values::float;

use super::time_arithmetic::divide_interval;
use super::{frames, groups, moments, moving};
use crate::Result;

/// DataFusion adds decimals without a check, in ten more digits than they have.
const SUM_DIGITS: i32 = 10;

pub(super) fn correct(expr: &Expr, typing: &Typing) -> Result<Option<Expr>> {
    let (name, arguments, is_distinct) = match expr {
        Expr::AggregateFunction(call) => {
            (call.func.name(), &call.params.args, call.params.distinct)
        }
        Expr::WindowFunction(call) => (call.fun.name(), &call.params.args, call.params.distinct),
        _ => return Ok(None),
    };
    let aggregate = Aggregate { written: expr, ordered: frames::with_keys(expr.clone(), typing)? };
    let operands = typing.operands(arguments)?;
    if is_moving(expr)
        && ["string_agg", "approx_", "bit_"].iter().any(|start| name.starts_with(start))
    {
        return plan_err!(
            "{name} cannot have a frame whose start moves; start it at UNBOUNDED PRECEDING, or use a correlated subquery"
        );
    }
    refuse_what_cannot_run(expr, &operands, typing)?;
    Ok(Some(match (name, &operands[..]) {
        ("grouping", _) => expr.clone(),
        ("count", [value]) if is_distinct => aggregate.of(None, vec![typing.key(value)]),
        ("ntile", [count]) if count.expr.any_column_refs() => {
            return plan_err!("the number of tiles cannot be a column; divide row_number() by it");
        }
        ("count" | "ntile", _) => aggregate.ordered,
        (_, [value])
            if value.data_type.is_floating()
                && is_moving(expr)
                && moving::function(name).is_some() =>
        {
            aggregate.of(moving::function(name), vec![typing.convert(value, &DataType::Float64)?])
        }
        ("bool_and", [value]) if is_moving(expr) => {
            aggregate.of(Some(min_udaf()), vec![value.expr.clone()])
        }
        ("bool_or", [value]) if is_moving(expr) => {
            aggregate.of(Some(max_udaf()), vec![value.expr.clone()])
        }
        ("sum" | "avg", [value]) if value.kind == Kind::Float => {
            aggregate.without_overflow(value, typing)?
        }
        ("sum", [value]) => aggregate.of(None, vec![summand(value, typing)?]),
        ("avg", [value]) if value.kind != Kind::Float && value.has_type() => {
            aggregate.average(value, typing)?
        }
        ("min" | "max", [value]) if needs_key(&value.data_type) => {
            let key = aggregate.of(None, vec![typing.reversible_key(value)]);
            from_key(aggregate.shown(), value.data_type.clone()).of(typing, vec![key])
        }
        // DataFusion takes a literal with a zone and one without for the same, and their aggregates too.
        ("min" | "max", [value])
            if value.kind == Kind::Timestamp && call::constant(&value.expr)?.is_some() =>
        {
            let micros = Call::new(Shown::Key, DataType::Int64, cast_kernel(DataType::Int64))
                .of(typing, vec![value.expr.clone()]);
            let call =
                Call::new(aggregate.shown(), types::TIMESTAMP, cast_kernel(types::TIMESTAMP));
            call.of(typing, vec![aggregate.of(None, vec![micros])])
        }
        ("lag" | "lead" | "nth_value", [_, offset, ..]) if offset.expr.any_column_refs() => {
            return plan_err!(
                "the offset of {name} cannot be a column; join the table to itself on row_number()"
            );
        }
        ("lag" | "lead", [value, _, default]) => {
            aggregate.with_default(value, &arguments[1], default, typing)?
        }
        (
            "min" | "max" | "first_value" | "last_value" | "lag" | "lead" | "nth_value",
            [value, ..],
        ) => aggregate.of(None, [vec![value.expr.clone()], arguments[1..].to_vec()].concat()),
        ("percentile_cont", [value, fraction]) if matches!(expr, Expr::AggregateFunction(_)) => {
            aggregate.percentile(value, fraction, typing)?
        }
        _ if is_statistical(name) => {
            // Distinct values are gathered in one place, so DataFusion's own unites no means there.
            let takes_numbers = operands.iter().all(|operand| operand.kind.is_number());
            let own =
                moments::function(name, operands.len()).filter(|_| takes_numbers && !is_distinct);
            let doubles = operands.iter().zip(arguments).map(|(operand, written)| match written {
                // A whole literal is a setting, such as a number of centroids.
                Expr::Literal(value, _)
                    if value.data_type().is_integer() && name.starts_with("approx_") =>
                {
                    Ok(written.clone())
                }
                _ if operand.kind.is_number() => typing.convert(operand, &DataType::Float64),
                _ => Ok(written.clone()),
            });
            aggregate.of(own, doubles.collect::<Result<_>>()?)
        }
        ("string_agg", _) => {
            let texts = operands.iter().map(|operand| typing.convert(operand, &DataType::Utf8));
            aggregate.of(None, texts.collect::<Result<_>>()?)
        }
        _ => aggregate.of(
            None,
            operands
                .iter()
                .map(|operand| typing.resolve_type(&operand.expr))
                .collect::<Result<_>>()?,
        ),
    }))
}

/// DataFusion would find these out only from the rows, or not at all.
fn refuse_what_cannot_run(expr: &Expr, operands: &[Operand], typing: &Typing) -> Result<()> {
    let Expr::AggregateFunction(call) = expr else { return Ok(()) };
    if expr.contains_outer() && !expr.any_column_refs() {
        return plan_err!(
            "an aggregate of only an outer query's columns cannot be in a subquery; compute it in a CTE"
        );
    }
    if call.params.distinct
        && call.params.order_by.iter().any(|sort| !call.params.args.contains(&sort.expr))
    {
        return plan_err!(
            "with DISTINCT, an aggregate can be ordered only by its argument; take the distinct rows in a subquery"
        );
    }
    if call.params.distinct && !matches!(call.func.name(), "count" | "min" | "max") {
        for operand in operands {
            groups::refuse_spellings(&operand.expr, typing.schema, "an aggregate with DISTINCT")?;
        }
    }
    if let ("percentile_cont", [_, fraction]) = (call.func.name(), operands) {
        let fraction = call::constant(&typing.convert(fraction, &DataType::Float64)?)?;
        if !matches!(fraction, Some(ScalarValue::Float64(Some(0.0..=1.0)))) {
            return plan_err!("a percentile must be a constant from 0 to 1, such as 0.5");
        }
    }
    Ok(())
}

fn is_statistical(name: &str) -> bool {
    [
        "stddev",
        "var",
        "corr",
        "covar",
        "regr_",
        "median",
        "percentile_",
        "approx_percentile",
        "approx_median",
    ]
    .iter()
    .any(|start| name.starts_with(start))
}

/// Whether rows leave its frame, which DataFusion would subtract from a running total.
fn is_moving(expr: &Expr) -> bool {
    matches!(expr, Expr::WindowFunction(call) if !call.params.window_frame.start_bound.is_unbounded())
}

/// `value` in a type whose sum cannot wrap around.
fn summand(value: &Operand, typing: &Typing) -> Result<Expr> {
    let (whole, places) = types::digits(&value.data_type);
    let to = match value.data_type {
        DataType::Int64 => DataType::Decimal256(whole as u8, 0),
        DataType::Decimal128(..) if whole + places + SUM_DIGITS > 38 => {
            types::exact(39 - places, places)
        }
        DataType::Null => DataType::Int32,
        types::DURATION => types::INTERVAL,
        _ => value.data_type.clone(),
    };
    typing.convert(value, &to)
}

struct Aggregate<'a> {
    written: &'a Expr,
    /// The same, sorted and partitioned by keys.
    ordered: Expr,
}

impl Aggregate<'_> {
    /// The same call, with its filter, order and window, of another function or other arguments.
    fn of(&self, function: Option<Arc<AggregateUDF>>, arguments: Vec<Expr>) -> Expr {
        let mut call = self.ordered.clone();
        match &mut call {
            Expr::AggregateFunction(call) => {
                call.func = function.unwrap_or(call.func.clone());
                // An aggregate WITHIN GROUP has what it is ordered by as its first argument too.
                if let ([order], true) =
                    (&mut call.params.order_by[..], call.func.supports_within_group_clause())
                {
                    order.expr = arguments[0].clone();
                }
                // PostgreSQL finds the distinct values by sorting them, and gives them so.
                if call.params.distinct && call.func.name().ends_with("_agg") {
                    let order = call
                        .params
                        .order_by
                        .first()
                        .map(|sort| sort.with_expr(arguments[0].clone()));
                    call.params.order_by =
                        vec![order.unwrap_or(arguments[0].clone().sort(true, false))];
                }
                call.params.args = arguments;
            }
            Expr::WindowFunction(call) => {
                call.fun =
                    function.map_or(call.fun.clone(), WindowFunctionDefinition::AggregateUDF);
                call.params.args = arguments;
            }
            _ => {}
        }
        call
    }

    fn shown(&self) -> Shown {
        Shown::Aggregate(self.written.schema_name().to_string())
    }

    /// DataFusion's `lag` takes only a constant for its default.
    fn with_default(
        &self,
        value: &Operand,
        offset: &Expr,
        default: &Operand,
        typing: &Typing,
    ) -> Result<Expr> {
        let both = typing.unify(&[value.clone(), default.clone()], Purpose::Alternatives)?;
        let value = both[0].expr.clone();
        let default = both[1].expr.clone();
        if call::constant(&default)?.is_some() {
            return Ok(self.of(None, vec![value, offset.clone(), default]));
        }
        let has_row = self.of(None, vec![lit(true), offset.clone()]).is_not_null();
        when(has_row, self.of(None, vec![value, offset.clone()])).otherwise(default)
    }

    /// DataFusion's own interpolates in steps of a millionth.
    fn percentile(&self, value: &Operand, fraction: &Operand, typing: &Typing) -> Result<Expr> {
        if value.has_type() && !value.kind.is_number() {
            return plan_err!(
                "percentile_cont takes numbers; for intervals, order by extract(epoch from ...)"
            );
        }
        let value = typing.convert(value, &DataType::Float64)?;
        let fraction = typing.convert(fraction, &DataType::Float64)?;
        let for_lineage = self.of(None, vec![value.clone(), fraction.clone()]);
        let is_descending = matches!(self.written, Expr::AggregateFunction(call) if call.params.order_by.iter().any(|sort| !sort.asc));
        let call = Call::by_row(self.shown(), DataType::Float64, move |row| {
            let mut values = row.floats(0);
            values
                .sort_by_key(|value| float::sort_key(*value) * if is_descending { -1 } else { 1 });
            Ok(if values.is_empty() {
                Value::Null
            } else {
                Value::Float(float::percentile(&values, row.float(1)))
            })
        });
        let values = self.of(Some(array_agg_udaf()), vec![value]);
        Ok(call.simplified(Simplified::WithoutLast).of(typing, vec![values, fraction, for_lineage]))
    }

    /// A sum or an average of floats, which is infinite or NaN only if one of them is.
    fn without_overflow(&self, value: &Operand, typing: &Typing) -> Result<Expr> {
        let value = typing.convert(value, &DataType::Float64)?;
        let flags: Kernel = Arc::new(|values, _| {
            let values = values[0].as_primitive::<Float64Type>();
            Ok(Arc::new(values.unary::<_, Int8Type>(|value| i8::from(!value.is_finite()))))
        });
        let is_not_finite = Call::new(Shown::Function("not_finite".into()), DataType::Int8, flags)
            .of(typing, vec![value.clone()]);
        let any_is_not_finite = self.of(Some(max_udaf()), vec![is_not_finite]);
        let checked = Call::by_row(self.shown(), DataType::Float64, |row| match row.float(1) {
            total if total.is_finite() || row.integer(0) == 1 => Ok(Value::Float(total)),
            _ => Err(float::OVERFLOW.into()),
        });
        Ok(checked.guarded(false).of(typing, vec![any_is_not_finite, self.of(None, vec![value])]))
    }

    fn average(&self, value: &Operand, typing: &Typing) -> Result<Expr> {
        let sum = self.of(Some(sum_udaf()), vec![summand(value, typing)?]);
        let count = self.of(Some(count_udaf()), vec![value.expr.clone()]);
        if value.kind == Kind::Interval {
            let call = Call::by_row(self.shown(), types::INTERVAL, divide_interval);
            return Ok(call.of(typing, vec![sum.clone(), count, sum]));
        }
        let divide = |row: &Row| row.numeric(0).divided_by(row.numeric(1)).map(Value::Numeric);
        let call = Call::by_row(self.shown(), types::QUOTIENT, divide).guarded(false);
        let for_lineage = self.of(None, vec![value.expr.clone()]);
        Ok(call.simplified(Simplified::WithoutLast).of(typing, vec![sum, count, for_lineage]))
    }
}
