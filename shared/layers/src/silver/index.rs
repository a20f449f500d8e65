//! A keyed table as a list of segments: files sorted by key, whose key ranges do not overlap.
//!
//! Delta's statistics are too coarse to route a key (they are per column, and cut short), so the
//! exact ranges are kept in a Parquet file beside the table: two rows a segment, first and last key.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{OwnedRow, Row, RowConverter, Rows, SortField};
use ticklake_tables::{DataFile, StoredFile};

use super::Shape;
use crate::compact::read_as;
use crate::{Result, columns};

#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub first: OwnedRow,
    pub last: OwnedRow,
    /// Its rows, in the table.
    pub file: Option<DataFile>,
    /// Its deleted keys and the order of the rows that deleted them, beside the table.
    pub tombstones: Option<DataFile>,
    /// Its rows come from before a new full tick.
    pub superseded: bool,
}

impl Segment {
    pub fn entries(&self) -> usize {
        self.file.iter().chain(&self.tombstones).map(|file| file.rows as usize).sum()
    }
}

/// Turns keys into bytes that compare as the keys do. The bytes are never stored.
pub(super) struct Keys {
    converter: RowConverter,
    kinds: Vec<DataType>,
}

impl Keys {
    pub fn new(shape: &Shape) -> Result<Self> {
        let kinds: Vec<_> =
            shape.keys.iter().map(|at| shape.schema.field(*at).data_type().clone()).collect();
        Ok(Self {
            converter: RowConverter::new(kinds.iter().cloned().map(SortField::new).collect())?,
            kinds,
        })
    }

    pub fn of(&self, columns: impl Iterator<Item = Result<ArrayRef>>) -> Result<Rows> {
        Ok(self.converter.convert_columns(&columns.collect::<Result<Vec<_>>>()?)?)
    }

    pub fn none(&self) -> Rows {
        self.converter.empty_rows(0, 0)
    }

    pub fn read_index(&self, file: &StoredFile) -> Result<Vec<Segment>> {
        let column =
            |name: String, kind: DataType| read_as(file, &columns::field(&name, kind), None);
        let keys = self.of(self
            .kinds
            .iter()
            .enumerate()
            .map(|(at, kind)| column(format!("key_{at}"), kind.clone())))?;
        let files = |role: &str| -> Result<Vec<Option<DataFile>>> {
            let paths = column(format!("{role}_path"), DataType::Utf8)?;
            let bytes = column(format!("{role}_bytes"), DataType::Int64)?;
            let rows = column(format!("{role}_rows"), DataType::Int64)?;
            let number =
                |column: &ArrayRef, at| column.as_primitive::<Int64Type>().value(at) as u64;
            let file = |at| DataFile {
                path: paths.as_string::<i32>().value(at).to_owned(),
                bytes: number(&bytes, at),
                rows: number(&rows, at),
                stats: None,
            };
            Ok((0..paths.len()).step_by(2).map(|at| paths.is_valid(at).then(|| file(at))).collect())
        };
        let segments = files("file")?.into_iter().zip(files("tombstones")?).enumerate();
        Ok(segments
            .map(|(at, (file, tombstones))| Segment {
                first: keys.row(2 * at).owned(),
                last: keys.row(2 * at + 1).owned(),
                file,
                tombstones,
                superseded: false,
            })
            .collect())
    }

    pub fn write_index(&self, segments: &[Segment]) -> Result<RecordBatch> {
        let bounds = self.converter.convert_rows(
            segments.iter().flat_map(|segment| [segment.first.row(), segment.last.row()]),
        )?;
        let mut columns: Vec<(String, ArrayRef)> =
            bounds.into_iter().enumerate().map(|(at, key)| (format!("key_{at}"), key)).collect();
        let (files, tombstones): (Vec<_>, Vec<_>) = segments
            .iter()
            .map(|segment| (segment.file.as_ref(), segment.tombstones.as_ref()))
            .unzip();
        for (role, files) in [("file", files), ("tombstones", tombstones)] {
            let rows = || files.iter().flat_map(|file| [*file, None]);
            columns.push((
                format!("{role}_path"),
                Arc::new(rows().map(|file| Some(&file?.path)).collect::<StringArray>()),
            ));
            columns.push((
                format!("{role}_bytes"),
                Arc::new(rows().map(|file| Some(file?.bytes as i64)).collect::<Int64Array>()),
            ));
            columns.push((
                format!("{role}_rows"),
                Arc::new(rows().map(|file| Some(file?.rows as i64)).collect::<Int64Array>()),
            ));
        }
        Ok(RecordBatch::try_from_iter(columns)?)
    }
}

/// The segment that a key belongs in: the last that starts at or before it, else the first.
pub(super) fn owner(segments: &[Segment], key: Row) -> usize {
    segments.partition_point(|segment| segment.first.row() <= key).saturating_sub(1)
}

/// Where a segment from `first` to `last` would go, if it overlaps no other.
pub(super) fn vacancy(segments: &[Segment], first: Row, last: Row) -> Option<usize> {
    let at = segments.partition_point(|segment| segment.last.row() < first);
    segments.get(at).is_none_or(|next| last < next.first.row()).then_some(at)
}
