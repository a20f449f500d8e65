//! Reads a table's bronze files through its contract: the valid rows go to the caller, and the
//! failing ones to files for the quarantine.

use arrow::datatypes::{DataType, TimestampMicrosecondType};
use chrono::{DateTime, TimeDelta, Utc};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::MutexGuard;
use std::sync::{Arc, Mutex, PoisonError};
use ticklake_values::{Reading, convert, date_spelling, is_ambiguous_watermark, timestamp};

use arrow::array::{AsArray, UInt32Array};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use ticklake_context::{Error, FileSizes, Result, pool};
use ticklake_core::model::table_id::Layer;
use ticklake_core::{TableName, TickId};
use ticklake_journal::Staging;
use ticklake_rules::{CheckedRows, CompiledContract};
use ticklake_state::{TickRows, columns, tick_range};
use ticklake_tables::{DataFile, StoredFile};

/// A source's clock, or its idea of the time zone, may be this far ahead.
const CLOCK_SLACK: TimeDelta = TimeDelta::days(1);

/// Whose failing rows are staged for the quarantine.
pub(crate) enum Quarantining {
    All,
    /// The quarantine has those of other ticks already.
    Ticks(BTreeSet<TickId>),
    /// For rows that are only counted, or are looked at a second time.
    Nothing,
}

/// What a reader has found wrong so far.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    /// The staged files.
    pub quarantine: Vec<DataFile>,
    /// How many of their rows fail each check.
    pub failures: BTreeMap<String, u64>,
    /// Of each tick that has rows which may be quarantined.
    pub ticks: BTreeMap<TickId, TickRows>,
    /// See [`ticklake_state::SilverTableState::newest_watermark`].
    pub newest_watermark: Option<DateTime<Utc>>,
    /// See [`ticklake_state::SilverTableState::date_spellings`].
    pub date_spellings: BTreeSet<usize>,
    /// How many rows fail each `warn` rule.
    pub warnings: BTreeMap<String, u64>,
}

/// It is shared among the jobs that read the files.
pub(crate) struct BronzeReader {
    pub staging: Staging,
    pub compiled: Arc<CompiledContract>,
    pub table: TableName,
    /// Rows of earlier ticks are passed over.
    pub from: Option<TickId>,
    quarantining: Quarantining,
    findings: Mutex<Findings>,
}

/// What is done with the rows of one tick.
#[derive(Clone, Copy)]
struct Treatment {
    is_read: bool,
    is_quarantined: bool,
}

impl BronzeReader {
    pub fn new(
        staging: &Staging,
        compiled: &Arc<CompiledContract>,
        table: &TableName,
        from: Option<&TickId>,
        quarantining: Quarantining,
    ) -> Arc<Self> {
        Arc::new(Self {
            staging: staging.clone(),
            compiled: compiled.clone(),
            table: table.clone(),
            from: from.cloned(),
            quarantining,
            findings: Mutex::default(),
        })
    }

    /// A reader of the same rows that stages nothing.
    pub fn without_quarantining(&self) -> Arc<Self> {
        Self::new(
            &self.staging,
            &self.compiled,
            &self.table,
            self.from.as_ref(),
            Quarantining::Nothing,
        )
    }

    pub fn folder(&self, layer: Layer) -> Path {
        self.staging.cx.folder(&layer.table(&self.table))
    }

    /// Calls `accept` with each slice of `file`, and with those of its rows that are wanted and valid.
    pub fn read(
        &self,
        file: &DataFile,
        mut accept: impl FnMut(&CheckedRows, UInt32Array) -> Result<()>,
    ) -> Result<()> {
        let settings = &self.staging.cx.settings;
        let stored = self.staging.fetch(&self.folder(Layer::Bronze), file)?;
        let only_tick =
            tick_range(file).filter(|(first, last)| first == last).map(|(tick, _)| tick);
        for span in slices(&stored, settings.sizes) {
            let rows = CheckedRows::read(&self.compiled, &stored, span)?;
            let treatments = match &only_tick {
                Some(tick) => vec![self.treatment(tick); rows.count],
                None => self.treatment_of_each(&rows)?,
            };
            self.quarantine(&rows, &treatments)?;
            self.count_by_tick(&rows, &treatments, only_tick.as_ref())?;

            let mut is_valid: Vec<_> = treatments.iter().map(|row| row.is_read).collect();
            for row in rows.failures.keys() {
                is_valid[*row] = false;
            }
            let valid: Vec<_> =
                (0..rows.count as u32).filter(|row| is_valid[*row as usize]).collect();
            if !valid.is_empty() {
                let valid = valid.into();
                self.check_watermarks(&rows, &valid)?;
                accept(&rows, valid)?;
            }
            settings.observer.advance(rows.count as u64);
        }
        Ok(())
    }

