//! How a table would change, as a dry run and the preview of an undo print it.

use ticklake_engine::trial::{RowChanges, TableChanges};

use crate::output::count;

pub fn differences(changes: &TableChanges) -> Vec<String> {
    let table = &changes.table;
    let RowChanges { before, after, added, removed, changed } = changes.rows;
    let [before, after, added, removed, changed] =
        [before, after, added, removed, changed].map(count);
    let mut lines = vec![if changes.is_new {
        format!("{table}: a new table, with {after} rows")
    } else {
        format!(
            "{table}: {before} -> {after} rows ({added} added, {removed} removed, {changed} changed)"
        )
    }];
    if !changes.new_columns.is_empty() {
        lines.push(format!("{table}: new columns {}", changes.new_columns.join(", ")));
    }
    lines.extend(changes.consumers.iter().map(|who| format!("{table}: affects {who}")));
    lines
}
