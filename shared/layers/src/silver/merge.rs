//! Decides each key's winner among a segment's rows, its tombstones and the incoming rows.
//! It reads only keys, order and hashes; [`super::rewrite`] moves the other columns.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, DynComparator, RecordBatch, make_comparator, new_empty_array,
};
use arrow::compute::{SortOptions, concat_batches};
use arrow::row::{OwnedRow, Rows};
use object_store::path::Path;
use ticklake_core::layout::Layer;
use ticklake_core::{TableName, TickId};
use ticklake_tables::{DataFile, StoredFile};

use super::Shape;
use super::index::{Keys, Segment};
use super::inputs::Reader;
use crate::Result;
use crate::compact::read_as;
use crate::staging::Staging;

/// Incoming rows in key order, and the part of the table that they fall in.
pub(super) struct Work {
    pub incoming: Vec<RecordBatch>,
    /// The segment that the result replaces, and its position.
    pub segment: Option<Segment>,
    pub owner: Option<usize>,
    /// Where a segment is shared among several works, the keys that are this one's.
    pub lower: Option<OwnedRow>,
    pub upper: Option<OwnedRow>,
    /// Whether no key of the table comes after these.
    pub is_tail: bool,
}

pub(super) struct Merger {
    pub shape: Arc<Shape>,
    pub keys: Keys,
    pub staging: Staging,
    pub folder: Path,
    pub state_folder: Path,
    pub untrusted_through: Option<TickId>,
}

/// The three places that a row can come from; also positions in [`Merged::sides`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum From {
    Table,
    Tombstones,
    Incoming,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Winner {
    pub from: From,
    pub row: usize,
    pub deleted: bool,
}

/// Rows in key order, whose columns are decoded on demand.
pub(super) struct Side {
    pub file: Option<StoredFile>,
    pub keys: Rows,
    columns: Vec<OnceCell<ArrayRef>>,
}

impl Side {
    pub fn column(&self, shape: &Shape, at: usize) -> Result<ArrayRef> {
        if let Some(column) = self.columns[at].get() {
            return Ok(column.clone());
        }
        let column = self.decode(shape, at)?;
        Ok(self.columns[at].get_or_init(|| column).clone())
    }

    /// For a column that is needed once, and so is not kept.
    pub fn decode(&self, shape: &Shape, at: usize) -> Result<ArrayRef> {
        let field = &shape.schema.fields()[at];
        match (self.columns[at].get(), &self.file) {
            (Some(column), _) => Ok(column.clone()),
            (None, Some(file)) => read_as(file, field, None),
            (None, None) => Ok(new_empty_array(field.data_type())),
        }
    }
}

/// Every key of the work, in order, with the row that stands for it.
pub(super) struct Merged {
    pub sides: [Side; 3],
    pub winners: Vec<Winner>,
}

impl Merger {
    /// For the rows of `reader` that go into the silver table `table`.
    pub fn new(reader: &Reader, table: &TableName) -> Result<Self> {
        let cx = &reader.staging.cx;
        let table = Layer::Silver.table(table);
        Ok(Self {
            keys: Keys::new(&reader.shape)?,
            folder: cx.folder(&table),
            state_folder: cx.state_folder(&table),
            shape: reader.shape.clone(),
            staging: reader.staging.clone(),
            untrusted_through: None,
        })
    }

    pub async fn segments(&self, index: Option<&DataFile>) -> Result<Vec<Segment>> {
        let Some(index) = index else { return Ok(Vec::new()) };
        let file = StoredFile::fetch(self.staging.cx.store(), &self.state_folder, index).await?;
        self.keys.read_index(&file)
    }

