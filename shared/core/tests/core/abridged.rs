//! Which entry a journal's later ones are abridged against.

use serde_json::{Value, json};
use ticklake_core::store::abridged::Abridger;

fn entry(committed_files: usize) -> Value {
    let files = vec!["a file with its statistics"; committed_files];
    json!({"commits": {"t": {"add": files}}, "body": "x".repeat(8000)})
}

#[test]
fn a_load_of_many_files_is_no_base() {
    for (files, base_after) in [(100, 1), (2000, 2)] {
        let (_, load) = Abridger::store_after(None, 1, entry(files));
        let (_, tick) = Abridger::store_after(Some(&load), 2, entry(1));
        assert_eq!(tick.base.number, base_after, "after {files} files");
    }
}
