//! Brings the orgs that a deploy has woken up to its version, in this process.

use crate::erase;
use std::collections::BTreeSet;

use ticklake_context::{Error, Result};
use ticklake_core::control::rollout::AffectedOrgs;
use ticklake_core::control::status::StatusReader;
use ticklake_core::store::pending::{self, Marker};
use ticklake_core::{Lake, PipelineName, Scope, Stage};

use crate::engine::{Engine, Outcome};

/// The scopes that a version waits for, and those among `affected` that have begun on one.
pub async fn woken_scopes(
    lake: &Lake,
    pipeline: &PipelineName,
    affected: &AffectedOrgs,
) -> Result<BTreeSet<Scope>> {
    let mut markers = pending::list_all(lake).await?;
    markers.retain(|listed| match listed.marker {
        _ if listed.scope.pipeline != *pipeline => false,
        Marker::Definition(_) | Marker::Reference(_) => true,
        Marker::Batch(_) => affected.includes(&listed.scope.org),
        _ => false,
    });
    Ok(markers.into_iter().map(|listed| listed.scope).collect())
}

/// Takes the current definition through to gold, and returns why any table is then failing.
/// Ticks that wait for bronze are left to their own workers, which send their messages.
pub async fn apply_definition(engine: &Engine, scope: &Scope) -> Result<Vec<String>> {
    engine.adopt_definition(scope).await?;
    ticklake_bronze::pass_on_reference(&engine.context(scope)).await?;
    if !engine.settings.external_silver {
        for stage in [Stage::Silver, Stage::Gold] {
            if engine.run(scope, stage).await? == Outcome::TooLarge {
                return Err(Error::TooLarge);
            }
        }
    }
    // It may drop a column, or by a rename bring to light more rows of a key that was erased.
    let mut blocked = Vec::new();
    if erase::was_searched_again(&engine.context(scope)).await? {
        blocked = engine.complete_erasures(scope).await?.unwrap_or_default().blocked;
    }
    let failures = StatusReader::read(&engine.services.lake, scope).await?.failure_reasons();
    Ok([failures, blocked].concat())
}
