//! A file that a command writes for `-o`. A reader sees the old file or the whole new one.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::failure::{Failure, Result};

pub struct OutputFile {
    path: PathBuf,
    /// `None` for a device or a pipe, which is written in place.
    draft: Option<NamedTempFile>,
}

impl OutputFile {
    /// Also returns the handle to write through.
    pub fn create(path: &Path) -> Result<(Self, File)> {
        let open = || {
            if path.metadata().is_ok_and(|found| !found.is_file()) {
                return Ok((None, File::create(path)?));
            }
            let folder =
                path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
            fs::create_dir_all(folder)?;
            // Unlike a temporary file's own, these permissions follow the umask.
            let draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
            let handle = draft.as_file().try_clone()?;
            Ok((Some(draft), handle))
        };
        let (draft, handle) = open().map_err(|error| unwritable(path, &error))?;
        Ok((Self { path: path.to_owned(), draft }, handle))
    }

    pub fn finish(self) -> Result<()> {
        let Some(draft) = self.draft else { return Ok(()) };
        draft.persist(&self.path).map(drop).map_err(|failed| unwritable(&self.path, &failed.error))
    }
}

pub fn unwritable(path: &Path, error: &io::Error) -> Failure {
    Failure::Refused(format!(
        "{} could not be written ({error}): choose another -o",
        path.display()
    ))
}
