//! Ticks from a made-up hotel chain: one snapshot, then a delta for each hour after it.
//!
//! The same seed and size always give the same bytes. Deltas are read as an agent would read
//! them, by watermark with a lookback, so each repeats rows that were already sent.

mod catalog;
mod chain;
mod tables;

use std::error::Error;
use std::io::Cursor;

use arrow::array::RecordBatch;
use chrono::{DateTime, TimeDelta, Utc};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use ticklake_core::model::manifest::Manifest;
use ticklake_core::ticks::writer::{NewFile, TickWriter};
use ticklake_core::{Mode, TickId};

use crate::chain::Chain;

pub type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

pub const DEFAULT_BOOKINGS: u32 = 5_000;
/// 2026-05-08 12:00 UTC.
const SNAPSHOT_AT: DateTime<Utc> = DateTime::from_timestamp_nanos(1_778_241_600_000_000_000);
const INTERVAL: TimeDelta = TimeDelta::hours(1);
/// As in the contracts.
const LOOKBACK: TimeDelta = TimeDelta::minutes(120);

#[derive(Clone, Debug)]
pub struct Tick {
    pub id: TickId,
    pub mode: Mode,
    pub tables: Vec<(&'static str, RecordBatch)>,
}

/// The snapshot and then deltas without end, for a chain that starts with `bookings` direct
/// bookings and half as many from agencies.
pub fn ticks(seed: u64, bookings: u32) -> impl Iterator<Item = Result<Tick>> {
    let mut chain = Chain::new(seed, bookings, SNAPSHOT_AT);
    (0..).map(move |number| {
        let now = SNAPSHOT_AT + INTERVAL * number;
        let (mode, since) = if number == 0 {
            (Mode::Full, DateTime::<Utc>::MIN_UTC)
        } else {
            chain.work(now - INTERVAL, now);
            (Mode::Delta, now - INTERVAL - LOOKBACK)
        };
        let id = TickId::at(now, &format!("hotel{number:03}"))?;
        Ok(Tick { id, mode, tables: tables::changed_since(&chain, since)? })
    })
}

impl Tick {
    pub fn to_zip(&self) -> Result<Vec<u8>> {
        let mut output = Cursor::new(Vec::new());
        let mut zip = TickWriter::new(&mut output, Manifest::new(&self.id, self.mode));
        for (table, batch) in &self.tables {
            let content = parquet(batch)?;
            let file = NewFile {
                path: &format!("{table}.parquet"),
                table: &table.parse()?,
                rows: Some(batch.num_rows() as u64),
                bytes: content.len() as u64,
                // A fixed time keeps the bytes the same.
                modified: Some(self.id.time()),
            };
            zip.add(file, content.as_slice())?;
        }
        zip.finish(None)?;
        Ok(output.into_inner())
    }
}

fn parquet(batch: &RecordBatch) -> Result<Vec<u8>> {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties))?;
    writer.write(batch)?;
    Ok(writer.into_inner()?)
}
