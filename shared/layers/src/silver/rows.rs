//! Rows of a bronze file, converted to the contract and judged by its rules.
//!
//! A column is decoded only when something asks for it, so rows that pass as they are can be
//! copied to silver with little more than their keys read.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, UInt32Array, new_null_array,
};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, take};
use ticklake_definition::OnFail;
use ticklake_sql::Evaluated;
use ticklake_tables::{Chunk, EncodedFile, StoredFile};
use ticklake_values::{Reading, Rescued, RowHasher, convert, text_at};

use super::shape::{Formula, Origin, Shape, quarantine_schema};
use crate::compact::{encoder, read_as};
use crate::{Result, columns};

pub(super) struct Rows<'a> {
    shape: &'a Shape,
    file: &'a StoredFile,
    /// The rows to read, unless they are all of the file's.
    span: Option<Range<usize>>,
    pub count: usize,
    cells: Vec<OnceCell<ArrayRef>>,
    /// For each origin, the bronze column that holds its values exactly.
    verbatim: Vec<Option<&'a str>>,
    /// The values that the contract's types do not hold.
    rescued: Rescued,
    /// By row, the names of what it fails.
    pub failures: BTreeMap<usize, Vec<String>>,
    /// By row, the `warn` rules that it fails.
    pub warnings: Vec<(usize, &'a str)>,
    pub deleted: Option<BooleanArray>,
}

impl<'a> Rows<'a> {
    pub fn read(shape: &'a Shape, file: &'a StoredFile, span: Range<usize>) -> Result<Self> {
        let mut rows = Self {
            shape,
            file,
            count: span.len(),
            span: (span.len() < file.rows()).then_some(span),
            cells: vec![OnceCell::new(); shape.origins.len() + shape.derived.len()],
            verbatim: Vec::new(),
            rescued: Rescued::default(),
            failures: BTreeMap::new(),
            warnings: Vec::new(),
            deleted: None,
        };
        let misfits = rows.convert()?;
        rows.judge(misfits)?;
        Ok(rows)
    }

    /// One of silver's columns, by position.
    pub fn column(&self, at: usize) -> Result<ArrayRef> {
        self.cell(self.shape.cells[at])
    }

    fn stored(&self, field: &arrow::datatypes::FieldRef) -> Result<ArrayRef> {
        read_as(self.file, field, self.span.as_ref().map(std::slice::from_ref))
    }

    fn cell(&self, at: usize) -> Result<ArrayRef> {
        if let Some(column) = self.cells[at].get() {
            return Ok(column.clone());
        }
        let column = self.stored(&self.shape.origins[at].sources[0])?;
        Ok(self.cells[at].get_or_init(|| column).clone())
    }

    /// Converts the columns that need it, and returns the rows whose values did not fit.
    fn convert(&mut self) -> Result<Vec<(usize, String)>> {
        let earlier = if self.file.null_count(columns::RESCUED) == Some(self.file.rows() as u64) {
            Rescued::default()
        } else {
            Rescued::from_column(self.stored(&columns::added(columns::RESCUED))?.as_string())?
        };
        let mut misfits = Vec::new();
        for (at, origin) in self.shape.origins.iter().enumerate() {
            let untouched = origin.names.iter().all(|name| earlier.of(name).is_none());
            let verbatim = match &origin.sources[..] {
                [only] if untouched && only.data_type() == origin.field.data_type() => {
                    Some(only.name().as_str())
                }
                _ => None,
            };
            self.verbatim.push(verbatim);
            if verbatim.is_none() {
                let (column, lost) = self.combine(origin, &earlier)?;
                self.cells[at] = column.into();
                for (row, text) in lost {
                    misfits.push((row, format!("type:{}", origin.field.name())));
                    self.rescued.add(origin.field.name(), row, text);
                }
            }
        }
        Ok(misfits)
    }

    /// Each row's value under the newest name that has one, with the text of those that do not fit.
    fn combine(
        &self,
        origin: &Origin,
        earlier: &Rescued,
    ) -> Result<(ArrayRef, BTreeMap<usize, String>)> {
        let kind = origin.field.data_type();
        let mut column = new_null_array(kind, self.count);
        let mut lost = BTreeMap::new();
        for name in origin.names.iter().rev() {
            let mut layer = new_null_array(kind, self.count);
            let mut misfits = BTreeMap::new();
            if let Some(at) = columns::position(&origin.sources, name) {
                let stored = self.stored(&origin.sources[at])?;
                let converted = convert(&stored, kind, origin.how)?;
                misfits.extend(
                    converted.lost.iter().filter_map(|row| Some((*row, text_at(&stored, *row)?))),
                );
                layer = converted.array;
            }
            let restored = earlier.restore(name, layer, origin.how)?;
            misfits.extend(
                restored
                    .lost
                    .iter()
                    .filter_map(|row| Some((*row, earlier.of(name)?.get(row)?.clone()))),
            );
            let speaks: BooleanArray = is_not_null(&restored.array)?
                .iter()
                .zip(0..)
                .map(|(has, row)| Some(has? || misfits.contains_key(&row)))
                .collect();
            lost.retain(|row, _| !speaks.value(*row));
            lost.extend(misfits);
            column = if origin.names.len() == 1 {
                restored.array
            } else {
                zip(&speaks, &restored.array, &column)?
            };
        }
        Ok((column, lost))
    }

    fn evaluate(&self, formula: &Formula, thrown: &mut Vec<(usize, String)>) -> Result<ArrayRef> {
        let inputs = formula.inputs.iter().map(|cell| self.cell(*cell)).collect::<Result<_>>()?;
        let Evaluated { values, thrown: rows } = formula.expression.evaluate(inputs, self.count)?;
        thrown.extend(rows.into_iter().map(|row| (row, format!("error:{}", formula.name))));
        Ok(values)
    }

