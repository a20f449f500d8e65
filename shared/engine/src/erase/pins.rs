//! Takes erased rows out of the pins.
//!
//! A pin's silver tables lose those rows, and the gold tables that read them are computed again,
//! under the pin's definition and clock. The new files go into folders of the pin's own, and its next
//! revision names them. A table that cannot be treated so is taken out of the pin.

use std::collections::BTreeSet;

use object_store::path::Path;
use ticklake_bronze::erased_keys::{ErasedKeys, SilverSearch};
use ticklake_catalog::{Catalog, graph};
use ticklake_context::{Context, Error, Result, pool};
use ticklake_core::model::layout;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::{PinName, Put};
use ticklake_definition::{Definition, GoldTable};
use ticklake_journal::{JournalHead, Staging};
use ticklake_state::{GoldState, Pin, PinnedTable};
use ticklake_tables::{DataFile, StoredFile};

/// What a silver table of a pin has of the erased rows.
enum Finding {
    Nothing,
    /// Only values in a dictionary page that no row uses, which may be theirs.
    Traces(SilverSearch),
    Rows(SilverSearch),
    CannotTell,
}

/// The pins that have rows of `list` in one of `tables`, or may have.
pub(super) async fn with_rows(
    cx: &Context,
    list: &ErasedKeys,
    tables: &BTreeSet<TableId>,
) -> Result<Vec<PinName>> {
    let mut names = Vec::new();
    for pin in Pin::read_all(cx).await? {
        let mut has_rows = false;
        for id in tables {
            has_rows |=
                matches!(search(cx, list, &pin, id).await?, Finding::Rows(_) | Finding::CannotTell);
        }
        names.extend(has_rows.then_some(pin.name));
    }
    Ok(names)
}

/// Returns the pins whose rows it changed.
pub(super) async fn erase(
    cx: &Context,
    list: &ErasedKeys,
    tables: &BTreeSet<TableId>,
) -> Result<Vec<PinName>> {
    let mut changed = Vec::new();
    for first in Pin::read_all(cx).await? {
        let mut found = Some(first.clone());
        while let Some(pin) = found {
            let staging = JournalHead::<GoldState>::newest(cx).await?.staging(cx);
            let definition = cx.definition(pin.definition).await?;
            let revision = Revision {
                staging: &staging,
                definition,
                pin: pin.clone(),
                changed: BTreeSet::new(),
            };
            let revised =
                staging.discard_on_error(Box::pin(revision.make(list, tables)).await).await?;
            let Some(revised) = revised else {
                changed.extend((pin.erased_at != first.erased_at).then(|| pin.name.clone()));
                sweep(cx, &pin).await?;
                break;
            };
            let key = layout::pin_record(&cx.scope, &pin.name, revised.revision);
            // Whichever erasure wins, the pin is read and searched once more.
            let _: Put<Pin> = cx.lake().create(&key, &revised).await?;
            found = Pin::read(cx, &pin.name).await?;
        }
    }
    Ok(changed)
}

async fn search(cx: &Context, list: &ErasedKeys, pin: &Pin, id: &TableId) -> Result<Finding> {
    let Some(table) = pin.tables.get(id) else { return Ok(Finding::Nothing) };
    let (then, current) = tokio::try_join!(cx.definition(pin.definition), cx.current_definition())?;
    let fields = table.schema.0.fields();
    let new_search = |contract| SilverSearch::new(list, &current, contract, fields, pin.batch);
    let Some(search) = then.contract_of(id).and_then(new_search) else {
        return Ok(Finding::CannotTell);
    };

    let (job, folder, own_search) = (cx.clone(), pin.folder(cx, id), search.clone());
    let look = move |file: DataFile| {
        let file = pool::wait(StoredFile::fetch(job.store(), &folder, &file))?;
        let edit = own_search.edit(&file)?;
        Ok((edit.rows() > 0, edit.changes_columns(&file) || file.has_unused_entries()?))
    };
    Ok(match cx.pool.map(table.files.clone(), look).await {
        Err(Error::Damaged(_)) => Finding::CannotTell,
        Err(error) => return Err(error),
        Ok(files) if files.iter().any(|(has_rows, _)| *has_rows) => Finding::Rows(search),
        Ok(files) if files.iter().any(|(_, has_traces)| *has_traces) => Finding::Traces(search),
        Ok(_) => Finding::Nothing,
    })
}

/// A pin's next revision in the making.
struct Revision<'a> {
    staging: &'a Staging,
    definition: Definition,
    pin: Pin,
    /// The tables that have other rows than before.
    changed: BTreeSet<TableId>,
}

