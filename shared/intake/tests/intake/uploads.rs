//! `POST /v1/uploads` says 202 or 409 only of content that the lake holds.

use base64::prelude::*;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use sha2::{Digest, Sha256};
use ticklake_core::model::message::Message;
use ticklake_core::model::tick::Arrival;
use ticklake_core::ticks::admission::{self, Admitted, Headers};
use ticklake_core::ticks::archive::Archive;
use ticklake_intake::wire::Grant;

use crate::support::*;

async fn grant(call: Call) -> Grant {
    let (status, body) = call.send().await;
    assert_eq!(status, 200, "{body}");
    serde_json::from_value(body).unwrap()
}

async fn put(grant: &Grant, zip: &[u8]) -> u16 {
    let add = |request: reqwest::RequestBuilder, (name, value)| request.header(name, value);
    let request = grant.headers.iter().fold(http().put(&grant.url), add);
    request.body(zip.to_vec()).send().await.unwrap().status().as_u16()
}

fn incoming() -> Path {
    format!("acme/hotel/incoming/{TICK}.zip").into()
}

/// What `intake-validation` does on the ZIP's S3 event.
async fn s3_event(world: &World) -> ticklake_core::Result<Admitted> {
    admission::admit_in_place(&world.services, &incoming(), &Headers::default(), u64::MAX).await
}

#[tokio::test]
async fn a_grant_is_signed_for_one_key_length_checksum_and_creation() {
    let world = World::start().await;
    let zip = tick(DELTA, b"rows");
    let grant = grant(world.upload(&zip)).await;
    let url = url::Url::parse(&grant.url).unwrap();
    assert_eq!(
        (grant.method.as_str(), url.path()),
        ("PUT", &*format!("/bucket/lake/{}", incoming()))
    );
    assert_eq!(grant.headers["content-length"], zip.len().to_string());
    assert_eq!(grant.headers["if-none-match"], "*");
    assert_eq!(
        grant.headers["x-amz-checksum-sha256"],
        BASE64_STANDARD.encode(Sha256::digest(&zip))
    );
    let (_, signed) = url.query_pairs().find(|(name, _)| name == "X-Amz-SignedHeaders").unwrap();
    let signed: Vec<_> = signed.split(';').filter(|name| *name != "host").collect();
    assert_eq!(signed, grant.headers.keys().collect::<Vec<_>>());
    assert_eq!(grant.expires_at.to_rfc3339(), "2026-05-08T13:15:00+00:00");
    assert_eq!(world.keys().await, [""; 0]);
}

#[tokio::test]
async fn asking_again_after_the_put_admits_the_tick() {
    let world = World::start().await;
    let zip = tick(DELTA, b"rows");
    grant(world.upload(&zip)).await;
    assert_eq!(put(&grant(world.upload(&zip)).await, &zip).await, 200);
    assert_eq!(world.upload(&zip).code().await, 202);
    assert_eq!(world.keys().await, admitted_keys());
    let [Message::BronzeIngest(message)] = &world.queue.sent.take()[..] else { panic!() };
    assert_eq!(message.subject.project_id.as_deref(), Some(PROJECT));
    assert_eq!(world.upload(&zip).code().await, 409);
    assert_eq!(world.ingest(&zip).code().await, 409);
}

#[tokio::test]
async fn the_s3_event_alone_admits_the_tick_with_the_headers_of_its_grant() {
    let world = World::start().await;
    let zip = tick(DELTA, b"rows");
    put(&grant(world.upload(&zip)).await, &zip).await;
    let Arrival::Admitted(envelope) = s3_event(&world).await.unwrap().record.arrival else {
        panic!()
    };
    assert_eq!((envelope.dt.as_str(), envelope.project_id.as_deref()), ("20260507", Some(PROJECT)));
    assert_eq!(world.upload(&zip).code().await, 409);
}

