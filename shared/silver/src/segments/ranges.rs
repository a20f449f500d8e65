//! Decides which keys belong to the ranged group, while an update's files are read side by side.
//!
//! All rows of a key must get one answer, in whichever file they are. So once a file has been told
//! that some of its keys are not the group's, the group does not grow into that file's range.

use std::sync::{Mutex, MutexGuard, PoisonError};

use arrow::row::{OwnedRow, Row, Rows};
use ticklake_tables::DataFile;

use super::index::{self, RANGED, Segment};

/// From a first key to a last, both included.
pub(super) type KeyRange = (OwnedRow, OwnedRow);

pub(super) struct Ranges {
    /// The table's last key, if the ranged group has it. That group then takes all later ones.
    end: Option<OwnedRow>,
    /// Of the segments of the other groups, before the update.
    indexed: Vec<KeyRange>,
    growing: Mutex<Growing>,
}

struct Growing {
    /// The ranged group's segments, and the ranges that it has been promised.
    segments: Vec<Segment>,
    closed: Vec<KeyRange>,
}

impl Ranges {
    pub fn new(segments: &[Segment]) -> Self {
        let (ranged, indexed) = segments.split_at(index::of_group(segments, RANGED).end);
        let last = segments.iter().max_by_key(|segment| &segment.last);
        let range = |segment: &Segment| (segment.first.clone(), segment.last.clone());
        Self {
            end: last.filter(|last| last.group == RANGED).map(|last| last.last.clone()),
            indexed: indexed.iter().map(range).collect(),
            growing: Mutex::new(Growing { segments: ranged.to_vec(), closed: Vec::new() }),
        }
    }

    fn growing(&self) -> MutexGuard<'_, Growing> {
        self.growing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn takes_later_keys(&self) -> bool {
        self.end.is_some()
    }

    /// Whether the key index may have a key of `range`.
    pub fn may_be_indexed(&self, range: &KeyRange) -> bool {
        overlaps(&self.indexed, range)
    }

    /// Gives the ranged group a range in which the table has no key. False where it may have one.
    pub fn reserve(&self, range: &KeyRange) -> bool {
        let mut growing = self.growing();
        if self.may_be_indexed(range) || overlaps(&growing.closed, range) {
            return false;
        }
        let (first, last) = range.clone();
        let Some(at) = index::free_place(&growing.segments, first.row(), last.row()) else {
            return false;
        };
        growing.segments.insert(at, Segment::new(first, last, None, None));
        true
    }

    /// Makes a reserved range a segment.
    pub fn fill(&self, range: &KeyRange, file: DataFile) {
        let mut growing = self.growing();
        if let Some(at) = index::segment_for(&growing.segments, RANGED, range.0.row()) {
            growing.segments[at].file = Some(file);
        }
    }

    /// Whether each of the `keys`, which span `range`, is the ranged group's unless it is indexed.
    pub fn claims(&self, keys: &Rows, range: &KeyRange) -> Vec<bool> {
        let segments = {
            let mut growing = self.growing();
            growing.closed.push(range.clone());
            growing.segments.clone()
        };
        let is_claimed = |key: Row| {
            let owner = index::segment_for(&segments, RANGED, key);
            owner.is_some_and(|at| segments[at].spans(key))
                || self.end.as_ref().is_some_and(|end| end.row() < key)
        };
        keys.iter().map(is_claimed).collect()
    }

    /// The ranged group, with the segments that were filled.
    pub fn segments(&self) -> Vec<Segment> {
        self.growing().segments.iter().filter(|segment| segment.entries() > 0).cloned().collect()
    }
}

fn overlaps(ranges: &[KeyRange], (first, last): &KeyRange) -> bool {
    ranges.iter().any(|(other_first, other_last)| first <= other_last && other_first <= last)
}
