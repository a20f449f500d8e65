//! Spark's legacy calendar, which is the Julian one before 15 October 1582.
//!
//! It writes 1 January 1000 as the day that everyone else calls 6 January 1000. The date that the
//! writer meant is kept.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType,
};
use chrono::{Days, NaiveDate};
use parquet::file::metadata::FileMetaData;

const VERSION: &str = "org.apache.spark.version";
const LEGACY_DATES: &str = "org.apache.spark.legacyDateTime";
const LEGACY_INT96: &str = "org.apache.spark.legacyINT96";
pub(crate) const FOOTER_KEYS: [&str; 3] = [VERSION, LEGACY_DATES, LEGACY_INT96];
/// 15 October 1582, in days from 1970.
const FIRST_GREGORIAN_DAY: i32 = -141_427;
const MILLIS_A_DAY: i64 = 86_400_000;

/// Whether a file's dates and times, or those that it has as INT96, are in that calendar.
pub(crate) fn is_legacy(footer: &FileMetaData, is_int96: bool) -> bool {
    let extras = || footer.key_value_metadata().into_iter().flatten();
    let (mark, first_modern) = if is_int96 { (LEGACY_INT96, "3.1") } else { (LEGACY_DATES, "3.0") };
    let version =
        extras().find(|extra| extra.key == VERSION).and_then(|extra| extra.value.as_deref());
    version.is_some_and(|version| version < first_modern) || extras().any(|extra| extra.key == mark)
}

pub(crate) fn rebase(column: ArrayRef) -> ArrayRef {
    let instant = |per_day: i64| {
        move |time: i64| {
            let day = i32::try_from(time.div_euclid(per_day)).ok();
            let shift = day.map_or(0, |day| i64::from(gregorian(day)) - i64::from(day));
            time.saturating_add(shift * per_day)
        }
    };
    match column.data_type() {
        DataType::Date32 => {
            Arc::new(column.as_primitive::<Date32Type>().unary::<_, Date32Type>(gregorian))
        }
        DataType::Timestamp(TimeUnit::Millisecond, zone) => {
            let times = column.as_primitive::<TimestampMillisecondType>();
            let times = times.unary::<_, TimestampMillisecondType>(instant(MILLIS_A_DAY));
            Arc::new(times.with_timezone_opt(zone.clone()))
        }
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            let times = column.as_primitive::<TimestampMicrosecondType>();
            let times = times.unary::<_, TimestampMicrosecondType>(instant(MILLIS_A_DAY * 1000));
            Arc::new(times.with_timezone_opt(zone.clone()))
        }
        _ => column,
    }
}

/// The day that has, in the Gregorian calendar, the date that `day` has in the Julian one.
fn gregorian(day: i32) -> i32 {
    if day >= FIRST_GREGORIAN_DAY {
        return day;
    }
    // Counted from 1 March of the year 0, a leap day is the last of its year, and every 4 years repeat.
    let days = i64::from(day) + 719_470;
    let year = (4 * days + 3).div_euclid(1461);
    let day_of_year = days - (1461 * year).div_euclid(4);
    let march = i32::try_from(year).ok().and_then(|year| NaiveDate::from_ymd_opt(year, 3, 1));
    let date = march.and_then(|march| march.checked_add_days(Days::new(day_of_year as u64)));
    date.map_or(day, |date| date.to_epoch_days())
}
