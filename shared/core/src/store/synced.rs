//! A directory in which a write is on disk once it returns, as it is in a bucket.
//!
//! Everything else follows from that. A tick's ZIP and record are written before its 202, and data
//! files before the entry that commits them, so a power cut leaves what a killed process would.
//!
//! Each write takes three steps: the bytes are synced under a temporary name, the file gets its own
//! name, and its folder is synced. So no name ever stands for bytes that are not on disk.

use std::collections::HashSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path as LocalPath, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions,
    Result,
};

/// Makes a file, or the names in a folder, durable. A test gives its own, to see the order.
pub type SyncFile = dyn Fn(&File, &LocalPath) -> io::Result<()> + Send + Sync;

#[derive(Debug)]
pub struct SyncedDirectory {
    files: LocalFileSystem,
    disk: Arc<Disk>,
}

struct Disk {
    root: PathBuf,
    sync: Box<SyncFile>,
    /// The folders whose own names this process knows to be on disk.
    durable_folders: Mutex<HashSet<PathBuf>>,
}

impl SyncedDirectory {
    pub fn new(root: impl AsRef<LocalPath>) -> Result<Self> {
        Self::with_sync(root, Box::new(|file, _| file.sync_all()))
    }

    pub fn with_sync(root: impl AsRef<LocalPath>, sync: Box<SyncFile>) -> Result<Self> {
        let files = LocalFileSystem::new_with_prefix(&root)?;
        let root = fs::canonicalize(&root).map_err(|error| failure(root.as_ref(), error))?;
        Ok(Self { files, disk: Arc::new(Disk { root, sync, durable_folders: Mutex::default() }) })
    }

    async fn on_disk(
        &self,
        key: &Path,
        work: impl FnOnce(&Disk, &LocalPath) -> io::Result<()> + Send + 'static,
    ) -> Result<()> {
        let path = self.files.path_to_filesystem(key)?;
        let disk = self.disk.clone();
        let job = move || work(&disk, &path).map_err(|error| failure(&path, error));
        tokio::task::spawn_blocking(job).await?
    }

    /// `name` gives the file at `from` the name `to`.
    async fn name_again(
        &self,
        from: &Path,
        to: &Path,
        name: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        self.on_disk(from, Disk::sync_path).await?;
        let named = name.await;
        // What is there already may be another writer's, who has yet to sync it.
        if matches!(named, Ok(()) | Err(Error::AlreadyExists { .. })) {
            self.on_disk(to, Disk::sync_file_and_name).await?;
        }
        named
    }
}

impl Disk {
    fn write(&self, path: &LocalPath, content: &PutPayload, replaces: bool) -> io::Result<()> {
        if !replaces && path.exists() {
            self.sync_file_and_name(path)?;
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let (mut file, temporary) = self.create_beside(path)?;
        let mut write_and_name = || {
            content.iter().try_for_each(|part| file.write_all(part))?;
            (self.sync)(&file, &temporary)?;
            if replaces { fs::rename(&temporary, path) } else { fs::hard_link(&temporary, path) }
        };
        let named = write_and_name();
        if !replaces || named.is_err() {
            // One that stays is listed by nobody, and `maintain` removes it.
            let _ = fs::remove_file(&temporary);
        }
        if path.exists() {
            self.sync_name(path)?;
        }
        named
    }

    /// Under `<name>#<number>`, which the store does not list.
    fn create_beside(&self, path: &LocalPath) -> io::Result<(File, PathBuf)> {
        let mut temporary = path.as_os_str().to_owned();
        temporary.push(format!("#{}", uuid::Uuid::new_v4().as_fields().0));
        let file = File::create_new(&temporary).or_else(|error| {
            let folder = path.parent().filter(|_| error.kind() == io::ErrorKind::NotFound);
            fs::create_dir_all(folder.ok_or(error)?)?;
            self.durable_folders.lock().unwrap_or_else(PoisonError::into_inner).clear();
            File::create_new(&temporary)
        })?;
        Ok((file, temporary.into()))
    }

    fn sync_path(&self, path: &LocalPath) -> io::Result<()> {
        (self.sync)(&File::open(path)?, path)
    }

    fn sync_file_and_name(&self, path: &LocalPath) -> io::Result<()> {
        self.sync_path(path)?;
        self.sync_name(path)
    }

    /// A name is kept in its folder, whose name is kept in the folder above, and so on.
    fn sync_name(&self, path: &LocalPath) -> io::Result<()> {
        let Some(folder) = path.parent() else { return Ok(()) };
        self.sync_path(folder)?;
        let durable = || self.durable_folders.lock().unwrap_or_else(PoisonError::into_inner);
        if folder != self.root && !durable().contains(folder) {
            self.sync_name(folder)?;
            durable().insert(folder.to_owned());
        }
        Ok(())
    }
}

fn failure(path: &LocalPath, error: io::Error) -> Error {
    let path = path.display().to_string();
    match error.kind() {
        io::ErrorKind::AlreadyExists => Error::AlreadyExists { path, source: error.into() },
        io::ErrorKind::NotFound => Error::NotFound { path, source: error.into() },
        kind => {
            let source = io::Error::new(kind, format!("{path}: {error}")).into();
            Error::Generic { store: "directory", source }
        }
    }
}

#[async_trait]
impl ObjectStore for SyncedDirectory {
    async fn put_opts(
        &self,
        key: &Path,
        content: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let replaces = match options.mode {
            PutMode::Overwrite => true,
            PutMode::Create => false,
            PutMode::Update(_) => return self.files.put_opts(key, content, options).await,
        };
        self.on_disk(key, move |disk, path| disk.write(path, &content, replaces)).await?;
        Ok(PutResult { e_tag: None, version: None })
    }

    /// What is uploaded in parts is a draft, and is synced when it is copied or renamed into place.
    async fn put_multipart_opts(
        &self,
        key: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.files.put_multipart_opts(key, options).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.name_again(from, to, self.files.copy_opts(from, to, options)).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.name_again(from, to, self.files.rename_opts(from, to, options)).await
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> Result<GetResult> {
        self.files.get_opts(key, options).await
    }

    /// The default would also read all that lies between the ranges.
    async fn get_ranges(&self, key: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.files.get_ranges(key, ranges).await
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.files.delete_stream(keys)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.files.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }
}

impl fmt::Debug for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.fmt(f)
    }
}

impl fmt::Display for SyncedDirectory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.files.fmt(f)
    }
}
