//! The two records of a tick, each written once: how it arrived, and what bronze made of it.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{Dt, Mode, TableName, TickId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TickRecord {
    pub tick: TickId,
    /// The ZIP's name in the `incoming` folder.
    pub zip_name: String,
    pub zip_bytes: u64,
    pub queued_at: DateTime<Utc>,
    pub arrival: Arrival,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrival {
    Admitted(Envelope),
    /// The ZIP was put in place by its sender, and is not a tick.
    Refused {
        reason: String,
    },
}

/// What the manifest and the headers agreed on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub mode: Mode,
    pub dt: Dt,
    pub project_id: Option<String>,
    /// See [`crate::archive::Archive::digest`].
    pub digest: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TickOutcome {
    pub tick: TickId,
    /// The number of the bronze journal's entry that decided it.
    pub batch: u64,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Loaded(Loaded),
    Rejected {
        reason: String,
    },
    /// Loading it kept killing the worker.
    Failed {
        reason: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loaded {
    pub mode: Mode,
    pub project_id: Option<String>,
    pub tables: BTreeMap<TableName, TableCounts>,
    /// Files of the ZIP that were not loaded because they are not Parquet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_files: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableCounts {
    pub files: u64,
    pub rows: u64,
    /// Rows with a value in `_metadata_rescued`.
    pub rescued: u64,
    /// Earlier rows that this full tick supersedes.
    pub replaced: u64,
}
