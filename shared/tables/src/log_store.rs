//! The lake's store as delta-rs needs it for one table's log.
//!
//! delta-rs counts on sorted listings, which a directory does not give, and reads each log file
//! several times over. Log files never change, so each is fetched once.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, Result,
};

use crate::listing::COMMIT;

#[derive(Debug)]
pub(crate) struct LogFiles {
    lake: Arc<dyn ObjectStore>,
    fetched: Mutex<HashMap<Path, (ObjectMeta, Bytes)>>,
}

impl LogFiles {
    pub fn new(lake: Arc<dyn ObjectStore>) -> Self {
        Self { lake, fetched: Mutex::default() }
    }

    fn fetched(&self) -> std::sync::MutexGuard<'_, HashMap<Path, (ObjectMeta, Bytes)>> {
        self.fetched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn whole(&self, key: &Path) -> Result<(ObjectMeta, Bytes)> {
        if let Some(file) = self.fetched().get(key) {
            return Ok(file.clone());
        }
        let object = self.lake.get(key).await?;
        let file = (object.meta.clone(), object.bytes().await?);
        // delta-rs would take an empty commit for one that changes nothing.
        if key.extension() == Some(COMMIT) && !is_whole_commit(&file.1) {
            return Err(Error::Generic {
                store: "Delta log",
                source: "a commit is damaged".into(),
            });
        }
        self.fetched().insert(key.clone(), file.clone());
        Ok(file)
    }
}

impl fmt::Display for LogFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lake.fmt(f)
    }
}

fn sorted(
    listing: BoxStream<'static, Result<ObjectMeta>>,
) -> BoxStream<'static, Result<ObjectMeta>> {
    let all = async move {
        let mut objects: Vec<_> = listing.try_collect().await?;
        objects.sort_by(|a, b| a.location.cmp(&b.location));
        Ok::<_, Error>(stream::iter(objects.into_iter().map(Ok)))
    };
    stream::once(all).try_flatten().boxed()
}

#[async_trait]
impl ObjectStore for LogFiles {
    async fn get_opts(&self, key: &Path, options: GetOptions) -> Result<GetResult> {
        let is_numbered =
            key.filename().is_some_and(|name| name.starts_with(|c: char| c.is_ascii_digit()));
        if options.head || !is_numbered {
            return self.lake.get_opts(key, options).await;
        }
        let (meta, bytes) = self.whole(key).await?;
        let range = options.range.map_or(Ok(0..meta.size), |range| range.as_range(meta.size));
        let range =
            range.map_err(|error| Error::Generic { store: "Delta log", source: error.into() })?;
        let part = bytes.slice(range.start as usize..range.end as usize);
        let payload = GetResultPayload::Stream(stream::iter([Ok(part)]).boxed());
        Ok(GetResult { payload, meta, range, attributes: Default::default() })
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        sorted(self.lake.list(prefix))
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        sorted(self.lake.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.lake.list_with_delimiter(prefix).await
    }

    async fn put_opts(
        &self,
        key: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.fetched().remove(key);
        self.lake.put_opts(key, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        key: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.lake.put_multipart_opts(key, options).await
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.lake.delete_stream(keys)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.lake.copy_opts(from, to, options).await
    }
}

/// False for what a power cut leaves of a commit: nothing, zeros, or its first part.
pub(crate) fn is_whole_commit(content: &[u8]) -> bool {
    content.trim_ascii_end().ends_with(b"}") && !content.contains(&0)
}
