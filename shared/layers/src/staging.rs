//! Data files written for a journal entry that is not claimed yet.

use std::sync::Arc;

use arrow::array::RecordBatch;
use chrono::{DateTime, Utc};
use futures::StreamExt;
use object_store::path::Path;
use ticklake_core::ports::Mailbox;
use ticklake_tables::{DataFile, EncodedFile, StoredFile};

use crate::engine::Context;
use crate::{Result, pool};

#[derive(Clone)]
pub(crate) struct Staging {
    pub cx: Context,
    pub started_at: DateTime<Utc>,
    entry: u64,
    written: Arc<Mailbox<Path>>,
}

impl Staging {
    pub fn new(cx: &Context, entry: u64) -> Self {
        Self { cx: cx.clone(), started_at: cx.services.clock.now(), entry, written: Arc::default() }
    }

    /// For work that may fail on its own; see [`Self::settle`].
    pub fn part(&self) -> Self {
        Self::new(&self.cx, self.entry)
    }

    /// Takes over the files of a part that succeeded, and removes those of one that did not.
    pub async fn settle<T>(&self, part: Self, result: Result<T>) -> Result<T> {
        match result {
            Ok(_) => self.written.add(part.written.take()),
            Err(_) => part.discard().await,
        }
        result
    }

    /// Only while no claim can name them. A file that stays behind is in no table, so a failure
    /// here costs storage and nothing else.
    pub async fn discard(&self) {
        let keys = futures::stream::iter(self.written.take().into_iter().map(Ok)).boxed();
        self.cx.store().delete_stream(keys).for_each(async |_| {}).await;
    }

    pub async fn copy(&self, from: &Path, file: &DataFile, to: &Path) -> Result<DataFile> {
        let copy = file.copy(self.cx.store(), from, to, self.entry).await?;
        self.written.add([copy.key(to)]);
        Ok(copy)
    }

    /// For a job in the [`pool`], as are the methods below.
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
