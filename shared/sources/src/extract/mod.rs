//! Reads the contracts' tables in one snapshot, and packs what differs from the lake as ticks that
//! are ready to hand over.
//!
//! Nothing is handed over before all is read, so a database that fails halfway leaves no half of a
//! table in the lake.

mod capture;
mod choose;
mod compare;
mod delivered;
mod digests;
mod fetched;
mod hashing;
mod key;
mod ledger;
mod narrow;
mod pack;
mod pieces;
mod plan;
mod read;
mod selection;
mod watermark;

use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::Serialize;
use ticklake_core::model::provenance::Origin;
use ticklake_core::{Mode, Scratch, TableName, TickId};
use ticklake_definition::Definition;

use self::capture::Capture;
use self::plan::Planner;
use self::read::{Read, Reader};
use crate::postgres::{Address, Database, HeldWal};
use crate::{Result, ids};

pub use self::capture::drop_slot;
pub use self::ledger::{Ledger, Origins, TickFate};

#[derive(Debug)]
pub struct Request {
    /// Replace every table by what the source has.
    pub full: bool,
    /// Let a first extract replace a table, and let another database take the last one's place.
    pub yes: bool,
    /// Only these; all where it is empty.
    pub tables: Vec<TableName>,
    /// Only the contracts with this `source.system`.
    pub system: Option<String>,
    pub max_zip_bytes: u64,
    /// Whether the ledger is in the lake, and not in a spool folder beside the database.
    pub keeps_digests_in_lake: bool,
}

#[derive(Debug, Default)]
pub struct Extracted {
    /// In order, and claimed in the ledger.
    pub ticks: Vec<Packed>,
    pub tables: Vec<TableRead>,
    pub slot: Option<HeldWal>,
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
    /// `whole`, `check`, `watermark` or `cdc`.
    pub read: &'static str,
    /// Those that are sent.
    pub rows: u64,
    /// The keys that are gone.
    pub deleted: u64,
    /// Where it will stand once the ticks are accepted.
    pub watermark: Option<String>,
}

/// `on_rows` hears of each batch. The ledger must be settled.
pub async fn extract(
    address: &Address,
    definition: &Definition,
    request: &Request,
    ledger: &mut Ledger,
    scratch: &Scratch,
    now: DateTime<Utc>,
    on_rows: &dyn Fn(&TableName, u64),
) -> Result<Extracted> {
    let mut notes = Vec::new();
    let database = Database::connect(address).await?;
    let identity = database.identity().await?;
    let sources = choose::sources(&database, definition, request, &mut notes).await?;
    plan::refuse_another_database(&sources, &identity, ledger, request)?;
    let hashes_any = sources.iter().any(|source| !source.contract.privacy.hashed.is_empty());
    let hashing = match request.keeps_digests_in_lake && hashes_any {
        true => Some(ledger.hashing().await?),
        false => None,
    };
    let capture =
        Capture::prepare(address, &database, ledger.scope(), definition, &sources, &mut notes);
    let capture = capture.await?;

    database.begin(&Vec::from_iter(sources.iter().map(|source| &source.relation))).await?;
    let planner = Planner {
        hashing,
        database: &database,
        identity: &identity,
        now: database.now().await?,
        ledger,
        request,
    };
    let mut jobs = Vec::new();
    for source in sources {
        jobs.push(planner.plan(source, &mut notes).await?);
    }
    if let Some(capture) = &capture {
        capture.narrow(&database, &mut jobs, &mut notes).await?;
    }
    let max_zip_bytes = request.max_zip_bytes;
    let reader = Reader { database: &database, ledger, scratch, max_zip_bytes, on_rows };
    let mut reads = Vec::new();
    for job in jobs {
        reads.push(reader.read(job).await?);
    }
    // Ends the snapshot.
    drop(database);

    let loads = pack::divide(&reads, max_zip_bytes);
    let ids = ids::series(Origin::Extract, now, ledger.floor(), loads.len())?;
    let (ticks, mut carrying) = pack::write(ledger.scope(), &reads, &loads, &ids, scratch)?;
    let mut tables = Vec::new();
    let mut records = Vec::new();
    for read in reads {
        let Read { job, .. } = &read;
        notes.extend(job.watermark.as_ref().and_then(|watermark| watermark.note(job.table())));
        tables.push(read.summary());
        let contract = job.source.contract;
        let own_ticks = carrying.remove(&contract.table).unwrap_or_default();
        records.push((contract, read.into_record(own_ticks, ledger, scratch).await?));
    }
    ledger.claim(records).await?;
    let slot = match capture {
        Some(capture) => capture.finish(ledger, &identity, &mut notes).await,
        None => None,
    };
    Ok(Extracted { ticks, tables, slot, notes })
}
