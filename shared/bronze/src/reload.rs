//! Makes bronze again from the kept ZIPs, under the current definition, in one batch.
//!
//! Loading may take longer than the gap between two ticks, so it is done on the side, while ticks go
//! on arriving. Those are then added, until a look at the journal finds nothing new. Only a copy
//! within the store stands between that look and the claim, so live ticks cannot starve a reload.

use crate::entry::claim_as_operator;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;
use ticklake_context::unless_damaged;
use ticklake_state::processed_files;
use ticklake_tables::DeltaSchema;

use arrow::array::{AsArray, BooleanArray};
use object_store::path::Path;
use serde::Serialize;
use ticklake_context::{Context, Error, Result, concurrently};
use ticklake_core::model::layout;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::model::tick::{Loaded, TickOutcome, TickRecord, Verdict};
use ticklake_core::ticks::attempts::{LatestAttempt, all_ticks};
use ticklake_core::{TableName, TickId};
use ticklake_definition::Definition;
use ticklake_journal::{Commits, JournalHead, NewEntry, Staging};
use ticklake_state::{
    BronzeState, BronzeTableState, columns, compact, keep_rows, read_as, tick_range,
};
use ticklake_tables::{Commit, DataFile};

use crate::entry::recover_head;
use crate::erased_keys::ErasedKeys;
use crate::lineage::record_lineage;
use crate::rename;
use crate::run::adopt_definition;
use crate::tick::{self, StagedTick};
use crate::upkeep::claim_with_rebuild;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Reloaded {
    pub ticks: u64,
    /// Ticks whose ZIP has expired and whose rows stay as they are, since a full tick supersedes them.
    pub ticks_kept: u64,
}

/// Silver and gold start afresh at their next runs. Whatever was deleted or zeroed is restored.
pub async fn reload(cx: &Context) -> Result<Reloaded> {
    reload_tables(cx, None).await
}

/// With `only`, the other tables stay as they are, in every layer.
pub(crate) async fn reload_tables(
    cx: &Context,
    only: Option<BTreeSet<TableName>>,
) -> Result<Reloaded> {
    loop {
        // A rename cannot copy a damaged table, and so has to wait for this.
        unless_damaged(adopt_definition(cx).await)?;
        let head = recover_head(cx).await?;
        let mut reload = Reload::new(cx, &head, only.clone()).await?;
        let staged = reload.stage(head).await;
        let Some(StagedBatch { head, staging, new }) =
            reload.staging.discard_on_error(staged).await?
        else {
            reload.staging.discard().await;
            continue;
        };
        let claimed = match only {
            None => claim_with_rebuild(&head, &staging, new).await?,
            Some(_) => claim_as_operator(&head, &staging, new).await?,
        };
        if claimed.is_won() {
            return reload.write_amended_outcomes().await;
        }
    }
}

/// A tick that bronze has, as its records give it.
struct LoadedTick {
    record: TickRecord,
    batch: u64,
    loaded: Loaded,
}

/// A table as far as it has been loaded again.
#[derive(Default)]
struct NewTable {
    state: BronzeTableState,
    commit: Commit,
    small_files: Vec<DataFile>,
    rows_by_tick: BTreeMap<TickId, u64>,
}

/// What is ready to be claimed.
struct StagedBatch {
    head: JournalHead<BronzeState>,
    staging: Staging,
    new: NewEntry<BronzeState>,
}

struct Reload {
    staging: Staging,
    definition: Definition,
    erased_keys: Arc<ErasedKeys>,
    only: Option<BTreeSet<TableName>>,
    processed_files: Vec<processed_files::Row>,
    /// For each name that bronze has given up, the table that has its rows.
    renamed_to: BTreeMap<TableName, TableName>,
    seen: BTreeSet<TickId>,
    /// Those of them that have no ZIP, and keep the rows that they have.
    kept: BTreeSet<TickId>,
    tables: BTreeMap<TableName, NewTable>,
    /// The outcomes whose counts of rescued rows have changed, each with its attempt's number.
    amended: Vec<(u32, TickOutcome)>,
}

impl Reload {
    async fn new(
        cx: &Context,
        head: &JournalHead<BronzeState>,
        only: Option<BTreeSet<TableName>>,
    ) -> Result<Self> {
        let definition = cx.definition(head.done.progress.definition).await?;
        Ok(Self {
            staging: head.staging(cx),
            definition: head.state().with_remembered_names(definition),
            erased_keys: ErasedKeys::load(cx, head.state()).await?,
            renamed_to: rename::renamed_to(head.state()),
            only,
            processed_files: Vec::new(),
            seen: BTreeSet::new(),
            kept: BTreeSet::new(),
            tables: BTreeMap::new(),
            amended: Vec::new(),
        })
    }

