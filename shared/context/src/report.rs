//! What one run of a stage did.

use std::fmt::Debug;

use ticklake_core::TickId;

/// Only what this worker recorded is counted, and not work that a racing worker won.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StageReport {
    /// The ticks that bronze decided on, or that silver took in.
    pub ticks: Vec<TickId>,
    pub rejected: u64,
    /// Ticks in bronze, tables in silver and gold.
    pub failed: u64,
}
