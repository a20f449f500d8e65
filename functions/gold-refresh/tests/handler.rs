#[path = "../../fixture.rs"]
mod fixture;

use std::path::Path;
use std::time::Duration;

use chrono::Utc;
use fixture::{DELTA, SNAPSHOT, World, edited, failures, redelivered, sample, tick_zip};
use gold_refresh::Function;
use serde_json::{Value, json};
use ticklake_context::Settings;
use ticklake_core::Stage;
use ticklake_core::control::status::Status;
use ticklake_core::model::message::Message;
use ticklake_core::store::pending::{self, Marker, RunningWorker};
use ticklake_definition::Bundle;

const INGEST: &str = "bronze-trigger/good";
const BRONZE_DONE: &str = "silver-trigger/good";
const SILVER_DONE: &str = "gold-refresh/good";

fn function(world: &World, express: bool, max_input_bytes: u64) -> Function {
    Function {
        services: world.services.clone(),
        settings: Settings { max_input_bytes: Some(max_input_bytes), ..Settings::default() },
        ecs: Some(world.remote.clone()),
        metrics: world.metrics.clone(),
        express,
        max_zip_bytes: 1 << 30,
    }
}

fn express(world: &World) -> Function {
    function(world, true, 1 << 30)
}

fn gold(world: &World) -> Function {
    function(world, false, 1 << 30)
}

async fn send(function: Function, event: Value) -> Vec<String> {
    failures(serde_json::from_value(function.handle(event, None).await.unwrap()).unwrap())
}

fn launched(world: &World) -> Vec<Stage> {
    world.remote.tasks.take().into_iter().map(|task| task.stage).collect()
}

async fn with_hotel_zips() -> World {
    let world = World::new();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/hotel/definition");
    let lake = &world.services.lake;
    let bundle = Bundle::read_dir(&folder).unwrap();
    ticklake_definition::deploy(lake, &world.scope.pipeline, &bundle, Utc::now()).await.unwrap();
    for tick in hotel_ticks::ticks(1, 40).take(2).map(Result::unwrap) {
        world.upload(tick.id.as_str(), tick.to_zip().unwrap()).await;
    }
    world
}

async fn at_silver() -> World {
    let world = with_hotel_zips().await;
    for name in [INGEST, BRONZE_DONE] {
        assert!(send(express(&world), sample(name)).await.is_empty());
    }
    assert_eq!(world.status(DELTA).await, Some(Status::Silver));
    world
}

