//! What an operator may do beside live ticks, for the fault simulation to mix in.

use chrono::TimeDelta;
use object_store::ObjectStoreExt;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use ticklake_context::Error;
use ticklake_context::Result;
use ticklake_core::model::layout;
use ticklake_core::store::offboarding;
use ticklake_core::store::offboarding::Audit;
use ticklake_core::ticks::admission::Upload;
use ticklake_core::ticks::retry::{self, Request};
use ticklake_core::{Refusal, Stage, TickId};
use ticklake_definition::{Bundle, Change, Rollback};
use ticklake_engine::{EraseRequest, MaintainOptions};
use ticklake_gold::{GoldRequest, GoldResult};

use super::model::{self, Sample};
use super::{Tick, World};

pub const CLEAN_UP: MaintainOptions = MaintainOptions { keep: TimeDelta::zero(), delete: true };

#[derive(Clone, Debug)]
pub enum Command {
    Deploy(usize),
    /// For the simulated org alone, or for another.
    Canary(usize, &'static str),
    Rollback,
    Gold,
    /// With the tick as its corrected ZIP, if `true`.
    Retry(Tick, bool),
    Rebuild,
    RebuildFromZips,
    Maintain,
    Erase(&'static str, i64),
    Anonymise(&'static str, i64),
    Undo(TickId),
    /// A retry with `--force`, of a tick that is held or may have been undone.
    Force(TickId),
    /// Not a command but an accident: one of the tables' files, by its position, is deleted or zeroed.
    Damage(usize, bool),
    Offboard,
}

/// What the operator was told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Refused,
    /// The command met a fault.
    Unknown,
}

impl Command {
    pub fn random(rng: &mut StdRng, samples: &[Sample]) -> Self {
        let damaged: Vec<_> = samples.iter().filter(|sample| sample.damaged).collect();
        let alone: Vec<_> = samples.iter().filter(|sample| !sample.is_split()).collect();
        let tick = alone.choose(rng).map(|sample| sample.tick.id.clone());
        match (rng.random_range(0..100), tick) {
            (0..16, Some(tick)) => return Self::Undo(tick),
            (16..30, Some(tick)) => return Self::Force(tick),
            (30..40, _) => return Self::Damage(rng.random_range(0..1000), rng.random_bool(0.5)),
            (40, _) => return Self::Offboard,
            (41..49, _) => {
                let table = model::PERSONAL_TABLES.choose(rng).unwrap();
                return Self::Anonymise(table, rng.random_range(0..4));
            }
            (49..55, _) => return Self::Deploy(rng.random_range(3..model::VARIANTS)),
            _ => {}
        }
        match (rng.random_range(0..12), damaged.choose(rng)) {
            (0..5, Some(sample)) => Self::Retry(sample.mended().tick, rng.random_bool(0.7)),
            (0 | 1, _) => Self::Deploy(rng.random_range(0..model::VARIANTS)),
            (2, _) => Self::Canary(
                rng.random_range(0..model::VARIANTS),
                ["01", "02"].choose(rng).unwrap(),
            ),
            (7, _) => Self::Rollback,
            (3..6, _) => Self::Maintain,
            (6, _) => Self::Gold,
            (8, _) => Self::Rebuild,
            (9, _) => Self::RebuildFromZips,
            _ => Self::Erase(model::TABLES.choose(rng).unwrap(), rng.random_range(0..4)),
        }
    }

    /// About how many calls it makes.
    pub fn calls(&self) -> usize {
        match self {
            Self::Maintain | Self::Erase(..) | Self::Anonymise(..) => 250,
            Self::RebuildFromZips | Self::Undo(_) => 80,
            Self::Force(_) | Self::Damage(..) | Self::Offboard => 18,
            Self::Retry(..) | Self::Deploy(_) | Self::Canary(..) | Self::Rollback => 18,
            Self::Gold | Self::Rebuild => 40,
        }
    }

    /// The variant of the definition that it gives the simulated org.
    pub fn variant(&self) -> Option<usize> {
        match self {
            Self::Deploy(variant) | Self::Canary(variant, "01") => Some(*variant),
            _ => None,
        }
    }

    /// The operator does not try again if it fails.
    pub async fn run(self, world: &World) -> Answer {
        let may_be_refused = matches!(
            self,
            Self::Retry(..) | Self::Force(_) | Self::Undo(_) | Self::Rollback | Self::Erase("k", _)
        );
        match self.clone().try_run(world).await {
            Ok(()) => Answer::Done,
            Err(error) if error.retry_helps() => Answer::Unknown,
            Err(Error::Lake(ticklake_core::Error::Refused(Refusal::Offboarded(_)))) => {
                Answer::Refused
            }
            Err(_) if may_be_refused => Answer::Refused,
            Err(error) => panic!("{self:?}: {error}"),
        }
    }

    async fn try_run(self, world: &World) -> Result<()> {
        let engine = world.engine();
        let scope = &world.scope;
        match self {
            Self::Deploy(variant) => drop(model::deploy(world, variant).await?),
            Self::Canary(variant, org) => {
                let files = model::definition(variant);
                let bundle =
                    Bundle::from_files(files.iter().map(|(path, text)| (*path, text.as_str())));
                change(world, Change::Deploy { bundle, orgs: [org.parse().unwrap()].into() })
                    .await?;
            }
            Self::Rollback => {
                change(world, Change::Rollback(Rollback { orgs: [].into(), to: None })).await?
            }
            Self::Gold => {
                let result = engine.gold_steps(scope, &GoldRequest::default()).await?;
                if let GoldResult::Error { reason, .. } = result {
                    assert!(reason.contains("rebuild --from zips"), "{reason}");
                }
            }
            Self::Retry(tick, corrects) => {
                let zip = Upload::Bytes(tick.zip()).inspect(world.lake()).await?;
                let request = Request { force: false, corrected: corrects.then_some(zip) };
                retry::request(&world.services, scope, &tick.id, &request).await?;
            }
            Self::Force(tick) => {
                let request = Request { force: true, corrected: None };
                let waiting = retry::request(&world.services, scope, &tick, &request).await?;
                if waiting.is_some_and(|attempt| !attempt.retry.forced) {
                    return Err(Error::Data("it has yet to be judged".into()));
                }
            }
            Self::Undo(tick) => drop(engine.undo(scope, &tick).await?),
            Self::Damage(position, zeroes) => damage(world, position, zeroes).await?,
            Self::Offboard => {
                offboarding::offboard(world.lake(), &scope.org, &Audit::default()).await?
            }
            Self::Rebuild => engine.request_rebuild(scope).await?,
            Self::RebuildFromZips => engine.reload(scope).await.map(drop)?,
            Self::Maintain => engine.maintain(scope, CLEAN_UP).await.map(drop)?,
            Self::Erase(table, id) | Self::Anonymise(table, id) => {
                let audit = Audit::default();
                let key = vec![("id".into(), id.to_string())];
                engine
                    .erase(
                        scope,
                        &EraseRequest {
                            table: table.parse().unwrap(),
                            key,
                            audit,
                            anonymise: matches!(self, Self::Anonymise(..)),
                            discard_unreadable: false,
                        },
                    )
                    .await?;
            }
        }
        Ok(())
    }
}

async fn change(world: &World, change: Change) -> Result<()> {
    let lake = world.lake();
    let pipeline = &world.scope.pipeline;
    let applied =
        ticklake_definition::apply(lake, pipeline, &change, world.services.clock.now()).await?;
    Ok(applied.conclude(lake, pipeline).await?)
}

/// Strikes a data file, a file of a Delta log, or a journal's hint.
async fn damage(world: &World, position: usize, zeroes: bool) -> Result<()> {
    let hints = Stage::ALL.map(|stage| layout::journal_hint(&world.scope, stage));
    let mut objects = world.lake().list(&layout::scope(&world.scope)).await?;
    objects.retain(|object| {
        let key = &object.location;
        key.extension() == Some("parquet")
            || key.as_ref().contains("_delta_log/0")
            || hints.contains(key)
    });
    let Some(object) = objects.get(position % objects.len().max(1)) else { return Ok(()) };
    if zeroes {
        world.lake().store().put(&object.location, vec![0; object.size as usize].into()).await?;
    } else {
        world.lake().delete(&object.location).await?;
    }
    Ok(())
}
