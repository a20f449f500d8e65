//! The engine at work on one scope.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::Poll;

use chrono::{DateTime, Utc};
use object_store::ObjectStore;
use object_store::path::Path;
use ticklake_core::model::layout;
use ticklake_core::model::table_id::TableId;
use ticklake_core::ports::Services;
use ticklake_core::store::journal::Done;
use ticklake_core::{Lake, OrgId, Scope, Stage};
use ticklake_definition::{Definition, DefinitionCache};
use ticklake_sql::Session;
use ticklake_tables::{DataFile, Scrutiny, Table};

use crate::error::{Error, Result};
use crate::pool::{self, Pool};
use crate::settings::Settings;

/// Cloning is cheap, and the clones share the pool and the session.
#[derive(Clone)]
pub struct Context {
    pub services: Services,
    pub settings: Arc<Settings>,
    pub scope: Scope,
    pub pool: Pool,
    session: Arc<OnceLock<Session>>,
    /// Shared among scopes, so that work on many orgs reads each version once.
    definitions: Arc<DefinitionCache>,
    /// The first version that was loaded, which is nearly always the only one.
    first_definition: Arc<OnceLock<(u64, Definition)>>,
    /// In a pass, the last entry that it has won of each stage.
    won: Option<Arc<Mutex<BTreeMap<Stage, Done>>>>,
}

impl Context {
    pub fn new(
        services: Services,
        settings: Arc<Settings>,
        definitions: Arc<DefinitionCache>,
        scope: Scope,
    ) -> Self {
        Self {
            pool: Pool::new(settings.threads, services.lake.is_remote()),
            session: Arc::default(),
            first_definition: Arc::default(),
            won: None,
            services,
            settings,
            scope,
            definitions,
        }
    }

    /// For a *pass*: one run of a stage, or of each in turn. It remembers what it has read and written.
    pub fn for_one_pass(mut self) -> Self {
        self.services.lake = self.services.lake.remembering();
        Self { won: Some(Arc::default()), ..self }
    }

    /// The same engine on another org's share of the pipeline.
    pub fn of_org(&self, org: &OrgId) -> Self {
        let scope = Scope { org: org.clone(), pipeline: self.scope.pipeline.clone() };
        Self { scope, first_definition: Arc::default(), won: None, ..self.clone() }
    }

    pub fn note_won(&self, stage: Stage, done: &Done) {
        if let Some(won) = &self.won {
            won.lock().unwrap_or_else(PoisonError::into_inner).insert(stage, done.clone());
        }
    }

    /// The last entry of a stage that this pass has claimed and finished.
    pub fn won(&self, stage: Stage) -> Option<Done> {
        self.won.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner).get(&stage).cloned()
    }

    pub fn lake(&self) -> &Lake {
        &self.services.lake
    }

    pub fn store(&self) -> &dyn ObjectStore {
        self.lake().store().as_ref()
    }

    pub fn now(&self) -> DateTime<Utc> {
        self.services.clock.now()
    }

    /// Where a table's data files and Delta log are.
    pub fn folder(&self, table: &TableId) -> Path {
        layout::table(&self.scope, table)
    }

    /// Where its stage keeps the files that a table's readers do not see, such as its index.
    pub fn state_folder(&self, table: &TableId) -> Path {
        layout::table_state(&self.scope, table)
    }

    pub fn table(&self, table: &TableId) -> Table {
        Table::new(self.lake().store(), self.folder(table))
    }

    /// The data files of one Delta version of a table.
    pub async fn files_at(&self, table: &TableId, version: u64) -> Result<Vec<DataFile>> {
        Ok(self.table(table).snapshot(version).await?.files)
    }

    /// An [`Error::Damaged`] if a reader could not open that version.
    pub async fn check_log(&self, table: &TableId, version: u64) -> Result<()> {
        Ok(self.table(table).check_log(version, self.scrutiny()).await?)
    }

    /// An [`Error::Damaged`] if one of the files is not as it was written.
    pub async fn check_files(&self, folder: &Path, files: &[DataFile]) -> Result<()> {
        Ok(ticklake_tables::check_files(self.store(), folder, files, self.scrutiny()).await?)
    }

    /// The same for a version's log and all of its data files.
    pub async fn check_table(&self, table: &TableId, version: u64) -> Result<()> {
        self.check_log(table, version).await?;
        self.check_files(&self.folder(table), &self.files_at(table, version).await?).await
    }

    fn scrutiny(&self) -> Scrutiny {
        if self.lake().is_remote() { Scrutiny::Listing } else { Scrutiny::Contents }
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

    /// The newest version that was deployed, which the stages may not have taken up yet.
    pub async fn current_definition_version(&self) -> Result<u64> {
        Ok(ticklake_definition::current_version(self.lake(), &self.scope.pipeline).await?)
    }

    /// The same, where it is known to be `known` or a later one.
    pub async fn definition_version_from(&self, known: u64) -> Result<u64> {
        Ok(ticklake_definition::version_from(self.lake(), &self.scope.pipeline, known).await?)
    }

    pub async fn current_definition(&self) -> Result<Definition> {
        self.definition(self.current_definition_version().await?).await
    }

    /// A version of the definition, as this org sees it.
    pub async fn definition(&self, version: u64) -> Result<Definition> {
        if let Some((first_version, definition)) = self.first_definition.get()
            && *first_version == version
        {
            return Ok(definition.clone());
        }
        let loaded = self.definitions.load(self.lake(), &self.scope, version).await?;
        self.first_definition.get_or_init(|| (version, loaded.clone()));
        Ok(loaded)
    }

    /// Whether a version gives this org other files than the pipeline's own.
    pub async fn is_canary(&self, version: u64) -> Result<bool> {
        Ok(self.definitions.is_canary(self.lake(), &self.scope, version).await?)
    }

    /// Fails with [`Error::TooLarge`] in a function that is to leave this much to an ECS task.
    pub fn check_size(&self, input_bytes: u64) -> Result<()> {
        match self.settings.max_input_bytes {
            Some(limit) if input_bytes > limit => Err(Error::TooLarge),
            _ => Ok(()),
        }
    }

    /// Runs one step of the user's SQL. One that runs out of time, or makes a library panic, fails
    /// as a fault in the data does.
    pub async fn bounded<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let mut step = Box::pin(step);
        let guarded = std::future::poll_fn(|waker| {
            pool::guarded(|| Ok(step.as_mut().poll(waker)))
                .unwrap_or_else(|panic| Poll::Ready(Err(panic)))
        });
        let limit = self.settings.step_time;
        tokio::time::timeout(limit, guarded).await.unwrap_or_else(|_| {
            Err(Error::Data(format!(
                "it ran past the limit of {} seconds: look for a recursion without an end or a join without a condition, or raise TICKLAKE_STEP_SECONDS",
                limit.as_secs()
            )))
        })
    }

    /// The reason to record for a table that failed. Where recording would be wrong, because a
    /// retry may help or a larger worker will take over, the error is returned instead.
    pub fn failure_reason(&self, error: Error) -> Result<String> {
        match error {
            Error::Memory(_) if self.settings.max_input_bytes.is_some() => Err(Error::TooLarge),
            Error::Data(_) | Error::Memory(_) | Error::Damaged(_) => Ok(error.to_string()),
            Error::Lake(_) | Error::TooLarge => Err(error),
        }
    }
}
