//! The record of one change in an org's health, and what is said of it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ticklake_context::{Context, Result, concurrently};
use ticklake_core::model::layout;
use ticklake_core::{Put, Scope, Stage};
use ticklake_definition::NamedSecret;
use ticklake_inspect::Trouble;

/// Slack cuts a message at 4,000.
const MAX_CAUSE_CHARS: usize = 600;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Notice {
    pub number: u64,
    pub healthy: bool,
    pub at: DateTime<Utc>,
    pub text: String,
    /// The webhooks that have yet to take it, by what names their addresses.
    pub waiting: Vec<String>,
    /// Since when some process has been posting it.
    pub posting_since: Option<DateTime<Utc>>,
}

impl Notice {
    /// Oldest first. The newest is kept once it is posted, to say what was last told.
    pub async fn read_all(cx: &Context) -> Result<Vec<Self>> {
        let objects = cx.lake().list(&layout::notices(&cx.scope)).await?;
        let reads =
            objects.into_iter().map(|it| async move { Ok(cx.lake().get(&it.location).await?) });
        Ok(concurrently(reads).await?.into_iter().flatten().collect())
    }

    /// `None` where the org is as it was.
    pub async fn of_change(
        cx: &Context,
        number: u64,
        was_healthy: bool,
        webhooks: &[NamedSecret],
    ) -> Result<Option<Self>> {
        let troubles = match ticklake_inspect::health(std::slice::from_ref(cx)).await?.remove(0) {
            // A rejected tick that waits for its retry is no trouble, and may be one again.
            Ok(health) if health.healthy && health.waiting[&Stage::Bronze] > 0 => return Ok(None),
            Ok(health) if health.healthy == was_healthy => return Ok(None),
            Ok(health) => health.explained_troubles(cx).await?,
            Err(error) if error.retry_helps() => return Err(error),
            Err(error) => vec![Trouble::unreadable(&cx.scope, &error)],
        };
        let healthy = troubles.is_empty();
        Ok((healthy != was_healthy).then(|| Self {
            number,
            healthy,
            at: cx.now(),
            text: text(&cx.scope, &troubles),
            waiting: webhooks.iter().map(ToString::to_string).collect(),
            posting_since: Some(cx.now()),
        }))
    }

    /// False where another process has taken its number.
    pub async fn create(&self, cx: &Context) -> Result<bool> {
        let key = layout::notice(&cx.scope, self.number);
        Ok(matches!(cx.lake().create(&key, self).await?, Put::Created))
    }

    pub async fn store(&self, cx: &Context) -> Result<()> {
        Ok(cx.lake().put(&layout::notice(&cx.scope, self.number), self).await?)
    }

    pub fn body(&self, Scope { org, pipeline }: &Scope) -> Value {
        let Self { healthy, at, text, .. } = self;
        json!({"org": org, "pipeline": pipeline, "healthy": healthy, "at": at, "text": text})
    }
}

fn text(Scope { org, pipeline }: &Scope, troubles: &[Trouble]) -> String {
    if troubles.is_empty() {
        return format!("ticklake: org {org} is well again, in pipeline {pipeline}.");
    }
    let mut text = format!("ticklake: org {org} is in trouble, in pipeline {pipeline}.");
    for Trouble { cause, command } in troubles {
        text += &format!("\n• {}\n  Run `{command}`", as_text_in_slack(cause));
    }
    text
}

/// A cause may have a name that a sender chose, such as `<!channel>`.
fn as_text_in_slack(cause: &str) -> String {
    let on_one_line = cause.chars().map(|c| if c.is_control() { ' ' } else { c });
    let short: String = on_one_line.take(MAX_CAUSE_CHARS).collect();
    short.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
