//! Counts for alarms, as log lines in CloudWatch's embedded metric format: no request, no permission.

use std::io::Write;
use std::sync::Arc;

use serde_json::{Value, json};
use ticklake_core::Scope;
use ticklake_core::ports::Mailbox;

use crate::Env;

/// Writes to standard output whatever `LOG_LEVEL` is, so that no setting silences an alarm.
#[derive(Clone, Debug)]
pub struct Metrics {
    deployment: String,
    captured: Option<Arc<Mailbox<Value>>>,
}

impl Metrics {
    pub fn new(env: &Env) -> Self {
        let deployment = env.text("TICKLAKE_DEPLOYMENT").unwrap_or("ticklake").to_owned();
        Self { deployment, captured: None }
    }

    /// Puts the lines in `mailbox` instead.
    pub fn captured_in(self, mailbox: Arc<Mailbox<Value>>) -> Self {
        Self { captured: Some(mailbox), ..self }
    }

    pub fn ticks_rejected(&self, scope: &Scope, count: u64) {
        self.count("TicksRejected", scope, count);
    }

    pub fn ticks_failed(&self, scope: &Scope, count: u64) {
        self.count("TicksFailed", scope, count);
    }

    pub fn table_stale(&self, scope: &Scope) {
        self.count("TablesStale", scope, 1);
    }

    /// The org is a field and no dimension, since CloudWatch bills for each dimension's value.
    fn count(&self, name: &str, scope: &Scope, count: u64) {
        if count == 0 {
            return;
        }
        let line = json!({
            "_aws": {
                "Timestamp": chrono::Utc::now().timestamp_millis(),
                "CloudWatchMetrics": [{
                    "Namespace": "ticklake",
                    "Dimensions": [["Deployment"]],
                    "Metrics": [{"Name": name, "Unit": "Count"}],
                }],
            },
            "Deployment": self.deployment,
            name: count,
            "org": scope.org,
            "pipeline": scope.pipeline,
        });
        match &self.captured {
            Some(mailbox) => mailbox.add([line]),
            None => {
                if let Err(error) = writeln!(std::io::stdout().lock(), "{line}") {
                    tracing::error!(%error, metric = name, count, "cannot write a metric");
                }
            }
        }
    }
}
