//! A table that fails a rule is not published, and neither are those that read it.

use ticklake_core::Stage;
use ticklake_core::control::status::Status;
use ticklake_gold::{GoldRequest, GoldResult};

use super::{Sale, TOTALS, open_shops, sell, with_sales, world_of};
use crate::support::Tick;

const COPY: &str = "sql: select id, shop, v from silver.sales";
const READER: (&str, &str) = ("reader", "sql: select count(*) as n from gold.g");

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_rule_holds_back_its_table_and_readers_until_the_rows_are_good() {
    let cases: [(&str, &str, Sale, &[&str]); 5] = [
        ("primary_key", "primary_key: shop", (2, "a", 6, ""), &["1", "2"]),
        ("r", "quality: [{name: r, unique: [shop, v]}]", (2, "a", 5, ""), &["1", "2"]),
        ("r", "quality: [{name: r, check: v > 0 -- no refunds}]", (2, "b", -1, ""), &["2"]),
        (
            "r",
            "quality: [{name: r, column: shop, references: silver.shops.shop}]",
            (2, "z", 1, ""),
            &["2"],
        ),
        (
            "r",
            "quality: [{name: r, sql: 'select * from this a join gold.g b on a.v = b.id'}]",
            (2, "b", 1, ""),
            &["2"],
        ),
    ];
    for is_view in [false, true] {
        for (name, rule, bad, failing) in cases {
            let world =
                world_of(&[("g", &format!("{COPY}\nview: {is_view}\n{rule}")), READER]).await;
            open_shops(&world, 0, &[("a", "Rio"), ("b", "Rio")]).await;
            assert_eq!(sell(&world, 1, &[(1, "a", 5, "")]).await.status, Status::Done, "{rule}");

            let status = sell(&world, 2, &[bad]).await;
            assert_eq!(status.status, Status::Failed, "{rule}");
            assert!(status.reason.unwrap().contains(&format!("failures.g.{name}")), "{rule}");
            let offending = format!("select id from failures.g.{name}");
            assert_eq!(world.query(&offending).await.unwrap(), failing, "{rule}");
            assert_eq!(world.rows("gold.reader", "n").await, ["1"]);
            if !is_view {
                assert_eq!(world.rows("gold.g", "id").await, ["1"]);
            }

            assert_eq!(sell(&world, 3, &[(2, "b", 7, "")]).await.status, Status::Done, "{rule}");
            assert_eq!(world.status(&status.tick_id).await.status, Status::Done);
            assert_eq!(world.rows("gold.reader", "n").await, ["2"]);
            assert_eq!(world.query(&offending).await.unwrap(), [""; 0]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_null_fails_a_key_and_passes_the_other_rules() {
    let sql = "sql: select nullif(shop, '') as shop from silver.sales";
    let others = "quality: [{name: a, unique: shop}, {name: b, check: shop <> 'x'}, {name: c, column: shop, references: silver.shops.shop}]";
    for (rules, expected) in [("primary_key: shop", Status::Failed), (others, Status::Done)] {
        let world = world_of(&[("g", &format!("{sql}\n{rules}"))]).await;
        assert_eq!(sell(&world, 1, &[(1, "", 5, "")]).await.status, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_warning_is_counted_and_holds_nothing_back() {
    let rule = "quality: [{name: few, sql: select * from gold.reader where n > 1, on_fail: warn}]";
    let world = world_of(&[("g", &format!("{COPY}\n{rule}")), READER]).await;
    assert_eq!(sell(&world, 1, &[(1, "a", 5, ""), (2, "a", 5, "")]).await.status, Status::Done);
    let overview = ticklake_inspect::overview(&world.engine().context(&world.scope)).await.unwrap();
    assert_eq!(overview.tables[&"g".parse().unwrap()].gold_warnings["few"], 1);
    assert_eq!(world.query("select n from failures.g.few").await.unwrap(), ["2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn tables_that_a_rule_ties_together_are_published_together_or_not_at_all() {
    let rule = "quality: [{name: few, sql: select * from gold.reader where n > 1}]";
    let world = world_of(&[("g", &format!("{COPY}\n{rule}")), READER, ("other", TOTALS)]).await;
    sell(&world, 1, &[(1, "a", 5, "")]).await;
    assert_eq!(sell(&world, 2, &[(2, "a", 5, "")]).await.status, Status::Failed);
    assert_eq!(world.rows("gold.g", "id").await, ["1"]);
    assert_eq!(world.rows("gold.reader", "n").await, ["1"]);
    assert_eq!(world.rows("gold.other", "v").await, ["10"]);
    assert_eq!(
        world
            .lake()
            .list(&world.folder("gold.g"))
            .await
            .unwrap()
            .iter()
            .filter(|file| file.location.extension() == Some("parquet"))
            .count(),
        1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operators_run_of_one_step_publishes_nothing_that_a_rule_rejects() {
    for is_view in [false, true] {
        let world =
            world_of(&[("g", &format!("{COPY}\nview: {is_view}\nprimary_key: shop")), READER])
                .await;
        sell(&world, 1, &[(1, "a", 5, "")]).await;
        sell(&world, 2, &[(2, "a", 5, "")]).await;
        let step = if is_view { "reader" } else { "g" };
        let request = GoldRequest { running_steps: vec![step.into()], ..GoldRequest::default() };
        let result = world.engine().gold_steps(&world.scope, &request).await.unwrap();
        assert!(
            matches!(&result, GoldResult::Error { reason, .. } if reason.contains("primary_key")),
            "{result:?}"
        );
        assert_eq!(world.rows("gold.reader", "n").await, ["1"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rules_read_only_the_files_that_a_change_touches() {
    let rules = "primary_key: id\nquality: [{name: c, check: v >= 0}, {name: r, column: shop, references: silver.shops.shop}]";
    let world = world_of(&[("g", &format!("{COPY}\nview: true\n{rules}"))]).await;
    open_shops(&world, 0, &[("a", "Rio")]).await;
    sell(&world, 1, &Vec::from_iter((0..1000).map(|id| (id, "a", id, "")))).await;
    let tick = with_sales(Tick::delta(2), &[(7, "z", -8, "")]);
    world.admit(&tick).await.unwrap();
    world.run(&[Stage::Bronze, Stage::Silver]).await;
    for file in world.snapshot("silver.sales").await.unwrap().files {
        if file.statistic("minValues", "id").unwrap().as_i64() > Some(500) {
            world.lake().delete(&file.key(&world.folder("silver.sales"))).await.unwrap();
        }
    }
    assert!(world.query("select max(v) from silver.sales").await.is_err());
    world.run(&[Stage::Gold]).await;
    let reason = world.status(&tick.id).await.reason.unwrap();
    assert!(
        reason.contains("rule c: 1 row fails") && reason.contains("rule r: 1 row fails"),
        "{reason}"
    );
}
