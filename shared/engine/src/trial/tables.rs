//! Compares the silver and gold tables of a trial's two sides: names, columns, keys and rows.

use std::collections::BTreeSet;
use std::fmt::Debug;

use arrow::datatypes::FieldRef;
use serde::Serialize;
use ticklake_catalog::{Catalog, Resolved, gold_plan};
use ticklake_context::{Context, Result};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::names::folded;
use ticklake_definition::{ConsumerRead, Definition, Renamed};
use ticklake_inspect::{describe_consumer, type_name};
use ticklake_journal::JournalHead;
use ticklake_sql::Relation;
use ticklake_state::{GoldState, SilverState, columns};

use super::rows::{self, RowChanges, SharedColumn};

#[derive(Clone, Debug, Serialize)]
pub struct TableChanges {
    pub table: TableId,
    /// What a reader outside ticklake may not survive.
    pub breaking: Vec<String>,
    pub is_new: bool,
    pub new_columns: Vec<String>,
    /// Over the columns that both sides have, less the audit columns.
    pub rows: RowChanges,
    /// The declared consumers that read something which breaks, or whose rows differ.
    pub consumers: BTreeSet<String>,
}

pub(crate) struct Side<'a> {
    catalog: Catalog<'a>,
    tables: BTreeSet<TableId>,
    failing: BTreeSet<TableId>,
}

impl<'a> Side<'a> {
    pub async fn read(cx: &'a Context) -> Result<Self> {
        let silver = JournalHead::<SilverState>::newest(cx).await?;
        let gold = JournalHead::<GoldState>::newest(cx).await?;
        let definition = cx.current_definition().await?;
        let tables = (definition.contracts.keys().map(|name| Layer::Silver.table(name)))
            .chain(silver.done.versions.keys().filter(|id| id.layer == Layer::Silver).cloned())
            .chain(definition.gold.keys().map(|name| Layer::Gold.table(name)))
            .collect();
        let failing = (silver.done.progress.failures.keys().map(|name| Layer::Silver.table(name)))
            .chain(gold.done.progress.failures.keys().map(|name| Layer::Gold.table(name)))
            .collect();
        let catalog =
            Catalog::for_gold(cx, definition, silver.done.versions, gold.entry.state.tables);
        Ok(Self { catalog, tables, failing })
    }

    fn definition(&self) -> &Definition {
        &self.catalog.definition
    }

    /// `None` for a table that fails, or has had no tick and declares no types.
    pub async fn relation(&self, id: Option<&TableId>) -> Result<Option<Relation>> {
        let Some(id) = id.filter(|id| !self.failing.contains(*id)) else { return Ok(None) };
        self.published(id).await
    }

    /// The same with the last good rows of a table that fails.
    pub async fn published(&self, id: &TableId) -> Result<Option<Relation>> {
        Ok(match self.catalog.resolve(&id.to_string()).await? {
            Resolved::Known(rows) => {
                Some(gold_plan::as_storable(&rows, &self.definition().session_zone)?)
            }
            Resolved::AwaitingColumns(_) => None,
        })
    }

    /// A view that fails has none.
    async fn last_good_rows(&self, id: Option<&TableId>) -> Result<Option<Relation>> {
        let Some(id) = id else { return Ok(None) };
        match self.catalog.stored(&id.to_string()).await? {
            Some(_) => self.published(id).await,
            None => self.relation(Some(id)).await,
        }
    }

    /// Whether a gold table's sources give a column. Those tell its rows apart, so that a rank which
    /// moves does not make every row a new one.
    fn is_from_sources(&self, id: &TableId, column: &str) -> bool {
        let state = self.catalog.gold.get(&id.name).filter(|_| id.layer == Layer::Gold);
        let mut outputs = state.into_iter().flat_map(|state| state.sources.values());
        outputs.any(|output| columns::position(output.schema.0.fields(), column).is_some())
    }

    fn key(&self, id: &TableId) -> &[String] {
        let contract =
            self.definition().contracts.get(&id.name).filter(|_| id.layer == Layer::Silver);
        contract.map_or(&[], |contract| &contract.primary_key)
    }
}

/// A table before and after, under the names that it has there.
struct Pair<'a> {
    sides: [&'a Side<'a>; 2],
    ids: [Option<&'a TableId>; 2],
    changes: TableChanges,
    /// The folded names of the columns that break; `None` stands for the table itself.
    broken: BTreeSet<Option<String>>,
}

/// Of the tables before and after, or `only` some. The second context reads the rows of both.
pub(crate) async fn compare_tables(
    contexts: [&Context; 2],
    only: Option<&BTreeSet<TableId>>,
) -> Result<Vec<TableChanges>> {
    let before = Side::read(contexts[0]).await?;
    let after = Side::read(contexts[1]).await?;
    let mut pairs = Vec::new();
    let mut unmatched = BTreeSet::from_iter(&after.tables);
    for old in &before.tables {
        let renamed_back =
            || after.tables.iter().find(|new| before.definition().current(new) == *old);
        let new = after.tables.get(&after.definition().current(old)).or_else(renamed_back);
        unmatched.retain(|id| Some(*id) != new);
        pairs.push((old, [Some(old), new]));
    }
    pairs.extend(unmatched.into_iter().map(|new| (new, [None, Some(new)])));
    pairs.retain(|(table, _)| only.is_none_or(|only| only.contains(table)));
    let mut found = Vec::new();
    for (table, ids) in pairs {
        let changes = TableChanges {
            table: table.clone(),
            breaking: Vec::new(),
            is_new: ids[0].is_none(),
            new_columns: Vec::new(),
            rows: RowChanges::default(),
            consumers: BTreeSet::new(),
        };
        let pair = Pair { sides: [&before, &after], ids, changes, broken: BTreeSet::new() };
        found.extend(pair.compare(contexts[1]).await?);
    }
    Ok(found)
}

