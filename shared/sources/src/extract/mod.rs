//! Reads the contracts' tables in one snapshot, and packs them as ticks that are ready to hand over.
//!
//! Nothing is handed over before all is read, so a database that fails halfway leaves no half of a
//! table in the lake.

mod ledger;
mod pack;
mod pieces;
mod plan;
mod watermark;

use std::path::PathBuf;

use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use serde::Serialize;
use ticklake_core::model::provenance::Origin;
use ticklake_core::{Mode, Scratch, TableName, TickId};
use ticklake_definition::Definition;
use tokio_postgres::SimpleQueryMessage;

use self::pieces::{Piece, Pieces};
use self::plan::Job;
use crate::postgres::{self, Database, Rows};
use crate::{Result, ids};

pub use self::ledger::{Ledger, TickFate};

const BATCH_BYTES: u64 = 2 << 20;

#[derive(Debug)]
pub struct Request {
    /// Read every table whole, whatever its watermark.
    pub full: bool,
    /// Only these; all where it is empty.
    pub tables: Vec<TableName>,
    /// Only the contracts with this `source.system`.
    pub system: Option<String>,
    pub max_zip_bytes: u64,
}

#[derive(Debug, Default)]
pub struct Extracted {
    /// In order, and claimed in the ledger.
    pub ticks: Vec<Packed>,
    pub tables: Vec<TableRead>,
    pub notes: Vec<String>,
}

#[derive(Debug)]
pub struct Packed {
    pub tick: TickId,
    /// In the scratch folder.
    pub path: PathBuf,
}

#[derive(Debug, Serialize)]
pub struct TableRead {
    pub table: TableName,
    pub mode: Mode,
    pub rows: u64,
    /// Where it will stand once the ticks are accepted.
    pub watermark: Option<String>,
}

/// A table, read into Parquet files.
struct Read {
    job: Job,
    pieces: Vec<Piece>,
    /// A file without rows, for a full tick that has no room for any.
    empty: Piece,
}

/// `on_rows` hears of each batch. The ledger must have its ticks' fates recorded.
pub async fn extract(
    database: Database,
    definition: &Definition,
    request: &Request,
    ledger: &mut Ledger,
    scratch: &Scratch,
    now: DateTime<Utc>,
    on_rows: impl Fn(&TableName, u64),
) -> Result<Extracted> {
    let mut reads = Vec::new();
    let mut notes = Vec::new();
    for job in plan::begin(&database, definition, request, ledger, &mut notes).await? {
        let pieces = Pieces::new(scratch, &job.table, request.max_zip_bytes);
        reads.push(read(&database, job, pieces, request.max_zip_bytes, &on_rows).await?);
    }
    // Ends the snapshot.
    drop(database);

    let loads = pack::divide(&reads, request.max_zip_bytes);
    let ids = ids::series(Origin::Extract, now, ledger.floor(), loads.len())?;
    let (ticks, steps) = pack::write(ledger.scope(), &reads, &loads, &ids, scratch)?;
    if !ticks.is_empty() {
        ledger.claim(steps).await?;
    }
    let summary = |Read { job, pieces, .. }: Read| {
        notes.extend(job.watermark.as_ref().and_then(|watermark| watermark.note(&job.table)));
        TableRead {
            rows: pieces.iter().map(|piece| piece.rows).sum(),
            watermark: job.watermark.and_then(|watermark| watermark.shown()),
            mode: job.mode,
            table: job.table,
        }
    };
    let tables = reads.into_iter().map(summary).collect();
    Ok(Extracted { ticks, tables, notes })
}

async fn read(
    database: &Database,
    mut job: Job,
    mut pieces: Pieces<'_>,
    max_zip_bytes: u64,
    on_rows: &impl Fn(&TableName, u64),
) -> Result<Read> {
    let doing = format!("reading {}", job.relation.spelled);
    let failure = |error| postgres::failure(&doing, &error);
    let mut rows = Rows::new(job.columns.clone());
    let empty = pieces.empty(&rows.take()?.typed)?;
    // The rows are streamed: the server waits while a batch is being written.
    let messages = database.client.simple_query_raw(&job.select()).await.map_err(failure)?;
    let mut messages = std::pin::pin!(messages);
    while let Some(message) = messages.try_next().await.map_err(failure)? {
        let SimpleQueryMessage::Row(row) = message else { continue };
        if let Some(watermark) = &mut job.watermark {
            watermark.see(row.try_get(watermark.position).map_err(failure)?);
        }
        if rows.push(row)? >= BATCH_BYTES.min(max_zip_bytes / 8) {
            on_rows(&job.table, pieces.write(rows.take()?)?);
        }
    }
    on_rows(&job.table, pieces.write(rows.take()?)?);
    database.require_intact(&job.relation).await?;
    Ok(Read { job, pieces: pieces.finish()?, empty })
}
