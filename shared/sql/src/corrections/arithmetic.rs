//! `+`, `-`, `*`, `/` and `%` on numbers. A result is right, or it is an error.
//!
//! ```text
//! before  cents * quantity, wrapping around     n / price, cut 4 places past the dividend's
//! after   an error where it does not fit        16 significant digits or more, rounded
//! ```

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Datum, Scalar};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::plan_err;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use ticklake_pg::typed::call::{self, Call, Shown};
use ticklake_pg::typed::row::{Row, Value, map_rows, too_large};
use ticklake_pg::typed::types::{self, Kind, Purpose};
use ticklake_pg::typed::{Operand, Typing, small_decimals};
use ticklake_pg::values::numeric::{Numeric, TOO_LONG};
use ticklake_pg::values::{Computed, DIVISION_BY_ZERO, float};

use crate::Result;

/// What a minus sign is spelled as. DataFusion's own takes only some types.
pub(super) const NEGATE: &str = "negate";
pub(super) const OWN: &[&str] = &[NEGATE];

/// With no more places than this, 38 digits leave room enough for any sum or product in practice,
/// and the fast kernels are used. Otherwise the result has 76.
const FEW_PLACES: i32 = 12;

pub(super) fn is_arithmetic(operator: Operator) -> bool {
    use Operator::{Divide, Minus, Modulo, Multiply, Plus};
    matches!(operator, Plus | Minus | Multiply | Divide | Modulo)
}

pub(super) fn correct(expr: &Expr, typing: &Typing) -> Result<Option<Expr>> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_arithmetic(*op) => {
            binary(&typing.operand(left)?, *op, &typing.operand(right)?, typing)
        }
        _ => match super::function(expr) {
            Some((NEGATE, [value])) => Ok(negation(typing.operand(value)?, typing)),
            _ => Ok(None),
        },
    }
}

fn negation(operand: Operand, typing: &Typing) -> Option<Expr> {
    let body: fn(&Row) -> Computed<Value> = match operand.kind {
        Kind::Integer | Kind::Numeric => |row| Ok(Value::Numeric(row.numeric(0).negated())),
        Kind::Float => |row| Ok(Value::Float(-row.float(0))),
        Kind::Null => return Some(operand.expr),
        _ => return None,
    };
    let call = Call::by_row(Shown::Negation, operand.data_type, body).guarded(false);
    Some(call.of(typing, vec![operand.expr]))
}

pub(super) fn binary(
    left: &Operand,
    operator: Operator,
    right: &Operand,
    typing: &Typing,
) -> Result<Option<Expr>> {
    let operands = [left.clone(), right.clone()];
    if operands.iter().any(|operand| operand.has_type() && !operand.kind.is_number()) {
        let left = types::name(&left.data_type);
        let right = types::name(&right.data_type);
        return plan_err!(
            "there is no {left} {operator} {right}; cast to a number, or join texts with ||"
        );
    }
    let common = match typing.common_type(&operands, Purpose::Operator)? {
        DataType::Null | DataType::Utf8 => DataType::Int64,
        DataType::Int8 => DataType::Int16,
        common => common,
    };
    let (call, inputs) = match Kind::of(&common) {
        Kind::Integer => (integers(operator, common.clone()), [common.clone(), common]),
        Kind::Float => (floats(operator, common.clone()), [common.clone(), common]),
        _ => decimals(operator, [left.type_beside(&common), right.type_beside(&common)]),
    };
    let arguments = vec![typing.convert(left, &inputs[0])?, typing.convert(right, &inputs[1])?];
    let divides = matches!(operator, Operator::Divide | Operator::Modulo);
    let may_be_zero = !matches!(call::constant(&arguments[1]), Ok(Some(_)));
    Ok(Some(call.guarded(divides && may_be_zero).of(typing, arguments)))
}

/// Arrow's kernel, which checks integers and decimals for overflow.
fn by_arrow(operator: Operator, columns: &[ArrayRef]) -> Result<ArrayRef, ArrowError> {
    let datum = |column: &ArrayRef| -> Box<dyn Datum> {
        if column.len() == 1 {
            Box::new(Scalar::new(column.clone()))
        } else {
            Box::new(column.clone())
        }
    };
    let kernel = match operator {
        Operator::Plus => numeric::add,
        Operator::Minus => numeric::sub,
        Operator::Multiply => numeric::mul,
        Operator::Divide => numeric::div,
        _ => numeric::rem,
    };
    kernel(datum(&columns[0]).as_ref(), datum(&columns[1]).as_ref())
}

