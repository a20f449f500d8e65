//! The patterns of `to_char`, `to_date` and `to_timestamp`: PostgreSQL's, such as `YYYY-MM-DD`,
//! or, where a pattern has a `%`, strftime's.

use std::fmt::Write;

use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, FixedOffset, TimeZone, Timelike};

use super::Computed;
use super::calendar::{self, DAY, HOUR, MINUTE, SECOND, Unit, civil, make_day, make_time};
use super::time_text::{self, Written, hour_of_day};
use super::zone::Zone;

const MISMATCH: &str =
    "a text does not match its pattern; use try_to_date or try_to_timestamp to get null instead";
const BAD_STRFTIME: &str = "a pattern with % has a letter that strftime does not know";

/// A longer field comes before any that it starts with.
const FIELDS: [&str; 54] = [
    "A.D.", "A.M.", "AD", "AM", "B.C.", "BC", "CC", "DAY", "DDD", "DD", "DY", "D", "FF1", "FF2",
    "FF3", "FF4", "FF5", "FF6", "FX", "HH24", "HH12", "HH", "IDDD", "ID", "IW", "IYYY", "IYY",
    "IY", "I", "J", "MI", "MM", "MONTH", "MON", "MS", "OF", "P.M.", "PM", "Q", "RM", "SSSSS",
    "SSSS", "SS", "TZH", "TZM", "TZ", "US", "WW", "W", "Y,YYY", "YYYY", "YYY", "YY", "Y",
];
const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const DAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

enum Piece<'a> {
    Text(char),
    Field {
        name: &'static str,
        /// Its letter case is that of the result.
        written: &'a str,
        /// Without `FM` before it.
        padded: bool,
        /// `TH` or `th` after it.
        ordinal: Option<&'a str>,
    },
}

fn pieces(mut pattern: &str) -> Computed<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    while let Some(first) = pattern.chars().next() {
        if first == '"' {
            let (quoted, rest) = pattern[1..].split_once('"').unwrap_or((&pattern[1..], ""));
            pieces.extend(quoted.chars().map(Piece::Text));
            pattern = rest;
            continue;
        }
        if pattern.starts_with("TM") || pattern.starts_with("tm") {
            return Err(
                "names of months and days are English: leave TM out, or use a mapping".into()
            );
        }
        let unpadded = pattern.strip_prefix("FM").or_else(|| pattern.strip_prefix("fm"));
        let padded = unpadded.is_none();
        pattern = unpadded.unwrap_or(pattern);
        let Some(name) = FIELDS.into_iter().find(|name| starts_with_field(pattern, name)) else {
            if padded {
                pieces.push(Piece::Text(first));
                pattern = &pattern[first.len_utf8()..];
            }
            continue;
        };
        let (written, rest) = pattern.split_at(name.len());
        let ordinal = rest.get(..2).filter(|suffix| matches!(*suffix, "TH" | "th"));
        pattern = &rest[ordinal.map_or(0, str::len)..];
        pieces.push(Piece::Field { name, written, padded, ordinal });
    }
    Ok(pieces)
}

/// A field is in upper case or in lower case. A name may also be capitalised.
fn starts_with_field(pattern: &str, name: &str) -> bool {
    pattern.get(..name.len()).is_some_and(|start| {
        let is_one_case = start == name || !start.contains(char::is_uppercase);
        let is_capitalised = matches!(start, "Month" | "Mon" | "Day" | "Dy");
        start.eq_ignore_ascii_case(name) && (is_one_case || is_capitalised)
    })
}

