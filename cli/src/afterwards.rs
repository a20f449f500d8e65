//! What follows a command's work on an org, and can fail none of it.

use ticklake_context::Context;
use ticklake_core::control::outbox::Timeouts;
use ticklake_core::store::pending::{self, Marker};
use ticklake_core::{Scope, Stage};
use ticklake_engine::{Engine, rollout};

use crate::failure::Result;
use crate::{events, output};

/// Refreshes the readers of reference data, and tells the collector and the webhooks what is new.
pub async fn follow_up(engine: &Engine, cx: &Context, timeouts: Timeouts) {
    if let Err(error) = Box::pin(refresh_readers(engine, cx)).await {
        output::note(format_args!("note: {error}; the readers of reference data stay marked"));
    }
    events::post(engine, &cx.scope, timeouts).await;
    notify(cx).await;
}

pub async fn notify(cx: &Context) {
    let notified = async { ticklake_notify::notify(cx, version(cx).await?).await };
    let reason = Box::pin(notified).await.map_or_else(|it| Some(it.to_string()), |it| it.reason);
    if let Some(reason) = reason {
        output::note(format_args!(
            "note: a notification was not posted ({reason}); the next `ticklake run` tries again"
        ));
    }
}

/// Bronze has just looked for the newest, if it has run.
async fn version(cx: &Context) -> ticklake_context::Result<u64> {
    match cx.won(Stage::Bronze) {
        Some(done) => Ok(done.progress.definition),
        None => cx.current_definition_version().await,
    }
}

async fn refresh_readers(engine: &Engine, cx: &Context) -> Result<()> {
    if cx.definition(version(cx).await?).await?.reference_org.as_ref() != Some(&cx.scope.org) {
        return Ok(());
    }
    let mut marked = pending::list_all(cx.lake()).await?;
    marked.retain(|it| {
        matches!(it.marker, Marker::Reference(_)) && it.scope.pipeline == cx.scope.pipeline
    });
    marked.dedup_by(|a, b| a.scope == b.scope);
    for scope in marked.iter().map(|listed| &listed.scope) {
        let Scope { org, .. } = scope;
        let reasons = rollout::apply_definition(engine, scope).await;
        for reason in reasons.unwrap_or_else(|error| vec![error.to_string()]) {
            output::note(format_args!("failing for org {org}: {reason}"));
        }
        notify(&engine.context(scope)).await;
    }
    Ok(())
}
