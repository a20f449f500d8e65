//! Turns row groups of a source file into bronze files.
//!
//! Every value is decoded, to check and hash it. Encoding is what costs, so a column chunk that
//! already has the table's type is copied as it is, and only the others are encoded.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Fields, Schema};
use object_store::path::Path;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;
use ticklake_core::TableName;
use ticklake_sql::Expression;
use ticklake_tables::{Chunk, DataFile, EncodedFile, Encoder, Summary};
use ticklake_values::{Reading, Rescued, RowHasher, convert, is_overfull, text_at};

use super::parquet::{Source, decoding};
use super::schema::Feed;
use super::unpack::Window;
use crate::columns::{self, RESCUED, ROW_HASH, SOURCE_ROW};
use crate::engine::Sizes;
use crate::staging::Staging;
use crate::{Error, Result};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: i64 = 16 << 20;
/// A copied row group becomes one file, put together in memory.
const MAX_COPY_ROWS: i64 = 1 << 20;
const MAX_COPY_BYTES: i64 = 128 << 20;
/// Silver decodes a file's column as one Arrow array, which holds no more.
const MAX_COLUMN_BYTES: i64 = i32::MAX as i64;

pub(super) struct FilePlan {
    pub source: Arc<Source>,
    pub folder: Path,
    pub feeds: Vec<Feed>,
    pub zone: chrono_tz::Tz,
    pub constants: BTreeMap<&'static str, ArrayRef>,
    /// The `reject` rules, over `feeds`.
    pub rules: Vec<(String, Expression)>,
}

/// Row groups that one thread loads.
pub(super) struct Unit {
    plan: Arc<FilePlan>,
    groups: Range<usize>,
    rows: Range<u64>,
    copies: bool,
}

pub(super) struct LoadedUnit {
    pub table: TableName,
    pub files: Vec<DataFile>,
    pub rescued: u64,
}

/// A unit for each row group that can be copied, and one for each run of others.
pub(super) fn units(plan: Arc<FilePlan>, sizes: Sizes) -> Vec<Unit> {
    let mut units: Vec<Unit> = Vec::new();
    let mut row: u64 = 0;
    for (at, group) in plan.source.groups().iter().enumerate() {
        let copies = (sizes.copy_rows as i64..=MAX_COPY_ROWS).contains(&group.num_rows())
            && group.compressed_size() <= MAX_COPY_BYTES
            && plan.source.expansions[at].cell_bytes <= MAX_COLUMN_BYTES / group.num_rows().max(1);
        let rows = row..row + group.num_rows() as u64;
        row = rows.end;
        match units.last_mut().filter(|last| {
            !copies && !last.copies && rows.end - last.rows.start <= sizes.file_rows as u64
        }) {
            Some(last) => (last.groups.end, last.rows.end) = (at + 1, rows.end),
            None => units.push(Unit { plan: plan.clone(), groups: at..at + 1, rows, copies }),
        }
    }
    units.retain(|unit| !unit.rows.is_empty());
    units
}

impl Unit {
    pub fn load(self, staging: &Staging) -> Result<LoadedUnit> {
        crate::pool::guarded(|| self.try_load(staging))
            .map_err(|error| error.at(&self.plan.source.entry.path))
    }

