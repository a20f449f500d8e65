//! Rows of a bronze file, converted to the contract and checked against its rules.
//!
//! A column is decoded only when something asks for it, so rows that pass as they are can be
//! copied to silver with little more than their keys read.

use arrow::compute::{and, is_null, nullif, or};
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, UInt32Array, new_null_array,
};
use arrow::compute::kernels::zip::zip;
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef};
use ticklake_context::Result;
use ticklake_definition::OnFail;
use ticklake_sql::Evaluated;
use ticklake_state::{columns, encoder, read_as};
use ticklake_tables::{EncodedFile, StoredFile};
use ticklake_values::{Reading, Rescued, RowHasher, convert, text_at};

use crate::contract::{CompiledContract, Formula};
use crate::sources::ColumnSource;

/// The name under which a row with a null in its key fails.
const NULL_KEY: &str = "primary_key";

/// A row, and the name of a check that it fails, as `_metadata_failed_rules` gives it.
type FailedCheck = (usize, String);

pub struct CheckedRows<'a> {
    compiled: &'a CompiledContract,
    file: &'a StoredFile,
    /// The rows to read, unless they are all of the file's.
    span: Option<Range<usize>>,
    pub count: usize,
    /// See [`CompiledContract`].
    cells: Vec<OnceCell<ArrayRef>>,
    /// For each cell that comes from bronze, the bronze column that holds its values exactly.
    unconverted: Vec<Option<&'a str>>,
    /// The values that the contract's types do not hold.
    rescued: Rescued,
    /// By row, the names of the checks that send it to quarantine.
    pub failures: BTreeMap<usize, Vec<String>>,
    /// Each row that fails a `warn` rule, with the rule's name.
    pub warnings: Vec<(usize, &'a str)>,
    /// Whether each row meets `deleted_when` or is marked as a deletion, where any may.
    deleted: Option<BooleanArray>,
}

/// One column under one of its names, or under all of them.
struct ConvertedColumn {
    values: ArrayRef,
    /// By row, the text of a value that does not fit the type, and is null in `values`.
    misfits: BTreeMap<usize, String>,
}

impl<'a> CheckedRows<'a> {
    pub fn read(
        compiled: &'a CompiledContract,
        file: &'a StoredFile,
        span: Range<usize>,
    ) -> Result<Self> {
        let mut rows = Self {
            compiled,
            file,
            count: span.len(),
            span: (span.len() < file.rows()).then_some(span),
            cells: vec![OnceCell::new(); compiled.sources.len() + compiled.derived.len()],
            unconverted: Vec::new(),
            rescued: Rescued::default(),
            failures: BTreeMap::new(),
            warnings: Vec::new(),
            deleted: None,
        };
        let mut errors = Vec::new();
        let misfits = rows.convert_columns()?;
        rows.derive_columns(&mut errors)?;
        let broken_rules = rows.apply_rules(&mut errors)?;
        let nulls = rows.find_forbidden_nulls()?;
        rows.find_deletions(&mut errors)?;
        rows.add_marked_deletions()?;
        rows.record_failures([broken_rules, nulls, misfits, errors].concat());
        Ok(rows)
    }

    /// Converts the columns that need it, and returns the rows whose values did not fit.
    fn convert_columns(&mut self) -> Result<Vec<FailedCheck>> {
        let rescued_in_bronze = self.rescued_in_bronze()?;
        let mut failed = Vec::new();
        for (cell, source) in self.compiled.sources.iter().enumerate() {
            let has_rescued = source.names.iter().any(|name| rescued_in_bronze.of(name).is_some());
            if let [only] = &source.bronze_fields[..]
                && only.data_type() == source.field.data_type()
                && !has_rescued
            {
                self.unconverted.push(Some(only.name()));
                continue;
            }
            self.unconverted.push(None);
            let converted = self.convert_under_all_names(source, &rescued_in_bronze)?;
            self.cells[cell] = converted.values.into();
            for (row, text) in converted.misfits {
                failed.push((row, format!("type:{}", source.field.name())));
                self.rescued.add(source.field.name(), row, text);
            }
        }
        Ok(failed)
    }

    fn rescued_in_bronze(&self) -> Result<Rescued> {
        if self.file.null_count(columns::RESCUED) == Some(self.file.rows() as u64) {
            return Ok(Rescued::default());
        }
        let column = self.stored(&columns::added(columns::RESCUED))?;
        Ok(Rescued::from_column(column.as_string())?)
    }

