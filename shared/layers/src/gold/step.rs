//! One entry of the gold journal in the making: which tables to build, and what to record.

use std::collections::{BTreeMap, BTreeSet};

use ticklake_core::TableName;
use ticklake_core::journal::{Failure, Progress};
use ticklake_core::layout::Layer;
use ticklake_definition::GoldTable;

use super::build::{Builder, Built, Failed};
use super::request::Chosen;
use super::{GoldBody, GoldRequest, GoldResult, Read, StepResult, plan};
use crate::Result;
use crate::catalog::Catalog;
use crate::engine::Context;
use crate::journal::{Commits, Position};
use crate::lineage;
use crate::silver::SilverBody;
use crate::staging::Staging;

pub(super) struct Step<'a> {
    pub staging: Staging,
    pub progress: Progress,
    position: &'a Position<GoldBody>,
    silver: &'a Position<SilverBody>,
    /// Holds the gold tables as this step has left them so far.
    catalog: Catalog<'a>,
    commits: Commits,
    partial: bool,
}

impl<'a> Step<'a> {
    pub async fn new(
        cx: &'a Context,
        position: &'a Position<GoldBody>,
        silver: &'a Position<SilverBody>,
        version: u64,
    ) -> Result<Self> {
        Ok(Self {
            staging: position.staging(cx),
            progress: Progress { definition: version, ..position.done.progress.clone() },
            catalog: Catalog::for_gold(
                cx,
                cx.definition(version).await?,
                silver,
                position.body().tables.clone(),
            ),
            commits: Commits::new(),
            partial: false,
            position,
            silver,
        })
    }

    pub async fn or_discard<T>(&self, result: Result<T>) -> Result<T> {
        if result.is_err() {
            self.staging.discard().await;
        }
        result
    }

    pub async fn claim(self) -> Result<bool> {
        let silver_entry =
            if self.partial { self.position.body().silver_entry } else { self.silver.done.number };
        let cx = &self.staging.cx;
        let catalog = &self.catalog;
        let lineage = lineage::gold::ledger(cx, self.position, self.silver, catalog, &self.commits);
        let lineage = self.or_discard(lineage.await).await?;
        let partial = self.partial;
        let tables = self.catalog.gold;
        let body = GoldBody { silver_entry, partial, tables, lineage };
        Ok(self.position.claim(&self.staging, self.progress, self.commits, body).await?.is_some())
    }

    /// Refreshes whatever is out of date. A table that fails holds back only those that read it.
    pub async fn refresh_all(&mut self) -> Result<()> {
        let definition = self.catalog.definition.clone();
        let before = &self.position.done.progress;
        self.progress.through = self.silver.done.progress.through;
        self.progress.failures = BTreeMap::new();
        let mut inputs: BTreeMap<&TableName, BTreeSet<TableName>> = BTreeMap::new();
        for table in plan::in_order(&definition)? {
            let mut own = plan::reads(&definition, table, Layer::Silver);
            own.extend(
                plan::reads(&definition, table, Layer::Gold)
                    .iter()
                    .filter_map(|input| inputs.get(input))
                    .flatten()
                    .cloned(),
            );
            let reason = match self.blocker(table) {
                Some(reason) => Some(reason),
                None => self.build(table, None).await?.err().map(|failed| {
                    format!("gold.{}, step {}: {}", table.table, failed.step, failed.reason)
                }),
            };
            if let Some(reason) = reason {
                let scope = &self.staging.cx.scope;
                tracing::warn!(org = %scope.org, pipeline = %scope.pipeline, table = %table.table, "gold failed; the status has the reason");
                let since = before
                    .failures
                    .get(&table.table)
                    .map_or(before.through + 1, |failure| failure.since);
                self.progress
                    .failures
                    .insert(table.table.clone(), Failure { since, reason, inputs: own.clone() });
            }
            inputs.insert(&table.table, own);
        }
        Ok(())
    }

    /// Runs the chosen steps, then the sources of other gold tables that read what they changed.
    pub async fn run_requested(&mut self, request: &GoldRequest) -> Result<GoldResult> {
        let definition = self.catalog.definition.clone();
        if let Some(error) = request.unknown_step(&definition) {
            return Ok(error);
        }
        self.partial = true;
        let mut results = Vec::new();
        for table in plan::in_order(&definition)? {
            let chosen = request.choose(table);
            let follows = plan::reads(&definition, table, Layer::Gold)
                .iter()
                .any(|input| self.commits.contains_key(&Layer::Gold.table(input)));
            let asked = chosen.finish || !chosen.sources.is_empty();
            if !asked && !follows {
                continue;
            }
            if let Err(Failed { step, reason }) =
                self.build(table, asked.then_some(&chosen)).await?
            {
                let cx = &self.staging.cx;
                let id = Layer::Gold.table(&table.table);
                let since = self.staging.started_at;
                let said = format!("{id}, step {step}: {reason}");
                crate::openlineage::record_failed_request(
                    cx,
                    &id,
                    (self.progress.definition, since),
                    &said,
                )
                .await?;
                return Ok(GoldResult::Error {
                    step,
                    reason: format!("gold.{}: {reason}", table.table),
                });
            }
            let state = self.catalog.gold.get(&table.table);
            for step in table
                .sources
                .iter()
                .map(|source| &source.step)
                .filter(|step| chosen.sources.contains(*step))
            {
                let files = state
                    .and_then(|state| state.parts.get(step))
                    .into_iter()
                    .flat_map(|part| &part.files);
                results.push(StepResult {
                    step: step.clone(),
                    rows: files.map(|file| file.rows).sum(),
                });
            }
            for step in table
                .enrichments
                .iter()
                .map(|enrichment| &enrichment.step)
                .filter(|step| chosen.enrichments.contains(*step))
            {
                results.push(StepResult {
                    step: step.clone(),
                    rows: state.map_or(0, |state| state.rows()),
                });
            }
        }
        if request.running_steps.is_empty()
            && request.movement_type != Some(super::Movement::UpdateOnGold)
        {
            // Everything has just run, so this only records that gold has caught up.
            self.partial = false;
            self.refresh_all().await?;
        }
        Ok(GoldResult::Ok { results })
    }

    /// Why a table must wait: a table that it reads is behind the others.
    fn blocker(&self, table: &GoldTable) -> Option<String> {
        let failures = [
            (Layer::Silver, &self.silver.done.progress.failures),
            (Layer::Gold, &self.progress.failures),
        ];
        failures.into_iter().find_map(|(layer, failures)| {
            let failure = plan::reads(&self.catalog.definition, table, layer)
                .into_iter()
                .find_map(|input| failures.get(&input))?;
            Some(format!("gold.{} waits for {}", table.table, failure.reason))
        })
    }

    async fn build(
        &mut self,
        table: &GoldTable,
        chosen: Option<&Chosen>,
    ) -> Result<Result<(), Failed>> {
        let part = self.staging.part();
        let entry = self.position.done.number + 1;
        let definition = self.progress.definition;
        let now = Read {
            entry,
            definition,
            rebuilt: self.silver.done.progress.rebuilt,
            ..Read::default()
        };
        let built = Builder::new(&part, &self.catalog, table, now).build(chosen).await?;
        match built {
            Ok(None) => {}
            Ok(Some(Built { state, commit })) => {
                self.staging.settle(part, Ok(())).await?;
                self.catalog.gold.insert(table.table.clone(), state);
                if !commit.is_empty() {
                    self.commits.insert(Layer::Gold.table(&table.table), commit);
                }
            }
            Err(failed) => {
                part.discard().await;
                return Ok(Err(failed));
            }
        }
        Ok(Ok(()))
    }
}
