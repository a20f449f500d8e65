//! Sees to it that a deploy reaches the orgs that it affects, even if they send no tick.
//!
//! A deploy notes whom it affects before it creates its version. Whoever then finds both the note
//! and the version marks those orgs and removes the note: the deploy itself, or after its death the
//! next deploy, the watchdog or a server.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use crate::model::layout;
use crate::store::pending::{self, Marker};
use crate::{Error, Lake, OrgId, PipelineName, Result, Scope, Stage};

const MARKS_AT_ONCE: usize = 32;

/// The orgs whose definition a version changes. It holds for orgs that the lake has yet to see.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AffectedOrgs {
    /// Whether it changes for every org that is not an exception.
    pub most: bool,
    pub except: BTreeSet<OrgId>,
}

impl AffectedOrgs {
    pub const ALL: Self = Self { most: true, except: BTreeSet::new() };

    pub fn includes(&self, org: &OrgId) -> bool {
        self.most != self.except.contains(org)
    }
}

/// A version that exists, and whose orgs may not all be marked.
#[derive(Clone, Debug)]
pub struct Rollout {
    key: Path,
    pub pipeline: PipelineName,
    pub version: u64,
    pub reach: AffectedOrgs,
}

impl Rollout {
    pub fn affects(&self, scope: &Scope) -> bool {
        scope.pipeline == self.pipeline && self.reach.includes(&scope.org)
    }
}

/// Each try at a version has a note of its own. A loser's only wakes orgs that have nothing to do.
pub async fn note(
    lake: &Lake,
    pipeline: &PipelineName,
    version: u64,
    reach: &AffectedOrgs,
) -> Result<()> {
    lake.put(&layout::rollout(pipeline, version, uuid::Uuid::new_v4()), reach).await
}

/// Of one pipeline or of all. A note without its version stays, since its deploy may be alive.
pub async fn unfinished(lake: &Lake, pipeline: Option<&PipelineName>) -> Result<Vec<Rollout>> {
    let mut found = Vec::new();
    for object in lake.list(&layout::rollouts(pipeline)).await? {
        let key = object.location;
        let Some((pipeline, version)) = layout::parse_rollout(&key) else { continue };
        if lake.head(&layout::definition(&pipeline, version)).await?.is_none() {
            continue;
        }
        let reach = match lake.get(&key).await {
            Err(Error::Damaged { .. }) => Some(AffectedOrgs::ALL),
            other => other?,
        };
        found.extend(reach.map(|reach| Rollout { key, pipeline, version, reach }));
    }
    Ok(found)
}

/// Marks the orgs of every unfinished rollout. With none, it costs one listing.
pub async fn mark_affected_orgs(lake: &Lake, pipeline: Option<&PipelineName>) -> Result<()> {
    let rollouts = unfinished(lake, pipeline).await?;
    if rollouts.is_empty() {
        return Ok(());
    }
    // Listed once the versions exist, so an org that is missing here starts with the newest.
    let scopes = lake.scopes().await?;
    for rollout in rollouts {
        let marker = Marker::Definition(rollout.version);
        let marks: Vec<_> = (scopes.iter().filter(|scope| rollout.affects(scope)))
            .map(|scope| pending::mark(lake, scope, Stage::Bronze, &marker))
            .collect();
        futures::stream::iter(marks).buffer_unordered(MARKS_AT_ONCE).try_collect::<()>().await?;
        lake.delete(&rollout.key).await?;
    }
    Ok(())
}
