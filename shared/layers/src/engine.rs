//! The engine's entry points and settings.

use std::fmt::Debug;
use std::sync::{Arc, OnceLock};

use object_store::ObjectStore;
use object_store::path::Path;
use serde::Serialize;
use sha2::{Digest, Sha256};
use ticklake_core::layout::{self, TableId};
use ticklake_core::metastore::Metastore;
use ticklake_core::outbox::{self, Delivered, Patience, Waiting};
use ticklake_core::ports::{Collector, Services};
use ticklake_core::{Lake, Refusal, Scope, Stage, offboarding};
use ticklake_definition::{Definition, Shelf};
use ticklake_sql::Session;
use ticklake_tables::Table;

use crate::pool::Pool;
use crate::{DuckDb, Error, Result, bronze, gold, registration, silver};

/// Told how a stage advances, so that a terminal can show it.
pub trait Observer: Debug + Send + Sync {
    /// `rows` more rows are about to be read for `what`.
    fn expect(&self, _what: &str, _rows: u64) {}
    fn advance(&self, _rows: u64) {}
    /// Something was left undone that fails no tick. It is in the log as well.
    fn warn(&self, _text: &str) {}
}

impl Observer for () {}

#[derive(Clone, Debug)]
pub struct Settings {
    /// The name under which this worker's death is traced to its ticks.
    pub worker: String,
    /// What sorts, joins and aggregates may hold before they spill to disk.
    pub memory_bytes: usize,
    /// With more input than this, a stage does nothing and reports [`Outcome::TooLarge`].
    pub max_input_bytes: Option<u64>,
    /// Another program takes over after bronze.
    pub external_silver: bool,
    pub threads: usize,
    pub sizes: Sizes,
    pub observer: Arc<dyn Observer>,
    /// With one, OpenLineage events are marked for [`Engine::post_events`] as well as kept.
    pub collector: Option<Arc<dyn Collector>>,
    /// The OpenLineage namespace of the jobs.
    pub job_namespace: String,
    /// With one, each stage ends by registering its new tables and schemas.
    pub metastore: Option<Arc<dyn Metastore>>,
    /// Writes the export of a pipeline that asks for one. `None` is for a lake in scratch space.
    pub duckdb: Option<DuckDb>,
    /// One of SQL's corrections to leave out, for the test that shows the fault which it mends.
    pub without_correction: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            worker: format!("pid-{}", std::process::id()),
            memory_bytes: 512 << 20,
            max_input_bytes: None,
            external_silver: false,
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            sizes: Sizes::default(),
            observer: Arc::new(()),
            collector: None,
            job_namespace: outbox::JOB_NAMESPACE.into(),
            metastore: None,
            duckdb: Some(DuckDb::new(None)),
            without_correction: None,
        }
    }
}

/// How rows are laid out in files. They change no result, and tests shrink them to reach every path.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The rows of a full data file.
    pub file_rows: usize,
    /// A source row group with fewer rows is encoded afresh rather than copied.
    pub copy_rows: usize,
    /// How many small files of a size are merged at once.
    pub merge_files: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self { file_rows: 128 << 10, copy_rows: 4096, merge_files: 16 }
    }
}

impl Sizes {
    /// What a file may take in memory, decoded, however few its rows.
    pub(crate) const FILE_BYTES: usize = 64 << 20;

    /// Rows that are split over files only beyond this, so that no split leaves a sliver.
    pub(crate) fn max_rows(self) -> usize {
        self.file_rows + self.file_rows / 4
    }

    /// The size at which the last file of a silver table, which most ticks rewrite, is closed.
    pub(crate) fn tail_rows(self) -> usize {
        (self.file_rows / 8).max(1)
    }
}

#[must_use]
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Finished(Report),
    /// See [`Settings::max_input_bytes`].
    TooLarge,
}

/// What this worker recorded; work that a racing worker won is not counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The ticks that bronze decided on, or that silver took in.
    pub ticks: Vec<ticklake_core::TickId>,
    pub rejected: u64,
    /// Ticks in bronze, tables in silver and gold.
    pub failed: u64,
}

#[derive(Clone, Debug)]
pub struct Engine {
    pub(crate) services: Services,
    pub(crate) settings: Arc<Settings>,
    pub(crate) shelf: Arc<Shelf>,
}

impl Engine {
    pub fn new(services: Services, settings: Settings) -> Self {
        Self { services, settings: Arc::new(settings), shelf: Arc::default() }
    }

    /// Does all that is pending for a stage. It may be dropped, or its process killed, at any point.
    pub async fn run(&self, scope: &Scope, stage: Stage) -> Result<Outcome> {
        let cx = self.context(scope);
        let work = async {
            let report = match stage {
                Stage::Bronze => Box::pin(bronze::run(&cx)).await?,
                Stage::Silver => Box::pin(silver::run(&cx)).await?,
                Stage::Gold => Box::pin(gold::run(&cx)).await?,
            };
            registration::follow(&cx, stage).await;
            Ok(report)
        };
        match self.unless_offboarded(scope, work).await {
            Err(Error::Lake(ticklake_core::Error::Refused(Refusal::Offboarded(_)))) => {
                Ok(Outcome::Finished(Report::default()))
            }
            Err(Error::TooLarge) => Ok(Outcome::TooLarge),
            report => report.map(Outcome::Finished),
        }
    }

