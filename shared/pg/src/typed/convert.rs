//! The conversion from one type to another. It rounds as PostgreSQL does, and never cuts or wraps.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_null_array};
use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::common::plan_err;
use datafusion::error::Result;
use ticklake_definition::SessionZone;
use ticklake_definition::names::folded;

use super::call::{Call, Kernel, Shown, Simplified, cast_kernel, row_kernel};
use super::row::{Row, Value};
use super::small_decimals;
use super::types::{self, Kind};
use crate::values::interval::Interval;
use crate::values::numeric::Numeric;
use crate::values::time_text::{self, Written};
use crate::values::zone::Zone;
use crate::values::{Computed, float};

/// A quotient that would keep fewer significant digits than this in a table is an error.
const FEWEST_DIGITS: i32 = 10;

pub const PLACES_VARY: &str = "this number has more places in some rows than in others, so its text is not fixed; round it first, as in round(x, 2)";

pub struct Conversion {
    from: DataType,
    to: DataType,
    pub kernel: Kernel,
}

pub fn session_zone(zone: &SessionZone) -> Result<Zone> {
    match zone {
        SessionZone::One(zone) => Ok(Zone::Named(*zone)),
        SessionZone::Several(zones) => {
            let names: Vec<_> = zones.iter().map(|zone| zone.name()).collect();
            plan_err!(
                "it depends on the time zone, and the contracts state several ({}); set timezone in pipeline.yml, or use AT TIME ZONE",
                names.join(", ")
            )
        }
    }
}

impl Conversion {
    pub fn between(from: &DataType, to: &DataType, zone: &SessionZone) -> Result<Self> {
        Ok(Self { from: from.clone(), to: to.clone(), kernel: kernel(from, to, zone)? })
    }

    pub fn call(self, shown: Shown) -> Call {
        let from = &self.from;
        let to = &self.to;
        let is_exact = |kind| matches!(Kind::of(kind), Kind::Integer | Kind::Numeric);
        let is_implicit = shown == Shown::Implicit;
        let mut call = Call::new(shown, to.clone(), self.kernel);
        call.shows_places = Kind::of(from) == Kind::Numeric && *to == DataType::Utf8;
        call.pads_places = is_implicit
            && Kind::of(to) == Kind::Numeric
            && (*from == DataType::Utf8
                || is_exact(from) && types::digits(from).1 != types::digits(to).1);
        if is_lossless(from, to) { call.simplified(Simplified::ToCast) } else { call.guarded(true) }
    }
}

fn is_lossless(from: &DataType, to: &DataType) -> bool {
    let (from_whole, from_places) = types::digits(from);
    let (to_whole, to_places) = types::digits(to);
    match (Kind::of(from), Kind::of(to)) {
        _ if from == to => true,
        (Kind::Null, _) => true,
        // Arrow panics there on whatever lies under a null.
        _ if matches!((from, to), (DataType::Decimal256(..), DataType::Decimal128(..))) => false,
        (Kind::Integer, Kind::Integer | Kind::Numeric) | (Kind::Numeric, Kind::Numeric) => {
            from_whole <= to_whole && from_places <= to_places
        }
        (Kind::Integer | Kind::Float, Kind::Float) => *to == DataType::Float64,
        _ => false,
    }
}

