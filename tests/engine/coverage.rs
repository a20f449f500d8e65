//! What `ticklake lineage --check` finds.

use object_store::ObjectStoreExt;
use ticklake_inspect::Coverage;

use crate::support::{Tick, World, longs};

const CONTRACT: (&str, &str) = ("contracts/t.yml", "table_name: t");

async fn loaded(sql: &str) -> World {
    let gold = format!("{{table_name: g, sources: [{{origem: a, sql: '{sql}'}}]}}");
    let absent = ("contracts/u.yml", "{table_name: u, schema: [{name: w, type: long}]}");
    let world = World::defined(&[CONTRACT, absent, ("gold/g.yml", &gold)]).await;
    world.load(Tick::delta(1).with("t", [("v", longs([1]))])).await;
    world
}

async fn check(world: &World) -> Coverage {
    ticklake_inspect::coverage(&world.engine().context(&world.scope)).await.unwrap()
}

async fn commit(world: &World, table: &str, text: &str) {
    let name = format!("{:020}.json", world.commits(table).await.len());
    let key = world.folder(table).join("_delta_log").join(name);
    world.lake().store().put(&key, text.to_owned().into()).await.unwrap();
}

fn foreign(coverage: &Coverage) -> Vec<String> {
    coverage.foreign_commits.iter().map(|one| format!("{} {}", one.table, one.version)).collect()
}

#[tokio::test]
async fn constants_counts_ranks_and_audit_columns_are_all_accounted_for() {
    let sql = "select *, _metadata_tick_id, 1 as one, null as nothing, now() as ran, count(*) over () as n, row_number() over () as r,
               rank() over (order by v) as place, case when v > 0 then 1 end as flag,
               (select count(*) from silver.t) as total from silver.t";
    let coverage = check(&loaded(sql).await).await;
    assert_eq!(coverage, Coverage { columns: 11, commits: 5, ..Coverage::default() });
}

#[tokio::test]
async fn column_that_only_a_join_ties_to_a_source_has_no_path() {
    let world = loaded("select v, w from silver.t left join silver.u on v = w").await;
    assert_eq!(check(&world).await.untraced_columns, ["gold.g.w"]);
    world.load(Tick::delta(2).with("u", [("w", longs([1]))])).await;
    assert_eq!(check(&world).await.untraced_columns, [""; 0]);
}

#[tokio::test]
async fn anothers_commit_is_found_under_later_ones_until_it_is_accepted() {
    let world = loaded("select v from silver.t").await;
    commit(&world, "silver.t", r#"{"commitInfo": {"operation": "DELETE", "engineInfo": "Spark"}}"#)
        .await;
    world.load(Tick::delta(2).with("t", [("v", longs([2]))])).await;
    commit(&world, "bronze.t", r#"{"txn": {"appId": "bronze", "version": 2}}"#).await;
    commit(&world, "gold.stranger", "not JSON").await;

    let found = check(&world).await;
    assert_eq!(foreign(&found), ["bronze.t 2", "silver.t 1", "gold.stranger 0"]);
    assert_eq!(found.foreign_commits[1].operation.as_deref(), Some("DELETE"));
    ticklake_inspect::accept_commits(&world.engine().context(&world.scope), &found.foreign_commits)
        .await
        .unwrap();
    commit(&world, "silver.t", "{}").await;
    assert_eq!(foreign(&check(&world).await), ["silver.t 3"]);
}
