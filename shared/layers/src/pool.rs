//! Runs decoding and encoding on threads of its own, a few jobs at a time, so that every core is
//! busy, memory stays bounded, and a library's panic on a damaged file is only an error.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Once, OnceLock};

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};

use crate::engine::Context;
use crate::{Error, Result};

const STACK_BYTES: usize = 8 << 20;

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// The same few threads take every job, so that each reuses the memory of the one before.
pub(crate) struct Pool {
    size: usize,
    threads: OnceLock<rayon::ThreadPool>,
}

impl Pool {
    /// There are more threads than cores, since a job also waits for the store.
    pub fn new(cores: usize, remote: bool) -> Self {
        Self { size: if remote { 2 * cores + 1 } else { cores + 1 }, threads: OnceLock::new() }
    }

    fn threads(&self) -> Result<&rayon::ThreadPool> {
        if let Some(threads) = self.threads.get() {
            return Ok(threads);
        }
        let threads = rayon::ThreadPoolBuilder::new()
            .num_threads(self.size)
            .stack_size(STACK_BYTES)
            .build()
            .map_err(std::io::Error::other)?;
        Ok(self.threads.get_or_init(|| threads))
    }
}

pub(crate) async fn spawn<T: Send + 'static>(
    cx: &Context,
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let runtime = tokio::runtime::Handle::current();
    let (result, answer) = tokio::sync::oneshot::channel();
    cx.pool.threads()?.spawn_fifo(move || {
        let _entered = runtime.enter();
        if !result.is_closed() {
            // Nobody is waiting only if the stage was abandoned.
            let _ = result.send(guarded(job));
        }
    });
    answer.await.map_err(std::io::Error::other)?
}

/// Lets a job wait for the store.
pub(crate) fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(future)
}

/// The results of `job` for each item, as they come.
pub(crate) fn stream<I: Send + 'static, T: Send + 'static>(
    cx: &Context,
    items: impl Stream<Item = Result<I>> + Send + 'static,
    job: impl Fn(I) -> Result<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let job = std::sync::Arc::new(job);
    let shared = cx.clone();
    let started = items.map_ok(move |item| {
        let job = job.clone();
        let cx = shared.clone();
        async move { spawn(&cx, move || job(item)).await }
    });
    started.try_buffer_unordered(cx.pool.size).boxed()
}

/// The results of `job` for each item, in the items' order. Jobs that have begun are waited for
/// even after an error, so that what they stage is known, and the earliest item's error is returned.
pub(crate) async fn map<I: Send + 'static, T: Send + 'static>(
    cx: &Context,
    items: Vec<I>,
    job: impl Fn(I) -> Result<T> + Send + Sync + 'static,
) -> Result<Vec<T>> {
    let failed = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let order = std::sync::atomic::Ordering::Relaxed;
    let seen = failed.clone();
    let items = futures::stream::iter(
        items.into_iter().enumerate().take_while(move |_| !seen.load(order)).map(Ok),
    );
    let numbered = stream(cx, items, move |(at, item)| {
        Ok((at, guarded(|| job(item)).inspect_err(|_| failed.store(true, order))))
    });
    let mut results: Vec<_> = numbered.try_collect().await?;
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

pub fn guarded<T>(job: impl FnOnce() -> Result<T>) -> Result<T> {
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !GUARDED.get() {
                print(panic);
            }
        }));
    });
    let outer = GUARDED.replace(true);
    let result = catch_unwind(AssertUnwindSafe(job));
    GUARDED.set(outer);
    result.unwrap_or_else(|panic| {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or_else(|| panic.downcast_ref::<&str>().copied());
        Err(Error::Data(format!(
            "the data could not be processed ({})",
            text.unwrap_or("no detail")
        )))
    })
}
