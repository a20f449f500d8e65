//! Reads and writes the columns of ticklake's own data files.

use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray, new_null_array};
use arrow::compute::filter;
use arrow::datatypes::FieldRef;
use object_store::path::Path;
use ticklake_context::{Error, Result};
use ticklake_journal::Staging;
use ticklake_tables::{DataFile, EncodedFile, Encoder, StoredFile};
use ticklake_values::{Reading, convert};

use crate::columns;

/// An encoder that suits the column. Row hashes never repeat, so theirs tries no dictionary.
pub fn encoder(field: &FieldRef) -> Encoder {
    if field.name() == columns::ROW_HASH { Encoder::random(field) } else { Encoder::new(field) }
}

/// A column of a table's file as the table has it now: the file may be older than the column, or
/// than a field of its struct.
pub fn read_as(
    file: &StoredFile,
    field: &FieldRef,
    rows: Option<&[Range<usize>]>,
) -> Result<ArrayRef> {
    let Some(stored) = file.column(field.name(), rows)? else {
        let count = rows.map_or(file.rows(), |rows| rows.iter().map(Range::len).sum());
        return Ok(new_null_array(field.data_type(), count));
    };
    let converted = convert(&stored, field.data_type(), Reading::EXACT)?;
    if converted.lost.is_empty() {
        Ok(converted.array)
    } else {
        Err(Error::Data(format!(
            "a stored file's column {} does not have its table's type",
            field.name()
        )))
    }
}

/// Stages the rows of `file` that are `kept`, with the columns as that file has them. `None` where
/// no row is kept.
pub fn keep_rows(
    staging: &Staging,
    folder: &Path,
    file: &StoredFile,
    kept: &BooleanArray,
) -> Result<Option<DataFile>> {
    if kept.true_count() == 0 {
        return Ok(None);
    }
    let mut chunks = Vec::new();
    for field in file.schema().fields() {
        let mut encoder = encoder(field);
        encoder.write(&filter(&read_as(file, field, None)?, kept)?)?;
        chunks.push(encoder.finish()?);
    }
    staging.put(folder, EncodedFile::assemble(chunks)?).map(Some)
}