impl Revision<'_> {
    /// `None` where the pin has nothing of the erased rows.
    async fn make(mut self, list: &ErasedKeys, tables: &BTreeSet<TableId>) -> Result<Option<Pin>> {
        let cx = &self.staging.cx;
        self.pin.revision += 1;
        let mut is_revised = false;
        for id in tables {
            let rewritten = match search(cx, list, &self.pin, id).await? {
                Finding::Nothing => continue,
                Finding::Traces(search) => {
                    self.pin.tables.insert(id.clone(), self.without_rows(id, search).await?);
                    is_revised = true;
                    continue;
                }
                Finding::Rows(search) => Some(self.without_rows(id, search).await?),
                Finding::CannotTell => None,
            };
            self.replace(id, rewritten);
        }
        let definition = self.definition.clone();
        for table in graph::in_dependency_order(&definition)? {
            let id = Layer::Gold.table(&table.table);
            if self.pin.tables.contains_key(&id) && self.reads_a_change(table) {
                let computed = match self.compute(table).await {
                    Err(Error::Data(_) | Error::Damaged(_)) => None,
                    computed => Some(computed?),
                };
                self.replace(&id, computed);
            }
        }
        if !self.changed.is_empty() {
            self.pin.erased_at = Some(cx.now());
        }
        Ok((is_revised || !self.changed.is_empty()).then_some(self.pin))
    }

    fn replace(&mut self, id: &TableId, table: Option<PinnedTable>) {
        self.changed.insert(id.clone());
        self.pin.tables.remove(id);
        match table {
            Some(table) => drop(self.pin.tables.insert(id.clone(), table)),
            None => self.pin.removed.push(id.clone()),
        }
    }

    fn reads_a_change(&self, table: &GoldTable) -> bool {
        // A history table goes by its table's name here, and has at least that table's erased rows.
        let source = |id: &TableId| {
            self.definition
                .history_of(id)
                .map_or(id.name.clone(), |contract| contract.table.clone())
        };
        self.changed
            .iter()
            .any(|id| graph::tables_read(&self.definition, table, id.layer).contains(&source(id)))
    }

    async fn without_rows(&self, id: &TableId, search: SilverSearch) -> Result<PinnedTable> {
        let table = &self.pin.tables[id];
        let from = self.pin.folder(&self.staging.cx, id);
        let (name, to) = self.new_folder();
        let schema = search.schema(&table.schema);
        let job = self.staging.clone();
        let rewrite = move |file: DataFile| {
            let file = job.fetch(&from, &file)?;
            search.edit(&file)?.stage(&job, &to, &file)
        };
        let files = self.staging.cx.pool.map(table.files.clone(), rewrite).await?;
        let files = files.iter().flatten().map(DataFile::without_stats).collect();
        Ok(PinnedTable { schema, files, own_folder: Some(name) })
    }

    async fn compute(&self, table: &GoldTable) -> Result<PinnedTable> {
        let cx = &self.staging.cx;
        let catalog = Catalog::of_pin(cx, self.definition.clone(), self.pin.clone());
        let rows = catalog.plan_whole(table).await?;
        let (name, folder) = self.new_folder();
        let session = cx.session()?.at(self.pin.created_at);
        let (schema, files) =
            ticklake_gold::store_rows(self.staging, &session, folder, &rows).await?;
        Ok(PinnedTable { schema, files, own_folder: Some(name) })
    }

    /// Its name starts with the revision, so that [`sweep`] can tell a live erasure's.
    fn new_folder(&self) -> (String, Path) {
        let name = format!("{}-{}", self.pin.revision, uuid::Uuid::new_v4().simple());
        let path = layout::pin_files(&self.staging.cx.scope, &self.pin.name).join(name.as_str());
        (name, path)
    }
}

/// Deletes the earlier revisions, and the files of theirs and of those that lost a race.
async fn sweep(cx: &Context, pin: &Pin) -> Result<()> {
    crate::pins::delete_records(cx, &pin.name, pin.revision).await?;
    let root = layout::pin_files(&cx.scope, &pin.name);
    let is_spent = |file: &Path| {
        let folder = file.prefix_match(&root)?.next()?.as_ref().to_owned();
        let revision: u64 = folder.split('-').next()?.parse().ok()?;
        let is_used = pin.tables.values().any(|table| table.own_folder.as_ref() == Some(&folder));
        Some(revision <= pin.revision && !is_used)
    };
    let files = cx.lake().list(&root).await?.into_iter().map(|file| file.location);
    Ok(cx.lake().delete_all(files.filter(|file| is_spent(file) == Some(true)).collect()).await?)
}
