//! A temporary folder for rows, which does not outlast the next export even if its process is killed.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::TempDir;

const PREFIX: &str = "ticklake-export-";
const LOCK: &str = "lock";

pub(super) struct Scratch {
    folder: TempDir,
    /// The system releases it when the process dies.
    _lock: File,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        remove_abandoned();
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix(PREFIX).tempdir()?;
        // Locked before it has its name, so that nobody finds it free.
        let lock = tempfile::NamedTempFile::new_in(&folder)?;
        lock.as_file().lock()?;
        Ok(Self { _lock: lock.persist(folder.path().join(LOCK))?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Another user's cannot be opened or removed, which is as it should be.
fn remove_abandoned() {
    for found in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let is_free =
            || File::open(found.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok());
        if found.file_name().to_string_lossy().starts_with(PREFIX) && is_free() {
            let _ = fs::remove_dir_all(found.path());
        }
    }
}
