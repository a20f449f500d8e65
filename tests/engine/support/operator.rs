//! What an operator may do beside live ticks, for the fault simulation to mix in.

use chrono::TimeDelta;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use ticklake_core::admission::Upload;
use ticklake_core::offboarding::Audit;
use ticklake_core::retry::{self, Request};
use ticklake_layers::{EraseRequest, GoldRequest, GoldResult, Result, Upkeep};

use super::model::{self, Sample};
use super::{Tick, World};

pub const CLEAN_UP: Upkeep = Upkeep { keep: TimeDelta::zero(), delete: true };

#[derive(Clone, Debug)]
pub enum Command {
    Deploy(usize),
    Gold,
    /// With the tick as its corrected ZIP, if `true`.
    Retry(Tick, bool),
    Rebuild,
    RebuildFromZips,
    Maintain,
    Erase(&'static str, i64),
}

impl Command {
    pub fn random(rng: &mut StdRng, samples: &[Sample]) -> Self {
        let damaged: Vec<_> = samples.iter().filter(|sample| sample.damaged).collect();
        match (rng.random_range(0..12), damaged.choose(rng)) {
            (0..5, Some(sample)) => Self::Retry(sample.mended().tick, rng.random_bool(0.7)),
            (0..3, _) => Self::Deploy(rng.random_range(0..model::VARIANTS)),
            (3..6, _) => Self::Maintain,
            (6 | 7, _) => Self::Gold,
            (8, _) => Self::Rebuild,
            (9, _) => Self::RebuildFromZips,
            _ => Self::Erase(model::TABLES.choose(rng).unwrap(), rng.random_range(0..4)),
        }
    }

    /// About how many calls it makes.
    pub fn calls(&self) -> usize {
        match self {
            Self::Maintain | Self::Erase(..) => 250,
            Self::RebuildFromZips => 80,
            Self::Retry(..) => 12,
            Self::Deploy(_) | Self::Gold | Self::Rebuild => 40,
        }
    }

    /// The operator does not try again if it fails.
    pub async fn run(self, world: &World) {
        let result = self.clone().try_run(world).await;
        let may_be_refused = matches!(self, Self::Retry(..) | Self::Erase("k", _));
        assert!(
            may_be_refused || result.as_ref().err().is_none_or(|error| error.retry_helps()),
            "{self:?}: {result:?}"
        );
    }

    async fn try_run(self, world: &World) -> Result<()> {
        let (engine, scope) = (world.engine(), &world.scope);
        match self {
            Self::Deploy(variant) => drop(model::deploy(world, variant).await?),
            Self::Gold => {
                let result = engine.gold_steps(scope, &GoldRequest::default()).await?;
                assert!(matches!(result, GoldResult::Ok { .. }), "{result:?}");
            }
            Self::Retry(tick, corrects) => {
                let zip = Upload::Bytes(tick.zip()).inspect(world.lake()).await?;
                let request = Request { force: false, corrected: corrects.then_some(zip) };
                retry::request(&world.services, scope, &tick.id, &request).await?;
            }
            Self::Rebuild => engine.request_rebuild(scope).await?,
            Self::RebuildFromZips => drop(engine.reload(scope).await?),
            Self::Maintain => drop(engine.maintain(scope, CLEAN_UP).await?),
            Self::Erase(table, id) => {
                // The list has only a hash, so the reason tells the model which key it was.
                let audit = Audit { reason: Some(id.to_string()), ..Audit::default() };
                let key = vec![("id".into(), id.to_string())];
                engine
                    .erase(scope, &EraseRequest { table: table.parse().unwrap(), key, audit })
                    .await?;
            }
        }
        Ok(())
    }
}
