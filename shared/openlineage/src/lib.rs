//! OpenLineage events for each journal entry: a START, and a COMPLETE or a FAIL, for each table.
//!
//! The events are a function of the finished entry. So whoever finishes it, however often, writes the
//! same ones, and no run is left open by a worker that died or lost a race. They are only stored here.
//! Posting them is the outbox's work, so that no stage waits for a collector.
//!
//! # Example
//!
//! Silver's entry 8 updated `silver.reservas`. As it finishes that entry, silver calls
//! [`record_events`], and describes its work through [`DescribesRuns`] as one [`Run`]: the input
//! `bronze.reservas`, the outputs `silver.reservas` and `quarantine.reservas`, and how many rows failed
//! each rule. This crate adds the schemas and the column lineage, and writes two lines of JSON to
//! `control/openlineage/<time>-silver-8.jsonl`.

mod columns;
mod event;
mod finished;
mod record;
mod run;

pub use finished::FinishedEntry;
pub use record::{DescribesRuns, record_events, record_failed_request};
pub use run::{Assertion, Change, Input, Output, Run};
