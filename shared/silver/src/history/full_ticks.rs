//! Finds a table's full ticks in bronze's journal. Bronze's rows cannot give them: they do not say
//! their tick's mode, and an empty snapshot has none.

use std::collections::BTreeSet;

use ticklake_context::{Context, Result, concurrently};
use ticklake_core::model::tick::Verdict;
use ticklake_core::{Mode, TableName, TickId};
use ticklake_journal::{Entry, read_entry};
use ticklake_state::BronzeState;

use super::timeline::FullTick;

const MAX_PAGE: u64 = 32;

/// Those from the second of `from` onward, in order. It goes back from `newest` only as long as an
/// entry says that the table had such a tick by then, so a usual tick reads no entry.
pub(super) async fn since(
    cx: &Context,
    newest: &Entry<BronzeState>,
    table: &TableName,
    from: Option<&TickId>,
) -> Result<Vec<FullTick>> {
    let mut search = Search { names: BTreeSet::from([table.clone()]), from, found: Vec::new() };
    search.visit(newest);
    let mut end = newest.number;
    let mut page = 1;
    while end > 1 && !search.names.is_empty() {
        let start = end.saturating_sub(page).max(1);
        let entries = (start..end).rev().map(|number| read_entry::<BronzeState>(cx, number));
        for entry in concurrently(entries).await? {
            search.visit(&entry);
        }
        end = start;
        page = MAX_PAGE.min(2 * page);
    }
    search.found.sort();
    search.found.dedup();
    Ok(search.found)
}

struct Search<'a> {
    /// The names under which the table's rows were kept at the next entry to visit.
    names: BTreeSet<TableName>,
    from: Option<&'a TickId>,
    found: Vec<FullTick>,
}

impl Search<'_> {
    fn visit(&mut self, entry: &Entry<BronzeState>) {
        let tables = &entry.state.tables;
        let from = self.from.map(TickId::time);
        let is_wanted = |tick: &TickId| Some(tick.time()) >= from;
        self.names.retain(|name| {
            tables.get(name).and_then(|table| table.newest_full.as_ref()).is_some_and(is_wanted)
        });
        for tick in entry.state.ticks.iter().filter(|tick| is_wanted(&tick.tick)) {
            if let Verdict::Loaded(loaded) = &tick.verdict
                && loaded.mode == Mode::Full
                && loaded.tables.keys().any(|name| self.names.contains(name))
            {
                self.found.push(FullTick { tick: tick.tick.clone(), split: loaded.split });
            }
        }
        let renamed = self
            .names
            .iter()
            .map(|name| &tables[name])
            .filter(|table| table.renamed_in == entry.number);
        let earlier = renamed
            .flat_map(|table| table.former_names.keys())
            .filter(|old| !tables.contains_key(*old));
        self.names.extend(Vec::from_iter(earlier.cloned()));
    }
}
