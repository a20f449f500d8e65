//! Gold, `check`, and what SQL may and may not do.

use ticklake_core::control::status::Status;
use ticklake_core::{Scope, Stage};
use ticklake_definition::Bundle;
use ticklake_gold::{GoldRequest, Movement};

use crate::support::{Tick, World, id, longs, rows, texts};

const A: (&str, &str) = (
    "contracts/a.yml",
    "table_name: a\nprimary_key: [id]\nschema: [{name: id, type: long}, {name: Estado, type: string}]",
);
const B: (&str, &str) = ("contracts/b.yml", "table_name: b\nprimary_key: [id]");
const MAP: (&str, &str) = ("mappings/uf.csv", "nome|regiao\nSão Paulo|SE\n");
const BOTH: &str = "table_name: g
sources: [{origem: a, sql: 'select id, estado from silver.a'}, {origem: b, sql: 'select ID, extra, null as estado from Silver.B'}]
mappings: [{file: uf.csv, match: {estado: nome}, add: {regiao: '?'}}]";

async fn with_gold(gold: &str) -> World {
    World::defined(&[A, B, MAP, ("gold/g.yml", gold)]).await
}

fn a(number: usize, states: &[&str]) -> Tick {
    Tick::full(number).with(
        "a",
        [("id", longs(1..=states.len() as i64)), ("estado", texts(states.iter().copied()))],
    )
}

fn b(number: usize) -> Tick {
    Tick::full(number).with("b", [("id", texts(["x"])), ("Extra", longs([number as i64]))])
}

