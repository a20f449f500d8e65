//! Updates some rows of a segment's file, and decodes as little of it as it can.
//!
//! A column in which none of those rows changed is copied. Most need not even be compared. A row's
//! hash is the sum of its values' hashes, so once the columns that were compared account for the
//! whole difference between the old and the new hash, the others are the same.

use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef};
use ticklake_context::Result;
use ticklake_tables::{Chunk, DataFile, EncodedFile};
use ticklake_values::RowHasher;

use super::picks::{INCOMING, Picks, STORED};
use super::rewrite::Edits;
use crate::segments::{SegmentedTable, Sides};

pub(super) struct Patched {
    pub file: DataFile,
    /// Each column of the rows that were replaced, in the file's order.
    pub old_values: Vec<ArrayRef>,
}

/// For `edits` that only update rows.
pub(super) fn patch(table: &SegmentedTable, sides: &Sides, edits: &Edits) -> Result<Patched> {
    let patch = Patch::new(table, sides, edits);
    let compiled = &table.compiled;
    let hash_column = compiled.row_hash_column();
    let hashes = patch.compare(hash_column)?;
    let mut unexplained = HashChanges::between(&hashes.old, &hashes.new);
    unexplained.take_if(|_| edits.has_old_hashes);

    // A tick's updates mostly change the same few columns in every file, so those go first.
    let mut order = Vec::from_iter((0..compiled.column_count()).filter(|at| *at != hash_column));
    order.sort_by_cached_key(|column| !patch.has_changed_elsewhere(*column));
    let mut columns = vec![(hash_column, hashes)];
    for at in order {
        let is_hashed = compiled.is_in_row_hash(at);
        let column = match &mut unexplained {
            Some(changes) if is_hashed && changes.are_explained() => patch.unchanged(at)?,
            Some(changes) if is_hashed => {
                let column = patch.compare(at)?;
                changes.explain(patch.field(at).name(), &column)?;
                column
            }
            _ => patch.compare(at)?,
        };
        columns.push((at, column));
    }
    columns.sort_by_key(|(at, _)| *at);
    let (chunks, old_values) = columns.into_iter().map(|(_, it)| (it.chunk, it.old)).unzip();
    let file = table.staging.put(&table.folder, EncodedFile::assemble(chunks)?)?;
    Ok(Patched { file, old_values })
}

struct Patch<'a> {
    table: &'a SegmentedTable,
    sides: &'a Sides<'a>,
    /// Of the stored file, ascending.
    rows: Vec<usize>,
    /// The incoming row that replaces each.
    replacements: UInt32Array,
    /// Among the stored rows and the replacements.
    picks: Picks,
}

/// One column of the new file, and its values in the updated rows.
struct Column {
    chunk: Chunk,
    old: ArrayRef,
    new: ArrayRef,
}

impl<'a> Patch<'a> {
    fn new(table: &'a SegmentedTable, sides: &'a Sides<'a>, edits: &Edits) -> Self {
        let mut updates =
            Vec::from_iter(edits.replaced.iter().map(|(old, new)| (old.row, new.row)));
        updates.sort_unstable();
        let mut ranges = Vec::new();
        let mut next = 0;
        for (at, (row, _)) in updates.iter().enumerate() {
            ranges.extend([(STORED, next..*row), (INCOMING, at..at + 1)]);
            next = row + 1;
        }
        ranges.push((STORED, next..sides.table.row_count()));
        Self {
            table,
            sides,
            rows: updates.iter().map(|(old, _)| *old).collect(),
            replacements: updates.iter().map(|(_, new)| *new as u32).collect(),
            picks: Picks::new(ranges),
        }
    }

    fn field(&self, at: usize) -> &FieldRef {
        &self.table.compiled.schema.fields()[at]
    }

    fn has_changed_elsewhere(&self, at: usize) -> bool {
        self.table.updated_columns[at].load(Relaxed)
    }

    fn new_values(&self, at: usize) -> Result<ArrayRef> {
        Ok(take(&self.sides.incoming.column(at)?, &self.replacements, None)?)
    }

    fn compare(&self, at: usize) -> Result<Column> {
        let field = self.field(at);
        // It will probably be encoded again, and then is not decoded twice. Text seldom has to be.
        if self.has_changed_elsewhere(at) && field.data_type().is_primitive() {
            self.sides.table.column(at)?;
        }
        let old = self.sides.table.rows_of(at, field, &self.rows)?;
        let new = self.new_values(at)?;
        if old.to_data() == new.to_data() {
            return Ok(Column { chunk: self.copy(at, &new)?, old, new });
        }
        self.table.updated_columns[at].store(true, Relaxed);
        let patched = match &self.sides.table.file {
            Some(file) if field.data_type() == &DataType::Utf8 => {
                file.patch(field, &self.rows, &new)?
            }
            _ => None,
        };
        let chunk = patched.map_or_else(|| self.encode(at, &new), Ok)?;
        Ok(Column { chunk, old, new })
    }

    fn unchanged(&self, at: usize) -> Result<Column> {
        let new = self.new_values(at)?;
        Ok(Column { chunk: self.copy(at, &new)?, old: new.clone(), new })
    }

    fn copy(&self, at: usize, new: &ArrayRef) -> Result<Chunk> {
        let field = self.field(at);
        let file = self.sides.table.file.as_ref();
        let copied = file.map(|file| file.copy(field.name(), field)).transpose()?.flatten();
        copied.map_or_else(|| self.encode(at, new), Ok)
    }

    fn encode(&self, at: usize, new: &ArrayRef) -> Result<Chunk> {
        self.picks.encode(self.field(at), &[self.sides.table.column_once(at)?, new.clone()])
    }
}

/// For each updated row, the part of the change in its hash that no compared column accounts for.
struct HashChanges(Vec<u128>);

impl HashChanges {
    fn between(old: &ArrayRef, new: &ArrayRef) -> Option<Self> {
        let number = |hash: Option<&str>| u128::from_str_radix(hash?, 16).ok();
        let pairs = old.as_string::<i32>().iter().zip(new.as_string::<i32>());
        let changes = pairs.map(|(old, new)| Some(number(new)?.wrapping_sub(number(old)?)));
        changes.collect::<Option<_>>().map(Self)
    }

    fn are_explained(&self) -> bool {
        self.0.iter().all(|change| *change == 0)
    }

    fn explain(&mut self, name: &str, column: &Column) -> Result<()> {
        let hashes = |values: &ArrayRef| -> Result<Vec<u128>> {
            let mut hasher = RowHasher::new(values.len());
            hasher.add(name, values)?;
            Ok(hasher.into_numbers())
        };
        let pairs = hashes(&column.old)?.into_iter().zip(hashes(&column.new)?);
        for (change, (old, new)) in self.0.iter_mut().zip(pairs) {
            *change = change.wrapping_sub(new.wrapping_sub(old));
        }
        Ok(())
    }
}
