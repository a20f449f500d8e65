//! Intervals: months, days and time, which are kept apart since neither is always as long.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

use super::Computed;
use super::calendar::{DAY, HOUR, MINUTE, Unit};
use super::time_text::time_of_day;

pub const OUT_OF_RANGE: &str = "an interval is out of range for ticklake";
const INVALID: &str = "a text is not an interval; write it as '1 year 2 months 3 days 04:05:06'";

/// `04:05:06`, `1-2` for years and months, or a number and its unit.
static PART: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(concat!(
        r"^[\s,]*(?<sign>[+-]?)\s*(?:(?<hours>[0-9]+):(?<minutes>[0-5]?[0-9])",
        r"(?::(?<seconds>[0-9]+\.?[0-9]*))?|(?<years>[0-9]+)-(?<months>[0-9]+)",
        r"|(?<count>[0-9]+\.?[0-9]*|\.[0-9]+)\s*(?<unit>[a-z]*))",
    ))
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    /// The difference of two times: whole days, and less than a day.
    pub fn of_duration(micros: i64) -> Self {
        Self { months: 0, days: (micros / DAY) as i32, micros: micros % DAY }
    }

    /// What intervals are compared by: their length with months of 30 days of 24 hours.
    pub fn length(self) -> i128 {
        let days = i128::from(self.months) * 30 + i128::from(self.days);
        days * i128::from(DAY) + i128::from(self.micros)
    }

    pub fn negated(self) -> Computed<Self> {
        Self::default().combined(self, i64::checked_sub)
    }

    pub fn plus(self, other: Self) -> Computed<Self> {
        self.combined(other, i64::checked_add)
    }

    fn combined(self, other: Self, operator: fn(i64, i64) -> Option<i64>) -> Computed<Self> {
        let small = |left: i32, right: i32| operator(left.into(), right.into())?.try_into().ok();
        Ok(Self {
            months: small(self.months, other.months).ok_or(OUT_OF_RANGE)?,
            days: small(self.days, other.days).ok_or(OUT_OF_RANGE)?,
            micros: operator(self.micros, other.micros).ok_or(OUT_OF_RANGE)?,
        })
    }

    /// Each part multiplied or divided. A fraction of a month becomes days, and of a day, time.
    pub fn scaled(self, scale: impl Fn(f64) -> f64) -> Computed<Self> {
        let to_six_places = |value: f64| (value * 1e6).round_ties_even() / 1e6;
        let months = scale(self.months.into());
        let days = scale(self.days.into());
        let more_days = to_six_places(months.fract() * 30.0);
        let seconds = to_six_places((days.fract() + more_days - more_days.trunc()) * 86_400.0);
        let days = days.trunc() + more_days.trunc() + (seconds / 86_400.0).trunc();
        let micros = (scale(self.micros as f64) + seconds % 86_400.0 * 1e6).round_ties_even();
        let limit = f64::from(i32::MAX);
        if !(months.abs() <= limit && days.abs() <= limit && micros.abs() < i64::MAX as f64) {
            return Err(OUT_OF_RANGE.into());
        }
        Ok(Self { months: months as i32, days: days as i32, micros: micros as i64 })
    }

    pub fn of(count: f64, unit: Unit) -> Computed<Self> {
        let none = Self::default();
        match (unit, unit.months(), unit.length()) {
            (Unit::Day, ..) => Self { days: 1, ..none }.scaled(|part| part * count),
            (Unit::Week, ..) => Self { days: 7, ..none }.scaled(|part| part * count),
            (Unit::Month, ..) => Self { months: 1, ..none }.scaled(|part| part * count),
            (_, Some(months), _) => {
                Self { months, ..none }.scaled(|part| (part * count).round_ties_even())
            }
            (_, _, Some(micros)) => Self { micros, ..none }.scaled(|part| part * count),
            _ => Err(INVALID.into()),
        }
    }

    /// In microseconds where the unit has places.
    pub fn extract(self, unit: Unit) -> Computed<i128> {
        let months = i128::from(self.months);
        let days = i128::from(self.days);
        Ok(match unit {
            Unit::Microsecond | Unit::Millisecond | Unit::Second => (self.micros % MINUTE).into(),
            Unit::Minute => (self.micros % HOUR / MINUTE).into(),
            Unit::Hour => (self.micros / HOUR).into(),
            Unit::Day => days,
            Unit::Week => days / 7,
            Unit::Month => months % 12,
            Unit::Quarter => months % 12 / 3 + if months < 0 { -1 } else { 1 },
            // Here a year has 365.25 days, and not 12 months of 30.
            Unit::Epoch => self.length() + months / 12 * i128::from(5 * DAY + DAY / 4),
            _ => months / i128::from(unit.months().ok_or("an interval has no such part")?),
        })
    }

    pub fn truncate(self, unit: Unit) -> Computed<Self> {
        match (unit.months(), unit.length()) {
            (Some(length), _) => {
                Ok(Self { months: self.months / length * length, days: 0, micros: 0 })
            }
            (_, Some(DAY)) => Ok(Self { micros: 0, ..self }),
            (_, Some(length)) => Ok(Self { micros: self.micros / length * length, ..self }),
            _ => Err("an interval cannot be truncated to that unit".into()),
        }
    }

    /// Reads PostgreSQL's own form, and ISO 8601's, in which bronze keeps a source's intervals.
    pub fn parse(text: &str) -> Computed<Self> {
        let text = text.trim_ascii().to_ascii_lowercase();
        if let Some(iso) = text.strip_prefix('p').filter(|iso| !iso.starts_with('p')) {
            let (date, time) = iso.split_once('t').unwrap_or((iso, ""));
            return Self::parse_parts(&format!("{} {time}", date.replace('m', "mon")));
        }
        let text = text.trim_start_matches('@');
        match text.strip_suffix("ago") {
            Some(text) => Self::parse_parts(text)?.negated(),
            None => Self::parse_parts(text),
        }
    }

    fn parse_parts(mut text: &str) -> Computed<Self> {
        let pattern = PART.as_ref().map_err(ToString::to_string)?;
        let mut sum = Self::default();
        loop {
            let part = pattern.captures(text).ok_or(INVALID)?;
            text = text[part[0].len()..].trim_ascii();
            let number = |name| part.name(name).and_then(|found| found.as_str().parse().ok());
            let value = match part.name("unit").map(|unit| unit.as_str()) {
                // A bare number is days before a time of day, and otherwise seconds.
                Some("") if text.is_empty() => [(number("count"), Unit::Second)].to_vec(),
                Some("") => [(number("count"), Unit::Day)].to_vec(),
                Some(unit) => [(number("count"), Unit::parse(unit)?)].to_vec(),
                None => vec![
                    (number("years"), Unit::Year),
                    (number("months"), Unit::Month),
                    (number("hours"), Unit::Hour),
                    (number("minutes"), Unit::Minute),
                    (number("seconds"), Unit::Second),
                ],
            };
            let sign = if &part["sign"] == "-" { -1.0 } else { 1.0 };
            for (count, unit) in value {
                sum = sum.plus(Self::of(sign * count.unwrap_or(0.0), unit)?)?;
            }
            if text.is_empty() {
                return Ok(sum);
            }
        }
    }
}

impl fmt::Display for Interval {
    /// A part after a negative one shows its plus sign.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        let mut plus = "";
        let counts = [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")];
        for (count, unit) in counts.into_iter().filter(|(count, _)| *count != 0) {
            let sign = if count > 0 { plus } else { "" };
            let plural = if count == 1 { "" } else { "s" };
            parts.push(format!("{sign}{count} {unit}{plural}"));
            plus = if count < 0 { "+" } else { "" };
        }
        if self.micros != 0 || parts.is_empty() {
            let sign = if self.micros < 0 { "-" } else { plus };
            parts.push(format!("{sign}{}", time_of_day(self.micros.saturating_abs())));
        }
        f.write_str(&parts.join(" "))
    }
}
