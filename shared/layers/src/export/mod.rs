//! The DuckDB export: bronze's latest rows as one zipped database, for transformers that read
//! `BRONZE_DB_KEY`.
//!
//! It is part of finishing a bronze entry, ahead of the outcomes and messages, so an entry whose
//! export is missing is finished again by the next worker. What is known to stop an export is
//! looked for before the claim, which leaves the ticks waiting and nothing half done.

mod build;
mod duckdb;
mod publish;

use ticklake_core::journal::Done;
use ticklake_core::status::Stall;
use ticklake_core::{Scratch, Stage, layout};

pub use self::duckdb::DuckDb;
use self::publish::Stamp;

use crate::bronze::BronzeBody;
use crate::engine::Context;
use crate::journal::Entry;
use crate::{Error, Result};

const STUCK: &str = "the DuckDB export cannot be written";

/// Fails if the export of the entry after `head` could not be written.
pub(crate) async fn prepare(cx: &Context, head: u64) -> Result<()> {
    let Some(duckdb) = &cx.settings.duckdb else { return Ok(()) };
    leave_to_a_task(cx)?;
    let checks = async {
        publish::inspect(cx, head).await?;
        duckdb.check().await
    };
    match checks.await {
        Err(Error::Data(reason)) => Err(stuck(cx, &reason).await),
        other => other,
    }
}

/// Brings the export up to a committed entry, and says whether messages are to name it.
pub(crate) async fn follow(cx: &Context, entry: &Entry<BronzeBody>, done: &Done) -> Result<bool> {
    let Some(duckdb) = &cx.settings.duckdb else { return Ok(false) };
    if !entry.body.wakes_silver {
        return Ok(entry.progress.exports);
    }
    if entry.progress.exports {
        let reason = match Box::pin(write(cx, duckdb, entry, done)).await {
            Err(Error::Data(reason)) => reason,
            other => return other.map(|()| true),
        };
        // The entry is claimed, so turning the export off is the one way round it.
        if cx.definition(cx.current_definition().await?).await?.duckdb_export {
            return Err(stuck(cx, &reason).await);
        }
    }
    // An export that was turned off must not outlive rows that were erased.
    if entry.body.tables.values().any(|table| table.rewritten_in == entry.number) {
        leave_to_a_task(cx)?;
        publish::remove(cx, entry.number).await?;
    }
    Ok(false)
}

async fn write(
    cx: &Context,
    duckdb: &DuckDb,
    entry: &Entry<BronzeBody>,
    done: &Done,
) -> Result<()> {
    leave_to_a_task(cx)?;
    let stamp = Stamp { entry: entry.number, claimed_micros: entry.claimed_at.timestamp_micros() };
    if publish::inspect(cx, entry.number).await?.makes_needless(stamp) {
        return Ok(());
    }
    let scratch = Scratch::new()?;
    let database = build::database(cx, duckdb, entry, done, scratch.path()).await?;
    let zip = crate::pool::spawn(cx, move || publish::zip(&database, stamp)).await?;
    publish::replace(cx, &zip, stamp).await?;
    if own_stall(cx).await? == Some(true) {
        cx.lake().delete(&layout::stall(&cx.scope, Stage::Bronze)).await?;
    }
    Ok(())
}

/// An export is as large as all of bronze, however small the tick, and a function has no DuckDB.
fn leave_to_a_task(cx: &Context) -> Result<()> {
    cx.check_size(u64::MAX)
}

/// Makes the waiting ticks show as `failed` with the reason, until a run gets past it.
async fn stuck(cx: &Context, reason: &str) -> Error {
    let reason = format!(
        "{STUCK}: {reason}. Or turn duckdb_export off and deploy. The ticks are kept, and the next run loads them"
    );
    let note = async {
        if own_stall(cx).await? != Some(false) {
            let stall = Stall { at: cx.services.clock.now(), reason: reason.clone() };
            cx.lake().put(&layout::stall(&cx.scope, Stage::Bronze), &stall).await?;
        }
        Ok(())
    };
    note.await.err().unwrap_or(Error::Data(reason))
}

/// Whether bronze's stall, if it has one, is the export's. The watchdog counts its wakes by its own.
async fn own_stall(cx: &Context) -> Result<Option<bool>> {
    let stall: Option<Stall> = cx.lake().get(&layout::stall(&cx.scope, Stage::Bronze)).await?;
    Ok(stall.map(|stall| stall.reason.starts_with(STUCK)))
}
