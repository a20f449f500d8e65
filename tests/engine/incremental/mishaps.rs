//! Maintained tables under errors, damage, undo and erasure, and what `verify` makes of a wrong one.

use object_store::ObjectStoreExt;
use ticklake_core::control::status::Status;
use ticklake_core::model::layout;
use ticklake_core::model::table_id::TableId;
use ticklake_gold::Verdict;
use ticklake_state::RefreshWay::{Incremental, Whole};

use super::{assert_all_equal, row, send, source, verdicts, way, with_rows, world_of};
use crate::support::operator::CLEAN_UP;
use crate::support::{Tick, id};

const TOTALS: &str = "select s, sum(n) as total from silver.a group by s";

#[tokio::test(flavor = "multi_thread")]
async fn an_error_that_only_a_removed_row_raises_fails_nothing() {
    let sql =
        "select a.n / b.n as ratio from silver.a a join silver.b b using (k) where a.n / b.n > 0";
    let world = world_of(100, &[("g", source(sql))]).await;
    let both = |number, a, b| with_rows(with_rows(Tick::delta(number), "a", &[a]), "b", &[b]);
    world.load(both(1, row(1, 1, 6, "x"), row(1, 1, 3, "x"))).await;
    // The old row of `a` meets the new one of `b`, although the two never stood together.
    let status = world.load(both(2, row(1, 2, 6, "x"), row(1, 1, 0, "x"))).await;
    assert_eq!(status.status, Status::Done);
    assert_eq!(way(&world, "g").await, (Whole, "refreshing it in parts raised an error".into()));
    assert!(world.rows("gold.g", "ratio").await.is_empty());

    let status = world.load(with_rows(Tick::delta(3), "a", &[row(1, 1, 6, "x")])).await;
    assert!(status.reason.unwrap().contains("division by zero"));
    send(&world, 4, "b", &[row(1, 1, 2, "x")]).await;
    assert_eq!(world.rows("gold.g", "ratio").await, ["3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn floats_do_not_drift_after_a_huge_value_has_come_and_gone() {
    let sql = "select k, sum(n * 0.1::float8) as total from silver.a group by k";
    let world = world_of(100, &[("g", source(sql))]).await;
    send(&world, 1, "a", &[row(1, 1, 5, "x")]).await;
    send(&world, 2, "a", &[row(2, 1, i64::MAX, "x")]).await;
    send(&world, 3, "a", &[row(2, 1, 0, "gone")]).await;
    assert_eq!(way(&world, "g").await.0, Incremental);
    assert_eq!(world.rows("gold.g", "total").await, ["0.5"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn lost_hidden_rows_cost_a_whole_run_and_nothing_else() {
    let world = world_of(100, &[("g", source(TOTALS))]).await;
    send(&world, 1, "a", &[row(1, 1, 5, "x")]).await;
    let hidden = layout::table_state(&world.scope, &TableId::parse("gold.g").unwrap());
    let files = world.lake().list(&hidden).await.unwrap();
    assert_eq!(files.len(), 1);
    world.lake().delete(&files[0].location).await.unwrap();
    for (number, expected) in [(2, Whole), (3, Whole), (4, Incremental)] {
        send(&world, number, "a", &[row(number as i64, 1, 1, "x")]).await;
        assert_eq!(way(&world, "g").await.0, expected);
    }
    assert_eq!(world.rows("gold.g", "total").await, ["8"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_undone_tick_leaves_the_totals() {
    let world = world_of(100, &[("g", source(TOTALS))]).await;
    for number in 1..=3 {
        send(&world, number, "a", &[row(number as i64, 1, 10_i64.pow(number as u32), "x")]).await;
    }
    world.undo(&id(2)).await;
    send(&world, 4, "a", &[row(4, 1, 1, "x")]).await;
    assert_eq!(world.rows("gold.g", "total").await, ["1011"]);
    assert_eq!(way(&world, "g").await.0, Incremental);
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_finds_a_wrong_row_and_a_wrong_float() {
    let float = "select id, n * 0.5::float8 as half from silver.a";
    let gold = [("exact", source("select id, n from silver.a")), ("float", source(float))];
    let world = world_of(100, &gold).await;
    let file = async |table: &str| {
        let stored = world.snapshot(table).await.unwrap().files.remove(0);
        stored.key(&world.folder(table))
    };
    send(&world, 1, "a", &[row(1, 1, 4, "x")]).await;
    send(&world, 2, "a", &[row(1, 1, 5, "x")]).await;
    let old = [file("gold.exact").await, file("gold.float").await];
    send(&world, 3, "a", &[row(1, 1, 7, "x")]).await;
    assert_all_equal(&world).await;

    // Each has the size of the file that it replaces, and so passes for whole.
    for (old, table) in old.iter().zip(["gold.exact", "gold.float"]) {
        world.lake().store().copy(old, &file(table).await).await.unwrap();
    }
    let different = Verdict::Different { rows: 1, differing: 2 };
    assert_eq!(verdicts(&world).await, gold.map(|(name, _)| (name.to_owned(), different.clone())));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_of_an_unchanged_gold_table_keeps_no_old_version_of_silver() {
    let gold = [("g", source("select id from silver.a")), ("h", source("select id from gold.g"))];
    let world = world_of(100, &gold).await;
    for number in 1..=3 {
        send(&world, number, "a", &[row(1, 1, number as i64, "x")]).await;
    }
    world.engine().maintain(&world.scope, CLEAN_UP).await.unwrap();
    assert_eq!(
        (world.commits("silver.a").await.len(), world.commits("gold.h").await.len()),
        (1, 1)
    );
}
