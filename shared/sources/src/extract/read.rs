//! Reads one table's rows, and writes those that differ as Parquet files, after its deletions.

use std::fs::File;
use std::io::{BufWriter, Seek};

use arrow::array::{BooleanArray, BooleanBufferBuilder};
use arrow::compute::filter_record_batch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use futures::TryStreamExt;
use ticklake_core::model::manifest::DELETED_COLUMN;
use ticklake_core::{Mode, Scratch, TableName, TickId};

use super::compare::{Ranking, Rules};
use super::delivered::{Delivered, Delivery};
use super::digests::{Digests, Doubt, Hashes, RunWriter, SLICE_BITS, hashes_in};
use super::fetched::{Fetched, FetchedRow};
use super::key::Key;
use super::narrow::{self, Narrowed};
use super::pieces::{Piece, Pieces};
use super::plan::{Job, Way};
use super::selection::Selected;
use super::{Ledger, Origins, TableRead};
use crate::postgres::{Converter, Database, Kind, TextRows, cell};
use crate::{Error, Result};

const BATCH_BYTES: u64 = 2 << 20;

/// A table, read into Parquet files.
pub(super) struct Read<'a> {
    pub job: Job<'a>,
    pub pieces: Vec<Piece>,
    /// A file without rows, for a tick that must carry the table and has none of them.
    pub empty: Piece,
    sent: Sent,
}

#[derive(Default)]
struct Sent {
    rows: u64,
    deleted: u64,
    /// Their keys.
    run: Option<RunWriter>,
}

pub(super) struct Reader<'a> {
    pub database: &'a Database,
    pub ledger: &'a Ledger,
    pub scratch: &'a Scratch,
    pub max_zip_bytes: u64,
    pub on_rows: &'a dyn Fn(&TableName, u64),
}

