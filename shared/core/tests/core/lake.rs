use std::sync::atomic::Ordering::SeqCst;

use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde_json::{Value, json};
use ticklake_core::{Error, Put};

use crate::World;
use crate::faulty_store::Fault;
use crate::raw_zip::tick_zip;

#[tokio::test]
async fn a_store_that_ignores_conditional_writes_is_refused_before_a_tick_is_stored() {
    let world = World::new();
    world.store.ignores_conditions.store(true, SeqCst);
    for _ in 0..2 {
        assert!(matches!(world.send(tick_zip("a")).await, Err(Error::NoConditionalWrites)));
    }
    assert_eq!(world.keys().await, ["_lake.json"]);
}

#[tokio::test]
async fn a_lake_is_verified_once() {
    let world = World::new();
    world.lake().verify().await.unwrap();
    world.store.arm(Fault { after: 0, lands: false });
    world.lake().verify().await.unwrap();
    assert!(!world.store.fired());
}

#[tokio::test]
async fn a_record_is_created_once_and_a_writer_knows_its_own() {
    let world = World::new();
    let key = Path::from("k");
    let create = async |n: u8| world.lake().create(&key, &json!({"n": n})).await.unwrap();
    assert_eq!((create(1).await, create(1).await), (Put::Created, Put::Created));
    assert_eq!(create(2).await, Put::Existing(json!({"format": 1, "n": 1})));
}

#[tokio::test]
async fn a_newer_or_damaged_record_is_an_error_that_no_retry_helps() {
    let world = World::new();
    let key = Path::from("k");
    for (content, remedy) in [(r#"{"format": 3}"#, "upgrade"), ("{", "restore"), ("{}", "restore")]
    {
        world.lake().store().put(&key, content.into()).await.unwrap();
        let error = world.lake().get::<Value>(&key).await.unwrap_err();
        assert!(error.to_string().contains(remedy) && !error.retry_helps(), "{error}");
    }
}

#[test]
fn keys_in_messages_carry_the_prefix() {
    let world = World::new();
    assert_eq!(world.lake().full_key(&Path::from("a/b")), "data/a/b");
    assert_eq!(world.lake().relative_key("data/a/b"), Some(Path::from("a/b")));
    for outside in ["database/a/b", "a/b", "data/../a"] {
        assert_eq!(world.lake().relative_key(outside), None);
    }
}