    /// `None` where a deploy, an undo or an erasure has outdated the work.
    async fn stage(&mut self, first_head: JournalHead<BronzeState>) -> Result<Option<StagedBatch>> {
        let cx = self.staging.cx.clone();
        let first_number = first_head.done.number;
        let Some(head) = self.load_until_caught_up(first_head).await? else { return Ok(None) };

        let mut staging = self.staging.clone();
        if head.done.number != first_number {
            staging = self.restage_for(&head).await?;
        }
        let mut new = head.next_entry(Commits::new(), head.state().for_next_entry());
        for (name, before) in &head.state().tables {
            if let Some(table) = self.tables.remove(name) {
                let (commit, state) =
                    self.replace_table(&staging, &head, name, before, table).await?;
                new.commits.insert(Layer::Bronze.table(name), commit);
                new.state.tables.insert(name.clone(), state);
            }
        }
        if let Some(unknown) = self.tables.keys().next() {
            return Err(rows_do_not_match(unknown));
        }
        if self.only.is_none() {
            self.restore_processed_files(&staging, &head, &mut new).await?;
        }
        new.state.wakes_silver = true;
        record_lineage(&cx, head.next_number(), &self.definition, &mut new).await?;
        Ok(Some(StagedBatch { head, staging, new }))
    }

    /// Only if it is damaged, since its rows say when each file was first loaded.
    async fn restore_processed_files(
        &mut self,
        staging: &Staging,
        head: &JournalHead<BronzeState>,
        new: &mut NewEntry<BronzeState>,
    ) -> Result<()> {
        let id = TableId::processed_files();
        let Some(version) = head.done.versions.get(&id) else { return Ok(()) };
        if unless_damaged(staging.cx.check_table(&id, *version).await)?.is_none() {
            let mut commit = head.commit_that_restarts(&staging.cx, &id).await?;
            commit.schema = Some(DeltaSchema(processed_files::schema()));
            let rows = std::mem::take(&mut self.processed_files);
            if !rows.is_empty() {
                commit.add.push(processed_files::stage(staging, rows).await?);
            }
            new.commits.insert(id, commit);
        }
        Ok(())
    }

