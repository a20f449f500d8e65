//! Takes rows out of bronze files, for the two commands that may: `erase` and `rebuild --from zips`.

use arrow::array::BooleanArray;
use arrow::compute::filter;
use object_store::path::Path;
use ticklake_tables::{DataFile, EncodedFile, StoredFile};

use crate::staging::Staging;
use crate::{Result, compact};

/// Stages the rows of `file` that are `kept`, with the columns as that file has them.
pub(crate) fn only(
    staging: &Staging,
    folder: &Path,
    file: &StoredFile,
    kept: &BooleanArray,
) -> Result<Option<DataFile>> {
    if kept.true_count() == 0 {
        return Ok(None);
    }
    let chunks = file.schema().fields().iter().map(|field| {
        let mut encoder = compact::encoder(field);
        encoder.write(&filter(&compact::read_as(file, field, None)?, kept)?)?;
        Ok(encoder.finish()?)
    });
    staging.put(folder, EncodedFile::assemble(chunks.collect::<Result<_>>()?)?).map(Some)
}
