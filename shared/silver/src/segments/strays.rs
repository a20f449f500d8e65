//! Keeps new keys out of the large segments of the ranged group.
//!
//! Say that a table was loaded in the order of its UUIDs, and a tick brings 100 new ones. Each falls
//! in the range of another file, and all of those would be written again. So these *strays* get a
//! group of their own. Each segment that they fell in keeps its file, and moves to the key index, so
//! that the next strays are known for new without reading it.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use ticklake_context::Result;
use ticklake_tables::KeyEntry;

use super::buckets::Buckets;
use super::index::RANGED;
use super::key_index::{self, UNKNOWN};
use crate::segments::{MergeJob, Origin, SegmentedTable, Sides, Sorter};

/// New keys that are one in this many of a segment's are worth writing it again.
const WORTH_A_REWRITE: usize = 4;

pub(super) struct Strays {
    table: Arc<SegmentedTable>,
    entries: Arc<Buckets<KeyEntry>>,
    /// For all the segments that leave the ranged group.
    pub moved_group: u32,
    pub own_group: u32,
    pub sorter: Arc<Sorter>,
}

impl Strays {
    pub fn new(
        table: &Arc<SegmentedTable>,
        last_group: u32,
        entries: &Arc<Buckets<KeyEntry>>,
        rows: usize,
    ) -> Result<Self> {
        Ok(Self {
            table: table.clone(),
            entries: entries.clone(),
            moved_group: last_group + 1,
            own_group: last_group + 2,
            sorter: table.sorter(rows)?,
        })
    }

    /// Which of the job's incoming rows are strays, if any are.
    pub fn find(&self, job: &MergeJob, sides: &Sides) -> Option<BooleanArray> {
        let segment = job.segment.as_ref()?;
        let sizes = self.table.sizes();
        // Late commits land in the table's last segment, which the tick rewrites anyway.
        let is_cheap =
            (job.is_tail && segment.is_small(sizes)) || segment.entries() <= 2 * sizes.tail_for(0);
        if job.group != RANGED || segment.superseded || is_cheap || !job.covers_whole_segment() {
            return None;
        }
        let is_appended = |key| job.is_tail && segment.last.row() < key;
        let rows = sides.incoming.keys.iter().zip(&sides.stored);
        let strays =
            Vec::from_iter(rows.map(|(key, stored)| stored.is_none() && !is_appended(key)));
        let strays = BooleanArray::from(strays);
        (strays.has_true() && strays.true_count() * WORTH_A_REWRITE <= segment.entries())
            .then_some(strays)
    }

    /// Takes the `strays` of a segment, which is to keep the keys of `sides`.
    pub fn add(&self, strays: RecordBatch, sides: &Sides) -> Result<()> {
        let keys = &self.table.compiled.keys;
        let index = |columns: Vec<_>, group| {
            let entry = |hash| KeyEntry { hash, group, digest: UNKNOWN };
            self.entries.add(&Vec::from_iter(key_index::hashes(&columns)?.into_iter().map(entry)))
        };
        for origin in Origin::ALL {
            let columns = keys.iter().map(|at| sides.get(origin).column(*at));
            index(columns.collect::<Result<_>>()?, self.moved_group)?;
        }
        index(keys.iter().map(|at| strays.column(*at).clone()).collect(), self.own_group)?;

        let mut columns = strays.columns().to_vec();
        columns[self.table.group_column()] =
            Arc::new(UInt32Array::from_value(self.own_group, strays.num_rows()));
        self.sorter.add(&RecordBatch::try_new(strays.schema(), columns)?)
    }
}
