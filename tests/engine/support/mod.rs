pub mod faults;
pub mod logbook;
pub mod model;
pub mod operator;
pub mod oracle;
mod tick;
mod traces;
mod world;

pub use tick::{Tick, batch, id, longs, parquet, texts};
pub use traces::traces;
pub use world::{World, rows};

/// The seeds to try: `SEED` alone where it is set, else the first `SCHEDULES`, else `usual` many.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    number("SEED").map_or(0..number("SCHEDULES").unwrap_or(usual), |seed| seed..seed + 1)
}

/// Runs `case` for each seed, a few at a time, and names the seeds that fail.
pub async fn for_each_seed<F: Future<Output = ()> + 'static>(usual: u64, case: fn(u64) -> F) {
    use futures::StreamExt;
    let run =
        |seed| async move { unless_it_panics(move || case(seed)).await.is_none().then_some(seed) };
    let results = futures::stream::iter(seeds(usual)).map(run).buffer_unordered(4);
    // At once, since a soak takes long.
    let failures =
        results.filter_map(std::future::ready).inspect(|seed| eprintln!("seed {seed} failed"));
    let failed: Vec<_> = failures.take(5).collect().await;
    assert!(failed.is_empty(), "failed seeds: {failed:?}; run one again with SEED=<seed>");
}

/// Runs a case on a thread of its own, so that its panic is a `None`.
pub async fn unless_it_panics<T: Send + 'static, F: Future<Output = T>>(
    case: impl FnOnce() -> F + Send + 'static,
) -> Option<T> {
    tokio::task::spawn_blocking(|| tokio::runtime::Handle::current().block_on(case())).await.ok()
}
