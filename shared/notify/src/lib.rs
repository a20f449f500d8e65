//! Tells webhooks when an org gets into trouble, and when it is well again.
//!
//! # Example
//!
//! A tick of `acme` is rejected. Whoever looks next finds the org in trouble, and its newest *notice*
//! saying otherwise. It creates the next notice by put-if-absent, so only one of several does, and
//! posts it. If the receiver is down the notice waits in the lake, and the next to look posts it.

mod notice;
mod post;

use futures::StreamExt;
use serde::Serialize;
use ticklake_context::{Context, Result};
use ticklake_core::{Lake, Scope};

use crate::notice::Notice;

const ORGS_AT_ONCE: usize = 16;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Notified {
    pub posted: u64,
    /// The posts that no receiver has taken yet.
    pub waiting: u64,
    /// Why, for one of them.
    #[serde(skip)]
    pub reason: Option<String>,
}

/// Announces a change in one org's health, and whatever still waits. `version` is of the definition.
pub async fn notify(cx: &Context, version: u64) -> Result<Notified> {
    let webhooks = cx.definition(version).await?.webhooks;
    if webhooks.is_empty() {
        return Ok(Notified::default());
    }
    // Before the health, so that a verdict which is out of date loses the race for its number.
    let mut notices = Notice::read_all(cx).await?;
    let newest = notices.last();
    let was_healthy = newest.is_none_or(|notice| notice.healthy);
    let number = newest.map_or(1, |notice| notice.number + 1);
    let mut own = None;
    if let Some(notice) = Notice::of_change(cx, number, was_healthy, &webhooks).await? {
        if !notice.create(cx).await? {
            return Ok(Notified::default());
        }
        own = Some(number);
        notices.push(notice);
    }
    post::all(cx, notices, own, &webhooks).await
}

/// The same for every org of the lake. One that cannot be dealt with is logged, and counts as waiting.
pub async fn notify_all(lake: &Lake, context: impl Fn(&Scope) -> Context) -> Result<Notified> {
    let mut watched = Vec::new();
    for pipeline in ticklake_definition::pipelines(lake).await? {
        let version = ticklake_definition::current_version(lake, &pipeline).await?;
        if ticklake_definition::release(lake, &pipeline, version).await?.may_set("notify") {
            watched.push((pipeline, version));
        }
    }
    let mut visits = Vec::new();
    for scope in if watched.is_empty() { Vec::new() } else { lake.scopes().await? } {
        if let Some((_, version)) = watched.iter().find(|(it, _)| *it == scope.pipeline) {
            let (cx, version) = (context(&scope), *version);
            visits.push(async move { notify_and_log(&cx, version).await });
        }
    }
    let mut all = Notified::default();
    let mut visits = futures::stream::iter(visits).buffer_unordered(ORGS_AT_ONCE);
    while let Some(one) = visits.next().await {
        all.posted += one.posted;
        all.waiting += one.waiting;
    }
    Ok(all)
}

/// For a process that nobody watches.
pub async fn notify_and_log(cx: &Context, version: u64) -> Notified {
    let notified = Box::pin(notify(cx, version)).await.unwrap_or_else(|error| Notified {
        posted: 0,
        waiting: 1,
        reason: Some(error.to_string()),
    });
    if let Some(reason) = &notified.reason {
        let Scope { org, pipeline } = &cx.scope;
        tracing::warn!(%org, %pipeline, reason, "a notification waits for a later attempt");
    }
    notified
}
