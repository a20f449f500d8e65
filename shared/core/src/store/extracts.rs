//! How each of an org's registered databases was last extracted, for its schedule and its health.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::model::layout;
use crate::{Lake, Result, Scope};

/// A schedule that fires at its own interval is a little early as often as late.
const EARLY: TimeDelta = TimeDelta::seconds(20);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Extracts {
    /// By the database's name.
    pub databases: BTreeMap<String, LastExtract>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LastExtract {
    pub started_at: DateTime<Utc>,
    /// Why the last one that ended has failed.
    pub error: Option<String>,
}

impl Extracts {
    pub async fn read(lake: &Lake, scope: &Scope) -> Result<Self> {
        Ok(lake.get_unless_damaged(&layout::extracts(scope)).await?.unwrap_or_default())
    }

    pub async fn change(
        lake: &Lake,
        scope: &Scope,
        database: &str,
        change: impl FnOnce(&mut LastExtract),
    ) -> Result<()> {
        let mut extracts = Self::read(lake, scope).await?;
        change(extracts.databases.entry(database.to_owned()).or_default());
        lake.put(&layout::extracts(scope), &extracts).await
    }

    /// A start in the future was noted by a clock that was wrong.
    pub fn is_due(&self, database: &str, every_minutes: u32, now: DateTime<Utc>) -> bool {
        let pause = -EARLY..TimeDelta::minutes(every_minutes.into()) - EARLY;
        self.databases.get(database).is_none_or(|last| !pause.contains(&(now - last.started_at)))
    }
}