    fn nulls(&self, at: usize) -> Result<Vec<usize>> {
        let stored = self.verbatim.get(self.shape.cells[at]).copied().flatten();
        if stored.and_then(|name| self.file.null_count(name)) == Some(0) {
            return Ok(Vec::new());
        }
        let column = self.column(at)?;
        Ok((0..self.count).filter(|row| column.is_null(*row)).collect())
    }

    fn judge(&mut self, misfits: Vec<(usize, String)>) -> Result<()> {
        let shape = self.shape;
        let mut failed = Vec::new();
        let mut thrown = Vec::new();
        for (at, (formula, kind)) in shape.derived.iter().enumerate() {
            let how = Reading { declared: true, ..shape.origins[0].how };
            let converted = convert(&self.evaluate(formula, &mut thrown)?, kind, how)?;
            thrown.extend(
                converted.lost.into_iter().map(|row| (row, format!("error:{}", formula.name))),
            );
            self.cells[shape.origins.len() + at] = converted.array.into();
        }
        for (rule, on_fail) in &shape.rules {
            let passes = self.evaluate(rule, &mut thrown)?;
            let failing = passes
                .as_boolean()
                .iter()
                .enumerate()
                .filter(|(_, passes)| *passes == Some(false))
                .map(|(row, _)| row);
            match on_fail {
                OnFail::Warn => self.warnings.extend(failing.map(|row| (row, rule.name.as_str()))),
                OnFail::Quarantine | OnFail::Reject => {
                    failed.extend(failing.map(|row| (row, rule.name.clone())))
                }
            }
        }
        let mut keyless = std::collections::BTreeSet::new();
        for key in &shape.keys {
            keyless.extend(self.nulls(*key)?);
        }
        failed.extend(keyless.iter().map(|row| (*row, "primary_key".to_owned())));
        for at in &shape.not_null {
            failed.extend(
                self.nulls(*at)?
                    .into_iter()
                    .map(|row| (row, format!("not_null:{}", shape.schema.field(*at).name()))),
            );
        }
        if let Some(condition) = &shape.deleted_when {
            let meets = self.evaluate(condition, &mut thrown)?;
            self.deleted =
                Some(meets.as_boolean().iter().map(|meets| Some(meets == Some(true))).collect());
        }
        // A row that deletes needs only its key.
        let deleted = self.deleted.clone();
        let deletes = |row: usize| deleted.as_ref().is_some_and(|deleted| deleted.value(row));
        self.warnings.retain(|(row, _)| !deletes(*row));
        for (row, name) in failed.into_iter().chain(misfits).chain(thrown) {
            if !deletes(row) || (keyless.contains(&row) && name == "primary_key") {
                self.failures.entry(row).or_default().push(name);
            }
        }
        Ok(())
    }

    pub fn is_deleted(&self, row: usize) -> bool {
        self.deleted.as_ref().is_some_and(|deleted| deleted.value(row))
    }

    /// Silver's columns for the given ascending rows.
    pub fn columns(&self, rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
        (0..self.shape.cells.len()).map(|at| self.pick(&self.column(at)?, rows)).collect()
    }

    /// Whether each of the given rows deletes its key.
    pub fn deletions(&self, rows: &UInt32Array) -> ArrayRef {
        let deleted = rows.values().iter().map(|row| self.is_deleted(*row as usize));
        Arc::new(BooleanArray::from(deleted.collect::<Vec<_>>()))
    }

    /// The row hashes that the given ascending rows would have if they were loaded now. Bronze's
    /// own cover the columns that the contract had at the time.
    pub fn hashes(&self, rows: &UInt32Array) -> Result<ArrayRef> {
        let origins = &self.shape.origins;
        let mut hasher = RowHasher::new(rows.len());
        for (at, origin) in origins[..origins.len() - columns::SILVER.len()].iter().enumerate() {
            hasher.add(origin.field.name(), &self.pick(&self.cell(at)?, rows)?)?;
        }
        Ok(Arc::new(hasher.finish()))
    }

    pub fn pick(&self, column: &ArrayRef, rows: &UInt32Array) -> Result<ArrayRef> {
        Ok(if rows.len() == self.count { column.clone() } else { take(column, rows, None)? })
    }

    pub fn quarantine(&self, rows: &UInt32Array) -> Result<RecordBatch> {
        let mut columns = self.columns(rows)?;
        columns.push(take(&self.rescued.to_column(self.count), rows, None)?);
        let names = rows.values().iter().map(|row| self.failures[&(*row as usize)].join(","));
        columns.push(Arc::new(StringArray::from_iter_values(names)));
        Ok(RecordBatch::try_new(quarantine_schema(&self.shape.schema), columns)?)
    }

    /// A silver file of the given ascending rows. Where they are the whole bronze file, its
    /// chunks are copied.
    pub fn to_file(&self, rows: &UInt32Array) -> Result<EncodedFile> {
        let whole = self.span.is_none() && rows.len() == self.count;
        let chunk = |(at, field): (usize, &arrow::datatypes::FieldRef)| -> Result<Chunk> {
            let stored =
                self.verbatim.get(self.shape.cells[at]).copied().flatten().filter(|_| whole);
            if let Some(chunk) =
                stored.map(|name| self.file.copy(name, field)).transpose()?.flatten()
            {
                return Ok(chunk);
            }
            let mut encoder = encoder(field);
            encoder.write(&self.pick(&self.column(at)?, rows)?)?;
            Ok(encoder.finish()?)
        };
        Ok(EncodedFile::assemble(
            self.shape.schema.fields().iter().enumerate().map(chunk).collect::<Result<_>>()?,
        )?)
    }
}
