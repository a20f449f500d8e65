//! What `status` says of a source that drifts, and which of it puts the org in trouble.

use chrono::{TimeDelta, Utc};
use ticklake_core::control::freshness;
use ticklake_core::{Error, Refusal, Scope, Stage};
use ticklake_inspect::TableOverview;

use crate::support::{Tick, World, id, longs, rows, texts};

const CONTRACT: &str =
    "table_name: t\nprimary_key: [id]\nquality: [{name: fine, check: v <> 'bad'}]
schema: [{name: id, type: long}, {name: v, type: string}]";

fn values<const N: usize>(tick: Tick, ids: [i64; N], values: [&str; N]) -> Tick {
    tick.with("t", [("id", longs(ids)), ("v", texts(values))])
}

/// The table, and whether the org is healthy.
async fn table(world: &World) -> (TableOverview, bool) {
    let health = world.health().await;
    (health.overview.tables[&"t".parse().unwrap()].clone(), health.healthy)
}

#[tokio::test(flavor = "multi_thread")]
async fn new_and_missing_columns_and_duplicate_keys_are_named() {
    let world = World::defined(&[("contracts/t.yml", CONTRACT)]).await;
    world.load(values(Tick::full(1), [1, 1, 2, 2, 3], ["a", "b", "c", "c", "d"])).await;
    world
        .load(
            Tick::delta(2)
                .with("t", [("id", longs([4])), ("v", texts(["a"])), ("extra", longs([1]))]),
        )
        .await;
    world.load(Tick::delta(3).with("t", [("id", longs([5]))])).await;
    let (found, healthy) = table(&world).await;
    assert_eq!(rows(found.drift.new_columns), ["extra"]);
    assert_eq!(rows(found.drift.missing_columns), ["v"]);
    assert_eq!((found.duplicate_keys, healthy), (1, true));

    world.load(values(Tick::full(4), [1], ["a"])).await;
    let (found, _) = table(&world).await;
    assert_eq!((found.duplicate_keys, found.drift.missing_columns.len()), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_a_snapshot_loses_to_quarantine_is_trouble_until_it_is_back() {
    let world = World::defined(&[("contracts/t.yml", CONTRACT)]).await;
    let lost = async || {
        let (found, healthy) = table(&world).await;
        (found.lost_keys, healthy)
    };
    world.load(values(Tick::full(1), [1, 2, 3, 4], ["a", "a", "a", "bad"])).await;
    assert_eq!(lost().await, (0, true), "silver never had that key");
    for number in [2, 3] {
        world.load(values(Tick::full(number), [1, 2, 3, 4], ["a", "a", "bad", "bad"])).await;
        assert_eq!(lost().await, (1, false));
    }
    world.engine().request_rebuild(&world.scope).await.unwrap();
    world.run(&Stage::ALL).await;
    assert_eq!(lost().await, (1, false));
    world.load(values(Tick::delta(4), [3], ["a"])).await;
    assert_eq!(lost().await, (0, true));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_that_is_mostly_quarantined_is_trouble_until_a_better_one() {
    let world = World::defined(&[("contracts/t.yml", CONTRACT)]).await;
    world.load(values(Tick::delta(1), [1, 2, 3], ["a", "bad", "bad"])).await;
    let (found, healthy) = table(&world).await;
    assert_eq!((found.mostly_quarantined.unwrap().tick, healthy), (id(1), false));
    world.load(values(Tick::delta(2), [4, 5], ["a", "bad"])).await;
    assert!(table(&world).await.1);
}

#[tokio::test(flavor = "multi_thread")]
async fn ticks_with_nothing_new_go_stale_by_their_watermark() {
    let contract = "table_name: t\nprimary_key: [id]\nincremental: {watermark_column: w}
freshness: {max_watermark_age_minutes: 60}";
    let world = World::defined(&[("contracts/t.yml", contract)]).await;
    for (number, hours_ago, is_stale) in [(1, 2, true), (2, -9000, true), (3, 0, false)] {
        let time = (Utc::now() - TimeDelta::hours(hours_ago)).to_rfc3339();
        let columns = [("id", longs([number as i64])), ("w", texts([time.as_str()]))];
        world.load(Tick::delta(number).with("t", columns)).await;
        assert_eq!(table(&world).await.1, !is_stale, "after tick {number}");
        let surveyed = freshness::survey(world.lake(), Utc::now()).await.unwrap();
        assert_eq!(surveyed.stale.len(), usize::from(is_stale));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_for_a_misspelt_pipeline_is_refused() {
    let world = World::defined(&[("contracts/t.yml", CONTRACT)]).await;
    let misspelt = World { scope: Scope::new("01", "pp").unwrap(), ..world };
    let sent = misspelt.admit(&values(Tick::delta(1), [1], ["a"])).await;
    assert!(matches!(sent, Err(Error::Refused(Refusal::UnknownPipeline(_)))), "{sent:?}");
    assert_eq!(misspelt.lake().scopes().await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn both_show_where_several_ticks_come_in_one_run() {
    let world = World::defined(&[("contracts/t.yml", CONTRACT)]).await;
    world.admit(&values(Tick::full(1), [1, 2, 3], ["a"; 3])).await.unwrap();
    world.admit(&values(Tick::full(2), [1, 2, 3], ["a", "a", "bad"])).await.unwrap();
    world.admit(&values(Tick::delta(3), [4], ["bad"])).await.unwrap();
    world.load(values(Tick::delta(4), [5], ["a"])).await;
    let (found, _) = table(&world).await;
    assert_eq!((found.lost_keys, found.mostly_quarantined.unwrap().tick), (1, id(3)));
}