    fn try_load(&self, staging: &Staging) -> Result<LoadedUnit> {
        let plan = &self.plan;
        let settings = &staging.cx.settings;
        let mut loaded =
            LoadedUnit { table: plan.source.entry.table.clone(), files: Vec::new(), rescued: 0 };
        let window = decoding(|| self.window())?;
        let mut reader = decoding(|| self.reader(&window))?;
        let mut draft = Draft::new(self, self.rows.start);
        while let Some(batch) = decoding(|| Ok(reader.next().transpose()?))? {
            if self.copies && batch.columns().iter().any(is_overfull) {
                // Such a value has to be set aside, and nothing of a copy is staged before its end.
                let plan = plan.clone();
                let groups = self.groups.clone();
                let rows = self.rows.clone();
                return Self { plan, groups, rows, copies: false }.try_load(staging);
            }
            loaded.rescued += draft.add(&batch)?;
            settings.observer.advance(batch.num_rows() as u64);
            let full = draft.rows() >= settings.sizes.file_rows
                || draft.decoded_bytes >= Sizes::FILE_BYTES;
            if full && !self.copies && draft.span.end < self.rows.end {
                let next = Draft::new(self, draft.span.end);
                loaded.files.push(
                    staging
                        .put(&plan.folder, std::mem::replace(&mut draft, next).finish(&window)?)?,
                );
            }
        }
        if draft.span.end != self.rows.end {
            return decoding(|| {
                Err(Error::Data("its pages do not hold the rows that its footer counts".into()))
            });
        }
        drop(reader);
        loaded.files.push(staging.put(&plan.folder, draft.finish(&window)?)?);
        Ok(loaded)
    }

    /// The chunk that can stand in the bronze file for this feed as it is.
    fn copyable(&self, feed: &Feed) -> Option<&ColumnChunkMetaData> {
        let source = &self.plan.source;
        let kind = feed.field.data_type();
        let column = feed.source.filter(|_| self.copies)?;
        let group = &source.groups()[self.groups.start];
        let chunk = group.column(source.leaf(column)?);
        let same = source.fields()[column].data_type() == kind
            && feed.declared.as_ref().is_none_or(|declared| declared == kind);
        (same && Chunk::is_portable(chunk) && chunk.num_values() == group.num_rows())
            .then_some(chunk)
    }

    fn window(&self) -> Result<Window> {
        let source = &self.plan.source;
        let ranges = self.plan.source.groups()[self.groups.start]
            .columns()
            .iter()
            .map(ColumnChunkMetaData::byte_range);
        let start = ranges.clone().map(|(start, _)| start).min().unwrap_or(0);
        let end = ranges.map(|(start, length)| start + length).max().unwrap_or(0);
        if self.copies && end - start <= MAX_COPY_BYTES as u64 {
            source.window.holding(start..end)
        } else {
            Ok(source.window.clone())
        }
    }

    fn reader(&self, window: &Window) -> Result<ParquetRecordBatchReader> {
        let source = &self.plan.source;
        // Text that is only hashed is left in its dictionary, so each distinct value is hashed once.
        let mut fields = source.fields().to_vec();
        for (at, feed) in self
            .plan
            .feeds
            .iter()
            .enumerate()
            .filter(|(_, feed)| feed.field.data_type() == &DataType::Utf8)
        {
            let unread = self.plan.rules.iter().all(|(_, rule)| !rule.inputs().contains(&at));
            if let Some(column) = feed
                .source
                .filter(|_| unread && self.copyable(feed).is_some_and(is_mostly_dictionary))
            {
                let dictionary =
                    DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
                fields[column] =
                    Arc::new(fields[column].as_ref().clone().with_data_type(dictionary));
            }
        }
        let metadata = match Fields::from(fields) {
            fields if fields == *source.fields() => source.metadata.clone(),
            fields => ArrowReaderMetadata::try_new(
                source.metadata.metadata().clone(),
                ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields))),
            )?,
        };
        let widest = source.groups()[self.groups.clone()]
            .iter()
            .map(|group| group.total_byte_size() / group.num_rows().max(1))
            .max();
        let batch_rows =
            (BATCH_BYTES / widest.unwrap_or(1).max(1)).clamp(1, BATCH_ROWS as i64) as usize;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(window.clone(), metadata);
        Ok(builder
            .with_row_groups(self.groups.clone().collect())
            .with_batch_size(batch_rows.min(source.batch_rows(self.groups.clone())))
            .build()?)
    }
}

fn is_mostly_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    chunk.dictionary_page_offset().is_some() && chunk.uncompressed_size() < chunk.num_values() * 3
}

