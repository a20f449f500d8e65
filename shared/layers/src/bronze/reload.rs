//! Makes bronze again from the kept ZIPs, under the current definition, in one batch.
//!
//! Loading may take longer than the gap between two ticks, so it is done on the side. Ticks that
//! are loaded meanwhile are added, and only a copy within the store stands between the last look at
//! the journal and the claim.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use serde::Serialize;
use ticklake_core::layout::{self, Layer};
use ticklake_core::tick::{self, Loaded, Standing, TickOutcome, TickRecord, Verdict};
use ticklake_core::{TableName, TickId};
use ticklake_definition::Definition;
use ticklake_tables::{Commit, DataFile};

use super::{BronzeBody, BronzeTable, rename, sift, tick_range};
use crate::engine::Context;
use crate::erase::Erasures;
use crate::journal::{Commits, Position, together};
use crate::staging::Staging;
use crate::{Error, Result, columns, compact, lineage, pool};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Reloaded {
    pub ticks: u64,
    /// Ticks whose ZIP has expired and whose rows stay as they are, since a full tick supersedes them.
    pub ticks_kept: u64,
}

struct Delivered {
    record: TickRecord,
    batch: u64,
    loaded: Loaded,
}

struct Reload {
    staging: Staging,
    definition: Definition,
    erasures: Arc<Erasures>,
    /// The table that has the rows of each name that bronze has given up.
    heirs: BTreeMap<TableName, TableName>,
    seen: BTreeSet<TickId>,
    kept: BTreeSet<TickId>,
    tables: BTreeMap<TableName, Draft>,
    /// The outcomes whose counts of rescued rows have changed, each with its try.
    amended: Vec<(u32, TickOutcome)>,
}

#[derive(Default)]
struct Draft {
    state: BronzeTable,
    commit: Commit,
    small: Vec<DataFile>,
    rows: BTreeMap<TickId, u64>,
}

pub(crate) async fn reload(cx: &Context) -> Result<Reloaded> {
    loop {
        super::adopt_definition(cx).await?;
        let position = Position::<BronzeBody>::settle(cx).await?;
        let mut reload = Reload {
            staging: position.staging(cx),
            definition: cx.definition(position.done.progress.definition).await?,
            erasures: Erasures::load(cx, position.body()).await?,
            heirs: heirs(position.body()),
            seen: BTreeSet::new(),
            kept: BTreeSet::new(),
            tables: BTreeMap::new(),
            amended: Vec::new(),
        };
        let staged = reload.stage(position).await;
        let claimed = match staged {
            Ok(Some((staging, position, commits, body))) => {
                super::claim_rebuild(&staging, &position, commits, body).await?
            }
            _ => {
                reload.staging.discard().await;
                staged.map(|_| false)?
            }
        };
        if claimed {
            for (retry, outcome) in &reload.amended {
                cx.lake()
                    .put(&layout::try_outcome(&cx.scope, &outcome.tick, *retry), outcome)
                    .await?;
            }
            let ticks_kept = reload.kept.len() as u64;
            return Ok(Reloaded { ticks: reload.seen.len() as u64 - ticks_kept, ticks_kept });
        }
    }
}

fn heirs(body: &BronzeBody) -> BTreeMap<TableName, TableName> {
    let former = body.tables.iter().flat_map(|(name, table)| {
        table.former_names.keys().map(move |old| (old.clone(), name.clone()))
    });
    former.filter(|(old, _)| !body.tables.contains_key(old)).collect()
}

fn shortfall(table: &TableName) -> Error {
    Error::Data(format!(
        "the ZIPs do not give the rows that bronze has of {table}, so nothing was changed: if a table was renamed, list its old names under previous_names"
    ))
}

impl Reload {
    /// The bronze table for rows that came under `name`.
    fn table_of(&self, name: &TableName) -> TableName {
        self.definition.current(&Layer::Bronze.table(self.heirs.get(name).unwrap_or(name))).name
    }