impl Reader<'_> {
    pub async fn read<'a>(&self, mut job: Job<'a>) -> Result<Read<'a>> {
        let mut pieces = Pieces::new(self.scratch, job.table(), self.max_zip_bytes);
        let columns = named_kinds(job.selection.columns.iter());
        let nothing = Converter::new(columns.clone()).convert(&TextRows::new(&columns).take()?)?;
        let empty = pieces.empty(&nothing.typed)?;
        let sent = match narrow::rows_to_read(self.database, self.ledger, &job).await? {
            Some(narrowed) => self.send(&mut job, narrowed, &mut pieces).await?,
            None => {
                job.mode = Mode::Delta;
                Sent::default()
            }
        };
        self.find_watermark(&mut job).await?;
        self.database.require_intact(&job.source.relation).await?;
        Ok(Read { job, pieces: pieces.finish()?, empty, sent })
    }

    /// A check reads only some rows, so one that has no watermark to start from asks for it.
    async fn find_watermark(&self, job: &mut Job<'_>) -> Result<()> {
        let Some(watermark) = job.watermark.as_mut().filter(|it| !it.is_resumed) else {
            return Ok(());
        };
        let sql = watermark.select_greatest(&job.source.relation.sql());
        if let (Way::Check, Some(sql)) = (&job.way, sql)
            && let Some(row) =
                self.database.stream("finding a watermark", &sql).await?.try_next().await?
        {
            watermark.rank(cell(&row, 0)?);
        }
        Ok(())
    }

    async fn send(
        &self,
        job: &mut Job<'_>,
        narrowed: Narrowed,
        pieces: &mut Pieces<'_>,
    ) -> Result<Sent> {
        let mut converter = Converter::new(named_kinds(job.selection.columns.iter()));
        let mut fetched = Fetched::new(self.scratch)?;
        if job.record.runs.is_empty() {
            // Nothing has been delivered, so every row differs.
            let write = |texts| pieces.write(converter.convert(&texts)?);
            let (rows, total) = self.fetch(job, &narrowed.condition, &mut fetched, write).await?;
            if job.selection.key.is_empty() {
                job.record.total = Some(total);
                return Ok(Sent { rows, ..Sent::default() });
            }
            return Ok(self.compare(job, &narrowed, fetched, rows, pieces).await?.0);
        }

        let schema = TextRows::new(&named_kinds(job.selection.columns.iter())).take()?.schema();
        let file = BufWriter::new(tempfile::tempfile_in(self.scratch.path())?);
        let mut waiting = StreamWriter::try_new(file, &schema)?;
        let hold = |texts| Ok(waiting.write(&texts)?);
        let (rows, _) = self.fetch(job, &narrowed.condition, &mut fetched, hold).await?;
        let (sent, differs) = self.compare(job, &narrowed, fetched, rows, pieces).await?;
        let mut file: File =
            waiting.into_inner()?.into_inner().map_err(|error| error.into_error())?;
        file.rewind()?;
        let mut first = 0;
        for texts in StreamReader::try_new_buffered(file, None)? {
            let texts = texts?;
            let kept = filter_record_batch(&texts, &differs.slice(first, texts.num_rows()))?;
            pieces.write(converter.convert(&kept)?)?;
            first += texts.num_rows();
        }
        Ok(sent)
    }

    /// Gives `write` the rows as text. Returns their count, and the sum of their digests.
    async fn fetch(
        &self,
        job: &mut Job<'_>,
        condition: &str,
        fetched: &mut Fetched,
        mut write: impl FnMut(arrow::array::RecordBatch) -> Result<()>,
    ) -> Result<(u64, i64)> {
        let Job { source, selection, watermark, .. } = job;
        let doing = format!("reading {}", source.relation.spelled);
        let mut rows = self.database.stream(&doing, &selection.select_rows(condition)).await?;
        let mut texts = TextRows::new(&named_kinds(selection.columns.iter()));
        let mut flush = |texts: &mut TextRows| {
            let batch = texts.take()?;
            (self.on_rows)(&source.contract.table, batch.num_rows() as u64);
            write(batch)
        };
        let after_columns = selection.columns.len();
        let mut number = 0;
        let mut total = 0i64;
        while let Some(row) = rows.try_next().await? {
            let digest = narrow::number(&row, after_columns + 1)?;
            if !selection.key.is_empty() {
                let rank = match watermark {
                    Some(watermark) => watermark.rank(cell(&row, watermark.position)?),
                    None => i64::MIN,
                };
                let hash = narrow::number(&row, after_columns)?;
                fetched.add(&FetchedRow {
                    hash,
                    key: selection.key_of(&row, selection.key.iter().copied()),
                    digest,
                    rank,
                    number,
                })?;
            }
            number += 1;
            total = total.wrapping_add(digest);
            texts.push(|at| cell(&row, at))?;
            if texts.bytes >= self.batch_bytes() {
                flush(&mut texts)?;
            }
        }
        flush(&mut texts)?;
        Ok((number, total))
    }

    /// Writes the deletions. Also returns which of the `rows` that were fetched are to be sent.
    async fn compare(
        &self,
        job: &mut Job<'_>,
        narrowed: &Narrowed,
        mut fetched: Fetched,
        rows: u64,
        pieces: &mut Pieces<'_>,
    ) -> Result<(Sent, BooleanArray)> {
        let covered = &narrowed.covered;
        let rules = Rules {
            ranking: job.ranking,
            keeps_deleted: job.record.keeps_deleted,
            covered,
            only: narrowed.only.as_ref(),
        };
        let mut digests = narrow::open_digests(self.ledger, job).await?;
        let mut run = RunWriter::new(self.scratch, &job.record.key)?;
        let mut deletions = Deletions::new(job);
        let mut differs = BooleanBufferBuilder::new(0);
        differs.append_n(rows as usize, false);
        let mut sent = Sent::default();
        let mut total = job.record.total.unwrap_or(0);
        for slice in 0..1 << SLICE_BITS {
            let rows = fetched.take(slice)?;
            let delivered = self.delivered(job, &mut digests, slice, covered, &rows).await?;
            let differences = rules.compare(&rows, delivered);
            refuse_repeated_keys(job, differences.repeated_keys)?;
            self.refuse_unknown_deletions(job, &differences.deletions)?;
            run.write(&differences.entries)?;
            total =
                differences.entries.iter().fold(total, |sum, entry| sum.wrapping_add(entry.change));
            differences.rows.iter().for_each(|row| differs.set_bit(*row as usize, true));
            sent.rows += differences.rows.len() as u64;
            sent.deleted += differences.deleted;
            for key in &differences.deletions {
                deletions.add(key, self.batch_bytes(), pieces)?;
            }
        }
        deletions.flush(pieces)?;
        job.record.total = Some(narrowed.total.unwrap_or(total));
        Ok((Sent { run: Some(run), ..sent }, differs.finish().into()))
    }

    /// What has been delivered of the keys that were looked for, or found, in one slice.
    async fn delivered(
        &self,
        job: &Job<'_>,
        digests: &mut Digests,
        slice: usize,
        covered: &[Hashes],
        rows: &[FetchedRow],
    ) -> Result<Vec<super::digests::Entry>> {
        let (first, last) = hashes_in(slice, SLICE_BITS).into_inner();
        let covered = &covered[covered.partition_point(|range| *range.end() < first)..];
        let covered = covered.iter().take_while(|range| *range.start() <= last);
        let mut ranges: Vec<_> =
            covered.map(|it| first.max(*it.start())..=last.min(*it.end())).collect();
        ranges.extend(rows.iter().map(|row| row.hash..=row.hash));
        match digests.entries(&narrow::joined(ranges)).await {
            Ok(entries) => Ok(entries),
            Err(error) => Err(self.ledger.explain_unreadable(job.table(), error).await),
        }
    }

    fn refuse_unknown_deletions(&self, job: &Job, deletions: &[Key]) -> Result<()> {
        if deletions.is_empty() || !matches!(self.ledger.origins(), Origins::Unsupported) {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "{} has rows to delete, and the server would take them for new ones: upgrade it, or run with --full",
            job.table()
        )))
    }

    fn batch_bytes(&self) -> u64 {
        BATCH_BYTES.min(self.max_zip_bytes / 8)
    }
}

