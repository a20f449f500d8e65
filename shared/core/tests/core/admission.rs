use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use async_trait::async_trait;
use futures::future::join_all;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use ticklake_core::control::status::{Status, StatusReader};
use ticklake_core::model::layout;
use ticklake_core::model::message::Message;
use ticklake_core::model::tick::{TickOutcome, Verdict};
use ticklake_core::ports::Queue;
use ticklake_core::store::pending::{self, Marker};
use ticklake_core::ticks::admission::{
    Admitted, DEFAULT_MAX_ZIP_BYTES, Headers, Upload, admit_in_place,
};
use ticklake_core::{Error, Mode, Refusal, Result, Stage};

use crate::faulty_store::Fault;
use crate::raw_zip::{DELTA, File, file, tick_zip, zip};
use crate::{TICK, World, assert_says, scope, tick};

fn zip_key() -> Path {
    layout::incoming(&scope(), &layout::zip_name(&tick()))
}

async fn put_in_place(world: &World, zip: Vec<u8>) {
    world.lake().store().put(&zip_key(), zip.into()).await.unwrap();
}

async fn in_place(world: &World, max_bytes: u64) -> Result<Admitted> {
    admit_in_place(&world.services, &zip_key(), &Headers::default(), max_bytes).await
}

/// The ZIP, the record and the marker are there, and nothing else is.
async fn assert_admitted(world: &World, zip: &[u8]) {
    let record = layout::tick_record(&scope(), &tick()).to_string();
    let marker = format!("_pending/01/p2p/bronze/tick.{TICK}");
    assert_eq!(world.keys().await, [record, zip_key().to_string(), "_lake.json".into(), marker]);
    assert!(world.lake().get_bytes(&zip_key()).await.unwrap().unwrap() == zip);
}

#[tokio::test]
async fn a_tick_is_stored_recorded_marked_and_announced() {
    let world = World::new();
    assert!(!world.send(tick_zip("a")).await.unwrap().replay);
    assert_admitted(&world, &tick_zip("a")).await;
    let [Message::BronzeIngest(message)] = &world.queue.take()[..] else { panic!("one message") };
    assert_eq!(message.zip_key, format!("data/01/p2p/incoming/{TICK}.zip"));
    assert_eq!((message.mode, message.dt.as_str()), (Mode::Delta, "20260508"));
}

#[tokio::test]
async fn the_same_entries_are_a_replay_and_others_are_refused() {
    let world = World::new();
    world.send(tick_zip("a")).await.unwrap();
    let repacked =
        zip(&[File { method: 8, ..file("w/t.parquet", "a") }, file("w/_manifest.json", DELTA)]);
    assert!(world.send(repacked).await.unwrap().replay);
    assert!(matches!(world.send(tick_zip("b")).await, Err(Error::Refused(Refusal::IdTaken(_)))));
    assert_admitted(&world, &tick_zip("a")).await;
}

#[tokio::test]
async fn a_replay_does_not_reopen_a_decided_tick_and_a_rejected_one_is_refused() {
    let decide = async |verdict| {
        let world = World::new();
        world.send(tick_zip("a")).await.unwrap();
        let outcome = TickOutcome { tick: tick(), batch: 1, verdict };
        world.lake().put(&layout::tick_outcome(&scope(), &tick()), &outcome).await.unwrap();
        pending::clear(world.lake(), &scope(), Stage::Bronze, &Marker::Tick(tick())).await.unwrap();
        let again = world.send(tick_zip("a")).await;
        assert_eq!(world.markers().await, []);
        again
    };
    assert!(decide(crate::status::loaded()).await.unwrap().replay);
    assert_says(
        decide(Verdict::Rejected { reason: "bad key".into() }).await,
        &["bad key", "new id"],
    );
}

