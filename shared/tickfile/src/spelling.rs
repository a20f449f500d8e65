//! UUIDs and intervals, which Parquet keeps as bytes and Delta lacks, in their usual spelling; and
//! the dates of a legacy calendar in the usual one.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, StringArray, make_array, new_empty_array,
};
use arrow::datatypes::{DataType, FieldRef};
use parquet::basic::{ConvertedType, LogicalType};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type, TypePtr};
use ticklake_context::Result;

use crate::calendar;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Leaf {
    Uuid,
    Interval,
    LegacyTime,
    Other,
}

/// What each leaf of one column stands for.
#[derive(Clone, Default)]
pub struct Spelling(Vec<Leaf>);

impl Spelling {
    /// One for each of a file's columns.
    pub fn of_columns(schema: &SchemaDescriptor, footer: &FileMetaData) -> Vec<Self> {
        let mut columns = vec![Self::default(); schema.root_schema().get_fields().len()];
        for (at, leaf) in schema.columns().iter().enumerate() {
            columns[schema.get_column_root_idx(at)].0.push(match leaf.logical_type_ref() {
                Some(LogicalType::Uuid) => Leaf::Uuid,
                _ if leaf.converted_type() == ConvertedType::INTERVAL => Leaf::Interval,
                _ if is_legacy_time(leaf, footer) => Leaf::LegacyTime,
                _ => Leaf::Other,
            });
        }
        columns
    }

    pub fn kind(&self, read: &DataType) -> Result<DataType> {
        Ok(self.apply(&new_empty_array(read))?.data_type().clone())
    }

    pub fn changes_nothing(&self) -> bool {
        self.0.iter().all(|leaf| *leaf == Leaf::Other)
    }

    pub fn apply(&self, column: &ArrayRef) -> Result<ArrayRef> {
        if self.changes_nothing() {
            return Ok(column.clone());
        }
        spell(column.clone(), &mut self.0.iter())
    }
}

fn is_legacy_time(leaf: &ColumnDescriptor, footer: &FileMetaData) -> bool {
    use ConvertedType as C;
    let is_int96 = leaf.physical_type() == parquet::basic::Type::INT96;
    let is_time =
        matches!(leaf.converted_type(), C::DATE | C::TIMESTAMP_MILLIS | C::TIMESTAMP_MICROS);
    (is_int96 || is_time) && calendar::is_legacy(footer, is_int96)
}

fn spell(column: ArrayRef, leaves: &mut std::slice::Iter<Leaf>) -> Result<ArrayRef> {
    if !column.data_type().is_nested() {
        return Ok(match (leaves.next(), column.as_fixed_size_binary_opt()) {
            (Some(Leaf::Uuid), Some(bytes)) => texts(bytes, |bytes| {
                uuid::Uuid::from_slice(bytes).ok().map(|uuid| uuid.to_string())
            }),
            (Some(Leaf::Interval), Some(bytes)) => texts(bytes, interval),
            (Some(Leaf::LegacyTime), _) => calendar::rebase(column),
            _ => column,
        });
    }
    let data = column.to_data();
    let children = data.child_data().iter().map(|child| spell(make_array(child.clone()), leaves));
    let children = children.collect::<Result<Vec<_>>>()?;
    let typed = |(field, child): (&FieldRef, &ArrayRef)| {
        Arc::new(field.as_ref().clone().with_data_type(child.data_type().clone()))
    };
    let kind = match column.data_type() {
        DataType::List(item) => DataType::List(typed((item, &children[0]))),
        DataType::Map(entry, sorted) => DataType::Map(typed((entry, &children[0])), *sorted),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().zip(&children).map(typed).collect())
        }
        other => other.clone(),
    };
    let children = children.iter().map(|child| child.to_data()).collect();
    Ok(make_array(data.into_builder().data_type(kind).child_data(children).build()?))
}

fn texts(column: &FixedSizeBinaryArray, text: fn(&[u8]) -> Option<String>) -> ArrayRef {
    Arc::new(column.iter().map(|bytes| text(bytes?)).collect::<StringArray>())
}

/// ISO 8601, with Parquet's three parts apart, since none is a fixed number of another.
fn interval(bytes: &[u8]) -> Option<String> {
    let [months, days, millis] = bytes.as_chunks::<4>().0 else { return None };
    let [months, days, millis] = [months, days, millis].map(|part| u32::from_le_bytes(*part));
    Some(format!("P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000))
}

/// The type with its intervals as plain bytes: the parquet crate would drop their months.
pub(crate) fn with_raw_intervals(node: &TypePtr) -> Result<TypePtr> {
    let info = node.get_basic_info();
    Ok(match node.as_ref() {
        Type::GroupType { fields, .. } => Arc::new(Type::GroupType {
            basic_info: info.clone(),
            fields: fields.iter().map(with_raw_intervals).collect::<Result<_>>()?,
        }),
        _ if info.converted_type() == ConvertedType::INTERVAL => Arc::new(
            Type::primitive_type_builder(info.name(), node.get_physical_type())
                .with_repetition(info.repetition())
                .with_length(12)
                .build()?,
        ),
        _ => node.clone(),
    })
}
