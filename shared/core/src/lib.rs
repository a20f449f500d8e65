//! What every part of ticklake agrees on: ids, messages, keys and records, and the rules by which
//! a tick enters the lake. Nothing here reads the environment, Arrow or a Delta table.

pub mod admission;
pub mod archive;
pub mod declared;
pub mod directory;
mod error;
pub mod freshness;
mod ids;
pub mod journal;
pub mod json;
mod lake;
pub mod layout;
pub mod manifest;
pub mod message;
pub mod metastore;
pub mod offboarding;
pub mod outbox;
pub mod pending;
pub mod ports;
pub mod provenance;
mod ranged;
pub mod retry;
pub mod rollout;
mod scratch;
pub mod setbacks;
pub mod status;
pub mod text;
pub mod tick;
pub mod trigger;
pub mod watchdog;

pub use error::{Error, Refusal, Result};
pub use ids::{Dt, Mode, OrgId, PipelineName, Scope, Stage, TableName, TickId};
pub use lake::{FORMAT, Lake, Put};
pub use scratch::Scratch;
