//! The shapes of SQL that lineage follows. All are gold tables of one lake, planned and run once.

use tokio::sync::OnceCell;

use super::*;

const QUERIES: [(&str, &str); 15] = [
    ("series", "select n as v from silver.a, generate_series(1, x) n"),
    (
        "star",
        "with c as (select *, _metadata_tick_id from silver.a) select d.* from (select * from c) d",
    ),
    ("joined", "select (x + 1) * y as v from silver.a join silver.b using (k) where a.f > 0"),
    ("inlined", "with c as (select x + f as s from silver.a) select s * 2 as v from c"),
    ("united", "select x as v from silver.a union all select y from silver.b union all select 7"),
    (
        "grouped",
        "select k, sum(x) filter (where f > 0) as v, count(*) as n from silver.a group by k",
    ),
    ("rolled", "select k, max(x) as v from silver.a group by rollup (k)"),
    ("windowed", "select lag(x) over (partition by k order by f desc) as v from silver.a"),
    ("chosen", "select case f when 1 then x else 0 end as v from silver.a"),
    ("scalar", "select x, (select max(y) from silver.b where b.k = a.k) as v from silver.a"),
    ("semi", "select x as v from silver.a where k in (select k from silver.b where y > 0)"),
    ("minus", "select x as v from silver.a except select y from silver.b"),
    ("top", "select x as v from silver.a order by f limit 1"),
    ("spread", "select k, unnest(make_array(x, f)) as v from silver.a"),
    (
        "rotated",
        "with recursive r as (select k as v, x as w, f as z, 0 as n from silver.a
         union all select w, z, v, n + 1 from r where n < 3) select v from r",
    ),
];

async fn traced() -> &'static Graph {
    static GRAPH: OnceCell<Graph> = OnceCell::const_new();
    let build = async || {
        let mut files = vec![
            ("contracts/a.yml".to_owned(), "table_name: a".to_owned()),
            ("contracts/b.yml".to_owned(), "table_name: b".to_owned()),
        ];
        files.extend(QUERIES.map(|(name, sql)| {
            let table =
                serde_json::json!({"table_name": name, "sources": [{"origem": name, "sql": sql}]});
            (format!("gold/{name}.yml"), table.to_string())
        }));
        let files: Vec<_> = files.iter().map(|(path, text)| (&**path, &**text)).collect();
        let world = World::defined(&files).await;
        let tick = Tick::delta(1)
            .with("a", ["k", "x", "f"].map(|name| (name, longs([1]))))
            .with("b", ["k", "y"].map(|name| (name, longs([1]))));
        assert_eq!(world.load(tick).await.reason, None);
        graph(&world).await
    };
    GRAPH.get_or_init(build).await
}

async fn assert_inputs(column: &str, expected: &[&str]) {
    let found = inputs(traced().await, &format!("gold.{column}"));
    let found: Vec<_> = found.iter().map(|input| input.trim_start_matches("silver.")).collect();
    assert_eq!(found, expected, "{column}");
}

#[tokio::test(flavor = "multi_thread")]
async fn values_are_followed_through_stars_unions_unnests_and_recursion() {
    assert_inputs("series.v", &["a join", "a.x join", "a.x transformation"]).await;
    assert_inputs("star.x", &["a.x identity"]).await;
    assert_inputs("star._metadata_tick_id", &["a._metadata_tick_id identity"]).await;
    assert_eq!(
        values(traced().await, "gold.united.v"),
        ["7", "silver.a.x: a.x", "silver.b.y: b.y"]
    );
    assert_inputs("spread.k", &["a.f join", "a.k identity", "a.x join"]).await;
    assert_inputs("rotated.v", &["a.f identity", "a.k identity", "a.x identity"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_joins_filters_or_orders_is_indirect() {
    let joined = ["a.f filter", "a.k join", "a.x transformation", "b.k join", "b.y transformation"];
    assert_inputs("joined.v", &joined).await;
    assert_inputs("semi.v", &["a.k filter", "a.x identity", "b.k filter", "b.y filter"]).await;
    assert_inputs("minus.v", &["a.x identity", "a.x join", "b.y join"]).await;
    assert_inputs("top.v", &["a.f sort", "a.x identity"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_condition_inside_an_expression_bears_on_that_column_alone() {
    assert_inputs("grouped.k", &["a.k identity"]).await;
    assert_inputs("grouped.v", &["a.f filter", "a.k group_by", "a.x aggregation"]).await;
    assert_inputs("grouped.n", &["a aggregation", "a.k group_by"]).await;
    assert_inputs("rolled.v", &["a.k group_by", "a.x aggregation"]).await;
    assert_inputs("windowed.v", &["a.f window", "a.k window", "a.x aggregation"]).await;
    assert_inputs("chosen.v", &["a.f conditional", "a.x transformation"]).await;
    assert_inputs("scalar.v", &["a.k filter", "b.k filter", "b.y aggregation"]).await;
    assert_inputs("scalar.x", &["a.x identity"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expression_is_written_over_the_tables_own_columns() {
    let graph = traced().await;
    assert_eq!(values(graph, "gold.inlined.v")[0], "silver.a.f: (a.x + a.f) * 2");
    assert_eq!(values(graph, "gold.joined.v")[0], "silver.a.x: (a.x + 1) * b.y");
    assert_eq!(values(graph, "gold.grouped.n"), ["silver.a: count(*)"]);
    assert_eq!(
        values(graph, "gold.windowed.v"),
        ["silver.a.x: lag(a.x) OVER (PARTITION BY a.k ORDER BY a.f DESC)"]
    );
}
