//! Extracts each org's `databases` when their `every_minutes` have passed.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ticklake_core::store::extracts::Extracts;
use ticklake_core::{Lake, PipelineName, Scope};

use crate::extract::{Registered, extract_in_child};
use crate::failure::Result;

const LOOK_EVERY: Duration = Duration::from_secs(10);
const ORGS_AT_ONCE: usize = 4;

#[derive(Default)]
struct Schedule {
    /// Each with the version that it is of.
    registers: BTreeMap<PipelineName, (u64, Vec<Registered>)>,
    /// As last read. An org that is not due by these is not due, so the lake is not asked.
    known: BTreeMap<Scope, Extracts>,
}

pub async fn extract_for_ever(lake: &Lake, location: &str, mut flags: Vec<String>) -> Infallible {
    flags.push("--due".into());
    let mut schedule = Schedule::default();
    let mut waiting = std::collections::VecDeque::new();
    // Those that wait or run.
    let mut busy = BTreeSet::new();
    let mut running = FuturesUnordered::new();
    let mut looks = tokio::time::interval(LOOK_EVERY);
    looks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        while running.len() < ORGS_AT_ONCE
            && let Some(org) = waiting.pop_front()
        {
            running.push(extract(lake, location, org, &flags));
        }
        tokio::select! {
            Some(scope) = running.next() => drop(busy.remove(&scope)),
            _ = looks.tick() => match schedule.due(lake).await {
                Ok(due) => waiting.extend(due.into_iter().filter(|it| busy.insert(it.scope.clone()))),
                Err(error) => tracing::error!(%error, "the schedule of extracts could not be read"),
            },
        }
    }
}

async fn extract(lake: &Lake, location: &str, org: Registered, flags: &[String]) -> Scope {
    let ended = extract_in_child(lake, location, &org, flags).await;
    let Scope { org: name, pipeline } = &org.scope;
    ended.notes.iter().for_each(|note| tracing::info!(org = %name, %pipeline, "{note}"));
    match ended.failure {
        None => tracing::info!(org = %name, %pipeline, "extracted"),
        Some(error) => tracing::error!(org = %name, %pipeline, %error, "an extract failed"),
    }
    org.scope
}

impl Schedule {
    async fn due(&mut self, lake: &Lake) -> Result<Vec<Registered>> {
        for pipeline in ticklake_definition::pipelines(lake).await? {
            let version = ticklake_definition::current_version(lake, &pipeline).await?;
            if self.registers.get(&pipeline).is_none_or(|(known, _)| *known != version) {
                let orgs = Registered::all(lake, &pipeline, version).await?;
                self.registers.insert(pipeline, (version, orgs));
            }
        }
        let mut due = Vec::new();
        for org in self.registers.values().flat_map(|(_, orgs)| orgs) {
            let known = self.known.entry(org.scope.clone()).or_default();
            if org.is_due(known) {
                *known = Extracts::read(lake, &org.scope).await?;
                due.extend(org.is_due(known).then(|| org.clone()));
            }
        }
        Ok(due)
    }
}
