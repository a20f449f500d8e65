//! The secret under which a scope's erased keys are hashed. It is stored sealed under the lake's.

use serde::{Deserialize, Serialize};
use ticklake_context::{Context, Result};
use ticklake_core::model::layout;
use ticklake_core::store::secret::{LakeSecret, random_text};
use ticklake_core::{Error, Put};

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Sealed {
        sealed: String,
    },
    /// As the first release stored it.
    Plain {
        secret: String,
    },
}

pub(super) async fn read(cx: &Context) -> Result<String> {
    open(cx, cx.lake().get(&layout::erasure_secret(&cx.scope)).await?).await
}

/// Only for a scope that has no erasure yet.
pub(super) async fn read_or_make(cx: &Context) -> Result<String> {
    let secret = random_text();
    let own = Stored::Sealed { sealed: LakeSecret::read_or_make(cx.lake()).await?.seal(&secret) };
    match cx.lake().create(&layout::erasure_secret(&cx.scope), &own).await? {
        Put::Created => Ok(secret),
        Put::Existing(first) => open(cx, Some(first)).await,
    }
}

/// Seals one that the first release has left in the open.
pub async fn seal_secret(cx: &Context) -> Result<()> {
    let key = layout::erasure_secret(&cx.scope);
    if let Some(Stored::Plain { secret }) = cx.lake().get(&key).await? {
        let sealed = LakeSecret::read_or_make(cx.lake()).await?.seal(&secret);
        cx.lake().put(&key, &Stored::Sealed { sealed }).await?;
    }
    Ok(())
}

async fn open(cx: &Context, stored: Option<Stored>) -> Result<String> {
    let secret = match stored {
        Some(Stored::Sealed { sealed }) => LakeSecret::require(cx.lake()).await?.unseal(&sealed),
        Some(Stored::Plain { secret }) => Some(secret),
        None => None,
    };
    let key = || cx.lake().full_key(&layout::erasure_secret(&cx.scope));
    Ok(secret.ok_or_else(|| Error::SecretLost(key()))?)
}
