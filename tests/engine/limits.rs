//! A contract's limits on shrinking and on quarantine.

use std::ops::Range;
use std::sync::Arc;

use object_store::memory::InMemory;
use serde_json::json;
use ticklake_context::FileSizes;
use ticklake_core::Stage;
use ticklake_core::control::status::Status;
use ticklake_core::ticks::retry::{self, Request};

use crate::support::{Tick, World, id, longs, texts};

const KEY: &str = "primary_key: [id]";

async fn limited(limits: &str, key: &str) -> World {
    let world =
        World::over(Arc::new(InMemory::new()), FileSizes { file_rows: 8, ..FileSizes::default() });
    let contract = format!(
        "table_name: t\n{key}\nlimits: {{{limits}}}
quality: [{{name: fine, check: v <> 'bad'}}]\nsilver: {{deleted_when: v = 'gone'}}"
    );
    world.deploy(&[("contracts/t.yml", &contract)]).await.unwrap();
    world
}

/// Each run of ids with its value.
fn with(tick: Tick, runs: &[(Range<i64>, &'static str)]) -> Tick {
    let rows = || runs.iter().flat_map(|(ids, value)| ids.clone().map(move |id| (id, *value)));
    tick.with("t", [("id", longs(rows().map(|row| row.0))), ("v", texts(rows().map(|row| row.1)))])
}

async fn rejection(world: &World, tick: usize) -> Option<String> {
    let status = world.status(&id(tick)).await;
    status.reason.filter(|_| status.status == Status::Rejected)
}

async fn retry(world: &World, tick: usize, force: bool) {
    let request = Request { force, ..Request::default() };
    retry::request(&world.services, &world.scope, &id(tick), &request).await.unwrap();
    world.run(&Stage::ALL).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn shrinking_is_judged_by_live_keys_however_far_silver_is() {
    for stages in 0..3 {
        let world = limited("max_shrink: 0.5", KEY).await;
        let ticks = [
            with(Tick::delta(1), &[(100..200, "a")]),
            with(Tick::full(2), &[(0..60, "a")]),
            with(Tick::delta(3), &[(0..60, "a"), (0..40, "gone"), (60..70, "bad")]),
            with(Tick::full(4), &[(0..9, "a"), (0..9, "a"), (9..30, "bad")]),
            with(Tick::full(5), &[(0..10, "a")]),
        ];
        for tick in &ticks {
            world.admit(tick).await.unwrap();
            world.run(&Stage::ALL[..stages]).await;
        }
        world.run(&Stage::ALL).await;
        let reason = format!(
            "t: this full tick would shrink the table from 20 rows to 9, by 55%, and limits.max_shrink is 50%; if the tick is right, run `ticklake retry {} --force`",
            id(4)
        );
        assert_eq!(rejection(&world, 4).await, Some(reason), "with {stages} stages");
        assert_eq!(world.rows("silver.t", "id").await.len(), 10, "the limit itself is allowed");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rejected_tick_leaves_nothing_in_any_table_until_it_is_forced() {
    let world = limited("max_shrink: 0", "").await;
    world.load(with(Tick::full(1), &[(0..3, "a"), (0..3, "a"), (3..5, "gone")])).await;
    world.load(with(Tick::full(2), &[]).with("other", [("id", longs([1]))])).await;
    retry(&world, 2, false).await;
    assert!(rejection(&world, 2).await.unwrap().contains("from 6 rows to 0, by 100%"));
    assert_eq!(world.lake().list(&world.folder("bronze.other")).await.unwrap(), []);
    retry(&world, 2, true).await;
    assert_eq!(world.status(&id(2)).await.status, Status::Done);
    assert_eq!(world.rows("silver.t", "id").await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_full_tick_counts_newer_rows_and_a_superseded_one_shrinks_nothing() {
    let world = limited("max_shrink: 50%", KEY).await;
    world.load(with(Tick::full(2), &[(0..4, "a")])).await;
    world.load(with(Tick::delta(5), &[(4..20, "a")])).await;
    assert_eq!(world.load(with(Tick::full(1), &[])).await.status, Status::Done);
    assert_eq!(world.load(with(Tick::full(3), &[(0..3, "a")])).await.status, Status::Done);
    assert_eq!(world.rows("silver.t", "id").await.len(), 19);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_split_snapshot_is_judged_by_its_total() {
    let world = limited("max_shrink: 0.25", KEY).await;
    world.load(with(Tick::full(1), &[(0..20, "a")])).await;
    for (number, total) in [(2, 14), (4, 15)] {
        let first = with(Tick::full(number), &[(0..5, "a")]);
        world.load(Tick { total_rows: json!({"t": total}), ..first }).await;
        world.load(with(Tick::delta(number + 1), &[(5..total, "a")])).await;
    }
    assert!(rejection(&world, 2).await.unwrap().contains("from 20 rows to 14"));
    assert!(rejection(&world, 3).await.unwrap().contains("continues the snapshot"));
    assert_eq!(world.rows("silver.t", "id").await.len(), 15);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_with_too_much_for_the_quarantine_is_rejected_and_blocks_no_other() {
    let world = limited("max_quarantined: 10%", KEY).await;
    world.admit(&with(Tick::delta(1), &[(0..26, "a"), (26..29, "bad")])).await.unwrap();
    world.load(with(Tick::delta(2), &[(0..8, "a"), (8..9, "gone"), (9..10, "bad")])).await;
    let reason = rejection(&world, 1).await.unwrap();
    let expected =
        "3 of the tick's 29 rows would go to quarantine, 10.4%, and limits.max_quarantined is 10%";
    assert!(reason.contains(expected), "{reason}");
    assert_eq!(world.rows("bronze.t", "id").await.len(), 10);
    retry(&world, 1, true).await;
    assert_eq!(world.rows("quarantine.t", "id").await.len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_row_that_a_lookback_sends_again_is_not_held_against_its_delta() {
    let world = limited("max_quarantined: 10%", KEY).await;
    let ticks = [
        (with(Tick::full(1), &[(0..99, "a"), (99..100, "bad")]), Status::Done),
        (with(Tick::delta(2), &[(99..100, "bad")]), Status::Done),
        (with(Tick::delta(3), &[(98..100, "bad")]), Status::Rejected),
        (with(Tick::full(4), &[(99..100, "bad")]), Status::Rejected),
    ];
    for (tick, expected) in ticks {
        assert_eq!(world.load(tick).await.status, expected);
    }
}
