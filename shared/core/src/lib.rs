//! What every part of ticklake agrees on, and all the logic that needs no table.
//!
//! Nothing here reads the environment, Arrow or a Delta table. So the small Lambdas, which link
//! this crate and no engine, start quickly.
//!
//! The folders import each other one way, from the last to the first:
//!
//! | Module | Holds |
//! |---|---|
//! | [`model`] | Names, records, messages and the lake's keys. It does no I/O |
//! | [`store`] | The lake's storage, the journals' heads and the markers of unfinished work |
//! | [`ports`] | The clock, queues and services that logic is handed |
//! | [`ticks`] | A tick's ZIP, its admission, and its retries |
//! | [`control`] | What starts and watches the stages: triggers, the watchdog, statuses |
//!
//! # Example
//!
//! An agent of the org `acme` sends the tick `20260508T120000__a1`.
//! [`ticks::admission::admit`] writes three objects, and then publishes one message:
//!
//! ```text
//! acme/default/incoming/20260508T120000__a1.zip              the ZIP
//! acme/default/control/ticks/20260508T120000__a1.json        its record
//! _pending/acme/default/bronze/tick.20260508T120000__a1      its marker: bronze has work
//! ```
//!
//! [`control::trigger::bronze`] gets the message, sees the marker, and launches a worker. If the
//! message is lost, [`control::watchdog::sweep`] finds the marker and launches one.

pub mod control;
pub mod model;
pub mod ports;
pub mod store;
pub mod ticks;

pub use model::FORMAT;
pub use model::error::{Error, Refusal, Result};
pub use model::ids::{Dt, Mode, OrgId, PinName, PipelineName, Scope, Stage, TableName, TickId};
pub use store::lake::{Lake, Put};
pub use store::scratch::Scratch;
