//! A lake in the temporary folder. It holds customers' rows, so it is private to the user, goes when
//! it is dropped, and after a kill goes with the next one that is made.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;

use ticklake_core::Lake;

use crate::failure::Result;

const PREFIX: &str = "ticklake-dry-run-";
const LOCK: &str = "in-use";

pub struct Scratch {
    pub lake: Lake,
    _folder: tempfile::TempDir,
    _lock: File,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        remove_abandoned();
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir()?;
        // It gets its name only once it is locked, so nobody takes a new folder for an abandoned one.
        let lock = tempfile::NamedTempFile::new_in(&folder)?;
        lock.as_file().lock()?;
        let lock = lock.persist(folder.path().join(LOCK)).map_err(|failed| failed.error)?;
        let store = object_store::local::LocalFileSystem::new_with_prefix(&folder);
        let lake = Lake::new(std::sync::Arc::new(store.map_err(ticklake_core::Error::from)?));
        Ok(Self { lake, _folder: folder, _lock: lock })
    }
}

fn remove_abandoned() {
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let is_free =
            || File::open(entry.path().join(LOCK)).is_ok_and(|file| file.try_lock().is_ok());
        if entry.file_name().to_string_lossy().starts_with(PREFIX) && is_free() {
            // Another dry run may be removing it too.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
