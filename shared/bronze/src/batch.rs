//! Gathers ticks, each whole or not at all, into one commit for each table.

use crate::{holds, live_rows, rewrite, schema, snapshot};
use futures::StreamExt;
use std::ops::Bound;
use std::sync::Arc;
use ticklake_context::unless_damaged;
use ticklake_context::{Error, Result};
use ticklake_core::TableName;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::model::tick::{Loaded, TickRecord, Verdict};
use ticklake_core::{Mode, Scope, TickId};
use ticklake_definition::Definition;
use ticklake_journal::{Commits, JournalHead, NewEntry, Staging};
use ticklake_rules::RowCounter;
use ticklake_state::BronzeTableState;
use ticklake_state::{BronzeState, DecidedTick, processed_files};
use ticklake_tables::{Commit, DeltaSchema};

use crate::erased_keys::{self, ErasedKeys};
use crate::limits::LimitCheck;
use crate::lineage::record_lineage;
use crate::queue::{MAX_DEATHS, WaitingTick};
use crate::rename;
use crate::tick::{self, StagedTable, StagedTick};
use crate::unpack::UnpackedTick;

/// Small ticks are fetched ahead while one is loaded; large ones would crowd the disk.
const PREFETCH_TICKS: usize = 8;
const PREFETCH_BYTES: u64 = 16 << 20;

/// The ticks for a batch to decide on, in order.
pub(crate) struct Ticks<'a> {
    pub waiting: Vec<WaitingTick>,
    /// For the contracts' limits.
    pub counter: &'a dyn RowCounter,
}

/// Stages the batch after `head`: the renames that `definition` asks for, and then the ticks.
/// `version` is the definition's.
pub(crate) async fn stage(
    staging: &Staging,
    head: &JournalHead<BronzeState>,
    definition: &Definition,
    version: u64,
    ticks: Option<Ticks<'_>>,
) -> Result<NewEntry<BronzeState>> {
    let mut batch = Batch {
        staging,
        head,
        definition,
        new: head.next_entry(Commits::new(), head.state().for_next_entry()),
        processed_files: Vec::new(),
    };
    for (previous, contract) in rename::due(head.state(), definition) {
        rename::stage(staging, head, &mut batch.new, previous, contract).await?;
    }
    // Also without a tick, since silver follows a new contract at once.
    for (name, table) in &mut batch.new.state.tables {
        schema::note_hash_basis(table, definition.contracts.get(name).map(AsRef::as_ref));
    }
    if erased_keys::search_is_due(head.state(), version) {
        erased_keys::search_again(staging, head, &mut batch.new, version).await?;
    }
    if erased_keys::purge_is_due(head.state(), definition) {
        erased_keys::purge(staging, head, &mut batch.new, definition).await?;
    }
    if let Some(ticks) = ticks {
        batch.decide_all(ticks).await?;
    }
    batch.note_column_aliases();
    batch.add_schema_changes().await?;
    batch.add_processed_files().await?;
    record_lineage(&staging.cx, head.next_number(), definition, &mut batch.new).await?;
    Ok(batch.new)
}

/// What deciding on a tick needs, beside the batch.
struct Loader<'a> {
    erased_keys: &'a Arc<ErasedKeys>,
    counter: &'a dyn RowCounter,
}

struct Batch<'a> {
    staging: &'a Staging,
    head: &'a JournalHead<BronzeState>,
    definition: &'a Definition,
    /// With the ticks that have been decided so far.
    new: NewEntry<BronzeState>,
    processed_files: Vec<processed_files::Row>,
}