enum Slot<'a> {
    Null,
    Copy(&'a ColumnChunkMetaData, Summary),
    Encode(Encoder),
}

/// A bronze file in the making.
struct Draft<'a> {
    plan: &'a FilePlan,
    /// Its rows, numbered within the source file.
    span: Range<u64>,
    decoded_bytes: usize,
    slots: Vec<Slot<'a>>,
    hashes: Encoder,
    positions: Encoder,
    /// Begun at the first rescued value.
    rescued: Option<Encoder>,
}

impl<'a> Draft<'a> {
    fn new(unit: &'a Unit, first_row: u64) -> Self {
        let slot = |feed: &Feed| match (feed.source, unit.copyable(feed)) {
            (None, _) => Slot::Null,
            (_, Some(chunk)) => Slot::Copy(chunk, Summary::default()),
            (_, None) => Slot::Encode(Encoder::new(&feed.field)),
        };
        Self {
            plan: &unit.plan,
            span: first_row..first_row,
            decoded_bytes: 0,
            slots: unit.plan.feeds.iter().map(slot).collect(),
            hashes: Encoder::random(&columns::added(ROW_HASH)),
            positions: Encoder::new(&columns::added(SOURCE_ROW)),
            rescued: None,
        }
    }

    fn rows(&self) -> usize {
        (self.span.end - self.span.start) as usize
    }

    /// Returns how many of the batch's rows have a rescued value.
    fn add(&mut self, batch: &RecordBatch) -> Result<u64> {
        let plan = self.plan;
        let rows = batch.num_rows();
        let mut hasher = RowHasher::new(rows);
        let mut rescued = Rescued::default();
        let mut seen = Vec::new();
        for (feed, slot) in plan.feeds.iter().zip(&mut self.slots) {
            let column =
                feed.source.map(|at| spelled(&plan.source, batch, at, feed)).transpose()?;
            let meant = match (slot, column) {
                (Slot::Copy(_, summary), Some(column)) => {
                    summary.add(&column);
                    Some(column)
                }
                (Slot::Encode(encoder), Some(column)) => {
                    let (meant, stored) = fit(&column, feed, plan.zone, &mut hasher, &mut rescued)?;
                    encoder.write(&stored)?;
                    Some(meant)
                }
                _ => None,
            };
            if let Some(column) = meant.as_ref().filter(|_| feed.hashed) {
                hasher.add(feed.field.name(), column)?;
            }
            seen.push(meant);
        }
        self.enforce_rules(&seen, rows)?;
        let rescued_rows = self.add_rescued(&rescued, rows)?;
        self.hashes.write(&(Arc::new(hasher.finish()) as ArrayRef))?;
        let positions = self.span.end as i64..self.span.end as i64 + rows as i64;
        self.positions.write(&(Arc::new(Int64Array::from_iter_values(positions)) as ArrayRef))?;
        self.span.end += rows as u64;
        self.decoded_bytes += batch.get_array_memory_size();
        Ok(rescued_rows)
    }

    fn add_rescued(&mut self, rescued: &Rescued, rows: usize) -> Result<u64> {
        if self.rescued.is_none() && !rescued.is_empty() {
            let earlier = new_null_array(&DataType::Utf8, self.rows());
            self.rescued.insert(Encoder::new(&columns::added(RESCUED))).write(&earlier)?;
        }
        let Some(encoder) = &mut self.rescued else { return Ok(0) };
        let column: ArrayRef = Arc::new(rescued.to_column(rows));
        encoder.write(&column)?;
        Ok((rows - column.null_count()) as u64)
    }

