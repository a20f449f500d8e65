//! Silver's work, from bronze's new batches to a claimed entry.

use std::collections::{BTreeMap, BTreeSet};
use ticklake_core::model::arrivals::NewestWatermark;
use ticklake_core::model::table_id::TableId;
use ticklake_state::describe_tables;

use futures::StreamExt;
use ticklake_context::{Context, Error, Result, StageReport};
use ticklake_core::model::table_id::Layer;
use ticklake_core::store::journal::{Failure, Progress};
use ticklake_core::{Stage, TableName};
use ticklake_definition::Definition;
use ticklake_journal::{Commits, Entry, JournalHead, NewEntry, Staging, settle_markers};
use ticklake_sql::MEANING;
use ticklake_state::{BronzeState, CompletedTick, DecidedTick, SilverState};

use crate::entry::{claim, recover_head};
use crate::upstream::{self, Upstream};
use crate::{reference, table};

/// Small tables mostly wait for the store, so several are brought up to date side by side.
const TABLES_AT_ONCE: usize = 4;

/// Takes in all of bronze's new batches, in one entry, and tries the failing tables again.
pub async fn run(cx: &Context) -> Result<StageReport> {
    loop {
        let head = recover_head(cx).await?;
        let before = &head.done.progress;
        let upstream = Upstream::read(cx, before.through).await?;
        let has_news = upstream.wakes_silver() || was_computed_by_older_sql(head.state());
        if !has_news && before.failures.is_empty() {
            return nothing_to_do(cx, before).await;
        }

        let staging = head.staging(cx);
        let new = staging.discard_on_error(stage_entry(&staging, &head, &upstream).await).await?;
        // An entry that only said that the same tables still fail would wake gold for nothing.
        if !has_news && new.progress.failures.keys().eq(before.failures.keys()) {
            return nothing_to_do(cx, before).await;
        }
        let report = StageReport {
            ticks: new.state.ticks.iter().map(|completed| completed.tick.clone()).collect(),
            rejected: 0,
            failed: new.progress.failures.len() as u64,
        };
        if claim(&head, &staging, new).await?.is_won() {
            return Ok(report);
        }
    }
}

fn was_computed_by_older_sql(silver: &SilverState) -> bool {
    !silver.tables.is_empty() && silver.sql_meaning != MEANING
}

/// A marker may be left from a message that came twice.
async fn nothing_to_do(cx: &Context, progress: &Progress) -> Result<StageReport> {
    settle_markers(cx, Stage::Silver, progress, cx.now()).await?;
    Ok(StageReport::default())
}

/// Brings every table that it can up to date.
async fn stage_entry(
    staging: &Staging,
    head: &JournalHead<SilverState>,
    upstream: &Upstream,
) -> Result<NewEntry<SilverState>> {
    let cx = &staging.cx;
    let mut new = NewEntry {
        progress: Progress { failures: BTreeMap::new(), ..upstream.bronze.done.progress.clone() },
        commits: Commits::new(),
        state: SilverState { sql_meaning: MEANING, ..head.state().for_next_entry() },
    };
    let definition = cx.definition(new.progress.definition).await?;
    let definition = upstream.bronze.state().with_remembered_names(definition);

    let updates = definition.contracts.values().map(|contract| async move {
        let child = staging.child();
        let updated = table::update(&child, contract, head, upstream).await;
        staging.keep_or_discard(child, updated).await
    });
    let updates = futures::stream::iter(updates.collect::<Vec<_>>()).buffered(TABLES_AT_ONCE);
    for (name, updated) in definition.contracts.keys().zip(updates.collect::<Vec<_>>().await) {
        match updated {
            Ok(changes) => {
                new.state.tables.extend(changes.tables);
                new.state.lineage.extend(changes.lineage);
                new.state.changes.extend(changes.change_sets);
                new.commits.extend(changes.commits);
            }
            Err(error) => record_failure(cx, name, error, &head.done.progress, &mut new)?,
        }
    }

    check_tables_without_contracts(cx, &definition, head, upstream, &mut new).await?;
    reference::copy_tables(staging, &definition, head, &mut new).await?;
    retire_tables(cx, &definition, head, upstream, &mut new).await?;
    new.progress.arrivals.watermarks = newest_watermarks(&definition, &new.state);
    new.state.ticks = completed_ticks(cx, &head.done.progress, upstream, &new).await?;
    let SilverState { tables, described, .. } = &mut new.state;
    let tables = tables.iter().map(|(name, table)| (Layer::Silver.table(name), &table.schema));
    describe_tables(cx, head, &definition, tables.collect(), described, &mut new.commits).await?;
    Ok(new)
}

/// Such a table ends in bronze, and its tick is not done while nobody can read it there.
async fn check_tables_without_contracts(
    cx: &Context,
    definition: &Definition,
    head: &JournalHead<SilverState>,
    upstream: &Upstream,
    new: &mut NewEntry<SilverState>,
) -> Result<()> {
    let before = &head.done.progress;
    for name in upstream.bronze.state().tables.keys() {
        let is_due = before.failures.contains_key(name) || !upstream.new_ticks(name).is_empty();
        if is_due
            && !definition.contracts.contains_key(name)
            && let Err(error) = upstream.bronze.check_log(cx, &Layer::Bronze.table(name)).await
        {
            record_failure(cx, name, error, before, new)?;
        }
    }
    Ok(())
}

