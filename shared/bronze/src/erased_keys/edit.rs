//! What one of ticklake's own data files is to lose: rows, some rows' values, or columns' plain values.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{filter, is_null, nullif};
use arrow::datatypes::{DataType, FieldRef};
use object_store::path::Path;
use ticklake_context::Result;
use ticklake_definition::names::folded;
use ticklake_journal::Staging;
use ticklake_state::{columns, encoder, read_as};
use ticklake_tables::{DataFile, EncodedFile, StoredFile};
use ticklake_values::{Reading, Rescued, RowHasher, convert, text_to_rescue};

use super::filter::ReadColumn;
use super::protection::{Protection, is_hashed};

#[derive(Default)]
pub struct Edit {
    removed: Vec<bool>,
    /// By a column's folded name, the rows in which it has a value to lose.
    emptied: BTreeMap<String, Vec<bool>>,
    dropped: Vec<String>,
    /// By a column's folded name, the hashes that take the place of its values, rescued ones too.
    hashes: BTreeMap<String, ArrayRef>,
}

/// How a row's hash is made again, since the old one would confirm a guess at the lost value.
#[derive(Clone)]
pub(super) struct Hashing {
    /// Those that it covers, each with the type that it is hashed in.
    pub columns: Vec<(String, DataType)>,
    pub reading: Reading,
}

impl Edit {
    pub(super) fn new(file: &StoredFile) -> Self {
        Self { removed: vec![false; file.rows()], ..Self::default() }
    }

    /// Takes in one filter's `hits`. See [`super::KeyFilter::empties`].
    pub(super) fn take(
        &mut self,
        hits: &[bool],
        empties: Option<&[String]>,
        read: &ReadColumn,
    ) -> Result<()> {
        let Some(names) = empties else {
            self.removed.iter_mut().zip(hits).for_each(|(removed, hit)| *removed |= hit);
            return Ok(());
        };
        for name in names.iter().filter(|_| hits.contains(&true)) {
            for values in read(name)? {
                for row in (0..hits.len()).filter(|row| hits[*row] && values.is_valid(*row)) {
                    self.emptied.entry(name.clone()).or_insert_with(|| vec![false; hits.len()])
                        [row] = true;
                }
            }
        }
        Ok(())
    }

    pub(super) fn protect(&mut self, protection: &Protection, read: &ReadColumn) -> Result<()> {
        let all_rows = vec![true; self.removed.len()];
        self.take(&all_rows, Some(&protection.dropped), read)?;
        self.dropped.extend_from_slice(&protection.dropped);
        for column in &protection.hashed {
            for name in &column.names {
                let found = read(name)?;
                if found.iter().all(is_hashed) {
                    continue;
                }
                let mut hashes = column.hash_all(&found[0]);
                for rescued in &found[1..] {
                    hashes = zip(&is_null(rescued)?, &hashes, &column.hash_all(rescued))?;
                }
                self.hashes.insert(name.clone(), hashes);
            }
        }
        Ok(())
    }

    /// Whether a column goes or gets another type, if only one without values.
    pub fn changes_columns(&self, file: &StoredFile) -> bool {
        let has = |name: &String| columns::position(file.schema().fields(), name).is_some();
        self.dropped.iter().chain(self.hashes.keys()).any(has)
    }

    /// The rows that go, or lose a value.
    pub fn rows(&self) -> u64 {
        let is_changed = |row: &usize| self.removed[*row] || self.loses_a_value(*row);
        (0..self.removed.len()).filter(is_changed).count() as u64
    }

    fn loses_a_value(&self, row: usize) -> bool {
        self.emptied.values().any(|rows| rows[row])
            || self.hashes.values().any(|hashes| hashes.is_valid(row))
    }

    /// For a file whose row hashes nothing compares any more. `None` where no row stays.
    pub fn stage(
        &self,
        staging: &Staging,
        folder: &Path,
        file: &StoredFile,
    ) -> Result<Option<DataFile>> {
        let hashing = Hashing { columns: Vec::new(), reading: Reading::EXACT };
        self.stage_with(staging, folder, file, &hashing)
    }

    pub(super) fn stage_with(
        &self,
        staging: &Staging,
        folder: &Path,
        file: &StoredFile,
        hashing: &Hashing,
    ) -> Result<Option<DataFile>> {
        let kept = BooleanArray::from(Vec::from_iter(self.removed.iter().map(|removed| !removed)));
        if kept.true_count() == 0 {
            return Ok(None);
        }
        let rescued = read_as(file, &columns::added(columns::RESCUED), None)?;
        let mut rescued = Rescued::from_column(rescued.as_string())?;
        self.emptied.iter().for_each(|(name, rows)| rescued.remove(name, |row| rows[row]));
        self.hashes.keys().for_each(|name| rescued.remove(name, |_| true));
        let mut chunks = Vec::new();
        for field in file.schema().fields() {
            let values = match field.name().as_str() {
                name if self.dropped.contains(&folded(name)) => continue,
                _ if self.emptied.is_empty() && self.hashes.is_empty() => {
                    read_as(file, field, None)?
                }
                columns::RESCUED => Arc::new(rescued.to_column(file.rows())),
                columns::ROW_HASH => self.row_hashes(file, field, &rescued, hashing)?,
                _ => self.values(file, field)?,
            };
            let field = field.as_ref().clone().with_data_type(values.data_type().clone());
            // A column that was copied from a tick's file may be required there.
            let mut encoder = encoder(&Arc::new(field.with_nullable(true)));
            encoder.write(&filter(&values, &kept)?)?;
            chunks.push(encoder.finish()?);
        }
        staging.put(folder, EncodedFile::assemble(chunks)?).map(Some)
    }

    fn values(&self, file: &StoredFile, field: &FieldRef) -> Result<ArrayRef> {
        let values = match self.hashes.get(&folded(field.name())) {
            Some(hashes) => hashes.clone(),
            None => read_as(file, field, None)?,
        };
        Ok(match self.emptied.get(&folded(field.name())) {
            Some(rows) => nullif(&values, &BooleanArray::from(rows.clone()))?,
            None => values,
        })
    }

    fn row_hashes(
        &self,
        file: &StoredFile,
        field: &FieldRef,
        rescued: &Rescued,
        Hashing { columns: hashed, reading }: &Hashing,
    ) -> Result<ArrayRef> {
        let mut hasher = RowHasher::new(file.rows());
        let fields = file.schema().fields();
        for (name, kind) in hashed {
            let Some(at) = columns::position(fields, name) else { continue };
            let stored = self.values(file, &fields[at])?;
            let converted = convert(&stored, kind, *reading)?;
            let restored = rescued.restore(name, converted.array, *reading)?;
            hasher.add(name, &restored.array)?;
            for row in converted.lost.into_iter().chain(restored.lost) {
                let text = rescued.of(name).and_then(|texts| texts.get(&row).cloned());
                let text = text.or_else(|| text_to_rescue(&stored, row)).unwrap_or_default();
                hasher.add_rescued(name, row, &text);
            }
        }
        let changed = Vec::from_iter((0..file.rows()).map(|row| self.loses_a_value(row)));
        Ok(zip(&changed.into(), &hasher.finish(), &read_as(file, field, None)?)?)
    }
}
