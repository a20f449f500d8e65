//! Decides each key's winner among a segment's rows, its tombstones and the incoming rows.
//! It reads only keys, order and hashes; [`super::rewrite`] moves the other columns.

use arrow::array::BooleanArray;
use arrow::compute::{and, is_null};
use std::cell::OnceCell;
use std::cmp::Ordering;
use std::ops::RangeInclusive;
use ticklake_state::BronzeTableState;

use arrow::array::{AsArray, DynComparator, make_comparator};
use arrow::compute::SortOptions;
use ticklake_context::Result;
use ticklake_core::TickId;
use ticklake_rules::CompiledContract;

use super::rewrite::{Edits, Winner, rewrite};
use crate::segments::{
    ChangeLog, MergeJob, MergeRules, Merged, Origin, Segment, SegmentedTable, Sides,
};

/// Silver's rules, for a table that bronze has in this state.
pub(crate) struct Winners(pub BronzeTableState);

impl MergeRules for Winners {
    fn merge(
        &self,
        table: &SegmentedTable,
        job: &MergeJob,
        sides: &Sides,
        log: Option<&ChangeLog>,
    ) -> Result<Merged> {
        let (edits, duplicate_keys) = Merge::new(&table.compiled, sides, job, &self.0)?.decide()?;
        let drops_tombstones =
            |segment: &Segment| segment.superseded && segment.tombstones.is_some();
        let changed = !edits.is_empty() || job.segment.as_ref().is_some_and(drops_tombstones);
        Ok(Merged { segments: rewrite(table, job, sides, &edits, log)?, changed, duplicate_keys })
    }
}

struct Merge<'a> {
    compiled: &'a CompiledContract,
    sides: &'a Sides<'a>,
    job: &'a MergeJob,
    /// A new full tick has come, so a stored row stays only where that tick has the very same.
    is_superseded: bool,
    old_hashes_through: Option<&'a TickId>,
    snapshot_ticks: Option<RangeInclusive<TickId>>,
    /// For each incoming row, where the contract may have any.
    bare_deletes: Option<BooleanArray>,
    /// For each side and column, what compares an incoming row with that side's. It is made, and
    /// the column decoded, at its first use.
    comparators: [Vec<OnceCell<DynComparator>>; 3],
}

impl<'a> Merge<'a> {
    fn new(
        compiled: &'a CompiledContract,
        sides: &'a Sides<'a>,
        job: &'a MergeJob,
        bronze: &'a BronzeTableState,
    ) -> Result<Self> {
        let unmade = |_| (0..compiled.column_count()).map(|_| OnceCell::new()).collect();
        let mut bare_deletes = None;
        if let Some(watermark) = compiled.watermark().filter(|_| compiled.may_have_bare_deletes()) {
            bare_deletes =
                Some(and(&sides.deletes, &is_null(&sides.incoming.column(watermark)?)?)?);
        }
        Ok(Self {
            compiled,
            sides,
            job,
            is_superseded: job.segment.as_ref().is_some_and(|segment| segment.superseded),
            old_hashes_through: bronze.old_hashes_through.as_ref(),
            snapshot_ticks: bronze.snapshot_ticks(),
            bare_deletes,
            comparators: Origin::ALL.map(unmade),
        })
    }

    /// What becomes of the job's keys, and the count of duplicate keys.
    fn decide(&self) -> Result<(Edits, u64)> {
        let key = |row: &Winner| self.sides.key(row.origin, row.row);
        let mut edits = Edits::default();
        let mut is_delivered = vec![false; self.sides.table.row_count()];
        let mut duplicate_keys = 0;
        for versions in self.incoming_rows().chunk_by(|a, b| key(a) == key(b)) {
            let bare_delete = self.last_bare_delete(versions)?;
            let best = self.best_of(versions, bare_delete)?;
            let current =
                self.sides.stored[best.row].map(|(origin, row)| Winner::stored(origin, row));
            match current {
                Some(current) if self.stays(current, best, bare_delete)? => {}
                Some(current) => {
                    edits.has_old_hashes |= !self.hashes_cover_all_columns(best, current)?;
                    edits.replaced.push((current, best));
                }
                None => edits.inserted.push(best),
            }
            if let Some(Winner { origin: Origin::Table, row, .. }) = current {
                is_delivered[row] = true;
            }
            let standing = current.filter(|_| !self.is_superseded);
            duplicate_keys += u64::from(self.differ_in_snapshot(versions, standing)?);
        }
        if self.is_superseded {
            let is_own = |row: &usize| self.job.covers(self.sides.key(Origin::Table, *row));
            edits.dropped =
                (0..is_delivered.len()).filter(|row| !is_delivered[*row]).filter(is_own).collect();
        }
        Ok((edits, duplicate_keys))
    }

