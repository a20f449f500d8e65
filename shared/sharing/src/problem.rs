//! An answer that is no success, in the protocol's form.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

pub(crate) type Answer<T> = Result<T, Problem>;

pub(crate) enum Problem {
    BadRequest(&'static str),
    NoToken,
    DeadLink,
    /// Also for what is another org's, so that nobody learns which names exist.
    NotFound,
    BadRange,
    Failed(ticklake_context::Error),
}

impl<E: Into<ticklake_context::Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, code, message) = match self {
            Self::BadRequest(why) => (StatusCode::BAD_REQUEST, "INVALID_PARAMETER_VALUE", why),
            Self::NoToken => (
                StatusCode::UNAUTHORIZED,
                "UNAUTHENTICATED",
                "the token is missing, wrong, expired or revoked: ask for a new profile",
            ),
            Self::DeadLink => (
                StatusCode::FORBIDDEN,
                "PERMISSION_DENIED",
                "the link is wrong, expired or revoked: read the table again",
            ),
            Self::NotFound => (
                StatusCode::NOT_FOUND,
                "RESOURCE_DOES_NOT_EXIST",
                "this share has no such thing: list its tables",
            ),
            Self::BadRange => (
                StatusCode::RANGE_NOT_SATISFIABLE,
                "INVALID_PARAMETER_VALUE",
                "ask for one range of bytes that the file has",
            ),
            Self::Failed(error) => {
                // The text names buckets and keys, which are not the reader's business.
                tracing::error!(%error, "a request of a share failed");
                let message = "the server failed, and its log says why: try again later";
                (StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL_ERROR", message)
            }
        };
        (status, Json(json!({"errorCode": code, "message": message}))).into_response()
    }
}
