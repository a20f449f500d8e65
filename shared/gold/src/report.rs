//! Sums up how a step's parts were refreshed.

use std::time::Instant;

use chrono::{DateTime, Utc};
use ticklake_state::{RefreshWay, StepRefresh};

pub(crate) const SMALL: &str = "what it reads is small";

pub(crate) struct Report {
    started: Instant,
    maintained_parts: usize,
    /// One for each part that was computed whole.
    reasons: Vec<&'static str>,
    rows_removed: u64,
    rows_added: u64,
}

impl Report {
    pub fn start() -> Self {
        let started = Instant::now();
        Self { started, maintained_parts: 0, reasons: Vec::new(), rows_removed: 0, rows_added: 0 }
    }

    pub fn maintained(&mut self) {
        self.maintained_parts += 1;
    }

    pub fn computed_whole(&mut self, reason: &'static str) {
        self.reasons.push(reason);
    }

    /// Of a result, and not of a hidden part.
    pub fn count(&mut self, removed: u64, added: u64) {
        self.rows_removed += removed;
        self.rows_added += added;
    }

    /// `None` where the step had no rows to compute.
    pub fn finish(mut self, step: Option<&str>, at: DateTime<Utc>) -> Option<StepRefresh> {
        if self.maintained_parts > 0 {
            // Nobody need hear that a few stored totals were read whole.
            self.reasons.retain(|reason| *reason != SMALL);
        }
        if self.maintained_parts == 0 && self.reasons.is_empty() {
            return None;
        }
        let way = RefreshWay::of(self.maintained_parts > 0, !self.reasons.is_empty());
        Some(StepRefresh {
            step: step.map(str::to_owned),
            way,
            reason: self.reasons.first().map(|reason| (*reason).to_owned()),
            rows_removed: self.rows_removed,
            rows_added: self.rows_added,
            milliseconds: self.started.elapsed().as_millis() as u64,
            at,
        })
    }
}
