//! Lineage over time: versions, crashes, retries and the SQL tables.

use std::sync::atomic::Ordering::SeqCst;

use ticklake_core::Stage;
use ticklake_gold::GoldRequest;

use super::*;
use crate::support::faults::{Fault, Process};
use crate::support::id;

fn total(column: &str) -> String {
    let source = |name| format!("{{origem: {name}, sql: select {column} as v from silver.sales}}");
    format!("{{table_name: total, sources: [{}, {}]}}", source("a"), source("b"))
}

#[tokio::test(flavor = "multi_thread")]
async fn every_write_is_kept_with_its_tick_and_versions_without_the_delta_logs() {
    let world = World::defined(&[SALES, ("gold/total.yml", &total("amount"))]).await;
    world.load(sale(1, 5)).await;
    world.load(sale(2, -1)).await;
    world.deploy(&[SALES, ("gold/total.yml", &total("twice"))]).await.unwrap();
    world.load(sale(3, 7)).await;
    for object in world.lake().list(&"01".into()).await.unwrap() {
        if object.location.as_ref().contains("_delta_log") {
            world.lake().delete(&object.location).await.unwrap();
        }
    }

    let sql = "select right(tick_id, 1), to_table, operation, definition_version, from_version,
               to_version, is_current from lineage.table_lineage";
    assert_eq!(
        world.query(sql).await.unwrap(),
        [
            "1|bronze.sales|append|1|-|0|false",
            "1|gold.total|refresh|1|0|0|false",
            "1|quarantine.sales|rebuild|1|0|0|false",
            "1|silver.sales|rebuild|1|0|0|false",
            "2|bronze.sales|append|1|-|1|false",
            "2|quarantine.sales|append|1|1|1|true",
            "3|bronze.sales|append|2|-|2|true",
            "3|gold.total|refresh|2|1|1|true",
            "3|silver.sales|upsert|2|2|1|true",
        ]
    );
    for (tick, column) in [(1, "amount"), (2, "amount"), (3, "twice")] {
        let graph =
            ticklake_inspect::lineage(&world.engine().context(&world.scope), Some(&id(tick)))
                .await
                .unwrap();
        assert_eq!(inputs(&graph, "gold.total.v"), [format!("silver.sales.{column} identity")]);
    }
    let unknown = ticklake_inspect::lineage(&world.engine().context(&world.scope), Some(&id(4)))
        .await
        .unwrap_err();
    assert!(unknown.to_string().contains("has not been loaded"), "{unknown}");

    let sql = "
        with recursive up as (
            select 'gold.total.v' as node, 0 as hop
            union all
            select e.from_node, hop + 1 from up join lineage.column_lineage e on e.to_node = up.node
            where e.kind = 'direct' and e.is_current
        ) select distinct hop, node from up where hop > 0";
    assert_eq!(
        world.query(sql).await.unwrap(),
        ["1|silver.sales.twice", "2|bronze.sales.amount", "3|source.erp.public.sales.amount"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_did_not_run_again_keeps_the_lineage_of_its_rows() {
    let world = World::defined(&[SALES, ("gold/total.yml", &total("amount"))]).await;
    world.load(sale(1, 5)).await;
    world.deploy(&[SALES, ("gold/total.yml", &total("twice"))]).await.unwrap();
    world.admit(&sale(2, 6)).await.unwrap();
    world.run(&[Stage::Bronze, Stage::Silver]).await;
    let request = GoldRequest { movement_type: None, running_steps: vec!["b".into()] };
    world.engine().gold_steps(&world.scope, &request).await.unwrap();

    let sql = "select step, from_node, from_version, definition_version from lineage.column_lineage
               where is_current and to_node = 'gold.total.v'";
    assert_eq!(
        world.query(sql).await.unwrap(),
        ["a|silver.sales.amount|0|1", "b|silver.sales.twice|1|2"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_gives_gold_one_write_that_names_each_tick() {
    let world = World::defined(&[SALES, ("gold/total.yml", &total("amount"))]).await;
    for number in 1..=2 {
        world.admit(&sale(number, number as i64)).await.unwrap();
        world.run(&[Stage::Bronze, Stage::Silver]).await;
    }
    world.run(&[Stage::Gold]).await;

    let runs = ticklake_inspect::runs(&world.engine().context(&world.scope), Stage::Gold, 1..=9)
        .await
        .unwrap();
    let ticks: Vec<_> = runs.iter().flat_map(|run| &run.writes).map(|write| &write.ticks).collect();
    assert_eq!(ticks, [&[id(1), id(2)]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_at_any_call_neither_loses_nor_doubles_a_write() {
    let gold = "{table_name: g, sources: [{origem: a, sql: select x from silver.t}]}";
    let mut outcomes = Vec::new();
    for at in 0.. {
        let world =
            World::defined(&[("contracts/t.yml", "table_name: t"), ("gold/g.yml", gold)]).await;
        world.admit(&Tick::delta(1).with("t", [("x", longs([1]))])).await.unwrap();
        let process = Process::new(Some((at, Fault::Die)), None);
        for stage in Stage::ALL {
            let _ = process.view(&world).engine().run(&world.scope, stage).await;
        }
        world.run(&Stage::ALL).await;
        let mut writes = Vec::new();
        for stage in Stage::ALL {
            let runs = ticklake_inspect::runs(&world.engine().context(&world.scope), stage, 1..=9)
                .await
                .unwrap();
            let all = runs.into_iter().flat_map(|run| run.writes);
            writes.extend(all.map(|w| (w.table, w.version, w.ticks, w.inputs, w.lineage)));
        }
        outcomes.push(writes);
        if !process.dead.load(SeqCst) {
            break;
        }
    }
    let undisturbed = outcomes.pop().unwrap();
    assert!(undisturbed.len() == 4 && outcomes.len() > 40);
    assert_eq!(outcomes.iter().position(|writes| *writes != undisturbed), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn edges_are_stored_again_only_when_they_change() {
    let world = World::defined(&[SALES, ("gold/total.yml", &total("amount"))]).await;
    let records = async || world.lake().list(&"01/p/control/lineage".into()).await.unwrap();
    world.load(sale(1, 5)).await;
    let first = records().await;
    world.load(sale(2, 6)).await;
    assert_eq!(records().await, first);

    let wider = [("id", longs([1])), ("amount", longs([1])), ("new", longs([1]))];
    world.load(Tick::delta(3).with("sales", wider)).await;
    world.force(&id(3)).await;
    assert_eq!(records().await.len(), first.len() + 1);
    assert!(graph(&world).await.resolve("bronze.sales.new").is_ok());
    let earlier = ticklake_inspect::lineage(&world.engine().context(&world.scope), Some(&id(2)))
        .await
        .unwrap();
    assert!(earlier.resolve("bronze.sales.new").is_err());
}
