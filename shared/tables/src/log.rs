//! A table's Delta log: its files, its snapshots, and whether it is whole.

use std::sync::Arc;

use deltalake::logstore::{LogStoreRef, default_logstore};
use deltalake::{DeltaResult, DeltaTable, DeltaTableError};
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::damage::{self, Scrutiny};
use crate::listing::{CHECKPOINT, COMMIT};
use crate::log_store::{LogFiles, is_whole_commit};
use crate::{DataFile, DeltaSchema, Error, LOG_FOLDER, LogListing, Result};

/// A reader fetches every commit after the last checkpoint, so they are kept few.
pub(crate) const CHECKPOINT_EVERY: u64 = 10;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub version: u64,
    pub schema: DeltaSchema,
    pub files: Vec<DataFile>,
}

#[derive(Clone)]
pub struct Table {
    pub(crate) store: Arc<dyn ObjectStore>,
    pub(crate) folder: Path,
    pub(crate) log: LogStoreRef,
}

impl Table {
    pub fn new(store: &Arc<dyn ObjectStore>, folder: Path) -> Self {
        // The store is handed over, so the URL only has to carry the path.
        let mut url = url::Url::parse("memory:///").expect("a valid constant");
        url.set_path(&format!("{folder}/"));
        let lake: Arc<dyn ObjectStore> = Arc::new(LogFiles::new(store.clone()));
        let inside = Arc::new(PrefixStore::new(lake.clone(), folder.clone()));
        let log = default_logstore(inside, lake, &url, &Default::default());
        Self { store: store.clone(), folder, log }
    }

    pub async fn snapshot(&self, version: u64) -> Result<Snapshot> {
        let read = async {
            let table = self.load(Some(version)).await?;
            // Comments would tell apart two schemas that hold the same rows.
            let schema =
                DeltaSchema::from_delta(&table.snapshot()?.schema())?.with_comments(|_| None);
            Ok(Snapshot { version, schema, files: self.files(&table).await? })
        };
        match read.await {
            Ok(snapshot) => Ok(snapshot),
            Err(error) => {
                self.check_log(version, Scrutiny::Contents).await?;
                Err(self.failed(error))
            }
        }
    }

    pub async fn checkpoint(&self, version: u64) -> Result<()> {
        let write = async {
            deltalake::checkpoints::create_checkpoint(&self.load(Some(version)).await?, None).await
        };
        write.await.map_err(|error| self.failed(error))
    }

    /// An [`Error::Damaged`] unless the log has every file that a reader of `version` needs.
    pub async fn check_log(&self, version: u64, scrutiny: Scrutiny) -> Result<()> {
        match self.check_log_once(version, scrutiny).await {
            // A listing beside a cleanup can show a gap without the new checkpoint that covers it.
            Err(Error::Damaged { .. }) => self.check_log_once(version, scrutiny).await,
            other => other,
        }
    }

    async fn check_log_once(&self, version: u64, scrutiny: Scrutiny) -> Result<()> {
        let usual_checkpoint = version - version % CHECKPOINT_EVERY;
        let mut log = self.list_log(usual_checkpoint).await?;
        if usual_checkpoint > 0 && log.checkpoint_for(version).is_none() {
            log = self.list_log(0).await?;
        }
        let checkpoint = log.checkpoint_for(version);
        let first_commit = checkpoint.map_or(0, |at| version.min(at + 1));
        let commits = (first_commit..=version).map(|at| self.log_file(at, COMMIT));
        for key in commits.chain(checkpoint.map(|at| self.log_file(at, CHECKPOINT))) {
            let size = log.find(&key).ok_or_else(|| Error::missing(&key))?.size;
            let is_whole = match scrutiny {
                _ if size == 0 => false,
                Scrutiny::Listing => true,
                Scrutiny::Contents if key.extension() == Some(COMMIT) => {
                    match self.store.get(&key).await {
                        Err(object_store::Error::NotFound { .. }) => false,
                        object => is_whole_commit(&object?.bytes().await?),
                    }
                }
                Scrutiny::Contents => {
                    damage::ends_as_written(self.store.as_ref(), &key, size).await?
                }
            };
            if !is_whole {
                return Err(Error::unreadable(&key));
            }
        }
        Ok(())
    }

    /// The log's files of the versions from `first` on.
    pub async fn list_log(&self, first: u64) -> Result<LogListing> {
        let offset = self.log_folder().join(format!("{first:020}"));
        let mut objects = self.store.list_with_offset(Some(&self.log_folder()), &offset);
        let mut log = LogListing::default();
        while let Some(object) = objects.try_next().await? {
            log.add(object);
        }
        Ok(log)
    }

    pub fn log_folder(&self) -> Path {
        self.folder.clone().join(LOG_FOLDER)
    }

    pub(crate) fn log_file(&self, version: u64, kind: &str) -> Path {
        self.log_folder().join(format!("{version:020}.{kind}"))
    }

    pub(crate) async fn load(&self, version: Option<u64>) -> DeltaResult<DeltaTable> {
        let mut table = DeltaTable::new(self.log.clone());
        match version {
            Some(version) => table.load_version(version).await?,
            None => table.load().await?,
        }
        Ok(table)
    }

    pub(crate) async fn files(&self, table: &DeltaTable) -> DeltaResult<Vec<DataFile>> {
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

    pub(crate) fn failed(&self, error: DeltaTableError) -> Error {
        Error::Log { table: self.folder.to_string(), source: Box::new(error) }
    }
}
