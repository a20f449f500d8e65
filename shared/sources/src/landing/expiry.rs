//! Which landing files may go: only those that are loaded, unchanged, and past their retention.

use std::collections::BTreeSet;
use std::fmt::Display;

use chrono::{DateTime, Utc};
use object_store::ObjectStoreExt;
use ticklake_core::control::status::{Status, StatusReader};
use ticklake_core::{Lake, Scope};
use ticklake_definition::Definition;

use super::file::LandingFile;
use super::folder::Folder;
use super::ledger::Files;
use crate::Result;
use crate::log::Log;

/// The files whose ticks are `done`, and were admitted more than `retention_days` before `now`.
/// A file that several contracts read must have expired for each.
pub async fn expired<E: Display>(
    lake: &Lake,
    scope: &Scope,
    definition: &Definition,
    now: DateTime<Utc>,
    open_bucket: impl Fn(&str) -> Result<Lake, E>,
) -> Result<Vec<LandingFile>> {
    let mut known = Log::<Files>::read(lake, scope).await?.state;
    if known.versions.is_empty() {
        return Ok(Vec::new());
    }
    let reader = StatusReader::read(lake, scope).await?;
    let mut expired = Vec::new();
    let mut needed = BTreeSet::new();
    for contract in definition.contracts.values() {
        let Some(folder) = Folder::of(lake, scope, contract, &open_bucket)? else { continue };
        let days = contract.landing.as_ref().and_then(|landing| landing.retention_days);
        for file in folder.files(lake, contract).await? {
            let has_expired = if let Some(days) = days
                // A file that cannot be compared with its tick stays.
&& let Ok(Some(version)) = known.version_of(lake, scope, &file).await
                && let Some(tick) = reader.tick(&version.tick).await?
            {
                tick.status == Status::Done
                    && now >= tick.queued_at
                    && (now - tick.queued_at).num_days() >= days.into()
            } else {
                false
            };
            if has_expired {
                expired.push(file);
            } else {
                needed.insert(file.path);
            }
        }
    }
    // Inserting also drops a second contract's listing of the same file.
    expired.retain(|file| needed.insert(file.path.clone()));
    Ok(expired)
}

/// Deletes each file that is still as it was listed, and returns how many were.
pub async fn delete(files: &[LandingFile]) -> Result<usize> {
    let mut deleted = 0;
    for file in files {
        if file.is_unchanged().await? {
            file.store.delete(&file.key).await.or_else(|error| file.ignore_absence(error))?;
            deleted += 1;
        }
    }
    Ok(deleted)
}