fn kernel(from: &DataType, to: &DataType, zone: &SessionZone) -> Result<Kernel> {
    use Kind::{Boolean, Date, Float, Instant, Integer, Numeric, Text, Time, Timestamp};
    let by_row = |body: fn(&Row) -> Computed<Value>| row_kernel(to.clone(), body);
    let in_zone = |body: fn(&Row, Zone) -> Computed<Value>| -> Result<Kernel> {
        let zone = session_zone(zone)?;
        Ok(row_kernel(to.clone(), move |row| body(row, zone)))
    };
    let standard = types::standard(from);
    Ok(match (Kind::of(from), Kind::of(to)) {
        _ if is_lossless(from, to) => cast_kernel(to.clone()),
        _ if standard != *from => {
            let first = cast_kernel(standard.clone());
            let second = kernel(&standard, to, zone)?;
            Arc::new(move |columns, mode| second(&[first(columns, mode)?], mode))
        }
        (Numeric, Numeric) if types::resolved(from) == *to && types::is_quotient(from) => {
            by_row(|row| with_enough_digits(row.numeric(0)))
        }
        (Numeric, Integer) if types::is_whole(from) && *to == DataType::Int64 => by_row(|row| {
            let reason = "a result does not fit in bigint; cast it to numeric(38,0), or declare that type in schema";
            Ok(Value::Integer(row.numeric(0).to_integer().ok_or(reason)?))
        }),
        (Integer | Numeric, Integer | Numeric | Float) => {
            let rounded = by_row(|row| Ok(Value::Numeric(row.numeric(0))));
            let to = to.clone();
            Arc::new(move |columns, on_failure| {
                match small_decimals::relabelled(&columns[0], &to) {
                    Some(narrowed) => Ok(narrowed),
                    None => rounded(columns, on_failure),
                }
            })
        }
        (Float, Integer | Float) => by_row(|row| Ok(Value::Float(row.float(0)))),
        (Float, Numeric) => {
            let digits =
                if *from == DataType::Float32 { float::REAL_DIGITS } else { float::DOUBLE_DIGITS };
            row_kernel(to.clone(), move |row| {
                self::Numeric::from_float(row.float(0), digits).map(Value::Numeric)
            })
        }
        (Date | Timestamp, Instant) => {
            in_zone(|row, zone| zone.instant(row.time(0)).map(Value::Time))?
        }
        (Instant, Date | Timestamp | Time) => {
            in_zone(|row, zone| zone.wall_clock(row.time(0)).map(Value::Time))?
        }
        (Date | Timestamp, Date | Timestamp | Time) => by_row(|row| Ok(Value::Time(row.time(0)))),
        (Kind::Interval, Kind::Interval) => by_row(|row| Ok(Value::Interval(row.interval(0)))),
        (Instant, Text) => {
            in_zone(|row, zone| time_text::instant(row.time(0), zone).map(Value::Text))?
        }
        (Numeric, Text) if types::is_quotient(from) => return plan_err!("{PLACES_VARY}"),
        (Numeric | Float | Date | Timestamp | Time | Kind::Interval, Text) => {
            let text = to_text(from);
            row_kernel(to.clone(), move |row| text(row).map(Value::Text))
        }
        (Text, Instant) => {
            in_zone(|row, zone| Written::parse(row.text(0))?.instant(zone).map(Value::Time))?
        }
        (Text, Boolean | Integer | Numeric | Float | Date | Timestamp | Time | Kind::Interval) => {
            let parse = from_text(to);
            row_kernel(to.clone(), move |row| parse(row.text(0)))
        }
        _ => match (from, to) {
            (DataType::Binary, DataType::Utf8) => {
                by_row(|row| Ok(Value::Text(format!(r"\x{}", hex::encode(row.bytes(0))))))
            }
            (DataType::List(_), DataType::Utf8) => {
                return plan_err!("a list cannot be cast to text; use array_to_string");
            }
            (_, DataType::Binary) if from.is_numeric() => {
                return plan_err!("a number cannot be cast to bytes; use decode(to_hex(n), 'hex')");
            }
            (DataType::Utf8, DataType::List(_)) => {
                return plan_err!(
                    "a text cannot be cast to a list; write array[...], or use string_to_array"
                );
            }
            (DataType::Utf8, DataType::Binary) => by_row(|row| bytes(row.text(0))),
            (DataType::List(item), DataType::List(into)) => list(item, into, zone)?,
            (DataType::Struct(members), DataType::Struct(into)) => by_name(members, into, zone)?,
            _ if can_cast_types(from, to) => cast_kernel(to.clone()),
            _ => {
                let from = types::name(from);
                let to = types::name(to);
                return plan_err!(
                    "there is no cast from {from} to {to}; convert it with a function"
                );
            }
        },
    })
}

fn with_enough_digits(quotient: Numeric) -> Computed<Value> {
    let places = i32::from(types::STORED_PLACES);
    if quotient.scale > places && quotient.round(places)?.precision() < FEWEST_DIGITS {
        Err("a number is too small to keep its value in 38 digits, of which 20 are places; round it, or cast it to double precision".into())
    } else {
        Ok(Value::Numeric(quotient))
    }
}

fn to_text(from: &DataType) -> fn(&Row) -> Computed<String> {
    match (Kind::of(from), from) {
        (_, DataType::Float32) => |row| Ok(float::text(row.float(0) as f32, float::REAL_DIGITS)),
        (Kind::Float, _) => |row| Ok(float::text(row.float(0), float::DOUBLE_DIGITS)),
        (Kind::Date, _) => |row| time_text::date(row.time(0)),
        (Kind::Timestamp, _) => |row| time_text::timestamp(row.time(0)),
        (Kind::Time, _) => |row| Ok(time_text::time_of_day(row.time(0))),
        (Kind::Interval, _) => |row| Ok(row.interval(0).to_string()),
        _ => |row| Ok(row.numeric(0).to_string()),
    }
}

