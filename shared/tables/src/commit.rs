//! A planned change to a table, and the Delta actions that stand for it.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use deltalake::DeltaResult;
use deltalake::kernel::{Action, Add, Metadata, MetadataExt, Remove, new_metadata};
use deltalake::protocol::{DeltaOperation, SaveMode};
use serde::{Deserialize, Serialize};

use crate::{DataFile, DeltaSchema};

/// The table property that forbids removing rows.
pub(crate) const APPEND_ONLY: &str = "delta.appendOnly";

/// A planned change to one table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// Given when the table is new or its schema changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<DeltaSchema>,
    /// With a schema, the table's new description.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add: Vec<DataFile>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remove: Vec<DataFile>,
    /// The added files hold exactly the rows of the removed ones.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compacts: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reset: Option<Reset>,
}

/// A change that does not build on the table's log, but ends it or begins it afresh.
///
/// Versions go on growing through either. So a worker that is late in ending one log cannot take
/// away the next, and a version never stands for two sets of rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reset {
    /// The log goes, up to this version, so that a reader fails and is not served frozen rows.
    Retire { through: u64 },
    /// The table is this commit's schema and files alone, from this version on.
    Restart { version: u64, table_id: String },
}

impl Reset {
    pub fn restart_after(version: u64) -> Self {
        Self::Restart { version: version + 1, table_id: uuid::Uuid::new_v4().to_string() }
    }
}

impl Commit {
    pub fn retires(&self) -> bool {
        matches!(self.reset, Some(Reset::Retire { .. }))
    }

    /// Whether it changes descriptions, and no row.
    pub fn only_describes(&self) -> bool {
        self.description.is_some()
            && self.reset.is_none()
            && self.add.is_empty()
            && self.remove.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.schema.is_none()
            && self.reset.is_none()
            && self.add.is_empty()
            && self.remove.is_empty()
    }
}

/// Who commits, and on what.
#[derive(Clone, Copy, Debug)]
pub struct Txn<'a> {
    pub app_id: &'a str,
    pub number: u64,
    /// The version that the commit was planned on, which lacks `number`; `None` for a new table.
    pub base: Option<u64>,
    pub append_only: bool,
    pub at: DateTime<Utc>,
}

pub(crate) fn operation(commit: &Commit) -> DeltaOperation {
    if commit.compacts {
        return DeltaOperation::Optimize { predicate: None, target_size: 0 };
    }
    let appends = commit.remove.is_empty() && commit.reset.is_none();
    let mode = if appends { SaveMode::Append } else { SaveMode::Overwrite };
    DeltaOperation::Write { mode, partition_by: None, predicate: None }
}

/// `metadata` is the table's so far. Without it, a commit with a schema creates the table.
pub(crate) fn actions(
    commit: &Commit,
    txn: Txn<'_>,
    metadata: Option<Metadata>,
) -> DeltaResult<Vec<Action>> {
    let mut actions = Vec::new();
    let described = |metadata: Metadata| match &commit.description {
        Some(description) => metadata.with_description(description.clone()),
        None => Ok(metadata),
    };
    match (&commit.schema, metadata) {
        (None, _) => {}
        (Some(schema), Some(metadata)) => {
            actions.push(Action::Metadata(described(metadata.with_schema(&schema.to_delta()?)?)?))
        }
        (Some(schema), None) => {
            let protocol = serde_json::json!({"minReaderVersion": 1, "minWriterVersion": 2});
            actions.push(Action::Protocol(serde_json::from_value(protocol)?));
            let properties = txn.append_only.then_some((APPEND_ONLY, "true"));
            let mut metadata = new_metadata(&schema.to_delta()?, [""; 0], properties)?;
            if let Some(Reset::Restart { table_id, .. }) = &commit.reset {
                metadata = metadata.with_table_id(table_id.clone())?;
            }
            actions.push(Action::Metadata(described(metadata)?));
        }
    }
    let time = txn.at.timestamp_millis();
    let data_change = !commit.compacts;
    actions.extend(commit.remove.iter().map(|file| {
        Action::Remove(Remove {
            path: file.path.clone(),
            data_change,
            deletion_timestamp: Some(time),
            extended_file_metadata: Some(true),
            partition_values: Some(HashMap::new()),
            size: Some(file.bytes as i64),
            ..Default::default()
        })
    }));
    actions.extend(commit.add.iter().map(|file| {
        Action::Add(Add {
            path: file.path.clone(),
            size: file.bytes as i64,
            modification_time: time,
            data_change,
            stats: file.stats.clone(),
            ..Default::default()
        })
    }));
    Ok(actions)
}
