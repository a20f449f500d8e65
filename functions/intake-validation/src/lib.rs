//! Admits each ZIP that S3 reports in an `incoming` folder, or records why it is not a tick.
//!
//! Only the ZIP's directory and manifest are read. A rejected tick is an answer and no failure:
//! only what a retry or an operator can put right stays on the queue.

mod event;

use std::sync::Arc;

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
use futures::future::join_all;
use lambda_runtime::Error;
use object_store::path::Path;
use serde::Serialize;
use serde_json::Value;
use ticklake_aws::{Batch, ConfigError, Env, Metrics};
use ticklake_core::control::trigger::{self, Examined, Failed, Handled};
use ticklake_core::model::layout;
use ticklake_core::model::tick::{Arrival, TickRecord};
use ticklake_core::ports::Services;
use ticklake_core::ticks::admission::{self, Headers, Upload};
use ticklake_core::{Scope, TickId};
use tracing::{error, info, warn};

pub struct Function {
    pub services: Services,
    pub metrics: Metrics,
    pub max_zip_bytes: u64,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Response {
    Queued(SqsBatchResponse),
    Direct { results: Vec<Judged> },
}

#[derive(Debug, Serialize)]
pub struct Judged {
    key: String,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Queued,
    Replay,
    Rejected,
    Ignored,
}

impl Function {
    pub fn new(env: &Env) -> Result<Self, ConfigError> {
        Ok(Self {
            services: ticklake_aws::services(env)?,
            metrics: Metrics::new(env),
            max_zip_bytes: env.max_zip_bytes()?,
        })
    }

    pub async fn handle(&self, payload: Value) -> Result<Response, Error> {
        if event::is_from_sqs(&payload) {
            return Ok(Response::Queued(
                self.handle_queued(serde_json::from_value(payload)?).await?,
            ));
        }
        // Lambda retries an invocation by S3 only if the whole of it fails.
        Ok(Response::Direct { results: self.judge_all(&event::created(&payload)?).await? })
    }

    async fn handle_queued(&self, event: SqsEvent) -> Result<SqsBatchResponse, Error> {
        let batch = Batch::read(event, event::created_in_body)?;
        let judged =
            join_all(batch.deliveries.iter().map(|one| self.judge_all(&one.message))).await;
        let failed = batch.deliveries.iter().zip(judged).filter_map(|(delivery, judged)| {
            Some(Failed { id: delivery.id.clone(), error: Arc::new(judged.err()?) })
        });
        let handled = Handled { failed: failed.collect(), ..Handled::default() };
        Ok(batch.respond(handled, &self.metrics))
    }

    /// One key's failure does not keep the others from being admitted.
    async fn judge_all(&self, keys: &[String]) -> ticklake_core::Result<Vec<Judged>> {
        join_all(keys.iter().map(|key| self.judge(key))).await.into_iter().collect()
    }

    async fn judge(&self, full_key: &str) -> ticklake_core::Result<Judged> {
        let judged = |status, reason| Ok(Judged { key: full_key.to_owned(), status, reason });
        let key = self.services.lake.relative_key(full_key);
        let Some(((scope, tick), key)) = key.as_ref().and_then(layout::parse_incoming).zip(key)
        else {
            let reason = "a tick's key is <org>/<pipeline>/incoming/<tick id>.zip, inside the lake";
            if !full_key.ends_with(layout::EXPORT_NAME) {
                warn!(key = full_key, reason, "object ignored");
            }
            return judged(Status::Ignored, Some(reason.to_owned()));
        };
        let admit = async {
            if self.is_rewrite(&scope, &tick, &key).await? {
                return Ok(None);
            }
            let headers = Headers::default();
            let found =
                trigger::examine(&self.services, &key, &headers, self.max_zip_bytes).await?;
            // A replay too, since the first admission may have died before its message.
            if let Examined::Admitted(admitted) = &found {
                admission::announce(&self.services, &scope, &admitted.record).await?;
            }
            Ok(Some(found))
        };
        let org = scope.org.as_str();
        let pipeline = scope.pipeline.as_str();
        let tick = tick.as_str();
        match admit.await {
            Ok(None) => judged(Status::Replay, None),
            Ok(Some(Examined::Admitted(admitted))) => {
                info!(org, pipeline, tick, replay = admitted.replay, "tick admitted");
                judged(if admitted.replay { Status::Replay } else { Status::Queued }, None)
            }
            Ok(Some(Examined::Rejected(reason))) => {
                warn!(org, pipeline, tick, %reason, "tick rejected");
                self.metrics.ticks_rejected(&scope, 1);
                judged(Status::Rejected, Some(reason.to_string()))
            }
            Ok(Some(Examined::AlreadyRejected(reason))) => {
                warn!(org, pipeline, tick, %reason, "tick was rejected before");
                judged(Status::Rejected, Some(reason.to_string()))
            }
            Err(error) => {
                error!(org, pipeline, tick, %error, "admission failed");
                Err(error)
            }
        }
    }

    /// S3 also reports a ZIP that bronze has written again without protected or erased values. A
    /// message for that would start a second task for every such tick.
    async fn is_rewrite(
        &self,
        scope: &Scope,
        tick: &TickId,
        key: &Path,
    ) -> ticklake_core::Result<bool> {
        let lake = &self.services.lake;
        let record = lake.get::<TickRecord>(&layout::tick_record(scope, tick)).await?;
        let Some(TickRecord { arrival: Arrival::Admitted(envelope), zip_bytes, .. }) = record
        else {
            return Ok(false);
        };
        // One that arrived like this may still lack its message.
        let Some(object) = lake.head(key).await?.filter(|object| object.size != zip_bytes) else {
            return Ok(false);
        };
        let archive = match Upload::Stored(object).inspect(lake).await {
            Err(ticklake_core::Error::Refused(_)) => return Ok(false),
            zip => zip?.archive,
        };
        Ok(archive.manifest.erased.content_digest.is_some() && envelope.describes(&archive))
    }
}