    /// Brings the current definition into force without loading any tick; silver follows with it.
    pub async fn adopt_definition(&self, scope: &Scope) -> Result<bool> {
        bronze::adopt_definition(&self.context(scope)).await
    }

    /// Posts events to [`Settings::collector`], if there is one. No stage does so by itself,
    /// so that none ever waits for a collector.
    pub async fn post_events(&self, waiting: Waiting<'_>, patience: Patience) -> Delivered {
        let Some(collector) = &self.settings.collector else { return Delivered::default() };
        outbox::deliver(&self.services.lake, collector.as_ref(), waiting, patience).await
    }

    /// Runs work that writes. If its org was offboarded, before or meanwhile, what it wrote goes too.
    pub(crate) async fn unless_offboarded<T>(
        &self,
        scope: &Scope,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.services.lake.verify().await?;
        let result = work.await;
        if offboarding::read(&self.services.lake, &scope.org).await?.is_none() {
            return result;
        }
        // On AWS a worker may delete only its own stage's keys, so trying again would not help.
        if let Err(error) = offboarding::sweep(&self.services.lake, &scope.org).await {
            tracing::warn!(org = %scope.org, %error, "what is left of an offboarded org waits for `maintain`");
        }
        Err(Error::Lake(Refusal::Offboarded(scope.org.clone()).into()))
    }

    pub(crate) fn context(&self, scope: &Scope) -> Context {
        Context {
            services: self.services.clone(),
            settings: self.settings.clone(),
            scope: scope.clone(),
            pool: Arc::new(Pool::new(self.settings.threads, self.services.lake.is_remote())),
            session: Arc::default(),
            definition: Arc::default(),
            shelf: self.shelf.clone(),
        }
    }
}

/// The engine at work on one scope.
#[derive(Clone)]
pub(crate) struct Context {
    pub services: Services,
    pub settings: Arc<Settings>,
    pub scope: Scope,
    pub pool: Arc<Pool>,
    session: Arc<OnceLock<Session>>,
    /// The first version that was loaded, which is nearly always the only one.
    definition: Arc<OnceLock<(u64, Definition)>>,
    shelf: Arc<Shelf>,
}

impl Context {
    pub fn lake(&self) -> &Lake {
        &self.services.lake
    }

    pub fn store(&self) -> &dyn ObjectStore {
        self.lake().store().as_ref()
    }

    pub fn folder(&self, table: &TableId) -> Path {
        layout::table(&self.scope, table)
    }

    pub fn state_folder(&self, table: &TableId) -> Path {
        layout::table_state(&self.scope, table)
    }

    pub fn table(&self, table: &TableId) -> Table {
        Table::new(self.lake().store(), self.folder(table))
    }

    /// Made on first use: a tick whose contracts have no SQL never pays for it.
    pub fn session(&self) -> Result<&Session> {
        if let Some(session) = self.session.get() {
            return Ok(session);
        }
        let session = Session::new(
            self.lake().store().clone(),
            self.settings.memory_bytes,
            self.settings.threads,
            self.settings.without_correction.as_deref(),
        )?;
        Ok(self.session.get_or_init(|| session))
    }

    pub async fn current_definition(&self) -> Result<u64> {
        Ok(ticklake_definition::current_version(self.lake(), &self.scope.pipeline).await?)
    }

    pub async fn definition(&self, version: u64) -> Result<Definition> {
        if let Some((_, known)) = self.definition.get().filter(|(known, _)| *known == version) {
            return Ok(known.clone());
        }
        let loaded = self.shelf.load(self.lake(), &self.scope, version).await?;
        self.definition.get_or_init(|| (version, loaded.clone()));
        Ok(loaded)
    }

    pub fn check_size(&self, input_bytes: u64) -> Result<()> {
        match self.settings.max_input_bytes {
            Some(limit) if input_bytes > limit => Err(Error::TooLarge),
            _ => Ok(()),
        }
    }

    /// The reason to record for a table that failed, or the error where recording would be wrong:
    /// a retry may help, or a larger worker will take over.
    pub fn reason(&self, error: Error) -> Result<String> {
        match error {
            Error::Memory(_) if self.settings.max_input_bytes.is_some() => Err(Error::TooLarge),
            Error::Data(_) | Error::Memory(_) => Ok(error.to_string()),
            Error::Lake(_) | Error::TooLarge => Err(error),
        }
    }
}

/// Changes when `value` does. A different answer from a later release costs a rebuild, no more.
pub(crate) fn fingerprint(value: &impl Serialize) -> String {
    hex::encode(&Sha256::digest(serde_json::to_vec(value).unwrap_or_default())[..16])
}
