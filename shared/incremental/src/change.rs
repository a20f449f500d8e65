//! The rows that something lost and gained.

use std::sync::Arc;

use arrow::array::{DynComparator, RecordBatch, make_comparator};
use arrow::compute::{SortOptions, concat_batches, filter_record_batch, is_null};
use arrow::datatypes::SchemaRef;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use hashbrown::HashTable;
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
        let [old, new] = hashes([&before, &after])?;
        let (among_old, with_new) =
            (Equality::of(&before, &before)?, Equality::of(&before, &after)?);
        // Equal old rows are counted at the position of the first of them.
        let mut firsts = HashTable::with_capacity(old.len());
        let first_of = |(at, hash): (usize, &u64)| {
            let is_same = |first: &usize| old[*first] == *hash && among_old.holds(*first, at);
            *firsts.entry(*hash, is_same, |first| old[*first]).or_insert(at).get()
        };
        let first_of_each: Vec<usize> = old.iter().enumerate().map(first_of).collect();
        let mut unmatched = vec![0_usize; old.len()];
        first_of_each.iter().for_each(|first| unmatched[*first] += 1);

        let mut take_one = |first: usize| {
            let has_one = unmatched[first] > 0;
            unmatched[first] -= usize::from(has_one);
            has_one
        };
        let is_new = |(at, hash): (usize, &u64)| {
            let is_same = |first: &usize| old[*first] == *hash && with_new.holds(*first, at);
            !firsts.find(*hash, is_same).is_some_and(|first| take_one(*first))
        };
        let is_added: Vec<_> = new.iter().enumerate().map(is_new).collect();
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

/// Of each row of two batches that have the same columns.
pub(crate) fn hashes(sides: [&RecordBatch; 2]) -> Result<[Vec<u64>; 2]> {
    let has_nulls = |at: &usize| sides.iter().any(|rows| rows.column(*at).null_count() > 0);
    let with_nulls: Vec<_> = (0..sides[0].num_columns()).filter(has_nulls).collect();
    let of = |rows: &RecordBatch| -> Result<Vec<u64>> {
        let mut columns = rows.columns().to_vec();
        // DataFusion passes over a null, so rows that differ only in where they have one would collide.
        for at in &with_nulls {
            columns.push(Arc::new(is_null(rows.column(*at))?));
        }
        let mut hashes = vec![0; rows.num_rows()];
        create_hashes(&columns, &RandomState::default(), &mut hashes)?;
        Ok(hashes)
    };
    Ok([of(sides[0])?, of(sides[1])?])
}

/// Whether a row of one batch is a row of another, to the bit, and with null equal to null.
struct Equality(Vec<DynComparator>);

impl Equality {
    fn of(left: &RecordBatch, right: &RecordBatch) -> Result<Self> {
        let pairs = left.columns().iter().zip(right.columns());
        let columns =
            pairs.map(|(left, right)| make_comparator(left, right, SortOptions::default()));
        Ok(Self(columns.collect::<Result<_, _>>()?))
    }

    fn holds(&self, left: usize, right: usize) -> bool {
        self.0.iter().all(|compare| compare(left, right).is_eq())
    }
}
