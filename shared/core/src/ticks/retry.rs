//! Puts a tick that was rejected, or that failed, back among the waiting.
//!
//! The marker is written first and has a copy of the retry's record, so a worker completes a request
//! that was cut short.

use crate::model::layout;
use crate::model::tick::{Arrival, Retry, TickRecord};
use crate::ports::Services;
use crate::store::pending::{self, Marker};
use crate::ticks::admission::{self, Headers, Inspected, Upload};
use crate::ticks::attempts::LatestAttempt;
use crate::ticks::declared::Declared;
use crate::ticks::replay;
use crate::{Error, Lake, Put, Refusal, Result, Scope, Stage, TickId};

#[derive(Debug, Default)]
pub struct Request {
    /// See [`Retry::forced`].
    pub force: bool,
    /// Stands in for the tick's own ZIP, which is kept.
    pub corrected: Option<Inspected>,
}

/// The record of the try that now waits; `None` for a tick that bronze already has.
pub async fn request(
    services: &Services,
    scope: &Scope,
    tick: &TickId,
    request: &Request,
) -> Result<Option<TickRecord>> {
    let lake = &services.lake;
    let refuse = |reason: String| Error::from(Refusal::BadMessage(reason));
    let waiting = loop {
        let latest = LatestAttempt::read(lake, scope, tick).await?.ok_or_else(|| {
            refuse(format!("{scope} has no tick {tick}: check --lake, --org and --pipeline"))
        })?;
        if latest.ended_badly() {
            let next = next_attempt(services, scope, latest.record, request).await?;
            forget_deaths(services, scope, tick).await?;
            lake.delete(&layout::dismissal(scope, tick)).await?;
            lake.put(&Marker::of_record(&next).key(scope, Stage::Bronze), &next).await?;
            match record(lake, scope, &next).await? {
                Put::Created => break next,
                Put::Existing(_) => continue,
            }
        }
        if let Some(zip) = &request.corrected
            && !replay::is_replay(lake, scope, &latest.record, zip).await?
        {
            return Err(refuse(format!(
                "tick {tick} is not rejected or failed in bronze, so its ZIP cannot be replaced: send the corrected rows under a new id"
            )));
        }
        if latest.is_waiting() { break latest.record } else { return Ok(None) }
    };
    pending::mark(lake, scope, Stage::Bronze, &Marker::of_record(&waiting)).await?;
    admission::announce(services, scope, &waiting).await?;
    Ok(Some(waiting))
}

/// Writes the record of the retry that `marker` stands for, if its operator did not get that far.
pub async fn complete(lake: &Lake, scope: &Scope, marker: &Marker) -> Result<()> {
    let Marker::Retry(..) = marker else { return Ok(()) };
    // Once the record exists, the marker may be written again, empty.
    let held = lake.get::<serde_json::Value>(&marker.key(scope, Stage::Bronze)).await?;
    if let Some(next) = held.and_then(|held| serde_json::from_value(held).ok()) {
        let _ = record(lake, scope, &next).await?;
    }
    Ok(())
}

async fn record(lake: &Lake, scope: &Scope, next: &TickRecord) -> Result<Put<TickRecord>> {
    lake.create(&layout::attempt_record(scope, &next.tick, next.retry.number), next).await
}

async fn next_attempt(
    services: &Services,
    scope: &Scope,
    last: TickRecord,
    request: &Request,
) -> Result<TickRecord> {
    let lake = &services.lake;
    let retry = Retry { number: last.retry.number + 1, forced: request.force, ..last.retry };
    let mut next = TickRecord { retry, queued_at: services.clock.now(), ..last };
    let examine = |zip: &Inspected, last: &TickRecord, headers: &Headers| {
        zip.archive.check_complete()?;
        let mut envelope = admission::envelope(services, scope, &last.tick, headers, &zip.archive)?;
        if let Arrival::Admitted(first) = &last.arrival {
            envelope.project_id = envelope.project_id.or_else(|| first.project_id.clone());
        }
        Ok::<_, Refusal>(Arrival::Admitted(envelope))
    };
    if let Some(zip) = &request.corrected {
        next.arrival = examine(zip, &next, &Headers::default())?;
        next.zip_bytes = zip.bytes;
        next.zip_name = layout::corrected_zip_name(&next.tick, uuid::Uuid::new_v4());
        next.retry.corrected = true;
        let _ = admission::store_zip(lake, scope, &next.zip_key(scope), zip).await?;
        return Ok(next);
    }
    let key = next.zip_key(scope);
    let (object, declared) = Declared::head(lake, &key).await?.ok_or_else(|| {
        Refusal::BadArchive(format!("{key} is gone: give the tick's ZIP with --zip"))
    })?;
    if let Arrival::Refused { .. } = next.arrival {
        if let Some(refusal) = admission::misspelt_pipeline(lake, &scope.pipeline).await? {
            return Err(refusal.into());
        }
        let zip = Upload::Stored(object).inspect(lake).await?;
        next.arrival = examine(&zip, &next, &declared.headers)?;
    }
    Ok(next)
}

/// The deaths of an earlier try would fail this one at once.
async fn forget_deaths(services: &Services, scope: &Scope, tick: &TickId) -> Result<()> {
    for found in pending::list(&services.lake, scope, Stage::Bronze).await? {
        if matches!(&found.marker, Marker::Death(of, _) | Marker::Suspect(of) if of == tick) {
            pending::clear(&services.lake, scope, Stage::Bronze, &found.marker).await?;
        }
    }
    Ok(())
}