fn from_text(to: &DataType) -> fn(&str) -> Computed<Value> {
    match (Kind::of(to), to) {
        (Kind::Boolean, _) => boolean,
        (Kind::Integer, _) => |text| {
            let reason = "a text is not a whole number that fits; use try_cast to get null instead";
            Ok(Value::Integer(text.trim_ascii().parse().map_err(|_| reason)?))
        },
        (_, DataType::Float32) => |text| float::parse::<f32>(text).map(Value::Float),
        (Kind::Float, _) => |text| float::parse::<f64>(text).map(Value::Float),
        (Kind::Date, _) => |text| Written::parse(text)?.date().map(Value::Time),
        (Kind::Timestamp, _) => |text| Written::parse(text)?.wall_clock().map(Value::Time),
        (Kind::Time, _) => |text| Written::parse(text)?.time().map(Value::Time),
        (Kind::Interval, _) => |text| Interval::parse(text).map(Value::Interval),
        _ => |text| Numeric::parse(text).map(Value::Numeric),
    }
}

fn bytes(text: &str) -> Computed<Value> {
    let reason = r"a text with a backslash is not \x and pairs of hex digits; use decode";
    match text.strip_prefix(r"\x") {
        Some(digits) => Ok(Value::Bytes(hex::decode(digits).map_err(|_| reason)?)),
        None if text.contains('\\') => Err(reason.into()),
        None => Ok(Value::Bytes(text.into())),
    }
}

fn boolean(text: &str) -> Computed<Value> {
    let text = text.trim_ascii().to_ascii_lowercase();
    // Any start of a word will do, but `o` could be either.
    let starts = |words: [&str; 4]| {
        !matches!(text.as_str(), "" | "o") && words.iter().any(|word| word.starts_with(&text))
    };
    match (starts(["true", "yes", "on", "1"]), starts(["false", "no", "off", "0"])) {
        (false, false) => {
            Err("a text is not true or false; use try_cast to get null instead".into())
        }
        (is_true, _) => Ok(Value::Boolean(is_true)),
    }
}

fn list(item: &FieldRef, into: &FieldRef, zone: &SessionZone) -> Result<Kernel> {
    let convert = kernel(item.data_type(), into.data_type(), zone)?;
    let into = into.clone();
    Ok(Arc::new(move |columns, on_failure| {
        let (_, offsets, items, nulls) = columns[0].as_list::<i32>().clone().into_parts();
        let converted =
            ListArray::try_new(into.clone(), offsets, convert(&[items], on_failure)?, nulls);
        Ok(Arc::new(converted.map_err(|_| "a list has a null where its type allows none")?))
    }))
}

/// `struct(1, 2)` names its members `c0` and `c1`. Only those go by position.
fn by_name(members: &Fields, into: &Fields, zone: &SessionZone) -> Result<Kernel> {
    let is_unnamed = members.iter().zip(0..).all(|(member, at)| *member.name() == format!("c{at}"));
    let mut sources: Vec<Option<(usize, Kernel)>> = Vec::new();
    for (position, wanted) in into.iter().enumerate() {
        let named =
            members.iter().position(|member| folded(member.name()) == folded(wanted.name()));
        let at = named.or((is_unnamed && members.len() == into.len()).then_some(position));
        let convert = at.map(|at| kernel(members[at].data_type(), wanted.data_type(), zone));
        sources.push(at.zip(convert.transpose()?));
    }
    if sources.iter().all(Option::is_none) {
        return plan_err!(
            "two structs have no member in common; give their members the same names"
        );
    }
    let into = into.clone();
    Ok(Arc::new(move |columns, on_failure| {
        let whole = columns[0].as_struct();
        let member = |(source, wanted): (&Option<(usize, Kernel)>, &FieldRef)| match source {
            Some((at, convert)) => convert(&[whole.column(*at).clone()], on_failure),
            None => Ok(new_null_array(wanted.data_type(), whole.len())),
        };
        let members = sources.iter().zip(&into).map(member).collect::<Computed<Vec<ArrayRef>>>()?;
        let converted = StructArray::try_new(into.clone(), members, whole.nulls().cloned());
        Ok(Arc::new(converted.map_err(|_| "a struct has a null where its type allows none")?))
    }))
}
