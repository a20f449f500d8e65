//! Every delivered version of a key, and why one won.

use ticklake_inspect::why::Why;

use super::{ask, named};
use crate::support::{Tick, World, id, longs};

const CONTRACT: &str = "table_name: o
primary_key: [id]
incremental: {watermark_column: at}
quality: [{name: positive, check: 'v >= 0'}, {name: small, check: 'v < 99', on_fail: warn}]
silver: {deleted_when: 'v = 0'}";

/// Rows of an id, a watermark and a value.
fn orders(tick: Tick, rows: &[[i64; 3]]) -> Tick {
    let column = |at: usize| longs(rows.iter().map(|row| row[at]));
    tick.with("o", [("id", column(0)), ("at", column(1)), ("v", column(2))])
}

fn story(why: &Why) -> Vec<String> {
    let versions = why.keys.iter().flat_map(|key| &key.versions);
    let line = |version: &ticklake_inspect::why::Delivery| {
        let tick = version.tick_id.chars().last().unwrap();
        let cited = if version.stored { "*" } else { "" };
        format!(
            "{tick}:{}{cited} {}: {}",
            version.source_row,
            version.outcome.as_str(),
            version.reason
        )
    };
    versions.map(line).collect()
}

async fn lake() -> World {
    let world = World::defined(&[("contracts/o.yml", CONTRACT)]).await;
    world.load(orders(Tick::full(1), &[[1, 9, 1]])).await;
    world.load(orders(Tick::full(2), &[[1, 1, 10], [2, 1, 20], [3, 1, 30]])).await;
    world.load(orders(Tick::delta(4), &[[1, 2, 12], [1, 5, -1], [2, 2, 0], [3, 1, 30]])).await;
    world.load(orders(Tick::delta(3), &[[1, 2, 11], [4, 1, -4], [5, 1, 50], [5, 1, 100]])).await;
    world
}

#[tokio::test(flavor = "multi_thread")]
async fn every_version_of_a_key_is_shown_with_what_became_of_it() {
    let world = lake().await;
    let why = async |condition| ask(&world, "silver.o", condition, None).await.unwrap();
    let one = why("id = 1").await;
    assert_eq!(
        story(&one),
        [
            &format!("1:0 superseded: it is before the full tick {}", id(2)),
            "2:0 lost: the winner has a greater at",
            "3:0 lost: the winner has the same at and came in a later tick",
            "4:0* won: it has the same at and came in a later tick",
            "4:1 quarantined: it fails positive",
        ]
    );
    assert_eq!((named(&one), &one.rows[0]["v"]), ("o1".into(), &12.into()));
    let resent = [
        "2:2* lost: the winner has the same values and came in a later tick",
        "4:3 won: it has the same values and came in a later tick",
    ];
    assert_eq!(story(&why("id = 3").await), resent);
    assert_eq!(
        story(&why("id = 5").await)[1],
        "3:3* won: it has the same at and came later in the file"
    );

    let deleted = why("id = 2").await;
    assert!(deleted.rows.is_empty() && !deleted.keys[0].present);
    assert_eq!(story(&deleted)[1], "4:2 deleted: it has a greater at, and it meets deleted_when");
    assert_eq!(story(&why("id = 4").await), ["3:1 quarantined: it fails positive"]);
    // Key 1 had this value once, and its row in silver no longer does.
    assert!(why("v = 10").await.keys.is_empty());
    // The deleting row throws here, and silver's own rows do not.
    assert_eq!(named(&why("120 / v = 10").await), "o1");
}

#[tokio::test(flavor = "multi_thread")]
async fn versions_that_silver_has_not_taken_in_are_left_out() {
    let world = lake().await;
    let broken = CONTRACT.replace("'v = 0'", "'missing = 0'");
    world.deploy(&[("contracts/o.yml", &broken)]).await.unwrap();
    assert!(world.load(orders(Tick::delta(5), &[[5, 7, 7]])).await.reason.is_some());
    assert_eq!(story(&ask(&world, "silver.o", "id = 5", None).await.unwrap()).len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_key_each_row_stands_alone() {
    let world = World::defined(&[("contracts/o.yml", "table_name: o")]).await;
    world.load(orders(Tick::full(1), &[[1, 1, 1], [1, 1, 1], [2, 1, 1]])).await;
    let why = ask(&world, "silver.o", "id = 1", None).await.unwrap();
    let stands = "won: the table has no key, so no row replaces it";
    assert_eq!(story(&why), [format!("1:0* {stands}"), format!("1:1* {stands}")]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_report_gets_each_rule_s_count_and_each_tick_s_times() {
    let world = lake().await;
    let quality = ticklake_inspect::quality(&world.engine().context(&world.scope)).await.unwrap();
    let counts: Vec<_> = quality.iter().map(|rule| (rule.rule.as_str(), rule.failed)).collect();
    assert_eq!(counts, [("positive", Some(2)), ("small", Some(1))]);

    world.admit(&orders(Tick::delta(5), &[[6, 1, 1]])).await.unwrap();
    world.run(&[ticklake_core::Stage::Bronze]).await;
    let ticks =
        ticklake_inspect::timed_ticks(&world.engine().context(&world.scope), 3).await.unwrap();
    assert_eq!(ticks.iter().map(|tick| tick.reached.len()).collect::<Vec<_>>(), [3, 3, 1]);
    // Tick 4 was loaded before tick 3, and each wholly before the next arrived.
    let times =
        [1, 0, 2].map(|at| [vec![ticks[at].status.queued_at], ticks[at].reached.clone()].concat());
    assert!(times.concat().is_sorted());
}
