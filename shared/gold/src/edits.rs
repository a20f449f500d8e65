//! A change as edits to stored rows: which to delete, which to overwrite, and which to append.
//!
//! Gold's rows have no key, so a removed row is found by all of its values. An added row takes the place
//! of a removed one that looks like its earlier version. A wrong guess costs time, and no row.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::Rows;
use foldhash::fast::RandomState;
use rayon::prelude::*;
use ticklake_context::Result;
use ticklake_incremental::{Change, ValueSet};
use ticklake_tables::StoredFile;

use crate::place::{Place, read};
use crate::row_encoder::RowEncoder;

/// For each copy of a removed row that has not been found yet, the added row that takes its place.
type Unfound = HashMap<Box<[u8]>, Vec<Option<usize>>, RandomState>;

pub(crate) struct Edits {
    /// The values that the removed rows have in each ranged column, with its position.
    pub removed_values: Vec<(usize, ValueSet)>,
    /// The added rows that take no other's place.
    pub appended: RecordBatch,
    encoder: RowEncoder,
    unfound: Mutex<Unfound>,
}

/// The removed rows that one file has.
pub(crate) struct Found {
    /// Each one's position, in order, and the added row that takes it.
    pub edits: Vec<(usize, Option<usize>)>,
    pub rows: RecordBatch,
}

impl Edits {
    /// Blocks, and so is for a job in the pool.
    pub fn new(place: &Place, change: &Change) -> Result<Self> {
        let ranged: Vec<_> = place.ranged_columns().map(|(at, _)| at).collect();
        let values_in = |at: usize| Ok((at, ValueSet::of(change.removed.column(at))?));
        let removed_values = ranged.into_par_iter().map(values_in).collect::<Result<Vec<_>>>()?;
        let encoder = RowEncoder::new(&place.schema)?;
        let removed = encoder.encode(&change.removed)?;
        let mut successors = vec![None; removed.num_rows()];
        let mut is_appended = vec![true; change.added.num_rows()];
        if let Some(key) = likeliest_key(change, &removed_values)? {
            let added = encoder.encode(&change.added)?;
            for (old, new) in pairs(change, key, [&removed, &added])? {
                successors[old] = Some(new);
                is_appended[new] = false;
            }
        }
        let mut unfound = Unfound::default();
        for (row, successor) in removed.iter().zip(successors) {
            unfound.entry(row.data().into()).or_default().push(successor);
        }
        let appended = filter_record_batch(&change.added, &is_appended.into())?;
        Ok(Self { removed_values, appended, encoder, unfound: Mutex::new(unfound) })
    }

    fn unfound(&self) -> MutexGuard<'_, Unfound> {
        self.unfound.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn all_are_found(&self) -> bool {
        self.unfound().values().all(Vec::is_empty)
    }

    /// Each copy of a row is found once, in whichever file is asked first.
    pub fn find_in(&self, place: &Place, file: &StoredFile) -> Result<Found> {
        let candidates = self.candidates(place, file)?;
        if candidates.is_empty() {
            return Ok(Found {
                edits: Vec::new(),
                rows: RecordBatch::new_empty(place.schema.clone()),
            });
        }
        let rows = place.read_rows(file, Some(&candidates))?;
        let encoded = self.encoder.encode(&rows)?;

        let mut unfound = self.unfound();
        let mut edits = Vec::new();
        let mut is_found = Vec::new();
        for (position, row) in candidates.into_iter().flatten().zip(&encoded) {
            let successor = unfound.get_mut(row.data()).and_then(Vec::pop);
            is_found.push(successor.is_some());
            edits.extend(successor.map(|successor| (position, successor)));
        }
        Ok(Found { edits, rows: filter_record_batch(&rows, &is_found.into())? })
    }

    /// The rows that agree with a removed one in the column that tells the most of those apart.
    fn candidates(&self, place: &Place, file: &StoredFile) -> Result<Vec<Range<usize>>> {
        let agrees = match self.removed_values.iter().rev().max_by_key(|(_, values)| values.len()) {
            Some((at, values)) => {
                values.contains(&read(file, &place.schema.fields()[*at], None)?)?
            }
            None => BooleanArray::from(vec![true; file.rows()]),
        };
        Ok(agrees.values().set_slices().map(|(start, end)| start..end).collect())
    }
}

/// The column with the most values that were both removed and added, as the key of updated rows is.
fn likeliest_key(change: &Change, removed: &[(usize, ValueSet)]) -> Result<Option<usize>> {
    let shared_in = |(at, values): &(usize, ValueSet)| {
        Ok((*at, values.shared_with(&ValueSet::of(change.added.column(*at))?)?))
    };
    let with_values = removed.par_iter().filter(|(_, values)| !values.is_empty());
    let mut best = (0, None);
    for (at, shared) in with_values.map(shared_in).collect::<Result<Vec<_>>>()? {
        if shared > best.0 {
            best = (shared, Some(at));
        }
    }
    Ok(best.1)
}

/// Removed and added rows that agree in the column `key`. Where several do, they are paired in the
/// order of their `whole` values.
fn pairs(change: &Change, key: usize, whole: [&Rows; 2]) -> Result<Vec<(usize, usize)>> {
    let (removed, added) = (change.removed.project(&[key])?, change.added.project(&[key])?);
    let encoder = RowEncoder::new(removed.schema_ref())?;
    let keys = [encoder.encode(&removed)?, encoder.encode(&added)?];
    let [old, new] = [0, 1].map(|side| {
        let mut order = Vec::from_iter(keys[side].iter().zip(whole[side]).enumerate());
        // The stable sort makes use of rows that are in order already.
        order.sort_by_key(|(_, key_and_whole)| *key_and_whole);
        order.into_iter().map(|(at, (key, _))| (key, at))
    });
    let mut new = new.peekable();
    let mut pairs = Vec::new();
    for (wanted, old) in old {
        while new.next_if(|(key, _)| *key < wanted).is_some() {}
        pairs.extend(new.next_if(|(key, _)| *key == wanted).map(|(_, new)| (old, new)));
    }
    Ok(pairs)
}
