//! What the functions' tests share: a lake in memory, the samples in `events/`, and stand-ins for
//! the queues and ECS that keep what they are given.

#![allow(dead_code, reason = "each function's tests use a part")]

use std::io::{Cursor, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use aws_lambda_events::sqs::SqsBatchResponse;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ticklake_aws::{Env, Metrics};
use ticklake_core::control::status::{Status, StatusReader};
use ticklake_core::model::layout;
use ticklake_core::model::message::Message;
use ticklake_core::ports::{Launcher, Mailbox, Queue, Services, SystemClock, Task};
use ticklake_core::store::pending::{self, Marker};
use ticklake_core::{Error, Lake, Result, Scope, Stage};
use zip::write::SimpleFileOptions;

pub const SNAPSHOT: &str = "20260508T120000__hotel000";
pub const DELTA: &str = "20260508T130000__hotel001";

/// Keeps what it is given even while it fails.
#[derive(Debug, Default)]
pub struct Remote {
    pub tasks: Mailbox<Task>,
    pub messages: Mailbox<Message>,
    down: AtomicBool,
}

impl Remote {
    pub fn set_down(&self, down: bool) {
        self.down.store(down, Ordering::Relaxed);
    }

    fn answer(&self) -> Result<()> {
        if self.down.load(Ordering::Relaxed) {
            return Err(Error::Service { service: "AWS", reason: "unavailable".into() });
        }
        Ok(())
    }
}

#[async_trait]
impl Launcher for Remote {
    async fn launch(&self, task: &Task) -> Result<()> {
        self.tasks.add([task.clone()]);
        self.answer()
    }
}

#[async_trait]
impl Queue for Remote {
    async fn publish(&self, messages: &[Message]) -> Result<()> {
        self.messages.add(messages.iter().cloned());
        self.answer()
    }
}

pub struct World {
    pub services: Services,
    pub remote: Arc<Remote>,
    pub metrics: Metrics,
    pub scope: Scope,
    metric_lines: Arc<Mailbox<Value>>,
}

impl World {
    pub fn new() -> Self {
        Self::with_prefix("")
    }

    pub fn with_prefix(prefix: &str) -> Self {
        let prefix = object_store::path::Path::parse(prefix).unwrap();
        let lake = Lake::with_prefix(Arc::new(InMemory::new()), prefix);
        let remote = Arc::new(Remote::default());
        let metric_lines = Arc::new(Mailbox::default());
        Self {
            services: Services { lake, queue: remote.clone(), clock: Arc::new(SystemClock) },
            remote,
            metrics: Metrics::new(&Env::default()).captured_in(metric_lines.clone()),
            scope: Scope::new("acme", "hotel").unwrap(),
            metric_lines,
        }
    }

    pub async fn upload(&self, tick: &str, bytes: Vec<u8>) {
        let key = layout::incoming(&self.scope, &format!("{tick}.zip"));
        self.services.lake.store().put(&key, bytes.into()).await.unwrap();
    }

    pub async fn mark(&self, stage: Stage, marker: Marker) {
        pending::mark(&self.services.lake, &self.scope, stage, &marker).await.unwrap();
    }

    pub async fn markers(&self, stage: Stage) -> Vec<Marker> {
        let found = pending::list(&self.services.lake, &self.scope, stage).await.unwrap();
        found.into_iter().map(|one| one.marker).collect()
    }

    pub async fn status(&self, tick: &str) -> Option<Status> {
        let reader = StatusReader::read(&self.services.lake, &self.scope).await.unwrap();
        Some(reader.tick(&tick.parse().unwrap()).await.unwrap()?.status)
    }

    /// The sum of a metric since the last call.
    pub fn counted(&self, name: &str) -> u64 {
        self.metric_lines.take().iter().filter_map(|line| line[name].as_u64()).sum()
    }
}

/// A ZIP that admission accepts. It does not open the Parquet file.
pub fn tick_zip(mode: &str, content: &str) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let manifest = format!(r#"{{"mode": "{mode}"}}"#);
    for (name, text) in [("_manifest.json", manifest.as_str()), ("reservas.parquet", content)] {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// `events/<name>.json`.
pub fn sample<T: DeserializeOwned>(name: &str) -> T {
    edited(name, &[])
}

/// A sample in whose text each first string is replaced by the second.
pub fn edited<T: DeserializeOwned>(name: &str, edits: &[(&str, &str)]) -> T {
    let path = format!("{}/../../events/{name}.json", env!("CARGO_MANIFEST_DIR"));
    let mut text = std::fs::read_to_string(path).unwrap();
    for (from, to) in edits {
        assert!(text.contains(from), "{name} has no {from}");
        text = text.replace(from, to);
    }
    serde_json::from_str(&text).unwrap()
}

/// A sample as SQS hands it over for the `attempt`th time.
pub fn redelivered<T: DeserializeOwned>(name: &str, attempt: u32) -> T {
    edited(name, &[(r#"ReceiveCount": "1""#, &format!(r#"ReceiveCount": "{attempt}""#))])
}

pub fn failures(response: SqsBatchResponse) -> Vec<String> {
    response.batch_item_failures.into_iter().map(|failure| failure.item_identifier).collect()
}
