//! Where some of gold's rows are stored, and the ranges by which their files are found again.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use ticklake_core::model::table_id::TableId;
use xxhash_rust::xxh3::xxh3_128;

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use object_store::path::Path;
use rayon::prelude::*;
use ticklake_context::{Context, Error, Result, pool};
use ticklake_incremental::{Changed, Input, Ranges, conform, is_plain};
use ticklake_journal::Staging;
use ticklake_state::columns::ORIGEM;
use ticklake_state::{SourceOutput, StoredRows, encoder};
use ticklake_tables::{Chunk, DataFile, EncodedFile, StoredFile};

use crate::row_encoder::RowEncoder;

/// Keys nearly always come first, and each further column would cost every refresh a sort.
const RANGED_COLUMNS: usize = 8;

#[derive(Clone)]
pub(crate) struct Place {
    pub folder: Path,
    /// For the ranges.
    pub state_folder: Path,
    pub schema: SchemaRef,
    /// Where given, the only values that the rows may have for `origem`.
    pub origens: Option<Arc<[String]>>,
}

/// A file, and for each ranged column its least and greatest value.
pub(crate) struct RangedFile {
    pub file: DataFile,
    pub ranges: Vec<ArrayRef>,
}

impl Place {
    /// For the rows that a table's readers see.
    pub fn of_table(cx: &Context, id: &TableId, schema: SchemaRef) -> Self {
        Self { folder: cx.folder(id), ..Self::beside_table(cx, id, schema) }
    }

    pub fn beside_table(cx: &Context, id: &TableId, schema: SchemaRef) -> Self {
        let folder = cx.state_folder(id);
        Self { folder: folder.clone(), state_folder: folder, schema, origens: None }
    }

    pub fn of_source(cx: &Context, id: &TableId, output: &SourceOutput) -> Self {
        Self {
            folder: output.folder(cx, id),
            ..Self::beside_table(cx, id, output.schema.0.clone())
        }
    }

    /// The columns by which rows are looked for, each with its position.
    pub fn ranged_columns(&self) -> impl Iterator<Item = (usize, &FieldRef)> {
        let is_telling = |field: &FieldRef| {
            let kind = field.data_type();
            is_plain(kind) && *kind != DataType::Boolean && field.name() != ORIGEM
        };
        let fields = self.schema.fields().iter().enumerate();
        fields.filter(move |(_, field)| is_telling(field)).take(RANGED_COLUMNS)
    }

    /// Stages a file of new rows. Blocks, as does the next.
    pub fn put(&self, staging: &Staging, batches: &[RecordBatch]) -> Result<RangedFile> {
        let batches = batches.iter().map(|rows| conform(rows, &self.schema));
        let batches = batches.collect::<Result<Vec<_>>>()?;
        batches.iter().try_for_each(|rows| self.check_origens(rows))?;
        let chunk = |(at, field): (usize, &FieldRef)| -> Result<Chunk> {
            let mut encoder = encoder(field);
            batches.iter().try_for_each(|rows| encoder.write(rows.column(at)))?;
            Ok(encoder.finish()?)
        };
        let chunks = self.schema.fields().par_iter().enumerate().map(chunk);
        self.put_chunks(staging, chunks.collect::<Result<_>>()?)
    }

    pub fn put_chunks(&self, staging: &Staging, chunks: Vec<Chunk>) -> Result<RangedFile> {
        let encoded = EncodedFile::assemble(chunks)?;
        let opened = encoded.open()?;
        let mut ranges = Vec::new();
        for (_, field) in self.ranged_columns() {
            ranges.push(cast(&opened.range(field.name())?, field.data_type())?);
        }
        Ok(RangedFile { file: staging.put(&self.folder, encoded)?, ranges })
    }

    pub fn check_origens(&self, rows: &RecordBatch) -> Result<()> {
        let Some((allowed, column)) = self.origens.as_ref().zip(rows.column_by_name(ORIGEM)) else {
            return Ok(());
        };
        let is_allowed =
            |value: Option<&str>| allowed.iter().any(|origem| Some(origem.as_str()) == value);
        if !column.as_string::<i32>().iter().all(is_allowed) {
            return Err(Error::Data(format!(
                "it returns an origem that is not among its own ({}); list it, or filter it out",
                allowed.join(", ")
            )));
        }
        Ok(())
    }

