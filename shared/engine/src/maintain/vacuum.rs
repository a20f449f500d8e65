//! Finds the files of a stage that nothing can need again.
//!
//! A file's name has the number of the journal entry that it was staged for. Say that we keep entry
//! 40, the *floor*, and all later ones. `part-35` can go if entry 40's tables do not have it, since no
//! later entry brings a file back. `part-43` can go if entry 43 did not commit it: its worker lost a
//! race. So no live worker's file is touched, whatever the clocks say. Files of other programs stay.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Debug;
use ticklake_context::unless_damaged;

use chrono::{DateTime, Utc};
use object_store::ObjectMeta;
use object_store::path::Path;
use serde_json::Value;
use ticklake_context::{Context, Result, concurrently};
use ticklake_core::model::layout;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::store::journal::Done;
use ticklake_core::{Error as LakeError, Stage};
use ticklake_journal::{JournalHead, StageState, read_done, read_entry};
use ticklake_state::{BronzeState, GoldState, Pin, SilverState, segment_files};
use ticklake_tables::{DataFile, LOG_FOLDER, LogListing, staged_for};

/// What must stay readable in a stage.
pub(crate) struct Keep<'a> {
    /// This entry and all later ones.
    pub floor: u64,
    /// Earlier versions too.
    pub versions: BTreeMap<TableId, BTreeSet<u64>>,
    /// See [`pinned_files`].
    pub pinned: &'a HashSet<String>,
    /// Unclaimed files this new: a reload that lost its entry to a tick copies them to a later one.
    pub staged_after: DateTime<Utc>,
    /// Other tables are not looked at.
    pub only: &'a (dyn Fn(&TableId) -> bool + Sync),
}

#[derive(Debug, Default)]
pub(crate) struct Garbage {
    pub files: Vec<ObjectMeta>,
    pub log_files: Vec<ObjectMeta>,
    /// Staged for the entry after the head, by a worker that may be alive.
    pub undecided: Vec<ObjectMeta>,
    /// Those that must exist before any log file goes, oldest first for each table.
    checkpoints: Vec<(TableId, u64)>,
}

/// A stage whose state may name files through an index.
pub(crate) trait HasIndexes: StageState {
    fn index_of(&self, _: &TableId) -> Option<&DataFile> {
        None
    }
}

impl HasIndexes for BronzeState {}

impl HasIndexes for GoldState {}

impl HasIndexes for SilverState {
    fn index_of(&self, table: &TableId) -> Option<&DataFile> {
        self.tables.get(&table.name)?.indexes.segments.as_ref()
    }
}

#[derive(Default)]
struct Folder {
    data: Vec<(u64, ObjectMeta)>,
    log: LogListing,
}

impl Garbage {
    pub async fn find<S: HasIndexes>(
        cx: &Context,
        head: &JournalHead<S>,
        keep: Keep<'_>,
    ) -> Result<Self> {
        let mut garbage = Self::default();
        let floor = match keep.floor {
            0 => Done::default(),
            number => read_done(cx, S::STAGE, number).await?,
        };
        let mut above_floor = BTreeMap::<_, Vec<_>>::new();
        let last = head.done.number;
        for (table, folder) in folders(cx, S::STAGE, layout::layer).await? {
            if !(keep.only)(&table) {
                continue;
            }
            let mut versions = keep.versions.get(&table).cloned().unwrap_or_default();
            versions.insert(floor.versions.get(&table).copied().unwrap_or(0));
            let live = garbage.trim_log(cx, &table, &folder.log, versions, &head.done).await?;
            for (entry, object) in folder.data {
                match entry {
                    _ if live.contains(file_name(&object))
                        || keep.pinned.contains(file_name(&object)) => {}
                    entry if entry <= keep.floor => garbage.files.push(object),
                    entry if entry <= last => above_floor.entry(entry).or_default().push(object),
                    _ => garbage.undecided.push(object),
                }
            }
        }
        let staged_after = keep.staged_after;
        let unclaimed = above_floor.into_iter().map(|(number, mut objects)| async move {
            // A change set may name a file that its own entry has merged with others.
            let entry = read_entry::<S>(cx, number).await?;
            let named = files_named_in(&(entry.commits, entry.state));
            objects.retain(|object| {
                !named.contains(file_name(object)) && object.last_modified <= staged_after
            });
            Ok(objects)
        });
        garbage.files.extend(concurrently(unclaimed).await?.concat());
        garbage.find_state(cx, head, &keep).await?;
        Ok(garbage)
    }

    /// Notes the log files before the oldest of `versions`, and returns the files that those have.
    async fn trim_log(
        &mut self,
        cx: &Context,
        table: &TableId,
        log: &LogListing,
        versions: BTreeSet<u64>,
        head: &Done,
    ) -> Result<HashSet<String>> {
        if let Some(through) = head.progress.retired.get(table) {
            // A stalled worker may have written one of its commits again.
            self.log_files.extend(log.before(through + 1));
            return Ok(HashSet::new());
        }
        let Some(newest) = log.newest() else { return Ok(HashSet::new()) };
        let oldest = log.oldest().ok_or_else(|| {
            // A listing beside another cleanup can show a gap without the checkpoint that covers it.
            let reason = format!("the Delta log of {table} lacks a commit");
            LakeError::Service { service: "storage", reason }
        })?;
        // An earlier cleanup may have kept less than this one would.
        let mut versions = BTreeSet::from_iter(versions.into_iter().map(|at| at.max(oldest)));
        // One that is damaged cannot be kept readable, and must not stop every cleanup.
        let current = head.versions.get(table).map_or(newest, |at| oldest.max(*at));
        for version in versions.clone().range(..current) {
            if unless_damaged(cx.check_log(table, *version).await)?.is_none() {
                versions.remove(version);
            }
        }
        versions.insert(current);
        let first = versions.first().copied().unwrap_or(0);
        self.log_files.extend(log.before(first));
        let checkpoints = BTreeSet::from([first, newest]).into_iter();
        let lacking = checkpoints.filter(|at| *at > 0 && !log.has_checkpoint(*at));
        self.checkpoints.extend(lacking.map(|at| (table.clone(), at)));
        versions.insert(newest);
        let delta = cx.table(table);
        let mut live = HashSet::new();
        for version in versions {
            live.extend(delta.snapshot(version).await?.files.into_iter().map(|file| file.path));
        }
        Ok(live)
    }

