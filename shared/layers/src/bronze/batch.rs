//! Gathers ticks, each whole or not at all, into one commit a table.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use futures::StreamExt;
use ticklake_core::layout::{Layer, TableId};
use ticklake_core::tick::{Loaded, Standing, Verdict};
use ticklake_core::{Mode, TableName, TickId};
use ticklake_definition::{Contract, Definition};
use ticklake_tables::{Commit, DataFile, DeltaSchema};

use super::limits::Guard;
use super::queue::{MAX_DEATHS, Waiting};
use super::tick::{self, StagedTable, StagedTick};
use super::unpack::Unpacked;
use super::{BatchTick, BronzeBody, BronzeTable, processed_files, rename, tick_range};
use crate::erase::Erasures;
use crate::journal::{Commits, Position};
use crate::staging::Staging;
use crate::{Error, Result, columns, pool};

/// Small ticks are fetched ahead while one is loaded; large ones would crowd the disk.
const PREFETCH_TICKS: usize = 8;
const PREFETCH_BYTES: u64 = 16 << 20;

pub(super) struct Batch<'a> {
    staging: &'a Staging,
    position: &'a Position<BronzeBody>,
    body: BronzeBody,
    commits: Commits,
    processed: Vec<processed_files::Row>,
}

impl<'a> Batch<'a> {
    pub async fn stage(
        staging: &'a Staging,
        position: &'a Position<BronzeBody>,
        definition: &Definition,
        waiting: Vec<Waiting>,
    ) -> Result<(Commits, BronzeBody)> {
        let body = position.body().without_ticks();
        let erasures = &Erasures::load(&staging.cx, &body).await?;
        let mut batch =
            Self { staging, position, body, commits: Commits::new(), processed: Vec::new() };
        for (previous, contract) in rename::due(position.body(), definition) {
            batch.rename(previous, contract).await?;
        }
        let ahead = if waiting.iter().all(|tick| tick.record.zip_bytes <= PREFETCH_BYTES) {
            PREFETCH_TICKS
        } else {
            1
        };
        let fetches = waiting.into_iter().map(|Waiting { record, deaths }| async move {
            let unpacked = if deaths < MAX_DEATHS {
                Some(erasures.unpack(&staging.cx, definition, &record).await)
            } else {
                None
            };
            (record, unpacked)
        });
        let mut fetched = futures::stream::iter(fetches.collect::<Vec<_>>()).buffered(ahead);
        while let Some((record, unpacked)) = fetched.next().await {
            let limited = !record.retry.forced;
            let verdict = match unpacked {
                Some(unpacked) => batch.decide(definition, &record.tick, unpacked, limited).await?,
                None => Verdict::Failed {
                    reason: format!(
                        "{MAX_DEATHS} workers died while loading it; give the task more memory or disk and run `ticklake retry`, or split the tick and send it under new ids"
                    ),
                },
            };
            batch.body.ticks.push(BatchTick {
                tick: record.tick,
                retry: record.retry.number,
                verdict,
            });
        }
        for (name, table) in &mut batch.body.tables {
            definition
                .contracts
                .get(name)
                .into_iter()
                .for_each(|contract| table.note_aliases(contract));
        }
        let (commits, mut body) = batch.close().await?;
        let entry = position.done.number + 1;
        crate::lineage::bronze(&staging.cx, entry, definition, &commits, &mut body).await?;
        Ok((commits, body))
    }

    async fn rename(&mut self, previous: &TableName, contract: &Contract) -> Result<()> {
        let name = &contract.table;
        let table = Layer::Bronze.table(&contract.table);
        let Some(mut moved) = self.body.tables.remove(previous) else { return Ok(()) };
        self.body.small.remove(&Layer::Bronze.table(previous));
        let files = rename::files(self.staging, self.position, previous).await?;
        let mut state = moved.clone();
        if let Some(mut kept) = self.body.tables.remove(name) {
            if let Some(full) =
                kept.newest_full.clone().filter(|_| kept.newest_full > moved.newest_full)
            {
                moved.live_rows = self.rows_after(previous, &moved, &full).await?;
            } else if let Some(full) =
                moved.newest_full.as_ref().filter(|_| moved.newest_full > kept.newest_full)
            {
                let staged = self.commits.get(&table).map(|commit| commit.add.clone());
                kept.live_rows = self.count_after(name, staged.unwrap_or_default(), full).await?;
                if self.position.body().tables.contains_key(name) {
                    kept.live_rows += self.rows_after(name, &kept, full).await?;
                }
            }
            state = rename::united(&kept, &moved);
        }
        let files =
            rename::carry(self.staging, (previous, &moved), (contract, &state), files).await?;
        self.commits.entry(table).or_default().add.extend(files);
        state.renamed_in = self.position.done.number + 1;
        state
            .former_names
            .extend(moved.former_names.into_iter().chain([(previous.clone(), state.renamed_in)]));
        state.former_names.remove(name);
        self.body.tables.insert(name.clone(), state);
        Ok(())
    }

