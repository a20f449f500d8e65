//! Takes erased keys' rows out of bronze's tables, in the batch that puts a key on the list, and
//! again whenever a deploy says that a table or a column has had another name.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, AsArray, StringArray};
use ticklake_context::{Context, Error, Result, fingerprint, unless_damaged};
use ticklake_core::TableName;
use ticklake_core::model::table_id::Layer;
use ticklake_definition::{Column, Definition};
use ticklake_journal::{Commits, JournalHead, NewEntry, Staging};
use ticklake_state::{BronzeState, BronzeTableState, columns, read_as};
use ticklake_tables::{Commit, DataFile, StoredFile};
use ticklake_values::{Reading, Rescued};

use super::edit::{Edit, Hashing};
use super::filter::KeyFilter;
use super::list::{ErasedKeys, Erasure};
use super::protection::Protection;
use super::request::EraseRequest;
use super::search::{Found, Search, files_of, read_each};
use super::zips;
use crate::entry::{claim_as_operator, recover_head};
use crate::lineage::record_lineage;
use crate::run::adopt_definition;
use crate::{rewrite, schema};

/// What [`erase`] would take out of bronze. It writes nothing.
pub async fn find(cx: &Context, request: &EraseRequest) -> Result<Found> {
    let head = JournalHead::<BronzeState>::newest(cx).await?;
    let staging = head.staging(cx);
    let version = cx.current_definition_version().await?;
    let definition = cx.definition(version).await?;
    let empty_list = ErasedKeys::unstored(cx, head.state()).await?;
    let mut found = Search::new(version, empty_list).resolve(&staging, &head, request).await?;
    for (erasure, counted) in found.list.all.iter().zip(&mut found.tables) {
        let filters = found.list.filters_for(&definition, &erasure.tables[0]);
        for (name, files) in files_of(cx, &head, erasure).await? {
            let removal = Removal::new(&definition, &name, head.state(), filters.clone());
            let count = move |file: &StoredFile| Ok(removal.edit(file)?.rows());
            counted.rows += read_each(&staging, &name, files, count).await?.iter().sum::<u64>();
        }
    }
    Ok(found.once_for_each_table())
}

/// Claims the batch that takes a key's rows out of bronze, and puts the key on the list.
pub async fn erase(cx: &Context, request: &EraseRequest) -> Result<Found> {
    let mut earlier_try: Option<Search> = None;
    // By the fingerprint of what was looked for, the files that have nothing of it.
    let mut clean = HashSet::new();
    loop {
        adopt_definition(cx).await?;
        let head = recover_head(cx).await?;
        let version = head.done.progress.definition;
        let definition = cx.definition(version).await?;
        // A mistyped request is refused before the scope's secret is made.
        request.resolve(
            &definition,
            head.state(),
            &ErasedKeys::unstored(cx, head.state()).await?,
        )?;
        // Another definition may find the key in files where the last one did not.
        let mut search = match earlier_try.take().filter(|search| search.version == version) {
            Some(search) => search,
            None => Search::new(version, ErasedKeys::under_secret(cx, head.state()).await?),
        };
        let staging = head.staging(cx);
        let mut found = search.resolve(&staging, &head, request).await?;
        let sought = fingerprint(&(version, &found.list.all));

        let mut new = head.next_entry(Commits::new(), head.state().for_next_entry());
        let mut all = ErasedKeys::load(cx, head.state()).await?.all.clone();
        let mut searched = HashSet::new();
        for (erasure, counted) in found.list.all.iter().zip(&mut found.tables) {
            let filters = found.list.filters_for(&definition, &erasure.tables[0]);
            let mut has_matched = zips::were_undone(cx, &head, &erasure.tables, &filters).await?;
            for (name, mut files) in files_of(cx, &head, erasure).await? {
                // A table that references the person twice has both keys in its filters.
                if !searched.insert(name.clone()) {
                    continue;
                }
                files.retain(|file| clean.insert((sought.clone(), file.path.clone())));
                let removal = Removal::new(&definition, &name, &new.state, filters.clone());
                let (commit, rows) = remove_from(&staging, &name, files, removal).await?;
                for file in &commit.remove {
                    clean.remove(&(sought.clone(), file.path.clone()));
                }
                counted.rows += rows;
                if !commit.is_empty() {
                    has_matched = true;
                    rewrite::apply(&staging, &head, &mut new, &name, commit).await?;
                    new.state.tables.entry(name).and_modify(|table| table.watermark.forget_value());
                }
            }
            all.push(Erasure {
                batch: head.next_number(),
                bronze_rows: counted.rows,
                matched_nothing: !has_matched,
                ..erasure.clone()
            });
        }
        new.state.erasures = Some(ErasedKeys::store(cx, all).await?);
        new.state.wakes_silver = true;
        note_searched(&mut new.state, &definition, version);
        record_lineage(cx, head.next_number(), &definition, &mut new).await?;
        if claim_as_operator(&head, &staging, new).await?.is_won() {
            return Ok(found.once_for_each_table());
        }
        earlier_try = Some(search);
    }
}

