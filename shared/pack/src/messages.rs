//! Wording that several kinds of input share.

use std::path::Path;

pub(crate) fn unreadable(path: &Path, error: std::io::Error) -> String {
    format!("{} cannot be read ({error}): check its path and permissions", path.display())
}
