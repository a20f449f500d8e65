//! `previous_names`: rows, SQL and lineage carry on under either name.

use ticklake_core::Stage;
use ticklake_core::control::status::Status;
use ticklake_definition::Bundle;
use ticklake_lineage::Walk;

use crate::support::{Tick, World, id, longs, rows, texts};

const OLD: (&str, &str) = (
    "contracts/t.yml",
    "{table_name: old, primary_key: id, schema: [{name: id, type: long}, {name: v, type: long}]}",
);
const NEW: (&str, &str) = (
    "contracts/t.yml",
    "{table_name: new, previous_names: [old], primary_key: id,
      schema: [{name: id, type: long}, {name: total, type: long, previous_names: [v]}]}",
);
const GOLD: (&str, &str) = (
    "gold/g.yml",
    "{table_name: g, sources: [{origem: a, sql: 'select sum(o.v) as s from silver.old o'}]}",
);

fn tick(tick: Tick, table: &str, column: &'static str, values: &[(i64, i64)]) -> Tick {
    let (ids, values): (Vec<_>, Vec<_>) = values.iter().copied().unzip();
    tick.with(table, [("id", longs(ids)), (column, longs(values))])
}

async fn before_the_rename() -> World {
    let world = World::defined(&[OLD, GOLD]).await;
    world.load(tick(Tick::delta(2), "old", "v", &[(1, 10), (2, 20)])).await;
    world
}

#[tokio::test]
async fn rows_of_either_name_land_in_one_table_that_sql_reads_under_either() {
    let world = before_the_rename().await;
    world.deploy(&[NEW, GOLD]).await.unwrap();
    assert_eq!(world.query("select total from silver.new").await.unwrap(), rows([10, 20]));

    let renamed = world.load(tick(Tick::delta(3), "new", "total", &[(2, 21)])).await;
    assert_eq!(renamed.status, Status::Done);
    assert_eq!(world.rows("gold.g", "s").await, ["31"]);
    world.load(tick(Tick::delta(4), "old", "v", &[(3, 30)])).await;
    world.load(tick(Tick::delta(1), "old", "v", &[(1, 9)])).await;

    assert_eq!(world.rows("silver.new", "id total").await, rows(["1|10", "2|21", "3|30"]));
    assert_eq!(world.rows("bronze.new", "id").await, rows([1, 1, 2, 2, 3]));
    assert_eq!(world.rows("gold.g", "s").await, ["61"]);
    for sql in ["select sum(v) from bronze.old", "select sum(total) from bronze.new"] {
        assert_eq!(world.query(sql).await.unwrap(), ["90"], "{sql}");
    }
    let overview = ticklake_inspect::overview(&world.engine().context(&world.scope)).await.unwrap();
    assert!(overview.tables.keys().map(|name| name.as_str()).eq(["g", "new"]));
}

#[tokio::test]
async fn earlier_column_name_is_there_only_for_sql_that_asks_for_it() {
    let world = before_the_rename().await;
    world.deploy(&[NEW]).await.unwrap();
    world.run(&Stage::ALL).await;
    for (sql, expected) in [
        ("select * from silver.new", "id total"),
        ("select * from silver.old where V > 0", "id v"),
        ("with t as (select * from silver.new) select v, total from t", "v total"),
        ("select v from silver.old a join silver.new b using (v)", "v"),
        ("select n.*, v from silver.new n, (select 1 as v) other", "id total v"),
    ] {
        let columns = ticklake_inspect::query(&world.engine().context(&world.scope), sql)
            .await
            .expect(sql)
            .schema;
        let columns: Vec<_> = columns.fields().iter().map(|field| field.name().as_str()).collect();
        assert_eq!(columns.join(" "), expected, "{sql}");
    }
    assert!(world.query("select w from silver.new").await.is_err());
}

#[tokio::test]
async fn ticks_that_came_under_the_new_name_before_the_deploy_join_the_old_rows() {
    let world = before_the_rename().await;
    let early = Tick::delta(3).with("new", [("id", longs([2, 4])), ("v", texts(["22", "x"]))]);
    world.load(early).await;
    world.deploy(&[NEW, GOLD]).await.unwrap();
    world.run(&Stage::ALL).await;
    assert_eq!(world.rows("silver.new", "id total").await, rows(["1|10", "2|22"]));
    assert_eq!(world.rows("quarantine.new", "id _metadata_failed_rules").await, ["4|type:total"]);
    let snapshot = world.load(tick(Tick::full(4), "old", "v", &[(7, 70)])).await;
    assert_eq!(snapshot.tables[&"new".parse().unwrap()].replaced, 4);
    assert_eq!(world.rows("silver.new", "id total").await, ["7|70"]);
}

#[tokio::test]
async fn value_that_the_joined_tables_type_cannot_hold_is_rescued_and_reaches_silver() {
    let contract = |names: &str| format!("{{{names}, schema: [{{name: v, type: string}}]}}");
    let world = World::defined(&[("contracts/t.yml", &contract("table_name: old"))]).await;
    world.load(Tick::delta(1).with("old", [("v", texts(["one"]))])).await;
    world.load(Tick::delta(2).with("new", [("v", longs([2]))])).await;
    let renamed = contract("table_name: new, previous_names: old");
    world.deploy(&[("contracts/t.yml", &renamed)]).await.unwrap();
    world.run(&Stage::ALL).await;
    assert_eq!(world.rows("silver.new", "v").await, rows(["2", "one"]));
}

