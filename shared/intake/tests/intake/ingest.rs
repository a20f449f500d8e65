//! Each status of `POST /v1/ingest`, and the seal between orgs.

use std::sync::atomic::Ordering::SeqCst;

use axum::http::Method;
use serde_json::json;
use ticklake_core::model::layout;
use ticklake_core::model::message::Message;
use ticklake_core::model::tick::{TickOutcome, Verdict};

use crate::support::*;

#[tokio::test]
async fn a_202_comes_with_the_zip_the_record_the_marker_and_the_message() {
    let world = World::start().await;
    let zip = tick(DELTA, b"rows");
    let (status, body) = world.ingest(&zip).send().await;
    let zip_key = format!("lake/acme/hotel/incoming/{TICK}.zip");
    let receipt = json!({
        "tick_id": TICK, "status": "queued", "queued_at": "2026-05-08T13:00:00Z", "zip_key": zip_key
    });
    assert_eq!((status, body), (202, receipt));
    assert_eq!(world.keys().await, admitted_keys());
    assert_eq!(world.stored_zip("acme").await, zip);
    let [Message::BronzeIngest(message)] = &world.queue.sent.take()[..] else { panic!() };
    assert_eq!((&message.zip_key, message.dt.as_str()), (&zip_key, "20260507"));
    assert_eq!(message.subject.project_id.as_deref(), Some(PROJECT));
}

#[tokio::test]
async fn a_small_tick_costs_at_most_six_storage_requests() {
    let world = World::start().await;
    world.probe.requests.store(0, SeqCst);
    assert_eq!(world.ingest(&tick(DELTA, b"rows")).code().await, 202);
    // Three writes, after three reads side by side: its record, the org's offboarding, the pipelines.
    assert!((1..=6).contains(&world.probe.requests.load(SeqCst)));
}

#[tokio::test]
async fn a_missing_or_invalid_header_is_named_in_a_400() {
    let world = World::start().await;
    let zip = tick(DELTA, b"rows");
    for (name, bad) in [
        ("X-Tick-Id", "20261301T000000__a"),
        ("X-Project-Id", "project-1"),
        ("X-Pipeline", "../rival/hotel"),
        ("X-Mode", "upsert"),
        ("X-Dt", "2026-05-08"),
        ("Content-Type", "multipart/form-data"),
    ] {
        let call = world.ingest(&zip);
        for call in [call.clone().without(name), call.clone().set(name, ""), call.set(name, bad)] {
            let (status, body) = call.send().await;
            assert_eq!((status, &body["header"]), (400, &json!(name)));
            assert!(body["message"].as_str().unwrap().contains(name));
        }
    }
    let mut twice = world.ingest(&zip);
    twice.headers.append("x-mode", "full".parse().unwrap());
    assert!(twice.refused(400, "bad_header").await.contains("two values"));
    assert_eq!(world.keys().await, [""; 0]);
}

