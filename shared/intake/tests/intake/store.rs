//! An in-memory store that counts what is asked of it and fails on demand.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;

#[derive(Debug, Default)]
pub struct Probe {
    pub requests: AtomicUsize,
    pub begun: AtomicUsize,
    pub parts: AtomicUsize,
    pub largest_part: AtomicUsize,
    pub aborted: AtomicUsize,
    /// Requests fail where their key holds this text. `part` fails the parts of an upload.
    failing: Mutex<Option<&'static str>>,
}

impl Probe {
    pub fn fail(&self, text: Option<&'static str>) {
        *self.failing.lock().unwrap() = text;
    }

    fn request(&self, key: &str) -> Result<()> {
        self.requests.fetch_add(1, SeqCst);
        match *self.failing.lock().unwrap() {
            Some(text) if key.contains(text) => {
                Err(Error::Generic { store: "private-bucket", source: "down".into() })
            }
            _ => Ok(()),
        }
    }
}

#[derive(Debug, Default)]
pub struct Probed {
    pub inner: InMemory,
    pub probe: Arc<Probe>,
}

impl fmt::Display for Probed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("probed")
    }
}

#[async_trait]
impl ObjectStore for Probed {
    async fn put_opts(&self, key: &Path, data: PutPayload, how: PutOptions) -> Result<PutResult> {
        self.probe.request(key.as_ref())?;
        self.inner.put_opts(key, copy(&data), how).await
    }

    async fn put_multipart_opts(
        &self,
        key: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.probe.request(key.as_ref())?;
        self.probe.begun.fetch_add(1, SeqCst);
        let inner = self.inner.put_multipart_opts(key, how).await?;
        Ok(Box::new(ProbedUpload { inner, probe: self.probe.clone() }))
    }

    async fn get_opts(&self, key: &Path, how: GetOptions) -> Result<GetResult> {
        self.probe.request(key.as_ref())?;
        self.inner.get_opts(key, how).await
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.probe.requests.fetch_add(1, SeqCst);
        self.inner.delete_stream(keys)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.probe.requests.fetch_add(1, SeqCst);
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.probe.requests.fetch_add(1, SeqCst);
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Result<()> {
        self.probe.request(to.as_ref())?;
        self.inner.copy_opts(from, to, how).await
    }
}

/// Like a real store, and unlike `InMemory`, this one keeps none of its caller's buffers.
fn copy(data: &PutPayload) -> PutPayload {
    data.as_ref().concat().into()
}

#[derive(Debug)]
struct ProbedUpload {
    inner: Box<dyn MultipartUpload>,
    probe: Arc<Probe>,
}

#[async_trait]
impl MultipartUpload for ProbedUpload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.probe.parts.fetch_add(1, SeqCst);
        self.probe.largest_part.fetch_max(data.content_length(), SeqCst);
        match self.probe.request("part") {
            Ok(()) => self.inner.put_part(copy(&data)),
            Err(error) => Box::pin(async { Err(error) }),
        }
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.inner.complete().await
    }

    async fn abort(&mut self) -> Result<()> {
        self.probe.aborted.fetch_add(1, SeqCst);
        self.inner.abort().await
    }
}
