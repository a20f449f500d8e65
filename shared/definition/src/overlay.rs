//! An org's contract laid over the pipeline's: mappings merge by key, `schema` merges by column
//! name, and anything else replaces. A null therefore removes a key.

use crate::names;
use crate::yaml::{Node, Value};

pub(crate) fn merge(base: &mut Node, over: Node) {
    merge_at(base, over, &[]);
}

fn merge_at(base: &mut Node, over: Node, path: &[&str]) {
    match (&mut base.value, over.value) {
        (Value::Map(entries), Value::Map(changes)) => {
            let columns = path == ["silver", "columns"];
            let identity = |key: &str| if columns { names::folded(key) } else { key.to_owned() };
            let mut unmatched: Vec<_> = entries.iter().map(|e| Some(identity(&e.key))).collect();
            for change in changes {
                match take(&mut unmatched, Some(identity(&change.key))) {
                    Some(at) => {
                        let path = [path, &[&change.key]].concat();
                        merge_at(&mut entries[at].node, change.node, &path);
                    }
                    None => entries.push(change),
                }
            }
            if columns {
                entries.retain(|entry| !entry.node.is_null());
            }
        }
        (Value::List(columns), Value::List(changes)) if path == ["schema"] => {
            let name = |column: &Node| column.get("name")?.as_text().map(names::folded);
            let mut unmatched: Vec<_> = columns.iter().map(name).collect();
            for mut change in changes {
                match take(&mut unmatched, name(&change)) {
                    Some(at) => {
                        // The pipeline's spelling stays, so that every org's table has one name.
                        if let Value::Map(entries) = &mut change.value {
                            entries.retain(|entry| entry.key != "name");
                        }
                        merge_at(&mut columns[at], change, &["schema", "column"]);
                    }
                    None => columns.push(change),
                }
            }
        }
        (_, value) => *base = Node { place: over.place, value },
    }
}

/// Matches each of the base's names once, so that a repeat in the overlay is still seen as one.
fn take(unmatched: &mut [Option<String>], name: Option<String>) -> Option<usize> {
    let at = unmatched.iter().position(|other| other.is_some() && *other == name)?;
    unmatched[at] = None;
    Some(at)
}