/// `to_char`. Without a zone, `time` is a wall-clock time.
pub fn format(time: i64, zone: Option<Zone>, pattern: &str) -> Computed<String> {
    let offset = zone.map_or(Ok(0), |zone| zone.offset(time))?;
    let mut text = String::new();
    if pattern.contains('%') {
        let written = match (zone, FixedOffset::east_opt((offset / SECOND) as i32)) {
            (Some(Zone::Named(zone)), _) if pattern.contains("%Z") => {
                write!(text, "{}", zone.from_utc_datetime(&civil(time)?).format(pattern))
            }
            (_, Some(east)) => {
                write!(text, "{}", east.from_utc_datetime(&civil(time)?).format(pattern))
            }
            _ => Err(std::fmt::Error),
        };
        return written.map(|()| text).map_err(|_| BAD_STRFTIME.into());
    }
    let local = time + offset;
    for piece in pieces(pattern)? {
        let Piece::Field { name, written, padded, ordinal } = piece else {
            text.extend(if let Piece::Text(letter) = piece { Some(letter) } else { None });
            continue;
        };
        if let Some((value, width)) = number(name, local)? {
            let is_fraction = matches!(name, "MS" | "US") || name.starts_with("FF");
            text += &format!("{value:00$}", if padded || is_fraction { width } else { 0 });
            text += &ordinal.map_or(String::new(), |case| in_case(ordinal_suffix(value), case));
            continue;
        }
        text += &match name {
            "TZ" => in_case(&zone.unwrap_or(Zone::UTC).abbreviation(time)?, written),
            "TZH" => time_text::offset(offset)[..3].to_owned(),
            "TZM" => format!("{:02}", offset.abs() % HOUR / MINUTE),
            "OF" => time_text::offset(offset / MINUTE * MINUTE),
            _ => {
                let (word, width) = word(name, local)?;
                format!("{:1$}", in_case(word, written), if padded { width } else { 0 })
            }
        };
    }
    Ok(text)
}

/// The value and the width of a field that is a number.
fn number(name: &str, time: i64) -> Computed<Option<(i64, usize)>> {
    let at = civil(time)?;
    let part = |unit| calendar::extract(unit, time);
    let last_digits = |year: i64| match name.len() {
        4 => (year.abs(), 4),
        width => (year.abs() % 10_i64.pow(width as u32), width),
    };
    let fraction = |width: usize| (time.rem_euclid(SECOND) / 10_i64.pow(6 - width as u32), width);
    Ok(Some(match name {
        "YYYY" | "YYY" | "YY" | "Y" => last_digits(part(Unit::Year)?),
        "IYYY" | "IYY" | "IY" | "I" => last_digits(part(Unit::IsoYear)?),
        "CC" => (part(Unit::Century)?, 2),
        "Q" => (part(Unit::Quarter)?, 1),
        "MM" => (part(Unit::Month)?, 2),
        "WW" => ((at.ordinal0() / 7 + 1).into(), 2),
        "W" => ((at.day0() / 7 + 1).into(), 1),
        "IW" => (part(Unit::Week)?, 2),
        "IDDD" => ((part(Unit::Week)? - 1) * 7 + part(Unit::IsoDayOfWeek)?, 3),
        "DDD" => (part(Unit::DayOfYear)?, 3),
        "DD" => (part(Unit::Day)?, 2),
        "D" => (part(Unit::DayOfWeek)? + 1, 1),
        "ID" => (part(Unit::IsoDayOfWeek)?, 1),
        "J" => (time.div_euclid(DAY) + 2_440_588, 1),
        "HH24" => (part(Unit::Hour)?, 2),
        "HH12" | "HH" => (at.hour12().1.into(), 2),
        "MI" => (part(Unit::Minute)?, 2),
        "SS" => (at.second().into(), 2),
        "SSSS" | "SSSSS" => (at.num_seconds_from_midnight().into(), 1),
        "MS" => fraction(3),
        "US" => fraction(6),
        _ => return Ok(name.strip_prefix("FF").and_then(|n| n.parse().ok()).map(fraction)),
    }))
}

