//! What one version gives every org: the pipeline's files, and other files for a chosen few.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use ticklake_core::OrgId;
use ticklake_core::control::rollout::AffectedOrgs;

use crate::paths::Kind;
use crate::{Bundle, Definition};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Release {
    bundle: Bundle,
    /// No org is in two, and none has the pipeline's own files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    canaries: Vec<Canary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Canary {
    orgs: BTreeSet<OrgId>,
    bundle: Bundle,
}

impl Release {
    pub(crate) fn of(bundle: Bundle) -> Self {
        Self { bundle, canaries: Vec::new() }
    }

    /// The files of an org; `None` is any org that is not singled out.
    pub fn bundle(&self, org: Option<&OrgId>) -> &Bundle {
        let canary = org.and_then(|org| self.canaries.iter().find(|one| one.orgs.contains(org)));
        canary.map_or(&self.bundle, |canary| &canary.bundle)
    }

    /// The orgs that do not have the pipeline's own files.
    pub fn canary_orgs(&self) -> BTreeSet<OrgId> {
        self.canaries.iter().flat_map(|canary| canary.orgs.iter().cloned()).collect()
    }

    /// The orgs whose definition may differ from the one that all others share.
    pub fn singled_out(&self) -> BTreeSet<OrgId> {
        self.canary_orgs().into_iter().chain(self.bundle.orgs()).collect()
    }

    /// False where no `pipeline.yml` of any org so much as has the word. It parses nothing.
    pub fn may_set(&self, key: &str) -> bool {
        let bundles = self.canaries.iter().map(|canary| &canary.bundle).chain([&self.bundle]);
        let mut files = bundles.flat_map(Bundle::files);
        files.any(|(path, text)| Kind::of(path) == Some(Kind::Settings) && text.contains(key))
    }

    pub(crate) fn give(&mut self, org: &OrgId, bundle: &Bundle) {
        self.canaries.retain_mut(|canary| {
            canary.orgs.remove(org);
            !canary.orgs.is_empty()
        });
        if *bundle == self.bundle {
            return;
        }
        match self.canaries.iter_mut().find(|canary| canary.bundle == *bundle) {
            Some(canary) => canary.orgs.extend([org.clone()]),
            None => {
                self.canaries.push(Canary { orgs: [org.clone()].into(), bundle: bundle.clone() })
            }
        }
    }

    /// Takes out all that only `org` was given, and returns whether there was any.
    pub(crate) fn forget(&mut self, org: &OrgId) -> bool {
        let mut had_any = self.canary_orgs().contains(org);
        self.give(org, &self.bundle.clone());
        had_any |= self.bundle.remove_overlay(org);
        for canary in &mut self.canaries {
            had_any |= canary.bundle.remove_overlay(org);
        }
        self.canaries.retain(|canary| canary.bundle != self.bundle);
        had_any
    }

    pub(crate) fn has_files_of(&self, other: &Self) -> bool {
        let orgs = self.canary_orgs();
        self.bundle == other.bundle
            && orgs == other.canary_orgs()
            && orgs.iter().all(|org| self.bundle(Some(org)) == other.bundle(Some(org)))
    }

    /// The orgs for which this and `other` have different contracts, gold tables, mappings or exports.
    pub(crate) fn reach(&self, other: &Self) -> AffectedOrgs {
        let most = self.differs(other, None);
        let mut except = &self.singled_out() | &other.singled_out();
        except.retain(|org| self.differs(other, Some(org)) != most);
        AffectedOrgs { most, except }
    }

    pub(crate) fn differs(&self, other: &Self, org: Option<&OrgId>) -> bool {
        let ours = self.bundle(org);
        let theirs = other.bundle(org);
        if ours.seen_by(org).eq(theirs.seen_by(org)) {
            return false;
        }
        let (Ok(a), Ok(b)) = (ours.definition(org), theirs.definition(org)) else { return true };
        let reference =
            |it: &Definition| it.reference_org.clone().filter(|_| !it.reference.is_empty());
        (reference(&a), a.reference, a.contracts, a.gold, a.mappings, a.duckdb_export)
            != (reference(&b), b.reference, b.contracts, b.gold, b.mappings, b.duckdb_export)
    }
}
