//! Conversion to lists, maps and structs. A row that would lose any part is lost whole.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, Fields};
use arrow::error::ArrowError;
use serde_json::Value;
use ticklake_definition::names;

use crate::{Converted, Reading, parse};

type Result<T> = std::result::Result<T, ArrowError>;

pub(crate) fn convert(source: &ArrayRef, to: &DataType, how: Reading) -> Result<Converted> {
    let (array, lost) = attempt(source, to, how)?;
    let lost: Vec<usize> =
        (0..source.len()).filter(|row| lost[*row] && source.is_valid(*row)).collect();
    if lost.is_empty()
        && let Ok(array) = array
    {
        return Ok(Converted { array, lost });
    }
    // Taking only the rows that fit also drops the children of the others, such as null map keys.
    let kept: UInt32Array = (0..source.len())
        .map(|row| lost.binary_search(&row).is_err().then_some(row as u32))
        .collect();
    Ok(Converted { array: attempt(&take(source, &kept, None)?, to, how)?.0?, lost })
}

/// The converted column, which may be invalid if anything was lost, and which rows lost something.
fn attempt(
    source: &ArrayRef,
    to: &DataType,
    how: Reading,
) -> Result<(Result<ArrayRef>, Vec<bool>)> {
    let nulls = source.nulls().cloned();
    Ok(match (source.data_type(), to) {
        (DataType::List(_), DataType::List(item)) => {
            let list = source.as_list::<i32>();
            let items = crate::convert(list.values(), item.data_type(), how)?;
            let array =
                ListArray::try_new(item.clone(), list.offsets().clone(), items.array, nulls);
            (array.map(|array| Arc::new(array) as _), parents(list.offsets(), &items.lost))
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            let map = source.as_map();
            let pair = members(entry.data_type());
            let keys = crate::convert(map.keys(), pair[0].data_type(), how)?;
            let values = crate::convert(map.values(), pair[1].data_type(), how)?;
            let lost = parents(map.offsets(), &[keys.lost, values.lost].concat());
            let entries = StructArray::try_new(pair, vec![keys.array, values.array], None);
            let array = entries.and_then(|entries| {
                MapArray::try_new(entry.clone(), map.offsets().clone(), entries, nulls, false)
            });
            (array.map(|array| Arc::new(array) as _), lost)
        }
        (DataType::Struct(_), DataType::Struct(fields)) => {
            structs(source.as_struct(), fields, how)?
        }
        (DataType::Utf8, _) => {
            let json = |text: &str| exact_json(text).unwrap_or_else(|| Value::from(text));
            let values: Vec<Value> = source
                .as_string::<i32>()
                .iter()
                .map(|text| text.map_or(Value::Null, json))
                .collect();
            from_json(&values.iter().collect::<Vec<_>>(), to, how)?
        }
        _ => (Ok(new_null_array(to, source.len())), vec![true; source.len()]),
    })
}

/// JSON with each number as its own text, which a float would round. `None` for what is not JSON,
/// or gives one key two values.
fn exact_json(text: &str) -> Option<Value> {
    ticklake_core::model::json::parse(text).ok()?;
    let mut quoted = String::new();
    let mut in_text = false;
    let mut escaped = false;
    let mut in_number = false;
    for c in text.chars().chain([' ']) {
        let continues = in_number && matches!(c, '+' | '.' | 'e' | 'E');
        let is_number = !in_text && (continues || matches!(c, '-' | '0'..='9'));
        if std::mem::replace(&mut in_number, is_number) != is_number {
            quoted.push('"');
        }
        in_text ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        quoted.push(c);
    }
    serde_json::from_str(&quoted).ok()
}

fn members(kind: &DataType) -> Fields {
    match kind {
        DataType::Struct(fields) => fields.clone(),
        _ => Fields::empty(),
    }
}

fn parents(offsets: &OffsetBuffer<i32>, lost_children: &[usize]) -> Vec<bool> {
    let mut lost = vec![false; offsets.len() - 1];
    for child in lost_children {
        let after = offsets.partition_point(|offset| *offset as usize <= *child);
        if let Some(parent) = after.checked_sub(1).and_then(|parent| lost.get_mut(parent)) {
            *parent = true;
        }
    }
    lost
}

