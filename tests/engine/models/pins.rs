//! Time travel, and pins that outlive cleanup but not an erasure.

use chrono::TimeDelta;
use ticklake_engine::MaintainOptions;

use super::{SALES, TOTALS, deploy, sell, world_of};
use crate::erasure::request;
use crate::support::{World, id, traces};

const TOTAL: &str = "select shop, v from gold.g";

async fn clean_up(world: &World) {
    let options = MaintainOptions { keep: TimeDelta::zero(), delete: true };
    world.engine().maintain(&world.scope, options).await.unwrap();
}

async fn pin(world: &World, name: &str) -> ticklake_context::Result<()> {
    world.engine().pin(&world.scope, &name.parse().unwrap()).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_is_read_as_it_was_when_done_until_cleanup_says_otherwise() {
    let world =
        world_of(&[("g", &format!("{TOTALS}\nquality: [{{name: r, check: v > 0}}]"))]).await;
    for (number, v) in [(1, 5), (2, -1), (3, 9), (4, 10)] {
        sell(&world, number, &[(1, "a", v, "")]).await;
    }
    let at = async |number, sql| world.query_at(sql, id(number).as_str()).await;
    assert_eq!(at(1, TOTAL).await.unwrap(), ["a|5"]);
    assert_eq!(at(1, "select count(*) from bronze.sales").await.unwrap(), ["1"]);
    // The second tick was done only once the third had mended its table.
    assert_eq!(at(2, "select g.v, s.v from gold.g, silver.sales s").await.unwrap(), ["9|9"]);

    clean_up(&world).await;
    for sql in [TOTAL, "select count(*) from silver.sales"] {
        assert!(at(1, sql).await.unwrap_err().to_string().contains("no longer kept"), "{sql}");
    }
    assert_eq!(at(4, TOTAL).await.unwrap(), ["a|10"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pin_outlives_ticks_undo_a_drop_and_cleanup_until_it_is_released() {
    let world =
        world_of(&[("g", TOTALS), ("twice", "view: true\nsql: select 2 * v as v from gold.g")])
            .await;
    sell(&world, 1, &[(1, "a", 5, "Old note")]).await;
    pin(&world, "2026-04").await.unwrap();
    assert!(pin(&world, "2026-04").await.unwrap_err().to_string().contains("already"));
    sell(&world, 2, &[(1, "a", 9, "")]).await;
    world.undo(&id(1)).await;
    deploy(&world, &[]).await;
    clean_up(&world).await;
    let sql = "select t.v, s.note from gold.twice t, silver.sales s";
    assert_eq!(world.query_at(sql, "2026-04").await.unwrap(), ["10|Old note"]);
    assert!(world.query_at("select * from bronze.sales", "2026-04").await.is_err());

    assert!(world.engine().release_pin(&world.scope, &"2026-04".parse().unwrap()).await.unwrap());
    clean_up(&world).await;
    assert!(world.query_at(sql, "2026-04").await.is_err());
    assert!(
        traces(world.lake(), "Old note")
            .await
            .iter()
            .all(|key| !key.contains("/silver/sales/part"))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_is_behind_cannot_be_pinned() {
    let world =
        world_of(&[("g", &format!("{TOTALS}\nquality: [{{name: r, check: v > 0}}]"))]).await;
    sell(&world, 1, &[(1, "a", -5, "")]).await;
    assert!(pin(&world, "p").await.unwrap_err().to_string().contains("rule r"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_erasure_rewrites_and_names_only_the_pins_that_have_the_rows() {
    let contract =
        SALES.replace("silver: {", "silver: {history: true, columns: {note: upper(note)}, ");
    let notes = ("notes", "sql: select max(note) as note from silver.sales_history");
    let double = ("double", "sql: select 2 * v as v from gold.g");
    for key in [("id", "2"), ("note", "Zebedee Quux")] {
        let world =
            world_of(&[("contracts/sales.yml", &contract), ("g", TOTALS), notes, double]).await;
        sell(&world, 1, &[(1, "a", 5, "Ann")]).await;
        pin(&world, "before").await.unwrap();
        sell(&world, 2, &[(2, "a", 7, "Zebedee Quux")]).await;
        pin(&world, "with").await.unwrap();
        sell(&world, 3, &[(1, "a", 100, "Ann")]).await;

        let cx = world.engine().context(&world.scope);
        let planned =
            ticklake_engine::plan_erasure(&cx, &request("sales", &[key])).await.unwrap().0;
        let erased = world.engine().erase(&world.scope, &request("sales", &[key])).await.unwrap().0;
        assert_eq!(
            [planned.pins, erased.pins],
            [["with".parse().unwrap()], ["with".parse().unwrap()]]
        );
        assert_eq!(traces(world.lake(), "Zebedee Quux").await, [""; 0]);
        clean_up(&world).await;
        for name in ["before", "with"] {
            assert_eq!(
                world.query_at("select * from gold.double, gold.notes", name).await.unwrap(),
                ["10|ANN"]
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pinned_table_that_lacks_the_erased_column_is_removed_whole() {
    let keyless = "table_name: sales\nschema: [{name: shop, type: string}, {name: v, type: long}]";
    let world = world_of(&[("contracts/sales.yml", keyless), ("g", TOTALS)]).await;
    sell(&world, 1, &[(1, "Zebedee Quux", 5, ""), (2, "b", 1, "")]).await;
    pin(&world, "p").await.unwrap();
    world.engine().erase(&world.scope, &request("sales", &[("id", "1")])).await.unwrap();
    assert_eq!(traces(world.lake(), "Zebedee Quux").await, [""; 0]);
    assert!(world.query_at(TOTAL, "p").await.unwrap_err().to_string().contains("removed it whole"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_erasure_reaches_the_rows_that_fail_a_rule() {
    let rule = "sql: select id, note from silver.sales\nquality: [{name: r, check: note = '', on_fail: warn}]";
    let world = world_of(&[("g", rule)]).await;
    sell(&world, 1, &[(1, "a", 5, "Ann"), (2, "a", 7, "Zebedee Quux")]).await;
    world.engine().erase(&world.scope, &request("sales", &[("id", "2")])).await.unwrap();
    assert_eq!(traces(world.lake(), "Zebedee Quux").await, [""; 0]);
    assert_eq!(world.query("select note from failures.g.r").await.unwrap(), ["Ann"]);
}
