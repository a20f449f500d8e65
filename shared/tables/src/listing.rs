//! What the names of a Delta log's files say: which versions can still be read.

use std::collections::BTreeSet;

use object_store::ObjectMeta;
use object_store::path::Path;

/// The folder of a table's log.
pub const LOG_FOLDER: &str = "_delta_log";

/// What follows the version in the name of a commit, and of a checkpoint.
pub(crate) const COMMIT: &str = "json";
pub(crate) const CHECKPOINT: &str = "checkpoint.parquet";

#[derive(Clone, Debug, Default)]
pub struct LogListing {
    commits: BTreeSet<u64>,
    checkpoints: BTreeSet<u64>,
    files: Vec<(u64, ObjectMeta)>,
}

impl LogListing {
    /// Takes note of an object that lies directly in the log's folder.
    pub fn add(&mut self, object: ObjectMeta) {
        let name = object.location.filename().and_then(|name| name.split_once('.'));
        let Some((Ok(version), kind)) = name.map(|(number, kind)| (number.parse(), kind)) else {
            return;
        };
        match kind {
            COMMIT => drop(self.commits.insert(version)),
            CHECKPOINT => drop(self.checkpoints.insert(version)),
            _ => {}
        }
        self.files.push((version, object));
    }

    pub fn newest(&self) -> Option<u64> {
        self.commits.last().copied()
    }

    /// The version from which every later one can be read. A commit before a gap does not count:
    /// a stalled worker may write one again after it was removed.
    pub fn oldest(&self) -> Option<u64> {
        let unbroken = (0..=self.newest()?).rev().take_while(|at| self.commits.contains(at));
        match unbroken.last()? {
            0 => Some(0),
            first => self.checkpoints.range(first..).next().copied(),
        }
    }

    pub fn has_checkpoint(&self, version: u64) -> bool {
        self.checkpoints.contains(&version)
    }

    /// The one that a reader of `version` starts from.
    pub(crate) fn checkpoint_for(&self, version: u64) -> Option<u64> {
        self.checkpoints.range(..=version).next_back().copied()
    }

    pub(crate) fn find(&self, key: &Path) -> Option<&ObjectMeta> {
        self.files.iter().map(|(_, object)| object).find(|object| object.location == *key)
    }

    /// The files that a checkpoint at `version` makes needless, oldest first.
    pub fn before(&self, version: u64) -> Vec<ObjectMeta> {
        let mut files = Vec::from_iter(self.files.iter().filter(|(at, _)| *at < version));
        files.sort_by_key(|(at, _)| *at);
        files.into_iter().map(|(_, object)| object.clone()).collect()
    }
}
