//! Makes a scope's tables again. The request is a batch, so the watchdog sees it through, and each
//! table changes in one commit.

use ticklake_core::Scope;

use crate::bronze::{self, BronzeBody, Reloaded};
use crate::journal::{Commits, Position};
use crate::{Engine, Result};

impl Engine {
    /// Has the next runs of silver and gold start from bronze, under the current definition.
    pub async fn request_rebuild(&self, scope: &Scope) -> Result<()> {
        let cx = &self.context(scope);
        let request = async {
            bronze::adopt_definition(cx).await?;
            loop {
                let position = Position::<BronzeBody>::settle(cx).await?;
                let staging = position.staging(cx);
                let body = position.body().without_ticks();
                if bronze::claim_rebuild(&staging, &position, Commits::new(), body).await? {
                    return Ok(());
                }
            }
        };
        self.unless_offboarded(scope, Box::pin(request)).await
    }

    /// Makes bronze again from the kept ZIPs, and then as [`Self::request_rebuild`].
    pub async fn reload(&self, scope: &Scope) -> Result<Reloaded> {
        self.unless_offboarded(scope, Box::pin(bronze::reload(&self.context(scope)))).await
    }
}
