//! An in-memory store that can fail a chosen call, before or after it lands. It yields before each
//! call, so that futures joined on one thread interleave.

use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// The calls that succeed first.
    pub after: usize,
    pub lands: bool,
}

#[derive(Debug, Default)]
pub struct FaultyStore {
    inner: Arc<InMemory>,
    fault: Arc<Mutex<Option<Fault>>>,
    pub ignores_conditions: AtomicBool,
    pub bytes_read: AtomicU64,
}

impl FaultyStore {
    pub fn arm(&self, fault: Fault) {
        *self.fault.lock().unwrap() = Some(fault);
    }

    /// Whether the fault was reached. Either way it is disarmed.
    pub fn fired(&self) -> bool {
        self.fault.lock().unwrap().take().is_none()
    }
}

async fn call<T>(fault: &Mutex<Option<Fault>>, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::task::yield_now().await;
    let due = {
        let mut fault = fault.lock().unwrap();
        let due = fault.take_if(|fault| fault.after == 0);
        fault.iter_mut().for_each(|fault| fault.after -= 1);
        due
    };
    let Some(due) = due else { return work.await };
    if due.lands {
        let _ = work.await;
    }
    Err(Error::Generic { store: "faulty", source: "injected".into() })
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("faulty")
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(
        &self,
        key: &Path,
        payload: PutPayload,
        mut options: PutOptions,
    ) -> Result<PutResult> {
        if self.ignores_conditions.load(SeqCst) {
            options.mode = PutMode::Overwrite;
        }
        call(&self.fault, self.inner.put_opts(key, payload, options)).await
    }

    async fn put_multipart_opts(
        &self,
        key: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        call(&self.fault, self.inner.put_multipart_opts(key, options)).await
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> Result<GetResult> {
        let head = options.head;
        let found = call(&self.fault, self.inner.get_opts(key, options)).await?;
        self.bytes_read
            .fetch_add(if head { 0 } else { found.range.end - found.range.start }, SeqCst);
        Ok(found)
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let inner = self.inner.clone();
        let fault = self.fault.clone();
        let delete = move |key: Result<Path>| {
            let inner = inner.clone();
            let fault = fault.clone();
            async move {
                let key = key?;
                call(&fault, inner.delete(&key)).await.map(|()| key)
            }
        };
        keys.then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        call(&self.fault, self.inner.copy_opts(from, to, options)).await
    }
}
