//! Functions of numbers.
//!
//! ```text
//! before  ln(-1) is NaN, ln(0) is -Infinity       2 ^ 3 is 1, an exclusive or     round(2.5::float) is 3
//! after   errors                                  8                               2
//! ```

use arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, Operator, lit};
use ticklake_pg::typed::row::{Row, Value};
use ticklake_pg::typed::types::{self, Kind};
use ticklake_pg::typed::{Operand, Typing, call};
use ticklake_pg::values::numeric::{MAX_PLACES, Numeric};
use ticklake_pg::values::{Computed, float};

use super::{arithmetic, function};
use crate::Result;

pub(super) const OWN: &[&str] = &["mod", "div", "sign", "ceiling"];

pub(super) fn correct(expr: &Expr, typing: &Typing) -> Result<Option<Expr>> {
    let Some((name, arguments)) = function(expr) else { return Ok(None) };
    let operands = typing.operands(arguments)?;
    if operands.iter().any(|operand| operand.has_type() && !operand.kind.is_number()) {
        return Ok(None);
    }
    let is_exact = |operand: &Operand| matches!(operand.kind, Kind::Integer | Kind::Numeric);
    let same_type = |operand: &Operand, body: fn(&Row) -> Computed<Value>| {
        typing.function(name, vec![operand.expr.clone()], operand.data_type.clone(), body)
    };
    Ok(Some(match (name, &operands[..]) {
        ("mod", [left, right]) => return arithmetic::binary(left, Operator::Modulo, right, typing),
        ("abs", [x]) if is_exact(x) => same_type(x, |row| Ok(Value::Numeric(row.numeric(0).abs()))),
        ("abs", [x]) if x.kind == Kind::Float => {
            same_type(x, |row| Ok(Value::Float(row.float(0).abs())))
        }
        ("sign" | "signum", [x]) if x.kind == Kind::Numeric => {
            let sign = |row: &Row| {
                Ok(Value::Numeric(Numeric { digits: row.numeric(0).digits.signum(), scale: 0 }))
            };
            typing.function(name, vec![x.expr.clone()], types::exact(1, 0), sign)
        }
        ("round" | "trunc" | "floor" | "ceil" | "ceiling", [x]) if x.kind == Kind::Numeric => {
            rounded(name, x, None, typing)?
        }
        ("round" | "trunc", [x, places]) if is_exact(x) => rounded(name, x, Some(places), typing)?,
        ("factorial", [number]) if number.kind == Kind::Integer => {
            typing.function(name, vec![number.expr.clone()], types::WHOLE_BIGINT, |row| {
                match row.integer(0) {
                    ..0 => Err("a negative number has no factorial".into()),
                    last => (1..=last)
                        .try_fold(Numeric::from(1), |product, next| product.times(next.into()))
                        .map(Value::Numeric),
                }
            })
        }
        ("div", [left, right]) if is_exact(left) && is_exact(right) => {
            let whole = types::digits(&left.data_type).0 + types::digits(&right.data_type).1;
            let body =
                |row: &Row| Ok(Value::Numeric(row.numeric(0).divide_whole(row.numeric(1))?.0));
            typing.function(
                name,
                vec![left.expr.clone(), right.expr.clone()],
                types::exact(whole, 0),
                body,
            )
        }
        ("power", [base, exponent])
            if base.kind == Kind::Numeric && types::is_whole(&exponent.data_type) =>
        {
            let arguments = vec![base.expr.clone(), typing.convert(exponent, &DataType::Int64)?];
            let body = |row: &Row| row.numeric(0).power(row.integer(1)).map(Value::Numeric);
            typing.function(name, arguments, types::QUOTIENT, body)
        }
        _ => {
            let Some(body) = of_doubles(name, operands.len()) else { return Ok(None) };
            let arguments =
                operands.iter().map(|operand| typing.convert(operand, &DataType::Float64));
            let body =
                move |row: &Row| body(row.float(0), row.float(row.width() - 1)).map(Value::Float);
            typing.function(name, arguments.collect::<Result<_>>()?, DataType::Float64, body)
        }
    }))
}

/// A function of one double is given it twice.
fn of_doubles(name: &str, arguments: usize) -> Option<fn(f64, f64) -> Computed<f64>> {
    const NOT_A_SINE: &str =
        "asin and acos take a number from -1 to 1; bound it with least and greatest";
    Some(match (name, arguments) {
        ("round", 1) => |x, _| Ok(x.round_ties_even()),
        ("trunc", 1) => |x, _| Ok(x.trunc()),
        ("floor", 1) => |x, _| Ok(x.floor()),
        ("ceil" | "ceiling", 1) => |x, _| Ok(x.ceil()),
        ("sign" | "signum", 1) => |x, _| Ok(f64::from(i8::from(x > 0.0) - i8::from(x < 0.0))),
        ("sqrt", 1) => |x, _| {
            if x < 0.0 {
                Err("a negative number has no square root; guard it with CASE".into())
            } else {
                Ok(x.sqrt())
            }
        },
        ("exp", 1) => |x, _| float::finite(x.exp(), &[x]),
        ("ln", 1) => |x, _| float::logarithm(x, f64::ln),
        ("log" | "log10", 1) => |x, _| float::logarithm(x, f64::log10),
        ("log2", 1) => |x, _| float::logarithm(x, f64::log2),
        ("log", 2) => |base, x| match base {
            1.0 => Err("a logarithm's base cannot be 1".into()),
            2.0 => float::logarithm(x, f64::log2),
            _ => Ok(float::logarithm(x, f64::log10)? / float::logarithm(base, f64::log10)?),
        },
        ("asin", 1) => |x, _| if x.abs() > 1.0 { Err(NOT_A_SINE.into()) } else { Ok(x.asin()) },
        ("acos", 1) => |x, _| if x.abs() > 1.0 { Err(NOT_A_SINE.into()) } else { Ok(x.acos()) },
        ("power", 2) => float::power,
        _ => return None,
    })
}

fn rounded(name: &str, value: &Operand, places: Option<&Operand>, typing: &Typing) -> Result<Expr> {
    let mut arguments = vec![value.expr.clone()];
    arguments.extend(places.map(|places| typing.convert(places, &DataType::Int32)).transpose()?);
    let (whole, _) = types::digits(&value.data_type);
    let returns = match call::constant(arguments.get(1).unwrap_or(&lit(0_i32)))? {
        Some(ScalarValue::Int32(Some(MAX_PLACES..))) => {
            return plan_err!(
                "a number cannot have so many places within 38 digits; round it to fewer"
            );
        }
        Some(ScalarValue::Int32(Some(..=0))) if types::is_whole(&value.data_type) => {
            types::WHOLE_BIGINT
        }
        Some(ScalarValue::Int32(Some(places))) if types::is_quotient(&value.data_type) => {
            DataType::Decimal128(38, places.max(0) as i8)
        }
        // Rounding can carry into one more digit, or to the left of them all.
        Some(ScalarValue::Int32(Some(places))) => types::exact(whole + 1, places.max(0)),
        _ => types::QUOTIENT,
    };
    let round: fn(Numeric, i32) -> Computed<Numeric> = match name {
        "round" => Numeric::round,
        "trunc" => Numeric::truncate,
        "floor" => |number, _| number.floor(),
        _ => |number, _| Ok(number.negated().floor()?.negated()),
    };
    Ok(typing.function(name, arguments, returns, move |row| {
        let places =
            if row.width() > 1 { row.integer(1).clamp(-100, MAX_PLACES.into()) } else { 0 };
        round(row.numeric(0), places as i32).map(Value::Numeric)
    }))
}
