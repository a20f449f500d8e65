//! Statistics, computed from the values and never taken on a source's word.
//!
//! A bound that some reader would misread is left out, which every reader takes as "unknown":
//! long text, columns with NaN, and in the Delta log floats, far dates and long decimals.

use arrow::array::{Array, AsArray, StringArray};
use arrow::compute::{max, min};
use arrow::datatypes::*;
use chrono::{DateTime, Datelike, NaiveDate};
use parquet::basic::Type as Physical;
use parquet::data_type::ByteArray;
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescriptor;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Long enough for any tick id, by which silver finds a tick's files.
const MAX_TEXT_BYTES: usize = 96;
/// Some readers take JSON numbers as doubles, which hold 15 digits.
const MAX_DECIMAL: u64 = 10u64.pow(15);

#[derive(Clone, Debug, Default, PartialEq)]
enum Bounds {
    #[default]
    Empty,
    Whole(i128, i128),
    Float(f64, f64),
    Text(Vec<u8>, Vec<u8>),
    Unknown,
}

/// The null count and the range of a flat column, gathered batch by batch.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    nulls: u64,
    bounds: Bounds,
}

impl Summary {
    /// Counts nulls only, for a column whose range would prune nothing.
    pub fn unbounded() -> Self {
        Self { nulls: 0, bounds: Bounds::Unknown }
    }

    pub(crate) fn constant(value: &dyn Array, rows: usize) -> Self {
        Self { nulls: (value.null_count() * rows) as u64, bounds: bounds(value) }
    }

    pub fn add(&mut self, column: &dyn Array) {
        self.nulls += column.null_count() as u64;
        if self.bounds == Bounds::Unknown {
            return;
        }
        self.bounds = match (std::mem::take(&mut self.bounds), bounds(column)) {
            (Bounds::Empty, only) | (only, Bounds::Empty) => only,
            (Bounds::Whole(a, b), Bounds::Whole(c, d)) => Bounds::Whole(a.min(c), b.max(d)),
            (Bounds::Float(a, b), Bounds::Float(c, d)) => Bounds::Float(a.min(c), b.max(d)),
            (Bounds::Text(a, b), Bounds::Text(c, d)) => Bounds::Text(a.min(c), b.max(d)),
            _ => Bounds::Unknown,
        };
    }

    pub(crate) fn to_parquet(&self, column: &ColumnDescriptor) -> Statistics {
        let nulls = Some(self.nulls);
        let whole = match self.bounds {
            Bounds::Whole(low, high) => [Some(low), Some(high)],
            _ => [None, None],
        };
        // Parquet asks for a zero bound to cover both zeros.
        let float = match self.bounds {
            Bounds::Float(low, high) => [
                Some(if low == 0.0 { -0.0 } else { low }),
                Some(if high == 0.0 { 0.0 } else { high }),
            ],
            _ => [None, None],
        };
        macro_rules! statistics {
            ($kind:ident, $bounds:expr, $convert:expr) => {{
                let [low, high] = $bounds.map(|bound| bound.and_then($convert));
                let (low, high) = low.zip(high).unzip();
                Statistics::$kind(low, high, None, nulls, false)
            }};
        }
        match (column.physical_type(), &self.bounds) {
            (Physical::BOOLEAN, _) => Statistics::boolean(None, None, None, nulls, false),
            (Physical::INT32, _) => statistics!(int32, whole, |v| i32::try_from(v).ok()),
            (Physical::INT64, _) => statistics!(int64, whole, |v| i64::try_from(v).ok()),
            (Physical::INT96, _) => Statistics::int96(None, None, None, nulls, false),
            (Physical::FLOAT, _) => statistics!(float, float, |v| Some(v as f32)),
            (Physical::DOUBLE, _) => statistics!(double, float, Some),
            (Physical::FIXED_LEN_BYTE_ARRAY, _) => {
                statistics!(fixed_len_byte_array, whole, |v: i128| {
                    let skipped = 16usize.checked_sub(column.type_length() as usize)?;
                    Some(v.to_be_bytes()[skipped..].to_vec().into())
                })
            }
            (Physical::BYTE_ARRAY, Bounds::Text(low, high))
                if low.len().max(high.len()) <= MAX_TEXT_BYTES =>
            {
                Statistics::byte_array(
                    Some(low.clone().into()),
                    Some(high.clone().into()),
                    None,
                    nulls,
                    false,
                )
            }
            (Physical::BYTE_ARRAY, _) => Statistics::byte_array(None, None, None, nulls, false),
        }
    }
}

