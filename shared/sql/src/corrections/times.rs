//! Functions of dates and times. They use the session's time zone, and reach from the year 1 to 9999.
//!
//! ```text
//! before  date_trunc('day', sold), in UTC        extract(hour FROM b - a), all of the hours
//! after   in the session's time zone             those past the whole days
//! ```

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::functions::datetime::now;
use datafusion::logical_expr::{Expr, lit};
use ticklake_definition::SessionZone;
use ticklake_pg::typed::call::{Call, Shown};
use ticklake_pg::typed::row::{Row, Value};
use ticklake_pg::typed::types::{self, Kind, Purpose};
use ticklake_pg::typed::{Operand, Typing};
use ticklake_pg::values::Computed;
use ticklake_pg::values::calendar::{self, DAY, SECOND, Unit};
use ticklake_pg::values::interval::Interval;
use ticklake_pg::values::numeric::Numeric;
use ticklake_pg::values::zone::Zone;

use super::function;
use crate::Result;

pub(super) const OWN: &[&str] = &[
    "age",
    "date",
    "date_diff",
    "datediff",
    "extract",
    "last_day",
    "localtimestamp",
    "make_timestamp",
    "timezone",
];

pub(super) fn correct(expr: &Expr, typing: &Typing) -> Result<Option<Expr>> {
    let Some((name, arguments)) = function(expr) else { return Ok(None) };
    let operands = typing.operands(arguments)?;
    let present = || typing.operand(&present_instant());
    let cast = |operand: &Operand, to: DataType| -> Result<Expr> {
        let call = typing.conversion(operand, &to)?.call(Shown::Cast(types::name(&to)));
        Ok(call.of(typing, vec![operand.expr.clone()]))
    };
    Ok(Some(match (name, &operands[..]) {
        ("current_date", []) => cast(&present()?, DataType::Date32)?,
        ("current_time", []) => cast(&present()?, types::TIME)?,
        ("localtimestamp", []) => cast(&present()?, types::TIMESTAMP)?,
        ("date", [time]) => cast(time, DataType::Date32)?,
        ("to_local_time", [time]) => cast(time, types::TIMESTAMP)?,
        ("extract" | "date_part", [unit, time]) => extract(name, unit, time, typing)?,
        ("date_trunc", [unit, time]) => truncate(unit, time, None, typing)?,
        ("date_trunc", [unit, time, zone]) => truncate(unit, time, Some(zone), typing)?,
        ("date_bin", [stride, time]) => {
            bin(stride, time, &typing.operand(&lit("1970-01-01"))?, typing)?
        }
        ("date_bin", [stride, time, origin]) => bin(stride, time, origin, typing)?,
        ("timezone", [zone, time]) => at_time_zone(zone, time, typing)?,
        ("age", [end, start]) => age(end, start, typing)?,
        ("age", [start]) => age(
            &Operand::new(cast(&present()?, DataType::Date32)?, DataType::Date32),
            start,
            typing,
        )?,
        ("date_diff" | "datediff", [unit, start, end]) => difference(unit, start, end, typing)?,
        ("last_day", [time]) => {
            let body = |row: &Row| calendar::last_day(row.time(0)).map(Value::Time);
            typing.function(
                name,
                vec![typing.convert(time, &DataType::Date32)?],
                DataType::Date32,
                body,
            )
        }
        ("make_date", [_, _, _]) => make(name, &operands, DataType::Date32, typing)?,
        ("make_timestamp", [_, _, _, _, _, _]) => make(name, &operands, types::TIMESTAMP, typing)?,
        _ => return Ok(None),
    }))
}

/// DataFusion's `now()`, which is an instant only where its options name a zone.
fn present_instant() -> Expr {
    let mut options = ConfigOptions::new();
    options.execution.time_zone = Some("UTC".into());
    now(&options).call(Vec::new())
}

/// A date as the start of its day. PostgreSQL takes that in the session's zone; without one, the
/// day is left without a zone, which is enough to truncate it and take its parts.
pub(super) fn as_time(operand: &Operand, typing: &Typing) -> Result<Operand> {
    let to = match (operand.kind, typing.zone) {
        (Kind::Timestamp, _) | (Kind::Date, SessionZone::Several(_)) => types::TIMESTAMP,
        (Kind::Date | Kind::Instant | Kind::Text | Kind::Null, _) => types::instant(),
        _ => {
            return plan_err!(
                "{} is not a date or a timestamp; cast it",
                types::name(&operand.data_type)
            );
        }
    };
    Ok(Operand::new(typing.convert(operand, &to)?, to))
}

