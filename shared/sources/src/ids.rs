//! Tick ids that sort in the order in which they were made, whatever the clock does.

use chrono::{DateTime, TimeDelta, Utc};
use futures::TryStreamExt;
use ticklake_core::model::layout;
use ticklake_core::model::provenance::Origin;
use ticklake_core::{Lake, Scope, TickId};

use crate::Result;

/// The ids of one run's ticks, in order and all after `floor`.
pub(crate) fn series(
    origin: Origin,
    now: DateTime<Utc>,
    floor: Option<&TickId>,
    count: usize,
) -> Result<Vec<TickId>> {
    let random = uuid::Uuid::new_v4().as_fields().0;
    let id = |time: DateTime<Utc>, part: usize| {
        let micros = time.timestamp_subsec_micros();
        TickId::at(time, &format!("{micros:06}-{random:08x}-{origin}-{part:06}"))
    };
    let time = match floor {
        Some(floor) if id(now, 0)? <= *floor => floor.time() + TimeDelta::seconds(1),
        _ => now,
    };
    (1..=count).map(|part| Ok(id(time, part)?)).collect()
}

/// The lake's newest tick, if it is not older than `now`. Any sender's clock may be ahead.
pub(crate) async fn ahead(
    lake: &Lake,
    scope: &Scope,
    now: DateTime<Utc>,
) -> Result<Option<TickId>> {
    let from = layout::tick_record(scope, &TickId::at(now - TimeDelta::seconds(1), "0")?);
    let listing = lake.store().list_with_offset(Some(&layout::tick_records(scope)), &from);
    let records: Vec<_> = listing.try_collect().await.map_err(ticklake_core::Error::from)?;
    let ticks = records.iter().filter_map(|record| layout::parse_tick_record(&record.location));
    // One that was refused for its date has a record too.
    Ok(ticks.filter(|tick| !is_too_far_ahead(tick, now)).max())
}

/// Whether admission would refuse whatever follows it.
pub(crate) fn is_too_far_ahead(tick: &TickId, now: DateTime<Utc>) -> bool {
    tick.time() >= now + TimeDelta::days(1)
}
