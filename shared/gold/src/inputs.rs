//! The tables that a step reads, and what has changed in each since the step last ran.

use std::collections::BTreeMap;
use std::sync::Arc;

use ticklake_catalog::Catalog;
use ticklake_context::{Context, Result, concurrently, fingerprint};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_incremental::{Changed, Input, Inputs, Ranges, SignedFiles};
use ticklake_jobs::PackedSchema;
use ticklake_journal::{Entry, JournalHead, read_entry};
use ticklake_sql::MEANING;
use ticklake_state::{
    ChangeSet, InputVersions, SilverState, StepMemory, columns, read_as, segment_files,
};
use ticklake_tables::{DataFile, Snapshot, StoredFile};
use tokio::sync::OnceCell;

use crate::place::Place;
use crate::recipe::Columns;

/// What has happened since gold's newest entry.
pub(crate) struct News<'a> {
    cx: &'a Context,
    pub silver: &'a JournalHead<SilverState>,
    /// The silver entry that gold has read. Cleanup keeps the change sets of all later ones.
    seen: u64,
    /// Those between that one and the head.
    between: OnceCell<Vec<Entry<SilverState>>>,
    /// The gold tables that this refresh has changed, each with its fingerprint before.
    pub gold: BTreeMap<TableId, (String, Changed)>,
}

impl<'a> News<'a> {
    pub fn new(cx: &'a Context, silver: &'a JournalHead<SilverState>, seen: u64) -> Self {
        Self { cx, silver, seen, between: OnceCell::new(), gold: BTreeMap::new() }
    }

    /// In order.
    pub async fn silver_entries(&self) -> Result<impl Iterator<Item = &Entry<SilverState>>> {
        let head = &self.silver.entry;
        let reads = (self.seen + 1..head.number).map(|number| read_entry(self.cx, number));
        let between = self.between.get_or_try_init(|| concurrently(reads)).await?;
        Ok(between.iter().chain((head.number > self.seen).then_some(head)))
    }

    /// `None` where the table was made again since that version, or gold is too far behind.
    async fn in_silver(&self, id: &TableId, since: u64) -> Result<Option<Changed>> {
        let entries = self.silver_entries().await?;
        let mut entries =
            entries.skip_while(|entry| entry.versions_before.get(id) != Some(&since)).peekable();
        if entries.peek().is_none() {
            return Ok(None);
        }
        let mut changed = Changed::default();
        let mut files = Vec::new();
        for entry in entries {
            let Some(commit) = entry.commits.get(id) else { continue };
            if id.layer == Layer::Reference {
                // A copy changes by whole files.
                if commit.schema.is_some() || commit.reset.is_some() {
                    return Ok(None);
                }
                changed.removed_files.extend(commit.remove.iter().cloned());
                changed.added_files.extend(commit.add.iter().map(DataFile::without_stats));
                continue;
            }
            let set = match entry.state.changes.get(&id.name) {
                Some(set) => set,
                None if commit.compacts || commit.only_describes() => continue,
                None => return Ok(None),
            };
            changed.removed_files.extend(set.removed_files.iter().cloned());
            changed.added_files.extend(set.added_files.iter().cloned());
            files.extend(set.signed_rows.iter().cloned());
        }
        if !files.is_empty() {
            let folder = self.cx.state_folder(id);
            changed.signed = Some(SignedFiles { folder, files, sign: ChangeSet::SIGN });
        }
        Ok(Some(changed))
    }

    /// From the index of a table with a key, for the key's first column.
    async fn silver_ranges(&self, id: &TableId) -> Result<Option<Ranges>> {
        let table = self.silver.state().tables.get(&id.name);
        let Some(table) = table.filter(|_| id.layer == Layer::Silver) else { return Ok(None) };
        let (Some(index), Some(name)) = (&table.indexes.segments, &table.indexes.first_key) else {
            return Ok(None);
        };
        let Some((_, key)) = table.schema.0.column_with_name(name) else { return Ok(None) };
        let index = StoredFile::fetch(self.cx.store(), &self.cx.state_folder(id), index).await?;
        let in_index = columns::field(&segment_files::key_column(0), key.data_type().clone());
        let files = segment_files::read(&index, segment_files::ROWS)?.into_iter();
        Ok(Some(Ranges {
            paths: files.map(|file| file.map(|file| file.path).unwrap_or_default()).collect(),
            columns: [(name.clone(), read_as(&index, &in_index, None)?)].into(),
        }))
    }
}

/// What every step's result depends on, beside its own SQL and inputs.
pub(crate) fn common_basis(
    catalog: &Catalog<'_>,
    now: &InputVersions,
) -> (u64, u32, Option<&'static str>) {
    (now.rebuilt_in, MEANING, catalog.definition.session_zone.name())
}

