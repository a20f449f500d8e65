//! Gathers ticks, each whole or not at all, into one commit for each table.

use futures::StreamExt;
use ticklake_context::{Error, Result};
use ticklake_core::model::layout::{Layer, TableId};
use ticklake_core::model::tick::{Loaded, TickRecord, Verdict};
use ticklake_core::ticks::attempts::LatestAttempt;
use ticklake_core::{Mode, Scope, TickId};
use ticklake_definition::Definition;
use ticklake_journal::{Commits, JournalHead, NewEntry, Staging};
use ticklake_rules::RowCounter;
use ticklake_state::{BronzeState, DecidedTick, processed_files};
use ticklake_tables::{Commit, DeltaSchema};

use crate::erased_keys::{self, ErasedKeys};
use crate::limits::LimitCheck;
use crate::lineage::record_lineage;
use crate::live_rows::committed_rows_after;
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
pub(crate) async fn stage(
    staging: &Staging,
    head: &JournalHead<BronzeState>,
    definition: &Definition,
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
    if let Some(ticks) = ticks {
        batch.decide_all(ticks).await?;
    }
    batch.note_column_aliases();
    batch.add_schema_changes().await?;
    batch.add_processed_files().await?;
    record_lineage(&staging.cx, head.next_number(), definition, &mut batch.new).await?;
    Ok(batch.new)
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
        let erased_keys = &ErasedKeys::load(cx, self.head.state()).await?;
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
            let verdict = match unpacked {
                Some(unpacked) => self.decide(&record, unpacked, counter).await?,
                None => Verdict::Failed {
                    reason: format!(
                        "{MAX_DEATHS} workers died while loading it; give the task more memory or disk and run `ticklake retry`, or split the tick and send it under new ids"
                    ),
                },
            };
            let decided = DecidedTick { tick: record.tick, retry: record.retry.number, verdict };
            self.new.state.ticks.push(decided);
        }
        Ok(())
    }

    /// A fault in the tick is a verdict. `Err` is for one in the store, which decides nothing.
    async fn decide(
        &mut self,
        record: &TickRecord,
        unpacked: Result<UnpackedTick>,
        counter: &dyn RowCounter,
    ) -> Result<Verdict> {
        let child = self.staging.child();
        let staged = match unpacked {
            Ok(unpacked) => self.stage_tick(&child, record, unpacked, counter).await,
            Err(error) => Err(error),
        };
        let Scope { org, pipeline } = &self.staging.cx.scope;
        let tick = &record.tick;
        match self.staging.keep_or_discard(child, staged).await {
            Ok(staged) => {
                let loaded = self.accept(tick, staged).await?;
                let rows: u64 = loaded.tables.values().map(|counts| counts.rows).sum();
                tracing::info!(%org, %pipeline, %tick, rows, "tick staged");
                Ok(Verdict::Loaded(loaded))
            }
            Err(error) if tick::is_ticks_fault(&error) => {
                tracing::warn!(%org, %pipeline, %tick, "tick rejected; its status has the reason");
                Ok(Verdict::Rejected { reason: error.to_string() })
            }
            Err(error) => Err(error),
        }
    }

    async fn stage_tick(
        &self,
        staging: &Staging,
        record: &TickRecord,
        unpacked: UnpackedTick,
        counter: &dyn RowCounter,
    ) -> Result<StagedTick> {
        let tick = &record.tick;
        let is_forced = record.retry.forced;
        if !is_forced && let Some(full) = &unpacked.envelope.continues {
            self.require_snapshot(full).await?;
        }
        let staged =
            tick::stage(staging, self.definition, &self.new.state.tables, tick, unpacked).await?;
        if !is_forced {
            let check =
                LimitCheck { staging, counter, head: self.head, accepted: &self.new.commits, tick };
            Box::pin(check.enforce(self.definition, &staged)).await?;
        }
        Ok(staged)
    }

    /// Without its full tick, a part of a snapshot would be added to the snapshot before. One whose
    /// full tick has yet to be decided is let in, since order does not matter.
    async fn require_snapshot(&self, full: &TickId) -> Result<()> {
        let cx = &self.staging.cx;
        let stayed_out = match self.new.state.ticks.iter().find(|decided| decided.tick == *full) {
            Some(in_this_batch) => in_this_batch.loaded().is_none(),
            None => {
                let latest = LatestAttempt::read(cx.lake(), &cx.scope, full).await?;
                latest.is_some_and(|attempt| attempt.ended_badly())
            }
        };
        if stayed_out {
            return Err(Error::Data(format!(
                "it continues the snapshot {full}, which did not reach bronze: retry that tick, or send a new snapshot"
            )));
        }
        Ok(())
    }

    /// Adds a tick's files to the commits, and its rows to its tables' counts.
    async fn accept(&mut self, tick: &TickId, staged: StagedTick) -> Result<Loaded> {
        let StagedTick { mut loaded, tables, processed_files } = staged;
        for (name, StagedTable { mut state, files, mut counts, .. }) in tables {
            // A tick from before the newest full one is stored, and never reaches silver.
            let is_live = Some(tick) >= state.newest_full.as_ref();
            if is_live && loaded.mode == Mode::Full {
                // A late full tick leaves the rows of newer ticks standing. A batch is in tick
                // order, so those are all committed.
                let newer_rows =
                    committed_rows_after(self.staging, self.head, &name, &state, tick).await?;
                counts.replaced = state.live_rows.saturating_sub(newer_rows);
                state.live_rows = newer_rows;
                state.newest_full = Some(tick.clone());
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
        Ok(loaded)
    }

    /// See [`BronzeTableState::aliases`].
    fn note_column_aliases(&mut self) {
        for (name, table) in &mut self.new.state.tables {
            let Some(contract) = self.definition.contracts.get(name) else { continue };
            let columns: Vec<_> = contract.columns.iter().map(erased_keys::spellings_of).collect();
            // Names that the contract now gives to two columns are aliases no longer.
            table.aliases.retain(|aliases| {
                let shares_a_name =
                    |names: &&Vec<String>| names.iter().any(|name| aliases.contains(name));
                columns.iter().filter(shares_a_name).count() < 2
            });
            table.aliases.extend(columns.into_iter().filter(|names| names.len() > 1));
        }
    }

    async fn add_schema_changes(&mut self) -> Result<()> {
        for (table, commit) in &mut self.new.commits {
            let schema = &self.new.state.tables[&table.name].schema;
            let before = self.head.state().tables.get(&table.name);
            if before.is_none_or(|before| before.schema != *schema) {
                commit.schema = Some(schema.clone());
            }
            if before.is_none() {
                // A name that is taken up again after a rename still has the rows that moved away.
                commit.remove = self.head.files(&self.staging.cx, table).await?;
            }
        }
        Ok(())
    }

    async fn add_processed_files(&mut self) -> Result<()> {
        if self.processed_files.is_empty() {
            return Ok(());
        }
        let cx = &self.staging.cx;
        let table = TableId::processed_files();
        let rows = std::mem::take(&mut self.processed_files);
        let staging = self.staging.clone();
        let folder = cx.folder(&table);
        let write = move || staging.put_batch(&folder, &processed_files::batch(&rows)?);
        let file = cx.pool.spawn(write).await?;
        let is_new = !self.head.done.versions.contains_key(&table);
        let schema = is_new.then(|| DeltaSchema(processed_files::schema()));
        self.new.commits.insert(table, Commit { schema, add: vec![file], ..Commit::default() });
        Ok(())
    }
}
