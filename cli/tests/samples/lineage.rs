use serde_json::json;

use crate::{BINARY, Desk, longs, parquet};

const CONSUMERS: &str =
    "consumers: [{name: board, type: dashboard, owner: ana, reads: [gold.g.v]}]";

fn define(desk: &Desk, value: &str) {
    let sql = format!("select {value} from silver.t where b > 0");
    let gold = json!({"table_name": "g", "sources": [{"origem": "o", "sql": sql}]});
    desk.write("d/gold/g.yml", gold.to_string());
}

fn loaded() -> Desk {
    let desk = Desk::new();
    let schema = "[{name: a, type: long}, {name: b, type: long}]";
    desk.write(
        "d/contracts/t.yml",
        format!("{{table_name: t, source: {{system: erp}}, schema: {schema}}}"),
    );
    desk.write("d/pipeline.yml", CONSUMERS);
    define(&desk, "a + length('\"<\u{1b}') as v");
    desk.write("t.parquet", parquet(&[("a", longs(&[1])), ("b", longs(&[1]))]));
    desk.ok(&["deploy", "d"]);
    desk.ok(&["pack", "t.parquet", "--mode", "full", "-o", "t.zip"]);
    desk.ok(&["run", "t.zip"]);
    desk
}

fn text(desk: &Desk, args: &[&str]) -> String {
    String::from_utf8(desk.command(BINARY).args(args).output().unwrap().stdout).unwrap()
}

#[test]
fn lineage_is_printed_as_json_a_tree_and_mermaid() {
    let desk = loaded();
    assert_eq!(
        desk.ok(&["lineage", "bronze.t.b", "--downstream", "--depth", "2"])["edges"][2],
        json!({"from": "silver.t.b", "to": "gold.g.v", "hop": 2, "kind": "indirect", "expression": "t.b > 0"})
    );
    assert_eq!(
        text(&desk, &["lineage", "external.board"]),
        r#"external.board
└─ gold.g.v  [direct] dashboard, owned by ana
   ├─ silver.t.a  [direct] t.a + character_length('"<\u{1b}')
   │  └─ bronze.t.a  [direct] a
   │     └─ source.erp.t.a  [direct] a
   └─ silver.t.b  [indirect] t.b > 0
      └─ bronze.t.b  [direct] b
         └─ source.erp.t.b  [direct] b
"#
    );
    let chart = text(&desk, &["lineage", "gold.g.v", "--depth", "1", "--format", "mermaid"]);
    assert!(chart.contains(r#"n1 -->|"t.a + character_length('#34;#60;#27;')"| n0"#), "{chart}");
    assert!(chart.starts_with("flowchart LR\n") && chart.contains("n2 -.->|filter| n0"), "{chart}");
    desk.assert_refused(&["lineage", "gold.g.w"], &["did you mean gold.g.v?"]);
    assert_eq!(desk.run(&["lineage"]).status.code(), Some(2));
}

#[test]
fn check_names_the_consumer_that_a_change_would_break() {
    let desk = loaded();
    define(&desk, "cast(a as text) as v");
    let notes = desk.ok(&["check", "d"])["notes"].to_string();
    assert!(notes.contains("board (owner: ana) may break: gold.g.v"), "{notes}");
    define(&desk, "a as w");
    desk.assert_refused(&["deploy", "d"], &["board (owner: ana) would break", "gold.g.v"]);
}
