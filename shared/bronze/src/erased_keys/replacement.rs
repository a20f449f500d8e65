//! The file into which a kept ZIP is written again, and how that takes the ZIP's place.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt, PutMode, PutPayload, UpdateVersion};
use tempfile::TempPath;
use ticklake_context::{Context, Result};
use ticklake_core::model::layout;

pub(super) struct Replacement {
    pub file: File,
    /// In a directory lake it is written inside the lake, so that it only has to be renamed.
    in_lake: Option<(TempPath, Syncer)>,
}

/// Has the disk write a file while it still grows, so that the last sync has little to wait for.
struct Syncer {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<io::Result<()>>,
}

impl Syncer {
    const EVERY: Duration = Duration::from_millis(100);

    fn start(file: File) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(Self::EVERY) == Err(RecvTimeoutError::Timeout) {
                file.sync_data()?;
            }
            Ok(())
        })?;
        Ok(Self { stop, thread })
    }

    /// The system tells of a failed write once, so a later sync would not.
    fn finish(self) -> io::Result<()> {
        drop(self.stop);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

pub(super) enum Replaced {
    Safely,
    /// A directory has no conditional write, so this one may have undone a later erasure's.
    Blindly,
    /// The ZIP has changed since it was read.
    Not,
}

impl Replacement {
    /// Where replacements are written, if the lake is a directory.
    pub fn folder(cx: &Context) -> Option<PathBuf> {
        cx.lake().local_path(&layout::uploads(&cx.scope))
    }

    pub fn begin(folder: Option<&std::path::Path>) -> Result<Self> {
        let Some(folder) = folder else {
            return Ok(Self { file: tempfile::tempfile()?, in_lake: None });
        };
        std::fs::create_dir_all(folder)?;
        // The store takes such a name for a half-written file's, which `maintain` and `erase` remove.
        let (file, name) = tempfile::Builder::new()
            .suffix("#0")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?
            .into_parts();
        let syncer = Syncer::start(file.try_clone()?)?;
        Ok(Self { file, in_lake: Some((name, syncer)) })
    }

    /// `read` is the ZIP at `key`, as it was when it was read.
    pub async fn store(self, cx: &Context, key: &Path, read: ObjectMeta) -> Result<Replaced> {
        let upload = layout::upload(&cx.scope, uuid::Uuid::new_v4());
        if let Some(((name, syncer), path)) = self.in_lake.zip(cx.lake().local_path(&upload)) {
            cx.pool.spawn(|| Ok(syncer.finish()?)).await?;
            name.persist(path).map_err(io::Error::from)?;
            cx.store().rename(&upload, key).await?;
            return Ok(Replaced::Blindly);
        }
        let content = PutPayload::from(mapped(&self.file)?);
        let read = UpdateVersion { e_tag: read.e_tag, version: read.version };
        match cx.store().put_opts(key, content.clone(), PutMode::Update(read).into()).await {
            Ok(_) => Ok(Replaced::Safely),
            Err(
                object_store::Error::Precondition { .. } | object_store::Error::NotFound { .. },
            ) => Ok(Replaced::Not),
            Err(object_store::Error::NotImplemented { .. }) => {
                cx.store().put(key, content).await?;
                Ok(Replaced::Blindly)
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// A conditional write takes its content whole. So it gets the file's pages, which need not stay in memory.
#[allow(unsafe_code)]
fn mapped(scratch: &File) -> Result<Bytes> {
    // SAFETY: the file has no name, so nothing else can change it.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(scratch) }?))
}
