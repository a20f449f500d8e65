//! Writes a source's Parquet file again without some rows, values or columns, or with hashes.
//!
//! It copies stored values and levels, below any conversion, so that the rest of the file loads
//! exactly as it did.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::{filter, nullif};
use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema, parquet_to_arrow_schema};
use parquet::basic::{Compression, Repetition, Type as Physical};
use parquet::column::page::PageReader;
use parquet::column::reader::ColumnReaderImpl;
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::{
    BoolType, ByteArrayType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type, Int64Type,
    Int96Type,
};
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue, RowGroupMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::{Type, TypePtr};
use ticklake_context::{Error, Result};
use ticklake_tables::{Chunk, Encoder, repeats};
use ticklake_tickfile::{TickFile, Written, decides_reading};

use super::parquet::{as_loaded, batches};
use super::protection::HashedColumn;

const BATCH_ROWS: usize = 8192;

/// Columns are known by their positions in the file.
#[derive(Default)]
pub(super) struct Cuts {
    /// In order.
    pub rows: Vec<u64>,
    /// The rows in which each column becomes null.
    pub values: BTreeMap<usize, BTreeSet<u64>>,
    pub columns: Vec<usize>,
    /// The columns that become their hashes.
    pub hashed: BTreeMap<usize, HashedColumn>,
    /// Whether dictionaries are made again even where no row changes, so that unused entries go.
    pub encodes_all: bool,
}

/// What becomes of a run of one column's rows.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Kept,
    Removed,
    Emptied,
}

