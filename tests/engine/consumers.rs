//! `check` names the consumers that a definition would break.

use ticklake_definition::Bundle;
use ticklake_inspect::{Checked, check, consumer_changes};

const TYPED: &str = "{table_name: t, schema: [{name: a, type: long}, {name: b, type: long}]}";

async fn checked(contract: &str, sql: &str, reads: &str) -> Checked {
    let gold = format!("{{table_name: g, sources: [{{origem: o, sql: '{sql}'}}]}}");
    let above = "{table_name: above, sources: [{origem: p, sql: select origem as o from gold.g}]}";
    let settings = format!(
        "consumers:
  - {{name: board, type: dashboard, owner: ana, reads: [{reads}]}}
  - {{name: bystander, owner: rui, reads: silver.t.a}}"
    );
    let files = [
        ("contracts/t.yml", contract),
        ("gold/g.yml", &gold),
        ("gold/above.yml", above),
        ("pipeline.yml", &settings),
    ];
    check(&Bundle::from_files(files).definition(None).unwrap()).await.unwrap()
}

#[track_caller]
fn assert_breaks_board(checked: &Checked, why: &str) {
    let broken: Vec<_> = checked.problems.iter().filter(|text| text.contains("break")).collect();
    let [problem] = broken[..] else { panic!("{:?}", checked.problems) };
    assert!(problem.starts_with("pipeline.yml:2: dashboard board (owner: ana)"), "{problem}");
    assert!(problem.contains(why), "{problem}");
}

#[tokio::test]
async fn a_missing_column_or_table_names_its_consumer_and_no_other() {
    let sql = "select a from silver.t";
    assert_eq!(checked(TYPED, sql, "gold.g.A, gold.g, bronze.x.y").await.problems, [""; 0]);
    assert_breaks_board(
        &checked(TYPED, sql, "gold.g.b").await,
        "gold.g.b, and there would be no such column",
    );
    assert_breaks_board(&checked(TYPED, sql, "quarantine.t.c").await, "no such column");
    assert_breaks_board(&checked(TYPED, sql, "gold.other").await, "no such table");
}

#[tokio::test]
async fn an_error_upstream_names_the_consumers_that_it_reaches() {
    let checked = checked(TYPED, "select dropped from silver.t", "gold.above.o").await;
    assert_breaks_board(&checked, "gold.above cannot be built");
}

#[tokio::test]
async fn without_types_a_column_is_missed_only_where_the_sql_lists_them_all() {
    let listed = checked("table_name: t", "select a from silver.t", "gold.g.a, gold.g.b").await;
    assert_breaks_board(&listed, "gold.g.b");
    let starred = checked("table_name: t", "select * from silver.t", "gold.g.b").await;
    assert_eq!(starred.problems, [""; 0]);
    assert!(starred.notes.iter().any(|note| note.contains("gold.g.b was not checked")));
}

#[tokio::test]
async fn a_rename_or_a_new_type_is_a_warning() {
    let renamed = TYPED.replace("name: b,", "name: c, previous_names: [b],");
    let renamed = checked(&renamed, "select a from silver.t", "silver.t.b").await;
    assert_eq!(renamed.problems, [""; 0]);
    assert!(
        renamed.notes[0].contains("board (owner: ana) reads silver.t.b, which is now silver.t.c")
    );

    let before = checked(TYPED, "select a, b from silver.t", "gold.g").await;
    let after = checked(TYPED, "select cast(a as text) as a from silver.t", "gold.g").await;
    assert_eq!(
        consumer_changes(&before.consumed, &after.consumed),
        [
            "dashboard board (owner: ana) may break: gold.g.a, which it reads, would change from Int64 to Utf8",
            "dashboard board (owner: ana) may break: gold.g.b, which it reads, would be gone",
        ]
    );
}

#[test]
fn a_badly_written_consumer_is_refused_with_its_line() {
    let settings = "consumers:
  - {name: a b, owner: x, reads: [gold.g]}
  - {name: c, reads: [gold.g]}
  - {name: C, owner: x, reads: [sales.total]}
  - {name: d, owner: x, type: dashbord, reads: []}";
    let bundle = Bundle::from_files([("pipeline.yml", settings)]);
    let problems = bundle.definition(None).unwrap_err().to_string();
    for expected in [
        ":2: a consumer cannot",
        ":3: `owner` is missing",
        ":4: the consumer",
        ":4: `reads` has",
        ":5: `type`",
        ":5: `reads` is empty",
    ] {
        assert!(problems.contains(expected), "{problems} lacks {expected}");
    }
}
