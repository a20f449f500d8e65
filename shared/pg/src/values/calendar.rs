//! The calendar, on wall-clock times in microseconds from 1970.

use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

use super::Computed;
use super::interval::Interval;
use super::zone::Zone;

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
pub const OUT_OF_RANGE: &str = "a date or time is out of range for ticklake";

/// What can be extracted from a time, or truncated to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Epoch,
}

impl Unit {
    pub fn parse(name: &str) -> Computed<Self> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "microsecond" | "microseconds" | "us" | "usec" | "usecs" => Self::Microsecond,
            "millisecond" | "milliseconds" | "ms" | "msec" | "msecs" => Self::Millisecond,
            "second" | "seconds" | "s" | "sec" | "secs" => Self::Second,
            "minute" | "minutes" | "m" | "min" | "mins" => Self::Minute,
            "hour" | "hours" | "h" | "hr" | "hrs" => Self::Hour,
            "day" | "days" | "d" => Self::Day,
            "week" | "weeks" | "w" => Self::Week,
            "month" | "months" | "mon" | "mons" => Self::Month,
            "quarter" | "qtr" => Self::Quarter,
            "year" | "years" | "y" | "yr" | "yrs" => Self::Year,
            "decade" | "decades" => Self::Decade,
            "century" | "centuries" => Self::Century,
            "millennium" | "millennia" => Self::Millennium,
            "dow" => Self::DayOfWeek,
            "isodow" => Self::IsoDayOfWeek,
            "doy" => Self::DayOfYear,
            "isoyear" => Self::IsoYear,
            "epoch" => Self::Epoch,
            _ => {
                return Err(
                    "a unit of time is not known; use one such as year, month, day or hour".into(),
                );
            }
        })
    }

    /// The length of a unit that is always as long, in microseconds.
    pub fn length(self) -> Option<i64> {
        [1, 1000, SECOND, MINUTE, HOUR, DAY].get(self as usize).copied()
    }

    /// The length of a unit that is made of months.
    pub fn months(self) -> Option<i32> {
        let past_month = (self as usize).checked_sub(Self::Month as usize)?;
        [1, 3, 12, 120, 1200, 12_000].get(past_month).copied()
    }

    /// How many places `extract` gives it. With any, its value is counted in microseconds.
    pub fn places(self) -> i32 {
        match self {
            Self::Second | Self::Epoch => 6,
            Self::Millisecond => 3,
            _ => 0,
        }
    }
}

pub fn civil(time: i64) -> Computed<NaiveDateTime> {
    Ok(DateTime::from_timestamp_micros(time).ok_or(OUT_OF_RANGE)?.naive_utc())
}

pub fn micros(time: NaiveDateTime) -> i64 {
    time.and_utc().timestamp_micros()
}

pub fn midnight(day: NaiveDate) -> i64 {
    micros(day.and_time(NaiveTime::MIN))
}

/// The start of a day. A negative year is BC, and there is no year 0.
pub fn make_day(year: i64, month: i64, day: i64) -> Computed<i64> {
    let date = || {
        let year = i32::try_from(year).ok().filter(|year| *year != 0)?;
        let year = year + i32::from(year < 0);
        NaiveDate::from_ymd_opt(year, month.try_into().ok()?, day.try_into().ok()?)
    };
    Ok(midnight(date().ok_or("there is no such day in the calendar")?))
}

/// A time of day, of which 24:00 and a 60th second run over into the next.
pub fn make_time(hour: i64, minute: i64, micros: i64) -> Computed<i64> {
    let in_range =
        (0..=24).contains(&hour) && (0..60).contains(&minute) && (0..61 * SECOND).contains(&micros);
    let time = in_range.then(|| hour * HOUR + minute * MINUTE + micros);
    Ok(time.filter(|time| *time <= DAY).ok_or("there is no such time of day")?)
}

