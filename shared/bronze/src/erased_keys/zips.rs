//! Takes erased keys' rows out of a kept ZIP, which is replaced in one write and stays the same tick.

use super::archive::{Fate, open, readable};
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use ticklake_context::concurrently;
use ticklake_core::model::layout;
use ticklake_core::model::table_id::Layer;
use ticklake_core::ticks::attempts::{LatestAttempt, all_ticks};
use ticklake_core::{TableName, TickId};
use ticklake_journal::JournalHead;
use ticklake_state::BronzeState;

use object_store::path::Path;
use ticklake_context::{Context, Error, Result, pool};
use ticklake_core::model::tick::{TickRecord, Verdict};
use ticklake_core::ticks::archive::Archive;
use ticklake_definition::Definition;

use super::parquet::{cuts, keys_of_rows};
use super::replacement::{Replaced, Replacement};
use crate::entry::recover_head;
use crate::erased_keys::{ErasedKeys, KeyFilter};
use crate::unpack::{self, UnpackedTick};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScrubMode {
    /// Nothing is written.
    Count,
    Remove,
    /// A file that cannot be searched is emptied as well, and a ZIP that cannot be read is deleted.
    DiscardUnreadable,
}

#[derive(Debug, Default)]
pub struct Scrubbed {
    pub rows: u64,
    /// The ZIP, or files in it, that could not be read, and so may have the key.
    pub unreadable: Vec<String>,
    /// The files that are not Parquet, in a ZIP that carries a table with erased keys.
    pub ignored: Vec<String>,
    /// The table's files that have no column of the key, or could not be read for a protected one.
    pub keyless: Vec<String>,
    /// Of a ZIP that is written again: the rows that all erasures have taken from each table.
    pub(super) removed_so_far: BTreeMap<TableName, u64>,
}

/// The hashes that `key` gives the rows with an erased key, in the ticks that bronze does not have.
pub(super) async fn keys_outside_bronze(
    cx: &Context,
    tables: &[TableName],
    filters: &[KeyFilter],
    key: &KeyFilter,
) -> Result<Vec<String>> {
    let ticks = all_ticks(cx.lake(), &cx.scope).await?;
    let reads = ticks
        .iter()
        .map(|tick| async { Ok(LatestAttempt::read(cx.lake(), &cx.scope, tick).await?) });
    let mut found = Vec::new();
    for latest in
        concurrently(reads).await?.into_iter().flatten().filter(|latest| latest.loaded().is_none())
    {
        let Some((whole, _)) = unpack::download(cx, &latest.record.zip_key(&cx.scope)).await?
        else {
            continue;
        };
        let tables = tables.to_vec();
        let filters = filters.to_vec();
        let key = key.clone();
        let search = move || {
            let (archive, zip) = Archive::read(whole.clone())?;
            let mut keys = Vec::new();
            for entry in archive.entries.iter().filter(|entry| tables.contains(&entry.table)) {
                let of_file = || keys_of_rows(&open(&zip, &whole, entry)?, &filters, &key);
                keys.extend(readable(pool::guarded(of_file))?.unwrap_or_default());
            }
            Ok(keys)
        };
        found.extend(readable(cx.pool.spawn(search).await)?.unwrap_or_default());
    }
    Ok(found)
}