impl Cuts {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
            && self.values.is_empty()
            && self.columns.is_empty()
            && self.hashed.is_empty()
            && !self.encodes_all
    }

    /// The rows that go, or lose a value.
    pub fn changed_rows(&self) -> u64 {
        BTreeSet::from_iter(self.values.values().flatten().chain(&self.rows)).len() as u64
    }

    pub fn apply<W: Write + Send>(&self, file: &TickFile, out: W) -> Result<W> {
        let footer = file.metadata.metadata().file_metadata();
        let schema =
            file.groups().first().map_or(footer.schema_descr(), |group| group.schema_descr());
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            // The writer takes page indexes for all columns or for none, and hashes come without.
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_key_value_metadata(Some(self.extras(file)));
        let root = self.schema(schema.root_schema())?;
        let mut writer = SerializedFileWriter::new(out, root, properties.build().into())?;
        let mut first = 0;
        let rows_of = |group: &RowGroupMetaData| {
            first += group.num_rows() as u64;
            first - group.num_rows() as u64..first
        };
        let ranges = Vec::from_iter(file.groups().iter().map(rows_of));
        let hashes_of = |group: usize| match ranges.get(group) {
            Some(rows) => self.hashes(file, group, rows),
            None => Ok(BTreeMap::new()),
        };
        let mut hashes = hashes_of(0)?;
        for (at, (group, rows)) in file.groups().iter().zip(&ranges).enumerate() {
            // One core writes a group, while the others hash the next.
            let write = || self.write_group(file, group, rows, hashes, &mut writer);
            let (written, next) = rayon::join(write, || hashes_of(at + 1));
            hashes = written.and(next)?;
        }
        Ok(writer.into_inner()?)
    }

    fn write_group<W: Write + Send>(
        &self,
        file: &TickFile,
        group: &RowGroupMetaData,
        rows: &Range<u64>,
        mut hashes: BTreeMap<usize, Chunk>,
        writer: &mut SerializedFileWriter<W>,
    ) -> Result<()> {
        if self.runs(None, rows.clone()).iter().all(|(fate, _)| *fate == Fate::Removed) {
            return Ok(());
        }
        let bytes = Arc::new(file.bytes.clone());
        let copies_chunks = self.rows.is_empty() && self.values.is_empty() && !self.encodes_all;
        let mut out = writer.next_row_group()?;
        for (leaf, chunk) in group.columns().iter().enumerate() {
            let root = group.schema_descr().get_column_root_idx(leaf);
            if let Some(hashes) = hashes.remove(&root) {
                hashes.append_to(&mut out)?;
            }
            if self.columns.contains(&root) || self.hashed.contains_key(&root) {
                continue;
            }
            if copies_chunks {
                out.append_column(&file.bytes, as_it_is(chunk, group.num_rows()))?;
                continue;
            }
            let pages =
                SerializedPageReader::new(bytes.clone(), chunk, group.num_rows() as usize, None)?;
            let Some(mut column) = out.next_column()? else { break };
            let copy = match chunk.column_type() {
                Physical::BOOLEAN => copy::<BoolType>,
                Physical::INT32 => copy::<Int32Type>,
                Physical::INT64 => copy::<Int64Type>,
                Physical::INT96 => copy::<Int96Type>,
                Physical::FLOAT => copy::<FloatType>,
                Physical::DOUBLE => copy::<DoubleType>,
                Physical::BYTE_ARRAY => copy::<ByteArrayType>,
                Physical::FIXED_LEN_BYTE_ARRAY => copy::<FixedLenByteArrayType>,
            };
            copy(chunk, Box::new(pages), &mut column, &self.runs(Some(root), rows.clone()))?;
            column.close()?;
        }
        out.close()?;
        Ok(())
    }

    /// One row group's chunk of each hashed column.
    fn hashes(
        &self,
        file: &TickFile,
        group: usize,
        rows: &Range<u64>,
    ) -> Result<BTreeMap<usize, Chunk>> {
        let mut chunks = BTreeMap::new();
        for (root, column) in &self.hashed {
            let runs = self.runs(Some(*root), rows.clone()).into_iter();
            let mut fates = runs.flat_map(|(fate, length)| std::iter::repeat_n(fate, length));
            let name = file.fields()[*root].name();
            let field = Arc::new(Field::new(name, DataType::Utf8, true));
            let mut encoder = None;
            for batch in batches(file, group..group + 1, &[*root])? {
                let values = as_loaded(file, *root, batch?.column(0), column.declared.as_ref())?;
                let fates = Vec::from_iter(fates.by_ref().take(values.len()));
                let rows_with = |wanted: fn(&Fate) -> bool| {
                    BooleanArray::from(Vec::from_iter(fates.iter().map(wanted)))
                };
                let emptied = rows_with(|fate| *fate == Fate::Emptied);
                let hashes = nullif(&column.hash_all(&values), &emptied)?;
                let kept = filter(&hashes, &rows_with(|fate| *fate != Fate::Removed))?;
                // Hashes that repeat get a dictionary, and in others there is nothing to compress.
                // A dictionary without values would be taken for one of plain values.
                let fitting = || match kept.null_count() < kept.len() && repeats(&kept) {
                    true => Encoder::new(&field),
                    false => Encoder::random(&field),
                };
                encoder.get_or_insert_with(fitting).write(&kept)?;
            }
            chunks.insert(*root, encoder.unwrap_or_else(|| Encoder::random(&field)).finish()?);
        }
        Ok(chunks)
    }

    fn schema(&self, root: &Type) -> Result<TypePtr> {
        let mut fields = Vec::new();
        for (at, field) in root.get_fields().iter().enumerate() {
            let is_required = field.get_basic_info().repetition() == Repetition::REQUIRED;
            if self.columns.contains(&at) {
                continue;
            }
            fields.push(if self.hashed.contains_key(&at) {
                Chunk::parquet_type(&Field::new(field.name(), DataType::Utf8, true))?
            } else if is_required && self.values.contains_key(&at) {
                optional(field)?
            } else {
                field.clone()
            });
        }
        Ok(Arc::new(Type::group_type_builder(root.name()).with_fields(fields).build()?))
    }

    /// What of the footer decides how values are read. Two of those list the columns.
    fn extras(&self, file: &TickFile) -> Vec<KeyValue> {
        let footer = file.metadata.metadata().file_metadata();
        let mut extras = footer.key_value_metadata().cloned().unwrap_or_default();
        extras.retain(|extra| decides_reading(&extra.key));
        if self.columns.is_empty() && self.values.is_empty() && self.hashed.is_empty() {
            return extras;
        }
        let kept = || (0..file.fields().len()).filter(|at| !self.columns.contains(at));
        let mut renewed = Vec::new();
        if extras.iter().any(|extra| extra.key == ARROW_SCHEMA_META_KEY)
            && let Ok(hint) = parquet_to_arrow_schema(footer.schema_descr(), Some(&extras))
        {
            let field = |at: usize| {
                let field = hint.field(at).clone();
                if self.hashed.contains_key(&at) {
                    return Field::new(field.name(), DataType::Utf8, true);
                }
                let is_nullable = field.is_nullable() || self.values.contains_key(&at);
                field.with_nullable(is_nullable)
            };
            let hint = Schema::new(Vec::from_iter(kept().map(field)));
            renewed.push(KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(&hint)));
        }
        if !file.written.is_empty() {
            let written =
                kept().map(|at| file.written.get(&at).copied().unwrap_or(Written::Plainly));
            renewed.push(Written::to_footer(&Vec::from_iter(written)));
        }
        extras.retain(|old| {
            old.key != ARROW_SCHEMA_META_KEY && renewed.iter().all(|new| new.key != old.key)
        });
        [extras, renewed].concat()
    }

    /// What becomes of `rows` in a column, each with how many in a row.
    fn runs(&self, column: Option<usize>, rows: Range<u64>) -> Vec<(Fate, usize)> {
        let emptied = column.and_then(|column| self.values.get(&column));
        let emptied = emptied.into_iter().flat_map(|all| all.range(rows.clone()));
        let removed = self.rows.iter().filter(|row| rows.contains(row));
        let mut changed = BTreeMap::from_iter(emptied.map(|row| (*row, Fate::Emptied)));
        changed.extend(removed.map(|row| (*row, Fate::Removed)));
        let mut runs = Vec::new();
        let mut start = rows.start;
        for (row, fate) in changed {
            runs.extend([(Fate::Kept, (row - start) as usize), (fate, 1)]);
            start = row + 1;
        }
        runs.push((Fate::Kept, (rows.end - start) as usize));
        runs.retain(|(_, length)| *length > 0);
        runs
    }
}

