//! Decimals whose digits fit in 64 bits, as amounts of money do. No sum or product of two of them passes
//! 38 digits, so a column of them needs one check, and not one for each operation.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use arrow::compute::binary;
use arrow::datatypes::{DataType, Decimal128Type};
use datafusion::logical_expr::Operator;

fn small(column: &ArrayRef) -> Option<&Decimal128Array> {
    let decimals = column.as_primitive_opt::<Decimal128Type>()?;
    let fits = |value: &i128| i128::from(*value as i64) == *value;
    decimals.values().iter().all(fits).then_some(decimals)
}

/// The digits of a sum, a difference or a product, for the caller to give a type. `None` where an
/// operand is not small. A column of one value stands for that value in every row.
pub fn compute(operator: Operator, columns: &[ArrayRef]) -> Option<Decimal128Array> {
    let (left, right) = (small(&columns[0])?, small(&columns[1])?);
    let times = |a: i128, b: i64| i128::from(a as i64) * i128::from(b);
    if operator == Operator::Multiply {
        return each_pair(left, right, |a, b| times(a, b as i64));
    }
    let places = left.scale().max(right.scale());
    let factor = |own: &Decimal128Array| 10_i64.checked_pow((places - own.scale()) as u32);
    let (of_left, of_right) = (factor(left)?, factor(right)?);
    let of_right = if operator == Operator::Minus { -of_right } else { of_right };
    each_pair(left, right, |a, b| times(a, of_left) + times(b, of_right))
}

fn each_pair(
    left: &Decimal128Array,
    right: &Decimal128Array,
    operation: impl Fn(i128, i128) -> i128,
) -> Option<Decimal128Array> {
    let only = |column: &Decimal128Array| {
        (column.len() == 1 && column.is_valid(0)).then(|| column.value(0))
    };
    match (only(left), only(right)) {
        (Some(a), _) => Some(right.unary(|b| operation(a, b))),
        (_, Some(b)) => Some(left.unary(|a| operation(a, b))),
        _ => binary(left, right, operation).ok(),
    }
}

/// The column in another type with as many places. `None` where that takes more than a new label, or a
/// value does not fit.
pub(super) fn relabelled(column: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let decimals = column.as_primitive_opt::<Decimal128Type>()?;
    let DataType::Decimal128(digits, places) = *to else { return None };
    let limit = 10_u128.pow(digits.into());
    let all_fit = || decimals.values().iter().all(|value| value.unsigned_abs() < limit);
    (places == decimals.scale() && (digits >= decimals.precision() || all_fit()))
        .then(|| Arc::new(decimals.clone().with_data_type(to.clone())) as _)
}
