//! What the report shows beside lineage: when each tick reached each layer, and each rule's count.

use std::collections::{BTreeMap, HashMap};

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use ticklake_core::journal::{Progress, newest_done};
use ticklake_core::layout::{self, Layer, TableId};
use ticklake_core::status::{Board, Status, TickStatus};
use ticklake_core::{Scope, Stage, TableName};
use ticklake_definition::OnFail;
use ticklake_sql::Relation;

use crate::engine::Context;
use crate::journal::Position;
use crate::silver::SilverBody;
use crate::{Engine, Result, columns};

#[derive(Clone, Debug, Serialize)]
pub struct TimedTick {
    #[serde(flatten)]
    pub status: TickStatus,
    /// When bronze, silver and gold committed it, for as many of them as have.
    pub reached: Vec<DateTime<Utc>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RuleResult {
    pub table: TableName,
    pub rule: String,
    /// `None` for a check that every contract has, such as `primary_key`.
    pub check: Option<String>,
    pub on_fail: OnFail,
    /// The rows that fail it, from the newest full tick onward. `None` for a `reject` rule, whose
    /// failures are rejected ticks.
    pub failed: Option<u64>,
}

/// The part of a journal entry that says when, and how far.
#[derive(Clone, Deserialize)]
struct Claim {
    claimed_at: DateTime<Utc>,
    progress: Progress,
}

struct Journal<'a> {
    cx: &'a Context,
    stage: Stage,
    newest: u64,
    read: HashMap<u64, Claim>,
}

impl Engine {
    /// The newest `limit` ticks, oldest first.
    pub async fn timed_ticks(&self, scope: &Scope, limit: usize) -> Result<Vec<TimedTick>> {
        let cx = &self.context(scope);
        let statuses = Board::read(cx.lake(), scope).await?.recent(limit).await?;
        let mut journals = Vec::new();
        for stage in Stage::ALL {
            let newest = newest_done(cx.lake(), scope, stage).await?.number;
            journals.push(Journal { cx, stage, newest, read: HashMap::new() });
        }
        let mut ticks = Vec::new();
        for status in statuses {
            let layers = match (status.status, status.stage) {
                (Status::Done, _) => 3,
                (Status::Silver, _) | (_, Some(Stage::Gold)) => 2,
                (Status::Bronze, _) | (_, Some(Stage::Silver)) => 1,
                _ => 0,
            };
            let mut reached = Vec::new();
            for journal in &mut journals[..layers] {
                reached.extend(journal.took_in(&status).await?);
            }
            ticks.push(TimedTick { status, reached });
        }
        Ok(ticks)
    }

    /// Every rule of the contracts that silver last applied, and every other check that a row fails.
    pub async fn quality(&self, scope: &Scope) -> Result<Vec<RuleResult>> {
        let cx = &self.context(scope);
        let silver = Position::<SilverBody>::newest(cx).await?;
        let mut results = Vec::new();
        for (name, contract) in cx.definition(silver.done.progress.definition).await?.contracts {
            let Some(state) = silver.body().tables.get(&name) else { continue };
            let id = Layer::Quarantine.table(&name);
            let mut counts = state.warnings.clone();
            if let Some(version) = silver.done.versions.get(&id).filter(|_| state.quarantined > 0) {
                count_failures(cx, &id, *version, &mut counts).await?;
            }
            for rule in &contract.rules {
                let failed = counts.remove(&rule.name).unwrap_or_default();
                results.push(RuleResult {
                    table: name.clone(),
                    rule: rule.name.clone(),
                    check: Some(rule.check.text.clone()),
                    on_fail: rule.on_fail,
                    failed: (rule.on_fail != OnFail::Reject).then_some(failed),
                });
            }
            results.extend(counts.into_iter().map(|(rule, failed)| RuleResult {
                table: name.clone(),
                rule,
                check: None,
                on_fail: OnFail::Quarantine,
                failed: Some(failed),
            }));
        }
        Ok(results)
    }
}

async fn count_failures(
    cx: &Context,
    quarantine: &TableId,
    version: u64,
    counts: &mut BTreeMap<String, u64>,
) -> Result<()> {
    let files = cx.table(quarantine).snapshot(version).await?.files;
    let schema =
        arrow::datatypes::Schema::new([columns::field(columns::FAILED_RULES, DataType::Utf8)]);
    let rows = Relation::of_files("quarantine", schema.into(), &cx.folder(quarantine), &files)?;
    let groups = rows.count_by(rows.column(columns::FAILED_RULES).into_iter().collect())?;
    let mut batches = cx.session()?.run(&groups).await?;
    while let Some(batch) = batches.try_next().await? {
        let sizes = batch.column(1).as_primitive::<Int64Type>().values();
        for (rules, size) in batch.column(0).as_string::<i32>().iter().zip(sizes) {
            for rule in rules.into_iter().flat_map(|rules| rules.split(',')) {
                *counts.entry(rule.to_owned()).or_default() += *size as u64;
            }
        }
    }
    Ok(())
}

impl Journal<'_> {
    /// The time of the first entry that reaches the tick's batch with none of its tables failing.
    async fn took_in(&mut self, tick: &TickStatus) -> Result<Option<DateTime<Utc>>> {
        let Some(batch) = tick.batch else { return Ok(None) };
        let (mut low, mut high) = match self.stage {
            Stage::Bronze => (batch, batch),
            _ => (1, self.newest),
        };
        while low < high {
            let middle = low + (high - low) / 2;
            if self.claim(middle).await?.progress.through >= batch {
                high = middle
            } else {
                low = middle + 1
            }
        }
        for number in low..=self.newest {
            let Claim { claimed_at, progress } = self.claim(number).await?;
            let failures = progress.failures.values().filter(|failure| failure.since <= batch);
            if !failures.flat_map(|failure| &failure.inputs).any(|t| tick.tables.contains_key(t)) {
                return Ok(Some(claimed_at));
            }
        }
        Ok(None)
    }

    async fn claim(&mut self, number: u64) -> Result<Claim> {
        if !self.read.contains_key(&number) {
            let key = layout::journal_entry(&self.cx.scope, self.stage, number);
            self.read.insert(number, self.cx.lake().require(&key).await?);
        }
        Ok(self.read[&number].clone())
    }
}
