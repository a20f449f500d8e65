//! A table's Delta log: snapshots, and commits that land exactly once.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use deltalake::kernel::transaction::{CommitData, TransactionError};
use deltalake::kernel::{Action, Add, Metadata, MetadataExt, Remove, Transaction, new_metadata};
use deltalake::logstore::{CommitOrBytes, LogStoreRef, default_logstore};
use deltalake::protocol::{DeltaOperation, SaveMode};
use deltalake::{DeltaResult, DeltaTable, DeltaTableError};
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use serde::{Deserialize, Serialize};

use crate::log_store::LogFiles;
use crate::{DataFile, DeltaSchema, Error, Result};

/// A reader fetches every commit after the last checkpoint, so they are kept few.
const CHECKPOINT_EVERY: u64 = 10;

/// A planned change to one table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// Given when the table is new or its schema changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<DeltaSchema>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add: Vec<DataFile>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remove: Vec<DataFile>,
    /// The added files hold exactly the rows of the removed ones.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compacts: bool,
}

impl Commit {
    pub fn is_empty(&self) -> bool {
        self.schema.is_none() && self.add.is_empty() && self.remove.is_empty()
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

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub version: u64,
    pub schema: DeltaSchema,
    pub files: Vec<DataFile>,
}

#[derive(Clone)]
pub struct Table {
    folder: Path,
    log: LogStoreRef,
}

impl Table {
    pub fn new(lake: &Arc<dyn ObjectStore>, folder: Path) -> Self {
        // The store is handed over, so the URL only has to carry the path.
        let mut url = url::Url::parse("memory:///").expect("a valid constant");
        url.set_path(&format!("{folder}/"));
        let lake: Arc<dyn ObjectStore> = Arc::new(LogFiles::new(lake.clone()));
        let inside = Arc::new(PrefixStore::new(lake.clone(), folder.clone()));
        Self { log: default_logstore(inside, lake, &url, &Default::default()), folder }
    }

    pub async fn snapshot(&self, version: u64) -> Result<Snapshot> {
        let read = async {
            let table = self.load(Some(version)).await?;
            let schema = DeltaSchema::from_delta(&table.snapshot()?.schema())?;
            Ok(Snapshot { version, schema, files: self.files(&table).await? })
        };
        read.await.map_err(|error| self.failed(error))
    }

    /// Commits unless the table already has this transaction, and returns a version that has it.
    ///
    /// The usual cost is one request: creating the version after `base` is itself the proof that
    /// nobody has committed since. The log is read only when that fails.
    pub async fn commit(&self, commit: &Commit, txn: Txn<'_>) -> Result<u64> {
        self.try_commit(commit, txn).await.map_err(|error| self.failed(error))
    }

    async fn try_commit(&self, commit: &Commit, txn: Txn<'_>) -> DeltaResult<u64> {
        let metadata = match (&commit.schema, txn.base) {
            (Some(_), Some(base)) => {
                Some(self.load(Some(base)).await?.snapshot()?.metadata().clone())
            }
            _ => None,
        };
        let mut version = txn.base.map_or(0, |base| base + 1);
        let mut written = self.write(version, commit, txn, metadata).await?;
        while !written {
            let table = self.load(None).await?;
            let state = table.snapshot()?;
            if state.transaction_version(self.log.as_ref(), txn.app_id).await?
                >= Some(txn.number as i64)
            {
                return Ok(state.version());
            }
            tracing::warn!(table = %self.folder, "another program has committed to this table");
            version = state.version() + 1;
            let rebased = self.rebase(commit, txn, &table).await?;
            written = self.write(version, &rebased, txn, Some(state.metadata().clone())).await?;
        }
        if version > 0
            && version.is_multiple_of(CHECKPOINT_EVERY)
            && let Err(error) = self.checkpoint(version).await
        {
            tracing::warn!(%error, "no checkpoint; the commit stands");
        }
        Ok(version)
    }

    pub async fn checkpoint(&self, version: u64) -> Result<()> {
        let write = async {
            deltalake::checkpoints::create_checkpoint(&self.load(Some(version)).await?, None).await
        };
        write.await.map_err(|error| self.failed(error))
    }

