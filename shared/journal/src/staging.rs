//! Data files written for a journal entry that is not claimed yet.

use std::sync::Arc;

use arrow::array::RecordBatch;
use chrono::{DateTime, Utc};
use futures::StreamExt;
use object_store::path::Path;
use ticklake_context::{Context, Result, pool};
use ticklake_core::ports::Mailbox;
use ticklake_tables::{DataFile, EncodedFile, StoredFile};

#[derive(Clone)]
pub struct Staging {
    pub cx: Context,
    /// The id that the entry will have.
    pub id: uuid::Uuid,
    pub started_at: DateTime<Utc>,
    entry: u64,
    /// Shared with the clones that jobs hold.
    written: Arc<Mailbox<Path>>,
}

impl Staging {
    pub fn new(cx: &Context, entry: u64) -> Self {
        Self {
            cx: cx.clone(),
            id: uuid::Uuid::new_v4(),
            started_at: cx.now(),
            entry,
            written: Arc::default(),
        }
    }

    /// The number that the entry will have.
    pub fn entry(&self) -> u64 {
        self.entry
    }

    /// Takes over files that another machine has staged for this entry.
    pub fn adopt<'f>(&self, folder: &Path, files: impl IntoIterator<Item = &'f DataFile>) {
        self.written.add(files.into_iter().map(|file| file.key(folder)));
    }

    /// For one tick or one table, whose failure must leave the others' files alone. It ends in
    /// [`Self::keep_or_discard`].
    pub fn child(&self) -> Self {
        Self::new(&self.cx, self.entry)
    }

    /// Takes over the files of a child whose work succeeded, and deletes those of one that failed.
    pub async fn keep_or_discard<T>(&self, child: Self, result: Result<T>) -> Result<T> {
        if result.is_ok() {
            self.written.add(child.written.take());
        }
        child.discard_on_error(result).await
    }

    pub async fn discard_on_error<T>(&self, result: Result<T>) -> Result<T> {
        if result.is_err() {
            self.discard().await;
        }
        result
    }

    /// Deletes the files. Only while no claim can name them. A file that stays behind is in no table, so a failure
    /// here costs storage and nothing else.
    pub async fn discard(&self) {
        let keys = futures::stream::iter(self.written.take().into_iter().map(Ok)).boxed();
        self.cx.store().delete_stream(keys).for_each(async |_| {}).await;
    }

    /// Stages a copy, made within the store, of a file of the folder `from`.
    pub async fn copy(&self, from: &Path, file: &DataFile, to: &Path) -> Result<DataFile> {
        let copy = file.copy(self.cx.store(), from, to, self.entry).await?;
        self.written.add([copy.key(to)]);
        Ok(copy)
    }

    /// Blocks, and so is for a job in the [`pool`], as are the methods below.
    pub fn put(&self, folder: &Path, file: EncodedFile) -> Result<DataFile> {
        let file = pool::wait(file.store(self.cx.store(), folder, self.entry))?;
        self.written.add([file.key(folder)]);
        Ok(file)
    }

    pub fn put_batch(&self, folder: &Path, batch: &RecordBatch) -> Result<DataFile> {
        self.put(folder, EncodedFile::from_batch(batch)?)
    }

    pub fn fetch(&self, folder: &Path, file: &DataFile) -> Result<StoredFile> {
        Ok(pool::wait(StoredFile::fetch(self.cx.store(), folder, file))?)
    }
}