#[tokio::test]
async fn headers_may_be_spelled_as_agents_spell_them() {
    let world = World::start().await;
    let zip = tick(&format!(r#"{{"mode": "delta", "project_id": "{PROJECT}"}}"#), b"rows");
    let call = world.ingest(&zip).set("Content-Type", "Application/ZIP; charset=binary");
    let call = call.set("X-Mode", "DELTA").set("X-Project-Id", &PROJECT.to_uppercase());
    assert_eq!(call.code().await, 202);
}

#[tokio::test]
async fn missing_or_wrong_credentials_get_401_before_anything_else_is_judged() {
    let world = World::start().await;
    let zip = tick(DELTA, b"rows");
    for call in [world.ingest(&zip).without("X-Mode"), world.upload(&zip), world.status()] {
        for name in ["X-Api-Key", "X-Api-Secret"] {
            assert!(call.clone().without(name).refused(401, "unauthorized").await.contains(name));
        }
        let wrong =
            call.clone().set("X-Api-Secret", "acme-secre").refused(401, "unauthorized").await;
        let unknown = call.clone().by_org("nobody").refused(401, "unauthorized").await;
        assert_eq!(wrong, unknown, "the answer must not tell which orgs exist");
        call.set("X-Api-Secret", "rival-secret").refused(401, "unauthorized").await;
    }
    assert_eq!(world.keys().await, [""; 0]);
}

#[tokio::test]
async fn a_manifest_of_another_org_gets_403_and_writes_nothing() {
    let world = World::start().await;
    let zip = tick(r#"{"mode": "delta", "org_id": "acme"}"#, b"rows");
    world.ingest(&zip).by_org("rival").refused(403, "other_org").await;
    assert_eq!(world.keys().await, [""; 0]);
    assert_eq!(world.ingest(&zip).code().await, 202);
}

#[tokio::test]
async fn one_org_can_neither_read_nor_take_the_ticks_of_another() {
    let world = World::start().await;
    let own = tick(DELTA, b"acme's rows");
    let other = tick(DELTA, b"rival's rows");
    assert_eq!(world.ingest(&own).code().await, 202);
    assert_eq!(world.status().send().await.1["status"], "queued");

    world.status().by_org("rival").refused(404, "unknown_tick").await;
    let rival = || world.status().by_org("rival");
    rival().set("X-Pipeline", "../acme/hotel").refused(400, "bad_header").await;
    let path = format!("/v1/ticks/..%2F..%2F..%2F..%2Facme%2Fhotel%2Fcontrol%2Fticks%2F{TICK}");
    Call { path, ..rival() }.refused(400, "bad_tick_id").await;

    let (status, grant) = world.upload(&own).by_org("rival").send().await;
    assert_eq!(status, 200);
    assert!(grant["url"].as_str().unwrap().contains("/lake/rival/hotel/incoming/"));
    assert_eq!(world.ingest(&other).by_org("rival").code().await, 202);
    assert_eq!(world.stored_zip("acme").await, own);
    assert_eq!(world.stored_zip("rival").await, other);
}

async fn decide(world: &World, verdict: Verdict) {
    let outcome = TickOutcome { tick: TICK.parse().unwrap(), batch: 1, verdict };
    let key = layout::tick_outcome(&scope(), &outcome.tick);
    world.services.lake.put(&key, &outcome).await.unwrap();
}

#[tokio::test]
async fn a_replay_gets_409_with_the_current_status() {
    let world = World::start().await;
    let first = tick(DELTA, b"rows");
    assert_eq!(world.ingest(&first).code().await, 202);
    world.clock.advance(60);
    let rebuilt = zip(&[("reservas.parquet", b"rows"), ("_manifest.json", DELTA.as_bytes())]);
    let (status, body) = world.ingest(&rebuilt).send().await;
    assert_eq!((status, &body["status"]), (409, &json!("queued")));
    assert_eq!(body["queued_at"], "2026-05-08T13:00:00Z");

    decide(&world, Verdict::Failed { reason: "out of memory".into() }).await;
    let (status, body) = world.ingest(&first).send().await;
    assert_eq!(
        (status, &body["status"], &body["stage"]),
        (409, &json!("failed"), &json!("bronze"))
    );
}

#[tokio::test]
async fn other_content_or_a_rejected_tick_gets_422() {
    let world = World::start().await;
    let first = tick(DELTA, b"rows");
    assert_eq!(world.ingest(&first).code().await, 202);
    world.ingest(&tick(DELTA, b"ROWS")).refused(422, "id_taken").await;
    assert_eq!(world.stored_zip("acme").await, first);

    decide(&world, Verdict::Rejected { reason: "no key column".into() }).await;
    assert!(world.ingest(&first).refused(422, "rejected").await.contains("no key column"));
    world.upload(&first).refused(422, "rejected").await;
}

#[tokio::test]
async fn of_racing_senders_with_different_content_one_wins() {
    let world = World::start().await;
    let zips: Vec<_> = (0..8u8).map(|n| tick(DELTA, &filler(n as usize * CHUNK / 2 + 1))).collect();
    let codes = futures::future::join_all(zips.iter().map(|zip| world.ingest(zip).code())).await;
    let winner = codes.iter().position(|code| *code == 202).unwrap();
    assert_eq!(codes.iter().filter(|code| **code == 422).count(), 7, "{codes:?}");
    assert_eq!(world.stored_zip("acme").await, zips[winner]);
    assert_eq!(world.keys().await, admitted_keys());
}

#[tokio::test]
async fn an_invalid_zip_gets_422_and_leaves_its_id_free() {
    let world = World::start().await;
    let incomplete = r#"{"mode": "delta", "files": [{"path": "lost.parquet"}]}"#;
    for (body, cause) in [
        (Vec::new(), "not a readable ZIP"),
        (b"PK not really".to_vec(), "not a readable ZIP"),
        (filler(3 * CHUNK), "not a readable ZIP"),
        (zip(&[("reservas.parquet", b"rows")]), "no _manifest.json"),
        (tick(r#"{"mode": "full"}"#, b"rows"), "mode"),
        (tick(r#"{"mode": "full"}"#, &filler(3 * CHUNK)), "mode"),
        (tick(r#"{"mode": "delta", "tick_id": "20260101T000000__x"}"#, b"rows"), "tick_id"),
        (tick(incomplete, b"rows"), "lost.parquet"),
    ] {
        let message = world.ingest(&body).refused(422, "bad_tick").await;
        assert!(message.contains(cause), "{message}");
    }
    let future = world.ingest(&tick(DELTA, b"rows")).set("X-Tick-Id", "20260510T000000__a");
    assert!(future.refused(422, "bad_tick").await.contains("ahead"));
    assert_eq!(world.keys().await, [""; 0]);
    assert_eq!(world.ingest(&tick(DELTA, b"rows")).code().await, 202);
}

#[tokio::test]
async fn a_storage_failure_at_any_step_gets_503_and_a_retry_completes_the_tick() {
    for zip in [tick(DELTA, b"rows"), tick(DELTA, &filler(3 * CHUNK))] {
        for step in ["incoming", "control/ticks", "_pending"] {
            let world = World::start().await;
            world.probe.fail(Some(step));
            let message = world.ingest(&zip).refused(503, "unavailable").await;
            assert!(!message.contains("private-bucket"));
            assert_eq!(world.queue.sent.take(), []);
            world.probe.fail(None);
            assert!(matches!(world.ingest(&zip).code().await, 202 | 409));
            assert_eq!(world.keys().await, admitted_keys(), "{step}");
            assert_eq!(world.queue.sent.take().len(), 1);
        }
    }
}

#[tokio::test]
async fn a_queue_failure_gets_503_and_the_retry_sends_the_message() {
    let world = World::start().await;
    let zip = tick(DELTA, b"rows");
    world.queue.down.store(true, SeqCst);
    world.ingest(&zip).refused(503, "unavailable").await;
    world.ingest(&zip).refused(503, "unavailable").await;
    world.queue.down.store(false, SeqCst);
    assert_eq!(world.ingest(&zip).code().await, 409);
    assert_eq!(world.queue.sent.take().len(), 1);
}

#[tokio::test]
async fn a_damaged_record_gets_500() {
    let world = World::start().await;
    let key = layout::tick_record(&scope(), &TICK.parse().unwrap());
    world.services.lake.put(&key, &json!({"tick": 7})).await.unwrap();
    world.ingest(&tick(DELTA, b"rows")).refused(500, "internal").await;
}

#[tokio::test]
async fn readiness_follows_the_lake_and_health_does_not() {
    let world = World::start().await;
    let get = |path| world.call(Method::GET, path).code();
    assert_eq!((get("/healthz").await, get("/readyz").await), (200, 200));
    world.probe.fail(Some("lake"));
    assert_eq!((get("/healthz").await, get("/readyz").await), (200, 503));
}