#[tokio::test]
async fn a_manifest_that_contradicts_the_grant_is_rejected_whoever_looks_first() {
    for (manifest, cause) in
        [(r#"{"mode": "full"}"#, "mode"), (r#"{"mode": "delta", "org_id": "rival"}"#, "org_id")]
    {
        for event_first in [true, false] {
            let world = World::start().await;
            let zip = tick(manifest, b"rows");
            put(&grant(world.upload(&zip)).await, &zip).await;
            if event_first {
                s3_event(&world).await.unwrap_err();
            }
            assert!(world.upload(&zip).refused(422, "rejected").await.contains(cause));
            assert_eq!(world.status().send().await.1["status"], "rejected");
            assert_eq!(world.queue.sent.take(), []);
        }
    }
}

#[tokio::test]
async fn the_loser_of_two_grants_is_told_that_the_id_is_taken() {
    let world = World::start().await;
    let first = tick(DELTA, b"rows");
    let second = tick(DELTA, b"ROWS");
    let grants = (grant(world.upload(&first)).await, grant(world.upload(&second)).await);
    assert_eq!((put(&grants.0, &first).await, put(&grants.1, &second).await), (200, 412));
    world.upload(&second).refused(422, "id_taken").await;
    assert_eq!(world.upload(&first).code().await, 409);
}

#[tokio::test]
async fn a_zip_that_came_another_way_is_compared_by_its_bytes() {
    let world = World::start().await;
    let zip = tick(DELTA, b"rows");
    world.services.lake.store().put(&incoming(), zip.clone().into()).await.unwrap();
    assert_eq!(world.upload(&zip).code().await, 202);
    world.upload(&tick(DELTA, b"ROWS")).refused(422, "id_taken").await;
    world.upload(&tick(DELTA, b"more rows")).refused(422, "id_taken").await;
    world.upload(&zip).set("X-Mode", "full").refused(422, "id_taken").await;
}

#[tokio::test]
async fn a_rebuilt_zip_is_a_replay_by_the_digest_of_its_entries() {
    let world = World::start().await;
    assert_eq!(world.ingest(&tick(DELTA, b"rows")).code().await, 202);
    let described = |zip: Vec<u8>| {
        let (archive, mut files) = Archive::read(std::io::Cursor::new(&zip)).unwrap();
        let digest = archive.content_digest(&mut files).unwrap().unwrap();
        world.upload(&zip).set("X-Entries-Digest", &digest)
    };
    let rebuilt = tick(r#"{"mode": "delta", "built": "again"}"#, b"rows");
    world.upload(&rebuilt).refused(422, "id_taken").await;
    assert_eq!(described(rebuilt).code().await, 409);
    described(tick(DELTA, b"ROWS")).refused(422, "id_taken").await;
}

#[tokio::test]
async fn a_replay_completes_an_admission_that_was_cut_short() {
    let world = World::start().await;
    let zip = tick(DELTA, b"rows");
    put(&grant(world.upload(&zip)).await, &zip).await;
    world.probe.fail(Some("_pending"));
    world.upload(&zip).refused(503, "unavailable").await;
    world.probe.fail(None);
    assert_eq!(world.upload(&zip).code().await, 409);
    assert_eq!(world.keys().await, admitted_keys());
    assert_eq!(world.queue.sent.take().len(), 1);
}

#[tokio::test]
async fn what_would_be_refused_afterwards_gets_no_grant() {
    let world = World::start().await;
    let zip = tick(DELTA, b"rows");
    for (name, bad) in [
        ("X-Zip-Size", "-1"),
        ("X-Zip-Size", "0"),
        ("X-Zip-Sha256", "abc"),
        ("X-Entries-Digest", "abc"),
    ] {
        assert!(world.upload(&zip).set(name, bad).refused(400, "bad_header").await.contains(name));
    }
    world.upload(&zip).set("X-Tick-Id", "20270101T000000__a").refused(422, "bad_tick").await;
}

#[tokio::test]
async fn a_lake_that_cannot_presign_points_to_the_other_route_and_still_knows_replays() {
    let world = World::with(Setup { presigns: false, ..Setup::default() }).await;
    let zip = tick(DELTA, b"rows");
    assert!(world.upload(&zip).refused(404, "no_presigned_uploads").await.contains("/v1/ingest"));
    assert_eq!(world.ingest(&zip).code().await, 202);
    assert_eq!(world.upload(&zip).code().await, 409);
}
