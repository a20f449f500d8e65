//! What `extract`, `land` and `init --source` have in common.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use ticklake_core::control::outbox::Timeouts;
use ticklake_core::control::status::{Status, StatusReader, TickStatus};
use ticklake_core::{Lake, Scope, Stage, TickId};
use ticklake_definition::Definition;
use ticklake_engine::Chain;
use ticklake_sources::postgres::Address;

use crate::failure::{Failure, Result};
use crate::{afterwards, signals, status};

impl From<ticklake_sources::Error> for Failure {
    fn from(error: ticklake_sources::Error) -> Self {
        use ticklake_sources::Error;
        match error {
            Error::Usage(reason) => Self::Usage(reason),
            Error::Refused(reason) => Self::Refused(reason),
            Error::Unavailable(reason) => Self::Retry(reason),
            Error::Lake(error) => error.into(),
        }
    }
}

pub fn address(url: &str) -> Result<Address> {
    Ok(Address::parse(url, |name| std::env::var(name).ok())?)
}

/// The current definition and its version. `remedy` is for a lake that has none.
pub async fn deployed(lake: &Lake, scope: &Scope, remedy: &str) -> Result<(Definition, u64)> {
    match ticklake_definition::current_version(lake, &scope.pipeline).await? {
        0 => Err(Failure::Refused(format!(
            "pipeline {} has no definition: {remedy}",
            scope.pipeline
        ))),
        version => Ok((ticklake_definition::load(lake, scope, version).await?, version)),
    }
}

/// Drops `work` on Ctrl-C or SIGTERM, and its scratch files with it.
pub async fn until_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        Ok(()) = signals::stop_requested() => Err(Failure::Stopped),
        done = work => done,
    }
}

/// Finishes all that is pending, and says how `ticks` ended.
pub async fn finish(
    chain: &Chain,
    scope: &Scope,
    ticks: Vec<TickId>,
) -> Result<BTreeMap<TickId, TickStatus>> {
    let pass = chain.pass(scope);
    let drain = async { Ok(chain.drain_in(&pass, Stage::Gold).await?) };
    if let Err(failure) = until_stopped(drain).await {
        chain.clear_own_markers(scope).await?;
        return Err(failure);
    }
    if let Some(silver) = pass.won(Stage::Silver) {
        status::note_quarantined(ticklake_inspect::overview(&pass).await?, silver.number);
    }
    let reader = StatusReader::read(&chain.services.lake, scope).await?;
    let statuses = futures::stream::iter(&ticks).map(|tick| reader.tick(tick)).buffered(32);
    let statuses: Vec<_> = statuses.try_collect().await?;
    afterwards::follow_up(&chain.engine, &pass, Timeouts::BRIEF).await;
    Ok(statuses.into_iter().flatten().map(|status| (status.tick_id.clone(), status)).collect())
}

pub fn ended_badly(status: Status) -> bool {
    matches!(status, Status::Rejected | Status::Failed)
}
