//! For each shape of query: exactly the expected rows are named, and a new lake that is given only
//! the uploaded rows at the places named computes the same value.

use std::collections::BTreeSet;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use ticklake_core::control::status::Status;

use super::{ask, borrowed, gold, named};
use crate::support::{Tick, World, batch, id, longs, parquet, texts};

const FILES: [(&str, &str); 3] = [
    (
        "contracts/o.yml",
        "table_name: o\nprimary_key: [id]\nschema: [{name: id, type: long}, {name: c, type: long}, {name: v, type: long}, {name: s, type: string}]",
    ),
    (
        "contracts/c.yml",
        "table_name: c\nprimary_key: [id]\nschema: [{name: id, type: long}, {name: Nome, type: string}]",
    ),
    ("mappings/m.csv", "s|label\nok|fine\nno|bad\n"),
];
const BASE: &str = "select c as k, sum(v) as x from silver.o where s = 'ok' group by c";

/// Orders 2 and 3 differ only in their id, 4 is not `ok`, 6 has no customer, and customer 3 no order.
fn uploaded(table: &str) -> RecordBatch {
    match table {
        "o" => batch([
            ("id", longs([6, 5, 4, 3, 2, 1])),
            ("c", longs([None, Some(2), Some(1), Some(1), Some(1), Some(2)])),
            ("v", longs([7, 50, 400, 20, 20, 1])),
            ("s", texts(["ok", "ok", "no", "ok", "ok", "ok"])),
        ]),
        _ => batch([("id", longs([1, 2, 3])), ("nome", texts(["ana", "bia", "caio"]))]),
    }
}

async fn lake(queries: &[&str], rows: impl Fn(&str) -> RecordBatch) -> World {
    let mut files: Vec<_> =
        queries.iter().enumerate().map(|(at, sql)| gold(&format!("g{at}"), sql)).collect();
    if queries.iter().any(|sql| sql.contains("gold.base")) {
        files.push(gold("base", BASE));
    }
    let world = World::defined(&[&FILES[..], &borrowed(&files)].concat()).await;
    let with =
        |tick: Tick, table| tick.with_file(&format!("{table}.parquet"), parquet(&rows(table), 4));
    let status = world.load(["o", "c"].into_iter().fold(Tick::full(1), with)).await;
    assert_eq!(status.status, Status::Done, "{:?}", status.reason);
    world
}

