//! Carries a commit out, so that it lands exactly once however many workers try it.

use std::collections::HashMap;
use std::sync::Arc;

use deltalake::kernel::transaction::{CommitData, TransactionError};
use deltalake::kernel::{Action, Metadata, MetadataExt, Transaction};
use deltalake::logstore::CommitOrBytes;
use deltalake::protocol::DeltaOperation;
use deltalake::{DeltaResult, DeltaTable};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};

use crate::commit::{APPEND_ONLY, actions, operation};
use crate::listing::{CHECKPOINT, COMMIT};
use crate::log::CHECKPOINT_EVERY;
use crate::{Commit, DataFile, Error, Reset, Result, Scrutiny, Table, Txn};

/// Tells readers which checkpoint to start from.
const LAST_CHECKPOINT: &str = "_last_checkpoint";

impl Table {
    /// Commits unless the table already has this transaction, and returns a version that has it.
    /// `None` for a table that is now retired.
    pub async fn commit(&self, commit: &Commit, txn: Txn<'_>) -> Result<Option<u64>> {
        let removes_rows = !commit.compacts && !commit.remove.is_empty();
        let committed = match commit.reset {
            Some(Reset::Retire { through }) => return self.retire(through).await.map(|()| None),
            Some(Reset::Restart { version, .. }) => {
                return self.restart(commit, txn, version).await.map(|()| Some(version));
            }
            None if txn.append_only && removes_rows => self.commit_unlocked(commit, txn).await,
            None => self.commit_after_base(commit, txn).await,
        };
        match committed {
            Ok(version) => Ok(Some(version)),
            Err(_) if self.is_log_damaged(txn.base).await? => {
                // The other tables of the journal's entry must go on. This one's readers fail
                // until a rebuild restarts its log.
                let version = txn.base.map_or(0, |base| base + 1);
                self.write(version, commit, txn, None).await.map_err(|error| self.failed(error))?;
                Ok(Some(version))
            }
            Err(error) => Err(self.failed(error)),
        }
    }

    async fn is_log_damaged(&self, base: Option<u64>) -> Result<bool> {
        let newest = self.list_log(base.unwrap_or(0)).await?.newest();
        let Some(version) = newest.or(base) else { return Ok(false) };
        match self.check_log(version, Scrutiny::Contents).await {
            Err(Error::Damaged { .. }) => Ok(true),
            other => other.map(|()| false),
        }
    }

    /// The usual cost is one request: creating the version after `base` is itself the proof that
    /// nobody has committed since. The log is read only when that fails.
    async fn commit_after_base(&self, commit: &Commit, txn: Txn<'_>) -> DeltaResult<u64> {
        let metadata = match (&commit.schema, txn.base) {
            (Some(_), Some(base)) => match self.load(Some(base)).await {
                Ok(table) => Some(table.snapshot()?.metadata().clone()),
                // Where this commit is a repeat, a cleanup may have removed the version before it.
                Err(_) => return self.commit_after_newest(commit, txn).await,
            },
            _ => None,
        };
        let version = txn.base.map_or(0, |base| base + 1);
        if self.write(version, commit, txn, metadata).await? {
            return Ok(version);
        }
        self.commit_after_newest(commit, txn).await
    }

    async fn commit_after_newest(&self, commit: &Commit, txn: Txn<'_>) -> DeltaResult<u64> {
        loop {
            let table = self.load(None).await?;
            let state = table.snapshot()?;
            if self.has_had(&table, txn).await? {
                return Ok(state.version());
            }
            let version = state.version() + 1;
            let rebased = self.rebase(commit, txn, &table).await?;
            if self.write(version, &rebased, txn, Some(state.metadata().clone())).await? {
                return Ok(version);
            }
        }
    }

    /// Delta's protocol lets no commit remove rows while the table is append-only. So the property
    /// is turned off in a commit before, and on again in one after.
    async fn commit_unlocked(&self, commit: &Commit, txn: Txn<'_>) -> DeltaResult<u64> {
        self.set_append_only(false, txn).await?;
        self.commit_after_newest(commit, txn).await?;
        self.set_append_only(true, txn).await
    }