    /// Each row takes its value from the newest of the column's names under which it has one.
    fn convert_under_all_names(
        &self,
        source: &ColumnSource,
        rescued: &Rescued,
    ) -> Result<ConvertedColumn> {
        if let [only] = &source.names[..] {
            return self.convert_under(only, source, rescued);
        }
        let nulls = new_null_array(source.field.data_type(), self.count);
        let mut all = ConvertedColumn { values: nulls, misfits: BTreeMap::new() };
        for name in source.names.iter().rev() {
            let newer = self.convert_under(name, source, rescued)?;
            let has_value = |row| newer.values.is_valid(row) || newer.misfits.contains_key(&row);
            let has_value = BooleanArray::from(Vec::from_iter((0..self.count).map(has_value)));
            all.values = zip(&has_value, &newer.values, &all.values)?;
            all.misfits.retain(|row, _| !has_value.value(*row));
            all.misfits.extend(newer.misfits);
        }
        Ok(all)
    }

    /// What bronze has under one name: the values in its column, and those that it rescued.
    fn convert_under(
        &self,
        name: &str,
        source: &ColumnSource,
        rescued: &Rescued,
    ) -> Result<ConvertedColumn> {
        let kind = source.field.data_type();
        let mut misfits = BTreeMap::new();
        let values = match columns::position(&source.bronze_fields, name) {
            None => new_null_array(kind, self.count),
            Some(at) => {
                let stored = self.stored(&source.bronze_fields[at])?;
                let converted = convert(&stored, kind, source.how)?;
                let with_text = |row: usize| Some((row, text_at(&stored, row)?));
                misfits.extend(converted.lost.into_iter().filter_map(with_text));
                converted.array
            }
        };
        let restored = rescued.restore(name, values, source.how)?;
        let with_text = |row: usize| Some((row, rescued.of(name)?.get(&row)?.clone()));
        misfits.extend(restored.lost.into_iter().filter_map(with_text));
        Ok(ConvertedColumn { values: restored.array, misfits })
    }

    fn derive_columns(&mut self, errors: &mut Vec<FailedCheck>) -> Result<()> {
        let compiled = self.compiled;
        let how = Reading { declared: true, ..compiled.sources[0].how };
        for ((formula, kind), cell) in compiled.derived.iter().zip(compiled.sources.len()..) {
            let converted = convert(&self.evaluate(formula, errors)?, kind, how)?;
            errors.extend(converted.lost.into_iter().map(|row| error_in(formula, row)));
            self.cells[cell] = converted.array.into();
        }
        Ok(())
    }

    /// Notes the warnings, and returns the other failures. As in SQL's `CHECK`, a null passes.
    fn apply_rules(&mut self, errors: &mut Vec<FailedCheck>) -> Result<Vec<FailedCheck>> {
        let mut failed = Vec::new();
        for (rule, on_fail) in &self.compiled.rules {
            let results = self.evaluate(rule, errors)?;
            let results = results.as_boolean().iter().enumerate();
            let failing = results.filter(|(_, passes)| *passes == Some(false)).map(|(row, _)| row);
            match on_fail {
                OnFail::Warn => self.warnings.extend(failing.map(|row| (row, rule.name.as_str()))),
                OnFail::Quarantine | OnFail::Reject => {
                    failed.extend(failing.map(|row| (row, rule.name.clone())))
                }
            }
        }
        Ok(failed)
    }

    fn find_forbidden_nulls(&self) -> Result<Vec<FailedCheck>> {
        let mut keyless = BTreeSet::new();
        for key in &self.compiled.keys {
            keyless.extend(self.null_rows(*key)?);
        }
        let mut failed: Vec<_> =
            keyless.into_iter().map(|row| (row, NULL_KEY.to_owned())).collect();
        for column in &self.compiled.not_null {
            let name = self.compiled.schema.field(*column).name();
            let rows = self.null_rows(*column)?.into_iter();
            failed.extend(rows.map(|row| (row, format!("not_null:{name}"))));
        }
        Ok(failed)
    }