fn bounds(column: &dyn Array) -> Bounds {
    fn whole<T: ArrowNumericType<Native: Into<i128>>>(column: &dyn Array) -> Bounds {
        let values = column.as_primitive::<T>();
        min(values)
            .zip(max(values))
            .map_or(Bounds::Empty, |(low, high)| Bounds::Whole(low.into(), high.into()))
    }
    fn float<T: ArrowNumericType<Native: Into<f64>>>(column: &dyn Array) -> Bounds {
        let values = column.as_primitive::<T>();
        match min(values).map(Into::into).zip(max(values).map(Into::into)) {
            Some((low, high)) if low.is_nan() || high.is_nan() => Bounds::Unknown,
            range => range.map_or(Bounds::Empty, |(low, high)| Bounds::Float(low, high)),
        }
    }
    match column.data_type() {
        DataType::Int8 => whole::<Int8Type>(column),
        DataType::Int16 => whole::<Int16Type>(column),
        DataType::Int32 => whole::<Int32Type>(column),
        DataType::Int64 => whole::<Int64Type>(column),
        DataType::Date32 => whole::<Date32Type>(column),
        DataType::Decimal128(..) => whole::<Decimal128Type>(column),
        DataType::Timestamp(TimeUnit::Microsecond, _) => whole::<TimestampMicrosecondType>(column),
        DataType::Float32 => float::<Float32Type>(column),
        DataType::Float64 => float::<Float64Type>(column),
        DataType::Utf8 => text(column.as_string::<i32>().iter().flatten()),
        DataType::Dictionary(key, value)
            if **key == DataType::Int32 && **value == DataType::Utf8 =>
        {
            let dictionary = column.as_dictionary::<Int32Type>();
            let texts: &StringArray = dictionary.values().as_string();
            text(dictionary.occupancy().set_indices().map(|at| texts.value(at)))
        }
        _ => Bounds::Unknown,
    }
}

fn text<'a>(values: impl Iterator<Item = &'a str>) -> Bounds {
    let mut values = values.map(str::as_bytes);
    let Some(first) = values.next() else { return Bounds::Empty };
    let mut low = first;
    let mut high = first;
    let mut previous = first;
    for value in values {
        // A column such as a tick's id has long runs of one value.
        let before = std::mem::replace(&mut previous, value);
        if before.last() == value.last() && before == value {
            continue;
        }
        // The first byte settles most comparisons without a call to memcmp.
        if value.first() <= low.first() && value < low {
            low = value;
        } else if value.first() >= high.first() && value > high {
            high = value;
        }
    }
    Bounds::Text(low.to_vec(), high.to_vec())
}

/// The `stats` of a Delta `add` action.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeltaStats {
    pub(crate) num_records: u64,
    min_values: std::collections::BTreeMap<String, Box<RawValue>>,
    max_values: std::collections::BTreeMap<String, Box<RawValue>>,
    null_count: std::collections::BTreeMap<String, u64>,
}

impl DeltaStats {
    pub(crate) fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.min_values.retain(|name, _| is_kept(name));
        self.max_values.retain(|name, _| is_kept(name));
        self.null_count.retain(|name, _| is_kept(name));
    }

    pub(crate) fn add(&mut self, field: &Field, statistics: &Statistics) {
        let name = field.name();
        self.null_count.extend(statistics.null_count_opt().map(|nulls| (name.clone(), nulls)));
        let raw = |json| RawValue::from_string(json).ok();
        if let Some((low, high)) = json_bounds(field.data_type(), statistics)
            .and_then(|(low, high)| raw(low).zip(raw(high)))
        {
            self.min_values.insert(name.clone(), low);
            self.max_values.insert(name.clone(), high);
        }
    }
}

fn json_bounds(kind: &DataType, statistics: &Statistics) -> Option<(String, String)> {
    let (low, high) = match statistics {
        Statistics::Int32(range) => (i64::from(*range.min_opt()?), i64::from(*range.max_opt()?)),
        Statistics::Int64(range) => (*range.min_opt()?, *range.max_opt()?),
        Statistics::ByteArray(range) if kind == &DataType::Utf8 => {
            let quoted = |text: &ByteArray| serde_json::to_string(text.as_utf8().ok()?).ok();
            return quoted(range.min_opt()?).zip(quoted(range.max_opt()?));
        }
        _ => return None,
    };
    let ordinary = |year: i32| (1..=9999).contains(&year);
    let date = |days: i64| {
        Some(format!(
            "\"{}\"",
            NaiveDate::from_epoch_days(days as i32).filter(|date| ordinary(date.year()))?
        ))
    };
    let time = |millis: i64| {
        let time = DateTime::from_timestamp_millis(millis).filter(|time| ordinary(time.year()))?;
        Some(time.format("\"%Y-%m-%dT%H:%M:%S%.3fZ\"").to_string())
    };
    match kind {
        DataType::Date32 => date(low).zip(date(high)),
        // Delta keeps milliseconds, so the range is rounded outward.
        DataType::Timestamp(..) => {
            time(low.div_euclid(1000)).zip(time(high.checked_add(999)?.div_euclid(1000)))
        }
        DataType::Decimal128(precision, scale) => {
            let decimal = |value: i64| {
                (value.unsigned_abs() < MAX_DECIMAL)
                    .then(|| Decimal128Type::format_decimal(value.into(), *precision, *scale))
            };
            decimal(low).zip(decimal(high))
        }
        _ if kind.is_integer() => Some((low.to_string(), high.to_string())),
        _ => None,
    }
}