#[tokio::test]
async fn a_repeat_completes_an_admission_that_failed_at_any_call() {
    for (lands, direct) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut after = 0;
        loop {
            let world = World::new();
            if direct {
                put_in_place(&world, tick_zip("a")).await;
            }
            let attempt = async || {
                if direct {
                    in_place(&world, DEFAULT_MAX_ZIP_BYTES).await
                } else {
                    world.send(tick_zip("a")).await
                }
            };
            world.store.arm(Fault { after, lands });
            let first = attempt().await;
            if !world.store.fired() {
                break;
            }
            // The zip crate may read past a failed block, and then the tick is admitted all the same.
            assert!(first.as_ref().err().is_none_or(Error::retry_helps), "call {after}: {first:?}");
            attempt().await.unwrap();
            assert_admitted(&world, &tick_zip("a")).await;
            assert_eq!(world.queue.take().len(), usize::from(!direct), "call {after}");
            after += 1;
        }
        assert!(after >= 5, "only {after} calls were tried");
    }
}

#[tokio::test]
async fn other_content_never_takes_over_a_zip_that_a_crash_left() {
    let world = World::new();
    put_in_place(&world, tick_zip("a")).await;
    assert_says(world.send(tick_zip("b")).await, &["taken by other content"]);
    world.send(tick_zip("a")).await.unwrap();
    assert_admitted(&world, &tick_zip("a")).await;
}

#[derive(Debug)]
struct Down;

#[async_trait]
impl Queue for Down {
    async fn publish(&self, _: &[Message]) -> Result<()> {
        Err(Error::Service { service: "SQS", reason: "down".into() })
    }
}

