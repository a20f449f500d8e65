//! The file into which a kept ZIP is written again, and how that takes the ZIP's place.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt, PutMode, PutPayload, UpdateVersion};
use tempfile::TempPath;
use ticklake_context::{Context, Result};
use ticklake_core::model::layout;

pub(super) struct Replacement {
    pub file: File,
    /// In a directory lake it is written inside the lake, so that it only has to be renamed.
    name: Option<TempPath>,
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
            return Ok(Self { file: tempfile::tempfile()?, name: None });
        };
        std::fs::create_dir_all(folder)?;
        // The store takes such a name for a half-written file's, which `maintain` and `erase` remove.
        let (file, name) = tempfile::Builder::new()
            .suffix("#0")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?
            .into_parts();
        Ok(Self { file, name: Some(name) })
    }

    /// `read` is the ZIP at `key`, as it was when it was read.
    pub async fn store(self, cx: &Context, key: &Path, read: ObjectMeta) -> Result<Replaced> {
        let upload = layout::upload(&cx.scope, uuid::Uuid::new_v4());
        if let Some((name, path)) = self.name.zip(cx.lake().local_path(&upload)) {
            name.persist(path).map_err(std::io::Error::from)?;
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
