//! `failures.<table>.<rule>`: the rows that fail a rule of a gold table or view.

use std::collections::BTreeMap;

use ticklake_context::{Context, Error, Result};
use ticklake_core::model::table_id::Layer;
use ticklake_definition::names::folded;
use ticklake_sql::{Query, Relation};
use ticklake_state::GoldState;

const SCHEMA: &str = "failures.";

/// Those that `query` names. Without one, all that have rows.
pub(super) fn tables(
    cx: &Context,
    gold: &GoldState,
    query: Option<&Query>,
) -> Result<BTreeMap<String, Relation>> {
    let named = query.map(Query::tables);
    let mut with_rows = Vec::new();
    let mut found = BTreeMap::new();
    for (table, rules) in &gold.rules {
        let folder = cx.state_folder(&Layer::Gold.table(table));
        for (rule, output) in rules {
            let name = format!("{SCHEMA}{table}.{}", folded(rule));
            with_rows.extend((output.rows() > 0).then(|| name.clone()));
            if named.as_ref().map_or(output.rows() > 0, |named| named.contains(&name)) {
                let schema = output.schema.0.clone();
                let rows = Relation::of_files(&name, schema, &folder, &output.stored.files)?;
                found.insert(name, rows);
            }
        }
    }
    let is_unknown = |name: &&String| name.starts_with(SCHEMA) && !found.contains_key(*name);
    match named.iter().flatten().find(is_unknown) {
        None => Ok(found),
        Some(name) if with_rows.is_empty() => Err(Error::Data(format!(
            "there is no table {name}: write failures.<table>.<rule>, for a rule that has run"
        ))),
        Some(name) => {
            Err(Error::Data(format!("there is no table {name}: read {}", with_rows.join(" or "))))
        }
    }
}
