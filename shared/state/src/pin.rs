//! A *pin* keeps silver and gold as they were at one moment, until it is released.
//!
//! It lists each table's files, and so needs no Delta log: a table may be dropped or its log trimmed.
//! Cleanup leaves those files alone. Only an erasure changes a pin, by creating its next *revision*.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use ticklake_context::{Context, Result, concurrently};
use ticklake_core::PinName;
use ticklake_core::model::layout;
use ticklake_core::model::table_id::TableId;
use ticklake_tables::{DataFile, DeltaSchema};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pin {
    pub name: PinName,
    /// From 1. The highest counts.
    pub revision: u64,
    pub created_at: DateTime<Utc>,
    pub definition: u64,
    /// The newest bronze batch that its tables reflect.
    pub batch: u64,
    pub tables: BTreeMap<TableId, PinnedTable>,
    /// When an erasure last changed its rows.
    pub erased_at: Option<DateTime<Utc>>,
    /// The tables that an erasure took out whole, since it could not take rows out of them.
    pub removed: Vec<TableId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PinnedTable {
    pub schema: DeltaSchema,
    pub files: Vec<DataFile>,
    /// The name of a folder of the pin's, once an erasure has rewritten the table.
    pub own_folder: Option<String>,
}

impl Pin {
    /// In the order of their names.
    pub async fn read_all(cx: &Context) -> Result<Vec<Self>> {
        let mut newest = BTreeMap::new();
        for record in cx.lake().list(&layout::pin_records(&cx.scope)).await? {
            let Some((name, revision)) = layout::parse_pin_record(&record.location) else {
                continue;
            };
            let known = newest.entry(name).or_insert(revision);
            *known = revision.max(*known);
        }
        let keys = newest.iter().map(|(name, at)| layout::pin_record(&cx.scope, name, *at));
        let keys: Vec<_> = keys.collect();
        concurrently(keys.into_iter().map(|key| async move { Ok(cx.lake().require(&key).await?) }))
            .await
    }

    pub async fn read(cx: &Context, name: &PinName) -> Result<Option<Self>> {
        Ok(Self::read_all(cx).await?.into_iter().find(|pin| pin.name == *name))
    }

    /// Where one of its tables has its files.
    pub fn folder(&self, cx: &Context, table: &TableId) -> Path {
        match self.tables.get(table).and_then(|table| table.own_folder.as_ref()) {
            Some(own) => layout::pin_files(&cx.scope, &self.name).join(own.as_str()),
            None => cx.folder(table),
        }
    }
}
