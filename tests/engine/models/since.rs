//! `why --since`.

use ticklake_inspect::why::{Difference, Question, why_since};

use super::{SALES, TOTALS, deploy, open_shops, sell, with_sales, world_of};
use crate::support::{Tick, World, id};

async fn ask(world: &World, table: &str, condition: &str, since: &str) -> Difference {
    let question = Question { table: table.into(), condition: condition.into(), column: None };
    let answer = why_since(&world.engine().context(&world.scope), &question, since).await.unwrap();
    assert_eq!(answer.reason, None);
    answer
}

/// Each as its key, what happened to it, and the number of its tick.
fn changes(difference: &Difference) -> Vec<String> {
    let line = |change: &ticklake_inspect::why::SourceChange| {
        let key: Vec<_> = change.key.values().map(ToString::to_string).collect();
        let tick = (0..10).find(|number| Some(id(*number).to_string()) == change.tick_id);
        format!(
            "{} {} {}",
            key.concat(),
            change.change.as_str(),
            tick.map_or("-".into(), |at| at.to_string())
        )
    };
    difference.changes.iter().map(line).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn it_names_each_row_that_made_a_difference_and_no_other() {
    let world = world_of(&[("g", TOTALS)]).await;
    sell(
        &world,
        1,
        &[(1, "a", 1, ""), (2, "a", 2, ""), (3, "a", 4, ""), (4, "a", 8, ""), (5, "b", 16, "")],
    )
    .await;
    sell(&world, 2, &[(1, "a", 1, "only the note"), (2, "b", 2, ""), (5, "b", 17, "")]).await;
    sell(&world, 3, &[(3, "a", 4, "gone"), (6, "a", 32, "")]).await;
    world
        .load(with_sales(Tick::full(4), &[(1, "a", 1, ""), (2, "b", 2, ""), (6, "a", 32, "")]))
        .await;
    world
        .load(with_sales(Tick::full(5), &[(1, "a", 1, ""), (2, "b", 2, ""), (6, "a", 32, "")]))
        .await;

    let answer = ask(&world, "gold.g", "shop = 'a'", id(1).as_str()).await;
    assert_eq!((&answer.rows_then[0]["v"], &answer.rows[0]["v"]), (&15.into(), &33.into()));
    let mut found = changes(&answer);
    found.sort();
    assert_eq!(found, ["2 updated 2", "3 deleted 3", "4 deleted 4", "6 inserted 3"]);
    let moved = &answer.changes[0];
    assert_eq!(
        [&moved.old, &moved.new].map(|row| row.as_ref().unwrap()["shop"].clone()),
        ["a", "b"]
    );
    assert!(ask(&world, "gold.g", "shop = 'a'", id(4).as_str()).await.changes.is_empty());
    assert_eq!(
        changes(&ask(&world, "silver.sales", "id = 2", id(1).as_str()).await),
        ["2 updated 2"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn it_goes_through_views_joins_and_gold_on_gold_back_to_a_pin() {
    let world = world_of(&[
        ("g", TOTALS),
        (
            "placed",
            "view: true\nsql: select g.v, s.city from gold.g join silver.shops s using (shop)",
        ),
        ("cities", "sql: select city, sum(v) as v from gold.placed group by city"),
    ])
    .await;
    open_shops(&world, 1, &[("a", "Rio"), ("b", "Rio"), ("c", "Natal")]).await;
    sell(&world, 2, &[(1, "a", 1, ""), (2, "b", 2, ""), (3, "c", 4, "")]).await;
    world.engine().pin(&world.scope, &"p".parse().unwrap()).await.unwrap();
    open_shops(&world, 3, &[("b", "Natal")]).await;
    sell(&world, 4, &[(1, "a", 10, ""), (3, "c", 40, "")]).await;
    let options =
        ticklake_engine::MaintainOptions { keep: chrono::TimeDelta::zero(), delete: true };
    world.engine().maintain(&world.scope, options).await.unwrap();
    let answer = ask(&world, "gold.cities", "city = 'Rio'", "p").await;
    assert_eq!(changes(&answer), ["1 updated 4", "\"b\" updated 3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_finds_a_row_that_is_the_source_of_nothing() {
    let shapes = [
        "select shop from silver.shops s where not exists (select 1 from silver.sales x where x.shop = s.shop and v < 0)",
        "select shop from silver.sales group by shop having min(v) >= 0",
        "select shop from silver.sales group by shop order by sum(v) desc limit 1",
    ];
    for sql in shapes {
        let world = world_of(&[("g", &format!("sql: {sql}"))]).await;
        open_shops(&world, 1, &[("a", "Rio"), ("b", "Rio")]).await;
        sell(&world, 2, &[(1, "a", 50, ""), (2, "b", 1, "")]).await;
        let mut sales = Vec::from_iter((10..30).map(|id| (id, "b", 0, "")));
        sales.push((3, "a", -60, ""));
        sell(&world, 3, &sales).await;
        assert_eq!(
            changes(&ask(&world, "gold.g", "shop = 'a'", id(2).as_str()).await),
            ["3 inserted 3"],
            "{sql}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_names_the_deploy_or_the_mapping_that_made_the_difference() {
    let mapped =
        format!("{TOTALS}\nmappings: [{{file: m, match: {{shop: shop}}, add: {{zone: none}}}}]");
    let mapping = ("mappings/m.csv", "shop|zone\na|north\nb|north\n");
    let world = world_of(&[("g", &mapped), mapping]).await;
    sell(&world, 1, &[(1, "a", 1, ""), (2, "b", 2, "")]).await;
    let files = async |condition| {
        let answer = ask(&world, "gold.g", condition, id(1).as_str()).await;
        let named = answer.deploys.iter().flat_map(|deploy| {
            deploy.files.iter().map(|file| format!("{} {file}", deploy.version))
        });
        Vec::from_iter(named.chain(changes(&answer)))
    };
    let moved = ("mappings/m.csv", "shop|zone\na|south\nb|north\n");
    deploy(&world, &[("g", &mapped), moved]).await;
    sell(&world, 2, &[(2, "b", 3, "")]).await;
    assert_eq!(files("shop = 'a'").await, ["2 mappings/m.csv"]);
    assert_eq!(files("shop = 'b'").await, ["2 updated 2"]);

    deploy(&world, &[("g", &mapped.replace("sum(v)", "sum(2 * v)")), moved]).await;
    assert!(files("shop = 'b'").await.contains(&"3 gold/g.yml".to_owned()));
    let stricter = format!("{SALES}\nquality: [{{name: large, check: v > 1}}]");
    deploy(&world, &[("contracts/sales.yml", &stricter), ("g", &mapped), mapping]).await;
    assert_eq!(files("shop = 'a'").await, ["4 contracts/sales.yml", "1 deleted -"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_key_equal_rows_of_two_snapshots_are_no_change() {
    let keyless = SALES
        .replace("primary_key: [id]", "")
        .replace("silver: {deleted_when: \"note = 'gone'\"}", "");
    let world = world_of(&[("contracts/sales.yml", &keyless), ("g", TOTALS)]).await;
    world
        .load(with_sales(Tick::full(1), &[(1, "a", 1, ""), (1, "a", 1, ""), (2, "a", 2, "")]))
        .await;
    world
        .load(with_sales(Tick::full(2), &[(2, "a", 2, ""), (1, "a", 1, ""), (3, "a", 8, "")]))
        .await;
    let mut found = changes(&ask(&world, "gold.g", "true", id(1).as_str()).await);
    found.sort();
    assert_eq!(found, [" deleted 2", " inserted 2"]);
}
