//! Counts the rows that two tables do not share, holding 16 bytes for each row.

use std::cmp::Ordering;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Float64Type};
use futures::TryStreamExt;
use serde::Serialize;
use ticklake_context::{Context, Result};
use ticklake_sql::Relation;
use ticklake_values::{RowHasher, text_at};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RowChanges {
    pub before: u64,
    pub after: u64,
    pub added: u64,
    pub removed: u64,
    /// Rows that keep their key, or in gold their source's values, and differ in another column.
    pub changed: u64,
}

/// A column that both tables have.
pub(super) struct SharedColumn {
    /// Its position in each.
    pub at: [usize; 2],
    pub retyped: bool,
    pub in_key: bool,
}

/// A table that is `None` has no rows.
pub(super) async fn compare(
    cx: &Context,
    tables: [Option<&Relation>; 2],
    columns: &[SharedColumn],
) -> Result<RowChanges> {
    let before = digests(cx, tables[0], columns, 0).await?;
    let after = digests(cx, tables[1], columns, 1).await?;
    let same = in_both(&before, &after, |row| *row);
    let keyed = columns.iter().any(|column| column.in_key);
    let kept = if keyed { in_both(&before, &after, |row| row.0) } else { same };
    let before = before.len() as u64;
    let after = after.len() as u64;
    Ok(RowChanges {
        before,
        after,
        added: after - kept,
        removed: before - kept,
        changed: kept - same,
    })
}

/// Of each row's key and of the whole row, in order.
async fn digests(
    cx: &Context,
    table: Option<&Relation>,
    columns: &[SharedColumn],
    side: usize,
) -> Result<Vec<(u64, u64)>> {
    let Some(table) = table else { return Ok(Vec::new()) };
    let mut all = Vec::new();
    let mut batches = cx.session()?.run(table).await?;
    while let Some(batch) = batches.try_next().await? {
        let keys = hashes(&batch, columns.iter().filter(|column| column.in_key), side)?;
        all.extend(keys.into_iter().zip(hashes(&batch, columns.iter(), side)?));
    }
    all.sort_unstable();
    Ok(all)
}

fn hashes<'a>(
    batch: &RecordBatch,
    columns: impl Iterator<Item = &'a SharedColumn>,
    side: usize,
) -> Result<Vec<u64>> {
    let mut hasher = RowHasher::new(batch.num_rows());
    for column in columns {
        let values = comparable(batch.column(column.at[side]), column.retyped);
        hasher.add(&column.at[0].to_string(), values.as_ref())?;
    }
    let number = |hex: Option<&str>| u64::from_str_radix(hex?.get(..16)?, 16).ok();
    Ok(hasher.finish().iter().map(|hex| number(hex).unwrap_or_default()).collect())
}

/// A value that only has another type counts as the same, and so does a sum of doubles that was
/// added up in another order.
fn comparable(values: &ArrayRef, retyped: bool) -> ArrayRef {
    let values = match values.as_primitive_opt::<Float64Type>() {
        Some(doubles) => Arc::new(
            doubles
                .unary::<_, Float64Type>(|value| format!("{value:.11e}").parse().unwrap_or(value)),
        ),
        None => values.clone(),
    };
    if !retyped && *values.data_type() != DataType::Null {
        return values;
    }
    let text = |row| {
        let text = text_at(&values, row)?;
        let has_fraction =
            values.data_type().is_numeric() && text.contains('.') && !text.contains('e');
        Some(if has_fraction {
            text.trim_end_matches('0').trim_end_matches('.').to_owned()
        } else {
            text
        })
    };
    Arc::new((0..values.len()).map(text).collect::<StringArray>())
}

/// How many items of two sorted lists pair off.
fn in_both<T, K: Ord>(mut left: &[T], mut right: &[T], key: impl Fn(&T) -> K) -> u64 {
    let mut pairs = 0;
    while let (Some(a), Some(b)) = (left.first(), right.first()) {
        let order = key(a).cmp(&key(b));
        pairs += u64::from(order == Ordering::Equal);
        left = &left[usize::from(order.is_le())..];
        right = &right[usize::from(order.is_ge())..];
    }
    pairs
}