    /// `None` where a deploy or an erasure has outdated the work.
    async fn stage(
        &mut self,
        mut position: Position<BronzeBody>,
    ) -> Result<Option<(Staging, Position<BronzeBody>, Commits, BronzeBody)>> {
        let cx = self.staging.cx.clone();
        let first = position.done.number;
        let basis =
            |at: &Position<BronzeBody>| (at.done.progress.definition, at.body().erasures.clone());
        let began_on = basis(&position);
        loop {
            let delivered = self.unseen(&position).await?;
            for tick in self.with_zips(delivered, &position).await? {
                self.load(tick).await?;
            }
            let now = Position::<BronzeBody>::settle(&cx).await?;
            if basis(&now) != began_on {
                return Ok(None);
            }
            if std::mem::replace(&mut position, now).done.number == position.done.number {
                break;
            }
        }
        let moved = position.done.number != first;
        let staging = if moved { position.staging(&cx) } else { self.staging.clone() };
        let mut commits = Commits::new();
        let mut body = position.body().without_ticks();
        for (name, before) in &position.body().tables {
            let id = Layer::Bronze.table(name);
            let mut draft = self.tables.remove(name);
            let Some(draft) = &mut draft else { continue };
            if moved {
                let folder = &cx.folder(&id);
                let copies = draft.commit.add.iter().map(|file| staging.copy(folder, file, folder));
                draft.commit.add = together(copies).await?;
            }
            let old = rename::files(&staging, &position, name).await?;
            let kept_rows = self.replace(&staging, name, old, &mut draft.commit).await?;
            let live =
                draft.rows.iter().filter(|(tick, _)| Some(*tick) >= before.newest_full.as_ref());
            let state = BronzeTable {
                rows: kept_rows + draft.rows.values().sum::<u64>(),
                live_rows: live.map(|(_, rows)| rows).sum(),
                schema: draft.state.schema.clone(),
                unsettled: draft.state.unsettled.clone(),
                hash_basis: draft.state.hash_basis.clone(),
                other_basis_through: draft.state.other_basis_through.clone(),
                ..before.clone()
            };
            if state.rows < before.rows {
                return Err(shortfall(name));
            }
            draft.commit.schema = (state.schema != before.schema).then(|| state.schema.clone());
            commits.insert(id, std::mem::take(&mut draft.commit));
            body.tables.insert(name.clone(), state);
        }
        if let Some(unknown) = self.tables.keys().next() {
            return Err(shortfall(unknown));
        }
        if moved {
            self.staging.discard().await;
        }
        lineage::bronze(&cx, position.done.number + 1, &self.definition, &commits, &mut body)
            .await?;
        Ok(Some((staging, position, commits, body)))
    }

    /// The ticks that bronze has at `position` and this reload has not, in order.
    async fn unseen(&mut self, position: &Position<BronzeBody>) -> Result<Vec<Delivered>> {
        let cx = &self.staging.cx;
        let mut ticks = tick::all(cx.lake(), &cx.scope).await?;
        ticks.retain(|tick| !self.seen.contains(tick));
        let reads = ticks
            .iter()
            .map(|tick| async { Ok(Standing::read(cx.lake(), &cx.scope, tick).await?) });
        let mut unseen = Vec::new();
        for Standing { record, outcome } in together(reads).await?.into_iter().flatten() {
            if let Some(TickOutcome { batch, verdict: Verdict::Loaded(loaded), .. }) = outcome
                && batch <= position.done.number
            {
                self.seen.insert(record.tick.clone());
                unseen.push(Delivered { record, batch, loaded });
            }
        }
        Ok(unseen)
    }

    /// Those whose ZIP is there. Refuses if one of the others is needed.
    async fn with_zips(
        &mut self,
        ticks: Vec<Delivered>,
        position: &Position<BronzeBody>,
    ) -> Result<Vec<Delivered>> {
        let cx = &self.staging.cx;
        let known = &position.body().tables;
        let heads = ticks
            .iter()
            .map(|tick| async { Ok(cx.lake().head(&tick.record.zip_key(&cx.scope)).await?) });
        let zips = together(heads).await?;
        let mut present = Vec::new();
        let mut lacking = Vec::new();
        for (tick, zip) in ticks.into_iter().zip(zips) {
            if zip.is_some() {
                present.push(tick);
                continue;
            }
            let names = tick.loaded.tables.keys();
            let names = Vec::from_iter(names.map(|name| self.table_of(name)));
            let is_spent = |name: &TableName| {
                let history = self.definition.contracts.get(name).is_some_and(|one| one.history);
                !history
                    && known
                        .get(name)
                        .is_some_and(|table| Some(&tick.record.tick) < table.newest_full.as_ref())
            };
            if !names.iter().all(is_spent) {
                lacking.push(tick.record.zip_key(&cx.scope));
                continue;
            }
            for name in names {
                // Rows that stay also keep their columns' types.
                let draft = || Draft { state: known[&name].clone(), ..Draft::default() };
                let state = &self.tables.entry(name.clone()).or_insert_with(draft).state;
                if !known[&name]
                    .stored_fields()
                    .iter()
                    .all(|field| state.stored_fields().contains(field))
                {
                    lacking.push(tick.record.zip_key(&cx.scope));
                }
            }
            self.kept.insert(tick.record.tick);
        }
        match lacking.first() {
            None => Ok(present),
            Some(key) => Err(Error::Data(format!(
                "{key} has expired or was deleted ({} in all that bronze needs), so nothing was changed: put the ZIPs back, or, unless the table keeps history, have the source send a full tick and rebuild after it",
                lacking.len()
            ))),
        }
    }

