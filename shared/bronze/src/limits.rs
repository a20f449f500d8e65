//! Holds a staged tick to its contracts' `limits`, by what silver would make of it.
//!
//! With `max_shrink: 50%`, a full tick of 10 rows is rejected if silver has 1,000, as is a delta that
//! marks 990 of them as deleted. With
//! `max_quarantined: 20%`, so is a tick of which 30 rows in 100 fail the rules.
//!
//! A table of 1,000 rows or more has `max_shrink: 90%` by default. Its [`Census`] shows that a usual
//! full tick is nowhere near that, so only a doubtful one is read again.

use crate::census::Census;
use crate::rewrite;
use std::collections::HashSet;
use std::sync::Arc;
use ticklake_context::Context;
use ticklake_context::unless_damaged;
use ticklake_state::BronzeTableState;

use arrow::array::AsArray;
use ticklake_context::{Error, Result};
use ticklake_core::model::table_id::Layer;
use ticklake_core::store::journal::newest_done;
use ticklake_core::{Mode, Stage, TableName, TickId};
use ticklake_definition::{Contract, Definition};
use ticklake_journal::{Commits, JournalHead, Staging};
use ticklake_rules::{BronzeRows, CompiledContract, RowCounter};
use ticklake_state::{BronzeState, SilverState, columns, may_have_ticks_from, read_as};
use ticklake_tables::{DataFile, StoredFile};

use crate::tick::{StagedTable, StagedTick};

const DEFAULT_MAX_SHRINK: f64 = 0.9;
/// A smaller table may well be emptied by its source, and is soon sent again.
const DEFAULT_FROM_ROWS: u64 = 1000;