#[tokio::test]
async fn renaming_back_doubles_no_row() {
    let world = before_the_rename().await;
    world.deploy(&[NEW, GOLD]).await.unwrap();
    world.load(tick(Tick::delta(3), "new", "total", &[(3, 30)])).await;
    let back = "{table_name: old, previous_names: [new], primary_key: id,
                 schema: [{name: id, type: long}, {name: v, type: long, previous_names: [total]}]}";
    world.deploy(&[("contracts/t.yml", back), GOLD]).await.unwrap();
    world.load(tick(Tick::delta(4), "new", "total", &[(4, 40)])).await;
    assert_eq!(world.rows("bronze.old", "id").await, rows(1..=4));
    assert_eq!(world.rows("gold.g", "s").await, ["100"]);
}

#[tokio::test]
async fn contracts_own_sql_and_key_may_keep_the_earlier_names() {
    let contract = "{table_name: old, primary_key: id, silver: {columns: {twice: v * 2}},
        schema: [{name: key, type: long, previous_names: id}, {name: total, type: long, previous_names: v}],
        quality: [{name: small, check: v < 100, on_fail: reject}]}";
    let world = before_the_rename().await;
    world.deploy(&[("contracts/t.yml", contract)]).await.unwrap();
    let definition = Bundle::from_files([("contracts/t.yml", contract)]).definition(None).unwrap();
    assert_eq!(ticklake_inspect::check(&definition).await.unwrap().problems, [""; 0]);
    world.load(tick(Tick::delta(3), "old", "total", &[(2, 21)])).await;
    assert_eq!(world.rows("silver.old", "key twice").await, rows(["1|20", "2|42"]));
    let large = world.load(tick(Tick::delta(4), "old", "total", &[(2, 100)])).await;
    assert_eq!(large.status, Status::Rejected);
}

#[tokio::test]
async fn gold_table_and_column_are_renamed_under_the_sql_that_makes_and_reads_them() {
    let renamed = GOLD.1.replace(
        "table_name: g",
        "table_name: z, previous_names: [g], schema: [{name: amount, previous_names: [s]}],
         enrichments: [{step: e, sql: 'select *, s + 1 as more from this'}]",
    );
    let reader = "{table_name: r, sources: [{origem: b, sql: 'select s, more from gold.g'}]}";
    let world = before_the_rename().await;
    world.deploy(&[OLD, ("gold/g.yml", &renamed), ("gold/r.yml", reader)]).await.unwrap();
    world.load(tick(Tick::delta(3), "old", "v", &[(3, 30)])).await;
    assert_eq!(world.rows("gold.z", "amount more").await, ["60|61"]);
    assert_eq!(world.rows("gold.r", "s more").await, ["60|61"]);
    let coverage = ticklake_inspect::coverage(&world.engine().context(&world.scope)).await.unwrap();
    assert_eq!(coverage.untraced_columns, [""; 0]);
}

#[tokio::test]
async fn lineage_is_one_path_under_any_mix_of_names_now_and_at_an_earlier_tick() {
    let world = before_the_rename().await;
    world.deploy(&[NEW, GOLD]).await.unwrap();
    world.load(tick(Tick::delta(3), "new", "total", &[(2, 21)])).await;
    for (at, silver) in [(None, "silver.new.total"), (Some(id(2)), "silver.old.v")] {
        let graph = ticklake_inspect::lineage(&world.engine().context(&world.scope), at.as_ref())
            .await
            .unwrap();
        for name in ["silver.old.v", "silver.old.total", "silver.new.v", "silver.new.total"] {
            assert_eq!(graph.resolve(name).unwrap().to_string(), silver, "{name}");
        }
        let walk = Walk { direct_only: true, ..Walk::default() };
        let hops = graph.walk(&graph.resolve("gold.g.s").unwrap(), walk);
        assert_eq!(hops[0].edge.from.to_string(), silver);
        assert!(hops.last().unwrap().edge.from.table.starts_with("source."));
    }
}

#[test]
fn previous_name_cannot_be_another_tables_name() {
    let other = ("contracts/u.yml", "table_name: OLD");
    let problems = Bundle::from_files([NEW, other]).definition(None).unwrap_err().to_string();
    assert!(
        problems.contains("contracts/t.yml:1") && problems.contains("is also at"),
        "{problems}"
    );
}

#[tokio::test]
async fn a_column_keeps_its_values_when_its_contract_forgets_a_name() {
    let undeclared = ("contracts/t.yml", "{table_name: old, primary_key: id}");
    let tidied = NEW.1.replace(", previous_names: [v]", "");
    let endings = [(OLD, "old", "v"), (undeclared, "old", "v"), ((NEW.0, &tidied), "new", "total")];
    for (last, table, column) in endings {
        let world = before_the_rename().await;
        world.deploy(&[NEW]).await.unwrap();
        world.load(tick(Tick::delta(3), "old", "v", &[(3, 30)])).await;
        world.load(tick(Tick::delta(4), "new", "total", &[(4, 40)])).await;
        world.deploy(&[last]).await.unwrap();
        world.run(&Stage::ALL).await;
        let silver = format!("silver.{table}");
        assert_eq!(world.rows(&silver, column).await, rows([10, 20, 30, 40]), "{}", last.1);

        world.load(tick(Tick::delta(5), table, "total", &[(4, 41)])).await;
        world.load(tick(Tick::delta(6), table, "v", &[(1, 11)])).await;
        assert_eq!(world.rows(&silver, column).await, rows([11, 20, 30, 41]), "{}", last.1);
    }
}
