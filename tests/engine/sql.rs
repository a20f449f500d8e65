//! What SQL does in a definition, which no single query shows. Its answers are in tests/sql.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use ticklake_core::Stage;
use ticklake_core::control::status::Status;
use ticklake_definition::Bundle;

use crate::support::{Tick, World, longs, texts};

const T: (&str, &str) = (
    "contracts/t.yml",
    "table_name: t\nschema: [{name: id, type: long}, {name: s, type: string}, {name: x, type: double}]",
);
const SALES: (&str, &str) = (
    "contracts/sales.yml",
    "table_name: sales\nsource: {timezone: America/Sao_Paulo}
schema: [{name: id, type: long}, {name: sold, type: timestamp}]",
);
const IN_TOKYO: (&str, &str) = ("contracts/u.yml", "table_name: u\nsource: {timezone: Asia/Tokyo}");

fn gold(sql: &str, more: &str) -> String {
    format!("table_name: g\nsources: [{{origem: a, sql: \"{sql}\"}}]\n{more}")
}

fn tick(number: usize, words: &[&str], numbers: &[f64]) -> Tick {
    let x: ArrayRef = Arc::new(Float64Array::from(numbers.to_vec()));
    let columns =
        [("id", longs(1..=words.len() as i64)), ("s", texts(words.iter().copied())), ("x", x)];
    Tick::full(number).with("t", columns)
}

/// 01:30 on 1 April in UTC.
fn evening_sale() -> Tick {
    Tick::delta(1).with("sales", [("id", longs([1])), ("sold", texts(["2024-03-31 22:30:00"]))])
}

async fn problems(files: &[(&str, &str)]) -> Vec<String> {
    let definition = Bundle::from_files(files.iter().copied()).definition(None).unwrap();
    ticklake_inspect::check(&definition).await.unwrap().problems
}

