//! Works out the version that a deploy or a rollback would create. It writes nothing.
//!
//! A rollback is a new version with an earlier one's files. Each version names the one that a
//! rollback returns to, so two in a row go two deploys back, and none undoes another.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use ticklake_core::control::rollout::AffectedOrgs;
use ticklake_core::model::layout;
use ticklake_core::{Error, Lake, OrgId, PipelineName, Refusal, Result};

use crate::{Bundle, Release, current_version};

#[derive(Clone, Debug)]
pub enum Change {
    /// For every org, which ends all canaries; or for these alone.
    Deploy {
        bundle: Bundle,
        orgs: BTreeSet<OrgId>,
    },
    Rollback(Rollback),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollback {
    /// Empty for every org.
    pub orgs: BTreeSet<OrgId>,
    /// By default, one deploy back.
    pub to: Option<u64>,
}

/// A version in the lake.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stored {
    pub deployed_at: DateTime<Utc>,
    #[serde(flatten)]
    pub release: Release,
    /// The orgs that it changed anything for.
    #[serde(default)]
    pub reach: AffectedOrgs,
    /// The request, where it is a rollback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Rollback>,
    /// Where a rollback from here goes, if not to the version before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    undo: Option<u64>,
    /// The version that each org which was rolled back alone has the files of.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    put_back: BTreeMap<OrgId, u64>,
}

impl Stored {
    fn undo(&self, version: u64) -> u64 {
        self.undo.filter(|undo| *undo < version).unwrap_or(version.saturating_sub(1))
    }
}

/// What a change would do to the current version.
#[derive(Debug)]
pub struct Plan {
    pub current: u64,
    /// `None` where the current version is damaged. Deploying again is how it is left behind.
    pub(crate) before: Option<Stored>,
    pub(crate) after: Stored,
}

impl Plan {
    pub fn before(&self) -> Option<&Release> {
        self.before.as_ref().map(|stored| &stored.release)
    }

    pub fn after(&self) -> &Release {
        &self.after.release
    }

    pub fn reach(&self) -> &AffectedOrgs {
        &self.after.reach
    }

    /// The orgs that would lose a definition which they were given alone.
    pub fn ended_canaries(&self) -> BTreeSet<OrgId> {
        let mut orgs = self.before().map(Release::canary_orgs).unwrap_or_default();
        orgs.retain(|org| self.reach().includes(org) && !self.after().canary_orgs().contains(org));
        orgs
    }

    /// Stores the version and marks no org, for a preview in a copy of the lake.
    pub async fn store_in(&self, copy: &Lake, pipeline: &PipelineName) -> Result<()> {
        copy.put(&layout::definition(pipeline, self.current + 1), &self.after).await
    }

    /// Whether any org would have other files, if only by a comment.
    pub fn changes_files(&self) -> bool {
        self.current == 0 || self.before().is_none_or(|before| !before.has_files_of(self.after()))
    }
}

/// A bundle that is invalid for any org is refused; its SQL is not looked at.
pub async fn plan(lake: &Lake, pipeline: &PipelineName, change: &Change) -> Result<Plan> {
    Versions { lake, pipeline }.plan(current_version(lake, pipeline).await?, change).await
}

pub(crate) struct Versions<'a> {
    pub lake: &'a Lake,
    pub pipeline: &'a PipelineName,
}