    async fn set_append_only(&self, on: bool, txn: Txn<'_>) -> DeltaResult<u64> {
        let app_id = format!("{}.append-only-{on}", txn.app_id);
        let txn = Txn { app_id: &app_id, ..txn };
        loop {
            let table = self.load(None).await?;
            let state = table.snapshot()?;
            if self.has_had(&table, txn).await? {
                return Ok(state.version());
            }
            let version = state.version() + 1;
            let metadata =
                state.metadata().clone().add_config_key(APPEND_ONLY.into(), on.to_string())?;
            let properties = HashMap::from([(APPEND_ONLY.into(), on.to_string())]);
            let operation = DeltaOperation::SetTableProperties { properties };
            if self.write_actions(version, vec![Action::Metadata(metadata)], operation, txn).await?
            {
                return Ok(version);
            }
        }
    }

    async fn has_had(&self, table: &DeltaTable, txn: Txn<'_>) -> DeltaResult<bool> {
        let newest = table.snapshot()?.transaction_version(self.log.as_ref(), txn.app_id).await?;
        Ok(newest >= Some(txn.number as i64))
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
        tracing::warn!(table = %self.folder, "another program has committed to this table");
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
            ..Commit::default()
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
        self.write_actions(version, actions(commit, txn, metadata)?, operation(commit), txn).await
    }

    async fn write_actions(
        &self,
        version: u64,
        actions: Vec<Action>,
        operation: DeltaOperation,
        txn: Txn<'_>,
    ) -> DeltaResult<bool> {
        let transaction = Transaction::new(txn.app_id, txn.number as i64);
        let data = CommitData::new(actions, operation, HashMap::new(), vec![transaction]);
        let bytes = CommitOrBytes::LogBytes(data.get_bytes()?);
        match self.log.write_commit_entry(version, bytes, uuid::Uuid::new_v4()).await {
            Err(TransactionError::VersionAlreadyExists(_)) => return Ok(false),
            written => written?,
        }
        if version > 0
            && version.is_multiple_of(CHECKPOINT_EVERY)
            && let Err(error) = self.checkpoint(version).await
        {
            tracing::warn!(%error, "no checkpoint; the commit stands");
        }
        Ok(true)
    }

    /// A reader starts at the newest checkpoint, and needs nothing before it. So the commit is made
    /// as version 0 of a table in memory, and that table's checkpoint is stored as `version`.
    async fn restart(&self, commit: &Commit, txn: Txn<'_>, version: u64) -> Result<()> {
        if self.list_log(version + 1).await?.newest().is_some() {
            return Ok(());
        }
        let memory: Arc<dyn ObjectStore> = Arc::new(InMemory::new());
        let draft = Self::new(&memory, self.folder.clone());
        draft.write(0, commit, txn, None).await.map_err(|error| self.failed(error))?;
        draft.checkpoint(0).await?;
        for kind in [CHECKPOINT, COMMIT] {
            let content = memory.get(&draft.log_file(0, kind)).await?.bytes().await?;
            let key = self.log_file(version, kind);
            match self.store.put_opts(&key, content.into(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => {}
                written => drop(written?),
            }
        }
        // The protocol, the metadata and the transaction are actions too.
        let pointer = serde_json::json!({"version": version, "size": commit.add.len() + 3});
        self.store
            .put(&self.log_folder().join(LAST_CHECKPOINT), pointer.to_string().into())
            .await?;
        let earlier = self.list_log(0).await?.before(version);
        self.delete(earlier.into_iter().map(|object| object.location).collect()).await
    }

    /// See [`Reset::Retire`]. The oldest files go first, so that a reader sees the newest or none.
    pub async fn retire(&self, through: u64) -> Result<()> {
        let log = self.list_log(0).await?;
        let mut keys: Vec<_> =
            log.before(through + 1).into_iter().map(|object| object.location).collect();
        if log.newest() <= Some(through) {
            keys.push(self.log_folder().join(LAST_CHECKPOINT));
        }
        self.delete(keys).await
    }

    async fn delete(&self, keys: Vec<Path>) -> Result<()> {
        let deleted = self.store.delete_stream(futures::stream::iter(keys).map(Ok).boxed());
        let deleted = deleted.map(|result| match result {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            other => other.map(drop),
        });
        Ok(deleted.try_collect().await?)
    }
}
