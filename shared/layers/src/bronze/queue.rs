//! Chooses the ticks of the next batch, so that one which kills its worker blocks no other.

use std::collections::BTreeMap;

use ticklake_core::pending::{self, Marker};
use ticklake_core::tick::{Standing, TickRecord};
use ticklake_core::{Stage, TickId};

use crate::Result;
use crate::engine::Context;
use crate::journal::{self, together};

pub(super) const MAX_DEATHS: usize = 5;
/// These bound the work that a lost race or a death throws away.
const MAX_TICKS: usize = 500;
const MAX_BYTES: u64 = 4 << 30;

pub(super) struct Waiting {
    pub record: TickRecord,
    /// How many workers died with this tick alone.
    pub deaths: usize,
}

#[derive(Default)]
struct Marks {
    pending: bool,
    deaths: usize,
    markers: Vec<Marker>,
}

impl Marks {
    fn is_suspect(&self) -> bool {
        !self.markers.iter().all(Marker::is_work)
    }
}

/// Bronze's markers, once those of the definitions that it has `adopted` are cleared.
pub(super) async fn markers(cx: &Context, adopted: u64) -> Result<Vec<pending::Pending>> {
    let mut found = pending::list(cx.lake(), &cx.scope, Stage::Bronze).await?;
    let is_met = |one: &mut pending::Pending| matches!(one.marker, Marker::Definition(version) if version <= adopted);
    let met = found.extract_if(.., is_met).map(|one| one.marker).collect();
    journal::clear(cx, Stage::Bronze, met).await?;
    Ok(found)
}

/// Ticks that no worker has died with, in order; else the one suspect with the fewest deaths.
pub(super) async fn next(cx: &Context, adopted: u64) -> Result<Vec<Waiting>> {
    let mut marked: BTreeMap<TickId, Marks> = BTreeMap::new();
    for pending in markers(cx, adopted).await? {
        let Some(tick) = pending.marker.tick() else { continue };
        let marks = marked.entry(tick.clone()).or_default();
        marks.pending |= pending.marker.is_work();
        marks.deaths += usize::from(matches!(pending.marker, Marker::Death(..)));
        marks.markers.push(pending.marker);
    }
    let mut marked: Vec<_> = marked.into_iter().collect();
    marked.sort_by_key(|(_, marks)| (marks.is_suspect(), marks.deaths));
    for page in marked.chunks(MAX_TICKS) {
        let mut chosen: Vec<Waiting> = Vec::new();
        let mut bytes = 0;
        for ((_, marks), record) in page
            .iter()
            .zip(together(page.iter().map(|(tick, marks)| examine(cx, tick, marks))).await?)
        {
            let Some(record) = record else { continue };
            bytes += record.zip_bytes;
            if !chosen.is_empty() && (marks.is_suspect() || bytes > MAX_BYTES) {
                break;
            }
            chosen.push(Waiting { record, deaths: marks.deaths });
        }
        if !chosen.is_empty() {
            return Ok(chosen);
        }
    }
    Ok(Vec::new())
}

/// The tick's record if it is still pending. Otherwise its markers go: a replay can mark a tick
/// just as a worker finishes it.
async fn examine(cx: &Context, tick: &TickId, marks: &Marks) -> Result<Option<TickRecord>> {
    for marker in &marks.markers {
        ticklake_core::retry::complete(cx.lake(), &cx.scope, marker).await?;
    }
    let waiting = Standing::read(cx.lake(), &cx.scope, tick).await?.filter(Standing::is_waiting);
    if let Some(Standing { record, .. }) = waiting.filter(|_| marks.pending) {
        return Ok(Some(record));
    }
    // An outcome may come from a batch that is being finished right now, whose tick markers must
    // outlive a death of its finisher. So that batch is settled before any of them goes.
    if marks.pending {
        journal::Position::<super::BronzeBody>::settle(cx).await?;
    }
    journal::clear(cx, Stage::Bronze, marks.markers.clone()).await?;
    Ok(None)
}
