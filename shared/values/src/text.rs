//! A value as text that loses nothing, and that [`crate::parse`] reads back.

use arrow::array::{Array, AsArray};
use arrow::datatypes::*;
use arrow::util::display::array_value_to_string;
use chrono::{DateTime, NaiveDate};
use serde_json::Value;

use crate::number::EXACT_BELOW;

pub(crate) const BINARY_PREFIX: &str = "\\x";

/// `None` for null. Binary is `\x` and hex, an instant ends in `Z`, and a nested value is JSON.
pub fn text_at(array: &dyn Array, row: usize) -> Option<String> {
    if array.data_type() == &DataType::Null || array.is_null(row) {
        return None;
    }
    let binary = |bytes: &[u8]| format!("{BINARY_PREFIX}{}", hex::encode(bytes));
    Some(match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().value(row).to_owned(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).to_string(),
        DataType::Float16 => float(array.as_primitive::<Float16Type>().value(row).to_f32()),
        DataType::Float32 => float(array.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => float(array.as_primitive::<Float64Type>().value(row)),
        DataType::Decimal128(_, scale) => {
            // All of its digits, even where they are more than its type's.
            let value = array.as_primitive::<Decimal128Type>().value(row);
            Decimal128Type::format_decimal(value, u8::MAX, *scale)
        }
        DataType::Binary => binary(array.as_binary::<i32>().value(row)),
        DataType::LargeBinary => binary(array.as_binary::<i64>().value(row)),
        DataType::BinaryView => binary(array.as_binary_view().value(row)),
        DataType::FixedSizeBinary(_) => binary(array.as_fixed_size_binary().value(row)),
        DataType::Date32 => {
            let days = array.as_primitive::<Date32Type>().value(row);
            NaiveDate::from_epoch_days(days)
                .map_or_else(|| format!("{days} days from 1970"), |date| date.to_string())
        }
        DataType::Timestamp(unit, zone) => instant(raw_time(array, row), *unit, zone.is_some()),
        DataType::Duration(unit) => (i128::from(raw_time(array, row)) * 1_000_000
            / i128::from(per_second(*unit)))
        .to_string(),
        DataType::Time32(unit) | DataType::Time64(unit) => time_of_day(raw_time(array, row), *unit),
        DataType::Dictionary(..) => {
            let one = array.slice(row, 1);
            let dictionary = one.as_any_dictionary();
            return text_at(dictionary.values(), dictionary.normalized_keys()[0]);
        }
        kind if kind.is_nested() => json_at(array, row).to_string(),
        _ => array_value_to_string(array, row).unwrap_or_else(|error| error.to_string()),
    })
}

/// A value as JSON. What a JSON number cannot hold exactly is a string.
pub fn json_at(array: &dyn Array, row: usize) -> Value {
    if array.data_type() == &DataType::Null || array.is_null(row) {
        return Value::Null;
    }
    let items = |items: &dyn Array| (0..items.len()).map(|item| json_at(items, item)).collect();
    match array.data_type() {
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::List(_) => items(&array.as_list::<i32>().value(row)),
        DataType::LargeList(_) => items(&array.as_list::<i64>().value(row)),
        DataType::FixedSizeList(..) => items(&array.as_fixed_size_list().value(row)),
        DataType::Map(..) => items(&array.as_map().value(row)),
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            members.map(|(field, member)| (field.name().clone(), json_at(member, row))).collect()
        }
        DataType::Dictionary(..) => {
            let one = array.slice(row, 1);
            let dictionary = one.as_any_dictionary();
            json_at(dictionary.values(), dictionary.normalized_keys()[0])
        }
        kind if kind.is_nested() => array_value_to_string(array, row).unwrap_or_default().into(),
        kind => {
            let text = text_at(array, row).unwrap_or_default();
            let exact = |number: &serde_json::Number| {
                crate::number::Number::parse(&number.to_string())
                    == crate::number::Number::parse(&text)
            };
            match text.parse().ok().filter(|number| kind.is_numeric() && exact(number)) {
                Some(number) => Value::Number(number),
                None => Value::String(text),
            }
        }
    }
}

pub(crate) fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

fn raw_time(array: &dyn Array, row: usize) -> i64 {
    let data = array.to_data();
    match array.data_type() {
        DataType::Time32(_) => i64::from(data.buffer::<i32>(0)[row]),
        _ => data.buffer::<i64>(0)[row],
    }
}

/// The shortest spelling that reads back as the same float.
fn float<F: std::fmt::Display + std::fmt::LowerExp>(value: F) -> String {
    let plain = value.to_string();
    if plain.len() > 40 { format!("{value:e}") } else { plain }
}

fn instant(value: i64, unit: TimeUnit, zoned: bool) -> String {
    let per_second = per_second(unit);
    let nanos = value.rem_euclid(per_second) * (1_000_000_000 / per_second);
    match DateTime::from_timestamp(value.div_euclid(per_second), nanos as u32) {
        Some(time) => {
            format!("{}{}", time.format("%Y-%m-%dT%H:%M:%S%.f"), if zoned { "Z" } else { "" })
        }
        None => format!("{value} {unit} from 1970"),
    }
}

/// Unlike a clock type, this also spells 24:00:00, which PostgreSQL allows.
fn time_of_day(value: i64, unit: TimeUnit) -> String {
    let sign = if value < 0 { "-" } else { "" };
    let value = value.unsigned_abs();
    let per_second = per_second(unit) as u64;
    let seconds = value / per_second;
    let nanos = value % per_second * (1_000_000_000 / per_second);
    let fraction = match nanos {
        0 => String::new(),
        _ if nanos.is_multiple_of(1000) => format!(".{:06}", nanos / 1000),
        _ => format!(".{nanos:09}"),
    };
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// As [`text_at`], but a double that is too large to be exact has an exponent, so that it is not
/// taken for a whole number when it is restored.
pub fn text_to_rescue(array: &dyn Array, row: usize) -> Option<String> {
    let text = text_at(array, row)?;
    let is_large = |value: &f64| array.data_type().is_floating() && value.abs() >= EXACT_BELOW;
    let large = text.parse().ok().filter(is_large);
    Some(large.map_or(text, |value| format!("{value:e}")))
}