fn as_it_is(chunk: &ColumnChunkMetaData, rows: i64) -> ColumnCloseResult {
    ColumnCloseResult {
        bytes_written: chunk.compressed_size() as u64,
        rows_written: rows as u64,
        metadata: chunk.clone(),
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    }
}

fn optional(field: &Type) -> Result<TypePtr> {
    let about = field.get_basic_info();
    let built = match field {
        Type::PrimitiveType { physical_type, type_length, scale, precision, .. } => {
            Type::primitive_type_builder(about.name(), *physical_type)
                .with_repetition(Repetition::OPTIONAL)
                .with_logical_type(about.logical_type_ref().cloned())
                .with_converted_type(about.converted_type())
                .with_length(*type_length)
                .with_precision(*precision)
                .with_scale(*scale)
                .build()
        }
        Type::GroupType { fields, .. } => Type::group_type_builder(about.name())
            .with_repetition(Repetition::OPTIONAL)
            .with_logical_type(about.logical_type_ref().cloned())
            .with_converted_type(about.converted_type())
            .with_fields(fields.clone())
            .build(),
    };
    Ok(Arc::new(built?))
}

fn copy<T: parquet::data_type::DataType>(
    chunk: &ColumnChunkMetaData,
    pages: Box<dyn PageReader>,
    column: &mut SerializedColumnWriter,
    runs: &[(Fate, usize)],
) -> Result<()> {
    let leaf = chunk.column_descr_ptr();
    let writer = column.typed::<T>();
    let max_defined = writer.get_descriptor().max_def_level();
    // One, where the column has become optional.
    let added_levels = max_defined - leaf.max_def_level();
    let mut reader = ColumnReaderImpl::<T>::new(leaf.clone(), pages);
    for (fate, mut left) in runs.iter().copied() {
        while left > 0 {
            let (mut defined, mut repeated, mut values) = (Vec::new(), Vec::new(), Vec::new());
            let wanted = left.min(BATCH_ROWS);
            let (rows, _, levels) = reader.read_records(
                wanted,
                Some(&mut defined),
                Some(&mut repeated),
                &mut values,
            )?;
            if rows == 0 {
                return Err(Error::Data(
                    "its pages do not hold the rows that its footer counts".into(),
                ));
            }
            left -= rows;
            match fate {
                Fate::Removed => continue,
                Fate::Emptied => {
                    (defined, repeated, values) = (vec![0; rows], vec![0; rows], Vec::new())
                }
                Fate::Kept => {
                    defined.resize(levels.max(rows), 0);
                    defined.iter_mut().for_each(|level| *level += added_levels);
                }
            }
            let defined = (max_defined > 0).then_some(&defined[..]);
            let repeated = (leaf.max_rep_level() > 0).then_some(&repeated[..]);
            writer.write_batch(&values, defined, repeated)?;
        }
    }
    Ok(())
}
