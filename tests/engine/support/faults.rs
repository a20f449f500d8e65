//! A store, queue and launcher that misbehave as one process sees them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};

use async_trait::async_trait;
use chrono::{DateTime, TimeDelta, Utc};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::*;
use ticklake_core::Lake;
use ticklake_core::model::message::Message;
use ticklake_core::ports::{Clock, Launcher, Mailbox, Queue, Services, SystemClock, Task};
use tokio::sync::watch;

use super::World;

/// What happens at one call of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call fails and has no effect.
    FailBefore,
    /// The call lands, and its answer is lost.
    FailAfter,
    /// Neither this call nor any later one lands.
    Die,
    /// This call and all later ones wait until the process is resumed.
    Stall,
}

/// Takes a safeguard away, to show that the checks would notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// Delta commits lose their `txn`, so no check of it can succeed.
    NoTxn,
    /// A journal entry overwrites the one that is there.
    UnconditionalClaim,
}

#[derive(Debug, Default)]
pub struct Process {
    fault: Option<(usize, Fault)>,
    sabotage: Option<Sabotage>,
    /// It dies on reading a key that contains this.
    poison: Option<String>,
    pub calls: AtomicUsize,
    /// The objects that it has read whole.
    pub fetched: Mailbox<Path>,
    /// Those of which it has read a range, once for each request.
    pub sampled: Mailbox<Path>,
    pub dead: AtomicBool,
    pub stalled: watch::Sender<bool>,
}

impl Process {
    /// `fault` strikes at the call of that number, from 0.
    pub fn new(fault: Option<(usize, Fault)>, sabotage: Option<Sabotage>) -> Arc<Self> {
        Arc::new(Self { fault, sabotage, ..Self::default() })
    }

    pub fn dying_on(poison: String) -> Arc<Self> {
        Arc::new(Self { poison: Some(poison), ..Self::default() })
    }

    /// `world` as this process sees it.
    pub fn view(self: &Arc<Self>, world: &World) -> World {
        let store = Arc::new(Faulty { process: self.clone(), inner: world.lake().store().clone() });
        let queue = Arc::new(Faulty { process: self.clone(), inner: world.queue.clone() });
        World {
            services: Services {
                lake: Lake::new(store),
                queue,
                clock: world.services.clock.clone(),
            },
            ..world.clone()
        }
    }

    pub fn launcher(self: &Arc<Self>, tasks: &Arc<Mailbox<Task>>) -> Arc<dyn Launcher> {
        Arc::new(Faulty { process: self.clone(), inner: tasks.clone() })
    }

    async fn call<T, E: From<Error>>(
        &self,
        effect: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let number = self.calls.fetch_add(1, SeqCst);
        let fault = self.fault.filter(|(at, _)| *at == number).map(|(_, fault)| fault);
        self.dead.fetch_or(fault == Some(Fault::Die), SeqCst);
        if fault == Some(Fault::Stall) {
            self.stalled.send_replace(true);
        }
        self.stalled.subscribe().wait_for(|stalled| !stalled).await.unwrap();
        let injected =
            || Error::Generic { store: "faulty", source: "an injected fault".into() }.into();
        if fault == Some(Fault::FailBefore) || self.dead.load(SeqCst) {
            return Err(injected());
        }
        let result = effect.await;
        if fault == Some(Fault::FailAfter) { Err(injected()) } else { result }
    }
}

#[derive(Debug)]
struct Faulty<T> {
    process: Arc<Process>,
    inner: T,
}

impl<T> fmt::Display for Faulty<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("faulty")
    }
}

#[async_trait]
impl Queue for Faulty<Arc<Mailbox<Message>>> {
    async fn publish(&self, messages: &[Message]) -> ticklake_core::Result<()> {
        self.process.call(self.inner.publish(messages)).await
    }
}

#[async_trait]
impl Launcher for Faulty<Arc<Mailbox<Task>>> {
    async fn launch(&self, task: &Task) -> ticklake_core::Result<()> {
        self.process.call(self.inner.launch(task)).await
    }
}

#[async_trait]
impl ObjectStore for Faulty<Arc<dyn ObjectStore>> {
    async fn put_opts(
        &self,
        key: &Path,
        mut payload: PutPayload,
        mut options: PutOptions,
    ) -> Result<PutResult> {
        match self.process.sabotage {
            Some(Sabotage::NoTxn)
                if key.as_ref().contains("_delta_log") && key.extension() == Some("json") =>
            {
                let commit = String::from_utf8(bytes::Bytes::from(payload).into()).unwrap();
                payload = commit
                    .lines()
                    .filter(|line| !line.starts_with(r#"{"txn""#))
                    .collect::<Vec<_>>()
                    .join("\n")
                    .into();
            }
            Some(Sabotage::UnconditionalClaim) if key.as_ref().contains("control/journal") => {
                options.mode = PutMode::Overwrite
            }
            _ => {}
        }
        self.process.call(self.inner.put_opts(key, payload, options)).await
    }

    async fn put_multipart_opts(
        &self,
        key: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.process.call(self.inner.put_multipart_opts(key, options)).await
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> Result<GetResult> {
        self.process.dead.fetch_or(
            self.process.poison.as_ref().is_some_and(|poison| key.as_ref().contains(poison)),
            SeqCst,
        );
        self.process.fetched.add((!options.head && options.range.is_none()).then(|| key.clone()));
        self.process.sampled.add(options.range.is_some().then(|| key.clone()));
        self.process.call(self.inner.get_opts(key, options)).await
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let process = self.process.clone();
        let inner = self.inner.clone();
        let delete = move |key: Path| {
            let process = process.clone();
            let inner = inner.clone();
            async move { process.call(inner.delete(&key)).await.map(|()| key) }
        };
        keys.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let process = self.process.clone();
        let inner = self.inner.clone();
        let prefix = prefix.cloned();
        let listing = async move {
            let objects = process
                .call(async { inner.list(prefix.as_ref()).try_collect::<Vec<_>>().await })
                .await?;
            // A directory promises no order, so nothing may count on one.
            Ok::<_, Error>(futures::stream::iter(objects.into_iter().rev().map(Ok)))
        };
        futures::stream::once(listing).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.process.call(self.inner.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.process.call(self.inner.copy_opts(from, to, options)).await
    }
}

/// The real time, plus what the test has skipped.
#[derive(Debug, Default)]
pub struct SkippingClock(AtomicI64);

impl SkippingClock {
    pub fn skip(&self, time: TimeDelta) {
        self.0.fetch_add(time.num_seconds(), SeqCst);
    }
}

impl Clock for SkippingClock {
    fn now(&self) -> DateTime<Utc> {
        SystemClock.now() + TimeDelta::seconds(self.0.load(SeqCst))
    }
}
