//! What a coordinator and a scheduler tell each other, as JSON. None of it is stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use ticklake_context::{Error, FileSizes};
use ticklake_core::{Lake, Scope, Stage};
use ticklake_tables::DataFile;

/// Takes a [`Job`], and gives an [`Answer`].
pub const JOBS_ROUTE: &str = "/v1/jobs";
/// Gives a [`Description`].
pub const SCHEDULER_ROUTE: &str = "/v1/scheduler";

pub const NO_EXECUTOR: &str =
    "its scheduler has no executor; start one with `ticklake-cluster executor`";

#[derive(Debug, Serialize, Deserialize)]
pub struct Description {
    pub release: String,
    pub lake: String,
    pub executors: usize,
}

/// By the name of the table that has them.
pub type FileLists = BTreeMap<String, Vec<DataFile>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// The coordinator's [`release`].
    pub release: String,
    /// See [`location_of`].
    pub lake: String,
    pub scope: Scope,
    pub stage: Stage,
    /// The journal entry that the files are staged for.
    pub entry: u64,
    pub sizes: FileSizes,
    pub step_bytes: u64,
    /// What is to be done, in the stage's own terms.
    pub order: Value,
    /// What it reads.
    pub files: FileLists,
}

impl Job {
    pub fn bytes(&self) -> u64 {
        self.files.values().flatten().map(|file| file.bytes).sum()
    }

    /// With one file of the same size in the place of each list. An executor makes the same plan of
    /// that, and each task names the few files that it reads.
    pub fn abridged(&self) -> Self {
        let total = |files: &[DataFile]| DataFile {
            path: String::new(),
            bytes: files.iter().map(|file| file.bytes).sum(),
            rows: files.iter().map(|file| file.rows).sum(),
            stats: None,
        };
        let files = self.files.iter().map(|(name, files)| (name.clone(), vec![total(files)]));
        Self { files: files.collect(), ..self.clone() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// What each sink returned.
    Done(Vec<Value>),
    /// Why this work cannot be spread over machines.
    Declined(String),
    Failed(Failure),
}

/// An [`Error`] on its way to the coordinator, which must treat it as it would its own.
#[derive(Debug, Serialize, Deserialize)]
pub enum Failure {
    Data(String),
    Damaged(String),
    Memory(String),
    Outage(String),
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        match error {
            Error::Data(reason) => Self::Data(reason.clone()),
            Error::Damaged(reason) => Self::Damaged(reason.clone()),
            Error::Memory(reason) => Self::Memory(reason.clone()),
            Error::Lake(ticklake_core::Error::Service { reason, .. }) => {
                Self::Outage(reason.clone())
            }
            Error::Lake(_) | Error::TooLarge => Self::Outage(error.to_string()),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Data(reason) => Self::Data(reason),
            Failure::Damaged(reason) => Self::Damaged(reason),
            Failure::Memory(reason) => Self::Memory(reason),
            Failure::Outage(reason) => Self::of_cluster(reason),
        }
    }
}

/// Machines that differ in this might compute other rows.
pub fn release() -> String {
    format!("{} (SQL {})", env!("CARGO_PKG_VERSION"), ticklake_sql::MEANING)
}

/// As another machine would open the lake: `s3://bucket/prefix`, or an absolute path. `None` for a
/// lake that only this process can see.
pub fn location_of(lake: &Lake) -> Option<String> {
    let location = match lake.address(&Default::default()) {
        ("file", path) => path,
        (bucket, prefix) if lake.is_remote() => format!("{bucket}/{prefix}"),
        _ => return None,
    };
    Some(location.trim_end_matches('/').to_owned())
}