    /// Stages a silver file of the `kept` rows, which were read from `file`. A large one that needs
    /// no change is copied within the store, so that its bytes are not written again.
    pub fn stage_as_silver(
        &self,
        file: &DataFile,
        rows: &CheckedRows,
        kept: &UInt32Array,
    ) -> Result<DataFile> {
        let folder = self.folder(Layer::Silver);
        let is_silvers = |name: &str| !columns::is_added(name) || columns::SILVER.contains(&name);
        if kept.len() >= self.staging.cx.settings.sizes.tail_rows()
            && rows.are_silver_file(kept)
            && let Some(file) = file.with_stats_of(is_silvers)
        {
            return pool::wait(self.staging.copy(&self.folder(Layer::Bronze), &file, &folder));
        }
        self.staging.put(&folder, rows.to_silver_file(kept)?)
    }

    pub fn take_findings(&self) -> Findings {
        std::mem::take(&mut self.findings())
    }

    /// Takes over what a reader of other files has found, on another machine.
    pub fn add_findings(&self, other: Findings) {
        self.staging.adopt(&self.folder(Layer::Quarantine), &other.quarantine);
        let own = &mut *self.findings();
        own.quarantine.extend(other.quarantine);
        for (counts, more) in
            [(&mut own.failures, other.failures), (&mut own.warnings, other.warnings)]
        {
            more.into_iter().for_each(|(rule, rows)| *counts.entry(rule).or_default() += rows);
        }
        for (tick, more) in other.ticks {
            let counts =
                own.ticks.entry(tick.clone()).or_insert(TickRows { tick, rows: 0, quarantined: 0 });
            counts.rows += more.rows;
            counts.quarantined += more.quarantined;
        }
        own.newest_watermark = own.newest_watermark.max(other.newest_watermark);
        own.date_spellings.extend(other.date_spellings);
    }

    fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Refuses text that cannot be ordered, and notes the newest time.
    fn check_watermarks(&self, rows: &CheckedRows, valid: &UInt32Array) -> Result<()> {
        let compiled = &self.compiled;
        let Some(at) = compiled.watermark() else { return Ok(()) };
        let field = compiled.schema.field(at);
        if field.data_type() == &DataType::Utf8 && !compiled.keys.is_empty() {
            let texts = rows.column_of(at, valid)?;
            if texts.as_string::<i32>().iter().flatten().any(is_ambiguous_watermark) {
                return Err(Error::Data(format!(
                    "the watermark {0} is text with dates or numbers that have no one order, such as 01/02/2024 or 1,5: convert it in silver.columns, as with `{0}: to_timestamp({0}, 'DD/MM/YYYY')`",
                    field.name()
                )));
            }
            let spellings = texts.as_string::<i32>().iter().flatten().filter_map(date_spelling);
            let spellings: BTreeSet<_> = spellings.collect();
            self.findings().date_spellings.extend(spellings);
        }
        if compiled.keeps_newest_watermark {
            let how = Reading { zone: compiled.zone, declared: true };
            let times = convert(&rows.column_of(at, valid)?, &timestamp(), how)?.array;
            // One wrong date must not make the table look fresh for ever.
            let latest = (self.staging.cx.now() + CLOCK_SLACK).timestamp_micros();
            let times = times.as_primitive::<TimestampMicrosecondType>().iter().flatten();
            let newest = times
                .filter(|time| *time <= latest)
                .max()
                .and_then(DateTime::from_timestamp_micros);
            let mut findings = self.findings();
            findings.newest_watermark = findings.newest_watermark.max(newest);
        }
        Ok(())
    }

