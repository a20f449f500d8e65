//! `retry` and `rebuild`.

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray};
use ticklake_bronze::Reloaded;
use ticklake_core::control::status::Status;
use ticklake_core::model::layout;
use ticklake_core::store::pending;
use ticklake_core::ticks::admission::Upload;
use ticklake_core::ticks::retry::Request;
use ticklake_core::{Error, Refusal, Stage};

use crate::support::faults::{Fault, Process};
use crate::support::{Tick, World, id, longs, rows, texts};

const STRICT: &str =
    "table_name: t\nprimary_key: [id]\nquality: [{name: small, check: id < 10, on_fail: reject}]";
const GOLD: (&str, &str) =
    ("gold/g.yml", "table_name: g\nsources: [{origem: a, sql: select * from silver.t}]");

fn tick(number: usize, ids: &[i64]) -> Tick {
    Tick::delta(number).with("t", [("id", longs(ids.iter().copied()))])
}

async fn corrected(world: &World, tick: &Tick) -> Request {
    let zip = Upload::Bytes(tick.zip()).inspect(world.lake()).await.unwrap();
    Request { force: false, corrected: Some(zip) }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_that_a_wrong_rule_rejected_is_loaded_once_the_rule_is_gone() {
    let world = World::defined(&[("contracts/t.yml", STRICT)]).await;
    assert_eq!(world.load(tick(1, &[1, 20])).await.status, Status::Rejected);
    assert_eq!(world.retry(&id(1), Request::default()).await.unwrap().status, Status::Rejected);
    world.deploy(&[("contracts/t.yml", "table_name: t\nprimary_key: [id]")]).await.unwrap();
    for _ in 0..2 {
        let status = world.retry(&id(1), Request::default()).await.unwrap();
        assert_eq!((status.status, status.retries), (Status::Done, 2));
    }
    assert!(world.admit(&tick(1, &[1, 20])).await.unwrap().replay);
    world.run(&Stage::ALL).await;
    assert_eq!(world.rows("bronze.t", "id").await, rows([1, 20]));
    assert_eq!(pending::list_all(world.lake()).await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_corrected_zip_stands_in_for_a_rejected_one_and_for_no_other() {
    let world = World::defined(&[("contracts/t.yml", STRICT)]).await;
    let original = world.load(tick(1, &[1, 20])).await.zip_key;
    let other_id = world.retry(&id(1), corrected(&world, &tick(2, &[1, 2])).await).await;
    assert!(other_id.unwrap_err().to_string().contains("tick_id"));
    let status = world.retry(&id(1), corrected(&world, &tick(1, &[1, 2])).await).await.unwrap();
    assert_eq!(status.status, Status::Done);
    assert!(world.lake().head(&original.as_str().into()).await.unwrap().is_some());
    let again = world.retry(&id(1), corrected(&world, &tick(1, &[3])).await).await;
    assert!(again.unwrap_err().to_string().contains("cannot be replaced"));
    assert!(matches!(
        world.admit(&tick(1, &[1, 20])).await,
        Err(Error::Refused(Refusal::IdTaken(_)))
    ));
    world.engine().reload(&world.scope).await.unwrap();
    assert_eq!(world.rows("bronze.t", "id").await, rows([1, 2]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_that_killed_its_workers_is_loaded_by_a_retry() {
    let world = World::new();
    world.admit(&tick(1, &[1])).await.unwrap();
    for _ in 0..5 {
        let dying = Process::dying_on("incoming/".into()).view(&world);
        dying.engine().run(&world.scope, Stage::Bronze).await.unwrap_err();
        pending::record_worker_crashes(world.lake(), &world.scope, |_| true).await.unwrap();
    }
    world.run(&Stage::ALL).await;
    assert_eq!(world.status(&id(1)).await.status, Status::Failed);
    assert_eq!(world.retry(&id(1), Request::default()).await.unwrap().status, Status::Done);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rebuild_mends_tables_whose_files_were_lost() {
    let constant = ("gold/c.yml", "table_name: c\nsources: [{origem: b, sql: select 1 as one}]");
    let world = World::defined(&[("contracts/t.yml", STRICT), GOLD, constant]).await;
    world.load(tick(1, &[1, 2])).await;
    for table in ["silver.t", "gold.g", "gold.c"] {
        for file in world.files(table).await {
            world.lake().delete(&world.folder(table).join(file)).await.unwrap();
        }
    }
    let commits = world.commits("silver.t").await.len();
    world.engine().request_rebuild(&world.scope).await.unwrap();
    assert!(pending::list_all(world.lake()).await.unwrap()[0].marker.is_work());
    world.run(&[Stage::Silver, Stage::Gold]).await;
    assert_eq!(world.commits("silver.t").await.len(), commits + 1);
    assert_eq!(world.rows("gold.g", "id").await, rows([1, 2]));
    assert_eq!(world.rows("gold.c", "one").await, rows([1]));
}

fn zoned(zone: &str) -> String {
    format!("table_name: t\nprimary_key: [id]\nsource: {{timezone: {zone}}}")
}

fn at_noon(tick: Tick, id: i64) -> Tick {
    let noon: ArrayRef = Arc::new(TimestampMicrosecondArray::from(vec![12 * 3_600_000_000]));
    tick.with("t", [("id", longs([id])), ("at", noon)])
}

async fn hours(world: &World, table: &str) -> Vec<String> {
    world
        .query(&format!("select id, date_part('hour', \"at\" at time zone 'UTC') from {table}"))
        .await
        .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_time_zone_is_put_right_from_the_zips() {
    let world = World::defined(&[("contracts/t.yml", &zoned("UTC")), GOLD]).await;
    world.load(at_noon(Tick::delta(1), 1)).await;
    world.load(at_noon(Tick::delta(2), 2)).await;
    world.deploy(&[("contracts/t.yml", &zoned("America/Sao_Paulo")), GOLD]).await.unwrap();
    let commits = world.commits("bronze.t").await.len();
    let messages = world.queue.take();
    assert_eq!(
        world.engine().reload(&world.scope).await.unwrap(),
        Reloaded { ticks: 2, ticks_kept: 0 }
    );
    world.run(&Stage::ALL).await;
    let new_commits = world.commits("bronze.t").await.split_off(commits);
    assert_eq!(
        new_commits.iter().filter(|commit| commit.contains(r#""dataChange":true"#)).count(),
        1
    );
    for table in ["bronze.t", "silver.t", "gold.g"] {
        assert_eq!(hours(&world, table).await, ["1|15", "2|15"], "{table}");
    }
    assert!(!messages.is_empty() && world.queue.take().is_empty());
    assert_eq!(world.rows("control.processed_files", "source_table").await.len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expired_zip_stops_a_rebuild_until_a_full_tick_supersedes_it() {
    let mut world = World::defined(&[("contracts/t.yml", &zoned("UTC"))]).await;
    world.settings.sizes.merge_files = 2;
    world.load(at_noon(Tick::delta(1), 1)).await;
    world.load(at_noon(Tick::delta(2), 2)).await;
    let zip = layout::incoming(&world.scope, &layout::zip_name(&id(1)));
    world.lake().delete(&zip).await.unwrap();
    world.deploy(&[("contracts/t.yml", &zoned("America/Sao_Paulo"))]).await.unwrap();
    let refusal = world.engine().reload(&world.scope).await.unwrap_err();
    assert!(!refusal.retry_helps() && refusal.to_string().contains(zip.as_ref()), "{refusal}");
    assert_eq!(hours(&world, "bronze.t").await, ["1|12", "2|12"]);
    world.load(at_noon(Tick::full(3), 3)).await;
    assert_eq!(
        world.engine().reload(&world.scope).await.unwrap(),
        Reloaded { ticks: 2, ticks_kept: 1 }
    );
    assert_eq!(hours(&world, "bronze.t").await, ["1|12", "2|15", "3|15"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rebuild_from_zips_settles_types_again_and_never_rejects_a_loaded_tick() {
    let typed = |kind| format!("table_name: t\nschema: [{{name: id, type: {kind}}}]");
    let world = World::defined(&[("contracts/t.yml", &typed("long"))]).await;
    assert_eq!(
        world
            .load(Tick::delta(1).with("t", [("id", texts(["7", "x"]))]))
            .await
            .tables
            .values()
            .next()
            .unwrap()
            .rescued,
        1
    );
    let rule = "\nquality: [{name: no_x, check: \"id <> 'x'\", on_fail: reject}]";
    world.deploy(&[("contracts/t.yml", &(typed("string") + rule))]).await.unwrap();
    assert!(world.engine().reload(&world.scope).await.unwrap_err().to_string().contains("no_x"));
    world.deploy(&[("contracts/t.yml", &typed("string"))]).await.unwrap();
    world.engine().reload(&world.scope).await.unwrap();
    assert_eq!(world.rows("bronze.t", "id _metadata_rescued").await, ["7|-", "x|-"]);
    assert_eq!(world.status(&id(1)).await.tables.values().next().unwrap().rescued, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_that_is_loaded_during_a_rebuild_from_zips_is_part_of_it() {
    for at in (0..).step_by(2) {
        let world = World::defined(&[("contracts/t.yml", &zoned("UTC"))]).await;
        world.load(at_noon(Tick::delta(1), 1)).await;
        let process = Process::new(Some((at, Fault::Stall)), None);
        let view = process.view(&world);
        let mut stalls = process.stalled.subscribe();
        let mut reload = tokio::spawn(async move { view.engine().reload(&view.scope).await });
        tokio::select! {
            _ = &mut reload => return assert!(at > 10),
            _ = stalls.wait_for(|stalled| *stalled) => {}
        }
        world.load(at_noon(Tick::delta(2), 2)).await;
        process.stalled.send_replace(false);
        reload.await.unwrap().unwrap();
        world.run(&Stage::ALL).await;
        assert_eq!(world.rows("bronze.t", "id").await, rows([1, 2]), "stalled at {at}");
        assert_eq!(world.rows("silver.t", "id").await, rows([1, 2]), "stalled at {at}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rebuild_from_zips_that_would_lose_a_renamed_tables_rows_is_refused() {
    let world = World::defined(&[("contracts/u.yml", "table_name: u\nprevious_names: [t]")]).await;
    world.load(tick(1, &[1])).await;
    world.load(Tick::delta(2).with("u", [("id", longs([2]))])).await;
    world.deploy(&[("contracts/u.yml", "table_name: u")]).await.unwrap();
    let refusal = world.engine().reload(&world.scope).await.unwrap_err();
    assert!(refusal.to_string().contains("previous_names"), "{refusal}");
    assert_eq!(world.rows("bronze.u", "id").await, rows([1, 2]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rebuild_from_zips_finds_the_ticks_of_a_rename_that_was_undone() {
    let old = ("contracts/t.yml", "table_name: t");
    let world = World::defined(&[old]).await;
    world.load(tick(1, &[1])).await;
    world.deploy(&[("contracts/u.yml", "table_name: u\nprevious_names: [t]")]).await.unwrap();
    world.load(Tick::delta(2).with("u", [("id", longs([2]))])).await;
    world.deploy(&[old]).await.unwrap();
    assert_eq!(world.engine().reload(&world.scope).await.unwrap().ticks, 2);
    assert_eq!(world.rows("bronze.t", "id").await, rows([1, 2]));
}