/// The value and the width of a field that is a word.
fn word(name: &str, time: i64) -> Computed<(&'static str, usize)> {
    let at = civil(time)?;
    let month = MONTHS[at.month0() as usize];
    let day = DAYS[at.weekday().num_days_from_sunday() as usize];
    Ok(match name {
        "MONTH" => (month, 9),
        "MON" => (&month[..3], 3),
        "DAY" => (day, 9),
        "DY" => (&day[..3], 3),
        "AM" | "PM" => (if at.hour12().0 { "PM" } else { "AM" }, 2),
        "A.M." | "P.M." => (if at.hour12().0 { "P.M." } else { "A.M." }, 4),
        "AD" | "BC" => (if at.year() > 0 { "AD" } else { "BC" }, 2),
        _ => return Err(unsupported(name)),
    })
}

fn unsupported(name: &str) -> String {
    format!(
        "{name} is not supported in this pattern; use YYYY, MM, DD, HH24, MI and SS, and put other letters in double quotes"
    )
}

fn in_case(word: &str, example: &str) -> String {
    match (example.contains(char::is_uppercase), example.contains(char::is_lowercase)) {
        (true, false) => word.to_uppercase(),
        (false, _) => word.to_lowercase(),
        (true, true) => word.to_owned(),
    }
}

fn ordinal_suffix(number: i64) -> &'static str {
    match (number % 100 / 10, number % 10) {
        (1, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    }
}

/// The width of a field that can be read: 0 for a word, which has its own.
fn readable_width(name: &str) -> Computed<usize> {
    Ok(match name {
        "YYYY" => 4,
        "YY" | "MM" | "DD" | "HH24" | "HH12" | "HH" | "MI" | "SS" | "TZH" | "TZM" => 2,
        "DDD" | "MS" => 3,
        "US" => 6,
        "MONTH" | "MON" | "DAY" | "DY" | "AM" | "PM" => 0,
        _ => return Err(unsupported(name)),
    })
}

/// Refuses a pattern that no text could be read with.
pub fn check_readable(pattern: &str) -> Computed<()> {
    if pattern.contains('%') {
        return StrftimeItems::new(pattern).parse().map(drop).map_err(|_| BAD_STRFTIME.into());
    }
    pieces(pattern)?.iter().try_for_each(|piece| match piece {
        Piece::Field { name, .. } => readable_width(name).map(drop),
        Piece::Text(_) => Ok(()),
    })
}

/// What has been read of a text. A part that it lacks is the first of its kind.
#[derive(Default)]
struct Reading {
    year: i64,
    month: i64,
    day: i64,
    day_of_year: i64,
    hour: i64,
    /// Known where the hour is on a 12-hour clock.
    is_afternoon: Option<bool>,
    minute: i64,
    micros: i64,
    offset: Option<i64>,
    is_west: bool,
}

/// `to_date` and `to_timestamp`.
pub fn parse(mut text: &str, pattern: &str) -> Computed<Written> {
    if pattern.contains('%') {
        return parse_strftime(text, pattern).ok_or_else(|| MISMATCH.into());
    }
    let pieces = pieces(pattern)?;
    let mut reading = Reading::default();
    for (at, piece) in pieces.iter().enumerate() {
        if text.is_empty() {
            break;
        }
        match piece {
            Piece::Text(letter) if letter.is_alphanumeric() => {
                text = &text[text.chars().next().map_or(0, char::len_utf8)..];
            }
            Piece::Text(_) => {
                let is_sign = matches!(pieces.get(at + 1), Some(Piece::Field { name: "TZH", .. }));
                let is_separator = |c: char| !(c.is_alphanumeric() || is_sign && c == '-');
                text = text.strip_prefix(is_separator).unwrap_or(text);
            }
            Piece::Field { name, padded, ordinal, .. } => {
                let runs_on = match pieces.get(at + 1) {
                    Some(Piece::Field { name, .. }) => *padded && readable_width(name)? > 0,
                    _ => false,
                };
                text = reading.take(name, text.trim_start(), runs_on)?;
                text = text.get(ordinal.map_or(0, str::len)..).unwrap_or("").trim_start();
            }
        }
    }
    reading.finish()
}

