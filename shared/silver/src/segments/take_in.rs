//! Takes bronze files into a segmented table, by the steps that [`super`] lists.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use futures::TryStreamExt;
use ticklake_context::Result;
use ticklake_state::{BronzeTableState, ChangeSet, Indexes, tick_range};
use ticklake_tables::{Commit, DataFile};

use super::buckets::Buckets;
use super::commit::commit_segments;
use super::join::{self, Joining};
use super::key_index::{self, HASH_BUCKETS};
use super::route::{Routed, route};
use super::strays::Strays;
use crate::inputs::BronzeReader;
use crate::segments::{
    ChangeLog, MergeJob, Segment, SegmentedTable, Sides, Sign, Sorter, split_into_jobs,
};

/// What a table is to take in.
pub(crate) struct Delivery {
    pub reader: Arc<BronzeReader>,
    pub files: Vec<DataFile>,
    /// The table in bronze, after the new batches.
    pub bronze: BronzeTableState,
    /// The table's own, so far.
    pub indexes: Indexes,
    pub scope: Scope,
    /// False where the table is made again, and so has no change set.
    pub records_changes: bool,
}

impl Delivery {
    /// Valid or not.
    pub fn rows(&self) -> usize {
        self.files.iter().map(|file| file.rows as usize).sum()
    }
}

/// Which keys a delivery bears on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Those that it has a changed row for.
    ChangedKeys,
    /// Those that it has any row for.
    DeliveredKeys,
    /// All: it has a full tick that the history must note for each.
    EveryKey,
    /// All: it has a full tick, and no other key stays.
    Supersedes,
}

/// What came of one job.
#[derive(Default)]
pub(crate) struct Merged {
    /// They take the place of the job's, unless no job has changed that one.
    pub segments: Vec<Segment>,
    pub changed: bool,
    /// The keys under which the table's newest snapshot has different rows.
    pub duplicate_keys: u64,
}

pub(crate) struct TakenIn {
    pub indexes: Indexes,
    pub changes: Option<ChangeSet>,
    pub duplicate_keys: u64,
}

/// What differs between a silver table and a history.
pub(crate) trait MergeRules: Send + Sync {
    /// Merges a job's rows with its segment, and tells the log, if there is one.
    fn merge(
        &self,
        table: &SegmentedTable,
        job: &MergeJob,
        sides: &Sides,
        log: Option<&ChangeLog>,
    ) -> Result<Merged>;
}

/// The position of the segment that a job had, and its result.
type Outcome = (Option<usize>, Merged);

/// Adds what the delivery changes to `commit`.
pub(crate) async fn take_in(
    table: Arc<SegmentedTable>,
    mut delivery: Delivery,
    rules: Box<dyn MergeRules>,
    commit: &mut Commit,
) -> Result<TakenIn> {
    // Rows are laid out in the order of their arrival.
    delivery.files.sort_by_cached_key(|file| {
        let first_row = file.statistic("minValues", ticklake_state::columns::SOURCE_ROW);
        (tick_range(file), first_row.and_then(|row| row.as_i64()))
    });
    let delivery = Arc::new(delivery);
    let cx = &table.staging.cx;
    let mut before = table.read_index(delivery.indexes.segments.as_ref()).await?;
    for segment in &mut before {
        segment.superseded = delivery.scope == Scope::Supersedes;
    }
    let stored = Vec::from_iter(before.iter().filter_map(|segment| segment.file.clone()));
    let entries = Arc::new(Buckets::new(&table, HASH_BUCKETS));
    // Readers need all of the table's files, although the merge reads only some.
    let (routed, checked) = tokio::join!(
        route(&table, &delivery, &before, &entries),
        cx.check_files(&table.folder, &stored)
    );
    checked?;
    let Routed { segments, sorter, last_group, key_runs } = routed?;

    let merger = Arc::new(Merger {
        table: table.clone(),
        rules,
        scope: delivery.scope,
        log: delivery.records_changes.then(|| ChangeLog::new(&table)),
        strays: Strays::new(&table, last_group, &entries, delivery.rows())?,
    });
    let outcomes = merger.merge_all(sorter, &segments).await?;
    let duplicate_keys = outcomes.iter().map(|(_, merged)| merged.duplicate_keys).sum();
    merger.log_whole_files(&stored, &segments, &outcomes);
    let after = segments_after(segments, outcomes);

    let indexes = &delivery.indexes;
    let has_key_index = !key_runs.is_empty() || entries.count() > 0;
    let last_group = if has_key_index { merger.strays.own_group } else { indexes.last_group };
    let write_segments = async {
        let after = join::join(&table, after, Joining::Trail).await?;
        commit_segments(&table, indexes.segments.as_ref(), &before, after, commit).await
    };
    let write_keys = key_index::add(&table, key_runs, entries);
    let write_changes =
        cx.pool.spawn(move || merger.log.as_ref().map(ChangeLog::finish).transpose());
    // All are waited for, so that a failure leaves no file behind that nobody knows of.
    let (segment_index, key_runs, changes) =
        tokio::join!(write_segments, write_keys, write_changes);
    let first_key = table.first_key();
    let indexes = Indexes { segments: segment_index?, first_key, key_runs: key_runs?, last_group };
    Ok(TakenIn { indexes, changes: changes?, duplicate_keys })
}

