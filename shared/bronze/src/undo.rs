//! Takes a loaded tick out of bronze, as if it had never come.
//!
//! One batch removes its rows from the tables that it carried, and from `control.processed_files`.
//! Silver then makes those tables again, and gold follows. The tick's ZIP stays, for a retry.

use arrow::datatypes::{DataType, FieldRef};
use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{AsArray, BooleanArray};
use serde::Serialize;
use ticklake_context::{Context, Error, Result, concurrently};
use ticklake_core::model::layout;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::model::tick::{Loaded, TickOutcome, Verdict};
use ticklake_core::ticks::attempts::LatestAttempt;
use ticklake_core::ticks::snapshots;
use ticklake_core::{Mode, TableName, TickId};
use ticklake_definition::names::folded;
use ticklake_definition::{Contract, Definition};
use ticklake_journal::{Commits, JournalHead, NewEntry, Staging, read_entry};
use ticklake_state::{
    BronzeState, BronzeTableState, UndoneTick, columns, newest_ticks_without, processed_files,
    read_as,
};
use ticklake_tables::{Commit, DataFile, StoredFile};
use ticklake_values::Inferred;

use crate::entry::{claim_as_operator, recover_head};
use crate::lineage::record_lineage;
use crate::reload::reload_tables;
use crate::rewrite;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Undone {
    /// The tick, with the other parts of its snapshot if it is split.
    pub ticks: Vec<TickId>,
    /// How many rows left each bronze table; none if the tick had been undone already.
    pub bronze_rows: BTreeMap<TableName, u64>,
    /// What is not as it would be had the tick never come.
    pub notes: Vec<String>,
}

/// One attempt, as bronze loaded it.
struct Load {
    tick: TickId,
    retry: u32,
    batch: u64,
    loaded: Loaded,
}

pub async fn undo(cx: &Context, tick: &TickId) -> Result<Undone> {
    let mut undone = Undone::default();
    let (head, loads) = loop {
        let head = recover_head(cx).await?;
        let (loads, is_undone) = find_loads(cx, tick).await?;
        if loads.iter().any(|load| load.batch > head.done.number) {
            continue;
        }
        if is_undone {
            break (head, loads);
        }
        let staging = head.staging(cx);
        let staged = stage(&staging, &head, &loads, &mut undone.bronze_rows).await;
        let new = staging.discard_on_error(staged).await?;
        if claim_as_operator(&head, &staging, new).await?.is_won() {
            break (head, loads);
        }
    };
    undone.ticks = loads.iter().map(|load| load.tick.clone()).collect();
    restore_columns(cx, &head, &loads, &mut undone.notes).await?;
    Ok(undone)
}

/// The tick and the rest of its snapshot, and whether they have been undone already.
async fn find_loads(cx: &Context, tick: &TickId) -> Result<(Vec<Load>, bool)> {
    let lake = cx.lake();
    let scope = &cx.scope;
    let refuse = |why: &str| Error::Data(format!("tick {tick} {why}"));
    let latest = LatestAttempt::read(lake, scope, tick).await?;
    let latest = latest.ok_or_else(|| {
        refuse(&format!("is not one of {scope}: check --lake, --org and --pipeline"))
    })?;
    let mut ticks = BTreeSet::from([tick.clone()]);
    match (&latest.undo, latest.loaded()) {
        (Some(undo), _) => ticks.extend(undo.ticks.iter().cloned()),
        (None, Some(loaded)) => {
            ticks.extend(loaded.snapshot.iter().cloned());
            let continues = latest.envelope().and_then(|envelope| envelope.continues.as_ref());
            let own = Some(tick).filter(|_| loaded.mode == Mode::Full);
            if let Some(full) = loaded.snapshot.first().or(own).or(continues) {
                let parts = snapshots::parts(lake, scope, full).await?.into_iter();
                ticks
                    .extend(parts.filter(|part| part.continues(full)).map(|part| part.record.tick));
                ticks.insert(full.clone());
            }
        }
        (None, None) if latest.is_waiting() => {
            return Err(refuse(
                "has not been loaded yet: undo it once it is, or give up a snapshot that is incomplete with `ticklake retry TICK --dismiss`",
            ));
        }
        (None, None) => return Err(refuse("never reached bronze, so there is nothing to undo")),
    }
    let is_undone = latest.undo.is_some();
    let loads = concurrently(ticks.iter().map(|tick| read_load(cx, tick, is_undone))).await?;
    Ok((loads.into_iter().flatten().collect(), is_undone))
}