    /// After a foreign commit, a plain append still holds. Anything else was planned against files
    /// that may be gone, so it becomes the change that gives exactly the planned set of files.
    async fn rebase(
        &self,
        commit: &Commit,
        txn: Txn<'_>,
        current: &DeltaTable,
    ) -> DeltaResult<Commit> {
        if txn.append_only && !commit.compacts {
            return Ok(commit.clone());
        }
        let present = self.files(current).await?;
        let has =
            |files: &[DataFile], file: &DataFile| files.iter().any(|other| other.path == file.path);
        if txn.append_only {
            let intact = commit.remove.iter().all(|file| has(&present, file));
            return Ok(if intact { commit.clone() } else { Commit::default() });
        }
        let mut planned = match txn.base {
            Some(base) => self.files(&self.load(Some(base)).await?).await?,
            None => Vec::new(),
        };
        planned.retain(|file| !has(&commit.remove, file));
        planned.extend(commit.add.iter().cloned());
        Ok(Commit {
            schema: commit.schema.clone(),
            add: planned.iter().filter(|file| !has(&present, file)).cloned().collect(),
            remove: present.iter().filter(|file| !has(&planned, file)).cloned().collect(),
            compacts: false,
        })
    }

    /// Whether this call created the version.
    async fn write(
        &self,
        version: u64,
        commit: &Commit,
        txn: Txn<'_>,
        metadata: Option<Metadata>,
    ) -> DeltaResult<bool> {
        let operation = match (commit.compacts, commit.remove.is_empty()) {
            (true, _) => DeltaOperation::Optimize { predicate: None, target_size: 0 },
            (false, appends) => {
                let mode = if appends { SaveMode::Append } else { SaveMode::Overwrite };
                DeltaOperation::Write { mode, partition_by: None, predicate: None }
            }
        };
        let transaction = Transaction::new(txn.app_id, txn.number as i64);
        let data = CommitData::new(
            actions(commit, txn, metadata)?,
            operation,
            HashMap::new(),
            vec![transaction],
        );
        let bytes = CommitOrBytes::LogBytes(data.get_bytes()?);
        match self.log.write_commit_entry(version, bytes, uuid::Uuid::new_v4()).await {
            Ok(()) => Ok(true),
            Err(TransactionError::VersionAlreadyExists(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    async fn load(&self, version: Option<u64>) -> DeltaResult<DeltaTable> {
        let mut table = DeltaTable::new(self.log.clone());
        match version {
            Some(version) => table.load_version(version).await?,
            None => table.load().await?,
        }
        Ok(table)
    }

    async fn files(&self, table: &DeltaTable) -> DeltaResult<Vec<DataFile>> {
        let views = table.snapshot()?.snapshot().file_views(self.log.as_ref(), None);
        let files = views.map_ok(|view| DataFile {
            path: view.path().into_owned(),
            bytes: view.size() as u64,
            rows: view.num_records().unwrap_or(0) as u64,
            stats: view.stats(),
        });
        let mut files: Vec<_> = files.try_collect().await?;
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    fn failed(&self, error: DeltaTableError) -> Error {
        Error::Log { table: self.folder.to_string(), source: Box::new(error) }
    }
}

fn actions(commit: &Commit, txn: Txn<'_>, metadata: Option<Metadata>) -> DeltaResult<Vec<Action>> {
    let mut actions = Vec::new();
    if let Some(schema) = &commit.schema {
        let schema = schema.to_delta()?;
        if metadata.is_none() {
            let protocol = serde_json::json!({"minReaderVersion": 1, "minWriterVersion": 2});
            actions.push(Action::Protocol(serde_json::from_value(protocol)?));
        }
        let properties = txn.append_only.then_some(("delta.appendOnly", "true"));
        actions.push(Action::Metadata(match metadata {
            Some(metadata) => metadata.with_schema(&schema)?,
            None => new_metadata(&schema, [""; 0], properties)?,
        }));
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