pub fn extract(unit: Unit, time: i64) -> Computed<i64> {
    let at = civil(time)?;
    // The calendar has no year 0, century 0 or millennium 0.
    let counted = |year: i32, length: i32| (year - 1).div_euclid(length) + i32::from(year > 0);
    Ok(match unit {
        Unit::Microsecond | Unit::Millisecond | Unit::Second => time.rem_euclid(MINUTE),
        Unit::Minute => at.minute().into(),
        Unit::Hour => at.hour().into(),
        Unit::Day => at.day().into(),
        Unit::Week => at.iso_week().week().into(),
        Unit::Month => at.month().into(),
        Unit::Quarter => at.quarter().into(),
        Unit::Year => counted(at.year(), 1).into(),
        Unit::Decade => at.year().div_euclid(10).into(),
        Unit::Century => counted(at.year(), 100).into(),
        Unit::Millennium => counted(at.year(), 1000).into(),
        Unit::DayOfWeek => at.weekday().num_days_from_sunday().into(),
        Unit::IsoDayOfWeek => at.weekday().number_from_monday().into(),
        Unit::DayOfYear => at.ordinal().into(),
        Unit::IsoYear => counted(at.iso_week().year(), 1).into(),
        Unit::Epoch => time,
    })
}

pub fn truncate(unit: Unit, time: i64) -> Computed<i64> {
    let day = civil(time)?.date();
    if let Some(length) = unit.length() {
        return Ok(time - time.rem_euclid(length));
    }
    if unit == Unit::Week {
        return Ok(midnight(day) - i64::from(day.weekday().num_days_from_monday()) * DAY);
    }
    let length = unit.months().ok_or("a time cannot be truncated to that unit")?;
    let month = day.year() * 12 + day.month0() as i32;
    // Centuries and millennia start with a year 1.
    let origin = if unit >= Unit::Century { 12 } else { 0 };
    let first = month - (month - origin).rem_euclid(length);
    let first = NaiveDate::from_ymd_opt(first.div_euclid(12), first.rem_euclid(12) as u32 + 1, 1);
    Ok(midnight(first.ok_or(OUT_OF_RANGE)?))
}

/// Below a day the clocks' offset is kept, so that an hour which occurs twice stays two hours.
pub fn truncate_instant(unit: Unit, instant: i64, zone: Zone) -> Computed<i64> {
    let start = truncate(unit, zone.wall_clock(instant)?)?;
    if unit < Unit::Day { Ok(start - zone.offset(instant)?) } else { zone.instant(start) }
}

/// Months and then days are added on the zone's calendar, and the rest as time that passes.
pub fn add(mut instant: i64, interval: Interval, zone: Zone) -> Computed<i64> {
    if interval.months != 0 {
        let at = civil(zone.wall_clock(instant)?)?;
        let months = interval.months;
        let moved = if months < 0 {
            at.checked_sub_months(Months::new(months.unsigned_abs()))
        } else {
            at.checked_add_months(Months::new(months.unsigned_abs()))
        };
        instant = zone.instant(micros(moved.ok_or(OUT_OF_RANGE)?))?;
    }
    if interval.days != 0 {
        let days = i64::from(interval.days).saturating_mul(DAY);
        instant = zone.instant(zone.wall_clock(instant)?.saturating_add(days))?;
    }
    Ok(instant.saturating_add(interval.micros))
}

/// `end` less `start`, in years, months and days as a person's age is given.
pub fn age(end: i64, start: i64) -> Computed<Interval> {
    if end < start {
        return age(start, end)?.negated();
    }
    let later = civil(end)?;
    let earlier = civil(start)?;
    let mut micros = end.rem_euclid(DAY) - start.rem_euclid(DAY);
    let mut days = later.day() as i32 - earlier.day() as i32;
    let mut months = (later.year() - earlier.year()) * 12;
    months += later.month() as i32 - earlier.month() as i32;
    if micros < 0 {
        micros += DAY;
        days -= 1;
    }
    if days < 0 {
        days += i32::from(earlier.num_days_in_month());
        months -= 1;
    }
    Ok(Interval { months, days, micros })
}

/// How many starts of a `unit` lie after `start`, up to `end`.
pub fn boundaries(unit: Unit, start: i64, end: i64) -> Computed<i64> {
    let start = truncate(unit, start)?;
    let end = truncate(unit, end)?;
    match unit.months() {
        Some(length) => Ok((age(end, start)?.months / length).into()),
        None => Ok(end.checked_sub(start).ok_or(OUT_OF_RANGE)? / unit.length().unwrap_or(7 * DAY)),
    }
}

pub fn last_day(time: i64) -> Computed<i64> {
    let days = i64::from(civil(time)?.num_days_in_month());
    Ok(truncate(Unit::Month, time)? + (days - 1) * DAY)
}