/// Ends the erasures of a key, and those that followed its references, for later ticks. Returns their
/// tables. Unless `is_confirmed`, it only looks.
pub async fn lift(
    cx: &Context,
    request: &EraseRequest,
    is_confirmed: bool,
) -> Result<Vec<TableName>> {
    loop {
        let head = recover_head(cx).await?;
        let definition = cx.definition(head.done.progress.definition).await?;
        let list = ErasedKeys::load(cx, head.state()).await?;
        let wanted = request.resolve(&definition, head.state(), &list)?;
        let contract = definition.contracts.get(&wanted.tables[0]).map(AsRef::as_ref);
        let is_it = |erasure: &&Erasure| {
            // As that erasure read its key, which may not have been hashed yet.
            let hash =
                list.filter(contract, erasure, erasure.key_columns()).hash_values(&request.key);
            erasure.lifted.is_none()
                && erasure.tables.iter().any(|name| wanted.tables.contains(name))
                && erasure.spellings.len() == request.key.len()
                && hash.is_ok_and(|hash| hash.as_ref() == Some(&erasure.hash))
        };
        // The others of a batch have followed its references.
        let requested = list.all.chunk_by(|a, b| a.batch == b.batch).map(|batch| &batch[0]);
        let batches: Vec<_> = requested.filter(is_it).map(|erasure| erasure.batch).collect();
        let mut all = list.all.clone();
        let mut tables = Vec::new();
        for erasure in all.iter_mut().filter(|erasure| batches.contains(&erasure.batch)) {
            erasure.lifted = Some(request.audit.clone());
            tables.push(erasure.tables[0].clone());
        }
        tables.dedup();
        if tables.is_empty() {
            return Err(Error::Data(format!(
                "no erasure of {} by that key is in force: give the table and the columns that were given to erase it",
                request.table
            )));
        }
        if !is_confirmed {
            return Ok(tables);
        }
        let mut new = head.next_entry(Commits::new(), head.state().for_next_entry());
        new.state.erasures = Some(ErasedKeys::store(cx, all).await?);
        if claim_as_operator(&head, &head.staging(cx), new).await?.is_won() {
            return Ok(tables);
        }
    }
}

/// Whether `version` of the definition may know names that the tables were not searched under.
pub(crate) fn search_is_due(bronze: &BronzeState, version: u64) -> bool {
    bronze.erasures.is_some() && bronze.searched_under != version
}

