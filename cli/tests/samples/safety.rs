//! What `deploy`, `undo`, `retry` and `erase --org` hold back, and what they say.

use serde_json::json;

use crate::{Desk, longs, parquet};

const KEYED: &str = "table_name: t\nprimary_key: [id]";
const TICK: &str = "20260508T120000__a";

fn gold(name: &str, more: &str) -> String {
    format!("table_name: {name}\nsources: [{{origem: a, sql: select id from silver.t}}]\n{more}")
}

/// The orgs `local` and `other` each have three rows.
fn loaded() -> Desk {
    let desk = Desk::new();
    desk.write("d/contracts/t.yml", KEYED);
    desk.write("d/gold/g.yml", gold("g", ""));
    desk.ok(&["deploy", "d"]);
    desk.write("t.parquet", parquet(&[("id", longs(&[1, 2, 3])), ("v", longs(&[7, 7, 7]))]));
    desk.ok(&["pack", "t.parquet", "--mode", "full", "--tick-id", TICK, "-o", "t.zip"]);
    for org in ["local", "other"] {
        desk.ok(&["run", "t.zip", "--org", org]);
    }
    desk
}

/// What a command that is held prints.
#[track_caller]
fn held(desk: &Desk, args: &[&str]) -> serde_json::Value {
    let done = desk.run(args);
    assert_eq!(done.status.code(), Some(1), "{}", String::from_utf8_lossy(&done.stderr));
    serde_json::from_slice(&done.stdout).unwrap()
}

#[test]
fn a_deploy_that_takes_rows_or_tables_away_waits_for_a_yes() {
    let desk = loaded();
    desk.write("d/contracts/t.yml", "table_name: t\nprimary_key: [v]");
    std::fs::remove_file(desk.path("d/gold/g.yml")).unwrap();
    let losses = json!([
        {"table": "silver.t", "before": 3, "after": 1},
        {"table": "gold.g", "before": 3, "after": null},
    ]);
    assert_eq!(held(&desk, &["deploy", "d"])["losses"], json!({"local": losses, "other": losses}));
    assert_eq!(desk.rows("select count(*) from gold.g"), json!([[3]]));

    desk.ok(&["deploy", "d", "--yes"]);
    desk.assert_refused(&["query", "select * from gold.g"], &["no table gold.g"]);
    assert!(!desk.path("lake/local/default/gold/g/_delta_log").exists());
    desk.ok(&["deploy", "--rollback"]);
    assert_eq!(desk.rows("select count(*) from gold.g"), json!([[3]]));
}

#[test]
fn a_rename_needs_no_yes_and_leaves_no_frozen_table() {
    let desk = loaded();
    desk.write("d/contracts/t.yml", "table_name: s\nprevious_names: [t]\nprimary_key: [id]");
    desk.write("d/gold/g.yml", gold("h", "previous_names: [g]"));
    desk.ok(&["deploy", "d"]);
    for table in ["bronze/t", "silver/t", "quarantine/t", "gold/g"] {
        assert!(!desk.path(&format!("lake/local/default/{table}/_delta_log")).exists(), "{table}");
    }
    assert_eq!(desk.rows("select count(*) from gold.g"), json!([[3]]));
}

#[test]
fn a_deploy_changes_no_org_that_it_was_not_meant_for() {
    let desk = loaded();
    desk.write("d/gold/h.yml", gold("h", ""));
    desk.assert_refused(
        &["deploy", "d", "--org", "local", "--yes"],
        &["also change other", "--orgs local"],
    );
    desk.ok(&["deploy", "d", "--orgs", "local"]);

    desk.write("d/gold/i.yml", gold("i", ""));
    assert_eq!(held(&desk, &["deploy", "d"])["ended_canaries"], json!(["local"]));
    std::fs::remove_file(desk.path("d/gold/i.yml")).unwrap();
    assert_eq!(desk.ok(&["deploy", "d"])["canary_orgs"], json!([]), "the canary's own files");
}

#[test]
fn only_a_retry_that_names_it_brings_an_undone_tick_back() {
    let desk = loaded();
    assert_eq!(held(&desk, &["undo", TICK])[0]["bronze_rows"], json!({"t": 3}));
    desk.ok(&["undo", TICK, "--yes"]);
    assert_eq!(desk.run(&["retry", "--force"]).status.code(), Some(2));
    desk.ok(&["retry"]);
    assert_eq!(desk.rows("select count(*) from gold.g"), json!([[0]]));
    desk.ok(&["retry", TICK]);
    assert_eq!(desk.rows("select count(*) from gold.g"), json!([[3]]));
}

#[test]
fn a_retry_after_one_that_was_cut_short_says_that_the_tick_is_still_rejected() {
    let desk = Desk::new();
    desk.write("d/contracts/t.yml", KEYED);
    desk.ok(&["deploy", "d"]);
    desk.write("t.parquet", parquet(&[("nr", longs(&[1]))]));
    desk.ok(&["pack", "t.parquet", "--mode", "full", "-o", "t.zip"]);
    desk.assert_refused(&["run", "t.zip"], &["column id is missing"]);
    desk.ok(&["retry", "--no-wait"]);
    desk.assert_refused(&["retry"], &["column id is missing"]);
}

#[test]
fn offboarding_takes_the_orgs_own_files_out_of_the_stored_definitions() {
    let desk = loaded();
    desk.write("d/orgs/other/mappings/people.csv", "name|tier\nZebedee|gold\n");
    desk.ok(&["deploy", "d"]);
    assert_eq!(desk.ok(&["erase", "--org", "other", "--yes"])["definitions"], 1);
    desk.ok(&["deploy", "d"]);
    for stored in std::fs::read_dir(desk.path("lake/_definitions/default")).unwrap() {
        assert!(!std::fs::read_to_string(stored.unwrap().path()).unwrap().contains("Zebedee"));
    }
    assert_eq!(desk.rows("select count(*) from gold.g"), json!([[3]]));
}
