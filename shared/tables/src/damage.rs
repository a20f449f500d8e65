//! Finds data files that were deleted, cut short or zeroed, without reading their rows.

use std::collections::HashMap;

use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::file::Format;
use crate::{DataFile, Error, Result};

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
    for file in files {
        let key = file.key(folder);
        let size = *sizes.get(&key).ok_or_else(|| Error::missing(&key))?;
        if size != file.bytes
            || (scrutiny == Scrutiny::Contents && !ends_as_written(store, &key, size).await?)
        {
            return Err(Error::unreadable(&key));
        }
    }
    Ok(())
}

pub(crate) async fn ends_as_written(
    store: &dyn ObjectStore,
    key: &Path,
    size: u64,
) -> Result<bool> {
    let magic = Format::of(key.as_ref()).magic();
    match store.get_range(key, size.saturating_sub(magic.len() as u64)..size).await {
        Err(object_store::Error::NotFound { .. }) => Ok(false),
        end => Ok(end? == magic),
    }
}