struct Merger {
    table: Arc<SegmentedTable>,
    rules: Box<dyn MergeRules>,
    scope: Scope,
    log: Option<ChangeLog>,
    strays: Strays,
}

impl Merger {
    async fn merge_all(
        self: &Arc<Self>,
        sorter: Arc<Sorter>,
        segments: &[Segment],
    ) -> Result<Vec<Outcome>> {
        let mut outcomes = self.merge_sorted(sorter, segments).await?;
        outcomes.extend(self.merge_sorted(self.strays.sorter.clone(), segments).await?);
        if self.scope == Scope::EveryKey {
            let visited = visited(&outcomes);
            let others = (0..segments.len()).filter(|at| !visited.contains(at));
            let jobs = others.map(|at| MergeJob::without_rows(segments[at].clone(), at));
            let merger = self.clone();
            let merges =
                self.table.staging.cx.pool.map(jobs.collect(), move |job| merger.merge(job));
            outcomes.extend(merges.await?);
        }
        Ok(outcomes)
    }

    async fn merge_sorted(
        self: &Arc<Self>,
        sorter: Arc<Sorter>,
        segments: &[Segment],
    ) -> Result<Vec<Outcome>> {
        let table = &self.table;
        let jobs = split_into_jobs(
            sorter.into_sorted(),
            table.clone(),
            Some(table.group_column()),
            table.compiled.keys.clone(),
            segments.to_vec(),
        );
        let merger = self.clone();
        table.staging.cx.pool.stream(jobs, move |job| merger.merge(job)).try_collect().await
    }

    fn merge(&self, job: MergeJob) -> Result<Outcome> {
        let table = self.table.as_ref();
        let is_resent =
            |rows: &RecordBatch| !rows.column(table.resent_column()).as_boolean().has_false();
        if self.scope == Scope::ChangedKeys
            && job.segment.is_some()
            && job.covers_whole_segment()
            && job.incoming.iter().all(is_resent)
        {
            return Ok((job.replaces, Merged::default()));
        }
        let mut sides = Sides::read(table, &job)?;
        let mut group = job.group;
        if let Some(leaving) = self.strays.find(&job, &sides) {
            let (staying, strays) = sides.split_off(table, &leaving)?;
            self.strays.add(strays, &staying)?;
            sides = staying;
            group = self.strays.moved_group;
        }
        let mut merged = self.rules.merge(table, &job, &sides, self.log.as_ref())?;
        merged.changed |= group != job.group;
        merged.segments.iter_mut().for_each(|segment| segment.group = group);
        Ok((job.replaces, merged))
    }

    /// The files that were copied in, and those that a full tick has no row for.
    fn log_whole_files(&self, stored: &[DataFile], segments: &[Segment], outcomes: &[Outcome]) {
        let Some(log) = &self.log else { return };
        let stored: HashSet<_> = stored.iter().map(|file| &file.path).collect();
        let visited = visited(outcomes);
        for (at, segment) in segments.iter().enumerate() {
            if segment.file.as_ref().is_some_and(|file| !stored.contains(&file.path)) {
                log.add_files(Sign::Added, &segment.file);
            } else if segment.superseded && !visited.contains(&at) {
                log.add_files(Sign::Removed, &segment.file);
            }
        }
    }
}

fn visited(outcomes: &[Outcome]) -> HashSet<usize> {
    outcomes.iter().filter_map(|(position, _)| *position).collect()
}

/// A segment that several jobs share stays only if none changed it.
fn segments_after(segments: Vec<Segment>, outcomes: Vec<Outcome>) -> Vec<Segment> {
    let visited = visited(&outcomes);
    let changed = outcomes.iter().filter(|(_, merged)| merged.changed);
    let replaced: HashSet<_> = changed.filter_map(|(position, _)| *position).collect();
    let mut after = Vec::new();
    for (at, segment) in segments.into_iter().enumerate() {
        // A full tick that has no row for a segment has removed all of its keys.
        let is_gone = segment.superseded && !visited.contains(&at);
        if !replaced.contains(&at) && !is_gone {
            after.push(segment);
        }
    }
    for (position, merged) in outcomes {
        if position.is_none_or(|at| replaced.contains(&at)) {
            after.extend(merged.segments);
        }
    }
    after
}
