//! `POST /v1/uploads`: for a ZIP that goes straight to S3.
//!
//! The same request is sent before and after the PUT. While the tick's id is free it is answered
//! with a presigned PUT. Once a ZIP is in place it is answered as `/v1/ingest` would be, and with
//! 202 or 409 only if the lake holds the content that the request describes.

use std::time::Duration;
use ticklake_core::ticks::replay;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use sha2::Digest;
use ticklake_core::model::layout;
use ticklake_core::model::tick::{Arrival, TickRecord};
use ticklake_core::ticks::admission::{self, Admitted, Headers};
use ticklake_core::ticks::declared::Declared;
use ticklake_core::{Error, Lake, Refusal, Result};

use crate::PutRequest;
use crate::ingest::answer;
use crate::problem::Problem;
use crate::request::{self, Sha256, Size, TickRequest};
use crate::shared::{Shared, SharedState};
use crate::wire::{self};

/// S3 checks the expiry when the PUT starts, so a slow upload may take longer than this.
const GRANT_LIFETIME: Duration = Duration::from_secs(900);

/// What the request says of a ZIP that it does not carry.
struct Described {
    bytes: u64,
    sha256: [u8; 32],
    entries_digest: Option<String>,
}

pub(crate) async fn handle(
    State(shared): SharedState,
    map: HeaderMap,
) -> Result<Response, Problem> {
    let sent = TickRequest::read(&shared.credentials, &map).await?;
    let Size(bytes) = request::required(&map, wire::ZIP_SIZE, "the ZIP's length in bytes")?;
    let Sha256(sha256) = request::required(&map, wire::ZIP_SHA256, "the ZIP's SHA-256 in hex")?;
    let digest = request::optional(&map, wire::ENTRIES_DIGEST)?;
    let zip = Described { bytes, sha256, entries_digest: digest.map(|Sha256(d)| hex::encode(d)) };
    if bytes == 0 {
        return Err(Problem::bad_header(wire::ZIP_SIZE, "0: send the ZIP's length in bytes"));
    }
    shared.limits.check_size(bytes)?;
    admission::check_date(&shared.services, &sent.tick)?;

    let lake = &shared.services.lake;
    let key = layout::incoming(&sent.scope, &layout::zip_name(&sent.tick));
    let record_key = layout::tick_record(&sent.scope, &sent.tick);
    let (known, in_place, (), ()) = tokio::try_join!(
        lake.get::<TickRecord>(&record_key),
        lake.head(&key),
        lake.verify(),
        ticklake_core::store::offboarding::refuse(lake, &sent.scope.org)
    )?;
    let admitted = match (known, in_place) {
        (None, None) => match admission::misspelt_pipeline(lake, &sent.scope.pipeline).await? {
            Some(refusal) => return Err(refusal.into()),
            None => return grant(&shared, &sent, &zip, &key).await,
        },
        (None, Some(_)) => admit_in_place(&shared, &sent, &key).await?,
        (Some(known), _) => admission::readmit(&shared.services, &sent.scope, &known).await?,
    };
    if !holds(lake, &sent, &zip, &admitted.record).await? {
        return Err(Refusal::IdTaken(sent.tick).into());
    }
    answer(&shared, &sent.scope, admitted).await
}

async fn grant(
    shared: &Shared,
    sent: &TickRequest,
    zip: &Described,
    key: &Path,
) -> Result<Response, Problem> {
    let Some(presigner) = &shared.presigner else {
        let message = format!(
            "this server's lake is not on S3, so it has no presigned uploads: POST the ZIP to {}",
            wire::INGEST
        );
        return Err(Problem::new(StatusCode::NOT_FOUND, "no_presigned_uploads", message));
    };
    let declared =
        Declared { headers: sent.headers.clone(), sha256: Some(hex::encode(zip.sha256)) };
    let put = PutRequest {
        key: shared.services.lake.full_key(key),
        bytes: zip.bytes,
        sha256: zip.sha256,
        metadata: declared.metadata(),
        from: shared.services.clock.now(),
        lifetime: GRANT_LIFETIME,
    };
    Ok(Json(presigner.presign(&put).await?).into_response())
}

/// Does what the ZIP's S3 event will do, so that the sender need not wait for that.
async fn admit_in_place(shared: &Shared, sent: &TickRequest, key: &Path) -> Result<Admitted> {
    // The ZIP may not be this request's, so only the headers that it was stored with bind it.
    let services = &shared.services;
    let limit = shared.limits.max_zip_bytes;
    match admission::admit_in_place(services, key, &Headers::default(), limit).await {
        Ok(admitted) => {
            admission::announce(services, &sent.scope, &admitted.record).await?;
            Ok(admitted)
        }
        // The refusal is on record now. Answer as if the event had come first.
        Err(Error::Refused(refusal)) if !matches!(refusal, Refusal::AlreadyRejected { .. }) => {
            let tick = sent.tick.clone();
            let reason = refusal.to_string();
            Err(Refusal::AlreadyRejected { tick, reason }.into())
        }
        Err(error) => Err(error),
    }
}

/// Whether the admitted tick is the one that the request describes.
async fn holds(
    lake: &Lake,
    sent: &TickRequest,
    zip: &Described,
    record: &TickRecord,
) -> Result<bool> {
    let Arrival::Admitted(envelope) = &record.arrival else { return Ok(false) };
    if envelope.mode != sent.mode {
        return Ok(false);
    }
    if is_the_same_zip(lake, &record.zip_key(&sent.scope), zip).await? {
        return Ok(true);
    }
    Ok(zip.entries_digest.is_some()
        && zip.entries_digest == replay::content_digest(lake, &sent.scope, record).await?)
}

async fn is_the_same_zip(lake: &Lake, key: &Path, zip: &Described) -> Result<bool> {
    let Some((object, declared)) = Declared::head(lake, key).await? else { return Ok(false) };
    if object.size != zip.bytes {
        return Ok(false);
    }
    match declared.sha256 {
        Some(stored) => Ok(stored == hex::encode(zip.sha256)),
        None => Ok(hash(lake, key).await? == zip.sha256),
    }
}

async fn hash(lake: &Lake, key: &Path) -> Result<[u8; 32]> {
    let mut frames = lake.store().get(key).await?.into_stream();
    let mut hash = sha2::Sha256::new();
    while let Some(frame) = frames.try_next().await? {
        hash.update(frame);
    }
    Ok(hash.finalize().into())
}