/// `None` unless the tick's latest attempt was loaded, and has been undone or not as asked.
async fn read_load(cx: &Context, tick: &TickId, undone: bool) -> Result<Option<Load>> {
    let latest = LatestAttempt::read(cx.lake(), &cx.scope, tick).await?;
    let Some(latest) = latest.filter(|latest| latest.undo.is_some() == undone) else {
        return Ok(None);
    };
    let retry = latest.record.retry.number;
    Ok(match cx.lake().get(&layout::attempt_outcome(&cx.scope, tick, retry)).await? {
        Some(TickOutcome { tick, batch, verdict: Verdict::Loaded(loaded) }) => {
            Some(Load { tick, retry, batch, loaded })
        }
        _ => None,
    })
}

impl Load {
    /// Its tables, each under the name that it has now and the one that it had then.
    fn tables<'a>(
        &'a self,
        bronze: &'a BronzeState,
    ) -> impl Iterator<Item = (&'a TableName, &'a TableName)> {
        self.loaded.tables.keys().map(|then| {
            let mut tables = bronze.tables.iter();
            let heir = tables.find(|(_, table)| table.former_names.get(then) > Some(&self.batch));
            (heir.map_or(then, |(now, _)| now), then)
        })
    }
}

async fn stage(
    staging: &Staging,
    head: &JournalHead<BronzeState>,
    loads: &[Load],
    removed: &mut BTreeMap<TableName, u64>,
) -> Result<NewEntry<BronzeState>> {
    let cx = &staging.cx;
    let ticks: BTreeSet<_> = loads.iter().map(|load| load.tick.clone()).collect();
    let mut new = head.next_entry(Commits::new(), head.state().for_next_entry());
    new.state.undone = loads
        .iter()
        .map(|load| UndoneTick { tick: load.tick.clone(), retry: load.retry })
        .collect();
    new.state.wakes_silver = true;

    // Each table with the first of the loads that carried it.
    let mut touched = BTreeMap::new();
    for load in loads.iter().rev() {
        touched.extend(load.tables(head.state()).map(|(now, then)| (now, (load, then))));
    }
    for (name, (load, name_then)) in touched {
        let Some(table) = new.state.tables.get_mut(name) else { continue };
        let before =
            read_entry::<BronzeState>(cx, load.batch - 1).await?.state.tables.remove(name_then);
        let newest = newest_ticks_without(cx, &head.entry, name, &ticks).await?;
        forget_ticks(table, &ticks, before.unwrap_or_default());
        table.newest_tick = newest.any;
        table.newest_full = newest.full.as_ref().map(|full| full.tick.clone());
        table.last_part = newest.full.and_then(|mut full| full.snapshot.pop());
        new.progress.arrivals.undone.insert(name.clone(), head.next_number());
        if table.newest_tick.is_none() {
            removed.insert(name.clone(), table.rows);
            new.state.tables.remove(name);
            continue;
        }
        let removal =
            without_ticks(staging, head, &Layer::Bronze.table(name), columns::TICK_ID, &ticks)
                .await?;
        removed.insert(name.clone(), rewrite::apply(staging, head, &mut new, name, removal).await?);
    }
    let id = TableId::processed_files();
    let removal = without_ticks(staging, head, &id, processed_files::TICK_ID, &ticks).await?;
    new.commits.insert(id, removal);
    let definition = cx.definition(head.done.progress.definition).await?;
    record_lineage(cx, head.next_number(), &definition, &mut new).await?;
    Ok(new)
}

/// What a table says of its newest tick goes back to `before`, if that tick is one of `ticks`.
fn forget_ticks(table: &mut BronzeTableState, ticks: &BTreeSet<TickId>, before: BronzeTableState) {
    if ticks.iter().any(|tick| table.watermark.rests_on(tick)) {
        table.watermark = before.watermark;
    }
    if table.newest_tick.as_ref().is_some_and(|newest| ticks.contains(newest)) {
        table.drift.missing_columns = before.drift.missing_columns;
    }
}

