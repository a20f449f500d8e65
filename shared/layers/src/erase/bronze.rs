//! Takes a key's rows out of bronze, in the batch that puts the key on the list.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, StringArray};
use ticklake_core::TickId;
use ticklake_core::layout::{Layer, TableId};
use ticklake_tables::{Commit, DataFile, StoredFile};
use ticklake_values::Rescued;

use super::list::Sought;
use crate::bronze::{BronzeBody, sift};
use crate::journal::{Commits, Position};
use crate::staging::Staging;
use crate::{Result, columns, compact, pool};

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
    rest: Option<DataFile>,
    rows: u64,
    live_rows: u64,
}

impl Search {
    /// `tables` are the table's names, the current one first. Without `write` nothing is staged.
    pub async fn run(
        &mut self,
        staging: &Staging,
        position: &Position<BronzeBody>,
        (tables, sought): (&[TableId], &[Sought]),
        write: bool,
    ) -> Result<Removal> {
        let cx = &staging.cx;
        let mut removal = Removal::default();
        for table in tables.iter().filter(|table| table.layer == Layer::Bronze) {
            let Some(version) = position.done.versions.get(table) else { continue };
            let mut files = cx.table(table).snapshot(*version).await?.files;
            files.retain(|file| !self.clean.contains(&file.path));
            let state = position.body().tables.get(&table.name);
            let full = state.and_then(|state| state.newest_full.clone());
            let job = staging.clone();
            let folder = cx.folder(table);
            let sought = sought.to_vec();
            let hits = pool::map(cx, files.clone(), move |file| {
                let stored = job.fetch(&folder, &file)?;
                let erased = find(&stored, &sought)?;
                if !erased.contains(&true) {
                    return Ok(None);
                }
                let kept = BooleanArray::from(Vec::from_iter(erased.iter().map(|hit| !hit)));
                Ok(Some(Hit {
                    rest: if write { sift::only(&job, &folder, &stored, &kept)? } else { None },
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

fn find(file: &StoredFile, sought: &[Sought]) -> Result<Vec<bool>> {
    let rescued = compact::read_as(file, &columns::added(columns::RESCUED), None)?;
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
    sought.iter().try_for_each(|one| one.mark(&mut hits, read))?;
    Ok(hits)
}

/// How many of the erased rows are of `tick` or a later one.
fn from_tick(file: &StoredFile, erased: &[bool], tick: Option<&TickId>) -> Result<u64> {
    let ticks = compact::read_as(file, &columns::added(columns::TICK_ID), None)?;
    let rows = ticks.as_string::<i32>().iter().zip(erased);
    Ok(rows.filter(|(id, hit)| **hit && *id >= tick.map(TickId::as_str)).count() as u64)
}
