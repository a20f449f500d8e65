//! A store that reads a lake as it stood at one moment, and keeps all writes to itself.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult,
    Result,
};

#[derive(Clone)]
pub(super) struct Overlay {
    pub lake: Arc<dyn ObjectStore>,
    pub scratch: Arc<dyn ObjectStore>,
    /// Whether a key of the lake's was written after that moment.
    pub is_later: Arc<dyn Fn(&Path) -> bool + Send + Sync>,
    /// The keys that were written or deleted here, for which the lake is no longer asked.
    pub own_keys: Arc<Mutex<HashSet<Path>>>,
}

impl Overlay {
    fn own_keys(&self) -> MutexGuard<'_, HashSet<Path>> {
        self.own_keys.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn shows_through(&self, key: &Path) -> bool {
        !(self.is_later)(key) && !self.own_keys().contains(key)
    }

    fn store_of(&self, key: &Path) -> &dyn ObjectStore {
        if self.shows_through(key) { self.lake.as_ref() } else { self.scratch.as_ref() }
    }

    fn merge(&self, of_lake: Vec<ObjectMeta>, of_scratch: Vec<ObjectMeta>) -> Vec<ObjectMeta> {
        let shown = of_lake.into_iter().filter(|object| self.shows_through(&object.location));
        let by_key = shown.chain(of_scratch).map(|object| (object.location.clone(), object));
        BTreeMap::from_iter(by_key).into_values().collect()
    }
}

#[async_trait]
impl ObjectStore for Overlay {
    async fn put_opts(
        &self,
        key: &Path,
        content: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        if options.mode == PutMode::Create && self.shows_through(key) {
            match self.lake.head(key).await {
                Err(Error::NotFound { .. }) => {}
                Err(error) => return Err(error),
                Ok(_) => {
                    return Err(Error::AlreadyExists {
                        path: key.to_string(),
                        source: "in the lake".into(),
                    });
                }
            }
        }
        let written = self.scratch.put_opts(key, content, options).await?;
        self.own_keys().insert(key.clone());
        Ok(written)
    }

    async fn put_multipart_opts(
        &self,
        key: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.own_keys().insert(key.clone());
        self.scratch.put_multipart_opts(key, options).await
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> Result<GetResult> {
        self.store_of(key).get_opts(key, options).await
    }

    /// The stages copy only data files, to names that nobody has.
    async fn copy_opts(&self, from: &Path, to: &Path, _: CopyOptions) -> Result<()> {
        let content = self.get(from).await?.bytes().await?;
        self.put(to, content.into()).await.map(drop)
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let overlay = self.clone();
        let delete = move |key: Path| {
            overlay.own_keys().insert(key.clone());
            let scratch = overlay.scratch.clone();
            async move {
                match scratch.delete(&key).await {
                    Ok(()) | Err(Error::NotFound { .. }) => Ok(key),
                    Err(error) => Err(error),
                }
            }
        };
        keys.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let overlay = self.clone();
        let of_lake = self.lake.list(prefix).try_collect();
        let of_scratch = self.scratch.list(prefix).try_collect();
        let listing = async move {
            let objects = overlay.merge(of_lake.await?, of_scratch.await?);
            Ok::<_, Error>(futures::stream::iter(objects).map(Ok))
        };
        futures::stream::once(listing).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let of_lake = self.lake.list_with_delimiter(prefix).await?;
        let of_scratch = self.scratch.list_with_delimiter(prefix).await?;
        let folders = of_lake.common_prefixes.into_iter().chain(of_scratch.common_prefixes);
        Ok(ListResult {
            common_prefixes: BTreeSet::from_iter(folders).into_iter().collect(),
            objects: self.merge(of_lake.objects, of_scratch.objects),
        })
    }
}

impl fmt::Display for Overlay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a preview of {}", self.lake)
    }
}

impl fmt::Debug for Overlay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
