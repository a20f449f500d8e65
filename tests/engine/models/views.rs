//! Views are never stored, and all else goes through them.

use ticklake_core::control::status::Status;
use ticklake_inspect::why::{Question, why};
use ticklake_lineage::Walk;
use ticklake_state::RefreshWay;

use super::{deploy, open_shops, sell, world_of};
use crate::support::{Tick, longs};

const PAID: &str = "view: true\nsql: select id, shop, v as paid from silver.sales where v > 0";
const BY_CITY: [(&str, &str); 3] = [
    ("paid", PAID),
    (
        "placed",
        "view: true\nsql: select p.*, s.city from gold.paid p join silver.shops s using (shop)",
    ),
    ("g", "sql: select city, sum(paid) as v from gold.placed group by city"),
];

#[tokio::test(flavor = "multi_thread")]
async fn a_table_follows_its_changes_through_views_that_are_never_stored() {
    let world = world_of(&BY_CITY).await;
    open_shops(&world, 1, &[("a", "Rio")]).await;
    sell(&world, 2, &[(1, "a", 5, ""), (2, "a", -1, "")]).await;
    sell(&world, 3, &[(2, "a", 2, "")]).await;
    assert_eq!(world.query("select * from gold.g").await.unwrap(), ["Rio|7"]);
    assert_eq!(world.query("select * from gold.paid").await.unwrap(), ["1|a|5", "2|a|2"]);
    assert!(world.lake().list(&world.folder("gold.paid")).await.unwrap().is_empty());

    let cx = world.engine().context(&world.scope);
    let overview = ticklake_inspect::overview(&cx).await.unwrap();
    assert_eq!(overview.tables[&"g".parse().unwrap()].refreshes[0].way, RefreshWay::Incremental);
    let verdicts = ticklake_gold::verify(&cx).await.unwrap();
    assert_eq!(Vec::from_iter(verdicts.into_values()), [ticklake_gold::Verdict::Equal { rows: 1 }]);
}

#[tokio::test(flavor = "multi_thread")]
async fn lineage_and_why_go_through_views() {
    let world = world_of(&BY_CITY).await;
    open_shops(&world, 1, &[("a", "Rio")]).await;
    sell(&world, 2, &[(1, "a", 5, ""), (2, "a", -1, "")]).await;
    let cx = world.engine().context(&world.scope);
    let graph = ticklake_inspect::lineage(&cx, None).await.unwrap();
    let hops = graph
        .walk(&graph.resolve("gold.g.v").unwrap(), Walk { direct_only: true, ..Walk::default() });
    let path: Vec<_> = hops.iter().take(3).map(|hop| hop.edge.from.to_string()).collect();
    assert_eq!(path, ["gold.placed.paid", "gold.paid.paid", "silver.sales.v"]);
    assert_eq!(ticklake_inspect::coverage(&cx).await.unwrap().untraced_columns, [""; 0]);

    for table in ["gold.g", "gold.placed"] {
        let question =
            Question { table: table.into(), condition: "city = 'Rio'".into(), column: None };
        let answer = why(&cx, &question).await.unwrap();
        let keys: Vec<_> =
            answer.sources.iter().map(|source| serde_json::json!(source.key).to_string()).collect();
        assert_eq!(keys, [r#"{"id":1}"#, r#"{"shop":"a"}"#], "{table}: {:?}", answer.reason);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_view_refreshes_its_readers_and_a_table_can_become_a_view_and_back() {
    let total = ("g", "sql: select sum(paid) as v from gold.paid");
    let world = world_of(&[("paid", &PAID.replace("view: true", "")), total]).await;
    sell(&world, 1, &[(1, "a", 5, ""), (2, "a", -1, "")]).await;
    deploy(&world, &[("paid", PAID), total]).await;
    assert!(world.snapshot("gold.paid").await.is_none());
    deploy(&world, &[("paid", &PAID.replace("v > 0", "true")), total]).await;
    assert_eq!(world.rows("gold.g", "v").await, ["4"]);
    deploy(&world, &[("paid", &PAID.replace("view: true", "")), total]).await;
    assert_eq!(world.rows("gold.paid", "paid").await, ["5"]);
    assert_eq!(world.rows("gold.g", "v").await, ["5"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_keeps_all_digits_and_may_read_a_table_that_has_not_arrived() {
    let world = world_of(&[
        ("contracts/later.yml", "table_name: later"),
        ("all", "view: true\nsql: select s.v, l.* from silver.sales s left join silver.later l on l.k = s.id"),
        ("sums", "view: true\nsql: select sum(v) as v, count(extra) as extras from gold.all"),
        ("g", "sql: select round(v / 2, 1) as half, extras from gold.sums"),
    ])
    .await;
    assert_eq!(sell(&world, 1, &[(1, "a", 5, "")]).await.status, Status::Done);
    assert_eq!(world.rows("gold.g", "half extras").await, ["2.5|0"]);
    world.load(Tick::delta(2).with("later", [("k", longs([1])), ("extra", longs([9]))])).await;
    assert_eq!(world.rows("gold.g", "half extras").await, ["2.5|1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mappings_types_hold_in_a_join_and_in_an_added_column() {
    let world = world_of(&[
        ("mappings/rates.csv", "shop|rate\na|9\nb|10\n"),
        ("pipeline.yml", "mappings: [{file: rates.csv, schema: [{name: rate, type: long}]}]"),
        ("top", "sql: select max(rate) as rate from mappings.rates"),
        ("g", "sql: select shop from silver.sales\nmappings: [{file: rates, match: {shop: shop}, add: {rate: 1}}]"),
    ])
    .await;
    sell(&world, 1, &[(1, "a", 5, ""), (2, "c", 5, "")]).await;
    assert_eq!(world.rows("gold.top", "rate").await, ["10"]);
    assert_eq!(world.query("select sum(rate) from gold.g").await.unwrap(), ["10"]);
}
