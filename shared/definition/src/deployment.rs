//! Definitions in the lake: numbered from 1, immutable, and current once they exist.
//!
//! Creating version n+1 by put-if-absent is the commit, so of two racing deploys one goes again.

use crate::FreshnessLimits;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use chrono::{DateTime, Utc};
use serde::Serialize;
use ticklake_core::control::freshness;
use ticklake_core::control::rollout::{self, AffectedOrgs};
use ticklake_core::model::layout;
use ticklake_core::{Error, Lake, OrgId, PipelineName, Put, Result, Scope};

use crate::change::{Stored, Versions, refused};
use crate::current::Pointer;
use crate::{Bundle, Change, Definition, Release, Rollback, current_version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Deployed {
    pub version: u64,
    /// False where the current version already had these files.
    pub changed: bool,
}

/// The version that stands for a change, whose orgs are marked.
#[must_use]
#[derive(Clone, Debug)]
pub struct Applied {
    pub deployed: Deployed,
    /// Of that version, even where an earlier call created it.
    pub reach: AffectedOrgs,
    pub canary_orgs: BTreeSet<OrgId>,
    is_rollback: bool,
}

impl Applied {
    fn of(stored: &Stored, version: u64, changed: bool) -> Self {
        Self {
            deployed: Deployed { version, changed },
            reach: stored.reach.clone(),
            canary_orgs: stored.release.canary_orgs(),
            is_rollback: stored.rollback.is_some(),
        }
    }

    /// To be called once the user has been told. Until then, asking for the same rollback again
    /// completes this one, and does not go back further.
    pub async fn conclude(&self, lake: &Lake, pipeline: &PipelineName) -> Result<()> {
        if self.is_rollback {
            let receipt = layout::rollback_receipt(pipeline, self.deployed.version);
            lake.put(&receipt, &serde_json::Map::new()).await?;
        }
        Ok(())
    }
}

/// Makes `bundle` current for every org.
pub async fn deploy(
    lake: &Lake,
    pipeline: &PipelineName,
    bundle: &Bundle,
    now: DateTime<Utc>,
) -> Result<Deployed> {
    let change = Change::Deploy { bundle: bundle.clone(), orgs: BTreeSet::new() };
    Ok(apply(lake, pipeline, &change, now).await?.deployed)
}

/// Creates the version that [`crate::plan`] describes, and marks the orgs that it affects.
pub async fn apply(
    lake: &Lake,
    pipeline: &PipelineName,
    change: &Change,
    now: DateTime<Utc>,
) -> Result<Applied> {
    let versions = Versions { lake, pipeline };
    let mut lost = None;
    let applied = loop {
        let current = current_version(lake, pipeline).await?;
        if let Change::Rollback(request) = change
            && let Some(joined) = join(&versions, request, current, lost).await?
        {
            break joined;
        }
        let plan = versions.plan(current, change).await?;
        if let Some(before) = plan.before.as_ref().filter(|_| !plan.changes_files()) {
            break Applied::of(before, current, false);
        }
        let version = current + 1;
        let mut record = plan.after;
        record.deployed_at = now;
        lake.verify().await?;
        if limits_freshness(change) {
            freshness::watch(lake, pipeline).await?;
        }
        rollout::note(lake, pipeline, version, &record.reach).await?;
        // A loser goes round again, and then someone else has made progress.
        match lake.create(&layout::definition(pipeline, version), &record).await? {
            Put::Created => break Applied::of(&record, version, true),
            Put::Existing(_) => lost = Some(version),
        }
    };
    let pointer = Pointer { version: applied.deployed.version };
    lake.put(&layout::definition_pointer(pipeline), &pointer).await?;
    rollout::mark_affected_orgs(lake, Some(pipeline)).await?;
    Ok(applied)
}

/// The version that already is this rollback: one that was cut short, or that won the race for
/// `lost`. A rollback that loses to anything else would now undo what its user has not seen.
async fn join(
    versions: &Versions<'_>,
    request: &Rollback,
    current: u64,
    lost: Option<u64>,
) -> Result<Option<Applied>> {
    let receipt = layout::rollback_receipt(versions.pipeline, current);
    let stored = versions.unless_damaged(current).await?;
    if let Some(same) = stored.filter(|stored| stored.rollback.as_ref() == Some(request))
        && (lost.is_some() || versions.lake.head(&receipt).await?.is_none())
    {
        return Ok(Some(Applied::of(&same, current, false)));
    }
    match lost {
        Some(_) => Err(refused(format!(
            "nothing was rolled back, since another deploy has just made version {current}: run this again if that one is to be undone"
        ))),
        None => Ok(None),
    }
}

fn limits_freshness(change: &Change) -> bool {
    let Change::Deploy { bundle, .. } = change else { return false };
    let variants = bundle.variants().unwrap_or_default();
    let mut contracts = variants.iter().flat_map(|(_, definition)| definition.contracts.values());
    contracts.any(|contract| contract.freshness != FreshnessLimits::default())
}

/// Counts the stored versions, of any pipeline, that have an org's own contracts or mappings. With
/// `remove` they are written again without those, which changes no other org's definition.
pub async fn forget_org(lake: &Lake, org: &OrgId, remove: bool) -> Result<u64> {
    let mut found = 0;
    for pipeline in crate::pipelines(lake).await? {
        let versions = Versions { lake, pipeline: &pipeline };
        for version in 1..=current_version(lake, &pipeline).await? {
            let Some(mut stored) = versions.unless_damaged(version).await? else { continue };
            if !stored.release.forget(org) {
                continue;
            }
            found += 1;
            if remove {
                lake.put(&layout::definition(&pipeline, version), &stored).await?;
            }
        }
    }
    Ok(found)
}

/// The files of a version. Version 0 has none.
pub async fn release(lake: &Lake, pipeline: &PipelineName, version: u64) -> Result<Release> {
    Ok(Versions { lake, pipeline }.read(version).await?.release)
}

/// A version as the scope's org sees it. Version 0 is the empty definition.
pub async fn load(lake: &Lake, scope: &Scope, version: u64) -> Result<Definition> {
    DefinitionCache::default().load(lake, scope, version).await
}

/// Keeps the versions of one lake that were read, so that work on many orgs reads each once, and
/// validates once what they share.
#[derive(Debug, Default)]
pub struct DefinitionCache(Mutex<HashMap<(PipelineName, u64), Arc<CachedVersion>>>);

#[derive(Debug)]
struct CachedVersion {
    release: Release,
    singled_out: BTreeSet<OrgId>,
    shared: std::sync::OnceLock<Result<Definition, crate::Problems>>,
}

impl DefinitionCache {
    /// As [`load`].
    pub async fn load(&self, lake: &Lake, scope: &Scope, version: u64) -> Result<Definition> {
        let cached = self.get(lake, &scope.pipeline, version).await?;
        let read = |org| cached.release.bundle(org).definition(org);
        let definition = match cached.singled_out.get(&scope.org) {
            Some(org) => read(Some(org)),
            None => cached.shared.get_or_init(|| read(None)).clone(),
        };
        definition.map_err(|why| Error::damaged(layout::definition(&scope.pipeline, version), why))
    }

    /// Whether a version gives the scope's org other files than the pipeline's own.
    pub async fn is_canary(&self, lake: &Lake, scope: &Scope, version: u64) -> Result<bool> {
        let cached = self.get(lake, &scope.pipeline, version).await?;
        Ok(cached.release.canary_orgs().contains(&scope.org))
    }

    async fn get(
        &self,
        lake: &Lake,
        pipeline: &PipelineName,
        version: u64,
    ) -> Result<Arc<CachedVersion>> {
        let key = (pipeline.clone(), version);
        let versions = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = versions().get(&key).cloned();
        if let Some(known) = known {
            return Ok(known);
        }
        let release = release(lake, pipeline, version).await?;
        let read = CachedVersion {
            singled_out: release.singled_out(),
            release,
            shared: Default::default(),
        };
        Ok(versions().entry(key).or_insert(Arc::new(read)).clone())
    }
}
