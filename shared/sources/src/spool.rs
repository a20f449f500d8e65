//! The folder in which an extract's ticks wait until a server has accepted them.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::local::LocalFileSystem;
use ticklake_core::model::layout;
use ticklake_core::{Lake, Scope, Scratch, TickId};

use crate::extract::Packed;
use crate::{Error, Result};

const RECEIPT: &str = ".accepted";

/// One scope's part of it, which this process has to itself.
#[derive(Debug)]
pub struct Spool {
    root: PathBuf,
    folder: PathBuf,
    _lock: File,
}

impl Spool {
    pub fn open(root: &Path, scope: &Scope) -> Result<Self> {
        let folder = root.join(scope.to_string());
        let shown = folder.display();
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let lock = made.and_then(|()| File::create(folder.join("lock")));
        let lock = lock.map_err(|error| {
            Error::Usage(format!(
                "{shown} cannot be written ({error}): give --spool a writable folder"
            ))
        })?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { root: root.to_owned(), folder, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Error::Unavailable(format!(
                "another extract is using {shown}: run this one when it has ended"
            ))),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Where the ledger is kept.
    pub fn records(&self) -> Result<Lake> {
        let store =
            LocalFileSystem::new_with_prefix(&self.root).map_err(ticklake_core::Error::from)?;
        Ok(Lake::new(Arc::new(store)))
    }

    /// On the spool's own disk, so that [`Self::keep`] only renames.
    pub fn scratch(&self) -> Result<Scratch> {
        Ok(Scratch::under(&self.folder)?)
    }

    /// The last tick goes first, so that a kill cannot leave a full tick to be sent without its deltas.
    pub fn keep(&self, ticks: &[Packed]) -> Result<()> {
        for Packed { tick, path } in ticks.iter().rev() {
            File::open(path)?.sync_all()?;
            fs::rename(path, self.folder.join(layout::zip_name(tick)))?;
        }
        Ok(())
    }

    /// Leaves an empty receipt in place of a tick that the server has accepted.
    pub fn release(&self, Packed { tick, path }: &Packed) -> Result<()> {
        File::create(self.receipt(tick))?;
        Ok(fs::remove_file(path)?)
    }

    pub fn was_accepted(&self, tick: &TickId) -> bool {
        self.receipt(tick).exists()
    }

    pub fn drop_receipts_except(&self, needed: &BTreeSet<TickId>) -> Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let tick = name.to_str().and_then(|name| name.strip_suffix(RECEIPT)?.parse().ok());
            if tick.is_some_and(|tick: TickId| !needed.contains(&tick)) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    fn receipt(&self, tick: &TickId) -> PathBuf {
        self.folder.join(format!("{tick}{RECEIPT}"))
    }

    /// In order.
    pub fn unsent(&self) -> Result<Vec<Packed>> {
        let mut ticks = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let tick = entry.file_name().to_str().and_then(TickId::from_file_name);
            ticks.extend(tick.map(|tick| Packed { tick, path: entry.path() }));
        }
        ticks.sort_by(|a, b| a.tick.cmp(&b.tick));
        Ok(ticks)
    }
}
