//! Finds the head of a stage's journal without listing it.
//!
//! Entries are numbered from 1 and claimed by put-if-absent, each only after the one before it is
//! finished. A [`Done`] record says that an entry's tables are committed. The hint is a copy of the
//! newest `Done` whose messages were sent too; a stalled worker may set it back, which costs reads
//! and repeated messages, and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::model::arrivals::Arrivals;
use crate::model::layout;
use crate::model::table_id::TableId;
use crate::store::abridged;
use crate::{Error, Lake, Result, Scope, Stage, TableName};

/// How far a stage has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The newest bronze batch that the stage has dealt with.
    pub through: u64,
    /// The version of the definition that it used; 0 before any deploy.
    pub definition: u64,
    /// The newest bronze batch that asked for every later table to be made again; 0 for none.
    #[serde(rename = "rebuilt")]
    pub rebuilt_in: u64,
    /// Whether that definition asks for the DuckDB export.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exports: bool,
    /// The stage's newest entry that created or retired a table, or changed a schema; 0 for none.
    #[serde(rename = "reshaped")]
    pub schema_changed_in: u64,
    /// The tables that it has retired, each with the last version of its Delta log.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub retired: BTreeMap<TableId, u64>,
    /// The tables that it could not bring that far.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failures: BTreeMap<TableName, Failure>,
    /// When a gold table that reads the clock is next to be refreshed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due_at: Option<DateTime<Utc>>,
    /// Bronze's own; silver has those of the batch that it has come to.
    pub arrivals: Arrivals,
}

impl Progress {
    /// The [`Failure::since`] of a table that fails in the entry after this one.
    pub fn first_batch_lacking(&self, table: &TableName) -> u64 {
        self.failures.get(table).map_or(self.through + 1, |failure| failure.since)
    }
}

/// Why a table keeps its last good rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The first batch that the table lacks.
    pub since: u64,
    pub reason: String,
    /// The source tables whose ticks it holds up.
    pub inputs: BTreeSet<TableName>,
}

impl Failure {
    /// Whether a tick that bronze loaded in `batch`, with these `tables`, waits for the failing
    /// table. One that began to fail only later already has the tick's rows.
    pub fn holds_up<T>(&self, batch: u64, tables: &BTreeMap<TableName, T>) -> bool {
        self.since <= batch && self.inputs.iter().any(|input| tables.contains_key(input))
    }
}

/// An entry whose commits have all landed. The default stands for an empty journal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Done {
    pub number: u64,
    pub progress: Progress,
    /// The Delta version of each of the stage's tables.
    pub versions: BTreeMap<TableId, u64>,
}

#[derive(Clone, Debug)]
pub struct NewestClaimed {
    /// The newest entry claimed.
    pub number: u64,
    pub hint: Done,
}

pub async fn newest_claimed(lake: &Lake, scope: &Scope, stage: Stage) -> Result<NewestClaimed> {
    let hint = read_hint(lake, scope, stage).await?;
    Ok(NewestClaimed { number: last_claimed(lake, scope, stage, hint.number).await?, hint })
}

pub async fn read_hint(lake: &Lake, scope: &Scope, stage: Stage) -> Result<Done> {
    Ok(lake.get_unless_damaged(&layout::journal_hint(scope, stage)).await?.unwrap_or_default())
}

/// The number of the newest entry, which is `known` or a later one.
pub async fn last_claimed(lake: &Lake, scope: &Scope, stage: Stage, known: u64) -> Result<u64> {
    let mut number = known;
    while lake.head(&layout::journal_entry(scope, stage, number + 1)).await?.is_some() {
        number += 1;
    }
    Ok(number)
}

/// The newest state of a stage that readers may rely on.
pub async fn newest_done(lake: &Lake, scope: &Scope, stage: Stage) -> Result<Done> {
    let NewestClaimed { number, hint } = newest_claimed(lake, scope, stage).await?;
    for number in (hint.number + 1..=number).rev() {
        match read_done(lake, scope, stage, number).await {
            Ok(Some(done)) => return Ok(done),
            Ok(None) | Err(Error::Damaged { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(hint)
}

/// `None` where that entry is not finished.
pub async fn read_done(
    lake: &Lake,
    scope: &Scope,
    stage: Stage,
    number: u64,
) -> Result<Option<Done>> {
    abridged::read_done(lake, scope, stage, number).await
}
