//! Dates and times to and from text, as a cast has them.

use std::sync::LazyLock;

use chrono::Datelike;
use regex::Regex;

use super::Computed;
use super::calendar::{DAY, HOUR, MINUTE, SECOND, civil, make_day, make_time};
use super::zone::{Zone, parse_offset};

const INVALID: &str = "a text is not a date or time such as 2024-03-31 22:30:00; read other forms with to_date or to_timestamp and a pattern, or use try_cast to get null instead";

/// Only forms with the year first, since `01/02/2024` has two meanings.
static TIME: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(concat!(
        r"^(?:(?<year>[0-9]{4,6})[-/.](?<month>[0-9]{1,2})[-/.](?<day>[0-9]{1,2})",
        r"|(?<compact>[0-9]{8}))?",
        r"(?:(?:^|[ Tt]+)(?<hour>[0-9]{1,2}):(?<minute>[0-9]{1,2})",
        r"(?::(?<second>[0-9]{1,2}(?:\.[0-9]*)?))? *(?<half>[AaPp][Mm]\b)?)?",
        r" *(?:(?<offset>[+-][0-9:]+)|(?<zone>[A-Za-z][A-Za-z0-9/_+-]*))?$",
    ))
});

/// What a text says of a time.
pub struct Written {
    /// The start of its day.
    pub day: Option<i64>,
    pub time_of_day: Option<i64>,
    pub zone: Option<Zone>,
}

impl Written {
    pub fn parse(text: &str) -> Computed<Self> {
        let pattern = TIME.as_ref().map_err(ToString::to_string)?;
        let found = pattern.captures(text.trim_ascii()).ok_or(INVALID)?;
        let part = |name| found.name(name).map(|part| part.as_str());
        let number = |name| part(name).and_then(|digits| digits.parse::<i64>().ok());
        let day = match (number("year"), number("month"), number("day"), number("compact")) {
            (Some(year), Some(month), Some(day), _) => Some(make_day(year, month, day)?),
            (.., Some(all)) => Some(make_day(all / 10_000, all / 100 % 100, all % 100)?),
            _ => None,
        };
        let mut time_of_day = None;
        if let (Some(mut hour), Some(minute)) = (number("hour"), number("minute")) {
            if let Some(half) = part("half") {
                hour = hour_of_day(hour, half.eq_ignore_ascii_case("pm"))?;
            }
            let seconds: f64 = part("second").and_then(|text| text.parse().ok()).unwrap_or(0.0);
            time_of_day = Some(make_time(hour, minute, (seconds * 1e6).round_ties_even() as i64)?);
        }
        let zone = match (part("offset"), part("zone")) {
            (Some(offset), _) => Some(Zone::Fixed(parse_offset(offset).ok_or(INVALID)?)),
            (_, Some(name)) => Some(Zone::parse(name).map_err(|_| INVALID)?),
            _ => None,
        };
        Ok(Self { day, time_of_day, zone })
    }

    pub fn date(&self) -> Computed<i64> {
        Ok(self.day.ok_or(INVALID)?)
    }

    pub fn time(&self) -> Computed<i64> {
        Ok(self.time_of_day.ok_or(INVALID)?)
    }

    pub fn wall_clock(&self) -> Computed<i64> {
        Ok(self.date()? + self.time_of_day.unwrap_or(0))
    }

    /// `zone` is for a text that names none.
    pub fn instant(&self, zone: Zone) -> Computed<i64> {
        self.zone.unwrap_or(zone).instant(self.wall_clock()?)
    }
}

pub(super) fn hour_of_day(hour: i64, is_afternoon: bool) -> Computed<i64> {
    match hour {
        0..=12 => Ok(hour % 12 + if is_afternoon { 12 } else { 0 }),
        _ => Err("an hour is past 12 on a 12-hour clock; use HH24".into()),
    }
}

pub fn date(time: i64) -> Computed<String> {
    dated(time, "")
}

pub fn timestamp(time: i64) -> Computed<String> {
    dated(time, &format!(" {}", time_of_day(time.rem_euclid(DAY))))
}

pub fn instant(instant: i64, zone: Zone) -> Computed<String> {
    let time = zone.wall_clock(instant)?;
    dated(time, &format!(" {}{}", time_of_day(time.rem_euclid(DAY)), offset(time - instant)))
}

fn dated(time: i64, rest: &str) -> Computed<String> {
    let day = civil(time)?;
    let (is_common_era, year) = day.year_ce();
    let era = if is_common_era { "" } else { " BC" };
    Ok(format!("{year:04}-{:02}-{:02}{rest}{era}", day.month(), day.day()))
}

/// `04:05:06`, with as much of a fraction as there is. The hours may pass 24.
pub fn time_of_day(micros: i64) -> String {
    let hours = micros / HOUR;
    let minutes = micros % HOUR / MINUTE;
    let fraction = format!(".{:06}", micros % SECOND);
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{hours:02}:{minutes:02}:{:02}{fraction}", micros % MINUTE / SECOND)
}

/// `-03`, with minutes and seconds only where it has any.
pub(super) fn offset(east: i64) -> String {
    let sign = if east < 0 { '-' } else { '+' };
    format!("{sign}{}", time_of_day(east.abs()).trim_end_matches(":00"))
}