impl Reading {
    /// Reads a field, and returns the rest. Where the next number `runs_on`, its width is fixed.
    fn take<'t>(&mut self, name: &str, mut text: &'t str, runs_on: bool) -> Computed<&'t str> {
        let width = readable_width(name)?;
        if width == 0 {
            return self.take_word(name, text);
        }
        if name == "TZH" {
            self.is_west = text.starts_with('-');
            text = text.trim_start_matches(['+', '-']);
        }
        let available = text.bytes().take_while(u8::is_ascii_digit).count();
        let (digits, rest) = text.split_at(if runs_on { available.min(width) } else { available });
        let value = i64::from(digits.parse::<i32>().map_err(|_| MISMATCH)?);
        match name {
            "YY" if digits.len() < 4 && value < 70 => self.year = 2000 + value,
            "YY" if digits.len() < 4 && value < 100 => self.year = 1900 + value,
            "YYYY" | "YY" => self.year = value,
            "MM" => self.month = value,
            "DD" => self.day = value,
            "DDD" => self.day_of_year = value,
            "HH24" => self.hour = value,
            "HH12" | "HH" => {
                self.hour = value;
                self.is_afternoon.get_or_insert(false);
            }
            "MI" => self.minute = value,
            "SS" => self.micros += value * SECOND,
            "MS" | "US" if digits.len() > width => return Err(MISMATCH.into()),
            "MS" | "US" => self.micros += value * 10_i64.pow(6 - digits.len() as u32),
            _ if value >= 60 => return Err(MISMATCH.into()),
            "TZH" => *self.offset.get_or_insert(0) += value * HOUR,
            _ => *self.offset.get_or_insert(0) += value * MINUTE,
        }
        Ok(rest)
    }

    fn take_word<'t>(&mut self, name: &str, text: &'t str) -> Computed<&'t str> {
        let words: &[&str] = match name {
            "MONTH" | "MON" => &MONTHS,
            "DAY" | "DY" => &DAYS,
            _ => &["AM", "PM"],
        };
        for (at, word) in words.iter().enumerate() {
            let word = if matches!(name, "MON" | "DY") { &word[..3] } else { word };
            if text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word)) {
                match name {
                    "MONTH" | "MON" => self.month = at as i64 + 1,
                    "AM" | "PM" => self.is_afternoon = Some(at == 1),
                    _ => {}
                }
                return Ok(&text[word.len()..]);
            }
        }
        Err(MISMATCH.into())
    }

    fn finish(self) -> Computed<Written> {
        let year = if self.year == 0 { -1 } else { self.year };
        let mut day = make_day(year, self.month.max(1), self.day.max(1))?;
        if self.day_of_year > 0 && self.month == 0 {
            day = day.saturating_add((self.day_of_year - 1).saturating_mul(DAY));
        }
        let hour = self.is_afternoon.map_or(Ok(self.hour), |pm| hour_of_day(self.hour, pm))?;
        if day > make_day(year, 12, 31)? || hour > 23 || self.micros >= MINUTE {
            return Err(MISMATCH.into());
        }
        let sign = if self.is_west { -1 } else { 1 };
        Ok(Written {
            day: Some(day),
            time_of_day: Some(make_time(hour, self.minute, self.micros)?),
            zone: self.offset.map(|offset| Zone::Fixed(sign * offset)),
        })
    }
}

fn parse_strftime(text: &str, pattern: &str) -> Option<Written> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(pattern)).ok()?;
    let is_epoch = parsed.timestamp().is_some();
    if !is_epoch {
        // Neither overwrites what the text gave.
        let _ = parsed.set_minute(0);
        if parsed.hour_mod_12().is_none() {
            let _ = parsed.set_hour(0);
        }
    }
    let offset = parsed.offset().or(is_epoch.then_some(0));
    let time = parsed.to_naive_datetime_with_offset(offset.unwrap_or(0)).ok()?;
    let day = calendar::midnight(time.date());
    Some(Written {
        day: Some(day),
        time_of_day: Some(calendar::micros(time) - day),
        zone: offset.map(|seconds| Zone::Fixed(i64::from(seconds) * SECOND)),
    })
}