    /// Stages the ranges of `files`, which are then all of the place's.
    pub async fn list(&self, staging: &Staging, files: Vec<RangedFile>) -> Result<StoredRows> {
        let mut columns = Vec::new();
        for (at, (_, field)) in self.ranged_columns().enumerate().filter(|_| files.len() > 1) {
            let pairs: Vec<_> = files.iter().map(|file| file.ranges[at].as_ref()).collect();
            columns.push((field.name(), concat(&pairs)?, true));
        }
        let mut ranges = None;
        if !columns.is_empty() {
            let batch = RecordBatch::try_from_iter_with_nullable(columns)?;
            let (job, folder) = (staging.clone(), self.state_folder.clone());
            let file = staging.cx.pool.spawn(move || job.put_batch(&folder, &batch)).await?;
            ranges = Some(file.without_stats());
        }
        Ok(StoredRows { files: files.into_iter().map(|ranged| ranged.file).collect(), ranges })
    }

    /// The stored rows, as a part that reads them is shown them.
    pub async fn input(
        &self,
        cx: &Context,
        stored: &StoredRows,
        changed: Option<Changed>,
    ) -> Result<Input> {
        let mut ranges = Vec::new();
        if let Some(file) = &stored.ranges {
            let file = StoredFile::fetch(cx.store(), &self.state_folder, file).await?;
            let mut columns = HashMap::new();
            for (_, field) in self.ranged_columns() {
                columns.insert(field.name().clone(), read(&file, field, None)?);
            }
            let paths = stored.files.iter().map(|file| file.path.clone()).collect();
            ranges.push(Ranges { paths, columns });
        }
        Ok(Input { folder: self.folder.clone(), files: stored.files.clone(), ranges, changed })
    }

    /// The same for the same rows, in any order and any files.
    pub async fn digest(&self, staging: &Staging, files: Vec<DataFile>) -> Result<u128> {
        let (job, place) = (staging.clone(), self.clone());
        let of_file = move |file| {
            let file = job.fetch(&place.folder, &file)?;
            let rows = RowEncoder::new(&place.schema)?.encode(&place.read_rows(&file, None)?)?;
            Ok(rows.iter().map(|row| xxh3_128(row.data())).fold(0, u128::wrapping_add))
        };
        let digests = staging.cx.pool.map(files, of_file).await?;
        Ok(digests.into_iter().fold(0, u128::wrapping_add))
    }

    /// All rows of one of its files, or only some.
    pub fn read_rows(
        &self,
        file: &StoredFile,
        rows: Option<&[Range<usize>]>,
    ) -> Result<RecordBatch> {
        let columns = self.schema.fields().par_iter().map(|field| read(file, field, rows));
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)?)
    }

    /// The file at `position` of an input from [`Self::input`], which stays as it is.
    pub fn kept(&self, own: &Input, position: usize) -> RangedFile {
        let range = |(_, field): (usize, &FieldRef)| {
            let known = own.ranges.first().and_then(|ranges| ranges.columns.get(field.name()));
            known.map_or_else(
                || new_null_array(field.data_type(), 2),
                |all| all.slice(2 * position, 2),
            )
        };
        RangedFile {
            file: own.files[position].clone(),
            ranges: self.ranged_columns().map(range).collect(),
        }
    }
}

/// A column of a place's file, or only some `rows` of it. Parquet does not keep all that a type says,
/// such as the width of a decimal in memory.
pub(crate) fn read(
    file: &StoredFile,
    field: &FieldRef,
    rows: Option<&[Range<usize>]>,
) -> Result<ArrayRef> {
    let missing = || Error::Data(format!("a stored file lacks the column {}", field.name()));
    // It may run on another thread than the job that asked for it.
    let column = pool::guarded(|| Ok(file.column(field.name(), rows)?))?;
    Ok(cast(&column.ok_or_else(missing)?, field.data_type())?)
}
