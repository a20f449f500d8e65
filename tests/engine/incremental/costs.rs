//! What a refresh reads and writes.

use chrono::TimeDelta;
use ticklake_engine::MaintainOptions;
use ticklake_state::RefreshWay::{Incremental, Whole};

use super::{Row, assert_all_equal, deploy, refreshes, row, send, source, way, world_of};
use crate::support::{Tick, World, longs};

const JOINED: &str = "select a.id, a.n, b.s from silver.a a join silver.b b on a.k = b.id";

fn many(count: i64) -> Vec<Row<'static>> {
    (0..count).map(|id| row(id, id % 50, id, "x")).collect()
}

async fn joined_world(rows: i64) -> World {
    let world = world_of(1000, &[("g", source(JOINED))]).await;
    send(&world, 1, "b", &many(50)).await;
    // Each tick's rows are appended, so that gold has many files whatever its batches' sizes.
    for (at, rows) in many(rows).chunks(1000).enumerate() {
        send(&world, 2 + at, "a", rows).await;
    }
    world
}

#[tokio::test(flavor = "multi_thread")]
async fn an_update_rewrites_only_the_file_that_has_the_row() {
    let world = joined_world(6000).await;
    let before = world.files("gold.g").await;
    assert_eq!(before.len(), 6);

    send(&world, 20, "a", &[row(2500, 0, -1, "x"), row(2501, 1, 0, "gone")]).await;
    let after = world.files("gold.g").await;
    assert_eq!((after.len(), after.iter().filter(|file| before.contains(file)).count()), (6, 5));
    let refresh = refreshes(&world, "g").await.remove(0);
    assert_eq!((refresh.way, refresh.rows_removed, refresh.rows_added), (Incremental, 2, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_search_by_key_opens_only_the_files_that_can_have_it() {
    let sql = "select b.id, a.s from silver.b b left join silver.a a on a.id = b.n";
    let world = world_of(100, &[("g", source(sql))]).await;
    send(&world, 1, "a", &many(1000)).await;
    send(&world, 2, "b", &[row(1, 0, 5, "x")]).await;
    for file in world.snapshot("silver.a").await.unwrap().files {
        if file.statistic("minValues", "id").unwrap().as_i64() > Some(500) {
            world.lake().delete(&file.key(&world.folder("silver.a"))).await.unwrap();
        }
    }
    assert!(world.query("select max(s) from silver.a").await.is_err());
    send(&world, 3, "b", &[row(2, 0, 300, "x"), row(3, 0, 7000, "x")]).await;
    assert_eq!(world.rows("gold.g", "id s").await, ["1|x", "2|x", "3|-"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refresh_that_changes_no_row_makes_no_commit() {
    for incremental_bytes in [0, u64::MAX] {
        let top = source("select id from silver.a order by n limit 1");
        let mut world = world_of(1000, &[("g", source(JOINED)), ("top", top)]).await;
        world.settings.sizes.incremental_bytes = incremental_bytes;
        send(&world, 1, "b", &many(3)).await;
        send(&world, 2, "a", &many(3)).await;
        let commits =
            async || (world.commits("gold.g").await.len(), world.commits("gold.top").await.len());
        let before = commits().await;
        send(
            &world,
            3,
            "a",
            &[row(1, 1, 1, "a column that is not read"), row(9, 9, 9, "no match")],
        )
        .await;
        assert_eq!(commits().await, before);
        send(&world, 4, "a", &[row(1, 1, -1, "x")]).await;
        assert_eq!(commits().await, (before.0 + 1, before.1 + 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_bytes_decide_between_the_change_and_a_whole_run() {
    let mut world = world_of(1000, &[("g", source(JOINED))]).await;
    world.settings.sizes.incremental_bytes = 100_000;
    send(&world, 1, "b", &many(50)).await;
    send(&world, 2, "a", &many(10)).await;
    assert_eq!(way(&world, "g").await.0, Whole);
    send(&world, 3, "a", &many(11)).await;
    assert_eq!(way(&world, "g").await, (Whole, "what it reads is small".into()));
    send(&world, 4, "a", &many(8000)).await;
    send(&world, 5, "a", &[row(7, 7, -7, "x")]).await;
    assert_eq!(way(&world, "g").await.0, Incremental);
    let all_changed: Vec<_> = (0..8000).map(|id| row(id, id % 50, -id, "x")).collect();
    send(&world, 6, "a", &all_changed).await;
    assert_eq!(way(&world, "g").await, (Whole, "much of what it reads has changed".into()));
    assert_all_equal(&world).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_are_stored_once_until_a_mapping_adds_to_them() {
    let totals = source("select s, sum(n) as total from silver.a group by s");
    let world = world_of(1000, &[("g", totals.clone())]).await;
    send(&world, 1, "a", &many(3)).await;
    let columns = world.snapshot("gold.g").await.unwrap().schema.0.fields().len();
    assert_eq!(columns, 3, "the hidden counts are in no Delta table");

    let mapped =
        format!("{totals}\nmappings: [{{file: m.csv, match: {{s: s}}, add: {{label: '?'}}}}]");
    for (number, definition) in [(2, mapped), (4, totals)] {
        deploy(&world, &[("g", definition)]).await;
        world.load(Tick::delta(number).with("other", [("id", longs([1]))])).await;
        let options = MaintainOptions { keep: TimeDelta::zero(), delete: true };
        assert!(world.engine().maintain(&world.scope, options).await.unwrap().damaged.is_empty());
        send(&world, number + 1, "a", &[row(1, 1, number as i64, "y")]).await;
        assert_all_equal(&world).await;
        assert_ne!(way(&world, "g").await.0, Whole);
    }
}