    fn incoming_rows(&self) -> Vec<Winner> {
        let deletes = self.sides.deletes.values().iter().enumerate();
        deletes.map(|(row, deleted)| Winner { origin: Origin::Incoming, row, deleted }).collect()
    }

    /// Among the incoming rows of one key. See [`CompiledContract::may_have_bare_deletes`].
    fn last_bare_delete(&self, versions: &[Winner]) -> Result<Option<Winner>> {
        let Some(is_bare) = &self.bare_deletes else { return Ok(None) };
        let mut last = None;
        for version in versions.iter().filter(|version| is_bare.value(version.row)) {
            if !self.deletes(last, *version)? {
                last = Some(*version);
            }
        }
        Ok(last)
    }

    /// Whether there is a bare delete, and `row` was uploaded before it.
    fn deletes(&self, bare_delete: Option<Winner>, row: Winner) -> Result<bool> {
        let Some(delete) = bare_delete else { return Ok(false) };
        self.is_greater_in(self.compiled.place_columns(), delete, row)
    }

    /// Among the incoming rows of one key.
    fn best_of(&self, versions: &[Winner], bare_delete: Option<Winner>) -> Result<Winner> {
        let mut best = bare_delete.unwrap_or(versions[0]);
        for version in versions {
            if *version != best
                && self.outranks(*version, best)?
                && !self.deletes(bare_delete, *version)?
            {
                best = *version;
            }
        }
        Ok(best)
    }

    /// Whether the stored row of a key stays, in the face of its best incoming one.
    fn stays(
        &self,
        current: Winner,
        incoming: Winner,
        bare_delete: Option<Winner>,
    ) -> Result<bool> {
        let is_gone = self.is_superseded || self.deletes(bare_delete, current)?;
        if !is_gone && !self.outranks(incoming, current)? {
            return Ok(true);
        }
        // An unchanged re-send wins, and yet is not written: that keeps the file as it is.
        Ok(!incoming.deleted && !current.deleted && self.is_resend(incoming, current)?)
    }

    fn outranks(&self, incoming: Winner, other: Winner) -> Result<bool> {
        self.is_greater_in(&self.compiled.order, incoming, other)
    }

    fn is_greater_in(&self, columns: &[usize], incoming: Winner, other: Winner) -> Result<bool> {
        for column in columns {
            match self.compare(*column, incoming, other)? {
                Ordering::Equal => {}
                decided => return Ok(decided.is_gt()),
            }
        }
        Ok(false)
    }

    /// Whether the newest snapshot has two different rows among those of one key.
    fn differ_in_snapshot(&self, versions: &[Winner], stored: Option<Winner>) -> Result<bool> {
        let Some(snapshot) = &self.snapshot_ticks else { return Ok(false) };
        if versions.len() == 1 && stored.is_none() {
            return Ok(false);
        }
        let snapshot = snapshot.start().as_str()..=snapshot.end().as_str();
        let is_in_snapshot = |row: &Winner| -> Result<bool> {
            let ticks = self.sides.get(row.origin).column(self.compiled.tick_id_column())?;
            Ok(!row.deleted && snapshot.contains(&ticks.as_string::<i32>().value(row.row)))
        };
        let mut rows = Vec::new();
        for version in versions {
            rows.extend(is_in_snapshot(version)?.then_some(*version));
        }
        let Some(first) = rows.first().copied() else { return Ok(false) };
        if let Some(stored) = stored
            && is_in_snapshot(&stored)?
        {
            rows.push(stored);
        }
        for row in &rows[1..] {
            if self.compare(self.compiled.row_hash_column(), first, *row)?.is_ne() {
                return Ok(true);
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
        self.hashes_cover_all_columns(incoming, current)
    }

    fn hashes_cover_all_columns(&self, incoming: Winner, current: Winner) -> Result<bool> {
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
            &self.compiled.comparable(column, self.sides.incoming.column(column)?),
            &self.compiled.comparable(column, self.sides.get(other.origin).column(column)?),
            SortOptions { descending: false, nulls_first: true },
        )?;
        Ok(slot.get_or_init(|| compare)(incoming.row, other.row))
    }
}
