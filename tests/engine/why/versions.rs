//! A trace is of the data and the definition that gold read, whatever has come since.

use object_store::ObjectStoreExt;
use serde_json::json;
use ticklake_core::Stage;
use ticklake_gold::{GoldRequest, Movement};

use super::{ask, borrowed, gold, named};
use crate::support::{Tick, World, id, longs, texts};

const O: (&str, &str) = ("contracts/o.yml", "table_name: o\nprimary_key: [id]");
const TWO: &str = "table_name: g
sources:
  - {origem: a, sql: 'select sum(v) as x from silver.o'}
  - {origem: b, sql: 'select max(v) as x from silver.o'}";

fn orders(tick: Tick, ids: &[i64], v: i64) -> Tick {
    tick.with("o", [("id", longs(ids.to_vec())), ("v", longs(vec![v; ids.len()]))])
}

#[tokio::test(flavor = "multi_thread")]
async fn each_source_is_traced_at_the_versions_that_it_read() {
    let world = World::defined(&[O, ("gold/g.yml", TWO)]).await;
    world.load(orders(Tick::full(1), &[1, 2], 10)).await;
    world.admit(&orders(Tick::delta(2), &[2, 3], 30)).await.unwrap();
    world.run(&[Stage::Bronze, Stage::Silver]).await;
    world
        .deploy(&[O, ("gold/g.yml", &TWO.replace("sum(v) as x from silver.o", "1 as x"))])
        .await
        .unwrap();
    let request = GoldRequest {
        movement_type: Some(Movement::SilverToGold),
        running_steps: vec!["b".into()],
    };
    world.engine().gold_steps(&world.scope, &request).await.unwrap();

    let places = async |condition| {
        let why = ask(&world, "gold.g", condition, Some("x")).await.unwrap();
        let places =
            why.sources.iter().map(|s| json!([s.key["id"], s.tick_id, s.source_row, s.version]));
        (why.rows[0]["x"].clone(), places.collect::<Vec<_>>(), why.expressions.len())
    };
    let old = vec![json!([1, id(1), 0, 0]), json!([2, id(1), 1, 0])];
    let new = vec![json!([1, id(1), 0, 1]), json!([2, id(2), 0, 1]), json!([3, id(2), 1, 1])];
    assert_eq!(places("origem = 'a'").await, (json!(20), old, 1));
    assert_eq!(places("origem = 'b'").await, (json!(30), new, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gold_table_is_followed_as_it_was_when_another_read_it() {
    let mut files = [
        gold("inner", "select id, v from silver.o"),
        gold("outer", "select sum(100 / v) as x from gold.inner"),
    ];
    files[0].1.push_str("\nenrichments: [{step: e, sql: 'select *, 1 as one from this'}]");
    let world = World::defined(&[&[O][..], &borrowed(&files)].concat()).await;
    world.load(orders(Tick::full(1), &[1, 2], 10)).await;
    assert!(
        world.load(orders(Tick::delta(2), &[3], 0)).await.reason.unwrap().contains("gold.outer")
    );
    assert_eq!(named(&ask(&world, "gold.inner", "true", None).await.unwrap()), "o1 o2 o3");
    assert_eq!(named(&ask(&world, "gold.outer", "true", None).await.unwrap()), "o1 o2");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_cannot_be_traced_does_not_stop_another() {
    let world = World::defined(&[
        O,
        ("gold/g.yml", &TWO.replace("max(v) as x from silver.o", "v as x from silver.o limit 1")),
    ])
    .await;
    world.load(orders(Tick::full(1), &[1, 2], 10)).await;
    assert_eq!(named(&ask(&world, "gold.g", "origem = 'a'", None).await.unwrap()), "o1 o2");
    let both = ask(&world, "gold.g", "true", None).await.unwrap();
    assert!(both.sources.is_empty() && both.reason.unwrap().contains("source b"));
}

#[tokio::test(flavor = "multi_thread")]
async fn stored_rows_that_the_sql_does_not_give_are_not_explained() {
    let world = World::defined(&[O, ("gold/g.yml", TWO)]).await;
    world.load(orders(Tick::full(1), &[1, 2], 10)).await;
    let other = World::defined(&[O, ("gold/g.yml", TWO)]).await;
    other.load(orders(Tick::full(1), &[1, 2], 11)).await;
    let key = async |world: &World| {
        world.snapshot("silver.o").await.unwrap().files[0].key(&world.folder("silver.o"))
    };
    let swapped = other.lake().get_bytes(&key(&other).await).await.unwrap().unwrap();
    world.lake().store().put(&key(&world).await, swapped.into()).await.unwrap();
    let why = ask(&world, "gold.g", "origem = 'a'", None).await.unwrap();
    assert!(why.sources.is_empty() && why.reason.unwrap().contains("does not give these rows"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_mapping_line_or_the_default_is_named() {
    let table = "table_name: g
sources: [{origem: a, sql: 'select o.id, s, peso from silver.o left join mappings.w on w.id = cast(o.id as text)'}]
mappings:
  - {file: uf.csv, match: {s: nome}, add: {regiao: '?'}}
  - {file: cor.csv, match: {s: nome}, add: {cor: null}}";
    let world = World::defined(&[
        O,
        ("gold/g.yml", table),
        ("mappings/uf.csv", "nome|regiao\nAcre|N\n\nSão Paulo|SE\n"),
        ("mappings/cor.csv", "nome|cor\nSão Paulo|cinza\n"),
        ("mappings/w.csv", "id|peso\n7|leve\n1|pesado\n"),
    ])
    .await;
    let states = texts([" sao paulo", "Marte"]);
    world.load(Tick::full(1).with("o", [("id", longs([1, 2])), ("s", states)])).await;
    let used = async |condition| {
        let why = ask(&world, "gold.g", condition, None).await.unwrap();
        json!(
            why.mappings
                .iter()
                .map(|m| json!([m.file, m.line, m.matched, m.values]))
                .collect::<Vec<_>>()
        )
    };
    let expected = json!([
        ["mappings/cor.csv", 2, {"s": " sao paulo"}, {"cor": "cinza"}],
        ["mappings/uf.csv", 4, {"s": " sao paulo"}, {"regiao": "SE"}],
        ["mappings/w.csv", 3, {}, {"id": "1", "peso": "pesado"}],
    ]);
    assert_eq!(used("id = 1").await, expected);
    let expected = json!([
        ["mappings/cor.csv", null, {"s": "Marte"}, {"cor": null}],
        ["mappings/uf.csv", null, {"s": "Marte"}, {"regiao": "?"}],
    ]);
    assert_eq!(used("id = 2").await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn earlier_names_of_a_table_and_a_column_still_ask() {
    let files = [gold("g", "select sum(v) as x from silver.o")];
    let world = World::defined(&[&[O][..], &borrowed(&files)].concat()).await;
    world.load(orders(Tick::full(1), &[1, 2], 10)).await;
    let renamed = "table_name: p\nprevious_names: [o]\nprimary_key: [id]
schema: [{name: id, type: long}, {name: w, type: long, previous_names: [v]}]";
    world.deploy(&[&[("contracts/p.yml", renamed)][..], &borrowed(&files)].concat()).await.unwrap();
    world.load(Tick::delta(2).with("p", [("id", longs([2])), ("w", longs([5]))])).await;
    assert_eq!(named(&ask(&world, "gold.g", "x = 15", None).await.unwrap()), "p1 p2");
    let why = ask(&world, "silver.o", "v = 5", Some("v")).await.unwrap();
    assert_eq!((named(&why), why.column.unwrap()), ("p2".into(), "w".into()));
    assert_eq!(why.keys[0].versions.len(), 2);
}