/// Whether old versions may have rows of the key that bronze no longer has.
pub(super) async fn were_undone(
    cx: &Context,
    head: &JournalHead<BronzeState>,
    tables: &[TableName],
    filters: &[KeyFilter],
) -> Result<bool> {
    for key in filters.iter().filter(|_| !head.done.progress.arrivals.undone.is_empty()) {
        if !keys_outside_bronze(cx, tables, filters, key).await?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// For a tick that does not wait for bronze, although its ZIP may just have arrived.
pub(crate) async fn scrub_unloaded_zip(
    cx: &Context,
    head: &JournalHead<BronzeState>,
    tick: &TickId,
) -> Result<()> {
    let list = ErasedKeys::load(cx, head.state()).await?;
    let definition = cx.current_definition().await?;
    if list.is_idle(&definition) {
        return Ok(());
    }
    for name in [layout::zip_name(tick), format!("bronze_{}", layout::zip_name(tick))] {
        list.scrub(cx, &definition, &layout::incoming(&cx.scope, &name), ScrubMode::Remove).await?;
    }
    Ok(())
}

impl ErasedKeys {
    /// A tick's files, once neither they nor its ZIP have an erased key.
    pub(crate) async fn unpack(
        self: &Arc<Self>,
        cx: &Context,
        definition: &Definition,
        record: &TickRecord,
    ) -> Result<UnpackedTick> {
        let unpacked = unpack::unpack(cx, record).await;
        if self.is_idle(definition) || unpacked.as_ref().is_err_and(Error::retry_helps) {
            return unpacked;
        }
        if let Ok(zip) = unpacked
            && let (zip, false) = self.has_any(cx, definition, zip).await?
        {
            return Ok(zip);
        }
        self.scrub(cx, definition, &record.zip_key(&cx.scope), ScrubMode::Remove).await?;
        match self.has_any(cx, definition, unpack::unpack(cx, record).await?).await? {
            (zip, false) => Ok(zip),
            (zip, true) => Err(Error::Data(format!(
                "{} has rows of an erased key, or a protected column, in a file that cannot be rewritten: send the tick again without them, under a new id, and delete this ZIP",
                zip.zip_key
            ))),
        }
    }

    /// A file that cannot be searched counts as having one.
    async fn has_any(
        &self,
        cx: &Context,
        definition: &Definition,
        zip: UnpackedTick,
    ) -> Result<(UnpackedTick, bool)> {
        let sought =
            |table| (self.filters_for(definition, table), self.protection_of(definition, table));
        let sought: Vec<_> = zip.files.iter().map(|file| sought(&file.entry.table)).collect();
        let has_watermark = !self.watermarks_with_keys(definition, &zip.provenance)?.is_empty();
        cx.pool
            .spawn(move || {
                let mut any = has_watermark;
                for (file, (filters, protection)) in zip.files.iter().zip(&sought) {
                    let is_clean = || Ok(cuts(file, filters, protection)?.is_empty());
                    any |= readable(pool::guarded(is_clean))? != Some(true);
                }
                Ok((zip, any))
            })
            .await
    }

    /// Searches the ZIP at `key` for the erased keys and the protected columns.
    pub async fn scrub(
        self: &Arc<Self>,
        cx: &Context,
        definition: &Definition,
        key: &Path,
        mode: ScrubMode,
    ) -> Result<Scrubbed> {
        let mut latest = None;
        if let Some(tick) = layout::parse_zip(key) {
            latest = LatestAttempt::read(cx.lake(), &cx.scope, &tick).await?;
        }
        let is_accepted = latest.as_ref().is_some_and(|latest| !latest.ended_badly());
        let scrubbed = self.scrub_zip(cx, definition, key, mode, is_accepted).await?;
        if let Some(latest) = latest.filter(|latest| latest.record.zip_key(&cx.scope) == *key) {
            count_in_outcome(cx, definition, latest, &scrubbed.removed_so_far).await?;
        }
        Ok(scrubbed)
    }

    async fn scrub_zip(
        self: &Arc<Self>,
        cx: &Context,
        definition: &Definition,
        key: &Path,
        mode: ScrubMode,
        is_accepted: bool,
    ) -> Result<Scrubbed> {
        let mut list = self.clone();
        let mut rows = 0;
        loop {
            let Some((whole, object)) = unpack::download(cx, key).await? else {
                return Ok(Scrubbed::default());
            };
            let job = list.clone();
            let definition = definition.clone();
            let shown = cx.lake().full_key(key);
            let folder = Replacement::folder(cx);
            let rewrite = move || {
                job.rewrite(&definition, whole, &shown, mode, is_accepted, folder.as_deref())
            };
            let (mut scrubbed, fate) = cx.pool.spawn(rewrite).await?;
            let replacement = match fate {
                Fate::Replaced(replacement) => replacement,
                Fate::Deleted => return Ok(cx.lake().delete(key).await.map(|()| scrubbed)?),
                Fate::Stays => {
                    scrubbed.rows += rows;
                    return Ok(scrubbed);
                }
            };
            match replacement.store(cx, key, object).await? {
                Replaced::Safely => return Ok(scrubbed),
                Replaced::Not => continue,
                Replaced::Blindly => {}
            }
            let head = recover_head(cx).await?;
            if head.state().erasures == list.digest {
                scrubbed.rows += rows;
                return Ok(scrubbed);
            }
            list = Self::load(cx, head.state()).await?;
            rows += scrubbed.rows;
        }
    }
}

/// For a tick that was loaded before it lost those rows.
async fn count_in_outcome(
    cx: &Context,
    definition: &Definition,
    latest: LatestAttempt,
    removed: &BTreeMap<TableName, u64>,
) -> Result<()> {
    let is_due = latest.loaded().is_some() && removed.values().any(|rows| *rows > 0);
    let Some(mut outcome) = latest.outcome.filter(|_| is_due) else { return Ok(()) };
    let Verdict::Loaded(loaded) = &mut outcome.verdict else { return Ok(()) };
    for (name, counts) in &mut loaded.tables {
        let names = definition.table_names(&Layer::Bronze.table(name));
        counts.erased = names.iter().filter_map(|id| removed.get(&id.name)).sum();
    }
    let key = layout::attempt_outcome(&cx.scope, &outcome.tick, latest.record.retry.number);
    Ok(cx.lake().put(&key, &outcome).await?)
}
