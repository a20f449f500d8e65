//! The two records of a tick, each written once: how it arrived, and what bronze made of it.
//!
//! A tick that was rejected or failed may be tried again. Each try has a numbered pair of its own,
//! so a worker that is late with an earlier outcome cannot undo it.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use crate::pending::Marker;
use crate::{Dt, Lake, Mode, Result, Scope, TableName, TickId, layout};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TickRecord {
    pub tick: TickId,
    /// The ZIP's name in the `incoming` folder, or among the corrected ones.
    pub zip_name: String,
    pub zip_bytes: u64,
    pub queued_at: DateTime<Utc>,
    pub arrival: Arrival,
    #[serde(default, skip_serializing_if = "Retry::is_none")]
    pub retry: Retry,
}

/// How an operator asked for a tick to be tried again. The default stands for its arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    /// From 1.
    pub number: u32,
    /// The contracts' limits on shrinking and on quarantine do not apply.
    pub forced: bool,
    /// The ZIP is one that an operator gave, in this try or an earlier one.
    pub corrected: bool,
}

impl Retry {
    fn is_none(&self) -> bool {
        self.number == 0
    }
}

impl TickRecord {
    pub fn zip_key(&self, scope: &Scope) -> Path {
        if self.retry.corrected {
            layout::corrected_zip(scope, &self.zip_name)
        } else {
            layout::incoming(scope, &self.zip_name)
        }
    }

    /// The marker that stands while this try waits for bronze.
    pub fn marker(&self) -> Marker {
        Marker::waiting(self.tick.clone(), self.retry.number)
    }
}

/// A tick's newest try.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub record: TickRecord,
    pub outcome: Option<TickOutcome>,
}

impl Standing {
    /// `None` for a tick that the lake has never seen.
    pub async fn read(lake: &Lake, scope: &Scope, tick: &TickId) -> Result<Option<Self>> {
        let mut newest = None;
        for retry in 0.. {
            let keys =
                (layout::try_record(scope, tick, retry), layout::try_outcome(scope, tick, retry));
            let (record, outcome) = tokio::try_join!(lake.get(&keys.0), lake.get(&keys.1))?;
            let Some(record) = record else { break };
            if !newest.insert(Self { record, outcome }).ended_badly() {
                break;
            }
        }
        Ok(newest)
    }

    /// Whether it was refused, rejected or failed before it reached bronze.
    pub fn ended_badly(&self) -> bool {
        !self.is_waiting() && self.loaded().is_none()
    }

    pub fn is_waiting(&self) -> bool {
        self.outcome.is_none() && matches!(self.record.arrival, Arrival::Admitted(_))
    }

    pub fn loaded(&self) -> Option<&Loaded> {
        match &self.outcome.as_ref()?.verdict {
            Verdict::Loaded(loaded) => Some(loaded),
            Verdict::Rejected { .. } | Verdict::Failed { .. } => None,
        }
    }
}

/// Every tick that the scope has seen, in order.
pub async fn all(lake: &Lake, scope: &Scope) -> Result<Vec<TickId>> {
    let records = lake.list(&layout::tick_records(scope)).await?;
    let mut ticks: Vec<_> =
        records.iter().filter_map(|object| layout::parse_tick_record(&object.location)).collect();
    ticks.sort();
    Ok(ticks)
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
    /// The full tick whose snapshot this one is a part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continues: Option<TickId>,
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
    /// A full tick whose `total_rows` says that deltas complete its snapshot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub split: bool,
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
