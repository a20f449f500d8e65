//! The HTTP API by which agents deliver ticks, and its client.
//!
//! One router serves the Lambda function and the long-running server. It answers 202 or 409 only
//! for a tick that is durable and certain to be processed, since the agent then deletes its copy.
//!
//! # Example
//!
//! An agent sends `POST /v1/ingest` with a ZIP of 30 MB:
//!
//! | Step | Module | What happens |
//! |---|---|---|
//! | 1 | `request`, `credentials` | Its credentials give its org, and its headers its tick |
//! | 2 | `budget`, `receive` | The body goes to the store in parts, in bounded memory |
//! | 3 | `ingest` | `ticklake_core` admits the tick, and the answer is 202 |
//!
//! A refusal at any step is a `problem`, and leaves nothing in the lake.

pub mod aws;
pub mod backlog;
mod budget;
pub mod client;
pub mod credentials;
pub mod http;
mod inflow;
mod ingest;
mod presign;
mod problem;
mod receive;
mod request;
mod router;
mod server;
pub mod settings;
mod shared;
mod uploads;
pub mod wire;

pub use presign::{Presigner, PutRequest};
pub use router::Intake;
pub use shared::Limits;
