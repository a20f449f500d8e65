//! Tells a tick that is sent again from other content under the same id.
//!
//! A ZIP's directory gives the paths, sizes and CRC-32s of its files at no cost, so those are
//! compared first. Only where they agree are both ZIPs read, to compare each file's SHA-256. A tick
//! that is sent once never pays for that.

use crate::Mode;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use crate::model::layout;
use crate::model::tick::{Arrival, Envelope, TickRecord};
use crate::ticks::admission::Inspected;
use crate::ticks::archive::Archive;
use crate::ticks::ranged;
use crate::{Error, Lake, Result, Scope};

/// What is kept of a ZIP once it has expired.
#[derive(Serialize, Deserialize)]
struct ExpiredZip {
    content_digest: String,
}

impl Envelope {
    /// Whether the directory and the manifest of `archive` are those of this tick.
    pub fn describes(&self, archive: &Archive) -> bool {
        self.has(archive.manifest.mode, &archive.digest(), Some(&archive.tables_digest()))
    }

    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        self.has(other.mode, &other.digest, other.tables_digest.as_ref())
    }

    fn has(&self, mode: Mode, digest: &str, tables_digest: Option<&String>) -> bool {
        let both = self.tables_digest.as_ref().zip(tables_digest);
        self.mode == mode && self.digest == digest && both.is_none_or(|(own, other)| own == other)
    }
}

/// Whether `zip` has the same files, for the same tables and in the same mode, as the known tick.
pub async fn is_replay(
    lake: &Lake,
    scope: &Scope,
    known: &TickRecord,
    zip: &Inspected,
) -> Result<bool> {
    let Arrival::Admitted(envelope) = &known.arrival else { return Ok(false) };
    if !envelope.describes(&zip.archive) {
        return Ok(false);
    }
    match content_digest(lake, scope, known).await? {
        Some(kept) => Ok(Some(kept) == zip.content_digest(lake).await?),
        None => Ok(true),
    }
}

/// The [`Archive::content_digest`] that a tick arrived with. `None` where nothing says it any more:
/// its ZIP was deleted by hand, or expired or lost erased rows under the first release.
pub async fn content_digest(
    lake: &Lake,
    scope: &Scope,
    known: &TickRecord,
) -> Result<Option<String>> {
    let key = known.zip_key(scope);
    if lake.head(&key).await?.is_some() {
        return stored_content_digest(lake, &key).await;
    }
    let expired: Option<ExpiredZip> = lake.get(&layout::expired_zip(scope, &known.tick)).await?;
    Ok(expired.map(|expired| expired.content_digest))
}

/// To be called before the ZIP at `key` is deleted, so that its replay is still told exactly.
pub async fn note_expiry(lake: &Lake, scope: &Scope, key: &Path) -> Result<()> {
    if let Some(tick) = layout::parse_zip(key)
        && let Some(content_digest) = stored_content_digest(lake, key).await?
    {
        lake.put(&layout::expired_zip(scope, &tick), &ExpiredZip { content_digest }).await?;
    }
    Ok(())
}

pub(crate) async fn stored_content_digest(lake: &Lake, key: &Path) -> Result<Option<String>> {
    let Some(object) = lake.head(key).await? else { return Ok(None) };
    match ranged::read_content_digest(lake, &object).await {
        Err(Error::Refused(_)) => Ok(Some("damaged".into())),
        other => other,
    }
}
