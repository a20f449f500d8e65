//! A folder for files that hold rows. It is private to the user and goes when it is dropped, or,
//! after a kill, when the next one is made beside it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const PREFIX: &str = ".ticklake-scratch-";
const LOCK: &str = "lock";

#[derive(Debug)]
pub struct Scratch {
    folder: tempfile::TempDir,
    /// The system releases it when the process dies.
    _lock: File,
}

impl Scratch {
    /// In the temporary folder.
    pub fn new() -> io::Result<Self> {
        Self::under(&std::env::temp_dir())
    }

    pub fn under(parent: &Path) -> io::Result<Self> {
        remove_abandoned(parent);
        let private = Permissions::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
        // Locked before it has its name, so that a new folder never looks abandoned.
        let lock = tempfile::NamedTempFile::new_in(&folder)?;
        lock.as_file().lock()?;
        Ok(Self { _lock: lock.persist(folder.path().join(LOCK))?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }
}

/// Failures are expected: a folder may be another user's, or another process may be removing it.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_free =
            || File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok());
        if entry.file_name().to_string_lossy().starts_with(PREFIX) && is_free() {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
