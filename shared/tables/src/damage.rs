//! Finds data files that were deleted, cut short or zeroed, without reading their rows.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStore;
use object_store::path::Path;

use crate::file::Format;
use crate::{DataFile, Error, Result};

const CHECKS_AT_ONCE: usize = 4;

/// How closely a file is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scrutiny {
    /// Its name and size, which costs one request for a whole folder.
    Listing,
    /// Its bytes too. A disk, unlike a bucket, can lose those and keep the size.
    Contents,
}

/// An [`Error::Damaged`] for the first of `files` that is not in `folder` as it was written.
pub async fn check_files(
    store: &dyn ObjectStore,
    folder: &Path,
    files: &[DataFile],
    scrutiny: Scrutiny,
) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let listed = store.list_with_delimiter(Some(folder)).await?.objects;
    let sizes: HashMap<_, _> = listed.into_iter().map(|one| (one.location, one.size)).collect();
    let sizes = &sizes;
    let check = |file: &DataFile| {
        let key = file.key(folder);
        let bytes = file.bytes;
        async move {
            let size = *sizes.get(&key).ok_or_else(|| Error::missing(&key))?;
            let is_whole = size == bytes
                && (scrutiny == Scrutiny::Listing || ends_as_written(store, &key, size).await?);
            if is_whole { Ok(()) } else { Err(Error::unreadable(&key)) }
        }
    };
    let checks: Vec<_> = files.iter().map(check).collect();
    futures::stream::iter(checks).buffered(CHECKS_AT_ONCE).try_collect().await
}

pub(crate) async fn ends_as_written(
    store: &dyn ObjectStore,
    key: &Path,
    size: u64,
) -> Result<bool> {
    let magic = Format::of(key.as_ref()).magic();
    let end = size.saturating_sub(magic.len() as u64)..size;
    // In a directory this is one trip to a blocking thread, where `get_range` would be two.
    match store.get_ranges(key, std::slice::from_ref(&end)).await {
        Err(object_store::Error::NotFound { .. }) => Ok(false),
        end => Ok(end? == [magic]),
    }
}
