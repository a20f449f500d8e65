//! Brings the orgs that a deploy has woken up to its version, in this process.

use std::collections::BTreeSet;

use ticklake_core::pending::{self, Marker};
use ticklake_core::rollout::Reach;
use ticklake_core::status::Board;
use ticklake_core::{PipelineName, Scope, Stage};

use crate::{Engine, Error, Outcome, Result};

impl Engine {
    /// The scopes that a version waits for, and those within `reach` that have begun on one.
    pub async fn woken(&self, pipeline: &PipelineName, reach: &Reach) -> Result<BTreeSet<Scope>> {
        let mut markers = pending::list_all(&self.services.lake).await?;
        markers.retain(|one| match one.marker {
            _ if one.scope.pipeline != *pipeline => false,
            Marker::Definition(_) => true,
            Marker::Batch(_) => reach.includes(&one.scope.org),
            _ => false,
        });
        Ok(markers.into_iter().map(|one| one.scope).collect())
    }

    /// Takes the current definition through to gold, and returns why any table is then failing.
    /// Ticks that wait for bronze are left to their own workers, which send their messages.
    pub async fn follow_definition(&self, scope: &Scope) -> Result<Vec<String>> {
        self.adopt_definition(scope).await?;
        for stage in [Stage::Silver, Stage::Gold] {
            if !self.settings.external_silver && self.run(scope, stage).await? == Outcome::TooLarge
            {
                return Err(Error::TooLarge);
            }
        }
        let Board { silver, gold, .. } = Board::read(&self.services.lake, scope).await?;
        let failures = silver.failures.into_values().chain(gold.failures.into_values());
        Ok(failures.map(|failure| failure.reason).collect())
    }
}
