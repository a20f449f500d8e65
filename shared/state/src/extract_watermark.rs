//! How far `extract` has read a table. An extract may be several ticks, which arrive in any order,
//! so its watermark shows only once bronze has all of them that carry the table.

use std::fmt::Debug;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use ticklake_core::TickId;
use ticklake_core::model::provenance::Reached;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExtractWatermark {
    /// The newest extract that has arrived whole, and when its last tick was loaded.
    #[serde(rename = "whole")]
    pub complete: Option<(Reached, DateTime<Utc>)>,
    /// The newest extract that has begun to arrive, by its last tick, and how many ticks have.
    arriving: Option<(TickId, usize)>,
}

impl ExtractWatermark {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether `tick` may be of the extract that it shows, or of the one that is arriving.
    pub fn rests_on(&self, tick: &TickId) -> bool {
        let shown = self.complete.iter().map(|(reached, _)| &reached.last_tick);
        let arriving = self.arriving.iter().map(|(last_tick, _)| last_tick);
        shown.chain(arriving).any(|last_tick| last_tick.time() == tick.time())
    }

    /// The value is a row's, so an erasure removes it. The next extract brings another.
    pub fn forget_value(&mut self) {
        if let Some((reached, _)) = &mut self.complete {
            reached.value = None;
        }
    }

    /// Takes note of one of an extract's ticks that carries the table.
    pub fn note(&mut self, reached: &Reached, now: DateTime<Utc>) {
        let arrived = match &self.arriving {
            Some((newest, _)) if *newest > reached.last_tick => return,
            Some((newest, arrived)) if *newest == reached.last_tick => arrived + 1,
            _ => 1,
        };
        self.arriving = Some((reached.last_tick.clone(), arrived));
        if arrived == reached.ticks {
            self.complete = Some((reached.clone(), now));
        }
    }
}
