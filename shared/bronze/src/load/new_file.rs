//! A bronze file in the making: the tick's columns, then a hash and the audit columns for each row.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, FieldRef};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;
use ticklake_context::{Error, FileSizes, Result};
use ticklake_state::columns::{self, DELETED, RESCUED, ROW_HASH, SOURCE_ROW};
use ticklake_tables::{Chunk, EncodedFile, Encoder, Summary};
use ticklake_tickfile::{FileSlice, TextReading, TickFile};
use ticklake_values::{Reading, Rescued, RowHasher, convert, text_at, text_to_rescue};

use super::{FilePlan, LoadJob};
use crate::schema::ColumnPlan;

enum ColumnWriter<'a> {
    /// The tick's file has no value for it.
    Null,
    /// The statistics come from the decoded values, never from the sender.
    Copy(&'a ColumnChunkMetaData, Summary),
    Encode(Encoder),
}

pub(super) struct NewFile<'a> {
    plan: &'a FilePlan,
    /// Its rows so far, numbered within the tick's file.
    span: Range<u64>,
    decoded_bytes: usize,
    /// One for each of the plan's columns.
    writers: Vec<ColumnWriter<'a>>,
    hashes: Encoder,
    source_rows: Encoder,
    /// Begun at the first rescued value.
    rescued: Option<Encoder>,
}

impl<'a> NewFile<'a> {
    pub fn new(job: &'a LoadJob, first_row: u64) -> Self {
        let writer = |column: &ColumnPlan| match (column.source, job.copyable_chunk(column)) {
            (None, _) => ColumnWriter::Null,
            (_, Some(chunk)) if column.is_random => ColumnWriter::Copy(chunk, Summary::unbounded()),
            (_, Some(chunk)) => ColumnWriter::Copy(chunk, Summary::default()),
            (_, None) => ColumnWriter::Encode(Encoder::new(&column.field)),
        };
        Self {
            plan: &job.plan,
            span: first_row..first_row,
            decoded_bytes: 0,
            writers: job.plan.columns.iter().map(writer).collect(),
            hashes: Encoder::random(&columns::added(ROW_HASH)),
            source_rows: Encoder::new(&columns::added(SOURCE_ROW)),
            rescued: None,
        }
    }

    fn rows(&self) -> usize {
        (self.span.end - self.span.start) as usize
    }

    /// The number, in the tick's file, of the row after its last.
    pub fn next_row(&self) -> u64 {
        self.span.end
    }

    pub fn is_full(&self, sizes: FileSizes) -> bool {
        self.rows() >= sizes.file_rows || self.decoded_bytes >= FileSizes::FILE_BYTES
    }

    /// Returns how many of the batch's rows have a rescued value.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<u64> {
        let rows = batch.num_rows();
        let mut hasher = RowHasher::new(rows);
        let mut rescued = Rescued::default();
        // Each column in the type that it is meant to have, which is what is hashed and judged.
        let mut intended = Vec::new();
        for (column, writer) in self.plan.columns.iter().zip(&mut self.writers) {
            let sent = column
                .source
                .map(|at| spelled(&self.plan.file, batch, at, column, self.span.end))
                .transpose()?;
            let values = match (writer, sent) {
                (ColumnWriter::Copy(_, summary), Some(sent)) => {
                    summary.add(&sent);
                    Some(sent)
                }
                (ColumnWriter::Encode(encoder), Some(sent)) => {
                    let declared = column.declaration.as_ref().is_some_and(|it| it.kind.is_some());
                    let how = Reading { zone: self.plan.zone, declared };
                    let values = to_intended_type(&sent, column, how, &mut hasher, &mut rescued)?;
                    encoder.write(&to_stored_type(&values, &column.field, how, &mut rescued)?)?;
                    Some(values)
                }
                _ => None,
            };
            if column.is_hashed
                && let Some(values) = &values
            {
                hasher.add(column.field.name(), values)?;
            }
            intended.push(values);
        }
        self.enforce_rules(&intended, rows)?;