async fn steps(world: &World, movement: Movement, steps: &[&str]) -> String {
    let request = GoldRequest {
        movement_type: Some(movement),
        running_steps: steps.iter().map(ToString::to_string).collect(),
    };
    serde_json::to_string(&world.engine().gold_steps(&world.scope, &request).await.unwrap())
        .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn sources_unite_by_name_and_one_is_replaced_without_touching_another() {
    let world = with_gold(BOTH).await;
    assert_eq!(world.load(a(1, &[" sao paulo", "Acre", "Acre"])).await.status, Status::Done);
    world.load(b(2)).await;
    let before = world.files("gold.g").await;
    world.load(b(3)).await;
    let expected = ["a|1| sao paulo|-|SE", "a|2|Acre|-|?", "a|3|Acre|-|?", "b|x|-|3|?"];
    assert_eq!(world.rows("gold.g", "origem id Estado Extra regiao").await, rows(expected));
    assert_eq!(world.files("gold.g").await.iter().filter(|file| before.contains(file)).count(), 1);
    let overview = ticklake_inspect::overview(&world.engine().context(&world.scope)).await.unwrap();
    assert_eq!(
        overview.tables[&"g".parse().unwrap()].unmatched[0].values,
        [(vec![Some("Acre".into())], 2), (vec![None], 1)]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_that_changes_no_input_makes_no_commit() {
    let world = with_gold(BOTH).await;
    world.load(a(1, &["Acre"])).await;
    world.load(a(2, &["Acre"])).await;
    world.load(Tick::delta(3).with("other", [("id", longs([1]))])).await;
    assert_eq!(
        (world.commits("gold.g").await.len(), world.status(&id(3)).await.status),
        (1, Status::Done)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_chosen_step_replaces_its_own_rows_and_leaves_stale_others_to_the_next_event() {
    let world = with_gold(BOTH).await;
    for tick in [a(1, &["Acre"]), b(2)] {
        world.admit(&tick).await.unwrap();
    }
    world.run(&[Stage::Bronze, Stage::Silver]).await;
    assert_eq!(
        steps(&world, Movement::SilverToGold, &["b"]).await,
        r#"{"status":"OK","results":[{"step":"b","rows":1}]}"#
    );
    assert_eq!(
        (world.rows("gold.g", "origem").await, world.status(&id(1)).await.status),
        (rows(["b"]), Status::Silver)
    );
    assert!(
        steps(&world, Movement::SilverToGold, &["c"])
            .await
            .starts_with(r#"{"status":"ERROR","step":"c""#)
    );
    world.run(&[Stage::Gold]).await;
    assert_eq!(world.rows("gold.g", "origem").await, ["a", "b"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn enrichments_chain_and_may_replace_a_column_without_compounding() {
    let world = with_gold(
        "table_name: g
schema: [{name: half, type: 'decimal(5,1)'}]
sources: [{origem: a, sql: 'select id from silver.a'}]
enrichments:
  - {step: scale, sql: 'select * replace (id * 10 as id) from this'}
  - {step: halve, sql: 'select *, id / 4.0 as half, rank() over (order by id desc) as \"Posição geral\" from this'}",
    )
    .await;
    world.load(a(1, &["x", "y"])).await;
    let result = steps(&world, Movement::UpdateOnGold, &["halve"]).await;
    assert_eq!(result, r#"{"status":"OK","results":[{"step":"halve","rows":2}]}"#);
    assert_eq!(world.rows("gold.g", "id half Posição_geral").await, ["10|2.5|2", "20|5.0|1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_enrichment_that_changes_the_row_count_fails_until_a_later_success() {
    let gold = "table_name: g\nsources: [{origem: a, sql: 'select id from silver.a'}]\nenrichments: [{step: e, sql: 'select * from this where id < 2'}]";
    let world = with_gold(gold).await;
    world.load(a(1, &["x"])).await;
    let failed = world.load(a(2, &["x", "y"])).await;
    assert_eq!((failed.status, failed.stage), (Status::Failed, Some(Stage::Gold)));
    assert!(failed.reason.unwrap().contains("step e: the enrichment turns 2 rows into 1"));
    assert!(
        steps(&world, Movement::SilverToGold, &[])
            .await
            .starts_with(r#"{"status":"ERROR","step":"e""#)
    );
    assert_eq!(
        (world.commits("gold.g").await.len(), world.status(&id(1)).await.status),
        (1, Status::Done)
    );
    world.load(a(3, &["z"])).await;
    assert_eq!(world.status(&id(2)).await.status, Status::Done);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_may_return_only_the_origens_that_it_owns() {
    let world = with_gold("table_name: g\nsources: [{step: s, origem: [x, y], sql: 'select estado as origem, id from silver.a'}]").await;
    world.load(a(1, &["x", "y"])).await;
    assert!(
        world.load(a(2, &["x", "z"])).await.reason.unwrap().contains("not among its own (x, y)")
    );
    assert_eq!(world.rows("gold.g", "origem id").await, ["x|1", "y|2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_declared_cast_that_fails_names_the_column_and_not_the_value() {
    let world = with_gold("table_name: g\nschema: [{name: id, type: byte}, {name: estado, type: long}]\nsources: [{origem: a, sql: 'select id, estado from silver.a'}]").await;
    world.load(a(1, &["7", "12"])).await;
    for (tick, column) in [(a(2, &["7", "Acre"]), "estado"), (a(3, &["7"; 128]), "id")] {
        let reason = world.load(tick).await.reason.unwrap();
        assert!(reason.contains("gold/g.yml") && !reason.contains("Acre"), "{reason}");
        assert!(reason.contains(&format!("column {column} has a value that")), "{reason}");
    }
    assert_eq!(world.rows("gold.g", "id estado").await, ["1|7", "2|12"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gold_table_follows_the_gold_table_that_it_reads() {
    let total = "table_name: a_total\nsources: [{origem: all, sql: 'select count(*) as n from gold.g join mappings.uf u using (regiao)'}]";
    let world = World::defined(&[A, B, MAP, ("gold/g.yml", BOTH), ("gold/total.yml", total)]).await;
    for count in [1, 3] {
        world.load(a(count, &vec!["SÃO PAULO"; count])).await;
        assert_eq!(world.rows("gold.a_total", "n").await, rows([count]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_to_a_table_that_has_not_arrived_keeps_its_rows() {
    let world = with_gold("table_name: g\nsources: [{origem: a, sql: 'select a.id, b.extra from silver.a a left join silver.b b on b.id = a.estado'}]").await;
    world.load(a(1, &["x"])).await;
    assert_eq!(world.rows("gold.g", "id extra").await, ["1|-"]);
    world.load(b(2)).await;
    assert_eq!(world.rows("gold.g", "id Extra").await, ["1|2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn check_names_the_file_and_the_fault() {
    let source = |sql: &str| format!("table_name: g\nsources:\n  - {{origem: a, sql: \"{sql}\"}}");
    let cases = [
        (source("select nope from silver.a"), "nope"),
        (source("select id from silver.aa"), "did you mean silver.a?"),
        (source("select id from bronze.a"), "there is no table bronze.a"),
        (source("selec id from silver.b"), "selec"),
        (source("select * from gold.g"), "cycle"),
        (source("select id, 1 as ID from silver.a"), "two columns are called ID"),
        (source("delete from silver.a"), "can only read"),
        (
            source("select id from silver.a") + "\nschema: [{name: lost, type: long}]",
            "no column lost",
        ),
        (
            source("select id > 1 as day from silver.a") + "\nschema: [{name: day, type: date}]",
            "column day is Boolean, which cannot be cast",
        ),
        (
            source("select id from silver.a")
                + "\nmappings: [{file: uf.csv, match: {uf: nome}, add: {regiao: null}}]",
            "column uf",
        ),
    ];
    for (gold, expected) in cases {
        let definition =
            Bundle::from_files([A, B, MAP, ("gold/g.yml", &gold)]).definition(None).unwrap();
        let problems = ticklake_inspect::check(&definition).await.unwrap().problems;
        assert!(
            matches!(&problems[..], [problem] if problem.starts_with("gold/g.yml") && problem.contains(expected)),
            "{gold}: {problems:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sql_cannot_write_read_files_or_reach_another_org() {
    let world = with_gold(BOTH).await;
    let other = World { scope: Scope::new("02", "p").unwrap(), ..world.clone() };
    other.load(a(1, &["secret"]).with("only_theirs", [("id", longs([1]))])).await;
    let objects = world.lake().list(&Default::default()).await.unwrap();
    let theirs = other.files("silver.a").await.remove(0);
    let attempts = [
        "insert into silver.a values (1, 'x')",
        "create table x as select 1",
        "select 1 as one into x",
        "copy (select 1) to 'out.csv'",
        "create external table x stored as csv location 'Cargo.toml'",
        "set datafusion.catalog.information_schema = true",
        "select 1; select 2",
        "with x as (insert into silver.a values (1, 'x') returning id) select * from x",
        "select * from 'Cargo.toml'",
        "select * from read_parquet('Cargo.toml')",
        "select * from bronze.only_theirs",
        "select * from \"02\".silver.a",
        "select * from silver.\"../../../02/p/silver/a\"",
        &format!("select * from 'lake://lake/02/p/silver/a/{theirs}'"),
    ];
    for sql in attempts {
        assert!(world.query(sql).await.is_err_and(|error| !error.retry_helps()), "{sql}");
    }
    assert_eq!(
        world.query("select count(*), normalize(' ação ') from silver.a").await.unwrap(),
        ["0|ACAO"]
    );
    assert_eq!(world.lake().list(&Default::default()).await.unwrap(), objects);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_total_that_is_filtered_out_of_a_union_stays_out() {
    let world = with_gold(BOTH).await;
    world.load(a(1, &["x", "y"])).await;
    for total in ["max(id) from silver.a", "count(*) from silver.a group by rollup(estado)"] {
        let union =
            format!("select 'a' as o, sum(id) as n from silver.a union all select 'b', {total}");
        assert_eq!(
            world.query(&format!("select * from ({union}) where o = 'a'")).await.unwrap(),
            ["a|3"]
        );
    }
    let correlated = "select (select count(*) from silver.a b where b.id = a.id) from silver.a a";
    assert_eq!(world.query(correlated).await.unwrap(), ["1", "1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_number_matches_a_mapping_with_or_without_the_zeros_of_its_type() {
    let mapping = ("mappings/m.csv", "code|label\n2|two\n1.5|half\n30.0|thirty\n");
    for (kind, labels) in [
        ("double", "two half thirty ?"),
        ("decimal(9,1)", "two half thirty ?"),
        ("string", "? half thirty ?"),
    ] {
        let sql = format!(
            "select cast(column1 as {kind}) as code from (values ('2.0'), ('1.5'), ('30.0'), ('20'))"
        );
        let gold = format!(
            "table_name: g\nsources: [{{origem: s, sql: \"{sql}\"}}]\nmappings: [{{file: m.csv, match: {{code: code}}, add: {{label: '?'}}}}]"
        );
        let world = World::defined(&[mapping, ("gold/g.yml", &gold)]).await;
        world.load(b(1)).await;
        assert_eq!(world.rows("gold.g", "label").await, rows(labels.split(' ')), "{kind}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn integer_arithmetic_throws_rather_than_wrapping() {
    let contract = "table_name: t\nschema: [{name: id, type: long}, {name: n, type: integer}]";
    let derived = format!("{contract}\nsilver: {{columns: {{square: n * n}}}}");
    let world = World::defined(&[("contracts/t.yml", &derived)]).await;
    world.load(Tick::full(1).with("t", [("id", longs([1, 2])), ("n", longs([3, 65_537]))])).await;
    assert_eq!(world.rows("silver.t", "id square").await, ["1|9"]);
    assert_eq!(world.rows("quarantine.t", "id _metadata_failed_rules").await, ["2|error:square"]);

    for sql in [
        "select sum(n * n) from bronze.t",
        "select id from bronze.t where id + 9223372036854775807 < 0",
        "select (select min(-9223372036854775807 - id) from bronze.t)",
        "select 9223372036854775807 * 2",
    ] {
        let message = world.query(sql).await.unwrap_err().to_string();
        assert!(message.contains("does not fit") && !message.contains("65537"), "{message}");
    }
    let fitting: [(&str, &[&str]); 6] = [
        ("select max(cast(n as bigint) * n) from bronze.t", &["4295098369"]),
        ("select case when n < 9 then n * n end from bronze.t", &["-", "9"]),
        ("select id + 1, count(*) from bronze.t group by rollup(id + 1)", &["-|2", "2|1", "3|1"]),
        ("select count(*) filter (where id * 2 > 2) from bronze.t", &["1"]),
        ("select sum(id + 1) over (order by id - 1) from bronze.t", &["2", "5"]),
        ("select a.id from bronze.t a join bronze.t b on a.id + 1 = b.id limit 1 + 1", &["1"]),
    ];
    for (sql, expected) in fitting {
        assert_eq!(world.query(sql).await.unwrap(), expected, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_that_does_not_fit_in_memory_is_done_on_disk() {
    const ROWS: i64 = 250_000;
    let sql = "select sum(a.v + b.v) as total from silver.a join silver.b on a.id = b.id";
    let gold = format!("table_name: g\nsources: [{{origem: s, sql: \"{sql}\"}}]");
    let contracts = [("contracts/a.yml", "table_name: a"), ("contracts/b.yml", "table_name: b")];
    let mut world = World::defined(&[contracts[0], contracts[1], ("gold/g.yml", &gold)]).await;
    world.settings.memory_bytes = 4 << 20;
    let columns =
        || [("id", longs((0..ROWS).map(|at| at * 7919 % ROWS * 1000))), ("v", longs(0..ROWS))];
    let status = world.load(Tick::full(1).with("a", columns()).with("b", columns())).await;
    assert_eq!(status.reason, None);
    assert_eq!(world.rows("gold.g", "total").await, rows([ROWS * (ROWS - 1)]));
}
