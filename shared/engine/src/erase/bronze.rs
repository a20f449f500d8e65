//! Takes a key's rows out of bronze, in the batch that puts the key on the list.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, StringArray};
use ticklake_bronze::erased_keys::{ErasedKeys, KeyFilter};
use ticklake_context::Result;
use ticklake_core::TickId;
use ticklake_core::model::layout::{Layer, TableId};
use ticklake_definition::Definition;
use ticklake_journal::{Commits, JournalHead, Staging};
use ticklake_state::{BronzeState, columns, keep_rows, read_as};
use ticklake_tables::{Commit, DataFile, StoredFile};
use ticklake_values::Rescued;

/// What one erasure looks for, and where.
pub(super) struct Target {
    /// The bronze table under each of its names, the current one first.
    pub tables: Vec<TableId>,
    pub filters: Vec<KeyFilter>,
}

impl Target {
    /// `list` has that one erasure.
    pub fn of(definition: &Definition, list: &ErasedKeys) -> Self {
        let names = &list.all[0].tables;
        let tables = names.iter().map(|name| Layer::Bronze.table(name)).collect();
        Self { tables, filters: list.filters_for(definition, &names[0]) }
    }
}

#[derive(Default)]
pub(super) struct Removal {
    pub commits: Commits,
    /// Of the table as it is called now; a copy under an earlier name is not counted again.
    pub rows: u64,
    pub live_rows: u64,
}

/// Remembers the files without a hit, so that a lost race costs only the new ones.
#[derive(Default)]
pub(super) struct Search {
    clean: HashSet<String>,
}

struct Hit {
    /// The file without those rows, if it has others and was written.
    rest: Option<DataFile>,
    rows: u64,
    live_rows: u64,
}

impl Search {
    /// Without `write` nothing is staged.
    pub async fn run(
        &mut self,
        staging: &Staging,
        head: &JournalHead<BronzeState>,
        target: &Target,
        write: bool,
    ) -> Result<Removal> {
        let cx = &staging.cx;
        let mut removal = Removal::default();
        for table in &target.tables {
            let mut files = head.files(cx, table).await?;
            files.retain(|file| !self.clean.contains(&file.path));
            let state = head.state().tables.get(&table.name);
            let full = state.and_then(|state| state.newest_full.clone());
            let job = staging.clone();
            let folder = cx.folder(table);
            let filters = target.filters.clone();
            let hits = cx.pool.map(files.clone(), move |file| {
                let stored = job.fetch(&folder, &file)?;
                let erased = find(&stored, &filters)?;
                if !erased.contains(&true) {
                    return Ok(None);
                }
                let kept = BooleanArray::from(Vec::from_iter(erased.iter().map(|hit| !hit)));
                Ok(Some(Hit {
                    rest: if write { keep_rows(&job, &folder, &stored, &kept)? } else { None },
                    rows: kept.false_count() as u64,
                    live_rows: from_tick(&stored, &erased, full.as_ref())?,
                }))
            });
            let mut commit = Commit::default();
            for (file, hit) in files.into_iter().zip(hits.await?) {
                let Some(hit) = hit else {
                    self.clean.insert(file.path);
                    continue;
                };
                commit.remove.push(file.without_stats());
                commit.add.extend(hit.rest);
                if state.is_some() {
                    removal.rows += hit.rows;
                    removal.live_rows += hit.live_rows;
                }
            }
            removal.commits.insert(table.clone(), commit);
        }
        Ok(removal)
    }
}

fn find(file: &StoredFile, filters: &[KeyFilter]) -> Result<Vec<bool>> {
    let rescued = read_as(file, &columns::added(columns::RESCUED), None)?;
    let rescued = Rescued::from_column(rescued.as_string())?;
    let mut hits = vec![false; file.rows()];
    let read = |name: &str| {
        let fields = file.schema().fields();
        let mut found = Vec::new();
        if let Some(at) = columns::position(fields, name) {
            found.extend(file.column(fields[at].name(), None)?);
        }
        if let Some(texts) = rescued.of(name) {
            let texts: StringArray = (0..file.rows()).map(|row| texts.get(&row)).collect();
            found.push(Arc::new(texts) as ArrayRef);
        }
        Ok(found)
    };
    filters.iter().try_for_each(|filter| filter.mark(&mut hits, read))?;
    Ok(hits)
}

/// How many of the erased rows are of `tick` or a later one.
fn from_tick(file: &StoredFile, erased: &[bool], tick: Option<&TickId>) -> Result<u64> {
    let ticks = read_as(file, &columns::added(columns::TICK_ID), None)?;
    let rows = ticks.as_string::<i32>().iter().zip(erased);
    Ok(rows.filter(|(id, hit)| **hit && *id >= tick.map(TickId::as_str)).count() as u64)
}