    /// A state file stays if the floor or the head names it, itself or through an index. The change
    /// sets of the entries after the floor stay too, as do all files that were staged for those.
    async fn find_state<S: HasIndexes>(
        &mut self,
        cx: &Context,
        head: &JournalHead<S>,
        keep: &Keep<'_>,
    ) -> Result<()> {
        let floor = read_entry::<S>(cx, keep.floor).await?.state;
        let states = [head.state(), &floor];
        let mut named = files_named_in(&states);
        for (table, folder) in folders(cx, S::STAGE, layout::layer_state).await? {
            if !(keep.only)(&table) {
                continue;
            }
            let is_there = |index: &&DataFile| {
                folder.data.iter().any(|(_, object)| file_name(object) == index.path)
            };
            for index in states.iter().filter_map(|state| state.index_of(&table)).filter(is_there) {
                let tombstones = segment_files::fetch(cx, &table, index, segment_files::TOMBSTONES);
                named.extend(tombstones.await?.into_iter().map(|file| file.path));
            }
            for (entry, object) in folder.data {
                if entry > head.done.number {
                    self.undecided.push(object);
                } else if entry <= keep.floor && !named.contains(file_name(&object)) {
                    self.files.push(object);
                }
            }
        }
        Ok(())
    }

    /// Spares readers the commits since the last checkpoint, and destroys nothing.
    pub async fn checkpoint(&self, cx: &Context) -> Result<u64> {
        for (table, version) in &self.checkpoints {
            cx.table(table).checkpoint(*version).await?;
        }
        Ok(self.checkpoints.len() as u64)
    }

    /// Only after [`Self::checkpoint`].
    pub async fn remove(&self, cx: &Context) -> Result<()> {
        for objects in [&self.files, &self.log_files] {
            cx.lake()
                .delete_all(objects.iter().map(|object| object.location.clone()).collect())
                .await?;
        }
        Ok(())
    }
}

/// Deletes the copies that shares have made of gold's files, where the original has gone.
pub(crate) async fn delete_shared_copies(cx: &Context) -> Result<()> {
    let mut copies = cx.lake().list(&layout::shared_files(&cx.scope)).await?;
    if copies.is_empty() {
        return Ok(());
    }
    let originals = cx.lake().list(&layout::layer(&cx.scope, Layer::Gold)).await?;
    let originals: HashSet<_> = originals.iter().map(file_name).collect();
    copies.retain(|copy| !originals.contains(file_name(copy)));
    Ok(cx.lake().delete_all(copies.into_iter().map(|copy| copy.location).collect()).await?)
}

/// The names of the data files that pins keep. They must be read after the journals' heads.
pub(crate) async fn pinned_files(cx: &Context) -> Result<HashSet<String>> {
    Ok(files_named_in(&Pin::read_all(cx).await?))
}

fn file_name(object: &ObjectMeta) -> &str {
    object.location.filename().unwrap_or_default()
}

/// The folders, by table, under the place that `root` gives for each of a stage's layers.
async fn folders(
    cx: &Context,
    stage: Stage,
    root: fn(&ticklake_core::Scope, Layer) -> Path,
) -> Result<BTreeMap<TableId, Folder>> {
    let mut found: BTreeMap<_, Folder> = BTreeMap::new();
    for layer in Layer::ALL.into_iter().filter(|layer| layer.stage() == stage) {
        let root = root(&cx.scope, layer);
        // The rest of `control` is records, of which there are many.
        let listed = match layer {
            Layer::Control => root.clone().join(TableId::processed_files().name.as_str()),
            _ => root.clone(),
        };
        for object in cx.lake().list(&listed).await? {
            let parts = object.location.prefix_match(&root).into_iter().flatten();
            let parts = Vec::from_iter(parts.map(|part| part.as_ref().to_owned()));
            let Some(table) = parts.first().and_then(|name| name.parse().ok()) else { continue };
            let table = layer.table(&table);
            if table.name.as_str() != parts[0] {
                continue;
            }
            let folder = found.entry(table).or_default();
            match &parts[1..] {
                [file] => folder.data.extend(staged_for(file).map(|entry| (entry, object))),
                [log, _] if log == LOG_FOLDER => folder.log.add(object),
                _ => {}
            }
        }
    }
    Ok(found)
}

/// Every data file that a record names, wherever it does, so that no new kind of state is missed.
fn files_named_in(record: &impl serde::Serialize) -> HashSet<String> {
    let mut left = vec![serde_json::json!(record)];
    let mut names = HashSet::new();
    while let Some(value) = left.pop() {
        match value {
            Value::String(text) if staged_for(&text).is_some() => drop(names.insert(text)),
            Value::Array(items) => left.extend(items),
            Value::Object(keys) => left.extend(keys.into_iter().map(|(_, value)| value)),
            _ => {}
        }
    }
    names
}