/// Several rows of a key are its versions where a watermark chooses among them, and the database
/// never promised otherwise. In a snapshot, silver tells of them.
fn refuse_repeated_keys(job: &Job, keys: u64) -> Result<()> {
    let are_versions = job.ranking != Ranking::Delivery && !job.record.key_was_unique;
    if keys == 0 || are_versions || job.mode == Mode::Full {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "{}: {} has different rows with the same ({}), which silver would merge: correct primary_key, or the rows",
        job.source.contract.file,
        job.source.relation.spelled,
        job.record.key.join(", ")
    )))
}

fn named_kinds<'a>(columns: impl Iterator<Item = &'a Selected>) -> Vec<(String, Kind)> {
    columns.map(Selected::named_kind).collect()
}

/// Rows of a key and a mark.
struct Deletions {
    texts: TextRows,
    converter: Converter,
}

impl Deletions {
    fn new(job: &Job) -> Self {
        let mut columns = Vec::from_iter(job.selection.key_columns().map(Selected::named_key_kind));
        columns.push((DELETED_COLUMN.to_owned(), Kind::Boolean));
        Self { texts: TextRows::new(&columns), converter: Converter::new(columns) }
    }

    fn add(&mut self, key: &Key, batch_bytes: u64, pieces: &mut Pieces) -> Result<()> {
        let cells: Vec<_> = key.parts().chain([Some("t")]).collect();
        self.texts.push(|at| Ok(cells.get(at).copied().flatten()))?;
        if self.texts.bytes >= batch_bytes { self.flush(pieces) } else { Ok(()) }
    }

    fn flush(&mut self, pieces: &mut Pieces) -> Result<()> {
        pieces.write(self.converter.convert(&self.texts.take()?)?)
    }
}

impl Read<'_> {
    /// The watermark's column and value, unless the contract has `incremental` off.
    pub fn watermark(&self) -> Option<(String, Option<String>)> {
        let watermark = self.job.watermark.as_ref()?;
        self.job.source.contract.incremental.method?;
        Some((watermark.column.clone(), watermark.shown()))
    }

    pub fn summary(&self) -> TableRead {
        TableRead {
            table: self.job.table().clone(),
            mode: self.job.mode,
            read: match self.job.way {
                Way::Whole => "whole",
                Way::Check => "check",
                Way::Watermark => "watermark",
                Way::Captured(_) => "cdc",
            },
            rows: self.sent.rows,
            deleted: self.sent.deleted,
            watermark: self.watermark().and_then(|(_, value)| value),
        }
    }

    /// Stores its run, and returns what the ledger is to say once `ticks` carry it.
    pub async fn into_record(
        self,
        ticks: Vec<TickId>,
        ledger: &Ledger,
        scratch: &Scratch,
    ) -> Result<Delivered> {
        let Job { source, way, mode, was_asked, watermark, mut record, now, .. } = self.job;
        let table = &source.contract.table;
        record.watermark = watermark.and_then(|watermark| watermark.value);
        if let Way::Whole | Way::Check = way {
            record.checked_at = source.contract.incremental.check_every_minutes.map(|_| now);
            // Each key that was in doubt has a newer entry now.
            record.runs.iter_mut().for_each(|run| run.doubt = Doubt::None);
        }
        let settled = record.settled_runs();
        let store = ledger.runs();
        if let Err(error) =
            store.merge_small(table, &record.key, &mut record.runs, settled, scratch).await
        {
            return Err(ledger.explain_unreadable(table, error).await);
        }
        let run = match self.sent.run {
            Some(writer) => store.put(table, writer).await?,
            None => None,
        };
        if mode == Mode::Full {
            record.pending.clear();
        }
        if !ticks.is_empty() {
            let run = run.as_ref().map(|run| run.file.clone());
            record.pending.push(Delivery { mode, was_asked, ticks, run });
        }
        record.runs.extend(run);
        Ok(record)
    }
}
