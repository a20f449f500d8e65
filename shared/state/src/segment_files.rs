//! The files that a silver table's index of segments names. It has two rows for each segment, and
//! the first of them has its files.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray};
use arrow::datatypes::{DataType, Int64Type};
use ticklake_context::{Context, Result};
use ticklake_core::model::table_id::TableId;
use ticklake_tables::{DataFile, StoredFile};

use crate::{columns, read_as};

/// The two kinds of file, as the names of their columns start.
pub const ROWS: &str = "file";
pub const TOMBSTONES: &str = "tombstones";

/// All of a table's files of one kind. For its rows this takes one request, where its Delta log
/// would take a dozen.
pub async fn fetch(
    cx: &Context,
    table: &TableId,
    index: &DataFile,
    kind: &str,
) -> Result<Vec<DataFile>> {
    let index = StoredFile::fetch(cx.store(), &cx.state_folder(table), index).await?;
    Ok(read(&index, kind)?.into_iter().flatten().collect())
}

/// The column of the index for the key's column at `number`.
pub fn key_column(number: usize) -> String {
    format!("key_{number}")
}

/// Each segment's file of one kind.
pub fn read(index: &StoredFile, kind: &str) -> Result<Vec<Option<DataFile>>> {
    let column = |suffix: &str, data_type| {
        read_as(index, &columns::field(&format!("{kind}_{suffix}"), data_type), None)
    };
    let paths = column("path", DataType::Utf8)?;
    let bytes = column("bytes", DataType::Int64)?;
    let rows = column("rows", DataType::Int64)?;
    let file = |at| DataFile {
        path: paths.as_string::<i32>().value(at).to_owned(),
        bytes: bytes.as_primitive::<Int64Type>().value(at) as u64,
        rows: rows.as_primitive::<Int64Type>().value(at) as u64,
        stats: None,
    };
    Ok((0..paths.len()).step_by(2).map(|at| paths.is_valid(at).then(|| file(at))).collect())
}

/// The reverse of [`read`].
pub fn columns<'a>(
    kind: &str,
    files: impl Iterator<Item = Option<&'a DataFile>>,
) -> [(String, ArrayRef); 3] {
    let files: Vec<_> = files.flat_map(|file| [file, None]).collect();
    let paths: StringArray = files.iter().map(|file| file.map(|file| &file.path)).collect();
    let bytes: Int64Array = files.iter().map(|file| file.map(|file| file.bytes as i64)).collect();
    let rows: Int64Array = files.iter().map(|file| file.map(|file| file.rows as i64)).collect();
    [
        (format!("{kind}_path"), Arc::new(paths)),
        (format!("{kind}_bytes"), Arc::new(bytes)),
        (format!("{kind}_rows"), Arc::new(rows)),
    ]
}
