//! Small requests to the store, side by side.

use futures::{StreamExt, TryStreamExt};

use crate::error::Result;

const REQUESTS_AT_ONCE: usize = 32;

/// Awaits the requests a few at a time, and returns their results in the requests' order.
pub fn concurrently<T, F>(requests: impl Iterator<Item = F>) -> impl Future<Output = Result<Vec<T>>>
where
    F: Future<Output = Result<T>>,
{
    // Collected first, since the compiler cannot prove a lazy iterator of futures to be `Send`.
    let requests: Vec<F> = requests.collect();
    futures::stream::iter(requests).buffered(REQUESTS_AT_ONCE).try_collect()
}
