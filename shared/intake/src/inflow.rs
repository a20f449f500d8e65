//! Reads and discards whatever a handler leaves of a request's body.
//!
//! Many clients send the whole body before they look for an answer. If the server closed the
//! connection on them they would see a reset, and retry a refusal for ever.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::Request;
use axum::http::header;
use bytes::Bytes;
use futures::{Stream, StreamExt};
use tokio::time::{sleep, timeout};

const LONGEST_DRAIN: Duration = Duration::from_secs(600);
/// Reading sends `100 Continue` unless the answer has gone out, and that would invite the body.
const ANSWER_HEAD_START: Duration = Duration::from_millis(250);

pub(crate) fn drain_when_dropped(request: Request, stall: Duration) -> Request {
    if request.body().is_end_stream() {
        return request;
    }
    let expects = request.headers().contains_key(header::EXPECT);
    request.map(|body| {
        Body::from_stream(Inflow { rest: Some(body.into_data_stream()), expects, stall })
    })
}

struct Inflow {
    /// `None` once the body has ended.
    rest: Option<BodyDataStream>,
    expects: bool,
    stall: Duration,
}

impl Stream for Inflow {
    type Item = Result<Bytes, axum::Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let item = ready!(rest.poll_next_unpin(context));
        if !matches!(item, Some(Ok(_))) {
            self.rest = None;
        }
        Poll::Ready(item)
    }
}

impl Drop for Inflow {
    fn drop(&mut self) {
        let (Some(mut rest), Ok(runtime)) =
            (self.rest.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let expects = self.expects;
        let stall = self.stall;
        runtime.spawn(timeout(LONGEST_DRAIN, async move {
            if expects {
                sleep(ANSWER_HEAD_START).await;
            }
            while let Ok(Some(Ok(_))) = timeout(stall, rest.next()).await {}
        }));
    }
}
