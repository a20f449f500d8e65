//! Holds a staged tick to its contracts' `limits`, by what silver would make of it.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use ticklake_core::journal::newest_done;
use ticklake_core::layout::Layer;
use ticklake_core::{Mode, Stage, TableName, TickId};
use ticklake_definition::{Contract, Definition, TickLimits};
use ticklake_tables::DataFile;

use super::tick::{StagedTable, StagedTick};
use super::{BronzeBody, BronzeTable, rename, tick_range};
use crate::journal::{Commits, Position};
use crate::silver::census::Census;
use crate::silver::{Shape, SilverBody};
use crate::staging::Staging;
use crate::{Error, Result, columns, compact, pool};

pub(super) struct Guard<'a> {
    pub staging: &'a Staging,
    pub position: &'a Position<BronzeBody>,
    /// What the batch has accepted before this tick.
    pub commits: &'a Commits,
    pub tick: &'a TickId,
}

impl Guard<'_> {
    /// An [`Error::Data`] for a tick that is past a limit, or that cannot be judged.
    pub async fn enforce(&self, definition: &Definition, staged: &StagedTick) -> Result<()> {
        for (name, table) in &staged.tables {
            let Some(contract) = definition.contracts.get(name) else { continue };
            let reason = match self.excess(contract, table, staged.loaded.mode).await {
                Ok(None) => continue,
                Ok(Some(excess)) => excess,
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

    async fn excess(
        &self,
        contract: &Contract,
        table: &StagedTable,
        mode: Mode,
    ) -> Result<Option<String>> {
        let TickLimits { max_shrink, max_quarantined } = contract.limits;
        let state = &table.state;
        let name = &contract.table;
        let rows = table.counts.rows;
        let supersedes = mode == Mode::Full && Some(self.tick) > state.newest_full.as_ref();
        // A superseded snapshot still ends the versions of the keys that it lacks.
        let may_shrink = supersedes || (mode == Mode::Full && contract.history);
        let max_shrink = max_shrink.filter(|_| may_shrink && state.live_rows > 0);
        let max_quarantined = max_quarantined.filter(|_| rows > 0);
        if max_shrink.is_none() && max_quarantined.is_none() {
            return Ok(None);
        }
        let session = || self.staging.cx.session();
        let shape = Arc::new(Shape::compile(contract, &state.source_fields(), session)?);
        let census = |from| Census::new(self.staging, &shape, name, from);
        if let Some(limit) = max_quarantined {
            let mut failed = rows.saturating_sub(census(None).valid(table.files.clone()).await?);
            if mode == Mode::Delta && share(failed, rows) > limit {
                failed = failed.saturating_sub(self.quarantined_before(name, &table.files).await?);
            }
            if share(failed, rows) > limit {
                let past = past(failed, rows, "max_quarantined", limit);
                return Ok(Some(format!(
                    "{failed} of the tick's {rows} rows would go to quarantine, {past}"
                )));
            }
        }
        let Some(limit) = max_shrink else { return Ok(None) };
        // A late full tick leaves the rows of newer ticks standing.
        let mut files = if supersedes {
            self.accepted(name, state, Some(self.tick)).await?
        } else {
            Vec::new()
        };
        files.extend(table.files.iter().cloned());
        let mut after = 0;
        if let Some(total) = table.total_rows {
            after = census(None).live(table.files.clone()).await? + (total - rows);
        }
        if table.total_rows.is_none() || files.len() > table.files.len() {
            after = after.max(census(Some(self.tick)).live(files).await?);
        }
        // Bronze's count has every re-send in it, so the table is no larger than that.
        if share(state.live_rows.saturating_sub(after), state.live_rows) <= limit {
            return Ok(None);
        }
        let full = state.newest_full.as_ref();
        let before = match self.silver_rows(name, state, &shape).await? {
            Some(rows) => rows,
            None => census(full).live(self.accepted(name, state, full).await?).await?,
        };
        let lost = before.saturating_sub(after);
        Ok((share(lost, before) > limit).then(|| {
            let past = past(lost, before, "max_shrink", limit);
            format!(
                "this full tick would shrink the table from {before} rows to {after}, by {past}"
            )
        }))
    }

    /// The rows of `files` that quarantine has already. A lookback sends them again, and they may be
    /// all that a quiet table sends.
    async fn quarantined_before(&self, name: &TableName, files: &[DataFile]) -> Result<u64> {
        let cx = &self.staging.cx;
        let quarantine = Layer::Quarantine.table(name);
        let silver = newest_done(cx.lake(), &cx.scope, Stage::Silver).await?;
        let Some(version) = silver.versions.get(&quarantine) else { return Ok(0) };
        let held = cx.table(&quarantine).snapshot(*version).await?.files;
        let staging = self.staging.clone();
        let files = files.to_vec();
        let folders = [quarantine, Layer::Bronze.table(name)].map(|table| cx.folder(&table));
        let count = move || {
            let hashes = |at: usize, file: &DataFile| {
                let field = columns::field(columns::ROW_HASH, DataType::Utf8);
                compact::read_as(&staging.fetch(&folders[at], file)?, &field, None)
            };
            let mut known = HashSet::new();
            let mut count = 0;
            let number = |hash: Option<&str>| u128::from_str_radix(hash?, 16).ok();
            for file in &held {
                known.extend(hashes(0, file)?.as_string::<i32>().iter().filter_map(number));
            }
            for file in &files {
                let sent = hashes(1, file)?;
                let sent = sent.as_string::<i32>().iter().filter_map(number);
                count += sent.filter(|hash| known.contains(hash)).count() as u64;
            }
            Ok(count)
        };
        pool::spawn(cx, count).await
    }

    /// The files that may have rows of ticks from `from` onward, this batch's included.
    async fn accepted(
        &self,
        name: &TableName,
        state: &BronzeTable,
        from: Option<&TickId>,
    ) -> Result<Vec<DataFile>> {
        if state.newest_tick.as_ref() < from {
            return Ok(Vec::new());
        }
        let mut files = if self.position.body().tables.contains_key(name) {
            rename::files(self.staging, self.position, name).await?
        } else {
            Vec::new()
        };
        let staged = self.commits.get(&Layer::Bronze.table(name));
        files.extend(staged.into_iter().flat_map(|commit| commit.add.iter().cloned()));
        files.retain(|file| tick_range(file).is_none_or(|(_, last)| Some(&last) >= from));
        Ok(files)
    }

    /// Silver's own count, where it has taken in just what bronze has, under the same contract.
    async fn silver_rows(
        &self,
        name: &TableName,
        state: &BronzeTable,
        shape: &Shape,
    ) -> Result<Option<u64>> {
        let silver = Position::<SilverBody>::newest(&self.staging.cx).await?;
        let changed = state.renamed_in.max(state.rewritten_in);
        let current = silver.body().tables.get(name).filter(|table| {
            changed <= silver.done.progress.through
                && table.fingerprint == shape.fingerprint
                && (table.bronze_rows, &table.newest_full) == (state.rows, &state.newest_full)
        });
        Ok(current.map(|table| table.rows))
    }
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// The share is rounded up, so that it never reads as within the limit.
fn past(part: u64, whole: u64, key: &str, limit: f64) -> String {
    let percent = (part * 1000).div_ceil(whole.max(1)) as f64 / 10.0;
    format!("{percent}%, and limits.{key} is {}%", (limit * 1e8).round() / 1e6)
}