#[tokio::test(flavor = "multi_thread")]
async fn days_are_those_of_the_stated_zone_until_the_pipeline_chooses_another() {
    let sales = format!("{}\nsilver: {{columns: {{day: 'sold::date'}}}}", SALES.1);
    let by_day = gold("select sold::date as day from silver.sales", "");
    let mut files = vec![(SALES.0, sales.as_str()), T, ("gold/g.yml", &by_day)];
    let world = World::defined(&files).await;
    world.load(evening_sale()).await;
    for table in ["silver.sales", "gold.g"] {
        assert_eq!(world.rows(table, "day").await, ["2024-03-31"], "{table}");
    }

    files.push(("pipeline.yml", "timezone: UTC"));
    world.deploy(&files).await.unwrap();
    world.run(&Stage::ALL).await;
    for table in ["silver.sales", "gold.g"] {
        assert_eq!(world.rows(table, "day").await, ["2024-04-01"], "{table}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn among_several_zones_only_sql_that_needs_one_is_refused() {
    for (value, needs_zone) in [
        ("sold::date", true),
        ("extract(hour from sold)", true),
        ("to_char(sold, 'YYYY')", true),
        ("sold > '2024-01-01'", true),
        ("sold + interval '1 day'", true),
        ("current_date", true),
        ("(sold at time zone 'Asia/Tokyo')::date", false),
        ("sold > '2024-01-01 00:00:00+00'", false),
        ("sold + interval '24 hours'", false),
        ("extract(epoch from now() - sold)", false),
        ("date_trunc('month', date '2024-03-31')::date", false),
    ] {
        let table = gold(&format!("select {value} as v from silver.sales"), "");
        let mut files = vec![SALES, IN_TOKYO, ("gold/g.yml", &table)];
        let found = problems(&files).await.concat();
        let remedy = "(America/Sao_Paulo, Asia/Tokyo); set timezone in pipeline.yml";
        assert_eq!(
            (found.contains(remedy), found.is_empty()),
            (needs_zone, !needs_zone),
            "{value}: {found}"
        );
        files.push(("pipeline.yml", "timezone: Asia/Tokyo"));
        assert_eq!(problems(&files).await, [""; 0], "{value}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stored_wall_clock_time_keeps_its_day_for_the_next_query() {
    let table = gold("select sold::date + interval '23 hours' as late from silver.sales", "");
    let world = World::defined(&[SALES, ("gold/g.yml", &table)]).await;
    world.load(evening_sale()).await;
    assert_eq!(
        world.query("select late::text from gold.g").await.unwrap(),
        ["2024-03-31 23:00:00-03"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_declared_type_rounds_or_fails_and_never_cuts() {
    let schema = "schema: [{name: cents, type: long}, {name: list, type: array<long>}, {name: x, type: float}]";
    let table =
        gold("select x * 100 as cents, [x * 100] as list, x from silver.t where x < 1e10", schema);
    let large = "table_name: h\nsources: [{origem: a, sql: select x from silver.t}]\nschema: [{name: x, type: float}]";
    let world = World::defined(&[T, ("gold/g.yml", &table), ("gold/h.yml", large)]).await;
    let reason = world.load(tick(1, &["a", "b"], &[19.99, 1e300])).await.reason.unwrap();
    assert_eq!(world.rows("gold.g", "cents list").await, ["1999|[1999]"]);
    assert!(reason.contains("column x has a value that Float32 does not hold"), "{reason}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sum_of_bigints_is_stored_as_one_and_needs_a_declared_type_beyond_that() {
    let sql = "select sum(id * 4000000000000000000) as total from silver.t";
    let world = World::defined(&[T, ("gold/g.yml", &gold(sql, ""))]).await;
    world.load(tick(1, &["a"], &[0.0])).await;
    let schema = world.snapshot("gold.g").await.unwrap().schema.0;
    assert!(schema.field_with_name("total").unwrap().data_type().is_integer());
    let reason = world.load(tick(2, &["a", "b"], &[0.0; 2])).await.reason.unwrap();
    assert!(reason.contains("column total") && reason.contains("declare that type"), "{reason}");

    let wide = gold(sql, "schema: [{name: total, type: 'decimal(38,0)'}]");
    world.deploy(&[T, ("gold/g.yml", &wide)]).await.unwrap();
    world.run(&Stage::ALL).await;
    assert_eq!(world.rows("gold.g", "total").await, ["12000000000000000000"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn structs_are_united_by_their_members_names() {
    let table = "table_name: g\nsources:
  - {origem: a, sql: \"select {'city': 'Recife', 'state': 'PE'} as place\"}
  - {origem: b, sql: \"select {'state': 'SP', 'city': 'Santos', 'zip': 11} as place\"}";
    let world = World::defined(&[T, ("gold/g.yml", table)]).await;
    world.load(tick(1, &["a"], &[0.0])).await;
    let members = "select place.city, place.state, place.zip from gold.g";
    assert_eq!(world.query(members).await.unwrap(), ["Recife|PE|-", "Santos|SP|11"]);
    let union =
        "select p.a, p.b from (select {'a': 1, 'b': 2} as p union all select {'b': 3, 'a': 4}) u";
    assert_eq!(world.query(union).await.unwrap(), ["1|2", "4|3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mapping_ignores_accents_and_keeps_the_marks_that_make_another_word() {
    let mapping = (
        "mappings/m.csv",
        "word|meaning\nバス|bus\nकम|less\nLodz|city\nTromso|port\nмой|my\nелка|fir\nØ|island\nO|letter\n",
    );
    let lookup = "mappings: [{file: m.csv, match: {s: word}, add: {meaning: none}}]";
    let table = gold("select id, s from silver.t", lookup);
    let world = World::defined(&[T, mapping, ("gold/g.yml", &table)]).await;
    world
        .load(tick(
            1,
            &["バス", "パス", "कम", "काम", "Łódź", "tromsø", "мои", "Ёлка", "ø", "ó"],
            &[0.0; 10],
        ))
        .await;
    let expected = [
        "10|letter",
        "1|bus",
        "2|none",
        "3|less",
        "4|none",
        "5|city",
        "6|port",
        "7|none",
        "8|fir",
        "9|island",
    ];
    assert_eq!(world.rows("gold.g", "id meaning").await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_over_a_table_that_has_not_arrived_is_right_or_fails() {
    let absent = ("contracts/b.yml", "table_name: b");
    let summed = gold(
        "select t.id, sum(b.x) as v from silver.t left join silver.b on t.id = b.id group by 1",
        "",
    );
    let world = World::defined(&[T, absent, ("gold/g.yml", &summed)]).await;
    assert_eq!(world.load(tick(1, &["a"], &[0.0])).await.status, Status::Done);
    assert_eq!(world.rows("gold.g", "id v").await, ["1|-"]);

    let united = gold("select * from silver.t union all select * from silver.b", "");
    world.deploy(&[T, absent, ("gold/g.yml", &united)]).await.unwrap();
    let reason = world.load(tick(2, &["a", "b"], &[0.0; 2])).await.reason.unwrap();
    assert!(reason.contains("columns are not known yet; declare that table's schema"), "{reason}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_enrichment_must_give_each_row_once_whatever_it_selects() {
    let doubling = "(values ('a', 1), ('a', 2)) d (s, n)";
    for (sql, keeps_rows) in [
        (format!("select this.*, n from this join {doubling} using (s)"), false),
        (format!("select origem, n from this join {doubling} using (s)"), false),
        ("select * from this where id = 1 union all select * from this where id = 1".into(), false),
        ("select origem, upper(s) as s, n from this left join (values ('a', 1)) d (s, n) using (s)".into(), true),
        ("select a.*, b.s as next from this a left join this b on b.id = a.id + 1".into(), true),
        ("select *, (select count(*) from this b where b.id < a.id) as place from this a".into(), true),
        ("select *, 1 as n from this where id = 1 union all select *, 2 from this where id > 1".into(), true),
    ] {
        let table = gold("select id, s from silver.t", &format!("enrichments: [{{step: e, sql: \"{sql}\"}}]"));
        let world = World::defined(&[T, ("gold/g.yml", &table)]).await;
        let reason = world.load(tick(1, &["a", "b"], &[0.0; 2])).await.reason.unwrap_or_default();
        let is_caught = reason.contains("drops some rows and repeats others");
        assert_eq!((reason.is_empty(), is_caught), (keeps_rows, !keeps_rows), "{sql}: {reason}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_names_the_file_the_line_and_the_expression_and_no_value() {
    for (expression, shown, cause) in [
        ("s::int", "s::INT", "not a whole number"),
        ("id / (id - 1)", "id / (id - 1)", "division by zero"),
        ("to_date(s, 'DD/MM/YYYY')", "to_date(s, 'DD/MM/YYYY')", "does not match its pattern"),
        ("decode(s, 'hex')", "decode(s, 'hex')", "cannot take the value of some row"),
        ("s ->> 'a'", "s ->> 'a'", "not JSON"),
    ] {
        let sql = format!("-- A comment.\nselect id,\n  {expression} as v\nfrom silver.t");
        let in_file = "table_name: g\nsources: [{origem: a, sql_file: g.sql}]".to_owned();
        let inline = format!(
            "table_name: g\nsources:\n  - origem: a\n    sql: |\n      {}",
            sql.replace('\n', "\n      ")
        );
        for (table, place) in [(in_file, "gold/g.sql:3"), (inline, "gold/g.yml:7")] {
            let world = World::defined(&[T, ("gold/g.yml", &table), ("gold/g.sql", &sql)]).await;
            let reason = world.load(tick(1, &["secret"], &[0.0])).await.reason.unwrap();
            assert!(
                reason.starts_with(&format!("gold.g, step a: {place}: in `{shown}`: ")),
                "{reason}"
            );
            assert!(reason.contains(cause) && !reason.contains("secret"), "{reason}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn check_refuses_what_would_fail_on_every_tick() {
    let untyped = ("contracts/t.yml", "table_name: t");
    for (contract, sql, expected) in [
        (
            untyped,
            "select * from silver.t a asof join silver.t b on a.id = b.id",
            "LEFT JOIN LATERAL",
        ),
        (untyped, "select datetrunc('day', s), lenght(s) from silver.t", "did you mean length?"),
        (untyped, "select * from silver.t tablesample (10 percent)", "TABLESAMPLE"),
        (T, "select id from silver.t where id = 'one'", "not a whole number"),
        (T, "select to_char(now(), 'TMMonth') as v", "leave TM out"),
        (T, "select s ~ '(' as v from silver.t", "regular expression is not valid"),
        (T, "select now() at time zone 'Mars/Olympus' as v", "IANA name"),
        (
            T,
            "select string_agg(s, ',') over (order by id rows 1 preceding) as v from silver.t",
            "UNBOUNDED",
        ),
    ] {
        let found = problems(&[contract, ("gold/g.yml", &gold(sql, ""))]).await.concat();
        assert!(found.starts_with("gold/g.yml:2: ") && found.contains(expected), "{sql}: {found}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_contracts_expressions_have_the_same_corrections_as_a_query() {
    let contract = format!(
        "{}\nquality: [{{name: guarded, check: 'x = 0 or 1 / x > 0'}}]
silver: {{columns: {{half: 'round(id * 1.15 * 0.5, 2)', cents: '(x * 100)::int', day: \"to_date(s, 'DD/MM/YY')\"}}}}",
        T.1
    );
    let world = World::defined(&[(T.0, &contract)]).await;
    world.load(tick(1, &["25/03/24", "01/02/99", "31/02/24"], &[19.99, 0.0, 1.0])).await;
    let expected = ["0.58|1999|2024-03-25", "1.15|0|1999-02-01"];
    assert_eq!(world.rows("silver.t", "half cents day").await, expected);
    assert_eq!(world.rows("quarantine.t", "id _metadata_failed_rules").await, ["3|error:day"]);
}
