//! Finds the tables, in the whole lake, that have gone without a tick for longer than their
//! contracts allow. The watchdog does this on its schedule.

use crate::model::arrivals::Arrivals;
use chrono::{DateTime, Utc};
use futures::StreamExt;

use crate::model::arrivals::Freshness;
use crate::model::layout;
use crate::store::journal::{self, Done};
use crate::{Error, Lake, PipelineName, Result, Scope, Stage, TableName};

const ORGS_AT_ONCE: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stale {
    pub scope: Scope,
    pub table: TableName,
    pub freshness: Freshness,
}

#[must_use]
#[derive(Debug, Default)]
pub struct Survey {
    pub stale: Vec<Stale>,
    /// The scopes that could not be read. All the others were.
    pub errors: Vec<(Scope, Error)>,
}

/// Has [`survey`] look at a pipeline from now on. It comes before the version that sets a limit.
pub async fn watch(lake: &Lake, pipeline: &PipelineName) -> Result<()> {
    lake.put(&layout::freshness_flag(pipeline), &serde_json::Map::new()).await
}

/// The stale tables of the whole lake. No org is read for a pipeline that never had a limit.
pub async fn survey(lake: &Lake, now: DateTime<Utc>) -> Result<Survey> {
    let mut watched = Vec::new();
    for name in lake.folders(&layout::definitions()).await? {
        let Ok(pipeline) = name.parse() else { continue };
        watched.extend(lake.head(&layout::freshness_flag(&pipeline)).await?.map(|_| name));
    }
    let mut survey = Survey::default();
    if watched.is_empty() {
        return Ok(survey);
    }
    // A listing for each org would cost twelve times as much as the read that finds nothing.
    let mut reads = Vec::new();
    for org in lake.folders(&Default::default()).await? {
        for scope in watched.iter().filter_map(|pipeline| Scope::new(&org, pipeline).ok()) {
            reads.push(async move { (stale(lake, &scope, now).await, scope) });
        }
    }
    let mut reads = futures::stream::iter(reads).buffered(ORGS_AT_ONCE);
    while let Some((found, scope)) = reads.next().await {
        match found {
            Ok(stale) => survey.stale.extend(stale),
            Err(error) => survey.errors.push((scope, error)),
        }
    }
    Ok(survey)
}

async fn stale(lake: &Lake, scope: &Scope, now: DateTime<Utc>) -> Result<Vec<Stale>> {
    let judge = |bronze: Done, silver: Done| -> Vec<Stale> {
        let watermarks = silver.progress.arrivals.watermarks;
        let tables = Arrivals { watermarks, ..bronze.progress.arrivals }.freshness(now).into_iter();
        let stale = tables.filter(|(_, freshness)| freshness.stale);
        stale.map(|(table, freshness)| Stale { scope: scope.clone(), table, freshness }).collect()
    };
    let hint = async |stage| match lake.get(&layout::journal_hint(scope, stage)).await {
        Err(Error::Damaged { .. }) => journal::newest_done(lake, scope, stage).await.map(Some),
        other => other,
    };
    let Some(bronze) = hint(Stage::Bronze).await? else { return Ok(Vec::new()) };
    if judge(bronze, hint(Stage::Silver).await?.unwrap_or_default()).is_empty() {
        return Ok(Vec::new());
    }
    // A hint may be behind, which must raise no alarm.
    let newest = |stage| journal::newest_done(lake, scope, stage);
    Ok(judge(newest(Stage::Bronze).await?, newest(Stage::Silver).await?))
}
