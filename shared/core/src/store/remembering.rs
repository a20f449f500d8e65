//! The lake's store for one pass over a scope, which asks for nothing twice.
//!
//! Bronze writes a small file, and silver reads it a moment later. A trigger lists a stage's markers,
//! and so does the stage. So a pass remembers the small objects that never change, and its listings
//! of markers until it changes one. A marker that another process adds comes with its own message.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, RenameOptions, Result,
};

use crate::model::layout;

const OBJECT_BYTES: u64 = 256 << 10;
/// Past this, all is forgotten.
const ALL_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Remembering {
    store: Arc<dyn ObjectStore>,
    known: Arc<Mutex<Known>>,
}

#[derive(Debug, Default)]
struct Known {
    objects: HashMap<Path, Bytes>,
    bytes: usize,
    listings: HashMap<Path, Vec<ObjectMeta>>,
}

impl Remembering {
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self { store, known: Arc::default() }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn remember(&self, key: &Path, content: Bytes) {
        let mut known = self.known();
        if known.bytes > ALL_BYTES {
            *known = Known::default();
        }
        known.bytes += content.len();
        known.objects.insert(key.clone(), content);
    }

    fn forget(&self, key: &Path) {
        let mut known = self.known();
        known.objects.remove(key);
        known.listings.retain(|prefix, _| !key.prefix_matches(prefix));
    }
}

fn is_worth_remembering(key: &Path, bytes: u64) -> bool {
    bytes <= OBJECT_BYTES && layout::is_written_once(key)
}

fn answer(meta: ObjectMeta, range: Range<u64>, content: Bytes) -> GetResult {
    let payload = GetResultPayload::Stream(stream::iter([Ok(content)]).boxed());
    GetResult { payload, meta, range, attributes: Default::default() }
}

#[async_trait]
impl ObjectStore for Remembering {
    async fn put_opts(
        &self,
        key: &Path,
        content: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let written = self.store.put_opts(key, content.clone(), options).await;
        self.forget(key);
        if written.is_ok() && is_worth_remembering(key, content.content_length() as u64) {
            // Its parts may be slices of much larger buffers.
            self.remember(key, content.as_ref().concat().into());
        }
        written
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> Result<GetResult> {
        let known = self.known().objects.get(key).filter(|_| !options.head).cloned();
        if let Some(content) = known {
            let size = content.len() as u64;
            let range = options.range.as_ref().map_or(Ok(0..size), |range| range.as_range(size));
            if let Ok(range) = range {
                let part = content.slice(range.start as usize..range.end as usize);
                let location = key.clone();
                let meta = ObjectMeta {
                    location,
                    last_modified: Default::default(),
                    size,
                    e_tag: None,
                    version: None,
                };
                return Ok(answer(meta, range, part));
            }
        }
        let is_head = options.head;
        let object = self.store.get_opts(key, options).await?;
        let (meta, range) = (object.meta.clone(), object.range.clone());
        if is_head || range != (0..meta.size) || !is_worth_remembering(key, meta.size) {
            return Ok(object);
        }
        let content = object.bytes().await?;
        self.remember(key, content.clone());
        Ok(answer(meta, range, content))
    }

    async fn get_ranges(&self, key: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let known = self.known().objects.get(key).cloned();
        match known.filter(|content| ranges.iter().all(|range| range.end <= content.len() as u64)) {
            Some(content) => {
                let part =
                    |range: &Range<u64>| content.slice(range.start as usize..range.end as usize);
                Ok(ranges.iter().map(part).collect())
            }
            None => match ranges {
                // A reader asks so for the footer of a small file, and then for its columns.
                [whole] if whole.start == 0 && is_worth_remembering(key, whole.end) => {
                    Ok(vec![self.get_range(key, whole.clone()).await?])
                }
                _ => self.store.get_ranges(key, ranges).await,
            },
        }
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let Some(prefix) = prefix.filter(|prefix| prefix.prefix_matches(&layout::all_pending()))
        else {
            return self.store.list(prefix);
        };
        let this = self.clone();
        let prefix = prefix.clone();
        let listing = async move {
            let known = this.known().listings.get(&prefix).cloned();
            let markers = match known {
                Some(markers) => markers,
                None => this.store.list(Some(&prefix)).try_collect().await?,
            };
            this.known().listings.insert(prefix, markers.clone());
            Ok::<_, Error>(stream::iter(markers).map(Ok))
        };
        stream::once(listing).try_flatten().boxed()
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        self.store.delete_stream(keys.inspect_ok(move |key| this.forget(key)).boxed())
    }

    async fn put_multipart_opts(
        &self,
        key: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.store.put_multipart_opts(key, options).await
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.store.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.store.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.store.copy_opts(from, to, options).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.store.rename_opts(from, to, options).await
    }
}

impl fmt::Display for Remembering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(f)
    }
}