fn structs(
    source: &StructArray,
    fields: &Fields,
    how: Reading,
) -> Result<(Result<ArrayRef>, Vec<bool>)> {
    let mut columns: Vec<_> =
        fields.iter().map(|field| new_null_array(field.data_type(), source.len())).collect();
    let mut lost = vec![false; source.len()];
    for (field, member) in source.fields().iter().zip(source.columns()) {
        let dropped = match position(fields, field.name()) {
            Some(at) => {
                let converted = crate::convert(member, fields[at].data_type(), how)?;
                columns[at] = converted.array;
                converted.lost
            }
            None => {
                (0..member.len()).filter(|row| crate::text_at(member, *row).is_some()).collect()
            }
        };
        dropped.into_iter().for_each(|row| lost[row] = true);
    }
    let array = StructArray::try_new(fields.clone(), columns, source.nulls().cloned());
    Ok((array.map(|array| Arc::new(array) as _), lost))
}

fn position(fields: &Fields, name: &str) -> Option<usize> {
    fields.iter().position(|field| names::folded(field.name()) == names::folded(name))
}

/// The reverse of [`crate::json_at`].
fn from_json(
    values: &[&Value],
    to: &DataType,
    how: Reading,
) -> Result<(Result<ArrayRef>, Vec<bool>)> {
    let misfits = |fits: fn(&Value) -> bool| {
        values.iter().map(|value| !value.is_null() && !fits(value)).collect::<Vec<_>>()
    };
    let valid = |fits: fn(&Value) -> bool| {
        Some(values.iter().map(|value| fits(value)).collect::<NullBuffer>())
    };
    match to {
        DataType::Map(..) if values.iter().any(|value| value.is_object()) => {
            let entry =
                |(key, value): (&String, &Value)| serde_json::json!({"key": key, "value": value});
            let entries = |value: &&Value| match value {
                Value::Object(members) => members.iter().map(entry).collect(),
                other => (*other).clone(),
            };
            let values: Vec<Value> = values.iter().map(entries).collect();
            from_json(&Vec::from_iter(&values), to, how)
        }
        DataType::List(item) | DataType::Map(item, _) => {
            let offsets = OffsetBuffer::from_lengths(
                values.iter().map(|value| value.as_array().map_or(0, Vec::len)),
            );
            let items: Vec<_> =
                values.iter().filter_map(|value| value.as_array()).flatten().collect();
            let (children, lost_children) = from_json(&items, item.data_type(), how)?;
            let is_lost =
                |at: &usize| lost_children[*at] || (!item.is_nullable() && items[*at].is_null());
            let lost = parents(&offsets, &(0..items.len()).filter(is_lost).collect::<Vec<_>>());
            let array = children.and_then(|children| match to {
                DataType::List(_) => Ok(Arc::new(ListArray::try_new(
                    item.clone(),
                    offsets,
                    children,
                    valid(Value::is_array),
                )?) as ArrayRef),
                _ => Ok(Arc::new(MapArray::try_new(
                    item.clone(),
                    offsets,
                    children.as_struct().clone(),
                    valid(Value::is_array),
                    false,
                )?) as _),
            });
            Ok((
                array,
                lost.into_iter().zip(misfits(Value::is_array)).map(|(a, b)| a || b).collect(),
            ))
        }
        DataType::Struct(fields) => {
            let mut lost = misfits(Value::is_object);
            let mut members = vec![vec![&Value::Null; values.len()]; fields.len()];
            for (row, value) in values.iter().enumerate() {
                for (name, member) in value.as_object().into_iter().flatten() {
                    match position(fields, name) {
                        Some(at) => members[at][row] = member,
                        None => lost[row] |= !member.is_null(),
                    }
                }
            }
            let mut columns = Vec::new();
            for (field, member) in fields.iter().zip(&members) {
                let (column, lost_members) = from_json(member, field.data_type(), how)?;
                for (row, lost) in lost.iter_mut().enumerate() {
                    *lost |= lost_members[row] || (!field.is_nullable() && member[row].is_null());
                }
                columns.push(column);
            }
            let columns = columns.into_iter().collect::<Result<_>>();
            let array = columns.and_then(|columns| {
                StructArray::try_new(fields.clone(), columns, valid(Value::is_object))
            });
            Ok((array.map(|array| Arc::new(array) as _), lost))
        }
        _ => {
            let text = |value: &&Value| {
                (!value.is_null())
                    .then(|| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
            };
            let array = parse::parse(values.iter().map(text), to, how, false)?;
            let lost = values
                .iter()
                .enumerate()
                .map(|(row, value)| !value.is_null() && array.is_null(row))
                .collect();
            Ok((Ok(array), lost))
        }
    }
}