#[tokio::test(flavor = "multi_thread")]
async fn small_ticks_reach_gold_on_their_own_messages_with_no_task() {
    let world = with_hotel_zips().await;
    assert!(send(express(&world), sample(INGEST)).await.is_empty());
    assert_eq!(world.status(SNAPSHOT).await, Some(Status::Bronze));
    for (function, reached) in [(express(&world), Status::Silver), (gold(&world), Status::Done)] {
        let record = |(id, message): (usize, &Message)| json!({"messageId": id.to_string(), "body": message.to_json()});
        let records = Value::from_iter(world.remote.messages.take().iter().enumerate().map(record));
        assert!(send(function, json!({"Records": records})).await.is_empty());
        assert_eq!(world.status(DELTA).await, Some(reached));
    }
    assert!(send(gold(&world), sample("gold-refresh/duplicate")).await.is_empty());
    assert_eq!(launched(&world), []);
    assert_eq!(pending::list_all(&world.services.lake).await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_bronze_work_goes_to_ecs_untouched() {
    let world = with_hotel_zips().await;
    assert!(send(function(&world, true, 100), sample(INGEST)).await.is_empty());
    assert_eq!(launched(&world), [Stage::Bronze]);
    assert_eq!(world.status(SNAPSHOT).await, Some(Status::Queued));
}

#[tokio::test(flavor = "multi_thread")]
async fn large_gold_work_goes_to_ecs_and_stays_on_the_queue_if_it_cannot() {
    let world = at_silver().await;
    assert!(send(function(&world, false, 100), sample(SILVER_DONE)).await.is_empty());
    assert_eq!(launched(&world), [Stage::Gold]);
    world.remote.set_down(true);
    assert_eq!(
        send(function(&world, false, 100), sample(SILVER_DONE)).await,
        ["snapshot", "delta"]
    );
    assert_eq!(world.status(DELTA).await, Some(Status::Silver));
}

#[tokio::test(flavor = "multi_thread")]
async fn redelivery_goes_to_ecs_and_withdraws_only_the_dead_invocations_attempt() {
    let world = with_hotel_zips().await;
    let mut attempts = Vec::new();
    for worker in ["lambda-dead", "task"] {
        let ticks = vec![SNAPSHOT.parse().unwrap()];
        let attempt = RunningWorker { worker: worker.into(), ticks, started_at: Utc::now() };
        let begun = pending::note_loading_worker(
            &world.services.lake,
            &world.scope,
            uuid::Uuid::new_v4(),
            &attempt,
        )
        .await;
        attempts.push(begun.unwrap());
    }
    assert!(send(express(&world), redelivered(INGEST, 2)).await.is_empty());
    assert_eq!(launched(&world), [Stage::Bronze]);
    let mut left = world.markers(Stage::Bronze).await;
    left.retain(|marker| !marker.is_work());
    assert_eq!(left, attempts[1..]);
}

#[tokio::test(flavor = "multi_thread")]
async fn work_that_outlasts_the_invocation_goes_to_ecs() {
    let world = with_hotel_zips().await;
    let response = express(&world).handle(sample(INGEST), Some(Duration::ZERO)).await.unwrap();
    assert_eq!(response, json!({"batchItemFailures": []}));
    assert_eq!(launched(&world), [Stage::Bronze]);
    assert!(world.markers(Stage::Bronze).await.iter().all(Marker::is_work));
}

#[tokio::test(flavor = "multi_thread")]
async fn tick_that_bronze_rejects_is_counted_and_not_retried() {
    let world = World::new();
    world.upload(SNAPSHOT, tick_zip("full", "not Parquet")).await;
    assert!(send(express(&world), sample("bronze-trigger/duplicate")).await.is_empty());
    assert_eq!(world.status(SNAPSHOT).await, Some(Status::Rejected));
    assert_eq!((world.counted("TicksRejected"), launched(&world)), (1, vec![]));
}

#[tokio::test(flavor = "multi_thread")]
async fn express_lane_leaves_an_external_silver_to_ecs() {
    let world = World::new();
    let mut function = express(&world);
    function.settings.external_silver = true;
    assert!(send(function, sample(BRONZE_DONE)).await.is_empty());
    assert_eq!(launched(&world), [Stage::Silver]);
}

#[tokio::test(flavor = "multi_thread")]
async fn malformed_messages_fail_alone() {
    let world = World::new();
    let failed = send(gold(&world), sample("gold-refresh/malformed")).await;
    assert_eq!(failed, ["not-json", "newer-version", "bad-org"]);
    let failed = send(express(&world), sample("silver-trigger/malformed")).await;
    assert_eq!(failed, ["not-json", "newer-version", "other-org"]);
    assert_eq!(send(express(&world), sample(SILVER_DONE)).await, ["snapshot", "delta"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn direct_payload_lists_its_steps_whatever_their_size() {
    let world = at_silver().await;
    let function = function(&world, false, 100);
    let result = function.handle(sample("gold-refresh/direct"), None).await.unwrap();
    assert_eq!(result["status"], "OK", "{result}");
    for (index, step) in ["direto", "ota"].into_iter().enumerate() {
        assert_eq!(result["results"][index]["step"], step);
        assert!(result["results"][index]["rows"].as_u64().unwrap() > 0);
    }
    let refused = function.handle(sample("gold-refresh/direct-unknown-step"), None).await.unwrap();
    assert_eq!(refused["status"], "ERROR");
    assert!(refused.to_string().contains("balcao"), "{refused}");
}

#[tokio::test(flavor = "multi_thread")]
async fn senseless_direct_payload_is_an_error() {
    let direct = |edit| edited("gold-refresh/direct", &[edit]);
    for payload in [json!({}), direct(("acme", "../acme")), direct(("silver_to_gold", "sideways"))]
    {
        let error = gold(&World::new()).handle(payload, None).await.unwrap_err();
        assert!(error.to_string().contains("cannot use this payload"), "{error}");
    }
}