/// The zone whose clocks show `time`. Anything but an instant is already as the clocks show it.
pub(super) fn zone_of(time: &Operand, typing: &Typing) -> Result<Zone> {
    if time.kind == Kind::Instant { typing.session_zone() } else { Ok(Zone::UTC) }
}

/// Reads an argument that is nearly always a literal: once, as the SQL is planned, or else per row.
fn setting<T: Copy + Send + Sync + 'static>(
    operand: &Operand,
    at: usize,
    parse: fn(&str) -> Computed<T>,
) -> Result<impl Fn(&Row) -> Computed<T> + Send + Sync + use<T>> {
    let fixed = operand
        .untyped()
        .map(parse)
        .transpose()
        .map_err(|reason| plan_datafusion_err!("{reason}"))?;
    Ok(move |row: &Row| fixed.map_or_else(|| parse(row.text(at)), Ok))
}

fn extract(name: &str, unit: &Operand, time: &Operand, typing: &Typing) -> Result<Expr> {
    let fixed = unit.untyped().and_then(|unit| Unit::parse(unit).ok());
    let unit_of = setting(unit, 0, Unit::parse)?;
    let time = match time.kind {
        Kind::Date | Kind::Time | Kind::Interval => time.clone(),
        _ => as_time(time, typing)?,
    };
    let returns = match (name, fixed) {
        ("extract", Some(Unit::Epoch)) if time.kind == Kind::Date => types::WHOLE_BIGINT,
        ("extract", Some(unit)) if unit.places() == 0 => types::WHOLE_INTEGER,
        ("extract", Some(unit)) => types::exact(18, unit.places()),
        (_, Some(unit)) if unit.places() == 0 => types::WHOLE_DOUBLE,
        _ => DataType::Float64,
    };
    let zone = if fixed == Some(Unit::Epoch) { Zone::UTC } else { zone_of(&time, typing)? };
    let is_interval = time.kind == Kind::Interval;
    let arguments = vec![typing.convert(unit, &DataType::Utf8)?, time.expr];
    let call = Call::by_row(Shown::Function(name.to_owned()), returns, move |row| {
        let unit = unit_of(row)?;
        let value = match unit {
            _ if is_interval => row.interval(1).extract(unit)?,
            Unit::Epoch => row.time(1).into(),
            _ => calendar::extract(unit, zone.wall_clock(row.time(1))?)?.into(),
        };
        Ok(Value::Numeric(Numeric::new(value, unit.places())))
    });
    Ok(call.guarded(false).of(typing, arguments))
}

fn truncate(
    unit: &Operand,
    time: &Operand,
    zone: Option<&Operand>,
    typing: &Typing,
) -> Result<Expr> {
    const NAME: &str = "date_trunc";
    let unit_of = setting(unit, 0, Unit::parse)?;
    let mut arguments = vec![typing.convert(unit, &DataType::Utf8)?];
    if let Some(zone) = zone {
        let zone_of = setting(zone, 2, Zone::parse)?;
        arguments.extend([
            typing.convert(time, &types::instant())?,
            typing.convert(zone, &DataType::Utf8)?,
        ]);
        return Ok(typing.function(NAME, arguments, types::instant(), move |row| {
            calendar::truncate_instant(unit_of(row)?, row.time(1), zone_of(row)?).map(Value::Time)
        }));
    }
    if time.kind == Kind::Interval {
        arguments.push(time.expr.clone());
        let body = move |row: &Row| row.interval(1).truncate(unit_of(row)?).map(Value::Interval);
        return Ok(typing.function(NAME, arguments, types::INTERVAL, body));
    }
    let time = if time.kind == Kind::Time { time.clone() } else { as_time(time, typing)? };
    let zone = zone_of(&time, typing)?;
    arguments.push(time.expr);
    Ok(typing.function(NAME, arguments, time.data_type, move |row| {
        calendar::truncate_instant(unit_of(row)?, row.time(1), zone).map(Value::Time)
    }))
}