    /// `only_tick` is that of all the rows, where they have one.
    fn count_by_tick(
        &self,
        rows: &CheckedRows,
        treatments: &[Treatment],
        only_tick: Option<&TickId>,
    ) -> Result<()> {
        let mut runs = Vec::new();
        if let Some(tick) = only_tick {
            runs.push((tick.clone(), 0..rows.count));
        } else {
            let ticks = rows.column(self.compiled.tick_id_column())?;
            let mut start = 0;
            for run in Vec::from_iter(ticks.as_string::<i32>()).chunk_by(|a, b| a == b) {
                runs.extend(
                    run[0]
                        .and_then(|id| id.parse().ok())
                        .map(|tick| (tick, start..start + run.len())),
                );
                start += run.len();
            }
        }
        let mut findings = self.findings();
        for (tick, span) in
            runs.into_iter().filter(|(_, span)| treatments[span.start].is_quarantined)
        {
            let counts = findings.ticks.entry(tick.clone()).or_insert(TickRows {
                tick,
                rows: 0,
                quarantined: 0,
            });
            counts.rows += span.len() as u64;
            counts.quarantined += rows.failures.range(span).count() as u64;
        }
        Ok(())
    }

    fn treatment(&self, tick: &TickId) -> Treatment {
        let is_read = Some(tick) >= self.from.as_ref();
        let is_quarantined = match &self.quarantining {
            Quarantining::All => is_read,
            Quarantining::Ticks(ticks) => is_read && ticks.contains(tick),
            Quarantining::Nothing => false,
        };
        Treatment { is_read, is_quarantined }
    }

    /// For a file that was merged from several ticks' files.
    fn treatment_of_each(&self, rows: &CheckedRows) -> Result<Vec<Treatment>> {
        let ticks = rows.column(self.compiled.tick_id_column())?;
        let ticks: Vec<_> = ticks.as_string::<i32>().iter().collect();
        let mut treatments = Vec::with_capacity(rows.count);
        // A tick's rows lie together, so its id is parsed once.
        for run in ticks.chunk_by(|a, b| a == b) {
            let Some(tick) = run[0].and_then(|id| id.parse().ok()) else {
                return Err(Error::Data(
                    "bronze has rows that ticklake did not write; remove them".into(),
                ));
            };
            treatments.extend(std::iter::repeat_n(self.treatment(&tick), run.len()));
        }
        Ok(treatments)
    }

    fn quarantine(&self, rows: &CheckedRows, treatments: &[Treatment]) -> Result<()> {
        let failed: Vec<_> =
            rows.failures.iter().filter(|(row, _)| treatments[**row].is_quarantined).collect();
        let mut file = None;
        if !failed.is_empty() {
            let picks = UInt32Array::from_iter_values(failed.iter().map(|(row, _)| **row as u32));
            let batch = rows.to_quarantine_batch(&picks)?;
            file = Some(self.staging.put_batch(&self.folder(Layer::Quarantine), &batch)?);
        }

        let mut findings = self.findings();
        findings.quarantine.extend(file);
        for check in failed.into_iter().flat_map(|(_, checks)| checks) {
            *findings.failures.entry(check.clone()).or_default() += 1;
        }
        for (_, rule) in rows.warnings.iter().filter(|(row, _)| treatments[*row].is_quarantined) {
            *findings.warnings.entry((*rule).to_owned()).or_default() += 1;
        }
        Ok(())
    }
}

/// Even slices, each no larger than a silver file may be. Most files are one slice.
fn slices(file: &StoredFile, sizes: FileSizes) -> impl Iterator<Item = Range<usize>> + use<> {
    let rows = file.rows();
    let by_rows = if rows > sizes.max_rows() { rows.div_ceil(sizes.file_rows) } else { 1 };
    let by_bytes = file.plain_bytes() as usize / FileSizes::FILE_BYTES;
    let length = rows.div_ceil(by_rows.max(by_bytes)).max(1);
    (0..rows).step_by(length).map(move |start| start..rows.min(start + length))
}
