//! An undone tick leaves every table as a lake that never had it would.

use ticklake_core::control::status::Status;
use ticklake_core::ticks::retry::Request;
use ticklake_core::{Error, Refusal, Stage};
use ticklake_engine::preview;

use crate::support::{Tick, World, id, longs, rows, texts};

const FILES: [(&str, &str); 3] = [
    ("contracts/t.yml", "table_name: t\nprimary_key: [id]\nsilver: {history: true}"),
    ("contracts/u.yml", "table_name: u"),
    ("gold/g.yml", "table_name: g\nsources: [{origem: a, sql: select sum(v) as n from silver.t}]"),
];

fn values<const N: usize>(tick: Tick, ids: [i64; N], values: [i64; N]) -> Tick {
    tick.with("t", [("id", longs(ids)), ("v", longs(values))])
}

/// Each table's columns and rows.
async fn tables(world: &World) -> Vec<String> {
    let mut found = Vec::new();
    for table in ["bronze.t", "bronze.u", "silver.t", "silver.t_history", "silver.u", "gold.g"] {
        let Some(snapshot) = world.snapshot(table).await else { continue };
        let names = snapshot.schema.0.fields().iter().map(|field| field.name().as_str());
        let names: Vec<_> = names.filter(|name| !name.ends_with("loaded_at")).collect();
        found.push(format!(
            "{table} {:?} {:?}",
            snapshot.schema,
            world.rows(table, &names.join(" ")).await
        ));
    }
    found.extend(world.rows("control.processed_files", "ingestion_id source_table").await);
    found
}

#[tokio::test(flavor = "multi_thread")]
async fn undoing_any_tick_gives_the_lake_that_never_had_it() {
    let ticks = [
        values(Tick::full(1), [1, 2], [10, 20]),
        values(Tick::delta(2), [2, 3], [21, 30]),
        Tick::delta(3).with("t", [("id", longs([1])), ("v", longs([11])), ("stray", texts(["x"]))]),
        values(Tick::full(4), [3], [31]).with("u", [("id", longs([1]))]),
        values(Tick::delta(5), [4], [40]),
    ];
    for wrong in &ticks {
        let world = World::defined(&FILES).await;
        let never = World::defined(&FILES).await;
        for tick in &ticks {
            world.load(tick.clone()).await;
            if tick.id != wrong.id {
                never.load(tick.clone()).await;
            }
        }
        let with_it = tables(&world).await;
        world.undo(&wrong.id).await;
        assert_eq!(tables(&world).await, tables(&never).await, "without {}", wrong.id);
        assert!(world.health().await.healthy);

        assert_eq!(world.retry(&wrong.id, Request::default()).await.unwrap().status, Status::Done);
        assert_eq!(tables(&world).await, with_it, "with {} again", wrong.id);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_a_resend_nor_a_rebuild_brings_it_back() {
    let world = World::defined(&FILES).await;
    let wrong = values(Tick::delta(2), [1], [999]);
    world.load(values(Tick::delta(1), [1], [10])).await;
    world.load(wrong.clone()).await;
    world.undo(&id(2)).await;

    let resent = world.admit(&wrong).await;
    assert!(matches!(resent, Err(Error::Refused(Refusal::AlreadyRejected { .. }))), "{resent:?}");
    world.engine().reload(&world.scope).await.unwrap();
    world.run(&Stage::ALL).await;
    assert_eq!(world.rows("gold.g", "n").await, ["10"]);
    let status = world.status(&id(2)).await;
    assert_eq!((status.status, status.undone), (Status::Rejected, true));
    assert_eq!(world.undo(&id(2)).await.bronze_rows, [].into(), "a second undo finds nothing");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_leaves_the_other_tables_alone() {
    let world = World::defined(&FILES).await;
    world.load(values(Tick::delta(1), [1], [10]).with("u", [("id", longs([1]))])).await;
    world.load(values(Tick::delta(2), [1], [999])).await;
    let files = async || [world.files("bronze.u").await, world.files("silver.u").await];
    let before = files().await;
    world.undo(&id(2)).await;
    assert_eq!(files().await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_follows_a_table_that_was_renamed_since() {
    let world = World::defined(&FILES).await;
    world.load(values(Tick::full(1), [1], [10])).await;
    world.load(values(Tick::full(2), [2], [999])).await;
    let renamed = "table_name: s\nprevious_names: [t]\nprimary_key: [id]";
    world.deploy(&[("contracts/s.yml", renamed)]).await.unwrap();
    world.run(&Stage::ALL).await;
    world.undo(&id(2)).await;
    assert_eq!(world.rows("silver.s", "id v").await, ["1|10"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_preview_shows_the_change_and_writes_nothing() {
    let world = World::defined(&FILES).await;
    world.load(values(Tick::full(1), [1, 2, 3], [10, 20, 30])).await;
    world.load(values(Tick::full(2), [1], [999])).await;
    let objects = async || world.lake().list(&Default::default()).await.unwrap();
    let before = objects().await;

    let (undone, changes) =
        preview::undo(&world.engine().context(&world.scope), &id(2)).await.unwrap();
    assert_eq!(undone.bronze_rows, [("t".parse().unwrap(), 1)].into());
    let counts =
        changes.iter().map(|one| format!("{} {} {}", one.table, one.rows.before, one.rows.after));
    assert_eq!(rows(counts), ["gold.g 1 1", "silver.t 1 3", "silver.t_history 4 3"]);
    assert_eq!(objects().await, before);
}
