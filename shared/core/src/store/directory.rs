//! What a lake in a directory leaves that its store neither lists nor deletes: empty folders, and
//! the half-written files of killed processes. In a bucket these functions do nothing.

use std::io;
use std::time::Duration;

use object_store::path::Path;
use walkdir::{DirEntry, WalkDir};

use crate::{Lake, Result, Scope};

/// A live writer touches its file more often than this.
const QUIET: Duration = Duration::from_secs(2);

/// Fails on a disk that could not take even a small tick.
pub async fn check_room(lake: &Lake) -> Result<()> {
    let Some(root) = lake.local_path(&Path::default()) else { return Ok(()) };
    let write = || io::Write::write_all(&mut tempfile::tempfile_in(root)?, &[1; 64 << 10]);
    Ok(tokio::task::spawn_blocking(write).await.map_err(io::Error::other)??)
}

pub(crate) fn remove_folder(lake: &Lake, folder: &Path) -> Result<()> {
    Ok(lake.local_path(folder).map_or(Ok(()), |path| unless_gone(std::fs::remove_dir_all(path)))?)
}

/// Leaves a folder that is not empty as it is.
pub fn remove_empty_folder(lake: &Lake, folder: &Path) {
    if let Some(path) = lake.local_path(folder) {
        let _ = std::fs::remove_dir(path);
    }
}

/// Removes a scope's half-written files that nothing has written to for `age`.
pub fn remove_partial_files(lake: &Lake, scope: &Scope, age: Duration) -> Result<()> {
    let Some(folder) = lake.local_path(&Path::from(scope.to_string())) else { return Ok(()) };
    let mut partial = Vec::new();
    for entry in WalkDir::new(folder) {
        let noted = entry.map_err(io::Error::from).map(|entry| {
            if !entry.file_type().is_dir() && is_partial(&entry.file_name().to_string_lossy()) {
                partial.push(entry);
            }
        });
        // A live worker renames and deletes files under the walk.
        unless_gone(noted)?;
    }
    if age < QUIET && !partial.is_empty() {
        // Only time tells a live writer's file from that of one which was killed a moment ago.
        std::thread::sleep(QUIET);
    }
    for entry in partial {
        unless_gone(remove_if_idle(&entry, age.max(QUIET)))?;
    }
    Ok(())
}

/// object_store writes to `<name>#<number>`, and renames that.
fn is_partial(name: &str) -> bool {
    name.rsplit_once('#').is_some_and(|(_, number)| number.parse::<u32>().is_ok())
}

fn remove_if_idle(entry: &DirEntry, age: Duration) -> io::Result<()> {
    if entry.metadata()?.modified()?.elapsed().is_ok_and(|idle| idle >= age) {
        std::fs::remove_file(entry.path())
    } else {
        Ok(())
    }
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
