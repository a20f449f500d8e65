use axum::http::StatusCode;
use serde_json::{Value, json};
use ticklake_aws::sqs::{BRONZE_INGEST_URL, SILVER_COMPLETED_URL};
use ticklake_aws::{Env, SqsQueue};
use ticklake_core::model::message::{self, Message, SilverCompleted, Subject};
use ticklake_core::ports::Queue;
use ticklake_core::{Result, Scope};

use crate::fake_aws;

fn completed(number: usize) -> SilverCompleted {
    let subject = Subject {
        scope: Scope::new(&"o".repeat(64), &"p".repeat(64)).unwrap(),
        tick: format!("20260508T120000__{number:02}").parse().unwrap(),
        project_id: None,
    };
    SilverCompleted { subject, tables: Vec::new(), emitted_at: chrono::DateTime::UNIX_EPOCH }
}

/// Publishes to an SQS that refuses the first `refused` entries of each request.
async fn publish(queue: (&str, &str), count: usize, refused: usize) -> (Result<()>, Vec<Value>) {
    let (config, requests) = fake_aws(move |request| {
        let (failed, sent) = request["Entries"].as_array().unwrap().split_at(refused);
        let failed = failed.iter().map(|one| json!({"Id": one["Id"], "Code": "Throttled"}));
        let sent = sent.iter().map(|one| json!({"Id": one["Id"], "MessageId": "m"}));
        (
            StatusCode::OK,
            json!({"Failed": Value::from_iter(failed), "Successful": Value::from_iter(sent)}),
        )
    })
    .await;
    let queue = SqsQueue::new(&Env::from_iter([queue])).unwrap();
    let messages: Vec<_> = (0..count).map(completed).map(Message::SilverCompleted).collect();
    let result = queue.with_client(aws_sdk_sqs::Client::new(&config)).publish(&messages).await;
    (result, requests.take())
}

#[tokio::test]
async fn every_message_is_sent_once_in_requests_of_at_most_ten() {
    let (result, requests) = publish((SILVER_COMPLETED_URL, "queue"), 23, 0).await;
    result.unwrap();
    let mut sent: Vec<SilverCompleted> = Vec::new();
    for entries in requests.iter().map(|request| request["Entries"].as_array().unwrap()) {
        assert!(entries.len() <= 10 && entries[0].get("MessageGroupId").is_none());
        let bodies = entries.iter().map(|entry| entry["MessageBody"].as_str().unwrap());
        sent.extend(bodies.map(|body| message::parse::<SilverCompleted>(body).unwrap()));
    }
    sent.sort_by_key(|message| message.subject.tick.clone());
    assert_eq!(sent, (0..23).map(completed).collect::<Vec<_>>());
}

#[tokio::test]
async fn one_refused_entry_fails_the_publication() {
    let error = publish((SILVER_COMPLETED_URL, "queue"), 3, 1).await.0.unwrap_err().to_string();
    assert!(error.contains("took 2 of 3 messages (Throttled"), "{error}");
}

#[tokio::test]
async fn fifo_queue_gets_a_group_that_fits_the_longest_scope() {
    let (_, requests) = publish((SILVER_COMPLETED_URL, "queue.fifo"), 2, 0).await;
    let first = &requests[0]["Entries"][0];
    let second = &requests[0]["Entries"][1];
    assert!(first["MessageGroupId"].as_str().unwrap().len() <= 128);
    assert_eq!(first["MessageGroupId"], second["MessageGroupId"]);
    assert_ne!(first["MessageDeduplicationId"], second["MessageDeduplicationId"]);
}

#[tokio::test]
async fn message_without_a_queue_goes_to_no_other() {
    let (result, requests) = publish((BRONZE_INGEST_URL, "queue"), 1, 0).await;
    assert!(result.is_ok() && requests.is_empty());
}
