//! Turns the row groups of a tick's file into bronze files.
//!
//! Every value is decoded, to check and hash it. Encoding is what costs, so a column chunk that
//! already has the table's type is copied as it is, and only the others are encoded.

mod new_file;

use crate::census::Census;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use ticklake_tables::EncodedFile;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Schema};
use object_store::path::Path;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::ColumnChunkMetaData;
use ticklake_context::{Error, FileSizes, Result, pool};
use ticklake_core::TableName;
use ticklake_journal::Staging;
use ticklake_sql::Expression;
use ticklake_tables::{Chunk, DataFile};
use ticklake_tickfile::{FileSlice, TickFile, decoding};
use ticklake_values::is_overfull;

use self::new_file::NewFile;
use crate::schema::ColumnPlan;

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: i64 = 16 << 20;
/// A copied row group becomes one file, put together in memory.
const MAX_COPY_ROWS: i64 = 1 << 20;
const MAX_COPY_BYTES: i64 = 128 << 20;
/// Later stages judge a file by its size, so a large one may decode to only so many times that.
const MAX_COPY_EXPANSION: i64 = 64;
/// Silver decodes a file's column as one Arrow array, which holds no more.
const MAX_COLUMN_BYTES: i64 = i32::MAX as i64;

/// What is to become of one of a tick's files.
pub(crate) struct FilePlan {
    pub file: Arc<TickFile>,
    /// Of its bronze table.
    pub folder: Path,
    pub columns: Vec<ColumnPlan>,
    /// Of the timestamps that have none.
    pub zone: ticklake_zones::Tz,
    /// The audit columns that have one value for the whole file.
    pub constants: BTreeMap<&'static str, ArrayRef>,
    /// The `reject` rules, by name. Their inputs are positions in `columns`.
    pub rules: Vec<(String, Expression)>,
    pub census: Option<Arc<Census>>,
}

/// Row groups that one thread loads.
#[derive(Clone)]
pub(crate) struct LoadJob {
    plan: Arc<FilePlan>,
    groups: Range<usize>,
    /// Numbered within the tick's file.
    rows: Range<u64>,
    /// Whether it is one row group, of a size that suits a bronze file, so that chunks can be copied.
    copies_chunks: bool,
}

pub(crate) struct LoadedFiles {
    pub table: TableName,
    pub files: Vec<DataFile>,
    /// The rows that have a rescued value.
    pub rescued: u64,
}

/// A job for each row group that can be copied, and one for each run of others.
pub(crate) fn jobs(plan: Arc<FilePlan>, sizes: FileSizes) -> Vec<LoadJob> {
    let mut jobs: Vec<LoadJob> = Vec::new();
    let mut first_row = 0;
    for (at, group) in plan.file.groups().iter().enumerate() {
        let rows = first_row..first_row + group.num_rows() as u64;
        first_row = rows.end;
        let decoded = plan.file.expansions[at].cell_bytes.saturating_mul(group.num_rows());
        let swells = decoded > FileSizes::FILE_BYTES as i64
            && decoded / MAX_COPY_EXPANSION > group.compressed_size();
        let copies_chunks = (sizes.copy_rows as i64..=MAX_COPY_ROWS).contains(&group.num_rows())
            && group.compressed_size() <= MAX_COPY_BYTES
            && decoded <= MAX_COLUMN_BYTES
            && !swells;
        if !copies_chunks
            && let Some(last) = jobs.last_mut()
            && !last.copies_chunks
            && rows.end - last.rows.start <= sizes.file_rows as u64
        {
            last.groups.end = at + 1;
            last.rows.end = rows.end;
        } else {
            jobs.push(LoadJob { plan: plan.clone(), groups: at..at + 1, rows, copies_chunks });
        }
    }
    jobs.retain(|job| !job.rows.is_empty());
    jobs
}

impl LoadJob {
    pub fn load(self, staging: &Staging) -> Result<LoadedFiles> {
        pool::guarded(|| self.try_load(staging))
            .map_err(|error| error.at(&self.plan.file.entry.path))
    }

