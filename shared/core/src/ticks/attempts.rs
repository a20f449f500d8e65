//! Reads how a tick has fared.
//!
//! A tick's arrival is attempt 0, and each `ticklake retry` adds one. Every attempt has a record
//! and, once bronze has decided, an outcome. Only the latest attempt says where the tick stands.

use crate::model::layout;
use crate::model::tick::{Arrival, Loaded, TickOutcome, TickRecord, Verdict};
use crate::{Lake, Result, Scope, TickId};

/// A tick's latest attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LatestAttempt {
    pub record: TickRecord,
    pub outcome: Option<TickOutcome>,
}

impl LatestAttempt {
    /// `None` for a tick that the lake has never seen.
    pub async fn read(lake: &Lake, scope: &Scope, tick: &TickId) -> Result<Option<Self>> {
        let mut latest = None;
        for number in 0.. {
            let record_key = layout::attempt_record(scope, tick, number);
            let outcome_key = layout::attempt_outcome(scope, tick, number);
            let (record, outcome) =
                tokio::try_join!(lake.get(&record_key), lake.get(&outcome_key))?;
            let Some(record) = record else { break };
            let attempt = Self { record, outcome };
            // Only an attempt that ended badly can have been followed by another.
            let may_have_been_retried = attempt.ended_badly();
            latest = Some(attempt);
            if !may_have_been_retried {
                break;
            }
        }
        Ok(latest)
    }

    /// Whether it was refused, rejected or failed before it reached bronze.
    pub fn ended_badly(&self) -> bool {
        !self.is_waiting() && self.loaded().is_none()
    }

    pub fn is_waiting(&self) -> bool {
        self.outcome.is_none() && matches!(self.record.arrival, Arrival::Admitted(_))
    }

    pub fn loaded(&self) -> Option<&Loaded> {
        match &self.outcome.as_ref()?.verdict {
            Verdict::Loaded(loaded) => Some(loaded),
            Verdict::Rejected { .. } | Verdict::Failed { .. } => None,
        }
    }
}

/// Every tick that the scope has seen, in order.
pub async fn all_ticks(lake: &Lake, scope: &Scope) -> Result<Vec<TickId>> {
    let records = lake.list(&layout::tick_records(scope)).await?;
    let mut ticks: Vec<_> =
        records.iter().filter_map(|object| layout::parse_tick_record(&object.location)).collect();
    ticks.sort();
    Ok(ticks)
}
