//! Publishes messages to SQS. Success means that SQS took every one of them.

use async_trait::async_trait;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::SendMessageBatchRequestEntry;
use futures::{StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};
use ticklake_core::Result;
use ticklake_core::model::message::Message;
use ticklake_core::ports::Queue;
use tokio::sync::OnceCell;

use crate::sdk::{self, describe};
use crate::{ConfigError, Env};

pub const BRONZE_INGEST_URL: &str = "SQS_BRONZE_INGEST_URL";
pub const BRONZE_COMPLETED_URL: &str = "SQS_BRONZE_COMPLETED_URL";
pub const SILVER_COMPLETED_URL: &str = "SQS_SILVER_COMPLETED_URL";

const MAX_ENTRIES: usize = 10;
const REQUESTS_AT_ONCE: usize = 8;

/// A message whose queue has no URL is logged and not sent.
#[derive(Debug)]
pub struct SqsQueue {
    urls: Vec<(&'static str, String)>,
    client: OnceCell<Client>,
}

impl SqsQueue {
    pub fn from_env() -> Result<Self, ConfigError> {
        Self::new(&Env::of_process())
    }

    pub fn new(env: &Env) -> Result<Self, ConfigError> {
        let names = [BRONZE_INGEST_URL, BRONZE_COMPLETED_URL, SILVER_COMPLETED_URL];
        let urls: Vec<_> =
            names.into_iter().filter_map(|name| Some((name, env.text(name)?.to_owned()))).collect();
        if !urls.is_empty() {
            env.check_endpoints()?;
        }
        Ok(Self { urls, client: OnceCell::new() })
    }

    /// Uses this client instead of one made from [`crate::sdk_config`].
    pub fn with_client(self, client: Client) -> Self {
        Self { client: client.into(), ..self }
    }

    /// Has SQS move a dead-letter queue's messages back to the queue that they came from.
    pub async fn redrive(env: &Env, dead_letter_arn: &str) -> Result<()> {
        env.check_endpoints().map_err(failed)?;
        let client = Client::new(sdk::sdk_config().await.map_err(failed)?);
        let moved = client.start_message_move_task().source_arn(dead_letter_arn).send().await;
        moved.map(drop).map_err(|error| failed(format!("{dead_letter_arn}: {}", describe(&error))))
    }

    async fn send(&self, url: &str, messages: &[&Message]) -> Result<()> {
        let connect = async || sdk::sdk_config().await.map(Client::new);
        let client = self.client.get_or_try_init(connect).await.map_err(failed)?;
        let mut request = client.send_message_batch().queue_url(url);
        for (index, message) in messages.iter().enumerate() {
            request = request.entries(entry(url, index, message)?);
        }
        let answer =
            request.send().await.map_err(|error| failed(format!("{url}: {}", describe(&error))))?;
        // The call succeeds even when every entry has failed.
        if answer.successful().len() == messages.len() {
            return Ok(());
        }
        let why = answer.failed().first().map_or("no reason given".to_owned(), |entry| {
            format!("{}: {}", entry.code(), entry.message().unwrap_or("no message"))
        });
        let taken = answer.successful().len();
        Err(failed(format!("{url} took {taken} of {} messages ({why})", messages.len())))
    }
}

#[async_trait]
impl Queue for SqsQueue {
    async fn publish(&self, messages: &[Message]) -> Result<()> {
        let mut by_queue = vec![Vec::new(); self.urls.len()];
        for message in messages {
            let name = url_variable(message);
            match self.urls.iter().position(|(known, _)| *known == name) {
                Some(queue) => by_queue[queue].push(message),
                None => {
                    let subject = message.subject();
                    tracing::info!(
                        org = %subject.scope.org, pipeline = %subject.scope.pipeline,
                        tick = %subject.tick, body = message.to_json(),
                        "message not sent, since {name} is not set"
                    );
                }
            }
        }
        let mut requests = Vec::new();
        for ((_, url), messages) in self.urls.iter().zip(&by_queue) {
            requests.extend(messages.chunks(MAX_ENTRIES).map(|chunk| self.send(url, chunk)));
        }
        futures::stream::iter(requests).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
    }
}

fn url_variable(message: &Message) -> &'static str {
    match message {
        Message::BronzeIngest(_) => BRONZE_INGEST_URL,
        Message::BronzeCompleted(_) => BRONZE_COMPLETED_URL,
        Message::SilverCompleted(_) => SILVER_COMPLETED_URL,
    }
}

fn entry(url: &str, index: usize, message: &Message) -> Result<SendMessageBatchRequestEntry> {
    let mut entry = SendMessageBatchRequestEntry::builder()
        .id(index.to_string())
        .message_body(message.to_json());
    if url.ends_with(".fifo") {
        // A scope's name can exceed a group id's 128 characters. A message that is sent again is
        // meant to wake its stage again, so none counts as a duplicate.
        let group = hex::encode(Sha256::digest(message.subject().scope.to_string()));
        entry = entry.message_group_id(group).message_deduplication_id(uuid::Uuid::new_v4());
    }
    entry.build().map_err(failed)
}

fn failed(reason: impl ToString) -> ticklake_core::Error {
    sdk::failed("SQS", reason)
}
