//! `to_char`, `to_date` and `to_timestamp`, and the `try_` forms that give null for a bad text.
//!
//! ```text
//! before  to_char(day, 'YYYY-MM') is 'YYYY-MM'      to_timestamp(text, '%d/%m/%Y'), in UTC
//! after   '2024-03'                                 in the session's time zone
//! ```

use arrow::datatypes::DataType;
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::logical_expr::Expr;
use ticklake_pg::typed::call::{Call, Shown};
use ticklake_pg::typed::row::{OnFailure, Row, Value};
use ticklake_pg::typed::types::{self, Kind};
use ticklake_pg::typed::{Operand, Typing};
use ticklake_pg::values::calendar::{self, SECOND};
use ticklake_pg::values::number_pattern::Pattern;
use ticklake_pg::values::time_text::Written;
use ticklake_pg::values::zone::Zone;
use ticklake_pg::values::{Computed, float, time_pattern};

use super::function;
use super::times::as_time;
use crate::Result;

pub(super) const OWN: &[&str] = &["try_to_date", "try_to_timestamp"];

pub(super) fn correct(expr: &Expr, typing: &Typing) -> Result<Option<Expr>> {
    let Some((name, arguments)) = function(expr) else { return Ok(None) };
    let operands = typing.operands(arguments)?;
    let on_failure = if name.starts_with("try_") { OnFailure::GiveNull } else { OnFailure::Throw };
    // The others are DataFusion's, and take a number in their own unit.
    let (returns, unit) = match (name.trim_start_matches("try_"), &operands[..]) {
        ("to_char", [value, pattern]) => return to_char(value, pattern, typing),
        ("to_date", [_, ..]) => (DataType::Date32, 1),
        ("to_timestamp", [_, ..]) => (types::instant(), 1),
        (_, [value, ..]) if value.kind.is_number() => return Ok(None),
        ("to_timestamp_seconds", [_, ..]) => (types::instant(), SECOND),
        ("to_timestamp_millis", [_, ..]) => (types::instant(), 1000),
        ("to_timestamp_micros" | "to_timestamp_nanos", [_, ..]) => (types::instant(), 1),
        _ => return Ok(None),
    };
    let shown = Shown::Function(name.to_owned());
    let call = match &operands[..] {
        [seconds] if seconds.kind.is_number() && returns != DataType::Date32 => {
            Call::by_row(shown, returns, |row| match (row.float(0) * 1e6).round_ties_even() {
                micros if micros.is_finite() => Ok(Value::Time(micros as i64)),
                _ => Err(calendar::OUT_OF_RANGE.into()),
            })
        }
        [value] if !matches!(value.kind, Kind::Text | Kind::Null) => {
            typing.conversion(value, &returns)?.call(shown)
        }
        [_, patterns @ ..] => {
            for pattern in patterns {
                check(pattern, time_pattern::check_readable)?;
            }
            let zone =
                if returns == DataType::Date32 { None } else { Some(typing.session_zone()?) };
            let texts = operands.iter().map(|operand| typing.convert(operand, &DataType::Utf8));
            let call = Call::by_row(shown, returns, move |row| {
                let written = read(row)?;
                let time = zone.map_or_else(|| written.date(), |zone| written.instant(zone))?;
                Ok(Value::Time(time - time.rem_euclid(unit)))
            });
            return Ok(Some(call.on_failure(on_failure).of(typing, texts.collect::<Result<_>>()?)));
        }
        [] => return Ok(None),
    };
    Ok(Some(call.on_failure(on_failure).of(typing, vec![operands[0].expr.clone()])))
}

/// By the first of the patterns that fits, or as a cast reads it where there is none.
fn read(row: &Row) -> Computed<Written> {
    let mut attempts = (1..row.width()).map(|at| time_pattern::parse(row.text(0), row.text(at)));
    let first = attempts.next().unwrap_or_else(|| Written::parse(row.text(0)));
    first.or_else(|reason| attempts.find(Result::is_ok).unwrap_or(Err(reason)))
}

/// Refuses a literal pattern that would fail on every row.
fn check<T>(pattern: &Operand, attempt: impl Fn(&str) -> Computed<T>) -> Result<()> {
    let attempted = pattern.untyped().map(attempt).transpose();
    attempted.map(drop).map_err(|reason| plan_datafusion_err!("{reason}"))
}

fn to_char(value: &Operand, pattern: &Operand, typing: &Typing) -> Result<Option<Expr>> {
    let pattern_text = typing.convert(pattern, &DataType::Utf8)?;
    if value.kind.is_number() {
        check(pattern, Pattern::parse)?;
        let sure_digits = match value.data_type {
            DataType::Float32 => Some(float::REAL_DIGITS),
            DataType::Float64 => Some(float::DOUBLE_DIGITS),
            _ => None,
        };
        let body = move |row: &Row| number(row, sure_digits).map(Value::Text);
        return Ok(Some(typing.function(
            "to_char",
            vec![value.expr.clone(), pattern_text],
            DataType::Utf8,
            body,
        )));
    }
    let time = match (value.kind, pattern.untyped()) {
        // These two are DataFusion's own.
        (Kind::Interval, Some("pretty" | "ISO8601")) => return Ok(None),
        (Kind::Interval, _) => {
            return plan_err!(
                "to_char cannot show an interval; cast it to text, or extract its parts"
            );
        }
        (Kind::Time, _) => value.clone(),
        _ => as_time(value, typing)?,
    };
    check(pattern, |pattern| time_pattern::format(0, Some(Zone::UTC), pattern))?;
    let zone = if time.kind == Kind::Instant { Some(typing.session_zone()?) } else { None };
    Ok(Some(typing.function(
        "to_char",
        vec![time.expr, pattern_text],
        DataType::Utf8,
        move |row| match row.text(1) {
            "" => Ok(Value::Null),
            pattern => time_pattern::format(row.time(0), zone, pattern).map(Value::Text),
        },
    )))
}

/// A float has `sure_digits`, and no more places are shown than those leave.
fn number(row: &Row, sure_digits: Option<usize>) -> Computed<String> {
    let pattern = Pattern::parse(row.text(1))?;
    let Some(sure_digits) = sure_digits else {
        return Ok(pattern.format(&row.numeric(0).round(pattern.places() as i32)?.to_string()));
    };
    let value = row.float(0);
    if !value.is_finite() {
        return Err("NaN and infinity are out of range for ticklake's to_char".into());
    }
    let whole_digits = format!("{:.0}", value.abs()).len();
    let places = pattern.places().min(sure_digits.saturating_sub(whole_digits));
    Ok(pattern.format(&format!("{value:.places$}")))
}
