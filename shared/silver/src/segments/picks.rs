//! Says where each row of a new file comes from: a stored file, or the incoming rows.

use std::ops::Range;

use arrow::array::{ArrayRef, MutableArrayData, make_array};
use arrow::compute::interleave;
use arrow::datatypes::FieldRef;
use ticklake_context::Result;
use ticklake_state::encoder;
use ticklake_tables::Chunk;

/// The two sources, as [`Picks::encode`] takes them.
pub(super) const STORED: usize = 0;
pub(super) const INCOMING: usize = 1;

/// Shorter runs are copied faster row by row.
const WORTHWHILE_RUN: usize = 16;

/// Each is a source, and which of its rows.
pub(super) enum Picks {
    Runs(Vec<(usize, Range<usize>)>),
    Rows(Vec<(usize, usize)>),
}

impl Picks {
    pub fn new(ranges: impl IntoIterator<Item = (usize, Range<usize>)>) -> Self {
        let mut runs: Vec<(usize, Range<usize>)> = Vec::new();
        for (source, rows) in ranges.into_iter().filter(|(_, rows)| !rows.is_empty()) {
            match runs.last_mut() {
                Some((last, run)) if *last == source && run.end == rows.start => run.end = rows.end,
                _ => runs.push((source, rows)),
            }
        }
        if runs.len() * WORTHWHILE_RUN <= row_count(&runs) {
            return Self::Runs(runs);
        }
        let each_row = |(source, rows): (usize, Range<usize>)| rows.map(move |row| (source, row));
        Self::Rows(runs.into_iter().flat_map(each_row).collect())
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Runs(runs) if runs.is_empty())
    }

    /// The picked values of a column.
    pub fn encode(&self, field: &FieldRef, sources: &[ArrayRef; 2]) -> Result<Chunk> {
        let mut encoder = encoder(field);
        encoder.write(&self.gather(sources)?)?;
        Ok(encoder.finish()?)
    }

    fn gather(&self, sources: &[ArrayRef; 2]) -> Result<ArrayRef> {
        let runs = match self {
            Self::Rows(rows) => return Ok(interleave(&[&sources[0], &sources[1]], rows)?),
            Self::Runs(runs) => runs,
        };
        let data = sources.each_ref().map(|source| source.to_data());
        let mut gathered = MutableArrayData::new(data.iter().collect(), false, row_count(runs));
        for (source, rows) in runs {
            gathered.try_extend(*source, rows.start, rows.end)?;
        }
        Ok(make_array(gathered.freeze()))
    }
}

fn row_count(runs: &[(usize, Range<usize>)]) -> usize {
    runs.iter().map(|(_, rows)| rows.len()).sum()
}
