//! Keys for the two kinds of value that Arrow sorts unlike PostgreSQL.
//!
//! Arrow puts a NaN with a sign first, and Parquet's statistics leave NaN out, so a filter would
//! skip it. Arrow sorts intervals by months, then days, so 1 month would come after 40 days.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Float32Type, Float64Type, i256};
use datafusion::logical_expr::Expr;

use super::call::{Call, Shown};
use super::row::Value;
use super::{Operand, Typing, types};
use crate::values::calendar::DAY;
use crate::values::float;
use crate::values::interval::Interval;
use crate::values::numeric::Numeric;

pub fn needs_key(data_type: &DataType) -> bool {
    data_type.is_floating() || *data_type == types::INTERVAL
}

impl Typing<'_> {
    /// What to compare or sort in place of `operand`.
    pub fn key(&self, operand: &Operand) -> Expr {
        let call = match operand.data_type {
            DataType::Float32 | DataType::Float64 => Call::new(
                Shown::Key,
                DataType::Int64,
                Arc::new(|floats, _| Ok(float_keys(&floats[0]))),
            ),
            types::INTERVAL => Call::by_row(Shown::Key, DataType::Decimal128(38, 0), |row| {
                Ok(Value::Numeric(Numeric::new(row.interval(0).length(), 0)))
            }),
            _ => return operand.expr.clone(),
        };
        call.guarded(false).of(self, vec![operand.expr.clone()])
    }

    /// A key from which [`from_key`] gets the value back, for `min` and `greatest`.
    pub fn reversible_key(&self, operand: &Operand) -> Expr {
        if operand.data_type != types::INTERVAL {
            return self.key(operand);
        }
        let call = Call::by_row(Shown::Key, DataType::Decimal256(70, 0), |row| {
            let interval = row.interval(0);
            let parts = u128::from(interval.months as u32) << 32 | u128::from(interval.days as u32);
            Ok(Value::Numeric(Numeric {
                digits: i256::from_parts(parts, interval.length()),
                scale: 0,
            }))
        });
        call.of(self, vec![operand.expr.clone()])
    }
}

pub fn from_key(shown: Shown, returns: DataType) -> Call {
    if returns != types::INTERVAL {
        return Call::by_row(shown, returns, |row| {
            Ok(Value::Float(float::from_sort_key(row.integer(0))))
        });
    }
    Call::by_row(shown, returns, |row| {
        let (parts, length) = row.numeric(0).digits.to_parts();
        let months = (parts >> 32) as i32;
        let days = parts as i32;
        let micros = length - (i128::from(months) * 30 + i128::from(days)) * i128::from(DAY);
        Ok(Value::Interval(Interval { months, days, micros: micros as i64 }))
    })
}

fn float_keys(floats: &ArrayRef) -> ArrayRef {
    let keys: Int64Array = match floats.as_primitive_opt::<Float32Type>() {
        Some(reals) => reals.unary(|value| float::sort_key(value.into())),
        None => floats.as_primitive::<Float64Type>().unary(float::sort_key),
    };
    Arc::new(keys)
}