/// The commit that takes out the rows whose `column` has one of `ticks`. A file whose statistics
/// show only such rows, or none, is not read.
async fn without_ticks(
    staging: &Staging,
    head: &JournalHead<BronzeState>,
    table: &TableId,
    column: &'static str,
    ticks: &BTreeSet<TickId>,
) -> Result<Commit> {
    let ticks: BTreeSet<_> = ticks.iter().map(TickId::to_string).collect();
    let mut whole = Vec::new();
    let mut mixed = Vec::new();
    for file in head.files(&staging.cx, table).await? {
        let bound = |side| Some(file.statistic(side, column)?.as_str()?.to_owned());
        match bound("minValues").zip(bound("maxValues")) {
            Some((first, last)) if first == last && ticks.contains(&first) => whole.push(file),
            Some((first, last)) if !ticks.iter().any(|tick| (&first..=&last).contains(&tick)) => {}
            _ => mixed.push(file),
        }
    }
    let select = move |file: &StoredFile| {
        let of_rows = read_as(file, &columns::field(column, DataType::Utf8), None)?;
        let is_kept = of_rows
            .as_string::<i32>()
            .iter()
            .map(|tick| !tick.is_some_and(|tick| ticks.contains(tick)));
        Ok(Some(BooleanArray::from(Vec::from_iter(is_kept))).filter(BooleanArray::has_false))
    };
    let mut commit = rewrite::keep_only(staging, table, mixed, select).await?;
    commit.remove.extend(whole.iter().map(DataFile::without_stats));
    Ok(commit)
}

/// A tick may have added a column that no contract declares, or fixed its type for later ticks. Such
/// a table is loaded again from the other ticks' ZIPs.
async fn restore_columns(
    cx: &Context,
    head: &JournalHead<BronzeState>,
    loads: &[Load],
    notes: &mut Vec<String>,
) -> Result<()> {
    let definition = cx.definition(head.done.progress.definition).await?;
    let mut reshaped = BTreeSet::new();
    for load in loads {
        reshaped.extend(reshaped_by(cx, load, head.state(), &definition).await?);
    }
    if reshaped.is_empty() {
        return Ok(());
    }
    match reload_tables(cx, Some(reshaped)).await {
        Err(Error::Data(reason)) => {
            notes.push(format!("its rows are gone, but the columns that it added stay: {reason}"))
        }
        Err(error) => return Err(error),
        Ok(_) => {}
    }
    Ok(())
}

async fn reshaped_by(
    cx: &Context,
    load: &Load,
    bronze: &BronzeState,
    definition: &Definition,
) -> Result<Vec<TableName>> {
    let read = |number| read_entry::<BronzeState>(cx, number);
    let (before, after) = tokio::try_join!(read(load.batch - 1), read(load.batch))?;
    let mut reshaped = Vec::new();
    for (now, then) in load.tables(bronze) {
        let contract = definition.contracts.get(now).map(AsRef::as_ref);
        let shape = |bronze: &BronzeState| untyped_columns(bronze.tables.get(then), contract);
        if shape(&before.state) != shape(&after.state) {
            reshaped.push(now.clone());
        }
    }
    Ok(reshaped)
}

/// The columns whose types come from the ticks, each with what they have shown.
fn untyped_columns(
    table: Option<&BronzeTableState>,
    contract: Option<&Contract>,
) -> Vec<(FieldRef, Inferred)> {
    let Some(table) = table else { return Vec::new() };
    let declared = contract.iter().flat_map(|contract| &contract.columns);
    let typed: BTreeSet<_> = declared
        .filter(|column| column.kind.is_some())
        .map(|column| folded(&column.name))
        .collect();
    let is_untyped = |field: &FieldRef| {
        field.name() != columns::DELETED && !typed.contains(&folded(field.name()))
    };
    let untyped = table.source_fields().into_iter().filter(is_untyped);
    untyped.map(|field| (field.clone(), table.inferred_type(&field))).collect()
}
