//! Decides each key's winner among a segment's rows, its tombstones and the incoming rows.
//! It reads only keys, order and hashes; [`super::rewrite`] moves the other columns.

use std::cell::OnceCell;
use std::cmp::Ordering;

use arrow::array::{AsArray, DynComparator, make_comparator};
use arrow::compute::SortOptions;
use ticklake_context::Result;
use ticklake_core::TickId;
use ticklake_rules::CompiledContract;

use super::rewrite::{Winner, rewrite};
use crate::segments::{MergeJob, Origin, Segment, SegmentedTable, Sides};

/// Returns the segments that take the place of the job's.
/// `old_hashes_through` is [`ticklake_state::BronzeTableState::old_hashes_through`].
pub(crate) fn merge(
    table: &SegmentedTable,
    job: MergeJob,
    old_hashes_through: Option<&TickId>,
) -> Result<Vec<Segment>> {
    let sides = Sides::read(table, &job)?;
    let winners = Merge::new(&table.compiled, &sides, &job, old_hashes_through).winners()?;
    rewrite(table, &job, &sides, &winners)
}

struct Merge<'a> {
    compiled: &'a CompiledContract,
    sides: &'a Sides<'a>,
    job: &'a MergeJob,
    /// A new full tick has come, so a stored row stays only where that tick has the very same.
    is_superseded: bool,
    old_hashes_through: Option<&'a TickId>,
    /// For each side and column, what compares an incoming row with that side's. It is made, and
    /// the column decoded, at its first use.
    comparators: [Vec<OnceCell<DynComparator>>; 3],
}

impl<'a> Merge<'a> {
    fn new(
        compiled: &'a CompiledContract,
        sides: &'a Sides<'a>,
        job: &'a MergeJob,
        old_hashes_through: Option<&'a TickId>,
    ) -> Self {
        let is_superseded = job.segment.as_ref().is_some_and(|segment| segment.superseded);
        let unmade = |_| (0..compiled.column_count()).map(|_| OnceCell::new()).collect();
        Self {
            compiled,
            sides,
            job,
            is_superseded,
            old_hashes_through,
            comparators: Origin::ALL.map(unmade),
        }
    }

    /// Every key of the job, in order, with the row that stands for it. Both the stored and the
    /// incoming rows are in key order, so this walks the two side by side.
    fn winners(&self) -> Result<Vec<Winner>> {
        let key = |row: &Winner| self.sides.key(row.origin, row.row);
        let mut stored = self.stored_rows().into_iter().peekable();
        let mut winners = Vec::new();
        for versions in self.incoming_rows().chunk_by(|a, b| key(a) == key(b)) {
            let best = self.best_of(versions)?;
            while let Some(untouched) = stored.next_if(|row| key(row) < key(&best)) {
                if !self.is_superseded {
                    winners.push(untouched);
                }
            }
            match stored.next_if(|row| key(row) == key(&best)) {
                Some(current) if self.stays(current, best)? => winners.push(current),
                _ => winners.push(best),
            }
        }
        if !self.is_superseded {
            winners.extend(stored);
        }
        Ok(winners)
    }

    /// The segment's rows and tombstones that are this job's, in key order.
    fn stored_rows(&self) -> Vec<Winner> {
        let mut rows = Vec::new();
        for origin in [Origin::Table, Origin::Tombstones] {
            let all = 0..self.sides.get(origin).row_count();
            let own = all.filter(|row| self.job.covers(self.sides.key(origin, *row)));
            rows.extend(own.map(|row| Winner {
                origin,
                row,
                deleted: origin == Origin::Tombstones,
            }));
        }
        rows.sort_by_key(|row| self.sides.key(row.origin, row.row));
        rows
    }

    fn incoming_rows(&self) -> Vec<Winner> {
        let deletes = self.sides.deletes.values().iter().enumerate();
        deletes.map(|(row, deleted)| Winner { origin: Origin::Incoming, row, deleted }).collect()
    }

    /// Among the incoming rows of one key.
    fn best_of(&self, versions: &[Winner]) -> Result<Winner> {
        let mut best = versions[0];
        for version in &versions[1..] {
            if self.outranks(*version, best)? {
                best = *version;
            }
        }
        Ok(best)
    }

    /// Whether the stored row of a key stays, in the face of its best incoming one.
    fn stays(&self, current: Winner, incoming: Winner) -> Result<bool> {
        if !self.is_superseded && !self.outranks(incoming, current)? {
            return Ok(true);
        }
        // An unchanged re-send wins, and yet is not written: that keeps the file as it is.
        Ok(!incoming.deleted && !current.deleted && self.is_resend(incoming, current)?)
    }

    fn outranks(&self, incoming: Winner, other: Winner) -> Result<bool> {
        for column in &self.compiled.order {
            match self.compare(*column, incoming, other)? {
                Ordering::Equal => {}
                decided => return Ok(decided.is_gt()),
            }
        }
        Ok(false)
    }

    /// Whether the incoming row has the same values as the one in the table.
    fn is_resend(&self, incoming: Winner, current: Winner) -> Result<bool> {
        for column in self.compiled.watermark().into_iter().chain([self.compiled.row_hash_column()])
        {
            if self.compare(column, incoming, current)?.is_ne() {
                return Ok(false);
            }
        }
        Ok(self.hash_covers_all_columns(current)? && self.hash_covers_all_columns(incoming)?)
    }

    fn hash_covers_all_columns(&self, row: Winner) -> Result<bool> {
        let Some(through) = self.old_hashes_through else { return Ok(true) };
        let ticks = self.sides.get(row.origin).column(self.compiled.tick_id_column())?;
        Ok(ticks.as_string::<i32>().value(row.row) > through.as_str())
    }

    /// A null is lower than any value.
    fn compare(&self, column: usize, incoming: Winner, other: Winner) -> Result<Ordering> {
        let slot = &self.comparators[other.origin as usize][column];
        if let Some(compare) = slot.get() {
            return Ok(compare(incoming.row, other.row));
        }
        let compare = make_comparator(
            &self.sides.incoming.column(column)?,
            &self.sides.get(other.origin).column(column)?,
            SortOptions { descending: false, nulls_first: true },
        )?;
        Ok(slot.get_or_init(|| compare)(incoming.row, other.row))
    }
}
