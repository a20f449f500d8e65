//! Which bronze rows a silver table has to look at, and what becomes of each.
//!
//! Usually they are the rows of the new ticks, in the files that their batches name. An unchanged
//! re-send leaves no trace in silver, so a late tick is judged again beside every tick after it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{AsArray, UInt32Array};
use object_store::path::Path;
use ticklake_core::layout::Layer;
use ticklake_core::tick::Verdict;
use ticklake_core::{TableName, TickId};
use ticklake_tables::DataFile;

use super::rows::Rows;
use super::{Shape, Upstream};
use crate::bronze::tick_range;
use crate::staging::Staging;
use crate::{Error, Result};

/// The ticks of the new batches that carry `table`.
pub(super) fn new_ticks(upstream: &Upstream, table: &TableName) -> BTreeSet<TickId> {
    let ticks = upstream.new_batches().flat_map(|batch| &batch.body.ticks);
    let carrying = ticks.filter(|tick| matches!(&tick.verdict, Verdict::Loaded(loaded) if loaded.tables.contains_key(table)));
    carrying.map(|tick| tick.tick.clone()).collect()
}

/// The bronze files that may have rows of ticks from `from` onward: among those of the new batches
/// or, with `history`, among all.
pub(super) async fn files(
    staging: &Staging,
    upstream: &Upstream,
    table: &TableName,
    from: Option<&TickId>,
    history: bool,
) -> Result<Vec<DataFile>> {
    let bronze = Layer::Bronze.table(table);
    let mut files = match upstream.bronze.done.versions.get(&bronze).filter(|_| history) {
        Some(version) => staging.cx.table(&bronze).snapshot(*version).await?.files,
        None => {
            let commits = upstream.new_batches().filter_map(|batch| batch.commits.get(&bronze));
            commits
                .filter(|commit| !commit.compacts)
                .flat_map(|commit| commit.add.iter().cloned())
                .collect()
        }
    };
    files.retain(|file| tick_range(file).is_none_or(|(_, last)| Some(&last) >= from));
    Ok(files)
}

/// Reads a table's input files, and sets their failing rows aside.
pub(super) struct Reader {
    pub staging: Staging,
    pub shape: Arc<Shape>,
    pub table: TableName,
    /// Rows of earlier ticks are passed over.
    pub from: Option<TickId>,
    /// The ticks whose failing rows are not in quarantine yet; `None` for all.
    pub fresh: Option<BTreeSet<TickId>>,
    pub findings: Mutex<Findings>,
}

#[derive(Default)]
pub(super) struct Findings {
    pub quarantine: Vec<DataFile>,
    pub warnings: BTreeMap<String, u64>,
    /// The rows that were set aside, by each of their reasons.
    pub reasons: BTreeMap<String, u64>,
}

impl Reader {
    /// A reader that sets nothing aside, for rows that are looked at more than once.
    pub fn passive(
        staging: &Staging,
        shape: &Arc<Shape>,
        table: &TableName,
        from: Option<&TickId>,
    ) -> Arc<Self> {
        Arc::new(Self {
            staging: staging.clone(),
            shape: shape.clone(),
            table: table.clone(),
            from: from.cloned(),
            fresh: Some(BTreeSet::new()),
            findings: Mutex::default(),
        })
    }

    pub fn folder(&self, layer: Layer) -> Path {
        self.staging.cx.folder(&layer.table(&self.table))
    }

    /// Calls `accept` with each slice of `file` and its rows that are wanted and valid.
    pub fn read(
        &self,
        file: &DataFile,
        mut accept: impl FnMut(&Rows, UInt32Array) -> Result<()>,
    ) -> Result<()> {
        let stored = self.staging.fetch(&self.folder(Layer::Bronze), file)?;
        let settings = &self.staging.cx.settings;
        let only_tick =
            tick_range(file).filter(|(first, last)| first == last).map(|(tick, _)| tick);
        let by_rows = if stored.rows() > settings.sizes.max_rows() {
            stored.rows().div_ceil(settings.sizes.file_rows)
        } else {
            1
        };
        let slices = by_rows.max(stored.plain_bytes() as usize / crate::Sizes::FILE_BYTES);
        let length = stored.rows().div_ceil(slices).max(1);
        for start in (0..stored.rows()).step_by(length) {
            let rows = Rows::read(&self.shape, &stored, start..stored.rows().min(start + length))?;
            let (wanted, fresh): (Vec<bool>, Vec<bool>) = match &only_tick {
                Some(tick) => std::iter::repeat_n(self.interest(tick), rows.count).unzip(),
                None => self.interests(&rows)?.into_iter().unzip(),
            };
            self.set_aside(&rows, &fresh)?;
            let mut valid = wanted;
            rows.failures.keys().for_each(|row| valid[*row] = false);
            let valid: UInt32Array = (0..rows.count as u32)
                .filter(|row| valid[*row as usize])
                .collect::<Vec<_>>()
                .into();
            if !valid.is_empty() {
                accept(&rows, valid)?;
            }
            settings.observer.advance(rows.count as u64);
        }
        Ok(())
    }

    /// Whether a tick's rows are wanted, and whether they are fresh.
    fn interest(&self, tick: &TickId) -> (bool, bool) {
        let wanted = Some(tick) >= self.from.as_ref();
        (wanted, wanted && self.fresh.as_ref().is_none_or(|fresh| fresh.contains(tick)))
    }

    fn interests(&self, rows: &Rows) -> Result<Vec<(bool, bool)>> {
        let ticks = rows.column(self.shape.hash() + 1)?;
        let mut last = (None, (false, false));
        let interest = |tick: Option<_>| {
            if tick.is_none() || tick != last.0 {
                let id = tick.and_then(|tick: &str| tick.parse().ok());
                last = (
                    tick,
                    self.interest(&id.ok_or_else(|| {
                        Error::Data(
                            "bronze has rows that ticklake did not write; remove them".into(),
                        )
                    })?),
                );
            }
            Ok(last.1)
        };
        ticks.as_string::<i32>().iter().map(interest).collect()
    }

    fn set_aside(&self, rows: &Rows, fresh: &[bool]) -> Result<()> {
        let failed: UInt32Array = rows
            .failures
            .keys()
            .filter(|row| fresh[**row])
            .map(|row| *row as u32)
            .collect::<Vec<_>>()
            .into();
        let file = (!failed.is_empty())
            .then(|| {
                self.staging.put_batch(&self.folder(Layer::Quarantine), &rows.quarantine(&failed)?)
            })
            .transpose()?;
        let mut findings = self.findings.lock().unwrap_or_else(PoisonError::into_inner);
        findings.quarantine.extend(file);
        for reason in failed.values().iter().flat_map(|row| &rows.failures[&(*row as usize)]) {
            *findings.reasons.entry(reason.clone()).or_default() += 1;
        }
        for (_, rule) in rows.warnings.iter().filter(|(row, _)| fresh[*row]) {
            *findings.warnings.entry((*rule).to_owned()).or_default() += 1;
        }
        Ok(())
    }

    pub fn take_findings(&self) -> Findings {
        std::mem::take(&mut self.findings.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