impl Versions<'_> {
    /// Version 0 has no files.
    pub async fn read(&self, version: u64) -> Result<Stored> {
        match version {
            0 => Ok(Stored::default()),
            _ => self.lake.require(&layout::definition(self.pipeline, version)).await,
        }
    }

    pub async fn unless_damaged(&self, version: u64) -> Result<Option<Stored>> {
        match self.read(version).await {
            Err(Error::Damaged { .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn plan(&self, current: u64, change: &Change) -> Result<Plan> {
        let (Change::Deploy { orgs, .. } | Change::Rollback(Rollback { orgs, .. })) = change;
        let before = if orgs.is_empty() {
            self.unless_damaged(current).await?
        } else {
            Some(self.read(current).await?)
        };
        let now = before.clone().unwrap_or_default();
        let mut after = match change {
            Change::Deploy { bundle, orgs } => deployed(now, bundle, orgs)?,
            Change::Rollback(Rollback { to: Some(to), .. }) if !(1..=current).contains(to) => {
                let pipeline = self.pipeline;
                return Err(refused(format!(
                    "pipeline {pipeline} has no version {to}: its newest is {current}"
                )));
            }
            Change::Rollback(back) if orgs.is_empty() => self.all_back(current, now, back).await?,
            Change::Rollback(back) => self.some_back(current, now, back).await?,
        };
        after.reach =
            before.as_ref().map_or(AffectedOrgs::ALL, |old| old.release.reach(&after.release));
        after.rollback = match change {
            Change::Deploy { .. } => None,
            Change::Rollback(back) => Some(back.clone()),
        };
        Ok(Plan { current, before, after })
    }

    async fn all_back(&self, current: u64, now: Stored, back: &Rollback) -> Result<Stored> {
        let mut version = back.to.unwrap_or(now.undo(current));
        while version > 0 {
            let mut found = self.read(version).await?;
            let undo = found.undo(version);
            found.undo = Some(undo);
            if back.to.is_some() {
                return Ok(found);
            }
            if found.release.bundle(None) != now.release.bundle(None) {
                // Only canaries came before, so the other orgs would be left with no definition.
                if *found.release.bundle(None) == Bundle::default() {
                    break;
                }
                self.end_trials(&mut found, version, &now.release).await?;
            }
            // An org that has gone further back by itself is not brought forward.
            for (org, own) in now.put_back.iter().filter(|(_, own)| **own < version) {
                found.release.give(org, now.release.bundle(Some(org)));
                found.put_back.insert(org.clone(), *own);
            }
            if !found.release.has_files_of(&now.release) {
                return Ok(found);
            }
            version = undo;
        }
        Err(nothing_earlier(&format!("pipeline {}", self.pipeline)))
    }

    /// Orgs that tried the `undone` files as canaries go back to what they had before any trial.
    async fn end_trials(&self, found: &mut Stored, version: u64, undone: &Release) -> Result<()> {
        for org in &found.release.canary_orgs() - &undone.canary_orgs() {
            if found.release.differs(undone, Some(&org)) {
                continue;
            }
            let mut own = version;
            let mut earlier = found.clone();
            while earlier.release.canary_orgs().contains(&org)
                && !earlier.put_back.contains_key(&org)
            {
                own = earlier.undo(own);
                earlier = self.read(own).await?;
            }
            found.release.give(&org, earlier.release.bundle(Some(&org)));
            let own = earlier.put_back.get(&org).copied().unwrap_or(own);
            found.put_back.insert(org, own);
        }
        Ok(())
    }

    /// Each org goes back to the last definition that was another for it.
    async fn some_back(&self, current: u64, now: Stored, back: &Rollback) -> Result<Stored> {
        let mut after = Stored { undo: Some(now.undo(current)), ..now.clone() };
        for org in &back.orgs {
            let own = now.put_back.get(org).copied();
            let mut version = back.to.or(own).unwrap_or(now.undo(current));
            let found = loop {
                if version == 0 {
                    return Err(nothing_earlier(&format!("org {org}")));
                }
                let found = self.read(version).await?;
                if back.to.is_some() || found.release.differs(&now.release, Some(org)) {
                    break found;
                }
                let own = found.put_back.get(org).copied().filter(|own| *own < version);
                version = own.unwrap_or(found.undo(version));
            };
            after.release.give(org, found.release.bundle(Some(org)));
            after.put_back.insert(org.clone(), found.put_back.get(org).copied().unwrap_or(version));
        }
        Ok(after)
    }
}

fn nothing_earlier(who: &str) -> Error {
    refused(format!(
        "{who} has no earlier definition to go back to: check --lake and --pipeline, or deploy a corrected one"
    ))
}

fn deployed(now: Stored, bundle: &Bundle, orgs: &BTreeSet<OrgId>) -> Result<Stored> {
    bundle.variants().map_err(|problems| refused(problems.to_string()))?;
    if orgs.is_empty() {
        return Ok(Stored { release: Release::of(bundle.clone()), ..Stored::default() });
    }
    let mut after = Stored { undo: None, ..now };
    for org in orgs {
        after.release.give(org, bundle);
        after.put_back.remove(org);
    }
    Ok(after)
}

pub(crate) fn refused(reason: String) -> Error {
    Refusal::BadMessage(reason).into()
}
