//! The version of each landing file that was last given a tick. Only `land` writes this, so no
//! sender's manifest can make a file count as loaded.

use std::collections::BTreeMap;
use std::io::BufReader;

use serde::{Deserialize, Serialize};
use ticklake_core::model::layout;
use ticklake_core::model::provenance::Origin;
use ticklake_core::model::tick::{Arrival, TickRecord};
use ticklake_core::ticks::archive::Archive;
use ticklake_core::{Lake, Scope, TickId};

use super::file::{LandingFile, Stamp};
use crate::Result;
use crate::log::State;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Version {
    stamp: Stamp,
    touched: Option<i64>,
    pub tick: TickId,
    /// Once true, the tick need not be looked up again.
    #[serde(default)]
    pub loaded: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Claim {
    pub files: BTreeMap<String, Version>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Files {
    /// By table and location.
    pub versions: BTreeMap<String, Version>,
    pub newest: Option<TickId>,
}

impl State for Files {
    const ORIGIN: Origin = Origin::Land;
    type Entry = Claim;

    fn apply(&mut self, claim: Claim) {
        let ticks = claim.files.values().map(|version| version.tick.clone());
        self.newest = ticks.chain(self.newest.take()).max();
        self.versions.extend(claim.files);
    }
}

impl Version {
    pub fn of(file: &LandingFile, tick: &TickId) -> Self {
        Self { stamp: file.stamp.clone(), touched: file.touched, tick: tick.clone(), loaded: false }
    }
}

impl Files {
    /// The entries that are missing for a file's version to stand under each name of its table, as it
    /// must for a rename to be undone, or its `previous_names` dropped.
    pub fn missing(&self, file: &LandingFile, version: &Version) -> Vec<(String, Version)> {
        let lacks = |name: &&String| {
            self.versions.get(*name).is_none_or(|known| known.tick != version.tick)
        };
        file.names.iter().filter(lacks).map(|name| (name.clone(), version.clone())).collect()
    }

    /// `None` for a file that is new or rewritten. One that cannot be read to tell is refused.
    pub async fn version_of(
        &mut self,
        lake: &Lake,
        scope: &Scope,
        file: &LandingFile,
    ) -> Result<Option<Version>> {
        let known =
            file.names.iter().filter_map(|name| Some((&self.versions.get(name)?.tick, name)));
        let known = known.max().map(|(_, name)| name).and_then(|name| self.versions.get_mut(name));
        let Some(known) = known.filter(|known| known.stamp == file.stamp) else { return Ok(None) };
        // A chmod or a restore touches a file, and so does a rewrite that keeps its size and time.
        if known.touched != file.touched && !holds(lake, scope, &known.tick, file).await? {
            return Ok(None);
        }
        known.touched = file.touched;
        Ok(Some(known.clone()))
    }
}

/// Whether the tick has the file's present content, or has yet to be built from it.
async fn holds(lake: &Lake, scope: &Scope, tick: &TickId, file: &LandingFile) -> Result<bool> {
    let record: Option<TickRecord> = lake.get(&layout::tick_record(scope, tick)).await?;
    let Some(Arrival::Admitted(envelope)) = record.map(|record| record.arrival) else {
        return Ok(true);
    };
    let zip = tempfile::tempfile()?;
    file.pack(scope, tick, &zip).await?;
    Ok(Archive::read(BufReader::new(zip))?.0.digest() == envelope.digest)
}