#[tokio::test]
async fn a_repeat_sends_the_message_that_the_queue_refused() {
    let world = World::new();
    let mut broken = world.clone();
    broken.services.queue = Arc::new(Down);
    assert!(broken.send(tick_zip("a")).await.unwrap_err().retry_helps());
    assert!(world.send(tick_zip("a")).await.unwrap().replay);
    assert_eq!(world.queue.take().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_racing_contents_exactly_one_is_admitted() {
    for _ in 0..25 {
        let world = World::new();
        let contents = ["a", "b", "a", "b", "c"];
        let race = |content| {
            let world = world.clone();
            tokio::spawn(async move { world.send(tick_zip(content)).await })
        };
        let outcomes = join_all(contents.map(race)).await;
        let stored = world.lake().get_bytes(&zip_key()).await.unwrap().unwrap();
        for (content, outcome) in contents.into_iter().zip(outcomes) {
            match outcome.unwrap() {
                Ok(_) => assert_admitted(&world, &tick_zip(content)).await,
                Err(Error::Refused(Refusal::IdTaken(_))) => assert!(stored != tick_zip(content)),
                Err(other) => panic!("{other}"),
            }
        }
    }
}

#[tokio::test]
async fn a_tick_may_be_a_day_ahead_and_no_more() {
    let send = async |id: &str| {
        let headers = Headers { tick: Some(id.parse().unwrap()), ..Headers::default() };
        World::new().admit(Upload::Bytes(tick_zip("a").into()), &headers).await
    };
    send("20260509T123000__a").await.unwrap();
    assert_says(send("20260509T123001__a").await, &["more than a day ahead"]);
}

#[tokio::test]
async fn a_manifest_that_contradicts_the_sender_leaves_the_id_free() {
    let headers = Headers {
        tick: Some(tick()),
        mode: Some(Mode::Delta),
        dt: Some(tick().dt()),
        project_id: Some("x".into()),
    };
    let world = World::new();
    let claims = [("tick_id", "20260508T120000__b"), ("mode", "full"), ("dt", "20260507")];
    for (key, value) in
        claims.into_iter().chain([("project_id", "y"), ("org_id", "02"), ("pipeline", "q")])
    {
        let mut manifest = serde_json::json!({"mode": "delta"});
        manifest[key] = value.into();
        let upload = Upload::Bytes(zip(&[file("_manifest.json", manifest.to_string())]).into());
        assert_says(world.admit(upload, &headers).await, &[key, value]);
    }
    assert_says(
        world.admit(Upload::Bytes(tick_zip("a").into()), &Headers::default()).await,
        &["no id"],
    );
    assert_eq!((world.keys().await, world.queue.take()), (vec![], vec![]));
}

#[tokio::test]
async fn a_large_file_is_named_by_its_path_and_leaves_no_upload_behind() {
    let world = World::new();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(format!("bronze_{TICK}.zip"));
    let large = tick_zip(vec![7; 17 << 20]);
    std::fs::write(&path, &large).unwrap();
    for replay in [false, true] {
        let admitted = world.admit(Upload::File(path.clone()), &Headers::default()).await.unwrap();
        assert_eq!(admitted.replay, replay);
        assert_admitted(&world, &large).await;
    }
}

#[tokio::test]
async fn a_zip_in_place_is_admitted_without_reading_its_data() {
    let world = World::new();
    let large = tick_zip(vec![7; 8 << 20]);
    put_in_place(&world, large.clone()).await;
    in_place(&world, large.len() as u64).await.unwrap();
    assert!(world.store.bytes_read.load(SeqCst) < 1 << 20);
    assert_admitted(&world, &large).await;
}

#[tokio::test]
async fn a_bad_zip_in_place_is_kept_and_shows_as_rejected() {
    let incomplete =
        zip(&[file("_manifest.json", r#"{"mode": "full", "files": [{"path": "lost.pq"}]}"#)]);
    let cases = [
        (b"text".to_vec(), "not a readable ZIP"),
        (incomplete, "lost.pq"),
        (tick_zip([0; 999]), "limit is 999"),
    ];
    for (zip, cause) in cases {
        let world = World::new();
        let scope = scope();
        put_in_place(&world, zip).await;
        assert_says(in_place(&world, 999).await, &[cause]);
        let status = StatusReader::read(world.lake(), &scope)
            .await
            .unwrap()
            .tick(&tick())
            .await
            .unwrap()
            .unwrap();
        assert_eq!((status.status, world.markers().await), (Status::Rejected, vec![]));
        assert!(world.lake().head(&zip_key()).await.unwrap().is_some());
        assert_says(world.send(tick_zip("a")).await, &[cause, "new id"]);
    }
}

#[tokio::test]
async fn a_replay_has_the_same_bytes_tables_and_mode() {
    let sent = |manifest: &'static str, content| {
        zip(&[file("_manifest.json", manifest), file("t.parquet", content)])
    };
    let for_another_table = r#"{"mode": "delta", "files": [{"path": "t.parquet", "table": "u"}]}"#;
    // The two words have one length and one CRC-32.
    for other in [
        sent(DELTA, "buckeroo"),
        sent(r#"{"mode": "full"}"#, "plumless"),
        sent(for_another_table, "plumless"),
    ] {
        let world = World::new();
        world.send(sent(DELTA, "plumless")).await.unwrap();
        assert_says(world.send(other).await, &["is taken by other content"]);
    }
}

#[tokio::test]
async fn a_replay_is_told_exactly_after_its_zip_has_expired() {
    let world = World::new();
    world.send(tick_zip("plumless")).await.unwrap();
    ticklake_core::ticks::replay::note_expiry(world.lake(), &scope(), &zip_key()).await.unwrap();
    world.lake().delete(&zip_key()).await.unwrap();
    assert!(world.send(tick_zip("plumless")).await.unwrap().replay);
    assert_says(world.send(tick_zip("buckeroo")).await, &["is taken by other content"]);
}

#[tokio::test]
async fn an_intact_zip_is_no_replay_of_a_damaged_one() {
    let world = World::new();
    let intact = tick_zip("plumless");
    let mut damaged = intact.clone();
    damaged[intact.windows(8).position(|bytes| bytes == b"plumless").unwrap()] ^= 1;
    put_in_place(&world, damaged).await;
    assert_says(world.send(intact.clone()).await, &["is taken by other content"]);
    in_place(&world, DEFAULT_MAX_ZIP_BYTES).await.unwrap();
    assert_says(world.send(intact).await, &["is taken by other content"]);
}
