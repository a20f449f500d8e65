//! Takes erased keys, and plain values of hashed ones, out of the files in which `extract` remembers what it has delivered.
//!
//! Those are Parquet, with the key's columns under their own names, so they are searched and written
//! again as a tick's files are.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use ticklake_context::{Context, Result};
use ticklake_core::TableName;
use ticklake_core::model::layout;
use ticklake_core::ticks::archive::Entry;
use ticklake_definition::Definition;
use ticklake_tickfile::TickFile;

use super::ErasedKeys;
use super::parquet::cuts;
use super::protection::Protection;
use crate::unpack;

impl ErasedKeys {
    /// All such files, or those that were written `since` a time.
    pub async fn scrub_digests(
        self: &Arc<Self>,
        cx: &Context,
        definition: &Definition,
        since: Option<DateTime<Utc>>,
    ) -> Result<()> {
        let objects = cx.lake().list(&layout::digests(&cx.scope)).await?.into_iter();
        for object in objects.filter(|object| Some(object.last_modified) >= since) {
            let key = object.location;
            let Some(table) = table_of(&key) else { continue };
            let mut filters = self.filters_for(definition, &table);
            filters.retain(|filter| filter.empties.is_none());
            let protection =
                Protection { dropped: Vec::new(), ..self.protection_of(definition, &table) };
            if filters.is_empty() && protection.is_empty() {
                continue;
            }
            let Some((whole, _)) = unpack::download(cx, &key).await? else { continue };
            let rewrite = move || {
                let file = TickFile::open(whole, Entry::loose(table))?;
                let cuts = cuts(&file, &filters, &protection)?;
                (!cuts.is_empty()).then(|| cuts.apply(&file, Vec::new())).transpose()
            };
            if let Some(content) = cx.pool.spawn(rewrite).await.map_err(|error| error.at(&key))? {
                cx.store().put(&key, content.into()).await?;
            }
        }
        Ok(())
    }
}

/// The name of its folder.
fn table_of(key: &Path) -> Option<TableName> {
    key.as_ref().rsplit('/').nth(1)?.parse().ok()
}
