//! A lake in memory, and what a reader of its Delta tables sees.

use object_store::path::Path;
use std::sync::Arc;
use ticklake_bronze::Undone;
use ticklake_inspect::Health;
use ticklake_tables::DataFile;

use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use ticklake_context::{Context, FileSizes, Settings};
use ticklake_core::control::status::{StatusReader, TickStatus};
use ticklake_core::model::layout;
use ticklake_core::model::message::Message;
use ticklake_core::model::table_id::TableId;
use ticklake_core::ports::{Mailbox, Services, SystemClock};
use ticklake_core::ticks::admission::{self, Admitted, Headers, Upload};
use ticklake_core::ticks::retry;
use ticklake_core::{Lake, Scope, Stage};
use ticklake_definition::Bundle;
use ticklake_engine::{Engine, Outcome};
use ticklake_tables::{LogListing, Snapshot, StoredFile, Table};
use ticklake_values::text_at;

use super::Tick;

/// Each row's values joined by `|`, with `-` for null, sorted.
pub type Rows = Vec<String>;

pub fn rows<T: ToString>(rows: impl IntoIterator<Item = T>) -> Rows {
    let mut rows: Rows = rows.into_iter().map(|row| row.to_string()).collect();
    rows.sort();
    rows
}

#[derive(Clone)]
pub struct World {
    pub scope: Scope,
    pub services: Services,
    pub queue: Arc<Mailbox<Message>>,
    pub settings: Settings,
}

impl World {
    pub fn new() -> Self {
        Self::over(Arc::new(InMemory::new()), FileSizes::default())
    }

    pub fn over(store: Arc<dyn ObjectStore>, sizes: FileSizes) -> Self {
        let queue = Arc::new(Mailbox::default());
        let services =
            Services { lake: Lake::new(store), queue: queue.clone(), clock: Arc::new(SystemClock) };
        Self {
            scope: Scope::new("01", "p").unwrap(),
            services,
            queue,
            settings: Settings { sizes, threads: 2, ..Settings::default() },
        }
    }

    pub async fn defined(files: &[(&str, &str)]) -> Self {
        let world = Self::new();
        world.deploy(files).await.unwrap();
        world
    }

    pub fn lake(&self) -> &Lake {
        &self.services.lake
    }

    pub fn engine(&self) -> Engine {
        Engine::new(self.services.clone(), self.settings.clone())
    }

    pub async fn deploy(&self, files: &[(&str, &str)]) -> ticklake_core::Result<u64> {
        let bundle = Bundle::from_files(files.iter().copied());
        bundle.definition(None).unwrap();
        Ok(ticklake_definition::deploy(
            self.lake(),
            &self.scope.pipeline,
            &bundle,
            self.services.clock.now(),
        )
        .await?
        .version)
    }

    pub async fn admit(&self, tick: &Tick) -> ticklake_core::Result<Admitted> {
        let zip = Upload::Bytes(tick.zip()).inspect(self.lake()).await?;
        admission::admit(&self.services, &self.scope, &Headers::default(), zip).await
    }

    pub async fn run(&self, stages: &[Stage]) {
        for stage in stages {
            assert_ne!(self.engine().run(&self.scope, *stage).await.unwrap(), Outcome::TooLarge);
        }
    }

    /// Takes a tick as far as it goes.
    pub async fn load(&self, tick: Tick) -> TickStatus {
        self.admit(&tick).await.unwrap();
        self.run(&Stage::ALL).await;
        self.status(&tick.id).await
    }

    /// Asks for a retry, and takes the tick as far as it goes.
    pub async fn retry(
        &self,
        tick: &ticklake_core::TickId,
        request: retry::Request,
    ) -> ticklake_core::Result<TickStatus> {
        retry::request(&self.services, &self.scope, tick, &request).await?;
        self.run(&Stage::ALL).await;
        Ok(self.status(tick).await)
    }

    pub async fn force(&self, tick: &ticklake_core::TickId) -> TickStatus {
        self.retry(tick, retry::Request { force: true, corrected: None }).await.unwrap()
    }

    /// Undoes a tick, and takes that to gold.
    pub async fn undo(&self, tick: &ticklake_core::TickId) -> Undone {
        let undone = self.engine().undo(&self.scope, tick).await.unwrap();
        self.run(&[Stage::Silver, Stage::Gold]).await;
        undone
    }

