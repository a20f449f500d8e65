//! Keys for the kinds of value that Arrow sorts unlike PostgreSQL.
//!
//! Arrow puts a NaN with a sign first, and Parquet's statistics leave NaN out, so a filter would
//! skip it. Arrow sorts intervals by months, then days, so 1 month would come after 40 days. In a
//! list, it puts a null before every value.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, StringArray};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, i256};
use arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::Expr;

use super::call::{Call, Kernel, Shown, row_kernel};
use super::row::{OnFailure, Row, Value};
use super::{Operand, Typing, types};
use crate::values::calendar::DAY;
use crate::values::interval::Interval;
use crate::values::numeric::Numeric;
use crate::values::{Computed, float};

pub fn needs_key(data_type: &DataType) -> bool {
    data_type.is_floating() || *data_type == types::INTERVAL
}

/// Whether two values of the type can be equal although Arrow tells them apart, as 1 day and 24
/// hours are.
pub fn has_equal_spellings(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) => {
            item.data_type().is_floating() || has_equal_spellings(item.data_type())
        }
        other => *other == types::INTERVAL,
    }
}

/// The type of a value's key and what computes it, unless the value is its own key.
fn key_kernel(data_type: &DataType) -> Option<(DataType, Kernel)> {
    match data_type {
        DataType::Float32 | DataType::Float64 => {
            Some((DataType::Int64, Arc::new(|floats, _| Ok(float_keys(&floats[0])))))
        }
        &types::INTERVAL => {
            let returns = DataType::Decimal128(38, 0);
            let length = |row: &Row| Ok(Value::Numeric(Numeric::new(row.interval(0).length(), 0)));
            Some((returns.clone(), row_kernel(returns, length)))
        }
        DataType::List(item) => {
            let of_items = key_kernel(item.data_type()).map(|(_, kernel)| kernel);
            let of_lists =
                move |lists: &[ArrayRef], _| list_keys(lists[0].as_list(), of_items.as_ref());
            Some((DataType::Utf8, Arc::new(of_lists)))
        }
        _ => None,
    }
}

impl Typing<'_> {
    /// What to compare or sort in place of `operand`.
    pub fn key(&self, operand: &Operand) -> Expr {
        let value = operand.expr.clone();
        match key_kernel(&operand.data_type) {
            Some((returns, kernel)) => Call::new(Shown::Key, returns, kernel).of(self, vec![value]),
            None => value,
        }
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

/// Sorts item by item, with a null after every value. It is text, since a window cannot be ordered
/// by bytes.
fn list_keys(lists: &ListArray, of_items: Option<&Kernel>) -> Computed<ArrayRef> {
    const UNSORTABLE: &str = "these lists cannot be compared; compare their items";
    let (_, offsets, mut items, nulls) = lists.clone().into_parts();
    if let Some(key) = of_items.filter(|_| !items.is_empty()) {
        items = key(&[items], OnFailure::Throw)?;
    }
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    let keyed: ArrayRef = Arc::new(ListArray::new(item, offsets, items, nulls));
    let nulls_last = SortOptions { descending: false, nulls_first: false };
    let order = SortField::new_with_options(keyed.data_type().clone(), nulls_last);
    let rows = RowConverter::new(vec![order])
        .and_then(|converter| converter.convert_columns(&[keyed]))
        .map_err(|_| UNSORTABLE)?;
    let keys = (0..lists.len()).map(|at| lists.is_valid(at).then(|| hex::encode(rows.row(at))));
    Ok(Arc::new(keys.collect::<StringArray>()))
}