/// For a full tick of `table`. `None` where the default does not apply, or the contract cannot be
/// compiled, which silver reports; the tick's rows are then taken at their number.
pub(crate) fn start_census(
    cx: &Context,
    contract: &Contract,
    table: &BronzeTableState,
) -> Result<Option<Arc<Census>>> {
    if contract.limits.max_shrink.is_some() || table.live_rows < DEFAULT_FROM_ROWS {
        return Ok(None);
    }
    let enough = (table.live_rows as f64 * (1.0 - DEFAULT_MAX_SHRINK)) as u64 + 2;
    match CompiledContract::for_table(cx, contract, table) {
        Ok(compiled) => Ok(Some(Arc::new(Census::new(compiled, enough)))),
        Err(Error::Data(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

pub(crate) struct LimitCheck<'a> {
    pub staging: &'a Staging,
    pub counter: &'a dyn RowCounter,
    pub head: &'a JournalHead<BronzeState>,
    /// What the batch has accepted before this tick.
    pub accepted: &'a Commits,
    pub tick: &'a TickId,
}

/// One table of the tick.
struct Candidate<'a> {
    name: &'a TableName,
    staged: &'a StagedTable,
    compiled: Arc<CompiledContract>,
    mode: Mode,
}

impl LimitCheck<'_> {
    /// An [`Error::Data`] for a tick that is past a limit, or that cannot be judged.
    pub async fn enforce(&self, definition: &Definition, staged: &StagedTick) -> Result<()> {
        for (name, table) in &staged.tables {
            let Some(contract) = definition.contracts.get(name) else { continue };
            let reason = match self.broken_limit(contract, table, staged.loaded.mode).await {
                Ok(None) => continue,
                Ok(Some(reason)) => reason,
                Err(error @ (Error::Data(_) | Error::Memory(_))) => {
                    format!("its limits could not be judged ({error})")
                }
                Err(error) => return Err(error),
            };
            return Err(Error::Data(format!(
                "{name}: {reason}; if the tick is right, run `ticklake retry {} --force`",
                self.tick
            )));
        }
        Ok(())
    }

    /// How the tick passes one of the contract's limits, if it does.
    async fn broken_limit(
        &self,
        contract: &Contract,
        staged: &StagedTable,
        mode: Mode,
    ) -> Result<Option<String>> {
        // A superseded snapshot still ends, in a history table, the versions of the keys that it lacks.
        let may_shrink = mode == Mode::Full && (self.is_newest_full(staged) || contract.history);
        let mut max_shrink = contract.limits.max_shrink.map(|limit| (limit, 1));
        if may_shrink && max_shrink.is_none() && self.may_lose_nearly_all(contract, staged).await? {
            max_shrink = Some((DEFAULT_MAX_SHRINK, DEFAULT_FROM_ROWS));
        }
        let deletes = mode == Mode::Delta && self.may_delete_too_many(contract, staged).await?;
        if deletes {
            max_shrink.get_or_insert((DEFAULT_MAX_SHRINK, DEFAULT_FROM_ROWS));
        }
        let max_shrink =
            max_shrink.filter(|_| (may_shrink || deletes) && staged.state.live_rows > 0);
        let max_quarantined = contract.limits.max_quarantined.filter(|_| staged.counts.rows > 0);
        if max_shrink.is_none() && max_quarantined.is_none() {
            return Ok(None);
        }
        let compiled = CompiledContract::for_table(&self.staging.cx, contract, &staged.state)?;
        let table = Candidate { name: &contract.table, staged, compiled: Arc::new(compiled), mode };
        if let Some(limit) = max_quarantined
            && let Some(reason) = self.quarantines_too_many(&table, limit).await?
        {
            return Ok(Some(reason));
        }
        match max_shrink {
            Some((limit, from_rows)) => self.shrinks_too_much(&table, limit, from_rows).await,
            None => Ok(None),
        }
    }

    /// Whether a full tick could pass the default limit, as far as is known without reading it again.
    async fn may_lose_nearly_all(&self, contract: &Contract, staged: &StagedTable) -> Result<bool> {
        let to_come = staged.total_rows.map_or(0, |total| total - staged.counts.rows);
        let after =
            staged.census.as_ref().map_or(staged.counts.rows, |census| census.rows()) + to_come;
        let is_doubtful = |before: u64| {
            before >= DEFAULT_FROM_ROWS
                && share(before.saturating_sub(after), before) > DEFAULT_MAX_SHRINK
        };
        if !is_doubtful(staged.state.live_rows) {
            return Ok(false);
        }
        // Bronze's count has every re-send in it. Silver's does not, but may be behind.
        let silver = JournalHead::<SilverState>::newest(&self.staging.cx).await?;
        let known = silver.state().tables.get(&contract.table);
        let is_current = staged.state.past_changed_in() <= silver.done.progress.through;
        Ok(known.filter(|known| is_current && !known.is_outdated()).is_none_or(|known| {
            is_doubtful(known.rows + staged.state.rows.saturating_sub(known.bronze_rows))
        }))
    }

    /// Whether a delta has deletions enough to pass the limit, by the size that silver last had.
    async fn may_delete_too_many(&self, contract: &Contract, staged: &StagedTable) -> Result<bool> {
        if staged.deletions == 0 {
            return Ok(false);
        }
        let silver = JournalHead::<SilverState>::newest(&self.staging.cx).await?;
        let rows = silver.state().tables.get(&contract.table).map_or(0, |known| known.rows);
        let limit = contract.limits.max_shrink.unwrap_or(DEFAULT_MAX_SHRINK);
        Ok(share(staged.deletions, rows) > limit)
    }

    fn is_newest_full(&self, staged: &StagedTable) -> bool {
        Some(self.tick) > staged.state.newest_full.as_ref()
    }

    async fn quarantines_too_many(
        &self,
        table: &Candidate<'_>,
        limit: f64,
    ) -> Result<Option<String>> {
        let rows = table.staged.counts.rows;
        let valid =
            self.counter.valid_rows(self.rows(table, table.staged.files.clone(), None)).await?;
        let mut failed = rows.saturating_sub(valid);
        if table.mode == Mode::Delta && share(failed, rows) > limit {
            failed = failed
                .saturating_sub(unless_damaged(self.quarantined_before(table).await)?.unwrap_or(0));
        }
        if share(failed, rows) <= limit {
            return Ok(None);
        }
        let excess = describe_excess(failed, rows, "max_quarantined", limit);
        Ok(Some(format!("{failed} of the tick's {rows} rows would go to quarantine, {excess}")))
    }

    /// The tick's rows that quarantine has already. A lookback sends them again, and they may be all
    /// that a quiet table sends.
    async fn quarantined_before(&self, table: &Candidate<'_>) -> Result<u64> {
        let cx = &self.staging.cx;
        let quarantine = Layer::Quarantine.table(table.name);
        let silver = newest_done(cx.lake(), &cx.scope, Stage::Silver).await?;
        let Some(version) = silver.versions.get(&quarantine) else { return Ok(0) };
        let quarantine_files = cx.files_at(&quarantine, *version).await?;
        let quarantine_folder = cx.folder(&quarantine);
        let tick_files = table.staged.files.clone();
        let bronze_folder = cx.folder(&Layer::Bronze.table(table.name));
        let staging = self.staging.clone();
        let count = move || {
            let mut quarantined = HashSet::new();
            for file in &quarantine_files {
                quarantined.extend(row_hashes(&staging.fetch(&quarantine_folder, file)?)?);
            }
            let mut count = 0;
            for file in &tick_files {
                let sent = row_hashes(&staging.fetch(&bronze_folder, file)?)?;
                count += sent.iter().filter(|hash| quarantined.contains(*hash)).count() as u64;
            }
            Ok(count)
        };
        cx.pool.spawn(count).await
    }

    /// A table with fewer rows than `from_rows` may lose any share of them.
    async fn shrinks_too_much(
        &self,
        table: &Candidate<'_>,
        limit: f64,
        from_rows: u64,
    ) -> Result<Option<String>> {
        let after = self.rows_after_tick(table).await?;
        // Bronze's count has every re-send in it, so silver has no more than that. This spares a
        // usual tick the exact count.
        let at_most = table.staged.state.live_rows;
        if share(at_most.saturating_sub(after), at_most) <= limit {
            return Ok(None);
        }
        let before = self.rows_before_tick(table).await?;
        let lost = before.saturating_sub(after);
        if before < from_rows || share(lost, before) <= limit {
            return Ok(None);
        }
        let excess = describe_excess(lost, before, "max_shrink", limit);
        let tick = if table.mode == Mode::Full { "full tick" } else { "tick" };
        Ok(Some(format!(
            "this {tick} would shrink the table from {before} rows to {after}, by {excess}"
        )))
    }

    /// The size of the silver table once it has taken in this tick.
    async fn rows_after_tick(&self, table: &Candidate<'_>) -> Result<u64> {
        let staged = table.staged;
        if table.mode == Mode::Delta {
            let from = staged.state.newest_full.as_ref();
            let files = [self.accepted_files(table, from).await?, staged.files.clone()].concat();
            return self.counter.silver_rows(self.rows(table, files, from)).await;
        }
        // A late full tick leaves the rows of newer ticks standing.
        let mut files = Vec::new();
        if self.is_newest_full(staged) {
            files = self.accepted_files(table, Some(self.tick)).await?;
        }
        let mut whole_snapshot = 0;
        if let Some(total) = staged.total_rows {
            // The rest of a split snapshot follows in this batch, and each row counts as a key.
            let own =
                self.counter.silver_rows(self.rows(table, staged.files.clone(), None)).await?;
            whole_snapshot = own + (total - staged.counts.rows);
            if files.is_empty() {
                return Ok(whole_snapshot);
            }
        }
        files.extend(staged.files.iter().cloned());
        let counted = self.counter.silver_rows(self.rows(table, files, Some(self.tick))).await?;
        Ok(counted.max(whole_snapshot))
    }

    /// The size of the silver table without this tick. Silver's own count serves where it has taken
    /// in just what bronze has, under the same contract.
    async fn rows_before_tick(&self, table: &Candidate<'_>) -> Result<u64> {
        let bronze = &table.staged.state;
        let silver = JournalHead::<SilverState>::newest(&self.staging.cx).await?;
        if let Some(known) = silver.state().tables.get(table.name)
            && bronze.past_changed_in() <= silver.done.progress.through
            && known.fingerprint == table.compiled.fingerprint
            && known.bronze_rows == bronze.rows
            && known.newest_full == bronze.newest_full
        {
            return Ok(known.rows);
        }
        let from = bronze.newest_full.as_ref();
        let files = self.accepted_files(table, from).await?;
        self.counter.silver_rows(self.rows(table, files, from)).await
    }

    /// The files that may have rows of ticks from `from` onward, this batch's included.
    async fn accepted_files(
        &self,
        table: &Candidate<'_>,
        from: Option<&TickId>,
    ) -> Result<Vec<DataFile>> {
        if table.staged.state.newest_tick.as_ref() < from {
            return Ok(Vec::new());
        }
        let mut files = self.table_files(table.name).await?;
        files.retain(|file| may_have_ticks_from(file, from));
        Ok(files)
    }

    /// All of a table's files, this batch's included.
    pub async fn table_files(&self, name: &TableName) -> Result<Vec<DataFile>> {
        rewrite::files_after(&self.staging.cx, self.head, self.accepted, name).await
    }

    fn rows<'r>(
        &'r self,
        table: &'r Candidate<'_>,
        files: Vec<DataFile>,
        from: Option<&'r TickId>,
    ) -> BronzeRows<'r> {
        BronzeRows {
            staging: self.staging,
            compiled: &table.compiled,
            table: table.name,
            files,
            from,
        }
    }
}

/// As numbers, which take half the memory of their text.
fn row_hashes(file: &StoredFile) -> Result<Vec<u128>> {
    let hashes = read_as(file, &columns::added(columns::ROW_HASH), None)?;
    let hashes = hashes.as_string::<i32>().iter().flatten();
    Ok(hashes.filter_map(|hash| u128::from_str_radix(hash, 16).ok()).collect())
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// Such as `30.1%, and limits.max_quarantined is 20%`.
fn describe_excess(part: u64, whole: u64, key: &str, limit: f64) -> String {
    // Rounded up, so that it never reads as within the limit.
    let percent = (part * 1000).div_ceil(whole.max(1)) as f64 / 10.0;
    // 0.07 times 100 is 7.000000000000001.
    let limit_percent = (limit * 1e8).round() / 1e6;
    format!("{percent}%, and limits.{key} is {limit_percent}%")
}
