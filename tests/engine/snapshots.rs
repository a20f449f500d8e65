//! A split snapshot takes effect whole, once its last part has come.

use std::ops::Range;

use serde_json::json;
use ticklake_core::Stage;
use ticklake_core::control::status::Status;
use ticklake_core::ticks::admission::Upload;
use ticklake_core::ticks::retry::{self, Request};
use ticklake_core::ticks::snapshots;

use crate::support::{Tick, World, id, longs};

const CONTRACT: &str =
    "table_name: t\nprimary_key: [id]\nquality: [{name: sane, check: id < 99, on_fail: reject}]";

/// With the keys 0 and 1.
async fn loaded() -> World {
    let world = World::defined(&[("contracts/t.yml", CONTRACT)]).await;
    world.load(Tick::full(1).with("t", [("id", longs(0..2))])).await;
    world
}

fn first_part(ids: Range<i64>) -> Tick {
    Tick { total_rows: json!({"t": 3}), ..Tick::full(2).with("t", [("id", longs(ids))]) }
}

fn part(number: usize, ids: Range<i64>) -> Tick {
    Tick { continues: Some(id(2)), ..Tick::delta(number).with("t", [("id", longs(ids))]) }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_part_shows_before_the_last_in_any_order() {
    let parts = [first_part(5..6), part(3, 6..7), part(4, 7..8)];
    for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2]] {
        let world = loaded().await;
        for at in order {
            assert_eq!(world.rows("silver.t", "id").await, ["0", "1"]);
            assert_eq!(world.health().await.healthy, at == order[0]);
            world.load(parts[at].clone()).await;
        }
        assert_eq!(world.rows("silver.t", "id").await, ["5", "6", "7"]);
        assert!(world.health().await.healthy);
        assert_eq!(world.status(&id(3)).await.status, Status::Done);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rejected_part_keeps_all_out_until_it_is_corrected() {
    let world = loaded().await;
    world.load(first_part(5..7)).await;
    assert_eq!(world.load(part(3, 99..100)).await.status, Status::Rejected);
    let waiting = world.status(&id(2)).await;
    assert!(waiting.reason.unwrap().contains("2 of the 3 rows of t have come"));
    assert_eq!(world.rows("bronze.t", "id").await, ["0", "1"]);

    let corrected = Upload::Bytes(part(3, 7..8).zip()).inspect(world.lake()).await.unwrap();
    world.retry(&id(3), Request { force: false, corrected: Some(corrected) }).await.unwrap();
    assert_eq!(world.rows("silver.t", "id").await, ["5", "6", "7"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_that_stays_incomplete_is_forced_or_replaced() {
    let world = loaded().await;
    world.load(first_part(5..6)).await;
    world.load(part(3, 6..7)).await;
    assert_eq!(
        world.engine().abandon_snapshot(&world.scope, &id(2)).await.unwrap(),
        [id(2), id(3)]
    );
    assert_eq!(world.force(&id(2)).await.status, Status::Queued, "its part has yet to be retried");
    world.retry(&id(3), Request::default()).await.unwrap();
    assert_eq!(world.rows("silver.t", "id").await, ["5", "6"]);

    let world = loaded().await;
    world.load(first_part(5..6)).await;
    world.load(Tick::full(9).with("t", [("id", longs([9]))])).await;
    assert_eq!(world.rows("silver.t", "id").await, ["9"]);
    assert!(world.health().await.healthy);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_is_undone_and_brought_back_whole() {
    let world = loaded().await;
    world.load(first_part(5..7)).await;
    world.load(part(3, 7..8)).await;
    assert_eq!(world.undo(&id(3)).await.ticks, [id(2), id(3)]);
    assert_eq!(world.rows("silver.t", "id").await, ["0", "1"]);

    let others = snapshots::retried_with(world.lake(), &world.scope, &id(3)).await.unwrap();
    for tick in others.iter().chain([&id(3)]) {
        retry::request(&world.services, &world.scope, tick, &Request::default()).await.unwrap();
    }
    world.run(&Stage::ALL).await;
    assert_eq!(world.rows("silver.t", "id").await, ["5", "6", "7"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_part_that_is_sent_again_under_another_id_completes_nothing() {
    let world = loaded().await;
    for tick in [first_part(5..6), part(3, 6..7), part(4, 6..7)] {
        assert_eq!(world.load(tick).await.status, Status::Queued);
    }
}