fn bin(stride: &Operand, time: &Operand, origin: &Operand, typing: &Typing) -> Result<Expr> {
    let time = as_time(time, typing)?;
    let zone = zone_of(&time, typing).ok();
    let origin = typing.convert(origin, &time.data_type)?;
    let arguments = vec![typing.convert(stride, &types::INTERVAL)?, time.expr, origin];
    Ok(typing.function("date_bin", arguments, time.data_type, move |row| {
        let stride = row.interval(0);
        let time = row.time(1);
        let origin = row.time(2);
        if let (Interval { months: months @ 1.., days: 0, micros: 0 }, Some(zone)) = (stride, zone)
        {
            let passed = calendar::age(zone.wall_clock(time)?, zone.wall_clock(origin)?)?;
            let passed = passed.months - i32::from(passed.days < 0 || passed.micros < 0);
            let whole =
                Interval { months: passed - passed.rem_euclid(months), ..Interval::default() };
            return calendar::add(origin, whole, zone).map(Value::Time);
        }
        if stride.months != 0 || stride.length() <= 0 {
            return Err("the stride of date_bin must be positive, and either months or time".into());
        }
        let past = (i128::from(time) - i128::from(origin)).rem_euclid(stride.length());
        Ok(Value::Time(time.saturating_sub(past as i64)))
    }))
}

/// An instant becomes what the zone's clocks showed, and a wall-clock time the instant it was there.
fn at_time_zone(zone: &Operand, time: &Operand, typing: &Typing) -> Result<Expr> {
    let zone_of = setting(zone, 0, Zone::parse)?;
    let takes = if time.kind == Kind::Timestamp { types::TIMESTAMP } else { types::instant() };
    if zone.has_type() && zone.kind != Kind::Text || time.has_type() && !time.kind.is_dated() {
        return plan_err!("AT TIME ZONE takes a timestamp and the name of a zone; cast them");
    }
    let arguments = vec![typing.convert(zone, &DataType::Utf8)?, typing.convert(time, &takes)?];
    Ok(match time.kind {
        Kind::Timestamp => typing.function("timezone", arguments, types::instant(), move |row| {
            zone_of(row)?.instant(row.time(1)).map(Value::Time)
        }),
        _ => typing.function("timezone", arguments, types::TIMESTAMP, move |row| {
            zone_of(row)?.wall_clock(row.time(1)).map(Value::Time)
        }),
    })
}

fn age(end: &Operand, start: &Operand, typing: &Typing) -> Result<Expr> {
    let both = typing.unify(&[end.clone(), start.clone()], Purpose::Operator)?;
    let end = as_time(&both[0], typing)?;
    let start = as_time(&both[1], typing)?;
    let zone = zone_of(&end, typing)?;
    Ok(typing.function("age", vec![end.expr, start.expr], types::INTERVAL, move |row| {
        calendar::age(zone.wall_clock(row.time(0))?, zone.wall_clock(row.time(1))?)
            .map(Value::Interval)
    }))
}

/// Days and longer units are counted on the zone's calendar, and shorter ones as they pass.
fn difference(unit: &Operand, start: &Operand, end: &Operand, typing: &Typing) -> Result<Expr> {
    let unit_of = setting(unit, 0, Unit::parse)?;
    let mut both = typing.unify(&[start.clone(), end.clone()], Purpose::Operator)?;
    if !both[0].kind.is_dated() {
        both = vec![as_time(&both[0], typing)?, as_time(&both[1], typing)?];
    }
    let zone = zone_of(&both[0], typing)?;
    let mut arguments = vec![typing.convert(unit, &DataType::Utf8)?];
    arguments.extend(both.into_iter().map(|time| time.expr));
    Ok(typing.function("date_diff", arguments, DataType::Int64, move |row| {
        let unit = unit_of(row)?;
        let start = row.time(1);
        let end = row.time(2);
        let offset = zone.offset(start)?;
        let end_offset = if unit < Unit::Day { offset } else { zone.offset(end)? };
        calendar::boundaries(unit, start + offset, end + end_offset).map(Value::Integer)
    }))
}

fn make(name: &str, parts: &[Operand], returns: DataType, typing: &Typing) -> Result<Expr> {
    let takes = |at: usize| if at == 5 { DataType::Float64 } else { DataType::Int64 };
    let arguments = parts.iter().enumerate().map(|(at, part)| typing.convert(part, &takes(at)));
    Ok(typing.function(name, arguments.collect::<Result<_>>()?, returns, |row| {
        let day = calendar::make_day(row.integer(0), row.integer(1), row.integer(2))?;
        if row.width() == 3 {
            return Ok(Value::Time(day));
        }
        let micros = if row.float(5).is_nan() {
            DAY
        } else {
            (row.float(5) * SECOND as f64).round_ties_even() as i64
        };
        Ok(Value::Time(day + calendar::make_time(row.integer(3), row.integer(4), micros)?))
    }))
}