/// `now`, with the tables behind `names` as `catalog` has them.
pub(crate) fn versions_read(
    catalog: &Catalog<'_>,
    now: &InputVersions,
    names: Vec<String>,
) -> InputVersions {
    let mut inputs = now.clone();
    for id in catalog.names_behind(names).iter().filter_map(|name| catalog.table_id(name)) {
        if id.layer == Layer::Gold {
            inputs.gold.insert(id);
        } else if let Some(version) = catalog.version(&id) {
            inputs.silver.insert(id, version);
        }
    }
    inputs
}

/// The tables that some SQL reads, itself or through views.
pub(crate) struct Tables<'a> {
    catalog: &'a Catalog<'a>,
    stored: BTreeMap<TableId, Arc<Snapshot>>,
    /// Changes with anything about them but the rows of the stored ones.
    pub basis: String,
}

impl<'a> Tables<'a> {
    pub async fn behind(catalog: &'a Catalog<'a>, names: Vec<String>) -> Result<Self> {
        let mut stored = BTreeMap::new();
        let mut basis = Vec::new();
        for name in catalog.names_behind(names) {
            match catalog.stored(&name).await? {
                Some((id, snapshot)) => {
                    basis.push(fingerprint(&(&id, &snapshot.schema)));
                    stored.insert(id, snapshot);
                }
                None => basis.push(catalog.input_fingerprint(name)),
            }
        }
        Ok(Self { catalog, stored, basis: fingerprint(&basis) })
    }

    pub fn bytes(&self) -> u64 {
        self.stored.values().flat_map(|table| &table.files).map(|file| file.bytes).sum()
    }

    pub fn columns(&self) -> Columns {
        let tables = self.stored.iter().map(|(id, table)| {
            (self.catalog.definition.current(id).to_string(), PackedSchema(table.schema.0.clone()))
        });
        Columns { tables: tables.collect(), sources: Vec::new() }
    }

    pub fn gold_fingerprints(&self) -> BTreeMap<TableId, String> {
        let gold = self.stored.keys().filter(|id| id.layer == Layer::Gold);
        gold.map(|id| (id.clone(), self.catalog.input_fingerprint(id.to_string()))).collect()
    }

    /// `before` is what the step read when it last ran. Without `news`, a table is only known to be
    /// the same or not, which takes no request.
    pub async fn inputs(
        &self,
        before: (&InputVersions, &StepMemory),
        news: Option<&News<'_>>,
    ) -> Result<Inputs> {
        let Catalog { cx, definition, .. } = self.catalog;
        let mut inputs = Inputs::new();
        for (id, snapshot) in &self.stored {
            let mut input = Input {
                folder: cx.folder(id),
                files: snapshot.files.clone(),
                ranges: Vec::new(),
                changed: self.changed(id, before, news).await?,
            };
            if let Some(news) = news.filter(|_| input.files.len() > 1) {
                input.ranges = self.ranges(id, news).await?;
            }
            inputs.insert(definition.current(id).to_string(), input);
        }
        Ok(inputs)
    }

    async fn changed(
        &self,
        id: &TableId,
        (versions, memory): (&InputVersions, &StepMemory),
        news: Option<&News<'_>>,
    ) -> Result<Option<Changed>> {
        if id.layer == Layer::Gold {
            let read = memory.gold_read.get(id);
            if read == Some(&self.catalog.input_fingerprint(id.to_string())) {
                return Ok(Some(Changed::default()));
            }
            let known = news.and_then(|news| news.gold.get(id));
            return Ok(known
                .filter(|(since, _)| read == Some(since))
                .map(|(_, changed)| changed.clone()));
        }
        match (versions.silver.get(id).copied(), news) {
            (read, _) if read == self.catalog.version(id) => Ok(Some(Changed::default())),
            (Some(read), Some(news)) => news.in_silver(id, read).await,
            _ => Ok(None),
        }
    }

    async fn ranges(&self, id: &TableId, news: &News<'_>) -> Result<Vec<Ranges>> {
        let cx = self.catalog.cx;
        let Some(table) = self.catalog.gold.get(&id.name).filter(|_| id.layer == Layer::Gold)
        else {
            return Ok(Vec::from_iter(news.silver_ranges(id).await?));
        };
        let place = Place::of_table(cx, id, table.schema.0.clone());
        let mut ranges = Vec::new();
        for stored in table.files.keys().filter_map(|name| table.stored(name)) {
            ranges.extend(place.input(cx, &stored, None).await?.ranges);
        }
        Ok(ranges)
    }
}