        let rescued_rows = self.add_rescued(&rescued, rows)?;
        self.hashes.write(&(Arc::new(hasher.finish()) as ArrayRef))?;
        let first = self.span.end as i64;
        let numbers = Int64Array::from_iter_values(first..first + rows as i64);
        self.source_rows.write(&(Arc::new(numbers) as ArrayRef))?;
        self.span.end += rows as u64;
        self.decoded_bytes += batch.get_array_memory_size();
        Ok(rescued_rows)
    }

    fn add_rescued(&mut self, rescued: &Rescued, rows: usize) -> Result<u64> {
        if self.rescued.is_none() && !rescued.is_empty() {
            let earlier_rows = new_null_array(&DataType::Utf8, self.rows());
            self.rescued.insert(Encoder::new(&columns::added(RESCUED))).write(&earlier_rows)?;
        }
        let Some(encoder) = &mut self.rescued else { return Ok(0) };
        let column: ArrayRef = Arc::new(rescued.to_column(rows));
        encoder.write(&column)?;
        Ok((rows - column.null_count()) as u64)
    }

    fn enforce_rules(&self, values: &[Option<ArrayRef>], rows: usize) -> Result<()> {
        let input = |at: &usize| {
            let nulls = || new_null_array(&self.plan.columns[*at].intended, rows);
            values[*at].clone().unwrap_or_else(nulls)
        };
        let marks = self.plan.columns.iter().position(|column| column.field.name() == DELETED);
        let marks = marks.and_then(|at| values[at].as_ref()?.as_boolean_opt());
        // A deletion has no values to judge.
        let is_judged =
            |row: &usize| !marks.is_some_and(|marks| marks.is_valid(*row) && marks.value(*row));
        for (name, rule) in &self.plan.rules {
            let result = rule.evaluate(rule.inputs().iter().map(input).collect(), rows)?;
            let passes = result.values.as_boolean();
            let failed = (0..rows).filter(|row| passes.is_valid(*row) && !passes.value(*row));
            if let Some(row) = failed.chain(result.thrown.iter().copied()).find(is_judged) {
                let row = self.span.end + row as u64;
                return Err(Error::Data(format!(
                    "row {row} (from 0) fails the rule {name}; correct it at the source and send a new tick"
                )));
            }
        }
        Ok(())
    }

    /// `source` is the tick's file, from which chunks are copied.
    pub fn finish(self, source: &FileSlice) -> Result<EncodedFile> {
        let rows = self.rows();
        let nulls =
            |field: &FieldRef| Chunk::constant(field, &new_null_array(field.data_type(), 1), rows);
        let mut chunks = Vec::new();
        for (column, writer) in self.plan.columns.iter().zip(self.writers) {
            if !column.is_stored {
                continue;
            }
            chunks.push(match writer {
                ColumnWriter::Null => nulls(&column.field)?,
                ColumnWriter::Encode(encoder) => encoder.finish()?,
                ColumnWriter::Copy(chunk, summary) => {
                    let (start, length) = chunk.byte_range();
                    let bytes = source.get_bytes(start, length as usize)?;
                    Chunk::copy(&column.field, chunk, bytes, Some(&summary))?
                }
            });
        }
        let mut encoders =
            BTreeMap::from([(ROW_HASH, self.hashes), (SOURCE_ROW, self.source_rows)]);
        encoders.extend(self.rescued.map(|encoder| (RESCUED, encoder)));
        for name in columns::BRONZE {
            chunks.push(match (encoders.remove(name), self.plan.constants.get(name)) {
                (Some(encoder), _) => encoder.finish()?,
                (_, Some(value)) => Chunk::constant(&columns::added(name), value, rows)?,
                _ => nulls(&columns::added(name))?,
            });
        }
        Ok(EncodedFile::assemble(chunks)?)
    }
}

/// A value that the type does not hold becomes null, and is rescued and hashed as text.
fn to_intended_type(
    sent: &ArrayRef,
    column: &ColumnPlan,
    how: Reading,
    hasher: &mut RowHasher,
    rescued: &mut Rescued,
) -> Result<ArrayRef> {
    let converted = convert(sent, &column.intended, how)?;
    for row in converted.lost {
        let Some(text) = text_to_rescue(sent, row) else { continue };
        if column.is_hashed {
            hasher.add_rescued(column.field.name(), row, &text);
        }
        rescued.add(column.field.name(), row, text);
    }
    Ok(converted.array)
}

/// The table's type differs from the intended one once a contract has changed it, or it has
/// widened. The column then holds only what silver can convert back exactly, and the other values are rescued.
fn to_stored_type(
    intended: &ArrayRef,
    field: &FieldRef,
    how: Reading,
    rescued: &mut Rescued,
) -> Result<ArrayRef> {
    if intended.data_type() == field.data_type() {
        return Ok(intended.clone());
    }
    let stored = convert(intended, field.data_type(), Reading { declared: false, ..how })?.array;
    let round_trip = convert(&stored, intended.data_type(), how)?.array;
    if &round_trip == intended {
        return Ok(stored);
    }
    let mut changed = vec![false; intended.len()];
    for (row, is_changed) in changed.iter_mut().enumerate() {
        let Some(text) = text_at(intended, row) else { continue };
        if text_at(&round_trip, row).as_ref() != Some(&text) {
            *is_changed = true;
            rescued.add(field.name(), row, text);
        }
    }
    Ok(arrow::compute::nullif(&stored, &changed.into())?)
}

/// A UUID or an interval is kept in its usual spelling, unless the column is to hold bytes. Numbers
/// and dates in text get their plain notation, so that nothing later has to know the file's.
fn spelled(
    file: &TickFile,
    batch: &RecordBatch,
    at: usize,
    column: &ColumnPlan,
    first_row: u64,
) -> Result<ArrayRef> {
    if column.intended == DataType::Binary {
        return Ok(batch.column(at).clone());
    }
    let name = column.field.name();
    let reading =
        TextReading::of(name, file.written.get(&at).copied(), column.declaration.as_ref())?;
    reading.apply(name, &file.spellings[at].apply(batch.column(at))?, first_row)
}