    pub async fn health(&self) -> Health {
        let all = ticklake_inspect::health(&[self.engine().context(&self.scope)]).await;
        all.unwrap().remove(0).unwrap()
    }

    pub async fn status(&self, tick: &ticklake_core::TickId) -> TickStatus {
        StatusReader::read(self.lake(), &self.scope)
            .await
            .unwrap()
            .tick(tick)
            .await
            .unwrap()
            .unwrap()
    }

    pub fn folder(&self, table: &str) -> Path {
        layout::table(&self.scope, &TableId::parse(table).unwrap())
    }

    /// The text of each commit in a table's Delta log.
    pub async fn commits(&self, table: &str) -> Vec<String> {
        let mut commits = Vec::new();
        for object in self.lake().list(&self.folder(table).join("_delta_log")).await.unwrap() {
            if object.location.extension() == Some("json") {
                commits.push(
                    String::from_utf8(
                        self.lake().get_bytes(&object.location).await.unwrap().unwrap().into(),
                    )
                    .unwrap(),
                );
            }
        }
        commits
    }

    /// The table's newest version, found from its own log and not from the journal. `None` for a
    /// table that no reader can open.
    pub async fn snapshot(&self, table: &str) -> Option<Snapshot> {
        let mut log = LogListing::default();
        self.lake()
            .list(&self.folder(table).join("_delta_log"))
            .await
            .unwrap()
            .into_iter()
            .for_each(|file| log.add(file));
        match Table::new(self.lake().store(), self.folder(table)).snapshot(log.newest()?).await {
            Err(ticklake_tables::Error::Damaged { .. }) => None,
            other => Some(other.unwrap()),
        }
    }

    pub async fn files(&self, table: &str) -> Vec<String> {
        self.snapshot(table)
            .await
            .into_iter()
            .flat_map(|snapshot| snapshot.files)
            .map(|file| file.path)
            .collect()
    }

    /// `columns` are separated by spaces.
    pub async fn rows(&self, table: &str, columns: &str) -> Rows {
        let rows = self.rows_if_exists(table, columns).await;
        rows.unwrap_or_else(|| panic!("{table} does not exist"))
    }

    /// `None` also for a table that lacks one of the columns.
    pub async fn rows_if_exists(&self, table: &str, columns: &str) -> Option<Rows> {
        let snapshot = self.snapshot(table).await?;
        for name in columns.split(' ') {
            snapshot.schema.0.column_with_name(name)?;
        }
        Some(self.rows_in(&self.folder(table), &snapshot.files, columns).await)
    }

    pub async fn rows_in(&self, folder: &Path, files: &[DataFile], columns: &str) -> Rows {
        let mut found = Vec::new();
        for file in files {
            let file = StoredFile::fetch(self.lake().store(), folder, file).await.unwrap();
            let read = |name| file.column(name, None).unwrap();
            let columns: Vec<_> = columns.split(' ').map(read).collect();
            found
                .extend((0..file.rows()).map(|row| {
                    joined(columns.iter().map(|column| text_at(column.as_ref()?, row)))
                }));
        }
        rows(found)
    }

    pub async fn query(&self, sql: &str) -> ticklake_context::Result<Rows> {
        Self::query_in(&self.engine().context(&self.scope), sql).await
    }

    /// Queries in one context share a session.
    pub async fn query_in(cx: &Context, sql: &str) -> ticklake_context::Result<Rows> {
        Self::read(ticklake_inspect::query(cx, sql).await?).await
    }

    pub async fn query_at(&self, sql: &str, moment: &str) -> ticklake_context::Result<Rows> {
        let cx = self.engine().context(&self.scope);
        Self::read(ticklake_inspect::query_at(&cx, sql, moment).await?).await
    }

    async fn read(answer: ticklake_inspect::Answer) -> ticklake_context::Result<Rows> {
        let batches: Vec<_> = answer.batches.try_collect().await?;
        let row = |batch: &arrow::array::RecordBatch, row| {
            joined(batch.columns().iter().map(|column| text_at(column, row)))
        };
        Ok(rows(
            batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |at| row(batch, at))),
        ))
    }
}

fn joined(values: impl Iterator<Item = Option<String>>) -> String {
    values.map(|value| value.unwrap_or("-".into())).collect::<Vec<_>>().join("|")
}
