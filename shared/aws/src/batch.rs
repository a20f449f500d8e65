//! A batch of SQS messages as Lambda delivers it, and the partial response to it. Each body is
//! parsed on its own, so a malformed one fails alone, and goes on to its dead-letter queue.

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
use ticklake_core::Refusal;
use ticklake_core::control::trigger::{Delivery, Handled};

use crate::Metrics;

#[derive(Debug)]
pub struct Batch<T> {
    pub deliveries: Vec<Delivery<T>>,
    malformed: Vec<String>,
}

impl<T> Batch<T> {
    /// `Err` for a record that no response could name.
    pub fn read(
        event: SqsEvent,
        parse: impl Fn(&str) -> Result<T, Refusal>,
    ) -> Result<Self, Refusal> {
        let mut batch = Self { deliveries: Vec::new(), malformed: Vec::new() };
        for record in event.records {
            let id = record.message_id.filter(|id| !id.is_empty()).ok_or_else(|| {
                Refusal::BadMessage("a record has no messageId: send an SQS event".into())
            })?;
            let count = record.attributes.get("ApproximateReceiveCount");
            let attempt = count.and_then(|count| count.parse().ok()).unwrap_or(1);
            match parse(record.body.as_deref().unwrap_or_default()) {
                Ok(message) => batch.deliveries.push(Delivery { id, attempt, message }),
                Err(error) => {
                    tracing::error!(message_id = id, attempt, %error, "message failed");
                    batch.malformed.push(id);
                }
            }
        }
        Ok(batch)
    }

    /// Counts what was rejected, and names what was malformed or failed.
    pub fn respond(self, handled: Handled, metrics: &Metrics) -> SqsBatchResponse {
        for scope in &handled.rejected {
            metrics.ticks_rejected(scope, 1);
        }
        let mut response = SqsBatchResponse::default();
        for id in self.malformed.into_iter().chain(handled.failed.into_iter().map(|one| one.id)) {
            response.add_failure(id);
        }
        response
    }
}
