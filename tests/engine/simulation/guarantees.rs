//! What must hold of the lake once a schedule has settled.

use std::collections::{BTreeSet, HashSet};

use ticklake_core::Stage;
use ticklake_core::control::status::Status;
use ticklake_core::store::offboarding;

use super::Simulation;
use crate::support::World;
use crate::support::logbook::Possibility;
use crate::support::model::{Absence, PERSONAL_TABLES, Sample, planted, protects};
use crate::support::oracle::{self, Violation};
use crate::support::traces;

impl Simulation {
    /// The lake must be in one of the states that the ticks and the operator's answers allow.
    /// Returns the variant of the definition that it is in.
    pub async fn check_guarantees(&self) -> Result<usize, Violation> {
        self.check_no_file_was_committed_twice().await?;
        let mut violations = BTreeSet::new();
        for Possibility { samples, variant } in self.logbook.possibilities(&self.samples) {
            let checked = async {
                self.check_ticks(&samples).await?;
                oracle::check_tables(&self.world, &samples, variant).await
            };
            match checked.await {
                Ok(()) => return Ok(variant),
                Err(violation) => violations.insert(violation),
            };
        }
        Err(format!("{} after {}", Vec::from_iter(violations).join("\nor else: "), self.logbook))
    }

    /// Once erasures are complete, no byte of the lake has a protected value or a forgotten name.
    pub(super) async fn check_no_planted_value(&self, variant: usize) -> Result<(), Violation> {
        let forgotten = self.logbook.forgotten().into_iter();
        let mut gone =
            Vec::from_iter(forgotten.map(|(table, id)| planted("name", table, Some(id))));
        for table in PERSONAL_TABLES.into_iter().filter(|_| protects(variant)) {
            gone.extend(["card", "mail"].map(|column| planted(column, table, None)));
        }
        for text in gone {
            let found = traces(self.world.lake(), &text).await;
            if !found.is_empty() {
                return Err(format!("{text} is still in {found:?} after {}", self.logbook));
            }
        }
        Ok(())
    }

    /// The lake is asked only where the operator's answers leave it open.
    pub(super) async fn is_offboarded(&self) -> Result<bool, Violation> {
        let note = offboarding::read(self.world.lake(), &self.world.scope.org).await.unwrap();
        if !self.logbook.offboarded().contains(&note.is_some()) {
            return Err(format!("the org's offboarding is {note:?}"));
        }
        Ok(note.is_some())
    }

    /// Once housekeeping has swept up after the processes that raced with it, the org stays out.
    pub(super) async fn check_nothing_is_left(&self) -> Result<(), Violation> {
        let World { scope, .. } = &self.world;
        offboarding::sweep(self.world.lake(), &scope.org).await.unwrap();
        let sent = self.world.admit(&self.samples[0].tick).await;
        self.world.run(&Stage::ALL).await;
        let mut left = self.world.lake().list(&Default::default()).await.unwrap();
        left.retain(|object| {
            object.location.parts().any(|part| part.as_ref() == scope.org.as_str())
        });
        if sent.is_ok() || !left.is_empty() {
            return Err(format!(
                "after offboarding, a tick got {sent:?} and the lake has {left:?}"
            ));
        }
        Ok(())
    }

    /// Each has ended as it should, and was announced only if it was loaded.
    async fn check_ticks(&self, samples: &[Sample]) -> Result<(), Violation> {
        for sample @ Sample { tick, absence, .. } in samples {
            let status = self.world.status(&tick.id).await;
            let expected = match absence {
                Some(Absence::Incomplete) => Status::Queued,
                _ if sample.is_loaded() => Status::Done,
                _ => Status::Rejected,
            };
            if status.status != expected {
                return Err(format!("{status:?} should be {expected}"));
            }
            let announced =
                [true, false].map(|bronze| self.completions.contains(&(tick.id.clone(), bronze)));
            if announced != [sample.is_loaded(); 2] && *absence != Some(Absence::Undone) {
                return Err(format!("the completion messages of {} are {announced:?}", tick.id));
            }
        }
        Ok(())
    }

    async fn check_no_file_was_committed_twice(&self) -> Result<(), Violation> {
        for table in ["bronze.t", "bronze.k", "bronze.n", "control.processed_files"] {
            // A late worker may leave commits in a retired log, which has no start and so no reader.
            if self.world.snapshot(table).await.is_none() {
                continue;
            }
            let mut added = HashSet::new();
            let mut commits = self.world.commits(table).await;
            // No reader needs a commit that a checkpoint covers, so a zeroed one may stay.
            commits.retain(|commit| !commit.starts_with('\0'));
            for line in commits.iter().flat_map(|commit| commit.lines()) {
                let action: serde_json::Value = serde_json::from_str(line).unwrap();
                if let Some(path) = action["add"]["path"].as_str()
                    && !added.insert(path.to_owned())
                {
                    return Err(format!("{table} committed {path} twice"));
                }
            }
        }
        Ok(())
    }
}
