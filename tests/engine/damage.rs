//! A file that is deleted or zeroed stops only its table, shows, and is restored from the ZIPs.

use object_store::ObjectStoreExt;
use ticklake_core::Stage;
use ticklake_core::control::status::Status;
use ticklake_core::model::layout;

use crate::support::operator::{CLEAN_UP, Command};
use crate::support::{Tick, World, id, longs, rows};

const FILES: [(&str, &str); 4] = [
    ("contracts/t.yml", "table_name: t\nprimary_key: [id]"),
    ("contracts/u.yml", "table_name: u"),
    ("gold/g.yml", "table_name: g\nsources: [{origem: a, sql: select sum(v) as n from silver.t}]"),
    (
        "gold/h.yml",
        "table_name: h\nsources: [{origem: a, sql: select count(*) as n from silver.u}]",
    ),
];

fn tick(number: usize) -> Tick {
    Tick::delta(number)
        .with("t", [("id", longs([0, number as i64])), ("v", longs([number as i64; 2]))])
}

async fn loaded() -> World {
    let world = World::defined(&FILES).await;
    world.load(tick(1)).await;
    world.load(tick(2)).await;
    world
}

#[derive(Clone, Copy, Debug)]
enum Accident {
    DeleteAll,
    DeleteNewest(&'static str),
    ZeroNewest(&'static str),
}

async fn strike(world: &World, table: &str, accident: Accident) {
    let objects = world.lake().list(&world.folder(table)).await.unwrap();
    let newest = |kind| objects.iter().rfind(|one| one.location.extension() == Some(kind)).unwrap();
    match accident {
        Accident::DeleteAll => world
            .lake()
            .delete_all(objects.iter().map(|one| one.location.clone()).collect())
            .await
            .unwrap(),
        Accident::DeleteNewest(kind) => world.lake().delete(&newest(kind).location).await.unwrap(),
        Accident::ZeroNewest(kind) => {
            let zeroes = vec![0; newest(kind).size as usize];
            world.lake().store().put(&newest(kind).location, zeroes.into()).await.unwrap();
        }
    }
}

async fn check_repair(table: &str) {
    use Accident::{DeleteAll, DeleteNewest, ZeroNewest};
    for accident in [
        DeleteAll,
        DeleteNewest("json"),
        ZeroNewest("json"),
        DeleteNewest("parquet"),
        ZeroNewest("parquet"),
    ] {
        let case = format!("{accident:?} of {table}");
        let world = loaded().await;
        strike(&world, table, accident).await;
        let damaged = world.engine().maintain(&world.scope, CLEAN_UP).await.unwrap().damaged;
        assert_eq!(rows(damaged.keys()), [table], "{case}");
        assert!(!world.health().await.healthy, "{case}");

        if world.load(tick(3)).await.status == Status::Done {
            assert_eq!(world.rows("gold.g", "n").await, ["9"], "{case}");
        }
        let other = world.load(Tick::delta(4).with("u", [("id", longs([1]))])).await;
        assert_eq!(other.status, Status::Done, "{case}");

        world.engine().reload(&world.scope).await.unwrap();
        world.run(&Stage::ALL).await;
        assert_eq!(world.rows("bronze.t", "v").await, ["1", "1", "2", "2", "3", "3"], "{case}");
        assert_eq!(world.rows("silver.t", "id v").await, ["0|3", "1|1", "2|2", "3|3"], "{case}");
        assert_eq!(world.rows("gold.g", "n").await, ["9"], "{case}");
        assert_eq!(world.rows("control.processed_files", "ingestion_id").await.len(), 4, "{case}");
        assert_eq!(world.status(&id(3)).await.status, Status::Done, "{case}");
        assert!(world.health().await.healthy, "{case}");
        assert_eq!(
            world.engine().maintain(&world.scope, CLEAN_UP).await.unwrap().damaged,
            [].into(),
            "{case}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn bronze_is_restored() {
    check_repair("bronze.t").await;
    check_repair("control.processed_files").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn silver_and_gold_are_restored() {
    check_repair("silver.t").await;
    check_repair("gold.g").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_is_not_done_while_its_bronze_table_cannot_be_read() {
    let world = loaded().await;
    let without_contract = |number| Tick::delta(number).with("raw", [("id", longs([1]))]);
    world.load(without_contract(3)).await;
    for (table, tick) in [("bronze.raw", without_contract(4)), ("bronze.t", tick(5))] {
        strike(&world, table, Accident::DeleteAll).await;
        let reason = world.load(tick).await.reason.unwrap();
        assert!(reason.contains("is missing: `ticklake rebuild --from zips`"), "{reason}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn zeroed_hints_cost_nothing() {
    let world = loaded().await;
    for stage in Stage::ALL {
        world
            .lake()
            .store()
            .put(&layout::journal_hint(&world.scope, stage), "".into())
            .await
            .unwrap();
    }
    assert_eq!(world.load(tick(3)).await.status, Status::Done);
    assert_eq!(world.rows("gold.g", "n").await, ["9"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_is_not_done_while_a_silver_file_that_it_does_not_touch_is_gone() {
    for contract in ["table_name: t", "table_name: t\nprimary_key: [id]"] {
        let mut world = World::defined(&[("contracts/t.yml", contract)]).await;
        world.settings.sizes.file_rows = 8;
        let ids = |number, ids| Tick::delta(number).with("t", [("id", longs(ids))]);
        world.load(ids(1, 0..4)).await;
        strike(&world, "silver.t", Accident::DeleteNewest("parquet")).await;
        assert_eq!(world.load(ids(2, 4..8)).await.status, Status::Failed, "{contract}");
        world.run(&Stage::ALL).await;
        assert_eq!(world.rows("silver.t", "id").await, rows(0..8), "the next run makes it again");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deploy_that_cannot_search_a_table_for_erased_keys_stops_no_other() {
    let world = loaded().await;
    Command::Erase("t", 1).run(&world).await;
    strike(&world, "bronze.t", Accident::DeleteNewest("parquet")).await;
    let renamed = "table_name: t\nprimary_key: [id]\nprevious_names: [old]";
    world.deploy(&[("contracts/t.yml", renamed), FILES[1]]).await.unwrap();

    let other = world.load(Tick::delta(3).with("u", [("id", longs([1]))])).await;
    assert_eq!(other.status, Status::Done);
    let engine = world.engine();
    let erased = engine.complete_erasures(&world.scope).await.unwrap().unwrap();
    assert!(erased.blocked[0].contains("rebuild --from zips"), "{:?}", erased.blocked);

    engine.reload(&world.scope).await.unwrap();
    let erased = engine.complete_erasures(&world.scope).await.unwrap().unwrap();
    assert_eq!(erased.blocked, [""; 0]);
}
