//! The events that runs leave in the lake, and how they reach a collector.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};
use ticklake_core::Stage;
use ticklake_core::control::outbox::{EventFilter, Posted, Timeouts};
use ticklake_core::control::status::Status;
use ticklake_core::model::layout;
use ticklake_core::ports::{Collector, ServiceError};
use ticklake_gold::GoldRequest;

use crate::support::{Tick, World, id, longs, texts};

const FILES: [(&str, &str); 3] = [
    (
        "contracts/t.yml",
        "{table_name: t, source: {system: pg}, primary_key: id, quality: [{name: positive, check: v > 0},
          {name: small, check: v < 5, on_fail: warn}, {name: sane, check: v < 100, on_fail: reject}]}",
    ),
    (
        "gold/g.yml",
        "{table_name: g, mappings: [{file: m.csv, match: {uf: uf}, add: {region: null}}],
          sources: [{origem: a, sql: 'select uf, sum(10 / (v - 7)) as s from silver.t group by uf'}]}",
    ),
    ("mappings/m.csv", "uf|region\nSP|SE\n"),
];

/// Gives its answers in turn, and then takes everything. `None` is no answer at all.
#[derive(Debug, Default)]
struct Scripted {
    answers: Mutex<Vec<Option<Result<(), ServiceError>>>>,
    taken: Mutex<Vec<Value>>,
}

#[async_trait::async_trait]
impl Collector for Scripted {
    async fn post(&self, event: Bytes) -> Result<(), ServiceError> {
        let answer = {
            let mut answers = self.answers.lock().unwrap();
            if answers.is_empty() { Some(Ok(())) } else { answers.remove(0) }
        };
        let Some(answer) = answer else { return std::future::pending().await };
        answer.map(|()| self.taken.lock().unwrap().push(serde_json::from_slice(&event).unwrap()))
    }
}

fn tick(number: usize, values: [i64; 3]) -> Tick {
    let columns =
        [("id", longs([1, 2, 3])), ("v", longs(values)), ("uf", texts(["SP", "SP", "RJ"]))];
    Tick::delta(number).with("t", columns)
}

async fn kept(world: &World) -> Vec<Value> {
    let mut events = Vec::new();
    for file in world.lake().list(&layout::event_files(&world.scope)).await.unwrap() {
        let bytes = world.lake().get_bytes(&file.location).await.unwrap().unwrap();
        events.extend(serde_json::Deserializer::from_slice(&bytes).into_iter().map(Result::unwrap));
    }
    events
}

/// The end of each run, once it is seen to follow its start.
fn ends(events: &[Value]) -> Vec<String> {
    let end = |pair: &[Value]| {
        assert_eq!(pair[0]["eventType"], "START");
        assert_eq!(pair[0]["run"]["runId"], pair[1]["run"]["runId"]);
        format!("{} {}", pair[1]["eventType"], pair[1]["job"]["name"]).replace('"', "")
    };
    events.chunks(2).map(end).collect()
}

async fn collecting(answers: Vec<Option<Result<(), ServiceError>>>) -> (World, Arc<Scripted>) {
    let collector = Arc::new(Scripted { answers: Mutex::new(answers), ..Scripted::default() });
    let mut world = World::defined(&FILES).await;
    world.settings.collector = Some(collector.clone());
    assert_eq!(world.load(tick(1, [1, 2, 3])).await.status, Status::Done);
    (world, collector)
}

async fn post(world: &World, timeouts: Timeouts) -> Posted {
    world.engine().post_events(EventFilter::Scope(&world.scope), timeouts).await
}

