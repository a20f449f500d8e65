//! From any Arrow type to the nearest of Delta's that loses nothing, and back.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use ticklake_definition::{ColumnType, names};

pub fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// The one Arrow type that stands for a Delta type throughout the engine.
pub fn arrow_type(kind: &ColumnType) -> DataType {
    let field = |name: &str, kind| Field::new(name, arrow_type(kind), true);
    match kind {
        ColumnType::Boolean => DataType::Boolean,
        ColumnType::Byte => DataType::Int8,
        ColumnType::Short => DataType::Int16,
        ColumnType::Integer => DataType::Int32,
        ColumnType::Long => DataType::Int64,
        ColumnType::Float => DataType::Float32,
        ColumnType::Double => DataType::Float64,
        ColumnType::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
        ColumnType::String => DataType::Utf8,
        ColumnType::Binary => DataType::Binary,
        ColumnType::Date => DataType::Date32,
        ColumnType::Timestamp => timestamp(),
        ColumnType::Array(element) => DataType::List(Arc::new(field("element", element))),
        ColumnType::Map(key, value) => {
            let entry =
                Fields::from(vec![field("key", key).with_nullable(false), field("value", value)]);
            DataType::Map(Arc::new(Field::new("key_value", DataType::Struct(entry), false)), false)
        }
        ColumnType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|(name, kind)| field(name, kind)).collect())
        }
    }
}

/// The Delta type that holds every value of `source`. Durations become microseconds; times of day,
/// intervals and decimals of over 38 digits become text.
pub fn nearest(source: &DataType) -> Result<ColumnType, String> {
    use DataType as T;
    Ok(match source {
        T::Boolean => ColumnType::Boolean,
        T::Int8 => ColumnType::Byte,
        T::Int16 | T::UInt8 => ColumnType::Short,
        T::Int32 | T::UInt16 => ColumnType::Integer,
        T::Int64 | T::UInt32 | T::Duration(_) => ColumnType::Long,
        T::UInt64 => ColumnType::Decimal { precision: 20, scale: 0 },
        T::Float16 | T::Float32 => ColumnType::Float,
        T::Float64 => ColumnType::Double,
        T::Decimal32(precision, scale)
        | T::Decimal64(precision, scale)
        | T::Decimal128(precision, scale)
        | T::Decimal256(precision, scale) => match u8::try_from(*scale) {
            Ok(scale) if *precision <= 38 => ColumnType::Decimal { precision: *precision, scale },
            _ => ColumnType::String,
        },
        T::Null
        | T::Utf8
        | T::LargeUtf8
        | T::Utf8View
        | T::Time32(_)
        | T::Time64(_)
        | T::Interval(_) => ColumnType::String,
        T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => ColumnType::Binary,
        T::Date32 | T::Date64 => ColumnType::Date,
        T::Timestamp(..) => ColumnType::Timestamp,
        T::Dictionary(_, values) => nearest(values)?,
        T::List(item)
        | T::LargeList(item)
        | T::FixedSizeList(item, _)
        | T::ListView(item)
        | T::LargeListView(item) => ColumnType::Array(Box::new(nearest(item.data_type())?)),
        T::Map(entry, _) => match entry.data_type() {
            T::Struct(pair) if pair.len() == 2 => ColumnType::Map(
                Box::new(nearest(pair[0].data_type())?),
                Box::new(nearest(pair[1].data_type())?),
            ),
            other => return Err(format!("a map of {other} has no Delta type")),
        },
        T::Struct(fields) if !fields.is_empty() => nearest_struct(fields)?,
        T::Struct(_) | T::Union(..) | T::RunEndEncoded(..) => {
            return Err(format!("{source} has no Delta type"));
        }
    })
}

fn nearest_struct(fields: &Fields) -> Result<ColumnType, String> {
    let mut seen = HashMap::new();
    let members = fields.iter().map(|field| {
        if let Some(other) = seen.insert(names::folded(field.name()), field.name()) {
            return Err(format!(
                "its fields {other:?} and {:?} would get the same name",
                field.name()
            ));
        }
        Ok((names::stored(field.name()), nearest(field.data_type())?))
    });
    members.collect::<Result<_, _>>().map(ColumnType::Struct)
}

/// `table` with the struct fields that only `source` has added to it, at any depth.
pub fn widen(table: &DataType, source: &DataType) -> DataType {
    let child = |ours: &Field, theirs: &Field| {
        Arc::new(ours.clone().with_data_type(widen(ours.data_type(), theirs.data_type())))
    };
    match (table, source) {
        (DataType::List(ours), DataType::List(theirs)) => DataType::List(child(ours, theirs)),
        (DataType::Map(ours, _), DataType::Map(theirs, _)) => {
            DataType::Map(child(ours, theirs), false)
        }
        (DataType::Struct(ours), DataType::Struct(theirs)) => {
            let mut fields = ours.to_vec();
            for field in theirs {
                match fields
                    .iter_mut()
                    .find(|known| names::folded(known.name()) == names::folded(field.name()))
                {
                    Some(known) => *known = child(known, field),
                    None => fields.push(field.clone()),
                }
            }
            DataType::Struct(fields.into())
        }
        _ => table.clone(),
    }
}
