//! The three queue messages. Readers ignore unknown fields and refuse an unknown major version.

use chrono::{DateTime, NaiveDateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Dt, Mode, Refusal, Scope, TableName, TickId};

pub const SCHEMA_VERSION: &str = "1.0";

/// The fields that every message has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    #[serde(flatten)]
    pub scope: Scope,
    pub tick: TickId,
    #[serde(default)]
    pub project_id: Option<String>,
}

/// A tick's ZIP is in place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BronzeIngest {
    #[serde(flatten)]
    pub subject: Subject,
    pub zip_key: String,
    pub mode: Mode,
    pub dt: Dt,
    #[serde(deserialize_with = "time")]
    pub queued_at: DateTime<Utc>,
}

/// A tick's rows are in bronze.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BronzeCompleted {
    #[serde(flatten)]
    pub subject: Subject,
    pub db_file: String,
    pub mode: Mode,
    pub rows_inserted: u64,
    pub rows_replaced: u64,
    #[serde(deserialize_with = "time")]
    pub emitted_at: DateTime<Utc>,
}

/// Silver reflects a tick.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SilverCompleted {
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(default)]
    pub tables: Vec<TableName>,
    #[serde(deserialize_with = "time")]
    pub emitted_at: DateTime<Utc>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Message {
    BronzeIngest(BronzeIngest),
    BronzeCompleted(BronzeCompleted),
    SilverCompleted(SilverCompleted),
}

impl Message {
    pub fn subject(&self) -> &Subject {
        match self {
            Self::BronzeIngest(message) => &message.subject,
            Self::BronzeCompleted(message) => &message.subject,
            Self::SilverCompleted(message) => &message.subject,
        }
    }

    /// The body to send.
    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Body<'a> {
            schema_version: &'static str,
            #[serde(flatten)]
            message: &'a Message,
        }
        let body = Body { schema_version: SCHEMA_VERSION, message: self };
        serde_json::to_string(&body).expect("messages hold only text and numbers")
    }
}

/// Reads the body of a [`BronzeIngest`], [`BronzeCompleted`] or [`SilverCompleted`].
pub fn parse<T: DeserializeOwned>(body: &str) -> Result<T, Refusal> {
    #[derive(Deserialize)]
    struct Version {
        schema_version: String,
    }
    let malformed =
        |error| Refusal::BadMessage(format!("malformed message: {error}; correct its publisher"));
    let Version { schema_version } = serde_json::from_str(body).map_err(malformed)?;
    if schema_version.split('.').next() != SCHEMA_VERSION.split('.').next() {
        return Err(Refusal::BadMessage(format!(
            "message has schema_version {schema_version:?} and this program reads {SCHEMA_VERSION}: upgrade ticklake"
        )));
    }
    serde_json::from_str(body).map_err(malformed)
}

/// Other publishers often leave out the offset; such a time is UTC.
fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DateTime<Utc>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let zoneless = |_| text.parse().map(|time: NaiveDateTime| time.and_utc());
    text.parse().or_else(zoneless).map_err(serde::de::Error::custom)
}
