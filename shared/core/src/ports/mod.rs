//! What logic is handed instead of reaching for it: the clock, the queues and the task launcher.

pub mod metastore;

use std::fmt::Debug;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use chrono::{DateTime, SubsecRound, Utc};

use crate::model::message::Message;
use crate::{Lake, Result, Scope, Stage};

pub trait Clock: Debug + Send + Sync {
    fn now(&self) -> DateTime<Utc>;
}

#[derive(Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> DateTime<Utc> {
        Utc::now().trunc_subsecs(6)
    }
}

#[async_trait]
pub trait Queue: Debug + Send + Sync {
    /// Sends each message to the queue of its kind. After an error, any of them may have been sent.
    async fn publish(&self, messages: &[Message]) -> Result<()>;
}

/// A one-shot worker to start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    pub scope: Scope,
    pub stage: Stage,
    /// At most 64 ASCII letters and digits. Launching a token again starts no second task, and the
    /// worker goes by this name, so that its death can be traced to what it was loading.
    pub token: String,
    /// The `db_file` of the bronze-completed message, for a silver task.
    pub bronze_db_key: Option<String>,
}

#[async_trait]
pub trait Launcher: Debug + Send + Sync {
    async fn launch(&self, task: &Task) -> Result<()>;
}

/// Why a collector did not take an event, or a catalogue a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServiceError {
    /// It is down, busy or wrongly set up: any other would fare the same.
    Unavailable(String),
    /// It objects to this one, and would again.
    Refused(String),
}

/// A server that takes JSON: OpenLineage events, or a webhook's notices.
#[async_trait]
pub trait Collector: Debug + Send + Sync {
    /// One attempt, with no time limit of its own.
    async fn post(&self, event: Bytes) -> Result<(), ServiceError>;
}

/// AWS Secrets Manager.
#[async_trait]
pub trait SecretsManager: Debug + Send + Sync {
    /// `None` for a secret that does not exist, or has no value.
    async fn get(&self, id: &str) -> Result<Option<String>>;
    /// Gives a secret its first value. Of two such calls, only the earlier has an effect.
    async fn put_first(&self, id: &str, text: &str) -> Result<()>;
}

/// The lake, queues and clock that admission and the stages work with.
#[derive(Clone, Debug)]
pub struct Services {
    pub lake: Lake,
    pub queue: Arc<dyn Queue>,
    pub clock: Arc<dyn Clock>,
}

/// An in-process queue or launcher: it holds what it is given until that is taken.
#[derive(Debug)]
pub struct Mailbox<T>(Mutex<Vec<T>>);

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Mailbox<T> {
    pub fn add(&self, items: impl IntoIterator<Item = T>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(items);
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[async_trait]
impl Queue for Mailbox<Message> {
    async fn publish(&self, messages: &[Message]) -> Result<()> {
        self.add(messages.iter().cloned());
        Ok(())
    }
}

#[async_trait]
impl Launcher for Mailbox<Task> {
    async fn launch(&self, task: &Task) -> Result<()> {
        self.add([task.clone()]);
        Ok(())
    }
}
