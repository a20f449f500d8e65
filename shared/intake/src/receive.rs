//! Takes a request's body a chunk at a time: into memory if it fits in one, else into a multipart
//! upload, which is aborted if the body or the store fails.

use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::http::StatusCode;
use bytes::Bytes;
use futures::StreamExt;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectMeta, ObjectStoreExt};
use ticklake_core::{OrgId, Refusal};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::problem::Problem;
use crate::shared::Shared;

/// With the chunk that is being filled, a request holds at most one chunk more than this.
const PARTS_IN_FLIGHT: usize = 2;

pub(crate) struct Chunk {
    pub bytes: Bytes,
    pub is_last: bool,
}

pub(crate) struct Receiver<'a> {
    shared: &'a Shared,
    org: &'a OrgId,
    body: BodyDataStream,
    declared: Option<u64>,
    received: u64,
    /// Received, and not yet in a chunk.
    carried: Bytes,
}

impl<'a> Receiver<'a> {
    pub fn new(shared: &'a Shared, org: &'a OrgId, body: Body, declared: Option<u64>) -> Self {
        let body = body.into_data_stream();
        Self { shared, org, body, declared, received: 0, carried: Bytes::new() }
    }

    /// A full chunk, or the rest of the body.
    pub async fn chunk(&mut self) -> Result<Chunk, Problem> {
        let size = self.shared.limits.chunk_bytes;
        let room = self.declared.map_or(size, |declared| declared.min(size as u64) as usize);
        let buffer = wait(self.shared, self.shared.budget.buffer(self.org, room)).await?.flatten();
        let mut buffer = buffer.ok_or_else(|| {
            Problem::unavailable("busy", "the server is taking all the uploads that it can hold")
        })?;
        let is_last = loop {
            let fits = self.carried.len().min(size - buffer.bytes.len());
            buffer.bytes.extend_from_slice(&self.carried.split_to(fits));
            if !self.carried.is_empty() {
                break false;
            }
            match self.frame().await? {
                Some(frame) => self.carried = frame,
                None => break true,
            }
        };
        Ok(Chunk { bytes: Bytes::from_owner(buffer), is_last })
    }

    /// Streams `first` and the rest of the body to `key`.
    pub async fn store(&mut self, first: Chunk, key: &Path) -> Result<ObjectMeta, Problem> {
        let mut upload = self.shared.services.lake.store().put_multipart(key).await?;
        let mut parts = JoinSet::new();
        let stored = self.send_parts(first, upload.as_mut(), &mut parts).await;
        if stored.is_err() {
            parts.shutdown().await;
            if let Err(error) = upload.abort().await {
                tracing::warn!(%key, %error, "an upload was not aborted; a lifecycle rule must clear it");
            }
        }
        stored?;
        Ok(ObjectMeta {
            location: key.clone(),
            last_modified: self.shared.services.clock.now(),
            size: self.received,
            e_tag: None,
            version: None,
        })
    }

    async fn send_parts(
        &mut self,
        mut chunk: Chunk,
        upload: &mut dyn MultipartUpload,
        parts: &mut JoinSet<object_store::Result<()>>,
    ) -> Result<(), Problem> {
        loop {
            let Chunk { bytes, is_last } = chunk;
            parts.spawn(upload.put_part(bytes.into()));
            let allowed = if is_last { 0 } else { PARTS_IN_FLIGHT };
            while parts.len() > allowed {
                let Some(sent) = parts.join_next().await else { break };
                sent.map_err(|_| Problem::internal())??;
            }
            if is_last {
                upload.complete().await?;
                return Ok(());
            }
            chunk = self.chunk().await?;
        }
    }

    async fn frame(&mut self) -> Result<Option<Bytes>, Problem> {
        let shared = self.shared;
        let limits = &self.shared.limits;
        let frame = wait(shared, self.body.next()).await?.ok_or_else(|| stalled(limits.stall))?;
        let Some(frame) = frame.transpose().map_err(|_| cut_short())? else { return Ok(None) };
        self.received += frame.len() as u64;
        if self.received > limits.max_zip_bytes {
            let bytes = self.received;
            let limit = limits.max_zip_bytes;
            return Err(Refusal::TooLarge { bytes, limit }.into());
        }
        Ok(Some(frame))
    }
}

/// `None` after a stall. A server that must stop does not wait.
async fn wait<T>(shared: &Shared, event: impl Future<Output = T>) -> Result<Option<T>, Problem> {
    tokio::select! {
        biased;
        () = shared.abandon.cancelled() => {
            Err(Problem::unavailable("stopping", "the server is stopping"))
        }
        outcome = timeout(shared.limits.stall, event) => Ok(outcome.ok()),
    }
}

fn stalled(after: Duration) -> Problem {
    let message = format!("no byte of the body arrived for {after:?}: send the tick again");
    Problem::new(StatusCode::REQUEST_TIMEOUT, "stalled", message)
}

fn cut_short() -> Problem {
    let message = "the body ended before its declared length: send the tick again";
    Problem::new(StatusCode::BAD_REQUEST, "incomplete_body", message)
}