/// Each case is SQL with a column `x`, a condition, and the rows that make `x`.
async fn assert_traced(cases: &[(&str, &str, &str)]) {
    let world = lake(&cases.iter().map(|case| case.0).collect::<Vec<_>>(), uploaded).await;
    let mut wrong = Vec::new();
    for (at, (sql, condition, expected)) in cases.iter().enumerate() {
        let why = ask(&world, &format!("gold.g{at}"), condition, Some("x")).await.unwrap();
        if !why.exact || why.rows.is_empty() || named(&why) != *expected {
            wrong.push(format!("{sql}: {:?} names {}, not {expected}", why.reason, named(&why)));
            continue;
        }
        let only_named = |table: &str| {
            let own =
                why.sources.iter().filter(|row| row.source_file == format!("{table}.parquet"));
            let rows = UInt64Array::from_iter_values(own.map(|row| row.source_row));
            take_record_batch(&uploaded(table), &rows).unwrap()
        };
        assert!(why.sources.iter().all(|row| row.tick_id == id(1).as_str()));
        let value = |table: &str| format!("select x from gold.{table} where {condition}");
        assert_eq!(
            lake(&[sql], only_named).await.query(&value("g0")).await.unwrap(),
            world.query(&value(&format!("g{at}"))).await.unwrap(),
            "{sql}"
        );
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn filters_joins_and_unions_name_the_rows_that_made_a_value() {
    assert_traced(&[
        ("select v * 2 as x from silver.o where s = 'ok'", "x = 40", "o2 o3"),
        ("select o.id, NOME as x from silver.o join silver.c on o.c = c.id", "id = 5", "c2 o5"),
        ("select o.id, nome as x from silver.o left join silver.c on o.c = c.id", "id = 6", "o6"),
        ("select nome as x, v from silver.o full join silver.c on o.c = c.id", "v is null", "c3"),
        (
            "select a.id, a.v + b.v as x from silver.o a, silver.o b where a.id = b.id + 1",
            "id = 2",
            "o1 o2",
        ),
        (
            "select id, v + length(nome) as x from silver.o join silver.c using (id)",
            "id = 3",
            "c3 o3",
        ),
        ("select id as x from silver.o union all select id from silver.c", "x = 3", "c3 o3"),
        ("select c as x from silver.o union select id from silver.c", "x = 2", "c2 o1 o5"),
        ("select c as x from silver.o intersect select id from silver.c", "x = 2", "c2 o1 o5"),
        ("select id as x from silver.c except select c from silver.o", "true", "c3"),
        ("select id, label as x from silver.o join mappings.m using (s)", "id = 4", "o4"),
        ("select id, unnest([v, c]) as x from silver.o", "x = 50", "o5"),
        ("select v as x from silver.o order by v desc limit 2", "x = 400", "o4"),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_name_their_members_and_no_row_that_was_filtered_out() {
    assert_traced(&[
        (BASE, "k = 1", "o2 o3"),
        (BASE, "k is null", "o6"),
        ("select count(*) as x from silver.o where v < 10", "true", "o1 o6"),
        ("select count(*) as x from silver.o where v < 0", "true", ""),
        ("select distinct v as x from silver.o", "x = 20", "o2 o3"),
        ("select v % 2 as k, avg(v / 3.0) as x from silver.o group by 1 having count(distinct v) = 2", "true", "o1 o6"),
        ("select c, s, sum(v) as x from silver.o group by rollup (c, s)", "c = 1 and s is null", "o2 o3 o4"),
        ("select c, sum(v) as x from silver.o group by cube (c)", "c = 2", "o1 o5"),
        (
            "with t as (select c, sum(v) as v from silver.o where s = 'ok' group by c)
             select nome, max(t.v + u.v) as x from t join t u using (c) join silver.c on c.id = t.c group by nome",
            "nome = 'ana'",
            "c1 o2 o3",
        ),
        ("select sum(x) as x from gold.base join silver.c on k = id where nome <> 'bia'", "true", "c1 o2 o3"),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn subqueries_and_windows_name_the_rows_that_they_read() {
    assert_traced(&[
        ("select nome as x from silver.c where id in (select c from silver.o where v > 30)", "x = 'ana'", "c1 o4"),
        ("select nome as x from silver.c k where exists (select 1 from silver.o where o.c = k.id and v < 30)", "x = 'ana'", "c1 o2 o3"),
        ("select nome as x from silver.c k where not exists (select 1 from silver.o where o.c = k.id)", "true", "c3"),
        ("select id as x from silver.o where id not in (select id from silver.c)", "x = 4", "o4"),
        ("select id, (select sum(v) from silver.o where o.c = k.id) as x from silver.c k", "id = 2", "c2 o1 o5"),
        ("select id, v + (select max(id) from silver.c where id < 3) as x from silver.o", "id = 1", "c1 c2 o1"),
        ("select id, rank() over (order by v desc) as x from silver.o", "id = 2", "o2 o4 o5"),
        ("select id, v as x, rank() over (order by v desc) as r from silver.o", "r <= 2 and id = 5", "o5"),
        ("select id, sum(v) over (partition by c order by id) as x from silver.o", "id = 3", "o2 o3"),
        ("select id, sum(v) over (partition by c) as x from silver.o", "id = 1", "o1 o5"),
        ("select id, sum(v) over (order by id rows 1 preceding) as x from silver.o", "id = 5", "o4 o5"),
        ("select id, lag(v) over (order by id) as x from silver.o", "id = 5", "o4 o5"),
        (
            "select c, v as x from (select *, row_number() over (partition by c order by v desc) as n from silver.o) where n = 1",
            "c = 1",
            "o4",
        ),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_could_come_out_otherwise_is_not_guessed_and_gets_column_lineage() {
    let cases = [
        ("select v as x from silver.o where random() < 2", "random()"),
        ("select v as x from silver.o where v < date_part('year', now())", "now()"),
        ("select v as x from silver.o limit 2", "LIMIT"),
        ("select v as x from silver.o order by v desc limit 3", "LIMIT"),
        ("select v as x from silver.o order by id limit 2 offset 1", "OFFSET"),
        ("select distinct on (c) v as x from silver.o order by c, v", "DISTINCT ON"),
        (
            "select v as x from (select *, row_number() over (partition by c order by v) as n from silver.o) where n = 1",
            "row_number()",
        ),
        (
            "with recursive t as (select v as x from silver.o union all select x * 10 from t where x < 9) select x from t",
            "recursive",
        ),
    ];
    let world = lake(&cases.map(|case| case.0), uploaded).await;
    for (at, (sql, cause)) in cases.iter().enumerate() {
        let why = ask(&world, &format!("gold.g{at}"), "true", Some("x")).await.unwrap();
        assert!(!why.exact && why.sources.is_empty() && !why.rows.is_empty(), "{sql}");
        assert!(why.reason.as_ref().unwrap().contains(cause), "{sql}: {:?}", why.reason);
        let inputs: BTreeSet<_> = why.lineage.iter().map(|link| link.from.as_str()).collect();
        assert!(
            inputs.contains("silver.o.v") && inputs.contains("bronze.o.v"),
            "{sql}: {inputs:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_of_the_clock_does_not_stop_a_trace_unless_it_picks_the_rows() {
    let world = lake(&["select id, now() as at, random() as r from silver.o"], uploaded).await;
    assert_eq!(named(&ask(&world, "gold.g0", "id = 2", None).await.unwrap()), "o2");
    assert!(!ask(&world, "gold.g0", "r < 2", None).await.unwrap().exact);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_question_is_refused_with_what_to_write() {
    let world = lake(&[BASE], uploaded).await;
    for (table, condition, column, part) in [
        ("bronze.o", "true", None, "write gold.<table> or silver.<table>"),
        ("gold.nope", "true", None, "name one of gold.g0"),
        ("gold.g0", "true", Some("y"), "name one of origem, k, x"),
        ("gold.g0", "y = 1", None, "--where"),
        ("gold.g0", "k", None, "write a comparison"),
        ("gold.g0", "true; drop table o", None, "--where"),
        ("silver.o", "id in (select id from silver.c)", None, "--where"),
    ] {
        let error = ask(&world, table, condition, column).await.unwrap_err().to_string();
        assert!(error.contains(part), "{condition}: {error}");
    }
    let none = ask(&world, "GOLD.G0", "K = 9", Some("X")).await.unwrap();
    assert!(none.exact && none.rows.is_empty() && none.sources.is_empty());
}