    fn is_wanted(&self, name: &TableName) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&self.table_of(name)))
    }

    /// Returns the head whose ticks have all been loaded; `None` as for [`Self::stage`].
    async fn load_until_caught_up(
        &mut self,
        mut head: JournalHead<BronzeState>,
    ) -> Result<Option<JournalHead<BronzeState>>> {
        loop {
            let unseen = self.unseen_ticks(&head).await?;
            for tick in self.ticks_with_zips(unseen, head.state()).await? {
                self.load(tick).await?;
            }
            let newer = recover_head(&self.staging.cx).await?;
            if newer.done.progress.definition != head.done.progress.definition
                || newer.state().erasures != head.state().erasures
                || newer.done.progress.arrivals.undone != head.done.progress.arrivals.undone
            {
                return Ok(None);
            }
            if newer.done.number == head.done.number {
                return Ok(Some(newer));
            }
            head = newer;
        }
    }

    /// A file's name has the number of the entry that it was staged for, and cleanup goes by that.
    /// So once the journal has moved on, the files are copied to names for the entry after `head`.
    async fn restage_for(&mut self, head: &JournalHead<BronzeState>) -> Result<Staging> {
        let staging = head.staging(&self.staging.cx);
        for (name, table) in &mut self.tables {
            let folder = &staging.cx.folder(&Layer::Bronze.table(name));
            let copies = table.commit.add.iter().map(|file| staging.copy(folder, file, folder));
            table.commit.add = concurrently(copies).await?;
        }
        self.staging.discard().await;
        Ok(staging)
    }

    /// The bronze table for rows that came under `name`.
    fn table_of(&self, name: &TableName) -> TableName {
        let name = self.renamed_to.get(name).unwrap_or(name);
        self.definition.current(&Layer::Bronze.table(name)).name
    }

    /// The ticks that bronze has at `head` and this reload has not, in order.
    async fn unseen_ticks(&mut self, head: &JournalHead<BronzeState>) -> Result<Vec<LoadedTick>> {
        let cx = &self.staging.cx;
        let mut ticks = all_ticks(cx.lake(), &cx.scope).await?;
        ticks.retain(|tick| !self.seen.contains(tick));
        let reads = ticks
            .iter()
            .map(|tick| async { Ok(LatestAttempt::read(cx.lake(), &cx.scope, tick).await?) });
        let mut unseen = Vec::new();
        for LatestAttempt { record, outcome, .. } in
            concurrently(reads).await?.into_iter().flatten()
        {
            if let Some(TickOutcome { batch, verdict: Verdict::Loaded(loaded), .. }) = outcome
                && batch <= head.done.number
            {
                self.seen.insert(record.tick.clone());
                if self.only.is_none() || loaded.tables.keys().any(|name| self.is_wanted(name)) {
                    unseen.push(LoadedTick { record, batch, loaded });
                }
            }
        }
        Ok(unseen)
    }

    /// Those whose ZIP is there. Refuses if one of the others is needed.
    async fn ticks_with_zips(
        &mut self,
        ticks: Vec<LoadedTick>,
        bronze: &BronzeState,
    ) -> Result<Vec<LoadedTick>> {
        let cx = &self.staging.cx.clone();
        let lookups = ticks
            .iter()
            .map(|tick| async { Ok(cx.lake().head(&tick.record.zip_key(&cx.scope)).await?) });
        let zips = concurrently(lookups).await?;
        let mut present = Vec::new();
        let mut needed = Vec::new();
        for (tick, zip) in ticks.into_iter().zip(zips) {
            if zip.is_some() {
                present.push(tick);
            } else if !self.keep_rows_of(&tick, bronze) {
                needed.push(tick.record.zip_key(&cx.scope));
            }
        }
        match needed.first() {
            None => Ok(present),
            Some(key) => Err(Error::Data(format!(
                "{key} has expired or was deleted ({} in all that bronze needs), so nothing was changed: put the ZIPs back, or, unless the table keeps history, have the source send a full tick and rebuild after it",
                needed.len()
            ))),
        }
    }

    /// Has a tick without a ZIP keep its rows, and returns whether it can. It can if nothing reads
    /// those rows any more, and if their columns can keep their types.
    fn keep_rows_of(&mut self, tick: &LoadedTick, bronze: &BronzeState) -> bool {
        let id = &tick.record.tick;
        for name in tick.loaded.tables.keys() {
            if !self.is_wanted(name) {
                continue;
            }
            let name = self.table_of(name);
            let Some(before) = bronze.tables.get(&name) else { return false };
            let keeps_history =
                self.definition.contracts.get(&name).is_some_and(|contract| contract.history);
            let is_superseded = Some(id) < before.newest_full.as_ref();
            if keeps_history || !is_superseded {
                return false;
            }
            let with_old_types = || NewTable { state: before.clone(), ..NewTable::default() };
            let new_fields =
                self.tables.entry(name).or_insert_with(with_old_types).state.stored_fields();
            if !before.stored_fields().iter().all(|field| new_fields.contains(field)) {
                return false;
            }
        }
        self.kept.insert(id.clone());
        true
    }

    async fn load(&mut self, LoadedTick { record, batch, loaded }: LoadedTick) -> Result<()> {
        let tick = &record.tick;
        let staged = self.stage_tick(&record).await.map_err(|error| {
            if !tick::is_ticks_fault(&error) {
                return error;
            }
            Error::Data(format!(
                "tick {tick} would be rejected now, so nothing was changed: {error}"
            ))
        })?;
        self.processed_files.extend(staged.processed_files);
        let mut amended = loaded.clone();
        for (name, staged) in staged.tables {
            if let Some(counts) = amended.tables.get_mut(&name) {
                counts.rescued = staged.counts.rescued;
            }
            let folder = self.staging.cx.folder(&Layer::Bronze.table(&name));
            let table = self.tables.entry(name).or_default();
            table.state = staged.state;
            table.rows_by_tick.insert(tick.clone(), staged.counts.rows);

            // Small files are merged on the way, as they were when the ticks first came.
            let mut step = Commit { add: staged.files, ..Commit::default() };
            let fields = table.state.stored_fields();
            compact::add_to_commit(
                &mut step,
                &self.staging,
                folder,
                fields,
                &mut table.small_files,
            )
            .await?;
            for file in step.remove {
                compact::remove_file(&mut table.commit, file);
            }
            table.commit.add.extend(step.add);
        }
        if amended != loaded {
            let outcome =
                TickOutcome { tick: tick.clone(), batch, verdict: Verdict::Loaded(amended) };
            self.amended.push((record.retry.number, outcome));
        }
        Ok(())
    }

    async fn stage_tick(&self, record: &TickRecord) -> Result<StagedTick> {
        let mut unpacked =
            self.erased_keys.unpack(&self.staging.cx, &self.definition, record).await?;
        for file in &mut unpacked.files {
            file.entry.table = self.table_of(&file.entry.table);
        }
        unpacked.files.retain(|file| self.is_wanted(&file.entry.table));
        let tables = self.tables.iter();
        let known = tables.map(|(name, table)| (name.clone(), table.state.clone())).collect();
        tick::stage(&self.staging, &self.definition, &known, &record.tick, unpacked).await
    }

    /// The commit that swaps a table's old files for the new, and its state afterwards.
    async fn replace_table(
        &self,
        staging: &Staging,
        head: &JournalHead<BronzeState>,
        name: &TableName,
        before: &BronzeTableState,
        table: NewTable,
    ) -> Result<(Commit, BronzeTableState)> {
        let NewTable { state: loaded, mut commit, rows_by_tick, .. } = table;
        let id = Layer::Bronze.table(name);
        let kept_rows =
            unless_damaged(self.remove_old_rows(staging, head, &id, &mut commit).await)?;
        if kept_rows.is_none() {
            commit.reset = head.commit_that_restarts(&staging.cx, &id).await?.reset;
        }
        // The superseded rows of a damaged table are lost with it, where their ZIPs have expired.
        let may_have_lost_rows = kept_rows.is_none() && !self.kept.is_empty();
        let kept_rows = kept_rows.unwrap_or(0);
        let live =
            rows_by_tick.iter().filter(|(tick, _)| Some(*tick) >= before.newest_full.as_ref());
        let state = BronzeTableState {
            rows: kept_rows + rows_by_tick.values().sum::<u64>(),
            live_rows: live.map(|(_, rows)| rows).sum(),
            schema: loaded.schema,
            all_null_columns: loaded.all_null_columns,
            inferred: loaded.inferred,
            hash_basis: loaded.hash_basis,
            old_hashes_through: loaded.old_hashes_through,
            drift: loaded.drift,
            rewritten_in: head.next_number(),
            ..before.clone()
        };
        if state.rows < before.rows && !may_have_lost_rows {
            return Err(rows_do_not_match(name));
        }
        let needs_schema = commit.reset.is_some() || state.schema != before.schema;
        commit.schema = needs_schema.then(|| state.schema.clone());
        Ok((commit, state))
    }

    /// Has `commit` remove all of a table but the rows of kept ticks, and returns how many those are.
    async fn remove_old_rows(
        &self,
        staging: &Staging,
        head: &JournalHead<BronzeState>,
        table: &TableId,
        commit: &mut Commit,
    ) -> Result<u64> {
        head.check_log(&staging.cx, table).await?;
        let files = head.files(&staging.cx, table).await?;
        let job = staging.clone();
        let kept = self.kept.clone();
        let folder = staging.cx.folder(table);
        let keep = move |file| only_ticks(&job, &folder, file, &kept);
        let remainders = staging.cx.pool.map(files.clone(), keep).await?;
        let mut kept_rows = 0;
        for (file, remainder) in files.iter().zip(remainders) {
            kept_rows += remainder.as_ref().map_or(0, |remainder| remainder.rows);
            if remainder.as_ref().is_none_or(|remainder| remainder.path != file.path) {
                commit.remove.push(file.without_stats());
                commit.add.extend(remainder);
            }
        }
        Ok(kept_rows)
    }

    async fn write_amended_outcomes(self) -> Result<Reloaded> {
        let cx = &self.staging.cx;
        for (attempt, outcome) in &self.amended {
            cx.lake()
                .put(&layout::attempt_outcome(&cx.scope, &outcome.tick, *attempt), outcome)
                .await?;
        }
        let ticks_kept = self.kept.len() as u64;
        Ok(Reloaded { ticks: self.seen.len() as u64 - ticks_kept, ticks_kept })
    }
}

