//! Carries the definition's descriptions into the Delta schemas, where other readers show them.

use std::collections::BTreeMap;

use ticklake_context::{Context, Result, fingerprint, unless_damaged};
use ticklake_core::model::table_id::TableId;
use ticklake_definition::Definition;
use ticklake_journal::{Commits, JournalHead, StageState};
use ticklake_tables::DeltaSchema;

/// The fingerprint of the descriptions that each table's log has, where it has any.
pub type Described = BTreeMap<TableId, String>;

/// Adds them to each of `commits` that sets a schema, and makes a commit for each other table whose
/// descriptions have changed. `commits` are of the entry after `head`.
pub async fn describe_tables<S: StageState>(
    cx: &Context,
    head: &JournalHead<S>,
    definition: &Definition,
    tables: Vec<(TableId, &DeltaSchema)>,
    described: &mut Described,
    commits: &mut Commits,
) -> Result<()> {
    described.retain(|id, _| tables.iter().any(|(kept, _)| kept == id));
    for (id, schema) in tables {
        let descriptions = definition.descriptions(&id);
        let wanted = (!descriptions.is_empty()).then(|| fingerprint(&descriptions));
        let has_changed = described.get(&id) != wanted.as_ref();
        let is_due = if commits.get(&id).is_some_and(|commit| commit.schema.is_some()) {
            has_changed || wanted.is_some()
        } else {
            has_changed
                && head.done.versions.contains_key(&id)
                && unless_damaged(head.check_log(cx, &id).await)?.is_some()
        };
        if !is_due {
            continue;
        }
        let commit = commits.entry(id.clone()).or_default();
        commit.schema = Some(schema.with_comments(|name| descriptions.column(name)));
        commit.description = Some(descriptions.table.unwrap_or_default());
        match wanted {
            Some(wanted) => described.insert(id, wanted),
            None => described.remove(&id),
        };
    }
    Ok(())
}