    async fn decide(
        &mut self,
        definition: &Definition,
        tick: &TickId,
        unpacked: Result<Unpacked>,
        limited: bool,
    ) -> Result<Verdict> {
        let part = self.staging.part();
        let staged = async {
            let unpacked = unpacked?;
            if let Some(full) = unpacked.envelope.continues.as_ref().filter(|_| limited) {
                self.require_snapshot(full).await?;
            }
            let staged = tick::stage(&part, definition, &self.body.tables, tick, unpacked).await?;
            if limited {
                let guard =
                    Guard { staging: &part, position: self.position, commits: &self.commits, tick };
                Box::pin(guard.enforce(definition, &staged)).await?;
            }
            Ok(staged)
        }
        .await;
        let org = &self.staging.cx.scope.org;
        let pipeline = &self.staging.cx.scope.pipeline;
        match self.staging.settle(part, staged).await {
            Ok(staged) => {
                let loaded = self.accept(tick, staged).await?;
                tracing::info!(%org, %pipeline, %tick, rows = loaded.tables.values().map(|counts| counts.rows).sum::<u64>(), "tick staged");
                Ok(Verdict::Loaded(loaded))
            }
            Err(error @ (Error::Data(_) | Error::Lake(ticklake_core::Error::Refused(_)))) => {
                tracing::warn!(%org, %pipeline, %tick, "tick rejected; its status has the reason");
                Ok(Verdict::Rejected { reason: error.to_string() })
            }
            Err(error) => Err(error),
        }
    }

    /// Without its full tick, a part of a snapshot would be added to the snapshot before. One whose
    /// full tick has yet to be judged is let in, since order does not matter.
    async fn require_snapshot(&self, full: &TickId) -> Result<()> {
        let cx = &self.staging.cx;
        let is_out = match self.body.ticks.iter().find(|judged| judged.tick == *full) {
            Some(judged) => !matches!(judged.verdict, Verdict::Loaded(_)),
            None => {
                Standing::read(cx.lake(), &cx.scope, full).await?.is_some_and(|it| it.ended_badly())
            }
        };
        if is_out {
            Err(Error::Data(format!(
                "it continues the snapshot {full}, which did not reach bronze: retry that tick, or send a new snapshot"
            )))
        } else {
            Ok(())
        }
    }

    async fn accept(&mut self, tick: &TickId, staged: StagedTick) -> Result<Loaded> {
        let StagedTick { mut loaded, tables, processed } = staged;
        for (name, StagedTable { mut state, files, mut counts, .. }) in tables {
            let current = Some(tick) >= state.newest_full.as_ref();
            if current && loaded.mode == Mode::Full {
                let later = self.rows_after(&name, &state, tick).await?;
                counts.replaced = state.live_rows.saturating_sub(later);
                state.live_rows = later;
                state.newest_full = Some(tick.clone());
            }
            state.live_rows += if current { counts.rows } else { 0 };
            state.rows += counts.rows;
            state.newest_tick = state.newest_tick.max(Some(tick.clone()));
            self.commits.entry(Layer::Bronze.table(&name)).or_default().add.extend(files);
            self.body.tables.insert(name.clone(), state);
            loaded.tables.insert(name, counts);
        }
        self.processed.extend(processed);
        self.body.wakes_silver = true;
        Ok(loaded)
    }

    /// The rows of ticks that came before a late full tick but are newer than it. A batch is in
    /// tick order, so they are all committed.
    async fn rows_after(
        &self,
        name: &TableName,
        state: &BronzeTable,
        tick: &TickId,
    ) -> Result<u64> {
        let cx = &self.staging.cx;
        let table = Layer::Bronze.table(name);
        let version = self
            .position
            .done
            .versions
            .get(&table)
            .filter(|_| state.newest_tick.as_ref() > Some(tick));
        let Some(version) = version else { return Ok(0) };
        self.count_after(name, cx.table(&table).snapshot(*version).await?.files, tick).await
    }

    async fn count_after(
        &self,
        name: &TableName,
        files: Vec<DataFile>,
        tick: &TickId,
    ) -> Result<u64> {
        let cx = &self.staging.cx;
        let table = Layer::Bronze.table(name);
        let staging = self.staging.clone();
        let folder = cx.folder(&table);
        let tick = tick.clone();
        let counts = pool::map(cx, files, move |file| match tick_range(&file) {
            Some((_, last)) if last <= tick => Ok(0),
            Some((first, _)) if first > tick => Ok(file.rows),
            _ => {
                let ticks = crate::compact::read_as(
                    &staging.fetch(&folder, &file)?,
                    &columns::added(columns::TICK_ID),
                    None,
                )?;
                Ok(ticks.as_string::<i32>().iter().filter(|id| *id > Some(tick.as_str())).count()
                    as u64)
            }
        });
        Ok(counts.await?.into_iter().sum())
    }

    async fn close(mut self) -> Result<(Commits, BronzeBody)> {
        let before: &BTreeMap<_, _> = &self.position.body().tables;
        for (table, commit) in &mut self.commits {
            let schema = &self.body.tables[&table.name].schema;
            commit.schema = before
                .get(&table.name)
                .is_none_or(|known| known.schema != *schema)
                .then(|| schema.clone());
            if !before.contains_key(&table.name) {
                // A name that is taken up again after a rename still has the rows that moved away.
                commit.remove = rename::files(self.staging, self.position, &table.name).await?;
            }
        }
        if !self.processed.is_empty() {
            let table = TableId::processed_files();
            let staging = self.staging.clone();
            let rows = self.processed;
            let folder = staging.cx.folder(&table);
            let file = pool::spawn(&self.staging.cx, move || {
                staging.put_batch(&folder, &processed_files::batch(&rows)?)
            })
            .await?;
            let schema = (!self.position.done.versions.contains_key(&table))
                .then(|| DeltaSchema(processed_files::schema()));
            self.commits.insert(table, Commit { schema, add: vec![file], ..Commit::default() });
        }
        Ok((self.commits, self.body))
    }
}
