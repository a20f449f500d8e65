//! Finds a table's ticks in bronze's journal. Bronze's rows cannot give them: they do not say their
//! tick's mode, and an empty snapshot has none.
//!
//! A search goes back from the newest entry, and only as long as an entry says that the table had a
//! wanted tick by then. So a usual tick reads no entry.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use ticklake_context::{Context, Result, concurrently};
use ticklake_core::model::tick::Loaded;
use ticklake_core::{Mode, TableName, TickId};
use ticklake_journal::{Entry, read_entry};

use crate::{BronzeState, BronzeTableState};

const MAX_PAGE: u64 = 32;

/// A full tick that carries the table.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct FullTick {
    pub tick: TickId,
    /// See [`Loaded::split`] and [`Loaded::snapshot`].
    pub split: bool,
    pub snapshot: Vec<TickId>,
}

impl FullTick {
    /// Whether a delta is one of its parts. Those of the first release are known by their time.
    pub fn is_completed_by(&self, tick: &str) -> bool {
        let time = |tick| str::split(tick, "__").next();
        self.snapshot.iter().any(|part| part.as_str() == tick)
            || (self.split && time(tick) == time(self.tick.as_str()))
    }
}

/// The full ticks whose snapshots end in the second of `from` or later, in order.
pub async fn full_ticks_since(
    cx: &Context,
    newest: &Entry<BronzeState>,
    table: &TableName,
    from: Option<&TickId>,
) -> Result<Vec<FullTick>> {
    let mut search = Search::new(table, Wanted::FullTicks, from.map(TickId::time));
    search.run(cx, newest).await?;
    search.found.sort();
    Ok(search.found)
}

/// A table's newest tick, and its newest full one.
pub struct NewestTicks {
    pub any: Option<TickId>,
    pub full: Option<FullTick>,
}

/// As they would be without the ticks `left_out`.
pub async fn newest_ticks_without(
    cx: &Context,
    newest: &Entry<BronzeState>,
    table: &TableName,
    left_out: &BTreeSet<TickId>,
) -> Result<NewestTicks> {
    let find = async |wanted| -> Result<Option<FullTick>> {
        let mut search = Search { decided: left_out.clone(), ..Search::new(table, wanted, None) };
        search.run(cx, newest).await?;
        Ok(search.found.into_iter().max())
    };
    let any = find(Wanted::NewestTick).await?.map(|found| found.tick);
    Ok(NewestTicks { any, full: find(Wanted::NewestFullTick).await? })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    FullTicks,
    NewestFullTick,
    NewestTick,
}

struct Search {
    wanted: Wanted,
    /// The names under which the table's rows were kept at the next entry to visit.
    names: BTreeSet<TableName>,
    from: Option<DateTime<Utc>>,
    /// The ticks that a later entry has loaded or undone, which has the last word.
    decided: BTreeSet<TickId>,
    found: Vec<FullTick>,
}

impl Search {
    fn new(table: &TableName, wanted: Wanted, from: Option<DateTime<Utc>>) -> Self {
        let names = BTreeSet::from([table.clone()]);
        Self { wanted, names, from, decided: BTreeSet::new(), found: Vec::new() }
    }

    async fn run(&mut self, cx: &Context, newest: &Entry<BronzeState>) -> Result<()> {
        self.visit(newest);
        let mut end = newest.number;
        let mut page = 1;
        while end > 1 && !self.names.is_empty() {
            let start = end.saturating_sub(page).max(1);
            let entries = (start..end).rev().map(|number| read_entry::<BronzeState>(cx, number));
            for entry in concurrently(entries).await? {
                self.visit(&entry);
            }
            end = start;
            page = MAX_PAGE.min(2 * page);
        }
        Ok(())
    }

    fn visit(&mut self, entry: &Entry<BronzeState>) {
        let tables = &entry.state.tables;
        let mut names = std::mem::take(&mut self.names);
        names.retain(|name| tables.get(name).is_some_and(|table| self.may_have_more(table)));

        self.decided.extend(entry.state.undone.iter().map(|undone| undone.tick.clone()));
        for decided in &entry.state.ticks {
            if let Some(loaded) = decided.loaded()
                && loaded.tables.keys().any(|name| names.contains(name))
                && self.decided.insert(decided.tick.clone())
            {
                self.consider(&decided.tick, loaded);
            }
        }

        let renamed = names.iter().map(|name| &tables[name]);
        let renamed = renamed.filter(|table| table.renamed_in == entry.number);
        let earlier = renamed.flat_map(|table| table.former_names.keys());
        self.names = earlier.filter(|old| !tables.contains_key(*old)).cloned().collect();
        self.names.extend(names);
    }

    fn may_have_more(&self, table: &BronzeTableState) -> bool {
        let newest = match self.wanted {
            Wanted::FullTicks => table.last_part.as_ref().or(table.newest_full.as_ref()),
            Wanted::NewestFullTick => table.newest_full.as_ref(),
            Wanted::NewestTick => table.newest_tick.as_ref(),
        };
        match self.wanted {
            Wanted::FullTicks => newest.is_some_and(|tick| Some(tick.time()) >= self.from),
            _ => newest > self.found.iter().map(|found| &found.tick).max(),
        }
    }

    fn consider(&mut self, tick: &TickId, loaded: &Loaded) {
        let end = loaded.snapshot.last().unwrap_or(tick);
        let has_mode = loaded.mode == Mode::Full || self.wanted == Wanted::NewestTick;
        if has_mode && Some(end.time()) >= self.from {
            let snapshot = loaded.snapshot.clone();
            self.found.push(FullTick { tick: tick.clone(), split: loaded.split, snapshot });
        }
    }
}
