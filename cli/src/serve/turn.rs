//! One org's turn on a server: the process that does its pending work.

use std::io::Read;

use ticklake_aws::telemetry;
use ticklake_core::Stage;
use tokio::sync::oneshot;

use super::WITHDRAWAL_TIME;
use crate::failure::{Failure, Result};
use crate::options::{self, Options};
use crate::signals;

/// Only `serve` starts this, with a pipe as its input.
#[derive(Debug, clap::Args)]
pub struct Turn;

impl Turn {
    pub async fn run(self, options: &Options) -> Result<()> {
        telemetry::init();
        let outcome = work(options).await;
        if let Err(error) = &outcome {
            let (org, pipeline) = (&options.org, &options.pipeline);
            tracing::error!(%org, %pipeline, %error, "turn unfinished");
        }
        outcome.map_err(Failure::logged)
    }
}

async fn work(options: &Options) -> Result<()> {
    let scope = options.scope();
    let chain = options::chain(options.open_lake()?, options.settings()?)?;
    let drained = tokio::select! {
        biased;
        Ok(()) = signals::stop_requested() => None,
        _ = server_gone()? => None,
        drained = chain.drain(&scope, Stage::Gold) => Some(drained),
    };
    if let Some(Ok(mut ticks)) = drained {
        ticks.sort();
        ticks.dedup();
        for tick in ticks {
            tracing::info!(org = %scope.org, pipeline = %scope.pipeline, %tick, "tick dealt with");
        }
        return Ok(());
    }
    // Neither a stop nor an outage is the fault of the ticks that were being loaded.
    let withdrawn = chain.clear_own_markers(&scope).await;
    Ok(drained.transpose().and(withdrawn)?)
}

/// The pipe closes when the server stops, however it does. Work that does not give way is cut off.
fn server_gone() -> Result<oneshot::Receiver<()>> {
    let (gone, receiver) = oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        let _ = std::io::stdin().read(&mut [0]);
        let _ = gone.send(());
        std::thread::sleep(WITHDRAWAL_TIME);
        std::process::exit(75);
    })?;
    Ok(receiver)
}
