//! The list of a table's segments, with the exact range of each.
//!
//! Delta's statistics are too coarse to route a key: they are per column, and cut short. So the
//! ranges are kept in a Parquet file beside the table, with two rows for each segment:
//!
//! ```text
//! key_0  group  file_path  file_bytes  file_rows  tombstones_path ...
//!     1      0  part-7-a         5120        100  null                 the first key, and the files
//!   100      0  null             null       null  null                 the last key
//! ```

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Int64Type};
use arrow::row::{OwnedRow, Row, RowConverter, Rows, SortField};
use ticklake_context::{FileSizes, Result};
use ticklake_rules::CompiledContract;
use ticklake_state::{columns, read_as, segment_files};
use ticklake_tables::{DataFile, StoredFile};

/// The group whose keys are found by their ranges, and are not in the key index. Its files are
/// sorted by key. It is the only group of a table that the first release wrote.
pub(crate) const RANGED: u32 = 0;
const GROUP: &str = "group";
/// A segment with a larger file is not small, however few its rows.
const SMALL_SEGMENT_BYTES: u64 = 4 << 20;

/// A table's are kept in the order of their groups, and then of their keys.
#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub group: u32,
    pub first: OwnedRow,
    pub last: OwnedRow,
    /// Its rows, in the table.
    pub file: Option<DataFile>,
    /// Its deleted keys, with the order of the rows that deleted them, so that an older row cannot
    /// bring a key back. They are kept beside the table.
    pub tombstones: Option<DataFile>,
    /// Whether its rows come from before a new full tick. This is not stored.
    pub superseded: bool,
}

impl Segment {
    pub fn new(
        first: OwnedRow,
        last: OwnedRow,
        file: Option<DataFile>,
        tombstones: Option<DataFile>,
    ) -> Self {
        Self { group: RANGED, first, last, file, tombstones, superseded: false }
    }

    /// Its rows and tombstones.
    pub fn entries(&self) -> usize {
        self.file.iter().chain(&self.tombstones).map(|file| file.rows as usize).sum()
    }

    /// Whether writing it again costs little.
    pub fn is_small(&self, sizes: FileSizes) -> bool {
        self.entries() <= 2 * sizes.tail_rows()
            && self.file.as_ref().is_none_or(|file| file.bytes < SMALL_SEGMENT_BYTES)
    }

    pub fn spans(&self, key: Row) -> bool {
        self.first.row() <= key && key <= self.last.row()
    }
}

pub(crate) fn sort(segments: &mut [Segment]) {
    segments.sort_by(|a, b| (a.group, &a.first).cmp(&(b.group, &b.first)));
}

/// The positions of a group's segments.
pub(crate) fn of_group(segments: &[Segment], group: u32) -> Range<usize> {
    let start = segments.partition_point(|segment| segment.group < group);
    start..segments.partition_point(|segment| segment.group <= group)
}

/// The group that a number in the key index stands for. Groups that are joined take the lowest of
/// their numbers, so that no entry has to be written again.
pub(crate) fn group_for(segments: &[Segment], number: u32) -> u32 {
    let up_to_it = &segments[..segments.partition_point(|segment| segment.group <= number)];
    up_to_it.last().map_or(RANGED, |segment| segment.group)
}

/// The position of the segment that a key belongs in: the last of its group that starts at or
/// before it, else the first. `None` where the group has none.
pub(crate) fn segment_for(segments: &[Segment], group: u32, key: Row) -> Option<usize> {
    let own = of_group(segments, group);
    let started = segments[own.clone()].partition_point(|segment| segment.first.row() <= key);
    (!own.is_empty()).then(|| own.start + started.saturating_sub(1))
}

/// Where a segment from `first` to `last` would go among those of one group, if it overlaps none.
pub(crate) fn free_place(segments: &[Segment], first: Row, last: Row) -> Option<usize> {
    let at = segments.partition_point(|segment| segment.last.row() < first);
    segments.get(at).is_none_or(|next| last < next.first.row()).then_some(at)
}

/// Turns keys into bytes that compare as the keys do. The bytes are never stored.
pub(crate) struct KeyEncoder {
    converter: RowConverter,
    /// The key's columns, as the index names them.
    fields: Vec<FieldRef>,
}

impl KeyEncoder {
    pub fn new(compiled: &CompiledContract) -> Result<Self> {
        let mut fields = Vec::new();
        for (number, column) in compiled.keys.iter().enumerate() {
            let kind = compiled.schema.field(*column).data_type().clone();
            fields.push(columns::field(&segment_files::key_column(number), kind));
        }
        let sort_fields = fields.iter().map(|field| SortField::new(field.data_type().clone()));
        Ok(Self { converter: RowConverter::new(sort_fields.collect())?, fields })
    }

    pub fn encode(&self, columns: impl Iterator<Item = Result<ArrayRef>>) -> Result<Rows> {
        Ok(self.converter.convert_columns(&columns.collect::<Result<Vec<_>>>()?)?)
    }

    /// The key whose bytes another machine with the same contract has sent.
    pub fn parse(&self, bytes: &[u8]) -> OwnedRow {
        self.converter.parser().parse(bytes).owned()
    }

    pub fn no_keys(&self) -> Rows {
        self.converter.empty_rows(0, 0)
    }

    pub fn read_index(&self, index: &StoredFile) -> Result<Vec<Segment>> {
        let keys = self.encode(self.fields.iter().map(|field| read_as(index, field, None)))?;
        let files = segment_files::read(index, segment_files::ROWS)?;
        let tombstones = segment_files::read(index, segment_files::TOMBSTONES)?;
        let groups = read_as(index, &columns::field(GROUP, DataType::Int64), None)?;
        let groups = groups.as_primitive::<Int64Type>();
        let mut segments = Vec::new();
        for (at, (file, tombstones)) in files.into_iter().zip(tombstones).enumerate() {
            let first = keys.row(2 * at).owned();
            let last = keys.row(2 * at + 1).owned();
            let group = if groups.is_null(2 * at) { RANGED } else { groups.value(2 * at) as u32 };
            segments.push(Segment { group, ..Segment::new(first, last, file, tombstones) });
        }
        Ok(segments)
    }

    pub fn write_index(&self, segments: &[Segment]) -> Result<RecordBatch> {
        let bounds = segments.iter().flat_map(|segment| [segment.first.row(), segment.last.row()]);
        let names = self.fields.iter().map(|field| field.name().clone());
        let mut columns: Vec<_> = names.zip(self.converter.convert_rows(bounds)?).collect();
        let groups = segments.iter().flat_map(|segment| [i64::from(segment.group); 2]);
        columns.push((GROUP.to_owned(), Arc::new(Int64Array::from_iter_values(groups))));
        columns.extend(segment_files::columns(
            segment_files::ROWS,
            segments.iter().map(|segment| segment.file.as_ref()),
        ));
        columns.extend(segment_files::columns(
            segment_files::TOMBSTONES,
            segments.iter().map(|segment| segment.tombstones.as_ref()),
        ));
        Ok(RecordBatch::try_from_iter(columns)?)
    }
}