/// A file with only the rows of `ticks`: `file` itself if it has no others, and `None` if it has
/// none of theirs.
fn only_ticks(
    staging: &Staging,
    folder: &Path,
    file: DataFile,
    ticks: &BTreeSet<TickId>,
) -> Result<Option<DataFile>> {
    let has_one_within = |(first, last)| ticks.range(first..=last).next().is_some();
    if ticks.is_empty() || !tick_range(&file).is_none_or(has_one_within) {
        return Ok(None);
    }
    let stored = staging.fetch(folder, &file)?;
    let row_ticks = read_as(&stored, &columns::added(columns::TICK_ID), None)?;
    let is_wanted = |tick: Option<&str>| {
        tick.and_then(|id| id.parse().ok()).is_some_and(|id| ticks.contains(&id))
    };
    let wanted =
        BooleanArray::from(Vec::from_iter(row_ticks.as_string::<i32>().iter().map(is_wanted)));
    if wanted.true_count() as u64 == file.rows {
        return Ok(Some(file));
    }
    keep_rows(staging, folder, &stored, &wanted)
}

fn rows_do_not_match(table: &TableName) -> Error {
    Error::Data(format!(
        "the ZIPs do not give the rows that bronze has of {table}, so nothing was changed: if a table was renamed, list its old names under previous_names"
    ))
}