fn integers(operator: Operator, returns: DataType) -> Call {
    let kernel = move |columns: &[ArrayRef], _| {
        by_arrow(operator, columns).map_err(|error| match error {
            ArrowError::DivideByZero => DIVISION_BY_ZERO.to_owned(),
            _ => too_large(columns[0].data_type()),
        })
    };
    Call::new(Shown::Operator(operator), returns, Arc::new(kernel))
}

fn floats(operator: Operator, returns: DataType) -> Call {
    let checked = move |row: &Row| {
        let left = row.float(0);
        let right = row.float(1);
        let result = match operator {
            Operator::Plus => left + right,
            Operator::Minus => left - right,
            Operator::Multiply => left * right,
            _ if right == 0.0 && !left.is_nan() => return Err(DIVISION_BY_ZERO.into()),
            Operator::Divide => left / right,
            _ => left % right,
        };
        float::finite(result, &[left, right]).map(Value::Float)
    };
    let kernel = move |columns: &[ArrayRef], on_failure| {
        let is_finite = |result: &ArrayRef| {
            let doubles = result.as_primitive_opt::<Float64Type>();
            doubles.is_some_and(|doubles| doubles.iter().flatten().all(f64::is_finite))
        };
        // Only a result that is not finite can be an error.
        match by_arrow(operator, columns).ok().filter(is_finite) {
            Some(result) => Ok(result),
            None => map_rows(columns, columns[0].data_type(), on_failure, &checked),
        }
    };
    Call::new(Shown::Operator(operator), returns, Arc::new(kernel))
}

/// The call, and the types that it takes.
fn decimals(operator: Operator, inputs: [DataType; 2]) -> (Call, [DataType; 2]) {
    let [(left_whole, left_places), (right_whole, right_places)] =
        inputs.each_ref().map(types::digits);
    let (whole, places) = match operator {
        Operator::Multiply => (left_whole + right_whole, left_places + right_places),
        _ => (left_whole.max(right_whole) + 1, left_places.max(right_places)),
    };
    let is_short = |input: &DataType| !matches!(input, DataType::Decimal256(39.., _));
    let returns = match operator {
        Operator::Divide => types::QUOTIENT,
        _ if inputs.iter().any(types::is_quotient) => types::QUOTIENT,
        _ if inputs.iter().all(types::is_whole) => types::WHOLE_BIGINT,
        Operator::Modulo => types::exact(whole - 1, places),
        _ if inputs.iter().all(is_short) && (whole + places <= 38 || places <= FEW_PLACES) => {
            let returns = types::exact(whole.min(38 - places), places);
            let inputs =
                [types::exact(left_whole, left_places), types::exact(right_whole, right_places)];
            return (short_decimals(operator, returns), inputs);
        }
        _ => types::exact(whole, places),
    };
    let body =
        move |row: &Row| exactly(row.numeric(0), operator, row.numeric(1)).map(Value::Numeric);
    (Call::by_row(Shown::Operator(operator), returns, body), inputs)
}

fn exactly(left: Numeric, operator: Operator, right: Numeric) -> Computed<Numeric> {
    match operator {
        Operator::Plus => left.plus(right),
        Operator::Minus => left.plus(right.negated()),
        Operator::Multiply => left.times(right),
        Operator::Divide => left.divided_by(right),
        _ => Ok(left.divide_whole(right)?.1),
    }
}

fn short_decimals(operator: Operator, returns: DataType) -> Call {
    let of = returns.clone();
    let kernel = move |columns: &[ArrayRef], _| {
        if let Some(result) = small_decimals::compute(operator, columns) {
            return Ok(Arc::new(result.with_data_type(of.clone())) as ArrayRef);
        }
        let result = by_arrow(operator, columns).map_err(|_| TOO_LONG)?;
        let result = result.as_primitive::<Decimal128Type>().clone().with_data_type(of.clone());
        if result.precision() == 38 {
            result.validate_decimal_precision(38).map_err(|_| TOO_LONG)?;
        }
        Ok(Arc::new(result) as ArrayRef)
    };
    Call::new(Shown::Operator(operator), returns, Arc::new(kernel))
}