    fn enforce_rules(&self, columns: &[Option<ArrayRef>], rows: usize) -> Result<()> {
        let input = |at: &usize| {
            let feed = &self.plan.feeds[*at];
            columns[*at].clone().unwrap_or_else(|| {
                new_null_array(feed.declared.as_ref().unwrap_or(feed.field.data_type()), rows)
            })
        };
        for (name, rule) in &self.plan.rules {
            let result = rule.evaluate(rule.inputs().iter().map(input).collect(), rows)?;
            let failed = result.values.as_boolean().iter().position(|passes| passes == Some(false));
            if let Some(row) = failed.or(result.thrown.first().copied()) {
                let row = self.span.end + row as u64;
                return Err(Error::Data(format!(
                    "row {row} (from 0) fails the rule {name}; correct it at the source and send a new tick"
                )));
            }
        }
        Ok(())
    }

    fn finish(self, window: &Window) -> Result<EncodedFile> {
        let plan = self.plan;
        let rows = self.rows();
        let null = |field: &arrow::datatypes::FieldRef| {
            Chunk::constant(field, &new_null_array(field.data_type(), 1), rows)
        };
        let mut chunks = Vec::new();
        for (feed, slot) in plan.feeds.iter().zip(self.slots).filter(|(feed, _)| feed.settled) {
            chunks.push(match slot {
                Slot::Null => null(&feed.field)?,
                Slot::Encode(encoder) => encoder.finish()?,
                Slot::Copy(chunk, summary) => {
                    let (start, length) = chunk.byte_range();
                    Chunk::copy(
                        &feed.field,
                        chunk,
                        window.get_bytes(start, length as usize)?,
                        Some(&summary),
                    )?
                }
            });
        }
        let mut encoders = BTreeMap::from([(ROW_HASH, self.hashes), (SOURCE_ROW, self.positions)]);
        encoders.extend(self.rescued.map(|encoder| (RESCUED, encoder)));
        for name in columns::BRONZE {
            chunks.push(match (encoders.remove(name), plan.constants.get(name)) {
                (Some(encoder), _) => encoder.finish()?,
                (_, Some(value)) => Chunk::constant(&columns::added(name), value, rows)?,
                _ => null(&columns::added(name))?,
            });
        }
        Ok(EncodedFile::assemble(chunks)?)
    }
}

/// A column in the type that it is meant to have, and in the table's. The two differ once a
/// contract has changed a type; the table's then holds only what silver can convert back exactly.
fn fit(
    column: &ArrayRef,
    feed: &Feed,
    zone: chrono_tz::Tz,
    hasher: &mut RowHasher,
    rescued: &mut Rescued,
) -> Result<(ArrayRef, ArrayRef)> {
    let name = feed.field.name();
    let stored_type = feed.field.data_type();
    let how = Reading { zone, declared: feed.declared.is_some() };
    let meant = convert(column, feed.declared.as_ref().unwrap_or(stored_type), how)?;
    for (row, text) in meant.lost.iter().filter_map(|row| Some((*row, text_at(column, *row)?))) {
        if feed.hashed {
            hasher.add_rescued(name, row, &text);
        }
        rescued.add(name, row, text);
    }
    let meant = meant.array;
    if meant.data_type() == stored_type {
        return Ok((meant.clone(), meant));
    }
    let stored = convert(&meant, stored_type, Reading { declared: false, ..how })?.array;
    let back = convert(&stored, meant.data_type(), how)?.array;
    let mut changed = vec![false; meant.len()];
    for (row, text) in (0..meant.len()).filter_map(|row| Some((row, text_at(&meant, row)?))) {
        if text_at(&back, row).as_ref() != Some(&text) {
            changed[row] = true;
            rescued.add(name, row, text);
        }
    }
    Ok((meant, arrow::compute::nullif(&stored, &changed.into())?))
}

/// A UUID or an interval is kept in its usual spelling, unless the column is to hold bytes.
fn spelled(source: &Source, batch: &RecordBatch, at: usize, feed: &Feed) -> Result<ArrayRef> {
    match feed.declared.as_ref().unwrap_or(feed.field.data_type()) {
        DataType::Binary => Ok(batch.column(at).clone()),
        _ => source.spellings[at].apply(batch.column(at)),
    }
}
