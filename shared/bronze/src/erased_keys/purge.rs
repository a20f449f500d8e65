//! Takes a column's plain values out of bronze, in the batch that adopts a definition which newly
//! protects it. The rest is done as for an erasure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::Schema;
use ticklake_context::{Context, Result, unless_damaged};
use ticklake_core::TableName;
use ticklake_core::model::layout;
use ticklake_core::store::secret::LakeSecret;
use ticklake_definition::names::folded;
use ticklake_definition::{Definition, Privacy};
use ticklake_journal::{JournalHead, NewEntry, Staging};
use ticklake_state::{BronzeState, BronzeTableState};
use ticklake_tables::DeltaSchema;

use super::list::ErasedKeys;
use super::protection::Protection;
use super::tables::{Removal, remove_from};
use crate::rewrite;

/// What a deploy would do to the columns that bronze has, each as `table.column`.
#[derive(Default)]
pub struct ProtectionChange {
    /// They would lose their plain values.
    pub purged: Vec<String>,
    /// They have hashes, and would get plain values beside those.
    pub exposed: Vec<String>,
}

pub async fn protection_change(cx: &Context, new: &Definition) -> Result<ProtectionChange> {
    let head = JournalHead::<BronzeState>::newest(cx).await?;
    let mut list = ErasedKeys::unstored(cx, head.state()).await?;
    list.note_names(head.state());
    let mut change = ProtectionChange::default();
    for (name, table) in &head.state().tables {
        let protection = list.protection_of(new, name);
        for field in table.source_fields() {
            let column = folded(field.name());
            let was_hashed = head.state().hashed.get(name).is_some_and(|it| it.contains(&column));
            let shown = format!("{name}.{}", field.name());
            match (was_hashed, protection.hashes(&column)) {
                _ if protection.dropped.contains(&column) => change.purged.push(shown),
                (false, true) => change.purged.push(shown),
                (true, false) => change.exposed.push(shown),
                _ => {}
            }
        }
    }
    Ok(change)
}

type NamesByTable = BTreeMap<TableName, Vec<String>>;

fn by_table(definition: &Definition, names: fn(&Privacy) -> Vec<String>) -> NamesByTable {
    let all = definition.contracts.iter().map(|(name, it)| (name.clone(), names(&it.privacy)));
    all.filter(|(_, names)| !names.is_empty()).collect()
}

pub(crate) fn purge_is_due(bronze: &BronzeState, definition: &Definition) -> bool {
    bronze.dropped != by_table(definition, Privacy::dropped_names)
        || bronze.hashed != by_table(definition, Privacy::hashed_names)
}

/// Returns the tables that have a newly protected column.
async fn note_protected(
    cx: &Context,
    bronze: &mut BronzeState,
    definition: &Definition,
) -> Result<BTreeSet<TableName>> {
    let mut tables = BTreeSet::new();
    for (known, now) in [
        (&mut bronze.dropped, by_table(definition, Privacy::dropped_names)),
        (&mut bronze.hashed, by_table(definition, Privacy::hashed_names)),
    ] {
        for (table, names) in &now {
            let is_known = |name| known.get(table).is_some_and(|known| known.contains(name));
            tables.extend((!names.iter().all(is_known)).then(|| table.clone()));
        }
        *known = now;
    }
    for (table, names) in &bronze.hashed {
        bronze.ever_hashed.entry(table.clone()).or_default().extend(names.iter().cloned());
    }
    if !bronze.hashed.is_empty() && bronze.secret_check.is_none() {
        bronze.secret_check = Some(LakeSecret::read_or_make(cx.lake()).await?.check());
    }
    Ok(tables)
}

pub(crate) async fn purge(
    staging: &Staging,
    head: &JournalHead<BronzeState>,
    new: &mut NewEntry<BronzeState>,
    definition: &Definition,
) -> Result<()> {
    let cx = &staging.cx;
    let tables = note_protected(cx, &mut new.state, definition).await?;
    let list = ErasedKeys::load(cx, &new.state).await?;
    if !tables.is_empty() {
        cx.lake().put(&layout::protection_note(&cx.scope), &serde_json::Map::new()).await?;
    }
    for name in tables {
        // The ZIPs of rejected ticks may have the column even where bronze does not.
        new.state.erased_again_in = head.next_number();
        let protection = list.protection_of(definition, &name);
        let Some(table) = new.state.tables.get_mut(&name) else { continue };
        let had_it = protect_columns(table, &protection);
        // An undo may have left it in old versions only.
        if had_it || !head.done.progress.arrivals.undone.is_empty() {
            let given_up =
                table.former_names.keys().filter(|old| !head.state().tables.contains_key(*old));
            new.state
                .purged_in
                .extend(given_up.chain([&name]).map(|it| (it.clone(), head.next_number())));
        }
        if !had_it {
            continue;
        }
        let mut removal = Removal::new(definition, &name, &new.state, Vec::new());
        removal.protection = protection;
        let child = staging.child();
        let rewritten = async {
            let files = rewrite::files_after(cx, head, &new.commits, &name).await?;
            remove_from(&child, &name, files, removal).await
        };
        // The purge of a damaged table is unfinished until its rebuild, which leaves the column out.
        let rewritten = staging.keep_or_discard(child.clone(), rewritten.await).await;
        if let Some((commit, _)) = unless_damaged(rewritten)? {
            rewrite::apply(staging, head, new, &name, commit).await?;
        }
    }
    Ok(())
}

/// Returns whether the table had any of them.
fn protect_columns(table: &mut BronzeTableState, protection: &Protection) -> bool {
    let stays = |name: &String| !protection.dropped.contains(&folded(name));
    let before = table.schema.0.fields();
    let fields: Vec<_> = before.iter().filter(|field| stays(field.name())).cloned().collect();
    let had_any =
        fields.len() < before.len() || fields.iter().any(|it| protection.hashes(it.name()));
    table.schema = protection.with_hashes_as_text(&DeltaSchema(Arc::new(Schema::new(fields))));
    table.all_null_columns.retain(stays);
    table.inferred.retain(|name, _| stays(name) && !protection.hashes(name));
    table.drift.new_columns.retain(stays);
    table.drift.missing_columns.retain(stays);
    had_any
}
