//! A finished journal entry, with what is needed to describe its runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Fields;
use ticklake_core::TickId;
use ticklake_core::model::table_id::TableId;
use ticklake_core::store::journal::Done;
use ticklake_definition::Definition;
use ticklake_journal::Entry;
use ticklake_lineage::TableLineage;
use ticklake_state::lineage::HasLineage;
use ticklake_tables::DataFile;

use crate::run::{Added, Change, Output};

pub struct FinishedEntry<'a, S> {
    pub entry: &'a Entry<S>,
    pub done: &'a Done,
    pub definition: Definition,
    /// Of the tables that the entry worked on.
    pub(crate) lineage: BTreeMap<TableId, Arc<TableLineage>>,
}

impl<S: HasLineage> FinishedEntry<'_, S> {
    /// The ticks that the entry took into a table; `None` if it did not write to that table.
    pub fn ticks(&self, id: &TableId) -> Option<Vec<TickId>> {
        let write = self.entry.state.last_writes().get(id)?;
        (write.entry == self.entry.number).then(|| write.ticks.clone())
    }

    /// A table as the entry left it, with what its commit did.
    pub fn output(&self, id: &TableId, fields: &Fields) -> Output {
        let commit = self.entry.commits.get(id);
        let files: &[DataFile] = commit.map_or(&[], |commit| &commit.add);
        let added = Added {
            rows: files.iter().map(|file| file.rows).sum(),
            bytes: files.iter().map(|file| file.bytes).sum(),
            files: files.len() as u64,
        };
        let sets_schema = commit.is_some_and(|commit| commit.schema.is_some());
        Output {
            table: id.clone(),
            version: self.done.versions.get(id).copied(),
            fields: fields.clone(),
            lineage: self.lineage.get(id).cloned(),
            added,
            change: sets_schema.then(|| self.schema_change(id)),
            assertions: Vec::new(),
        }
    }

    fn schema_change(&self, id: &TableId) -> Change {
        if self.entry.versions_before.contains_key(id) {
            return Change::Alter;
        }
        self.previous_name(id).map_or(Change::Create, Change::Rename)
    }

    /// An earlier name under which the lake has the table.
    pub fn previous_name(&self, id: &TableId) -> Option<TableId> {
        let mut earlier = self.definition.table_names(id).into_iter().skip(1);
        earlier.find(|name| self.entry.versions_before.contains_key(name))
    }
}