impl Pair<'_> {
    /// `None` where nothing differs.
    async fn compare(mut self, cx: &Context) -> Result<Option<TableChanges>> {
        let [before, after] = self.sides;
        let old = before.last_good_rows(self.ids[0]).await?;
        // A table that fails keeps the rows that it had.
        let fails = self.ids[1].is_some_and(|id| after.failing.contains(id));
        let new = if fails { old.clone() } else { after.relation(self.ids[1]).await? };
        match self.ids {
            [_, None] => self.breaks(None, "the table is dropped".into()),
            _ if fails => self.breaks(None, "the table cannot be built".into()),
            [Some(was), Some(is)] if was != is => {
                self.breaks(None, format!("the table is renamed to {is}"))
            }
            _ => {}
        }
        let keeps_key = self.compare_keys();
        let shared = match (&old, &new) {
            (Some(old), Some(new)) => self.compare_columns(&old.fields(), &new.fields(), keeps_key),
            _ => Vec::new(),
        };
        let rows = rows::compare(cx, [old.as_ref(), new.as_ref()], &shared).await?;
        let rows_differ = rows.added + rows.removed + rows.changed > 0;
        for consumer in self.sides.iter().flat_map(|side| &side.definition().consumers) {
            if consumer.reads.iter().any(|read| self.touches(read, rows_differ)) {
                self.changes.consumers.insert(describe_consumer(consumer));
            }
        }
        let TableChanges { is_new, breaking, new_columns, .. } = &self.changes;
        let differs = rows_differ || *is_new || !breaking.is_empty() || !new_columns.is_empty();
        Ok(differs.then_some(TableChanges { rows, ..self.changes }))
    }

    fn breaks(&mut self, column: Option<&str>, what: String) {
        self.broken.insert(column.map(folded));
        self.changes.breaking.push(what);
    }

    fn touches(&self, read: &ConsumerRead, rows_differ: bool) -> bool {
        let is_it = |(side, id): (&&Side, &Option<&TableId>)| {
            Some(&side.definition().current(&read.table)) == *id
        };
        let breaks = |column: &Option<String>| {
            column.is_none()
                || read.column.is_none()
                || *column == read.column.as_deref().map(folded)
        };
        self.sides.iter().zip(&self.ids).any(is_it)
            && (rows_differ || self.broken.iter().any(breaks))
    }

    /// Whether two names, before and after, are one column's.
    fn is_same(&self, old: &str, new: &str) -> bool {
        let means = |side: usize, previous: &str, current: &str| {
            let renames =
                self.ids[side].map(|id| self.sides[side].definition().renamed_columns(id));
            Renamed::current_of(&renames.unwrap_or_default(), previous)
                .is_some_and(|now| folded(now) == folded(current))
        };
        folded(old) == folded(new) || means(1, old, new) || means(0, new, old)
    }

    /// Whether the key stays.
    fn compare_keys(&mut self) -> bool {
        let ([before, after], [Some(was), Some(is)]) = (self.sides, self.ids) else { return false };
        let old = before.key(was);
        let new = after.key(is);
        let stays =
            old.len() == new.len() && old.iter().all(|a| new.iter().any(|b| self.is_same(a, b)));
        if !stays {
            self.breaks(
                None,
                format!("the key changes from [{}] to [{}]", old.join(", "), new.join(", ")),
            );
        }
        stays
    }

    fn compare_columns(
        &mut self,
        old: &[FieldRef],
        new: &[FieldRef],
        keeps_key: bool,
    ) -> Vec<SharedColumn> {
        let before = self.sides[0];
        let key = self.ids[0].filter(|_| keeps_key).map_or(&[][..], |id| before.key(id));
        let mut shared = Vec::new();
        let mut matched = BTreeSet::new();
        for (from, field) in old.iter().enumerate() {
            let name = field.name();
            let renamed = || new.iter().position(|other| self.is_same(name, other.name()));
            let Some(to) = columns::position(new, name).or_else(renamed) else {
                self.breaks(Some(name), format!("the column {name} is dropped"));
                continue;
            };
            matched.insert(to);
            if folded(name) != folded(new[to].name()) {
                self.breaks(
                    Some(name),
                    format!("the column {name} is renamed to {}", new[to].name()),
                );
            }
            let was = field.data_type();
            let is = new[to].data_type();
            if was != is {
                let was = type_name(was);
                let is = type_name(is);
                self.breaks(Some(name), format!("the column {name} changes from {was} to {is}"));
            }
            if !columns::is_added(name) {
                let in_key = key.iter().any(|part| folded(part) == folded(name))
                    || self.ids[0].is_some_and(|id| before.is_from_sources(id, name));
                shared.push(SharedColumn { at: [from, to], retyped: was != is, in_key });
            }
        }
        let added = new.iter().enumerate().filter(|(at, _)| !matched.contains(at));
        self.changes.new_columns = added.map(|(_, field)| field.name().clone()).collect();
        shared
    }
}