impl Batch<'_> {
    async fn decide_all(&mut self, Ticks { waiting, counter }: Ticks<'_>) -> Result<()> {
        let cx = &self.staging.cx;
        let definition = self.definition;
        let erased_keys = &ErasedKeys::load(cx, &self.new.state).await?;
        let loader = Loader { erased_keys, counter };
        let all_small = waiting.iter().all(|tick| tick.record.zip_bytes <= PREFETCH_BYTES);
        let fetches = waiting.into_iter().map(|WaitingTick { record, deaths }| async move {
            // Even opening its ZIP may be what killed the workers.
            let unpacked = if deaths < MAX_DEATHS {
                Some(erased_keys.unpack(cx, definition, &record).await)
            } else {
                None
            };
            (record, unpacked)
        });
        let mut fetched = futures::stream::iter(fetches.collect::<Vec<_>>())
            .buffered(if all_small { PREFETCH_TICKS } else { 1 });
        while let Some((record, unpacked)) = fetched.next().await {
            // A parked tick that was sent again may just have been loaded with its last part.
            if self.new.state.ticks.iter().any(|decided| decided.tick == record.tick) {
                continue;
            }
            self.new.state.parked.remove(&record.tick);
            let Some(unpacked) = unpacked else {
                let reason = format!(
                    "{MAX_DEATHS} workers died while loading it; give the task more memory or disk and run `ticklake retry`, or split the tick and send it under new ids"
                );
                self.record(&record, Verdict::Failed { reason });
                continue;
            };
            if let Err(error) = self.decide(&record, unpacked, &loader).await {
                self.record_fault(&record, error)?;
            }
        }
        for records in snapshot::superseded(cx, &self.new.state, definition).await? {
            self.load_snapshot(&records, &loader).await?;
        }
        snapshot::reject_orphans(&mut self.new.state);
        Ok(())
    }

    /// Loads a tick, parks it, or loads the snapshot that it completes.
    async fn decide(
        &mut self,
        record: &TickRecord,
        unpacked: Result<UnpackedTick>,
        loader: &Loader<'_>,
    ) -> Result<()> {
        let cx = &self.staging.cx;
        let unpacked = unpacked?;
        let Some(full) = snapshot::full_tick_of(cx, &self.new.state, record, &unpacked).await?
        else {
            let child = self.staging.child();
            let staged = self.stage_tick(&child, record, unpacked, loader).await;
            let staged = self.staging.keep_or_discard(child, staged).await?;
            return self.accept(record, staged, &[]).await;
        };
        snapshot::park(&mut self.new.state, self.head.next_number(), record, &full, unpacked);
        match snapshot::complete(cx, &self.new.state, self.definition, &full).await? {
            Some(records) => self.load_snapshot(&records, loader).await,
            None => Ok(()),
        }
    }

    /// Loads all of the parked `records`. If one is at fault it is rejected, and the others wait on.
    async fn load_snapshot(&mut self, records: &[TickRecord], loader: &Loader<'_>) -> Result<()> {
        let cx = &self.staging.cx;
        cx.check_size(records.iter().map(|record| record.zip_bytes).sum())?;
        let ticks: Vec<_> = records.iter().map(|record| record.tick.clone()).collect();
        let before = (self.new.state.clone(), self.new.commits.clone(), self.processed_files.len());
        let child = self.staging.child();
        for record in records {
            let load = async {
                let unpacked = loader.erased_keys.unpack(cx, self.definition, record).await?;
                let staged = self.stage_tick(&child, record, unpacked, loader).await?;
                self.accept(record, staged, &ticks).await
            };
            if let Err(error) = load.await {
                child.discard().await;
                let (state, commits, processed_files) = before;
                self.new.state = state;
                self.new.commits = commits;
                self.processed_files.truncate(processed_files);
                return self.record_fault(record, error);
            }
        }
        self.staging.keep_or_discard(child, Ok(())).await
    }

    async fn stage_tick(
        &self,
        staging: &Staging,
        record: &TickRecord,
        unpacked: UnpackedTick,
        loader: &Loader<'_>,
    ) -> Result<StagedTick> {
        let tick = &record.tick;
        let staged =
            tick::stage(staging, self.definition, &self.new.state.tables, tick, unpacked).await?;
        if !record.retry.forced {
            let check = LimitCheck {
                staging,
                counter: loader.counter,
                head: self.head,
                accepted: &self.new.commits,
                tick,
            };
            Box::pin(holds::enforce(&check, record, self.definition, &staged)).await?;
            Box::pin(check.enforce(self.definition, &staged)).await?;
        }
        Ok(staged)
    }

    fn record(&mut self, record: &TickRecord, verdict: Verdict) {
        self.new.state.parked.remove(&record.tick);
        self.new.state.ticks.push(DecidedTick {
            tick: record.tick.clone(),
            retry: record.retry.number,
            verdict,
        });
    }

    /// A fault in the tick, or damage in a table that it has to be judged by, is a verdict. One in
    /// the store decides nothing, and is returned.
    fn record_fault(&mut self, record: &TickRecord, error: Error) -> Result<()> {
        let reason = error.to_string();
        let verdict = match error {
            Error::Damaged(_) => Verdict::Failed { reason },
            error if tick::is_ticks_fault(&error) => Verdict::Rejected { reason },
            error => return Err(error),
        };
        let Scope { org, pipeline } = &self.staging.cx.scope;
        tracing::warn!(%org, %pipeline, tick = %record.tick, "tick rejected; its status has the reason");
        self.record(record, verdict);
        Ok(())
    }

    /// Adds a tick's files to the commits, and its rows to its tables' counts. `snapshot` are the
    /// ticks that it is loaded with.
    async fn accept(
        &mut self,
        record: &TickRecord,
        staged: StagedTick,
        snapshot: &[TickId],
    ) -> Result<()> {
        let tick = &record.tick;
        let StagedTick { mut loaded, tables, processed_files } = staged;
        for (name, StagedTable { mut state, files, mut counts, .. }) in tables {
            // A tick from before the newest full one is stored, and never reaches silver.
            let is_live = Some(tick) >= state.newest_full.as_ref();
            if is_live && loaded.mode == Mode::Full {
                let newer_rows = self.rows_after(&name, &state, tick).await?;
                counts.replaced = state.live_rows.saturating_sub(newer_rows);
                state.live_rows = newer_rows;
                state.newest_full = Some(tick.clone());
                state.last_part = snapshot.last().cloned();
            }
            if is_live {
                state.live_rows += counts.rows;
            }
            state.rows += counts.rows;
            state.newest_tick = state.newest_tick.max(Some(tick.clone()));
            self.new.commits.entry(Layer::Bronze.table(&name)).or_default().add.extend(files);
            self.new.state.tables.insert(name.clone(), state);
            loaded.tables.insert(name, counts);
        }
        self.processed_files.extend(processed_files);
        self.new.state.wakes_silver = true;
        let Scope { org, pipeline } = &self.staging.cx.scope;
        let rows: u64 = loaded.tables.values().map(|counts| counts.rows).sum();
        tracing::info!(%org, %pipeline, %tick, rows, "tick staged");
        self.record(record, Verdict::Loaded(Loaded { snapshot: snapshot.to_vec(), ..loaded }));
        Ok(())
    }

    /// A late full tick leaves the rows of newer ticks standing. Of a damaged table none are
    /// counted, until the rebuild that it needs counts them all.
    async fn rows_after(
        &self,
        name: &TableName,
        table: &BronzeTableState,
        tick: &TickId,
    ) -> Result<u64> {
        if table.newest_tick.as_ref() <= Some(tick) {
            return Ok(0);
        }
        let count = async {
            let files =
                rewrite::files_after(&self.staging.cx, self.head, &self.new.commits, name).await?;
            live_rows::count(self.staging, name, files, Bound::Excluded(tick)).await
        };
        Ok(unless_damaged(count.await)?.unwrap_or(0))
    }

    /// See [`BronzeTableState::aliases`].
    fn note_column_aliases(&mut self) {
        for (name, table) in &mut self.new.state.tables {
            let Some(contract) = self.definition.contracts.get(name) else { continue };
            let columns: Vec<_> =
                contract.columns.iter().map(ticklake_definition::Column::spellings).collect();
            // Names that the contract now gives to two columns are aliases no longer.
            table.aliases.retain(|aliases| {
                let shares_a_name =
                    |names: &&Vec<String>| names.iter().any(|name| aliases.contains(name));
                columns.iter().filter(shares_a_name).count() < 2
            });
            for names in columns.into_iter().filter(|names| names.len() > 1) {
                let has_all = |known: &Vec<String>| names.iter().all(|name| known.contains(name));
                if !table.aliases.iter().any(has_all) {
                    table.aliases.insert(names);
                }
            }
        }
    }

    async fn add_schema_changes(&mut self) -> Result<()> {
        for (table, commit) in &mut self.new.commits {
            let schema = &self.new.state.tables[&table.name].schema;
            let before = self.head.state().tables.get(&table.name);
            if before.is_none_or(|before| before.schema != *schema) {
                commit.schema = Some(schema.clone());
            }
            if before.is_none() && self.head.done.versions.contains_key(table) {
                // The first release left a renamed table's rows under its old name too.
                commit.reset = self.head.commit_that_restarts(&self.staging.cx, table).await?.reset;
            }
            if before.is_none()
                && self.head.done.progress.retired.contains_key(table)
                && let Some(state) = self.new.state.tables.get_mut(&table.name)
            {
                // Silver may still have the rows of the table that had this name before.
                state.rewritten_in = self.head.next_number();
            }
        }
        Ok(())
    }

    async fn add_processed_files(&mut self) -> Result<()> {
        if self.processed_files.is_empty() {
            return Ok(());
        }
        let table = TableId::processed_files();
        let file =
            processed_files::stage(self.staging, std::mem::take(&mut self.processed_files)).await?;
        let is_new = !self.head.done.versions.contains_key(&table);
        let schema = is_new.then(|| DeltaSchema(processed_files::schema()));
        self.new.commits.insert(table, Commit { schema, add: vec![file], ..Commit::default() });
        Ok(())
    }
}
