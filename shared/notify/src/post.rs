//! Posts the notices that wait, to each webhook in their order.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::TimeDelta;
use futures::future::join_all;
use ticklake_context::{Context, Result};
use ticklake_core::model::layout;
use ticklake_core::ports::ServiceError;
use ticklake_definition::NamedSecret;

use crate::Notified;
use crate::notice::Notice;

const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// After this, a process that began to post a notice is taken for dead.
const POSTING_TIME: TimeDelta = TimeDelta::seconds(30);
/// Of an org's notices that nobody takes, only so many of the newest are kept.
const MAX_WAITING: usize = 20;

/// `own` is the number of the notice that this process has just created.
pub(crate) async fn all(
    cx: &Context,
    notices: Vec<Notice>,
    own: Option<u64>,
    webhooks: &[NamedSecret],
) -> Result<Notified> {
    let mut done = Notified::default();
    // Those that have not taken an earlier notice, and so get no later one.
    let mut behind = BTreeSet::new();
    let count = notices.len();
    for (at, mut notice) in notices.into_iter().enumerate() {
        let is_recent = |since| (TimeDelta::zero()..POSTING_TIME).contains(&(cx.now() - since));
        if own != Some(notice.number) && notice.posting_since.is_some_and(is_recent) {
            behind.extend(notice.waiting);
            continue;
        }
        let had_any = !notice.waiting.is_empty();
        let is_wanted = |name: &String| webhooks.iter().any(|it| it.to_string() == *name);
        notice.waiting.retain(|name| is_wanted(name) && count - at <= MAX_WAITING);
        let is_due = |name: &String| notice.waiting.contains(name) && !behind.contains(name);
        let due = Vec::from_iter(webhooks.iter().filter(|it| is_due(&it.to_string())));
        if !due.is_empty() && own != Some(notice.number) {
            notice.posting_since = Some(cx.now());
            notice.store(cx).await?;
        }
        let answers = join_all(due.iter().map(|webhook| post(cx, webhook, &notice))).await;
        for (name, answer) in due.iter().map(ToString::to_string).zip(answers) {
            match answer {
                Ok(()) => {
                    notice.waiting.retain(|waiting| *waiting != name);
                    done.posted += 1;
                }
                Err(reason) => {
                    done.reason = Some(format!("{name}: {reason}"));
                    behind.insert(name);
                }
            }
        }
        done.waiting += notice.waiting.len() as u64;
        notice.posting_since = None;
        if notice.waiting.is_empty() && at + 1 < count {
            cx.lake().delete(&layout::notice(&cx.scope, notice.number)).await?;
        } else if had_any {
            notice.store(cx).await?;
        }
    }
    Ok(done)
}

/// No reason has the address, which is a secret.
async fn post(cx: &Context, webhook: &NamedSecret, notice: &Notice) -> Result<(), String> {
    let url = webhook.read(cx.lake()).await.map_err(|error| error.to_string())?;
    let receiver = ticklake_aws::webhook(&url.ok_or("it has no value")?);
    let receiver = receiver.ok_or("its value does not start with https:// or http://")?;
    let body = notice.body(&cx.scope).to_string();
    match tokio::time::timeout(ANSWER_WITHIN, receiver.post(body.into())).await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(ServiceError::Unavailable(reason) | ServiceError::Refused(reason))) => Err(reason),
        Err(_) => Err("the webhook took too long".into()),
    }
}
