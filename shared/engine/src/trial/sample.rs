//! Chooses the ticks of a trial, and puts them among the waiting in the scratch lake.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt, WriteMultipart};
use ticklake_context::{Context, Result, concurrently};
use ticklake_core::model::layout;
use ticklake_core::model::table_id::Layer;
use ticklake_core::model::tick::{Arrival, Envelope, Retry, TickRecord};
use ticklake_core::store::journal::newest_done;
use ticklake_core::store::pending::{self, Marker};
use ticklake_core::ticks::admission::Upload;
use ticklake_core::ticks::attempts::{LatestAttempt, all_ticks};
use ticklake_core::{Lake, Scope, Stage, TickId};
use ticklake_journal::JournalHead;
use ticklake_state::BronzeState;

/// Returns the ticks that were copied, and those whose ZIPs are gone.
pub(super) async fn copy(
    cx: &Context,
    recent: usize,
    scratch: &Lake,
    sides: &[Scope],
) -> Result<(Vec<TickId>, Vec<TickId>)> {
    let mut copied = Vec::new();
    let mut expired = Vec::new();
    for record in choose(cx, recent).await? {
        let Arrival::Admitted(envelope) = &record.arrival else { continue };
        let zip_name = layout::zip_name(&record.tick);
        let keys = Vec::from_iter(sides.iter().map(|side| layout::incoming(side, &zip_name)));
        let Some(zip) = download(cx.lake(), &record.zip_key(&cx.scope), scratch, &keys[0]).await?
        else {
            expired.push(record.tick);
            continue;
        };
        for key in &keys[1..] {
            scratch.store().copy(&keys[0], key).await?;
        }
        // An erasure may have rewritten the ZIP. One that cannot be read is for bronze to reject.
        let digest = match Upload::Stored(zip).inspect(scratch).await {
            Ok(zip) => zip.archive.digest(),
            Err(ticklake_core::Error::Refused(_)) => envelope.digest.clone(),
            Err(error) => return Err(error.into()),
        };
        let arrival = Arrival::Admitted(Envelope { digest, ..envelope.clone() });
        let forced = record.retry.forced;
        let retry = Retry { number: forced.into(), forced, corrected: false };
        let record = TickRecord { zip_name, arrival, retry, ..record };
        for side in sides {
            enqueue(scratch, side, &record).await?;
        }
        copied.push(record.tick);
    }
    Ok((copied, expired))
}

/// Gives each of the `sides` the reference org's silver as it stands.
pub(super) async fn copy_reference(
    source: &Context,
    scratch: &Lake,
    sides: &[Scope],
) -> Result<()> {
    let done = newest_done(source.lake(), &source.scope, Stage::Silver).await?;
    let folder = layout::layer(&source.scope, Layer::Silver);
    let objects = source.lake().list(&folder).await?;
    for side in sides {
        let scope = Scope { org: source.scope.org.clone(), pipeline: side.pipeline.clone() };
        scratch.put(&layout::journal_hint(&scope, Stage::Silver), &done).await?;
        let target = layout::layer(&scope, Layer::Silver);
        for ObjectMeta { location, .. } in &objects {
            let within = location.prefix_match(&folder).into_iter().flatten();
            let key = Path::from_iter(target.parts().chain(within));
            download(source.lake(), location, scratch, &key).await?;
        }
    }
    Ok(())
}

/// Recent deltas alone would leave out the tables that seldom change, and every join with them.
async fn choose(cx: &Context, recent: usize) -> Result<Vec<TickRecord>> {
    let mut ticks: BTreeSet<_> =
        all_ticks(cx.lake(), &cx.scope).await?.into_iter().rev().take(recent).collect();
    let tables = JournalHead::<BronzeState>::newest(cx).await?.entry.state.tables;
    ticks.extend(tables.into_values().filter_map(|table| table.newest_full.or(table.newest_tick)));
    let read = async |tick: TickId| Ok(LatestAttempt::read(cx.lake(), &cx.scope, &tick).await?);
    // A split snapshot is loaded only whole.
    let chosen = concurrently(ticks.iter().cloned().map(read)).await?;
    ticks.extend(
        chosen
            .iter()
            .flatten()
            .filter_map(LatestAttempt::loaded)
            .flat_map(|loaded| loaded.snapshot.clone()),
    );
    let all = concurrently(ticks.into_iter().map(read)).await?.into_iter().flatten();
    Ok(all.filter(|latest| latest.undo.is_none()).map(|latest| latest.record).collect())
}

async fn download(
    lake: &Lake,
    from: &Path,
    scratch: &Lake,
    to: &Path,
) -> Result<Option<ObjectMeta>> {
    let mut parts = match lake.store().get(from).await {
        Err(object_store::Error::NotFound { .. }) => return Ok(None),
        other => other?.into_stream(),
    };
    let mut writer = WriteMultipart::new(scratch.store().put_multipart(to).await?);
    while let Some(part) = parts.try_next().await? {
        writer.wait_for_capacity(2).await?;
        writer.put(part);
    }
    writer.finish().await?;
    Ok(scratch.head(to).await?)
}

/// Only a retry can be forced, so a forced tick gets an earlier try that ended badly.
async fn enqueue(scratch: &Lake, side: &Scope, record: &TickRecord) -> Result<()> {
    if record.retry.forced {
        let arrival = Arrival::Refused { reason: "it was forced".into() };
        let first = TickRecord { arrival, retry: Retry::default(), ..record.clone() };
        scratch.put(&layout::tick_record(side, &record.tick), &first).await?;
    }
    scratch.put(&layout::attempt_record(side, &record.tick, record.retry.number), record).await?;
    Ok(pending::mark(scratch, side, Stage::Bronze, &Marker::of_record(record)).await?)
}
