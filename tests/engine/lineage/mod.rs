//! Lineage as the stages capture it.

mod history;
mod queries;

use ticklake_lineage::{Direction, Graph, Kind, Walk};

use crate::support::{Tick, World, longs, rows, texts};

const SALES: (&str, &str) = (
    "contracts/sales.yml",
    "
table_name: sales
source: {system: erp, table: public.sales}
primary_key: [id]
incremental: {watermark_column: at}
schema:
  - {name: id, type: long}
  - {name: State, type: string}
  - {name: amount, type: long}
  - {name: at, type: long}
quality:
  - {name: positive, check: amount > 0}
  - {name: named, check: state is not null, on_fail: warn}
  - {name: sane, check: id < 1000, on_fail: reject}
silver:
  columns:
    twice: amount * 2
    capped: case when at > 5 then twice else 0 end
    one: '1'
  deleted_when: state = 'gone'
",
);

fn sale(number: usize, amount: i64) -> Tick {
    let id = longs([1]);
    let at = longs([number as i64]);
    Tick::delta(number).with(
        "sales",
        [("id", id), ("State", texts(["sp"])), ("amount", longs([amount])), ("at", at)],
    )
}

async fn graph(world: &World) -> Graph {
    ticklake_inspect::lineage(&world.engine().context(&world.scope), None).await.unwrap()
}

/// The edges into a node, each as `from role`.
fn inputs(graph: &Graph, node: &str) -> Vec<String> {
    let hops =
        graph.walk(&graph.resolve(node).unwrap(), Walk { depth: Some(1), ..Walk::default() });
    let mut inputs =
        rows(hops.iter().map(|hop| format!("{} {}", hop.edge.from, hop.edge.role.as_str())));
    inputs.dedup();
    inputs
}

/// The direct edges into a node, each as `from: expression`, and its constants.
fn values(graph: &Graph, node: &str) -> Vec<String> {
    let node = graph.resolve(node).unwrap();
    let edges = graph.edges().filter(|edge| edge.to == node && edge.kind == Kind::Direct);
    let edges = edges.map(|edge| format!("{}: {}", edge.from, edge.expression));
    rows(edges.chain(graph.constants(&node).cloned()))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_contract_gives_the_edges_of_bronze_silver_and_quarantine() {
    let world = World::defined(&[SALES]).await;
    world.load(sale(1, 5).with("loose", [("x", longs([1]))])).await;
    let graph = graph(&world).await;

    assert_eq!(
        inputs(&graph, "bronze.sales.amount"),
        ["source.erp.public.sales.amount identity", "source.erp.public.sales.id filter"]
    );
    assert_eq!(inputs(&graph, "bronze.loose.x"), ["source.unknown.loose.x identity"]);
    assert_eq!(
        inputs(&graph, "silver.sales.capped"),
        [
            "bronze.sales.State filter",
            "bronze.sales.amount filter",
            "bronze.sales.amount transformation",
            "bronze.sales.at conditional",
            "bronze.sales.at sort",
            "bronze.sales.id group_by",
        ]
    );
    assert_eq!(values(&graph, "SILVER.sales.state"), ["bronze.sales.State: State"]);
    assert_eq!(values(&graph, "silver.sales.one"), ["1"]);
    assert_eq!(
        values(&graph, "quarantine.sales._metadata_failed_rules"),
        [
            "bronze.sales._metadata_rescued: a value does not fit its type",
            "bronze.sales.amount: amount > 0",
            "bronze.sales.id: id IS NOT NULL",
        ]
    );
    assert_eq!(graph.resolve("source.erp.sales.id"), graph.resolve("source.erp.public.sales.id"));
}

const REPORT: &str = "
table_name: report
sources:
  - {origem: a, sql: 'select state, amount, twice as scratch from silver.sales'}
  - {origem: b, sql: 'select capped as AMOUNT from silver.sales'}
mappings:
  - {file: states.csv, match: {state: code}, add: {state: null, region: unknown}}
enrichments:
  - {step: share, sql: 'select *, amount - sum(amount) over (partition by region) as share from this'}
  - {step: tidy, sql: 'select * exclude (scratch), scratch + 1 as kept from this'}
";

#[tokio::test(flavor = "multi_thread")]
async fn sources_mappings_enrichments_and_other_gold_tables_make_one_path() {
    let total = "{table_name: total, sources: [{origem: t, sql: 'select max(share) as top from gold.report'}]}";
    let world = World::defined(&[
        SALES,
        ("gold/report.yml", REPORT),
        ("gold/total.yml", total),
        ("mappings/states.csv", "code|state|region|unused\nSP|São Paulo|SE|x\n"),
    ])
    .await;
    world.load(sale(1, 5)).await;
    let graph = graph(&world).await;

    assert_eq!(values(&graph, "gold.report.origem"), ["'a'", "'b'"]);
    assert_eq!(
        values(&graph, "gold.report.amount"),
        ["silver.sales.amount: sales.amount", "silver.sales.capped: sales.capped"]
    );
    // The mapping replaces its own key, so the key's place is taken by what it came from.
    assert_eq!(
        inputs(&graph, "gold.report.region"),
        ["mappings.states.code join", "mappings.states.region identity", "silver.sales.State join"]
    );
    assert_eq!(
        values(&graph, "gold.report.region"),
        ["'unknown'", "mappings.states.region: states.region"]
    );
    assert_eq!(
        inputs(&graph, "gold.report.share"),
        [
            "gold.report.amount aggregation",
            "gold.report.amount transformation",
            "gold.report.region window"
        ]
    );
    assert_eq!(values(&graph, "gold.report.kept"), ["silver.sales.twice: scratch + 1"]);
    assert!(graph.resolve("gold.report.scratch").is_err());

    let down = Walk { direction: Direction::Downstream, direct_only: true, depth: None };
    let hops = graph.walk(&graph.resolve("source.erp.public.sales.amount").unwrap(), down);
    let top = hops.iter().find(|hop| hop.edge.to.to_string() == "gold.total.top").unwrap();
    assert_eq!(top.hop, 5);
    assert_eq!(graph.walk(&graph.resolve("mappings.states.unused").unwrap(), down), []);
    let sql =
        "select from_version, to_version from lineage.table_lineage where to_table = 'gold.total'";
    assert_eq!(world.query(sql).await.unwrap(), ["0|0"]);
}
