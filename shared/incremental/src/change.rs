//! The rows that something lost and gained.

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::fast::RandomState;
use std::collections::HashMap;
use std::sync::Arc;
use ticklake_context::Result;

/// An update removes one row and adds one. In a part's change, no row is on both sides. On the way
/// there one may be, since finding such rows costs more than most operators do.
#[derive(Clone, Debug)]
pub struct Change {
    pub removed: RecordBatch,
    pub added: RecordBatch,
}

impl Change {
    pub(crate) fn none(schema: &SchemaRef) -> Self {
        let empty = RecordBatch::new_empty(schema.clone());
        Self { removed: empty.clone(), added: empty }
    }

    /// What turns the rows `before` into the rows `after`. Equal rows count as often as they occur.
    pub(crate) fn between(before: RecordBatch, after: RecordBatch) -> Result<Self> {
        if before.num_rows() == 0 || after.num_rows() == 0 {
            return Ok(Self { removed: before, added: after });
        }
        let encoder = RowEncoder::new(before.schema_ref())?;
        let (old, new) = (encoder.encode(&before)?, encoder.encode(&after)?);
        // Equal old rows are counted at the position of the first of them.
        let mut firsts = HashMap::with_capacity_and_hasher(old.num_rows(), RandomState::default());
        let first_of = |(at, row)| *firsts.entry(row).or_insert(at);
        let first_of_each: Vec<usize> = old.iter().enumerate().map(first_of).collect();
        let mut unmatched = vec![0_usize; old.num_rows()];
        first_of_each.iter().for_each(|first| unmatched[*first] += 1);

        let mut take_one = |first: usize| {
            let has_one = unmatched[first] > 0;
            unmatched[first] -= usize::from(has_one);
            has_one
        };
        let is_new = |row| !firsts.get(&row).is_some_and(|first| take_one(*first));
        let is_added: Vec<_> = new.iter().map(is_new).collect();
        let is_removed: Vec<_> = first_of_each.into_iter().map(take_one).collect();
        Ok(Self {
            removed: filter_record_batch(&before, &is_removed.into())?,
            added: filter_record_batch(&after, &is_added.into())?,
        })
    }

    /// One change that does what all of these do.
    pub(crate) fn sum(schema: &SchemaRef, changes: &[Self]) -> Result<Self> {
        let removed = concat_batches(schema, changes.iter().map(|change| &change.removed))?;
        let added = concat_batches(schema, changes.iter().map(|change| &change.added))?;
        Ok(Self { removed, added })
    }

    /// Without the rows that are on both sides.
    pub(crate) fn net(self) -> Result<Self> {
        Self::between(self.removed, self.added)
    }

    pub fn is_empty(&self) -> bool {
        self.rows() == 0
    }

    pub(crate) fn rows(&self) -> usize {
        self.removed.num_rows() + self.added.num_rows()
    }

    pub(crate) fn both_sides(&self) -> Result<RecordBatch> {
        Ok(concat_batches(self.added.schema_ref(), [&self.removed, &self.added])?)
    }

    /// Some of the rows as they are `now`, without those that were added and with all that were removed.
    pub(crate) fn undone(&self, now: &RecordBatch) -> Result<RecordBatch> {
        let with_removed = concat_batches(self.added.schema_ref(), [now, &self.removed])?;
        Ok(Self::between(self.added.clone(), with_removed)?.added)
    }
}

/// Turns whole rows into bytes that are equal, and sort, as the rows do.
pub struct RowEncoder(RowConverter);

impl RowEncoder {
    pub fn new(schema: &SchemaRef) -> Result<Self> {
        let columns = Self::columns(&RecordBatch::new_empty(schema.clone()));
        let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
        Ok(Self(RowConverter::new(fields.collect())?))
    }

    pub fn encode(&self, rows: &RecordBatch) -> Result<Rows> {
        Ok(self.0.convert_columns(&Self::columns(rows))?)
    }

    /// Without a column, Arrow would not know how many rows there are.
    fn columns(rows: &RecordBatch) -> Vec<ArrayRef> {
        match rows.columns() {
            [] => vec![Arc::new(BooleanArray::new_null(rows.num_rows()))],
            columns => columns.to_vec(),
        }
    }
}