/// Rows may have come under a name before any contract said that it was a table's or a column's.
/// This takes them out in `new`, the batch that adopts `version`.
pub(crate) async fn search_again(
    staging: &Staging,
    head: &JournalHead<BronzeState>,
    new: &mut NewEntry<BronzeState>,
    version: u64,
) -> Result<()> {
    let cx = &staging.cx;
    let definition = cx.definition(version).await?;
    let list = ErasedKeys::load(cx, &new.state).await?;
    for (name, table) in new.state.tables.clone() {
        let filters = list.filters_for(&definition, &name);
        if filters.is_empty() || table.searched_for == known_names(&definition, &name, &table) {
            continue;
        }
        let child = staging.child();
        let search = async {
            let files = rewrite::files_after(cx, head, &new.commits, &name).await?;
            let removal = Removal::new(&definition, &name, &new.state, filters);
            remove_from(&child, &name, files, removal).await
        };
        // A damaged table must not stop the others. The erasure is unfinished until the table's
        // rebuild, which leaves the keys out.
        let Some((removal, _)) =
            unless_damaged(staging.keep_or_discard(child.clone(), search.await).await)?
        else {
            new.state.erased_again_in = head.next_number();
            continue;
        };
        // The ZIPs of rejected ticks may have such rows even where bronze has none.
        if !removal.is_empty() || !table.searched_for.is_empty() {
            new.state.erased_again_in = head.next_number();
        }
        if !removal.is_empty() {
            rewrite::apply(staging, head, new, &name, removal).await?;
        }
    }
    note_searched(&mut new.state, &definition, version);
    Ok(())
}

fn note_searched(bronze: &mut BronzeState, definition: &Definition, version: u64) {
    bronze.searched_under = version;
    for (name, table) in &mut bronze.tables {
        table.searched_for = known_names(definition, name, table);
    }
}

/// See [`BronzeTableState::searched_for`].
fn known_names(definition: &Definition, name: &TableName, table: &BronzeTableState) -> String {
    let declared =
        definition.contracts.get(name).into_iter().flat_map(|contract| &contract.columns);
    let renamed: Vec<_> = declared.map(Column::spellings).filter(|names| names.len() > 1).collect();
    fingerprint(&(definition.table_names(&Layer::Bronze.table(name)), table.renamed_in, renamed))
}

/// What one table is to lose.
#[derive(Clone)]
pub(super) struct Removal {
    filters: Vec<KeyFilter>,
    pub protection: Protection,
    hashing: Hashing,
}

impl Removal {
    pub fn new(
        definition: &Definition,
        name: &TableName,
        bronze: &BronzeState,
        filters: Vec<KeyFilter>,
    ) -> Self {
        let contract = definition.contracts.get(name).map(AsRef::as_ref);
        let columns = bronze.tables.get(name).map(|table| schema::hashed_columns(table, contract));
        let zone = contract.map_or(Reading::EXACT.zone, |contract| contract.timezone);
        let hashing = Hashing {
            columns: columns.unwrap_or_default(),
            reading: Reading { zone, declared: true },
        };
        Self { filters, protection: Protection::default(), hashing }
    }

    fn edit(&self, file: &StoredFile) -> Result<Edit> {
        let read = column_reader(file)?;
        let mut edit = Edit::new(file);
        for filter in &self.filters {
            let mut hits = vec![false; file.rows()];
            filter.mark(&mut hits, &read)?;
            edit.take(&hits, filter.empties.as_deref(), &read)?;
        }
        edit.protect(&self.protection, &read)?;
        Ok(edit)
    }
}

/// Also returns the rows that it changes. A file is written again too if a dictionary has entries that
/// no row uses, which may be what is to go.
pub(super) async fn remove_from(
    staging: &Staging,
    name: &TableName,
    files: Vec<DataFile>,
    removal: Removal,
) -> Result<(Commit, u64)> {
    let table = Layer::Bronze.table(name);
    let rows = Arc::new(AtomicU64::new(0));
    let (job, folder, counter) = (staging.clone(), staging.cx.folder(&table), rows.clone());
    let rewrite = move |file: &StoredFile| {
        let edit = removal.edit(file)?;
        counter.fetch_add(edit.rows(), Ordering::Relaxed);
        if edit.rows() == 0 && !edit.changes_columns(file) && !file.has_unused_entries()? {
            return Ok(None);
        }
        edit.stage_with(&job, &folder, file, &removal.hashing).map(Some)
    };
    let commit = rewrite::replace(staging, &table, files, rewrite).await?;
    Ok((commit, rows.load(Ordering::Relaxed)))
}

pub(super) fn column_reader(file: &StoredFile) -> Result<impl Fn(&str) -> Result<Vec<ArrayRef>>> {
    let rescued = read_as(file, &columns::added(columns::RESCUED), None)?;
    let rescued = Rescued::from_column(rescued.as_string())?;
    Ok(move |name: &str| {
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
    })
}