    fn null_rows(&self, column: usize) -> Result<Vec<usize>> {
        // The file's statistics usually spare the decoding.
        let stored_nulls =
            self.unconverted_name(column).and_then(|name| self.file.null_count(name));
        if stored_nulls == Some(0) {
            return Ok(Vec::new());
        }
        let values = self.column(column)?;
        Ok((0..self.count).filter(|row| values.is_null(*row)).collect())
    }

    fn find_deletions(&mut self, errors: &mut Vec<FailedCheck>) -> Result<()> {
        let Some(condition) = &self.compiled.deleted_when else { return Ok(()) };
        let results = self.evaluate(condition, errors)?;
        let deleted = results.as_boolean().iter().map(|meets| Some(meets == Some(true)));
        self.deleted = Some(deleted.collect());
        Ok(())
    }

    /// A mark is a bare delete, even where `silver.columns` makes a watermark out of its nulls.
    fn add_marked_deletions(&mut self) -> Result<()> {
        let compiled = self.compiled;
        if !compiled.has_deletion_marks {
            return Ok(());
        }
        let marks = self.stored(&columns::field(columns::DELETED, DataType::Boolean))?;
        if !marks.as_boolean().has_true() {
            return Ok(());
        }
        let marks: BooleanArray =
            marks.as_boolean().iter().map(|mark| Some(mark == Some(true))).collect();
        if let Some(watermark) = compiled.watermark().filter(|at| !compiled.keys.contains(at)) {
            let cell = compiled.cells[watermark];
            self.cells[cell] = nullif(&self.cell(cell)?, &marks)?.into();
        }
        self.deleted = Some(match &self.deleted {
            Some(by_condition) => or(by_condition, &marks)?,
            None => marks,
        });
        Ok(())
    }

    /// A row that deletes its key needs nothing but that key, so it fails no other check.
    fn record_failures(&mut self, failed: Vec<FailedCheck>) {
        let mut warnings = std::mem::take(&mut self.warnings);
        warnings.retain(|(row, _)| !self.is_deleted(*row));
        self.warnings = warnings;
        for (row, check) in failed {
            if !self.is_deleted(row) || check == NULL_KEY {
                self.failures.entry(row).or_default().push(check);
            }
        }
    }

    /// A row on which the expression raises an error gets null, and is added to `errors`.
    fn evaluate(&self, formula: &Formula, errors: &mut Vec<FailedCheck>) -> Result<ArrayRef> {
        let inputs = formula.inputs.iter().map(|cell| self.cell(*cell)).collect::<Result<_>>()?;
        let Evaluated { values, thrown } = formula.expression.evaluate(inputs, self.count)?;
        errors.extend(thrown.into_iter().map(|row| error_in(formula, row)));
        Ok(values)
    }

    fn stored(&self, field: &FieldRef) -> Result<ArrayRef> {
        read_as(self.file, field, self.span.as_ref().map(std::slice::from_ref))
    }

    /// A cell that is not filled yet needs no conversion, and is decoded now.
    fn cell(&self, at: usize) -> Result<ArrayRef> {
        if let Some(values) = self.cells[at].get() {
            return Ok(values.clone());
        }
        let values = self.stored(&self.compiled.sources[at].bronze_fields[0])?;
        Ok(self.cells[at].get_or_init(|| values).clone())
    }

    /// The bronze column that has the very values of one of silver's, if there is one.
    fn unconverted_name(&self, column: usize) -> Option<&'a str> {
        *self.unconverted.get(self.compiled.cells[column])?
    }
}

