//! PostgreSQL's types as Arrow's, and the type in which two values meet.
//!
//! PostgreSQL's `numeric` has any number of places, and Arrow's decimals a fixed one. So while a
//! query runs, some numbers have types that no table has. [`resolved`] says what each becomes.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, IntervalUnit, TimeUnit};
use ticklake_definition::names::folded;

use crate::values::numeric::MAX_PLACES;

/// A `numeric` whose places vary by row, as a quotient's do.
pub const QUOTIENT: DataType = DataType::Decimal256(76, MAX_PLACES as i8);
/// The places that it keeps in a table: all of PostgreSQL's for a quotient of 0.0001 or more.
pub const STORED_PLACES: i8 = 20;
/// A `numeric` that is always whole, such as `extract(year ...)`. It is stored as an integer.
pub const WHOLE_INTEGER: DataType = DataType::Decimal256(10, 0);
/// The same, stored as a bigint.
pub const WHOLE_BIGINT: DataType = DataType::Decimal256(38, 0);
/// A double that is always whole, such as `date_part('year', ...)`. It is stored as an integer.
pub const WHOLE_DOUBLE: DataType = DataType::Decimal32(9, 0);

/// Without a time zone.
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub const TIME: DataType = DataType::Time64(TimeUnit::Nanosecond);
pub const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
/// The interval between two times. It is stored as microseconds.
pub const DURATION: DataType = DataType::Duration(TimeUnit::Microsecond);

/// `timestamp with time zone`, which is what tables hold.
pub fn instant() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// Numbers, and then times, are in the order in which one is converted to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Null,
    Boolean,
    Integer,
    Numeric,
    Float,
    Date,
    Timestamp,
    Instant,
    Time,
    Interval,
    Text,
    Other,
}

impl Kind {
    pub fn of(data_type: &DataType) -> Self {
        use DataType as T;
        match data_type {
            T::Null => Self::Null,
            T::Boolean => Self::Boolean,
            T::Int8 | T::Int16 | T::Int32 | T::Int64 => Self::Integer,
            T::Decimal128(..) | T::Decimal256(..) => Self::Numeric,
            T::Float32 | T::Float64 => Self::Float,
            T::Date32 => Self::Date,
            T::Timestamp(TimeUnit::Microsecond, None) => Self::Timestamp,
            T::Timestamp(TimeUnit::Microsecond, Some(_)) => Self::Instant,
            T::Utf8 => Self::Text,
            _ if *data_type == TIME => Self::Time,
            _ if *data_type == INTERVAL || *data_type == DURATION => Self::Interval,
            _ => Self::Other,
        }
    }

    pub fn is_number(self) -> bool {
        (Self::Integer..=Self::Float).contains(&self)
    }

    /// A date or a timestamp, with or without a zone.
    pub fn is_dated(self) -> bool {
        (Self::Date..=Self::Instant).contains(&self)
    }
}

/// The type that has a [`Kind`], for one that only lays its values out differently.
pub fn standard(data_type: &DataType) -> DataType {
    use DataType as T;
    match data_type {
        T::Utf8View | T::LargeUtf8 => T::Utf8,
        T::UInt8 | T::UInt16 | T::UInt32 | T::UInt64 => T::Int64,
        T::Float16 | T::Decimal32(..) => T::Float64,
        T::Date64 => T::Date32,
        T::Timestamp(_, None) => TIMESTAMP,
        T::Timestamp(_, Some(_)) => instant(),
        T::Time32(_) | T::Time64(_) => TIME,
        T::Interval(_) => INTERVAL,
        T::Duration(_) => DURATION,
        T::Dictionary(_, values) => standard(values),
        other => other.clone(),
    }
}

/// The type that a value has once it leaves the query.
pub fn resolved(data_type: &DataType) -> DataType {
    match data_type {
        _ if *data_type == WHOLE_INTEGER || *data_type == WHOLE_DOUBLE => DataType::Int32,
        _ if is_whole(data_type) && !data_type.is_integer() => DataType::Int64,
        _ if is_quotient(data_type) => DataType::Decimal128(38, STORED_PLACES),
        DataType::Decimal256(_, scale) => DataType::Decimal128(38, *scale),
        other => other.clone(),
    }
}

/// The type that a table gives a column for which none is declared. A table holds only instants,
/// so a timestamp without a zone is read in the session's, as PostgreSQL would on an insert.
pub fn stored(computed: &DataType) -> DataType {
    match computed {
        DataType::Timestamp(..) => instant(),
        DataType::Interval(_) => DataType::Utf8,
        DataType::List(item) => DataType::List(Arc::new(with_stored_type(item))),
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(|member| with_stored_type(member)).collect())
        }
        other => resolved(other),
    }
}

fn with_stored_type(field: &Field) -> Field {
    field.clone().with_data_type(stored(field.data_type()))
}

pub fn is_quotient(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Decimal256(_, scale) if i32::from(*scale) == MAX_PLACES)
}

/// An integer, or a `numeric` that is stored as one.
pub fn is_whole(data_type: &DataType) -> bool {
    data_type.is_integer() || matches!(data_type, DataType::Decimal256(..=38, 0))
}