    fn try_load(&self, staging: &Staging) -> Result<LoadedFiles> {
        let settings = &staging.cx.settings;
        let table = self.plan.file.entry.table.clone();
        let mut loaded = LoadedFiles { table, files: Vec::new(), rescued: 0 };
        let bytes = decoding(|| self.bytes())?;
        let mut reader = decoding(|| self.reader(&bytes))?;
        let mut new_file = NewFile::new(self, self.rows.start);
        while let Some(batch) = decoding(|| Ok(reader.next().transpose()?))? {
            if self.copies_chunks && batch.columns().iter().any(is_overfull) {
                // A decimal with too many digits has to be rescued, so its chunk cannot be copied.
                // Nothing has been staged yet, since a copy is a single file.
                return Self { copies_chunks: false, ..self.clone() }.try_load(staging);
            }
            loaded.rescued += new_file.add(&batch)?;
            settings.observer.advance(batch.num_rows() as u64);

            let next_row = new_file.next_row();
            if !self.copies_chunks && new_file.is_full(settings.sizes) && next_row < self.rows.end {
                let full = std::mem::replace(&mut new_file, NewFile::new(self, next_row));
                loaded.files.push(self.put(staging, full.finish(&bytes)?)?);
            }
        }
        if new_file.next_row() != self.rows.end {
            let reason = "its pages do not hold the rows that its footer counts";
            return decoding(|| Err(Error::Data(reason.into())));
        }
        // Frees the decoder's buffers before the file is put together.
        drop(reader);
        loaded.files.push(self.put(staging, new_file.finish(&bytes)?)?);
        Ok(loaded)
    }

    fn put(&self, staging: &Staging, file: EncodedFile) -> Result<DataFile> {
        if let Some(census) = &self.plan.census {
            census.add(&file)?;
        }
        staging.put(&self.plan.folder, file)
    }

    /// The chunk that can stand for this column in the bronze file as it is.
    fn copyable_chunk(&self, column: &ColumnPlan) -> Option<&ColumnChunkMetaData> {
        if !self.copies_chunks {
            return None;
        }
        let file = &self.plan.file;
        let source = column.source?;
        let group = &file.groups()[self.groups.start];
        let chunk = group.column(file.leaf(source)?);
        let kind = column.field.data_type();
        let needs_no_conversion = file.fields()[source].data_type() == kind
            && file.spellings[source].changes_nothing()
            && column.intended == *kind;
        let is_sound =
            Chunk::is_portable(chunk, column.is_random) && chunk.num_values() == group.num_rows();
        (needs_no_conversion && is_sound).then_some(chunk)
    }

    /// The file, with a row group that is to be copied read into memory once, for both uses.
    fn bytes(&self) -> Result<FileSlice> {
        let file = &self.plan.file;
        let chunks = file.groups()[self.groups.start].columns().iter();
        let ranges = chunks.map(ColumnChunkMetaData::byte_range);
        let start = ranges.clone().map(|(start, _)| start).min().unwrap_or(0);
        let end = ranges.map(|(start, length)| start + length).max().unwrap_or(0);
        if self.copies_chunks && end - start <= MAX_COPY_BYTES as u64 {
            file.bytes.holding(start..end)
        } else {
            Ok(file.bytes.clone())
        }
    }

    fn reader(&self, bytes: &FileSlice) -> Result<ParquetRecordBatchReader> {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
            bytes.clone(),
            self.reader_metadata()?,
        );
        let groups = self.groups.clone().collect();
        Ok(builder.with_row_groups(groups).with_batch_size(self.batch_rows()).build()?)
    }

    /// Text that is only hashed is left in its dictionary, so each distinct value is hashed once.
    fn reader_metadata(&self) -> Result<ArrowReaderMetadata> {
        let file = &self.plan.file;
        let dictionary = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
        let mut fields = file.fields().to_vec();
        for (at, column) in self.plan.columns.iter().enumerate() {
            let is_read_by_a_rule =
                self.plan.rules.iter().any(|(_, rule)| rule.inputs().contains(&at));
            if let Some(source) = column.source
                && column.field.data_type() == &DataType::Utf8
                && !is_read_by_a_rule
                && self.copyable_chunk(column).is_some_and(is_mostly_dictionary)
            {
                fields[source] =
                    Arc::new(fields[source].as_ref().clone().with_data_type(dictionary.clone()));
            }
        }
        if fields[..] == file.fields()[..] {
            return Ok(file.metadata.clone());
        }
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        Ok(ArrowReaderMetadata::try_new(file.metadata.metadata().clone(), options)?)
    }

    /// Fewer for wide rows.
    fn batch_rows(&self) -> usize {
        let file = &self.plan.file;
        let groups = file.groups()[self.groups.clone()].iter();
        let row_bytes = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max();
        // A dictionary's long value is in the file once, and in every row that has it.
        let cells = file.expansions[self.groups.clone()].iter().map(|group| group.cell_bytes);
        let row_bytes = row_bytes.max(cells.max());
        let by_size = (BATCH_BYTES / row_bytes.unwrap_or(1).max(1)).clamp(1, BATCH_ROWS as i64);
        file.batch_rows(self.groups.clone()).min(by_size as usize)
    }
}

/// A value takes under three bytes only as an index into the dictionary.
fn is_mostly_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    chunk.dictionary_page_offset().is_some() && chunk.uncompressed_size() < chunk.num_values() * 3
}