/// Reading the result. Wherever a method takes `rows`, they are in ascending order.
impl CheckedRows<'_> {
    /// The bronze file, and the rows of it that these are.
    pub fn source(&self) -> (&StoredFile, Range<usize>) {
        (self.file, self.span.clone().unwrap_or(0..self.count))
    }

    /// One of silver's columns, by position, for all the rows.
    pub fn column(&self, at: usize) -> Result<ArrayRef> {
        self.cell(self.compiled.cells[at])
    }

    /// The same for some of the rows.
    pub fn column_of(&self, at: usize, rows: &UInt32Array) -> Result<ArrayRef> {
        self.pick(self.column(at)?, rows)
    }

    /// All of silver's columns.
    pub fn columns(&self, rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
        (0..self.compiled.column_count()).map(|at| self.column_of(at, rows)).collect()
    }

    pub fn is_deleted(&self, row: usize) -> bool {
        self.deleted.as_ref().is_some_and(|deleted| deleted.value(row))
    }

    pub fn has_deletions(&self) -> bool {
        self.deleted.as_ref().is_some_and(BooleanArray::has_true)
    }

    /// For all the rows. See [`CompiledContract::may_have_bare_deletes`].
    pub fn bare_deletes(&self) -> Result<BooleanArray> {
        match (&self.deleted, self.compiled.watermark()) {
            (Some(deleted), Some(watermark)) => {
                Ok(and(deleted, &is_null(&self.column(watermark)?)?)?)
            }
            _ => Ok(BooleanArray::from(vec![false; self.count])),
        }
    }

    /// Whether each of the rows deletes its key.
    pub fn deletions(&self, rows: &UInt32Array) -> ArrayRef {
        let deleted = rows.values().iter().map(|row| self.is_deleted(*row as usize));
        Arc::new(BooleanArray::from(deleted.collect::<Vec<_>>()))
    }

    /// The hashes that the rows would have if they were loaded now. Bronze's own cover the columns
    /// that the contract had at the time.
    pub fn hashes(&self, rows: &UInt32Array) -> Result<ArrayRef> {
        let sources = &self.compiled.sources;
        let without_audit = &sources[..sources.len() - columns::SILVER.len()];
        let mut hasher = RowHasher::new(rows.len());
        for (cell, source) in without_audit.iter().enumerate() {
            hasher.add(source.field.name(), &self.pick(self.cell(cell)?, rows)?)?;
        }
        Ok(Arc::new(hasher.finish()))
    }

    /// Rows that have failures, as the quarantine stores them.
    pub fn to_quarantine_batch(&self, rows: &UInt32Array) -> Result<RecordBatch> {
        let mut columns = self.columns(rows)?;
        columns.push(take(&self.rescued.to_column(self.count), rows, None)?);
        let checks = rows.values().iter().map(|row| self.failures[&(*row as usize)].join(","));
        columns.push(Arc::new(StringArray::from_iter_values(checks)));
        Ok(RecordBatch::try_new(columns::quarantine_schema(&self.compiled.schema), columns)?)
    }

    /// Whether the bronze file can serve as a silver file of the rows. It then has silver's columns
    /// under their names, and besides only audit columns, which a Delta reader passes over.
    pub fn are_silver_file(&self, rows: &UInt32Array) -> bool {
        let stored = self.file.schema().fields();
        let is_own = |field: &&FieldRef| !columns::is_added(field.name());
        let fields = self.compiled.schema.fields();
        let kinds: HashMap<_, _> = stored.iter().map(|it| (it.name(), it.data_type())).collect();
        let is_as_stored = |(at, field): (usize, &FieldRef)| {
            self.unconverted_name(at) == Some(field.name())
                && kinds.get(field.name()) == Some(&field.data_type())
        };
        self.are_whole_file(rows)
            && self.file.null_count(columns::RESCUED) == Some(self.count as u64)
            && stored.iter().filter(is_own).count() == self.compiled.row_hash_column()
            && fields.iter().enumerate().all(is_as_stored)
    }

    fn are_whole_file(&self, rows: &UInt32Array) -> bool {
        self.span.is_none() && rows.len() == self.count
    }

    /// A silver file of the rows. Where they are the whole bronze file, the columns that need no
    /// conversion are copied without being decoded.
    pub fn to_silver_file(&self, rows: &UInt32Array) -> Result<EncodedFile> {
        let is_whole_file = self.are_whole_file(rows);
        let mut chunks = Vec::new();
        for (at, field) in self.compiled.schema.fields().iter().enumerate() {
            if is_whole_file
                && let Some(name) = self.unconverted_name(at)
                && let Some(copied) = self.file.copy(name, field)?
            {
                chunks.push(copied);
                continue;
            }
            let mut encoder = encoder(field);
            encoder.write(&self.column_of(at, rows)?)?;
            chunks.push(encoder.finish()?);
        }
        Ok(EncodedFile::assemble(chunks)?)
    }

    fn pick(&self, values: ArrayRef, rows: &UInt32Array) -> Result<ArrayRef> {
        Ok(if rows.len() == self.count { values } else { take(&values, rows, None)? })
    }
}

fn error_in(formula: &Formula, row: usize) -> FailedCheck {
    (row, format!("error:{}", formula.name))
}
