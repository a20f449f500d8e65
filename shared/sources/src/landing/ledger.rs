//! The version of each landing file that was last given a tick. Only `land` writes this, so no
//! sender's manifest can make a file count as loaded.

use chrono::{DateTime, Utc};
use std::collections::BTreeMap;
use std::collections::BTreeSet;
use ticklake_core::ticks::admission::Upload;
use ticklake_core::ticks::replay;

use serde::{Deserialize, Serialize};
use ticklake_core::model::layout;
use ticklake_core::model::provenance::Origin;
use ticklake_core::model::tick::TickRecord;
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
    /// The file's path in its tick. The first release did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    entry: Option<String>,
    /// Whether a run has found the file gone, and nowhere else.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    gone: bool,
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
        Self {
            stamp: file.stamp.clone(),
            touched: file.touched,
            tick: tick.clone(),
            loaded: false,
            entry: Some(file.entry.clone()),
            gone: false,
        }
    }

    /// The same version, where and as `file` is now.
    fn at(&self, file: &LandingFile) -> Self {
        Self { stamp: file.stamp.clone(), touched: file.touched, gone: false, ..self.clone() }
    }

    /// Whether its tick has the file's present content; `None` if it has yet to be admitted.
    async fn holds(&self, lake: &Lake, scope: &Scope, file: &LandingFile) -> Result<Option<bool>> {
        let record: Option<TickRecord> = lake.get(&layout::tick_record(scope, &self.tick)).await?;
        let Some(record) = record else { return Ok(None) };
        let entry = self.entry.clone().unwrap_or_else(|| file.entry.clone());
        // Its table may have had another name then.
        for table in file.names.iter().filter_map(|name| table_of(name).parse().ok()) {
            let zip = tempfile::NamedTempFile::new()?;
            let as_it_was = LandingFile { entry: entry.clone(), table, ..file.clone() };
            as_it_was.pack(scope, &self.tick, zip.as_file()).await?;
            let packed = Upload::File(zip.path().to_owned()).inspect(lake).await?;
            if replay::is_replay(lake, scope, &record, &packed).await? {
                return Ok(Some(true));
            }
        }
        Ok(Some(false))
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
        let Some(known) = known.filter(|known| known.stamp.size == file.size) else {
            return Ok(None);
        };
        let has_same_stamp = known.stamp == file.stamp;
        // A chmod or a restore touches a file, and so does a rewrite that keeps its size and time.
        if !has_same_stamp || known.touched != file.touched {
            // A tick that has yet to be built will be built from this content.
            let is_same = known.holds(lake, scope, file).await?.unwrap_or(has_same_stamp);
            if !is_same {
                return Ok(None);
            }
        }
        *known = known.at(file);
        Ok(Some(known.clone()))
    }

    /// The version whose file has only been moved, to become the one that [`Self::version_of`] does
    /// not know. `present` are the ticks of the files that are still there.
    pub async fn moved_to(
        &self,
        lake: &Lake,
        scope: &Scope,
        file: &LandingFile,
        present: &BTreeSet<TickId>,
        expired_by: Option<DateTime<Utc>>,
    ) -> Result<Option<Version>> {
        let tables: Vec<_> = file.names.iter().map(|name| table_of(name)).collect();
        for (name, known) in &self.versions {
            if known.stamp.size != file.size
                || !tables.contains(&table_of(name))
                || present.contains(&known.tick)
            {
                continue;
            }
            // A source may well deliver again what it delivered before. A file counts as moved if
            // it kept its time, or else if the other has only now vanished, and has not expired.
            let has_just_vanished = !known.gone && Some(known.tick.time()) > expired_by;
            if (known.stamp.modified == file.stamp.modified || has_just_vanished)
                && known.holds(lake, scope, file).await? == Some(true)
            {
                return Ok(Some(known.at(file)));
            }
        }
        Ok(None)
    }

    pub fn note_present(&mut self, present: &BTreeSet<TickId>) {
        for version in self.versions.values_mut() {
            version.gone = !present.contains(&version.tick);
        }
    }
}

/// Of a key in [`Files::versions`].
fn table_of(name: &str) -> &str {
    name.split_once(':').map_or(name, |(table, _)| table)
}
