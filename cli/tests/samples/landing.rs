//! Which landing files an org has, and which of them may be deleted.

use chrono::{TimeDelta, Utc};
use ticklake_aws::open_lake;
use ticklake_core::{Lake, Scope};
use ticklake_definition::Definition;
use ticklake_sources::landing::{self, LandingFile};

use crate::{Desk, longs, parquet};

fn file(table: &str, name: &str) -> String {
    format!("drop/{table}/ingestion_date=2026-05-08/batch_timestamp=1/{name}.parquet")
}

fn put(desk: &Desk, table: &str, name: &str, id: i64) {
    desk.write(&file(table, name), parquet(&[("id", longs(&[id]))]));
}

/// `kept` has no retention, and `brief` has ten days and rejects a negative id.
async fn deployed(desk: &Desk) -> (Lake, Scope, Definition) {
    let path = desk.path("drop").display().to_string();
    let rule = "quality: [{name: positive, check: 'id > 0', on_fail: reject}]";
    let brief =
        format!("table_name: brief\nlanding: {{path: {path:?}, retention_days: 10}}\n{rule}");
    desk.write("definition/contracts/brief.yml", brief);
    desk.write(
        "definition/contracts/kept.yml",
        format!("table_name: kept\nlanding: {{path: {path:?}}}"),
    );
    desk.ok(&["deploy", "definition"]);
    let lake = open_lake(desk.path("lake").to_str().unwrap()).unwrap();
    let scope = Scope::new("local", "default").unwrap();
    let definition = ticklake_definition::load(&lake, &scope, 1).await.unwrap();
    (lake, scope, definition)
}

fn paths(files: &[LandingFile]) -> Vec<std::path::PathBuf> {
    files.iter().map(|file| file.path.clone().into()).collect()
}

#[tokio::test]
async fn a_contracts_files_are_listed_loaded_or_not_but_only_for_their_own_org() {
    let desk = Desk::new();
    let (lake, scope, definition) = deployed(&desk).await;
    put(&desk, "brief", "a", 1);
    put(&desk, "kept", "a", 1);
    desk.ok(&["land"]);
    put(&desk, "brief", "b", 2);

    let brief = definition.contracts.values().next().unwrap();
    let files = landing::list(&lake, &scope, brief, open_lake).await.unwrap();
    assert_eq!(paths(&files), ["a", "b"].map(|name| desk.path(&file("brief", name))));
    let content =
        Lake::new(files[1].store.clone()).get_bytes(&files[1].key).await.unwrap().unwrap();
    assert_eq!(content, std::fs::read(&files[1].path).unwrap());
    assert_eq!(files[1].size, content.len() as u64);

    let other = Scope::new("other", "default").unwrap();
    assert!(landing::list(&lake, &other, brief, open_lake).await.unwrap().is_empty());
}

#[tokio::test]
async fn only_files_that_are_done_unchanged_and_past_a_retention_are_deleted() {
    let desk = Desk::new();
    let (lake, scope, definition) = deployed(&desk).await;
    for (name, id) in [("done", 1), ("raced", 2), ("rewritten", 3), ("rejected", -1)] {
        put(&desk, "brief", name, id);
    }
    put(&desk, "kept", "done", 1);
    desk.assert_refused(&["land"], &["1 of 5 files"]);
    put(&desk, "brief", "rewritten", 4);
    put(&desk, "brief", "unloaded", 5);

    let after = async |days| {
        let now = Utc::now() + TimeDelta::days(days);
        landing::expired(&lake, &scope, &definition, now, open_lake).await.unwrap()
    };
    assert!(after(9).await.is_empty());
    let expired = after(10).await;
    assert_eq!(paths(&expired), ["done", "raced"].map(|name| desk.path(&file("brief", name))));

    put(&desk, "brief", "raced", 6);
    assert_eq!(landing::delete(&expired).await.unwrap(), 1);
    assert!(!desk.path(&file("brief", "done")).exists());
    assert!(desk.path(&file("brief", "raced")).exists());
    assert!(after(10_000).await.is_empty());
}

#[tokio::test]
async fn a_file_that_is_touched_or_moved_is_not_loaded_again_and_a_new_delivery_is() {
    let desk = Desk::new();
    deployed(&desk).await;
    let loaded = || {
        desk.ok(&["land"]);
        desk.rows("select count(*) from silver.kept")[0][0].clone()
    };
    let path = |name| desk.path(&file("kept", name));
    put(&desk, "kept", "a", 1);
    assert_eq!(loaded(), 1);

    put(&desk, "kept", "a", 1);
    assert_eq!(loaded(), 1, "written again as it was");
    std::fs::rename(path("a"), path("b")).unwrap();
    assert_eq!(loaded(), 1, "moved");
    put(&desk, "kept", "c", 1);
    std::fs::remove_file(path("b")).unwrap();
    assert_eq!(loaded(), 1, "moved as in a bucket, by a copy");

    put(&desk, "kept", "d", 1);
    assert_eq!(loaded(), 2, "the other file is still there");
}
