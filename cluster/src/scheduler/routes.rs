//! What a coordinator asks of the scheduler.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::stream;
use ticklake_jobs::{Description, JOBS_ROUTE, Job, SCHEDULER_ROUTE, release};

use super::Scheduler;
use crate::MESSAGE_BYTES;

/// Silence for much longer tells a coordinator that the scheduler is gone.
const SIGN_OF_LIFE: Duration = Duration::from_secs(5);

pub fn for_coordinators(scheduler: Arc<Scheduler>) -> Router {
    Router::new()
        .route(SCHEDULER_ROUTE, get(describe))
        .route(JOBS_ROUTE, post(run_job))
        .layer(DefaultBodyLimit::max(MESSAGE_BYTES as usize))
        .with_state(scheduler)
}

async fn describe(State(scheduler): State<Arc<Scheduler>>) -> Json<Description> {
    let executors = scheduler.executors().await.len();
    Json(Description { release: release(), lake: scheduler.jobs.root().into(), executors })
}

/// Sends a space now and then, and at last the answer. The job lives in the response's body, so it
/// is cancelled when its coordinator goes.
async fn run_job(State(scheduler): State<Arc<Scheduler>>, Json(job): Json<Job>) -> Body {
    let answer = Box::pin(async move { scheduler.answer(&job).await });
    Body::from_stream(stream::unfold(Some(answer), async |answer| {
        let mut answer = answer?;
        Some(match tokio::time::timeout(SIGN_OF_LIFE, &mut answer).await {
            Ok(answer) => (Ok::<_, Infallible>(serde_json::json!(answer).to_string()), None),
            Err(_) => (Ok(" ".into()), Some(answer)),
        })
    }))
}
