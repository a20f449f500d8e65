#[path = "../../fixture.rs"]
mod fixture;

use fixture::{SNAPSHOT, World, edited, sample, tick_zip};
use intake_validation::Function;
use serde_json::{Value, json};
use ticklake_core::control::status::Status;
use ticklake_core::model::message::Message;

const GOOD: &str = "intake-validation/good";
const DIRECT: &str = "intake-validation/duplicate";

async fn try_send(world: &World, event: Value) -> Result<Value, lambda_runtime::Error> {
    let services = world.services.clone();
    let metrics = world.metrics.clone();
    let response = Function { services, metrics, max_zip_bytes: 1000 }.handle(event).await?;
    Ok(serde_json::to_value(response).unwrap())
}

async fn send(world: &World, event: Value) -> Value {
    try_send(world, event).await.unwrap()
}

async fn with_snapshot() -> World {
    let world = World::new();
    world.upload(SNAPSHOT, tick_zip("full", "a")).await;
    world
}

fn failing(ids: &[&str]) -> Value {
    json!({"batchItemFailures": Value::from_iter(ids.iter().map(|id| json!({"itemIdentifier": id})))})
}

#[tokio::test]
async fn tick_is_announced_while_the_test_event_and_other_keys_are_ignored() {
    let world = with_snapshot().await;
    assert_eq!(send(&world, sample(GOOD)).await, failing(&[]));
    assert_eq!(world.status(SNAPSHOT).await, Some(Status::Queued));
    let [Message::BronzeIngest(message)] = &world.remote.messages.take()[..] else {
        panic!("expected one bronze-ingest message")
    };
    assert_eq!(message.zip_key, format!("acme/hotel/incoming/{SNAPSHOT}.zip"));
}

#[tokio::test]
async fn repeat_sends_the_message_that_the_first_event_could_not() {
    let world = with_snapshot().await;
    world.remote.set_down(true);
    assert_eq!(send(&world, sample(GOOD)).await, failing(&["snapshot"]));
    assert!(try_send(&world, sample(DIRECT)).await.is_err());
    let unsent = world.remote.messages.take();
    world.remote.set_down(false);
    assert_eq!(send(&world, sample(DIRECT)).await["results"][0]["status"], "replay");
    assert_eq!(world.remote.messages.take(), unsent[..1]);
}

#[tokio::test]
async fn what_is_no_tick_is_recorded_counted_and_not_retried() {
    let oversized = [tick_zip("full", "a"), vec![0; 1000]].concat();
    for bytes in [b"not a ZIP".to_vec(), tick_zip("sideways", "a"), oversized] {
        let world = World::new();
        world.upload(SNAPSHOT, bytes).await;
        assert_eq!(send(&world, sample(GOOD)).await, failing(&[]));
        assert_eq!(world.status(SNAPSHOT).await, Some(Status::Rejected));
        assert_eq!((world.counted("TicksRejected"), world.remote.messages.take().len()), (1, 0));
    }
}

#[tokio::test]
async fn other_content_under_an_admitted_id_is_counted_as_rejected() {
    let world = with_snapshot().await;
    assert_eq!(send(&world, sample(DIRECT)).await["results"][0]["status"], "queued");
    world.upload(SNAPSHOT, tick_zip("full", "other")).await;
    let result = send(&world, sample(DIRECT)).await["results"][0].take();
    assert!(result["reason"].as_str().unwrap().contains("taken by other content"), "{result}");
    assert_eq!(world.counted("TicksRejected"), 1);
}

#[tokio::test]
async fn malformed_messages_fail_alone() {
    let world = with_snapshot().await;
    let response = send(&world, sample("intake-validation/malformed")).await;
    assert_eq!(response, failing(&["not-json", "not-from-s3"]));
    assert_eq!(world.status(SNAPSHOT).await, Some(Status::Queued));
}

#[tokio::test]
async fn key_is_form_decoded_and_must_be_inside_the_lake() {
    let world = World::with_prefix("São Paulo+1");
    world.upload(SNAPSHOT, tick_zip("full", "a")).await;
    assert_eq!(send(&world, sample(DIRECT)).await["results"][0]["status"], "ignored");
    let inside = edited(DIRECT, &[("acme/", "S%C3%A3o+Paulo%2B1/acme/")]);
    assert_eq!(send(&world, inside).await["results"][0]["status"], "queued");
}

#[tokio::test]
async fn removal_is_ignored_but_a_missing_object_fails() {
    let world = World::new();
    let removal = edited(DIRECT, &[("ObjectCreated:Put", "ObjectRemoved:Delete")]);
    assert_eq!(send(&world, removal).await, json!({"results": []}));
    assert_eq!(send(&world, sample(GOOD)).await, failing(&["snapshot"]));
}

#[tokio::test]
async fn payload_of_another_kind_is_an_error() {
    for payload in [json!({}), json!("text"), json!({"Records": [{}]})] {
        let error = try_send(&World::new(), payload).await.unwrap_err();
        assert!(error.to_string().contains("not an S3 notification"), "{error}");
    }
}
