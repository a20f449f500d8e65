//! The HTTP API by which agents deliver ticks, and its client.
//!
//! One router serves the Lambda function and the long-running server. It answers 202 or 409 only
//! for a tick that is durable and certain to be processed, since the agent then deletes its copy.

pub mod aws;
pub mod backlog;
mod budget;
pub mod client;
pub mod credentials;
mod inflow;
mod ingest;
mod problem;
mod receive;
mod request;
mod router;
mod server;
pub mod settings;
mod uploads;
pub mod wire;

pub use router::{Intake, Limits};
pub use uploads::{Presigner, PutRequest};