    async fn load(&mut self, Delivered { record, batch, loaded }: Delivered) -> Result<()> {
        let staging = &self.staging;
        let tick = &record.tick;
        let known =
            self.tables.iter().map(|(name, draft)| (name.clone(), draft.state.clone())).collect();
        let staged = async {
            let mut zip = self.erasures.unpack(&staging.cx, &self.definition, &record).await?;
            zip.sources
                .iter_mut()
                .for_each(|one| one.entry.table = self.table_of(&one.entry.table));
            super::tick::stage(staging, &self.definition, &known, tick, zip).await
        };
        let refused = |error: Error| match error {
            Error::Data(_) | Error::Lake(ticklake_core::Error::Refused(_)) => Error::Data(format!(
                "tick {tick} would be rejected now, so nothing was changed: {error}"
            )),
            other => other,
        };
        let mut amended = loaded.clone();
        for (name, table) in staged.await.map_err(refused)?.tables {
            amended
                .tables
                .entry(name.clone())
                .and_modify(|counts| counts.rescued = table.counts.rescued);
            let folder = staging.cx.folder(&Layer::Bronze.table(&name));
            let draft = self.tables.entry(name).or_default();
            draft.state = table.state;
            draft.rows.insert(tick.clone(), table.counts.rows);
            let mut commit = Commit { add: table.files, ..Commit::default() };
            let fields = draft.state.stored_fields();
            compact::fold_into(&mut commit, staging, folder, fields, &mut draft.small).await?;
            commit.remove.into_iter().for_each(|file| compact::withdraw(&mut draft.commit, file));
            draft.commit.add.extend(commit.add);
        }
        if amended != loaded {
            let outcome =
                TickOutcome { tick: tick.clone(), batch, verdict: Verdict::Loaded(amended) };
            self.amended.push((record.retry.number, outcome));
        }
        Ok(())
    }

    /// Has `commit` remove all of `old` but the rows of kept ticks, and returns how many those are.
    async fn replace(
        &self,
        staging: &Staging,
        name: &TableName,
        old: Vec<DataFile>,
        commit: &mut Commit,
    ) -> Result<u64> {
        let job = staging.clone();
        let kept = self.kept.clone();
        let folder = staging.cx.folder(&Layer::Bronze.table(name));
        let fates = pool::map(&staging.cx, old, move |file| {
            let may_have = |(first, last)| kept.range(first..=last).next().is_some();
            if kept.is_empty() || !tick_range(&file).is_none_or(may_have) {
                return Ok((Some(file), None, 0));
            }
            let stored = job.fetch(&folder, &file)?;
            let ticks = compact::read_as(&stored, &columns::added(columns::TICK_ID), None)?;
            let is_kept = |tick: Option<&str>| {
                tick.and_then(|id| id.parse().ok()).is_some_and(|id| kept.contains(&id))
            };
            let stays =
                BooleanArray::from(Vec::from_iter(ticks.as_string::<i32>().iter().map(is_kept)));
            match stays.true_count() as u64 {
                all if all == file.rows => Ok((None, None, all)),
                some => Ok((Some(file), sift::only(&job, &folder, &stored, &stays)?, some)),
            }
        });
        let mut rows = 0;
        for (removed, added, staying) in fates.await? {
            commit.remove.extend(removed.as_ref().map(DataFile::without_stats));
            commit.add.extend(added);
            rows += staying;
        }
        Ok(rows)
    }
}
