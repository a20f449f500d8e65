//! What is wrong with an org, in words that hold no row's value.

use serde::Serialize;
use ticklake_context::{Context, Result};
use ticklake_core::Scope;
use ticklake_core::control::status::StatusReader;

use crate::Health;

#[derive(Clone, Debug, Serialize)]
pub struct Trouble {
    pub cause: String,
    /// What mends it, or tells more.
    pub command: String,
}

impl Trouble {
    fn new(scope: &Scope, cause: String, command: &str) -> Self {
        let Scope { org, pipeline } = scope;
        Self { cause, command: format!("ticklake {command} --org {org} --pipeline {pipeline}") }
    }

    /// For an org whose health is not known.
    pub fn unreadable(scope: &Scope, error: &ticklake_context::Error) -> Self {
        Self::new(scope, format!("unreadable: {error}"), "status")
    }
}

impl Health {
    /// The gravest first. A failing table's reason may quote a value, and so is left to `status`.
    pub fn troubles(&self) -> Vec<Trouble> {
        let mut troubles = Vec::new();
        let mut add =
            |cause, command: &str| troubles.push(Trouble::new(&self.scope, cause, command));
        if let Some(tick) = self.rejected_or_failed.last() {
            let cause = format!("rejected or failed: {}", self.rejected_or_failed.len());
            add(cause, &format!("status {tick}"));
        }
        for (database, reason) in &self.failed_extracts {
            add(format!("extract of {database} failed: {reason}"), "extract");
        }
        if let Some(tick) = self.incomplete.keys().next() {
            add(format!("incomplete snapshot: {tick}"), &format!("status {tick}"));
        }
        for (what, names, command) in [
            ("quarantine", listed(&self.quarantining_tables), "status --tables"),
            ("damaged", listed(self.damaged.keys()), "maintain"),
            ("stalled", listed(self.stalls.keys()), "run"),
            ("failing", listed(&self.failing_tables), "status --tables"),
            ("stale", listed(&self.stale_tables), "status --tables"),
        ] {
            if !names.is_empty() {
                add(format!("{what}: {names}"), command);
            }
        }
        troubles
    }

    /// The same, with the reason of the newest tick that did not reach bronze.
    pub async fn explained_troubles(&self, cx: &Context) -> Result<Vec<Trouble>> {
        let mut troubles = self.troubles();
        if let Some(tick) = self.rejected_or_failed.last() {
            let status = StatusReader::read(cx.lake(), &self.scope).await?.tick(tick).await?;
            if let Some(reason) = status.and_then(|status| status.reason) {
                troubles[0].cause += &format!(" (the newest, {tick}: {reason})");
            }
        }
        Ok(troubles)
    }
}

fn listed(names: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(names.into_iter().map(|name| name.to_string())).join(", ")
}