#[tokio::test]
async fn each_tables_run_tells_its_schema_lineage_version_statistics_and_quality() {
    let world = World::defined(&FILES).await;
    world.load(tick(1, [1, -1, 6])).await;
    let events = kept(&world).await;
    assert_eq!(
        ends(&events),
        ["bronze.t", "silver.t", "gold.g"].map(|j| format!("COMPLETE 01.p.{j}"))
    );
    let [bronze, silver, gold] = [1, 3, 5].map(|at| &events[at]);

    assert_eq!(bronze["inputs"][0]["name"], "source.pg.t");
    assert_eq!(bronze["outputs"][0]["facets"]["schema"]["fields"][1]["type"], "long");
    assert_eq!(silver["inputs"][0]["name"], bronze["outputs"][0]["name"]);
    assert_eq!(gold["run"]["facets"]["ticklake"]["ticks"], json!([id(1)]));
    let written =
        |at: usize| &silver["outputs"][at]["outputFacets"]["outputStatistics"]["rowCount"];
    assert_eq!([written(0), written(1)], [2, 1]);
    let quality = &silver["inputs"][0]["inputFacets"]["dataQualityAssertions"]["assertions"];
    let brief = |one: &Value| json!([one["name"], one["success"], one["severity"], one["actual"]]);
    assert_eq!(
        quality.as_array().unwrap().iter().map(brief).collect::<Value>(),
        json!([
            ["positive", false, "error", "1"],
            ["small", false, "warn", "1"],
            ["primary_key", true, "error", "0"]
        ])
    );

    let facets = &gold["outputs"][0]["facets"];
    assert_eq!(facets["dataQualityAssertions"]["assertions"][0]["actual"], "1");
    let columns = &facets["columnLineage"]["fields"];
    let kinds = ["origem", "uf", "s"].map(|column| &columns[column]["transformationType"]);
    assert_eq!(kinds, ["CONSTANT", "IDENTITY", "AGGREGATION"]);
    assert!(columns["s"]["transformationDescription"].as_str().unwrap().contains("sum("));
    let feeds = |column: &str, table: &str, field: &str, subtype: &str| {
        columns[column]["inputFields"].as_array().unwrap().iter().any(|input| {
            let uses = input["transformations"].as_array().unwrap();
            (input["name"] == table && input["field"] == field)
                && uses.iter().any(|one| one["subtype"] == subtype)
        })
    };
    assert!(feeds("s", "01/p/silver/t", "v", "AGGREGATION"));
    assert!(feeds("s", "01/p/silver/t", "uf", "GROUP_BY"));
    assert!(feeds("region", "mappings.m", "region", "IDENTITY"));
    assert!(feeds("region", "01/p/silver/t", "uf", "JOIN"));

    world.load(tick(2, [2, 2, 2])).await;
    let gold = kept(&world).await.pop().unwrap();
    let version = |dataset: &Value| dataset["facets"]["version"]["datasetVersion"].clone();
    assert_eq!([version(&gold["inputs"][1]), version(&gold["outputs"][0])], ["1", "1"]);
    assert_eq!(world.lake().list(&layout::outbox(None)).await.unwrap(), []);
}

#[tokio::test]
async fn rejected_tick_failed_table_and_failed_request_each_end_in_a_fail_with_the_reason() {
    let world = World::defined(&FILES).await;
    world.load(tick(1, [1, 2, 100])).await;
    world.load(tick(2, [1, 2, 7])).await;
    let request = GoldRequest { running_steps: vec!["a".into()], ..GoldRequest::default() };
    world.engine().gold_steps(&world.scope, &request).await.unwrap();
    let mut events = kept(&world).await;
    let failed: Vec<_> = ends(&events).into_iter().filter(|end| end.starts_with("FAIL")).collect();
    assert_eq!(failed, ["FAIL 01.p.bronze", "FAIL 01.p.gold.g", "FAIL 01.p.gold.g"]);
    events.retain(|event| event["eventType"] == "FAIL");
    for (event, cause) in events.iter().zip(["the rule sane", "by zero", "by zero"]) {
        let message = event["run"]["facets"]["errorMessage"]["message"].as_str().unwrap();
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn worker_that_died_after_its_commits_is_followed_by_one_that_writes_the_same_events() {
    let world = World::defined(&FILES).await;
    world.load(tick(1, [1, 2, 3])).await;
    let lake = world.lake();
    let before = kept(&world).await;
    let files = lake.list(&layout::event_files(&world.scope)).await.unwrap();
    lake.delete(&files[1].location).await.unwrap();
    for stage in Stage::ALL {
        lake.delete(&layout::journal_hint(&world.scope, stage)).await.unwrap();
    }
    world.run(&Stage::ALL).await;
    assert_eq!(kept(&world).await, before);
}

#[tokio::test]
async fn collector_that_fails_and_hangs_gets_every_event_later_once_and_in_order() {
    let down = || Some(Err(ServiceError::Unavailable("down".into())));
    let answers = vec![down(), Some(Ok(())), down(), down(), down(), down(), None];
    let (world, collector) = collecting(answers).await;
    assert_eq!(collector.answers.lock().unwrap().len(), 7, "a stage asked the collector");

    let first = post(&world, Timeouts::AMPLE).await;
    assert_eq!((first.posted, first.stopped.as_deref()), (1, Some("down")));
    let hasty = Timeouts { event: Duration::from_millis(20), ..Timeouts::AMPLE };
    assert!(post(&world, hasty).await.stopped.is_some());
    collector.answers.lock().unwrap().clear();
    assert_eq!(post(&world, Timeouts::AMPLE).await, Posted { posted: 5, ..Posted::default() });
    assert_eq!(post(&world, Timeouts::AMPLE).await, Posted::default());
    let kept = kept(&world).await;
    assert_eq!(*collector.taken.lock().unwrap(), kept);
}

#[tokio::test]
async fn event_that_the_collector_refuses_holds_up_no_other() {
    let (world, _) = collecting(vec![Some(Err(ServiceError::Refused("bad".into())))]).await;
    let delivered = post(&world, Timeouts::AMPLE).await;
    assert_eq!(delivered, Posted { posted: 5, refused: 1, stopped: None });
}