/// Retires the tables that nothing keeps up any more, so that no reader is served frozen rows. A
/// renamed table that fails keeps its last good rows under its old name.
async fn retire_tables(
    cx: &Context,
    definition: &Definition,
    head: &JournalHead<SilverState>,
    upstream: &Upstream,
    new: &mut NewEntry<SilverState>,
) -> Result<()> {
    let tables = &new.state.tables;
    let is_kept = |name: &TableName| {
        let current = definition.current(&Layer::Silver.table(name));
        let Some(contract) = definition.contract_of(&current) else { return false };
        let is_failing = new.progress.failures.contains_key(&contract.table);
        let has_source = upstream.bronze.state().tables.contains_key(&contract.table);
        has_source && (current.name == *name || (is_failing && !tables.contains_key(&current.name)))
    };
    let kept: BTreeSet<_> = tables.keys().filter(|name| is_kept(name)).cloned().collect();
    new.state.tables.retain(|name, _| kept.contains(name));
    let exists = |id: &TableId| match new.state.tables.get(&id.name) {
        _ if id.layer == Layer::Reference => new.state.reference.contains_key(&id.name),
        Some(table) => id.layer == Layer::Silver || table.history_of.is_none(),
        None => false,
    };
    new.commits.extend(head.commits_that_retire(cx, exists).await?);
    new.state.lineage.retain(|id, _| exists(id));
    Ok(())
}

fn newest_watermarks(
    definition: &Definition,
    silver: &SilverState,
) -> BTreeMap<TableName, NewestWatermark> {
    let mut watermarks = BTreeMap::new();
    for (name, contract) in &definition.contracts {
        if let Some(max_watermark_age_minutes) = contract.freshness.max_watermark_age_minutes {
            let newest_watermark = silver.tables.get(name).and_then(|table| table.newest_watermark);
            watermarks.insert(
                name.clone(),
                NewestWatermark { newest_watermark, max_watermark_age_minutes },
            );
        }
    }
    watermarks
}

/// The table keeps its last good rows. An error that a retry may cure is returned instead.
fn record_failure(
    cx: &Context,
    name: &TableName,
    error: Error,
    before: &Progress,
    new: &mut NewEntry<SilverState>,
) -> Result<()> {
    let reason = cx.failure_reason(error.at(format_args!("silver.{name}")))?;
    tracing::warn!(org = %cx.scope.org, pipeline = %cx.scope.pipeline, table = %name, "silver failed; the status has the reason");
    let inputs = BTreeSet::from([name.clone()]);
    let failure = Failure { since: before.first_batch_lacking(name), reason, inputs };
    new.progress.failures.insert(name.clone(), failure);
    if let Some(table) = new.state.tables.get_mut(name) {
        table.mark_outdated();
    }
    Ok(())
}

/// The ticks that silver reflects from `new` on, and so sends a message for: those of the new
/// batches, and those that a table which has now recovered was holding up.
async fn completed_ticks(
    cx: &Context,
    before: &Progress,
    upstream: &Upstream,
    new: &NewEntry<SilverState>,
) -> Result<Vec<CompletedTick>> {
    let still_failing = &new.progress.failures;
    let recovered = before.failures.iter().filter(|(name, _)| !still_failing.contains_key(*name));
    let earlier_batches = match recovered.map(|(_, failure)| failure.since).min() {
        Some(first) => upstream::read_batches(cx, first..before.through + 1).await?,
        None => Vec::new(),
    };
    let earlier = earlier_batches.iter().flat_map(ticks_of);
    let held_up = earlier.filter(|(batch, tick)| is_held_up(tick, *batch, &before.failures));
    let arrived = upstream.new_batches().flat_map(ticks_of);

    let has_changed = |name: &&TableName| {
        new.commits.get(&Layer::Silver.table(name)).is_some_and(|commit| !commit.is_empty())
    };
    let mut completed = Vec::new();
    for (batch, decided) in held_up.chain(arrived) {
        let Some(loaded) = decided.loaded() else { continue };
        if is_held_up(decided, batch, still_failing) {
            continue;
        }
        completed.push(CompletedTick {
            tick: decided.tick.clone(),
            project_id: loaded.project_id.clone(),
            changed: loaded.tables.keys().filter(has_changed).cloned().collect(),
        });
    }
    Ok(completed)
}

/// Each with the number of its batch.
fn ticks_of(batch: &Entry<BronzeState>) -> impl Iterator<Item = (u64, &DecidedTick)> {
    batch.state.ticks.iter().map(|tick| (batch.number, tick))
}

fn is_held_up(tick: &DecidedTick, batch: u64, failures: &BTreeMap<TableName, Failure>) -> bool {
    let Some(loaded) = tick.loaded() else { return false };
    failures.values().any(|failure| failure.holds_up(batch, &loaded.tables))
}
