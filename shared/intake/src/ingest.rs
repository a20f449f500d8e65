//! `POST /v1/ingest`: the body is the tick. A request that is refused leaves nothing in the lake.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use ticklake_core::control::status::{Status, StatusReader};
use ticklake_core::model::layout;
use ticklake_core::ticks::admission::{self, Admitted, Upload};
use ticklake_core::{Error, Scope};

use crate::problem::Problem;
use crate::receive::Receiver;
use crate::request::{self, Size, TickRequest, ZipType};
use crate::shared::{Shared, SharedState};
use crate::wire::{self, Receipt};

pub(crate) async fn handle(
    State(shared): SharedState,
    request: Request,
) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let sent = TickRequest::read(&shared.credentials, &head.headers).await?;
    let ZipType = request::required(&head.headers, "Content-Type", wire::ZIP_TYPE)?;
    let declared = request::optional(&head.headers, "Content-Length")?.map(|Size(bytes)| bytes);
    shared.limits.check_size(declared.unwrap_or(0))?;
    admission::check_date(&shared.services, &sent.tick)?;

    let mut receiver = Receiver::new(&shared, &sent.scope.org, body, declared);
    let first = receiver.chunk().await?;
    let admitted = if first.is_last {
        admit(&shared, &sent, Upload::Bytes(first.bytes)).await?
    } else {
        let key = layout::upload(&sent.scope, uuid::Uuid::new_v4());
        let admitted = match receiver.store(first, &key).await {
            Ok(object) => admit(&shared, &sent, Upload::Stored(object)).await,
            Err(problem) => Err(problem),
        };
        // After a failed store too: an upload can complete although its answer is lost.
        if let Err(error) = shared.services.lake.delete(&key).await {
            tracing::warn!(%key, %error, "a finished upload was not deleted");
        }
        admitted?
    };
    answer(&shared, &sent.scope, admitted).await
}

async fn admit(shared: &Shared, sent: &TickRequest, upload: Upload) -> Result<Admitted, Problem> {
    let zip = upload.inspect(&shared.services.lake).await?;
    zip.archive.check_complete()?;
    Ok(admission::admit(&shared.services, &sent.scope, &sent.headers, zip).await?)
}

/// 202 for a tick that this request admitted, and 409 with its status for a replay.
pub(crate) async fn answer(
    shared: &Shared,
    scope: &Scope,
    Admitted { record, replay }: Admitted,
) -> Result<Response, Problem> {
    let lake = &shared.services.lake;
    if replay {
        let status = StatusReader::read(lake, scope).await?.tick(&record.tick).await?;
        let lost = || Error::damaged(layout::tick_record(scope, &record.tick), "not found");
        return Ok((StatusCode::CONFLICT, Json(status.ok_or_else(lost)?)).into_response());
    }
    let receipt = Receipt {
        zip_key: lake.full_key(&layout::incoming(scope, &record.zip_name)),
        tick_id: record.tick,
        status: Status::Queued,
        queued_at: record.queued_at,
    };
    Ok((StatusCode::ACCEPTED, Json(receipt)).into_response())
}
