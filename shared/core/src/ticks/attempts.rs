//! Reads how a tick has fared.
//!
//! A tick's arrival is attempt 0, and each `ticklake retry` adds one. Every attempt has a record
//! and, once bronze has decided, an outcome. Only the latest attempt says where the tick stands.

use crate::model::layout;
use crate::model::tick::{Arrival, Loaded, TickOutcome, TickRecord, Verdict};
use crate::model::tick::{Envelope, Undo};
use crate::{Lake, Result, Scope, TickId};

/// A tick's latest attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LatestAttempt {
    pub record: TickRecord,
    /// For an attempt that was undone, a rejection.
    pub outcome: Option<TickOutcome>,
    pub undo: Option<Undo>,
}

impl LatestAttempt {
    /// `None` for a tick that the lake has never seen.
    pub async fn read(lake: &Lake, scope: &Scope, tick: &TickId) -> Result<Option<Self>> {
        Self::read_as_of(lake, scope, tick, None).await
    }

    /// The same, for a reader that has bronze's newest batch. No tick of that one has been undone,
    /// since that takes another, so a request is saved.
    pub(crate) async fn read_as_of(
        lake: &Lake,
        scope: &Scope,
        tick: &TickId,
        newest_batch: Option<u64>,
    ) -> Result<Option<Self>> {
        let mut latest = None;
        for number in 0.. {
            let record_key = layout::attempt_record(scope, tick, number);
            let outcome_key = layout::attempt_outcome(scope, tick, number);
            let (record, outcome) =
                tokio::try_join!(lake.get(&record_key), lake.get(&outcome_key))?;
            let Some(record) = record else { break };
            let mut attempt = Self { record, outcome, undo: None };
            let batch = attempt.outcome.as_ref().map(|outcome| outcome.batch);
            if attempt.loaded().is_some()
                && batch != newest_batch
                && let Some(undo) = lake.get(&layout::attempt_undo(scope, tick, number)).await?
            {
                attempt.take_back(undo);
            }
            // Only an attempt that ended badly can have been followed by another.
            let may_have_been_retried = attempt.ended_badly();
            latest = Some(attempt);
            if !may_have_been_retried {
                break;
            }
        }
        Ok(latest)
    }

    fn take_back(&mut self, undo: Undo) {
        let tick = self.record.tick.clone();
        let reason = format!("an operator undid it; `ticklake retry {tick}` brings it back");
        let verdict = Verdict::Rejected { reason };
        self.outcome = Some(TickOutcome { tick, batch: undo.batch, verdict });
        self.undo = Some(undo);
    }

    /// Whether it is not in bronze, and does not wait for it: refused, rejected, failed or undone.
    pub fn ended_badly(&self) -> bool {
        !self.is_waiting() && self.loaded().is_none()
    }

    pub fn is_waiting(&self) -> bool {
        self.outcome.is_none() && matches!(self.record.arrival, Arrival::Admitted(_))
    }

    /// `None` for a ZIP that was refused.
    pub fn envelope(&self) -> Option<&Envelope> {
        match &self.record.arrival {
            Arrival::Admitted(envelope) => Some(envelope),
            Arrival::Refused { .. } => None,
        }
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
