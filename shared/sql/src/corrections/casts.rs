//! Casts, and the names of types.
//!
//! ```text
//! before  CAST(19.99 * 100 AS int), cut to 1998        CAST(sold AS date), in UTC
//! after   rounded to 1999, or an error                 in the session's time zone
//! ```

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::plan_err;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{self, CharacterLength, ExactNumberInfo, TimezoneInfo};
use ticklake_pg::typed::call::{Call, Shown};
use ticklake_pg::typed::row::{OnFailure, Value};
use ticklake_pg::typed::types::{self, Kind};
use ticklake_pg::typed::{Operand, Typing};
use ticklake_pg::values::calendar::{DAY, SECOND};
use ticklake_pg::values::json;

use crate::Result;

/// What a type says beyond Arrow's. It travels from [`Types`] to [`correct`] as a field's metadata.
const LENGTH: &str = "length";
const PRECISION: &str = "precision";
const JSON: &str = "json";
/// PostgreSQL rounds a timestamp's fraction away from the start of the year 2000.
const ROUNDING_ORIGIN: i64 = 10_957 * DAY;

#[derive(Debug)]
pub(crate) struct Types;

impl TypePlanner for Types {
    fn plan_type_field(&self, written: &ast::DataType) -> Result<Option<FieldRef>> {
        use ast::DataType as T;
        let (data_type, modifier) = match written {
            T::Numeric(ExactNumberInfo::None) | T::Decimal(ExactNumberInfo::None) => {
                (types::QUOTIENT, None)
            }
            T::Numeric(size) | T::Decimal(size) => (decimal(size)?, None),
            T::Float(ExactNumberInfo::Precision(..=24)) => (DataType::Float32, None),
            T::Float(_) => (DataType::Float64, None),
            T::Timestamp(precision, zone) => {
                let is_zoned = matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone);
                let data_type = if is_zoned { types::instant() } else { types::TIMESTAMP };
                (data_type, precision.map(|places| (PRECISION, places.min(6).to_string())))
            }
            T::Varchar(Some(CharacterLength::IntegerLength { length, .. }))
            | T::CharacterVarying(Some(CharacterLength::IntegerLength { length, .. }))
            | T::Char(Some(CharacterLength::IntegerLength { length, .. }))
            | T::Character(Some(CharacterLength::IntegerLength { length, .. })) => {
                (DataType::Utf8, Some((LENGTH, length.to_string())))
            }
            T::Char(None) | T::Character(None) => (DataType::Utf8, Some((LENGTH, 1.to_string()))),
            T::CharacterVarying(None) => (DataType::Utf8, None),
            T::JSON | T::JSONB => (DataType::Utf8, Some((JSON, written.to_string()))),
            T::Uuid => {
                return plan_err!(
                    "there is no type uuid; a UUID is text, so compare it in lower case"
                );
            }
            _ => return Ok(None),
        };
        let metadata: HashMap<_, _> =
            modifier.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        Ok(Some(Arc::new(Field::new("", data_type, true).with_metadata(metadata))))
    }
}

fn decimal(size: &ExactNumberInfo) -> Result<DataType> {
    match *size {
        ExactNumberInfo::Precision(precision @ 1..=38) => {
            Ok(DataType::Decimal128(precision as u8, 0))
        }
        ExactNumberInfo::PrecisionAndScale(precision @ 1..=38, scale)
            if (0..=precision as i64).contains(&scale) =>
        {
            Ok(DataType::Decimal128(precision as u8, scale as i8))
        }
        _ => plan_err!(
            "numeric{size} is not supported: it can have up to 38 digits, of which any may be places"
        ),
    }
}

pub(super) fn correct(expr: &Expr, typing: &Typing) -> Result<Option<Expr>> {
    let (value, field, on_failure) = match expr {
        Expr::Cast(cast) => (&cast.expr, &cast.field, OnFailure::Throw),
        Expr::TryCast(cast) => (&cast.expr, &cast.field, OnFailure::GiveNull),
        _ => return Ok(None),
    };
    let operand = typing.operand(value)?;
    let to = match field.data_type() {
        &types::QUOTIENT => unconstrained(&operand),
        other => other.clone(),
    };
    let mut call = typing.conversion(&operand, &to)?.call(Shown::Cast(types::name(&to)));
    call.on_failure = on_failure;
    let converted = typing.checked(call.of(typing, vec![operand.expr]))?;
    let Some((key, value)) = field.metadata().iter().next() else { return Ok(Some(converted)) };
    let modifier = modifier(key, value, to).on_failure(on_failure);
    Ok(Some(modifier.of(typing, vec![converted])))
}

/// A plain `numeric` keeps the places that a number has.
fn unconstrained(operand: &Operand) -> DataType {
    let data_type = operand.type_beside(&types::QUOTIENT);
    match Kind::of(&data_type) {
        Kind::Integer => types::exact(types::digits(&data_type).0, 0),
        Kind::Numeric if types::is_whole(&data_type) => DataType::Decimal128(38, 0),
        Kind::Numeric => data_type,
        _ => types::QUOTIENT,
    }
}

fn modifier(key: &str, value: &str, data_type: DataType) -> Call {
    let size: u32 = value.parse().unwrap_or(u32::MAX);
    match (key, value) {
        (LENGTH, _) => {
            Call::by_row(Shown::Function(format!("varchar_{size}")), data_type, move |row| {
                Ok(Value::Text(row.text(0).chars().take(size as usize).collect()))
            })
        }
        (PRECISION, _) => {
            Call::by_row(Shown::Function(format!("timestamp_{size}")), data_type, move |row| {
                let since = row.time(0) - ROUNDING_ORIGIN;
                let step = SECOND / 10_i64.pow(size);
                Ok(Value::Time(
                    (since + since.signum() * (step / 2)) / step * step + ROUNDING_ORIGIN,
                ))
            })
        }
        (_, "JSONB") => Call::by_row(Shown::Function("jsonb".into()), data_type, |row| {
            json::normalized(json::parse(row.text(0))?, json::Places::Kept).map(Value::Text)
        }),
        _ => Call::by_row(Shown::Function("json".into()), data_type, |row| {
            json::parse(row.text(0)).map(|_| Value::Text(row.text(0).to_owned()))
        }),
    }
}