/// The digits before and after the point of an exact number.
pub fn digits(data_type: &DataType) -> (i32, i32) {
    match data_type {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            (i32::from(*precision) - i32::from(*scale), i32::from(*scale))
        }
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        _ => (19, 0),
    }
}

/// The decimal with so many digits before and after the point.
pub fn exact(whole: i32, places: i32) -> DataType {
    match (whole + places).max(1) {
        precision @ ..=38 => DataType::Decimal128(precision as u8, places as i8),
        _ if places >= MAX_PLACES => QUOTIENT,
        precision => DataType::Decimal256(precision.min(76) as u8, places as i8),
    }
}

/// The type of a quoted literal beside a value of the type `other`.
pub fn open_ended(other: &DataType) -> DataType {
    match other {
        DataType::Int8 => DataType::Int16,
        DataType::Duration(_) => INTERVAL,
        _ => other.clone(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The operands of `=` or `+`.
    Operator,
    /// The branches of a `CASE` or a `UNION`.
    Alternatives,
    /// One column of a gold table's sources.
    Sources,
}

pub fn common(a: &DataType, b: &DataType, purpose: Purpose) -> Option<DataType> {
    let (low, high) = if Kind::of(a) <= Kind::of(b) { (a, b) } else { (b, a) };
    Some(match (Kind::of(low), Kind::of(high)) {
        _ if a == b => a.clone(),
        (Kind::Null, _) => high.clone(),
        (Kind::Integer, Kind::Integer) => std::cmp::max_by_key(a, b, |kind| digits(kind)).clone(),
        (Kind::Integer | Kind::Numeric, Kind::Numeric) => common_exact(a, b),
        (Kind::Integer | Kind::Numeric, Kind::Float) if purpose == Purpose::Alternatives => {
            high.clone()
        }
        (kind, Kind::Float) if kind.is_number() => DataType::Float64,
        (first, second) if first.is_dated() && second.is_dated() => high.clone(),
        (Kind::Interval, Kind::Interval) => INTERVAL,
        // PostgreSQL has no answer here. Every column of a mapping is text, so these are useful.
        (Kind::Integer, Kind::Text) if purpose == Purpose::Operator => DataType::Int64,
        (Kind::Numeric, Kind::Text) if purpose == Purpose::Operator => QUOTIENT,
        (_, Kind::Text) if purpose == Purpose::Operator => open_ended(low),
        (_, Kind::Text) => DataType::Utf8,
        (Kind::Text, _) if *high == DataType::Binary && purpose == Purpose::Operator => {
            high.clone()
        }
        _ => return common_nested(a, b, purpose),
    })
}

fn common_exact(a: &DataType, b: &DataType) -> DataType {
    let (a_whole, a_places) = digits(a);
    let (b_whole, b_places) = digits(b);
    let whole = a_whole.max(b_whole);
    match is_whole(a) && is_whole(b) {
        true => DataType::Decimal256(whole as u8, 0),
        false if is_quotient(a) || is_quotient(b) => QUOTIENT,
        false => exact(whole, a_places.max(b_places)),
    }
}

/// Structs meet by their members' names, and a member that one lacks is null there.
fn common_nested(a: &DataType, b: &DataType, purpose: Purpose) -> Option<DataType> {
    let inner = |a: &Field, b: &Field| {
        let common = common(&standard(a.data_type()), &standard(b.data_type()), purpose)?;
        Some(Field::new(a.name(), resolved(&common), true))
    };
    match (a, b) {
        (DataType::List(a), DataType::List(b)) => Some(DataType::List(Arc::new(inner(a, b)?))),
        (DataType::Struct(a), DataType::Struct(b)) => {
            let mut members: Vec<Field> = Vec::new();
            for member in a.iter().chain(b) {
                match members.iter_mut().find(|known| folded(known.name()) == folded(member.name()))
                {
                    Some(known) => *known = inner(known, member)?,
                    None => {
                        members.push(Field::new(member.name(), member.data_type().clone(), true))
                    }
                }
            }
            Some(DataType::Struct(Fields::from(members)))
        }
        _ if a.equals_datatype(b) => Some(a.clone()),
        _ if a.is_binary() && b.is_binary() => Some(DataType::Binary),
        _ => None,
    }
}

/// As SQL spells it, for messages.
pub fn name(data_type: &DataType) -> String {
    match (Kind::of(data_type), data_type) {
        (_, DataType::Int8 | DataType::Int16) => "smallint".into(),
        (_, DataType::Int32) => "integer".into(),
        (_, DataType::Int64) => "bigint".into(),
        (_, DataType::Float32) => "real".into(),
        (_, DataType::Float64) => "double precision".into(),
        (_, DataType::Decimal128(precision, scale)) => format!("numeric({precision},{scale})"),
        (Kind::Instant, _) => "timestamptz".into(),
        (Kind::Other, other) => other.to_string(),
        (kind, _) => format!("{kind:?}").to_lowercase(),
    }
}