    pub fn merge(&self, work: Work) -> Result<Vec<Segment>> {
        let incoming = concat_batches(work.incoming[0].schema_ref(), &work.incoming)?;
        let deleted = incoming.column(self.shape.cells.len()).as_boolean();
        let (file, tombstones) = work
            .segment
            .as_ref()
            .map_or((None, None), |segment| (segment.file.as_ref(), segment.tombstones.as_ref()));
        let superseded = work.segment.as_ref().is_some_and(|segment| segment.superseded);
        let sides = [
            self.side(&self.folder, file, &[])?,
            self.side(&self.state_folder, tombstones.filter(|_| !superseded), &[])?,
            self.side(&self.folder, None, incoming.columns())?,
        ];
        let judges = [
            Judge::new(self, &sides, From::Table),
            Judge::new(self, &sides, From::Tombstones),
            Judge::new(self, &sides, From::Incoming),
        ];
        let within = |from: From| {
            let keys = &sides[from as usize].keys;
            let inside = |row: &usize| {
                work.lower.as_ref().is_none_or(|lower| lower.row() <= keys.row(*row))
                    && work.upper.as_ref().is_none_or(|upper| keys.row(*row) < upper.row())
            };
            (0..keys.num_rows())
                .filter(inside)
                .map(move |row| Winner { from, row, deleted: from == From::Tombstones })
                .collect::<Vec<_>>()
        };
        let key = |winner: &Winner| sides[winner.from as usize].keys.row(winner.row);
        let mut held = [within(From::Table), within(From::Tombstones)].concat();
        held.sort_by_key(key);
        let mut held = held.into_iter().peekable();
        let mut winners = Vec::new();
        let arrivals: Vec<_> = (0..incoming.num_rows())
            .map(|row| Winner { from: From::Incoming, row, deleted: deleted.value(row) })
            .collect();
        for versions in arrivals.chunk_by(|a, b| key(a) == key(b)) {
            let mut best = versions[0];
            for version in &versions[1..] {
                if judges[From::Incoming as usize].compare(version.row, best.row)?.is_gt() {
                    best = *version;
                }
            }
            while let Some(before) = held.next_if(|held| key(held) < key(&best)) {
                winners.extend((!superseded).then_some(before));
            }
            if let Some(current) = held.next_if(|held| key(held) == key(&best)) {
                let judge = &judges[current.from as usize];
                let loses = !superseded && judge.compare(best.row, current.row)?.is_le();
                if loses
                    || (!best.deleted
                        && !current.deleted
                        && judge.is_resend(best.row, current.row)?)
                {
                    best = current;
                }
            }
            winners.push(best);
        }
        winners.extend(held.filter(|_| !superseded));
        drop(judges);
        self.rewrite(&work, &Merged { sides, winners })
    }

    pub fn side(
        &self,
        folder: &Path,
        file: Option<&DataFile>,
        columns: &[ArrayRef],
    ) -> Result<Side> {
        let mut side = Side {
            file: file.map(|file| self.staging.fetch(folder, file)).transpose()?,
            keys: self.keys.none(),
            columns: (0..self.shape.cells.len())
                .map(|at| columns.get(at).cloned().map_or_else(OnceCell::new, OnceCell::from))
                .collect(),
        };
        side.keys = self.keys.of(self.shape.keys.iter().map(|at| side.column(&self.shape, *at)))?;
        Ok(side)
    }
}

/// Compares incoming rows with those of one side, decoding each column at its first use.
struct Judge<'a> {
    merger: &'a Merger,
    incoming: &'a Side,
    other: &'a Side,
    comparators: Vec<OnceCell<DynComparator>>,
}

impl<'a> Judge<'a> {
    fn new(merger: &'a Merger, sides: &'a [Side; 3], other: From) -> Self {
        let comparators = merger.shape.cells.iter().map(|_| OnceCell::new()).collect();
        Self {
            merger,
            incoming: &sides[From::Incoming as usize],
            other: &sides[other as usize],
            comparators,
        }
    }

    fn compare_column(&self, at: usize, incoming: usize, other: usize) -> Result<Ordering> {
        if let Some(compare) = self.comparators[at].get() {
            return Ok(compare(incoming, other));
        }
        let shape = &self.merger.shape;
        let nulls_lowest = SortOptions { descending: false, nulls_first: true };
        let compare = make_comparator(
            &self.incoming.column(shape, at)?,
            &self.other.column(shape, at)?,
            nulls_lowest,
        )?;
        Ok(self.comparators[at].get_or_init(|| compare)(incoming, other))
    }

    fn compare(&self, incoming: usize, other: usize) -> Result<Ordering> {
        for at in &self.merger.shape.order {
            match self.compare_column(*at, incoming, other)? {
                Ordering::Equal => {}
                decided => return Ok(decided),
            }
        }
        Ok(Ordering::Equal)
    }

    /// Whether the incoming row has the same values as the one in the table.
    fn is_resend(&self, incoming: usize, other: usize) -> Result<bool> {
        let shape = &self.merger.shape;
        let watermark = &shape.order[..shape.order.len() - 3];
        for at in watermark.iter().copied().chain([shape.hash()]) {
            if self.compare_column(at, incoming, other)?.is_ne() {
                return Ok(false);
            }
        }
        let Some(through) = &self.merger.untrusted_through else { return Ok(true) };
        let trusted = |side: &Side, row| {
            Ok::<_, crate::Error>(
                side.column(shape, shape.hash() + 1)?.as_string::<i32>().value(row)
                    > through.as_str(),
            )
        };
        Ok(trusted(self.other, other)? && trusted(self.incoming, incoming)?)
    }
}
