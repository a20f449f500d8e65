//! Every answer that is not a success: its status, its code, and a message with the remedy.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use ticklake_core::{Error, Refusal};

use crate::wire::ErrorBody;

const RETRY_AFTER_SECONDS: HeaderValue = HeaderValue::from_static("1");

#[derive(Debug)]
pub(crate) struct Problem {
    status: StatusCode,
    body: ErrorBody,
}

impl Problem {
    pub fn new(status: StatusCode, code: &str, message: impl Into<String>) -> Self {
        let body = ErrorBody { error: code.into(), message: message.into(), header: None };
        Self { status, body }
    }

    pub fn bad_header(name: &str, fault: impl std::fmt::Display) -> Self {
        let message = format!("header {name}: {fault}");
        let mut problem = Self::new(StatusCode::BAD_REQUEST, "bad_header", message);
        problem.body.header = Some(name.into());
        problem
    }

    pub fn unauthorized(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
    }

    pub fn unavailable(code: &str, cause: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, format!("{cause}: retry after a pause"))
    }

    pub fn internal() -> Self {
        let message = "the server failed, and its log says why: keep the ZIP and retry later";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", message)
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let unprocessable = StatusCode::UNPROCESSABLE_ENTITY;
        let (status, code) = match &refusal {
            Refusal::OtherOrg { .. } => (StatusCode::FORBIDDEN, "other_org"),
            Refusal::Offboarded(_) => (StatusCode::FORBIDDEN, "offboarded"),
            Refusal::TooLarge { .. } => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Refusal::UnknownPipeline(_) => (unprocessable, "unknown_pipeline"),
            Refusal::IdTaken(_) => (unprocessable, "id_taken"),
            Refusal::AlreadyRejected { .. } => (unprocessable, "rejected"),
            Refusal::BadId { .. }
            | Refusal::BadArchive(_)
            | Refusal::BadMessage(_)
            | Refusal::FromTheFuture(_) => (unprocessable, "bad_tick"),
        };
        Self::new(status, code, refusal.to_string())
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        if let Error::Refused(refusal) = error {
            return refusal.into();
        }
        // The text names buckets and endpoints, which are not the agent's business.
        tracing::error!(%error, "a request failed");
        if error.retry_helps() {
            return Self::unavailable("unavailable", "the lake's storage or queue did not answer");
        }
        Self::internal()
    }
}

impl From<object_store::Error> for Problem {
    fn from(error: object_store::Error) -> Self {
        Error::from(error).into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self.body)).into_response();
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, RETRY_AFTER_SECONDS);
        }
        response.extensions_mut().insert(self.body);
        response
    }
}
