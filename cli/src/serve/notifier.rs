//! Tells the webhooks of each org's health, beside the work and never in its way.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use ticklake_core::ports::Mailbox;
use ticklake_core::{Lake, Scope};
use ticklake_engine::Engine;
use tokio::time::Instant;

const PAUSE: Duration = Duration::from_secs(1);
/// A table goes stale without any turn.
const SWEEP_EVERY: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// `turned` hears of each org that has had a turn.
pub async fn notify_for_ever(lake: &Lake, engine: &Engine, turned: &Mailbox<Scope>) -> Infallible {
    let mut next_sweep = Instant::now();
    loop {
        let mut waiting = 0;
        for scope in BTreeSet::from_iter(turned.take()) {
            let cx = engine.context(&scope);
            if let Ok(version) = cx.current_definition_version().await {
                waiting += ticklake_notify::notify_and_log(&cx, version).await.waiting;
            }
            if waiting > 0 {
                // Each of the others would wait for the same receiver. The sweep takes many at a time.
                break;
            }
        }
        if next_sweep <= Instant::now() {
            match ticklake_notify::notify_all(lake, |scope| engine.context(scope)).await {
                Ok(notified) => waiting = notified.waiting,
                Err(error) => tracing::error!(%error, "the orgs' health could not be read"),
            }
            next_sweep = Instant::now() + SWEEP_EVERY;
        }
        if waiting > 0 {
            next_sweep = next_sweep.min(Instant::now() + RETRY_AFTER);
        }
        tokio::time::sleep(PAUSE).await;
    }
}
