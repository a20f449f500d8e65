//! Errors, grouped by what the caller does next.

use crate::PipelineName;
use crate::{OrgId, TickId};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Input that will never be accepted as it is. The text names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("invalid {kind} {value:?}: use {rule}")]
    BadId { kind: &'static str, value: String, rule: &'static str },
    #[error("{0}")]
    BadArchive(String),
    #[error("{0}")]
    BadMessage(String),
    #[error(
        "_manifest.json says org_id {stated:?}, but the tick was sent as org {sender:?}: send it as its own org"
    )]
    OtherOrg { stated: String, sender: String },
    #[error("tick {0} is dated more than a day ahead: correct the sender's clock and use a new id")]
    FromTheFuture(TickId),
    #[error(
        "the ZIP has {bytes} bytes and the limit is {limit}: split it into a tick followed by deltas"
    )]
    TooLarge { bytes: u64, limit: u64 },
    #[error("tick id {0} is taken by other content: keep this ZIP and send it under a new id")]
    IdTaken(TickId),
    #[error(
        "tick {tick} was rejected ({reason}): send the corrected data under a new id, or use `ticklake retry`"
    )]
    AlreadyRejected { tick: TickId, reason: String },
    #[error(
        "org {0} was offboarded, so its ticks are not taken: stop its agent, or run `ticklake erase --org {0} --readmit`"
    )]
    Offboarded(OrgId),
    #[error(
        "pipeline {0} has no definition, and others in this lake have one: correct its spelling, or run `ticklake deploy DIR --pipeline {0}` first"
    )]
    UnknownPipeline(PipelineName),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the lake's storage failed, and a retry may help: {0}")]
    Store(#[from] object_store::Error),
    #[error("a local file operation failed; check the free disk space and retry: {0}")]
    Io(#[from] std::io::Error),
    #[error("{service} failed, and a retry may help: {reason}")]
    Service { service: &'static str, reason: String },
    #[error("there is no room for another task now: {0}")]
    NoCapacity(String),
    #[error("{key} is being written by another process: retry after a pause")]
    Contended { key: String },
    #[error("{key} has format {found}, newer than this program reads: upgrade ticklake")]
    NewerFormat { key: String, found: u32 },
    #[error(
        "{key} is damaged or missing ({reason}): restore it from a backup or an earlier object version"
    )]
    Damaged { key: String, reason: String },
    #[error(
        "the storage ignores conditional writes (If-None-Match), so rows could be lost or doubled: use Amazon S3 or a store that honours them"
    )]
    NoConditionalWrites,
    #[error(
        "the lake's secret is missing, or is not the one that it had: restore {0} from a backup. With a new one, hashes would no longer join and erased keys would come back"
    )]
    SecretLost(String),
}

impl Error {
    pub fn retry_helps(&self) -> bool {
        match self {
            Self::Store(_)
            | Self::Io(_)
            | Self::Service { .. }
            | Self::NoCapacity(_)
            | Self::Contended { .. } => true,
            Self::Refused(_)
            | Self::NewerFormat { .. }
            | Self::Damaged { .. }
            | Self::SecretLost(_)
            | Self::NoConditionalWrites => false,
        }
    }

    pub fn damaged(key: impl ToString, reason: impl ToString) -> Self {
        Self::Damaged { key: key.to_string(), reason: reason.to_string() }
    }
}
