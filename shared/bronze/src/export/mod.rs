//! The DuckDB export: bronze's latest rows as one zipped database, for transformers that read
//! `BRONZE_DB_KEY`.
//!
//! It is part of finishing a bronze entry, ahead of the outcomes and messages, so an entry whose
//! export is missing is finished again by the next worker. What is known to stop an export is
//! looked for before the claim, which leaves the ticks waiting and nothing half done.

mod build;
mod publish;

use ticklake_context::{Context, DuckDb, Error, Result};
use ticklake_core::control::status::Stall;
use ticklake_core::model::layout;
use ticklake_core::store::journal::Done;
use ticklake_core::{Scratch, Stage};
use ticklake_journal::Entry;
use ticklake_state::BronzeState;

use self::publish::Stamp;

const STALL_PREFIX: &str = "the DuckDB export cannot be written";

/// Fails if the export of the entry after `head` could not be written.
pub(crate) async fn check_possible(cx: &Context, head: u64) -> Result<()> {
    let Some(duckdb) = &cx.settings.duckdb else { return Ok(()) };
    leave_to_a_task(cx)?;
    let checks = async {
        publish::inspect(cx, head).await?;
        duckdb.check().await
    };
    match checks.await {
        Err(Error::Data(reason)) => Err(record_stall(cx, &reason).await),
        other => other,
    }
}

/// Brings the export up to a committed entry, and says whether messages are to name it.
pub(crate) async fn update(cx: &Context, entry: &Entry<BronzeState>, done: &Done) -> Result<bool> {
    let Some(duckdb) = &cx.settings.duckdb else { return Ok(false) };
    if !entry.state.wakes_silver {
        return Ok(entry.progress.exports);
    }
    if entry.progress.exports {
        let reason = match Box::pin(write(cx, duckdb, entry, done)).await {
            Err(Error::Data(reason)) => reason,
            // The other tables go on. Silver reports the damage, and no frozen export is served.
            Err(Error::Damaged(_)) => {
                return publish::remove(cx, entry.number).await.map(|()| false);
            }
            other => return other.map(|()| true),
        };
        // The entry is claimed, so turning the export off is the one way round it.
        if cx.current_definition().await?.duckdb_export {
            return Err(record_stall(cx, &reason).await);
        }
    }
    // Nobody is to read frozen rows. The first release left such an export in place, and that one
    // must not outlive rows that were erased or undone.
    if entry.state.ends_export
        || !entry.state.undone.is_empty()
        || entry.state.tables.values().any(|table| table.rewritten_in == entry.number)
    {
        leave_to_a_task(cx)?;
        publish::remove(cx, entry.number).await?;
    }
    Ok(false)
}

async fn write(
    cx: &Context,
    duckdb: &DuckDb,
    entry: &Entry<BronzeState>,
    done: &Done,
) -> Result<()> {
    leave_to_a_task(cx)?;
    let stamp = Stamp { entry: entry.number, claimed_micros: entry.claimed_at.timestamp_micros() };
    if publish::inspect(cx, entry.number).await?.is_as_new_as(stamp) {
        return Ok(());
    }
    let scratch = Scratch::new()?;
    let database = build::database(cx, duckdb, entry, done, scratch.path()).await?;
    let zip = cx.pool.spawn(move || publish::zip(&database, stamp)).await?;
    publish::replace(cx, &zip, stamp).await?;
    if stall_owner(cx).await? == StallOwner::Export {
        cx.lake().delete(&layout::stall(&cx.scope, Stage::Bronze)).await?;
    }
    Ok(())
}

/// An export is as large as all of bronze, however small the tick, and a function has no DuckDB.
fn leave_to_a_task(cx: &Context) -> Result<()> {
    cx.check_size(u64::MAX)
}

/// Makes the waiting ticks show as `failed` with the reason, until a run gets past it.
async fn record_stall(cx: &Context, reason: &str) -> Error {
    let reason = format!(
        "{STALL_PREFIX}: {reason}. Or turn duckdb_export off and deploy. The ticks are kept, and the next run loads them"
    );
    let note = async {
        if stall_owner(cx).await? != StallOwner::Watchdog {
            let stall = Stall { at: cx.now(), reason: reason.clone() };
            cx.lake().put(&layout::stall(&cx.scope, Stage::Bronze), &stall).await?;
        }
        Ok(())
    };
    note.await.err().unwrap_or(Error::Data(reason))
}

/// Who wrote the note that bronze is stalled. The watchdog counts its wakes by its own, so that one
/// is left alone.
#[derive(PartialEq)]
enum StallOwner {
    Nobody,
    Export,
    Watchdog,
}

async fn stall_owner(cx: &Context) -> Result<StallOwner> {
    Ok(match cx.lake().get::<Stall>(&layout::stall(&cx.scope, Stage::Bronze)).await? {
        None => StallOwner::Nobody,
        Some(stall) if stall.reason.starts_with(STALL_PREFIX) => StallOwner::Export,
        Some(_) => StallOwner::Watchdog,
    })
}
