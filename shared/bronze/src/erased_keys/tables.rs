//! Takes erased keys' rows out of bronze's tables, in the batch that puts a key on the list, and
//! again whenever a deploy says that a table or a column has had another name.

use super::zips;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, StringArray};
use arrow::datatypes::Schema;
use ticklake_context::{Context, Result, fingerprint, unless_damaged};
use ticklake_core::TableName;
use ticklake_core::model::layout::Layer;
use ticklake_definition::{Contract, Definition};
use ticklake_journal::{Commits, JournalHead, NewEntry, Staging};
use ticklake_state::{BronzeState, BronzeTableState, columns, read_as};
use ticklake_tables::{Commit, DataFile, DeltaSchema, StoredFile};
use ticklake_values::Rescued;

use super::filter::{KeyColumns, KeyFilter};
use super::list::{ErasedKeys, Erasure, SilverColumns, SilverKeys, spellings_of};
use super::request::EraseRequest;
use crate::entry::{claim_as_operator, recover_head};
use crate::lineage::record_lineage;
use crate::rewrite;
use crate::run::adopt_definition;

/// What one request stands for.
pub struct Found {
    /// With that one erasure.
    pub list: Arc<ErasedKeys>,
    /// The table under its current name.
    pub table: TableName,
    pub filters: Vec<KeyFilter>,
    pub bronze_rows: u64,
}

/// What [`erase`] would take out of bronze. It writes nothing.
pub async fn find(cx: &Context, request: &EraseRequest) -> Result<Found> {
    let head = JournalHead::<BronzeState>::newest(cx).await?;
    let staging = head.staging(cx);
    let mut search = Search::new(cx.current_definition_version().await?, ErasedKeys::unstored());
    let mut found = search.resolve(&staging, &head, request).await?;
    for (name, files) in files_of(cx, &head, &found.list.all[0]).await? {
        let filters = found.filters.clone();
        let count = move |file: &StoredFile| {
            Ok(hits(file, &filters)?.iter().filter(|hit| **hit).count() as u64)
        };
        found.bronze_rows += read_each(&staging, &name, files, count).await?.iter().sum::<u64>();
    }
    Ok(found)
}

/// Claims the batch that takes a key's rows out of bronze, and puts the key on the list.
pub async fn erase(cx: &Context, request: &EraseRequest) -> Result<Found> {
    let mut earlier_try: Option<Search> = None;
    loop {
        adopt_definition(cx).await?;
        let head = recover_head(cx).await?;
        let version = head.done.progress.definition;
        let definition = cx.definition(version).await?;
        // A mistyped request is refused before the scope's secret is made.
        request.resolve(&definition, head.state(), &ErasedKeys::unstored())?;
        // Another definition may find the key in files where the last one did not.
        let mut search = match earlier_try.take().filter(|search| search.version == version) {
            Some(search) => search,
            None => Search::new(version, ErasedKeys::under_secret(cx).await?),
        };
        let staging = head.staging(cx);
        let mut found = search.resolve(&staging, &head, request).await?;
        let erasure = found.list.all[0].clone();

        let mut new = head.next_entry(Commits::new(), head.state().for_next_entry());
        for (name, mut files) in files_of(cx, &head, &erasure).await? {
            files.retain(|file| !search.clean.contains(&file.path));
            search.clean.extend(files.iter().map(|file| file.path.clone()));
            let removal = without_keys(&staging, &name, files, found.filters.clone()).await?;
            for file in &removal.remove {
                search.clean.remove(&file.path);
            }
            found.bronze_rows += rewrite::apply(&staging, &head, &mut new, &name, removal).await?;
            new.state.tables.entry(name).and_modify(|table| table.watermark.forget_value());
        }
        let mut all = ErasedKeys::load(cx, head.state()).await?.all.clone();
        all.push(Erasure { batch: head.next_number(), bronze_rows: found.bronze_rows, ..erasure });
        new.state.erasures = Some(ErasedKeys::store(cx, all).await?);
        new.state.wakes_silver = true;
        note_searched(&mut new.state, &definition, version);
        record_lineage(cx, head.next_number(), &definition, &mut new).await?;
        if claim_as_operator(&head, &staging, new).await?.is_won() {
            return Ok(found);
        }
        earlier_try = Some(search);
    }
}

/// Remembers what it has read, so that a lost race costs only the new files.
struct Search {
    /// Of the definition.
    version: u64,
    empty_list: ErasedKeys,
    /// The primary keys of the rows that were found, and the files that they were looked for in.
    row_keys: BTreeSet<String>,
    keyed: HashSet<String>,
    /// The files that have no row of the request or of those keys.
    clean: HashSet<String>,
}

impl Search {
    fn new(version: u64, empty_list: ErasedKeys) -> Self {
        Self {
            version,
            empty_list,
            row_keys: BTreeSet::new(),
            keyed: HashSet::new(),
            clean: HashSet::new(),
        }
    }

    async fn resolve(
        &mut self,
        staging: &Staging,
        head: &JournalHead<BronzeState>,
        request: &EraseRequest,
    ) -> Result<Found> {
        let cx = &staging.cx;
        let definition = cx.definition(self.version).await?;
        let mut erasure = request.resolve(&definition, head.state(), &self.empty_list)?;
        let table = erasure.tables[0].clone();
        if let Some(contract) = definition.contracts.get(&table) {
            let stored = erasure.tables.iter().find_map(|name| head.state().tables.get(name));
            let source_columns = stored.map(BronzeTableState::source_fields).unwrap_or_default();
            let columns = SilverColumns {
                definition: self.version,
                table: table.clone(),
                names: contract.primary_key.clone(),
                source_columns: DeltaSchema(Arc::new(Schema::new(source_columns))),
            };
            erasure
                .silver_keys
                .extend(request.in_silver(cx, contract, &columns, &self.empty_list).await?);
            if stored.is_some() && request.may_miss_versions(contract) {
                self.find_row_keys(staging, head, contract, &erasure, &columns).await?;
                if !self.row_keys.is_empty() {
                    erasure.silver_keys.push(SilverKeys { columns, hashes: self.row_keys.clone() });
                }
            }
        }
        let list = self.list_of(cx, head, erasure).await?;
        let filters = list.filters_for(&definition, &table);
        Ok(Found { list: Arc::new(list), table, filters, bronze_rows: 0 })
    }

    async fn list_of(
        &self,
        cx: &Context,
        head: &JournalHead<BronzeState>,
        erasure: Erasure,
    ) -> Result<ErasedKeys> {
        let mut list = self.empty_list.clone();
        list.add(cx, head.state(), erasure).await?;
        Ok(list)
    }

    /// Guest 7 may be found by an address that only one version of the row has.
    async fn find_row_keys(
        &mut self,
        staging: &Staging,
        head: &JournalHead<BronzeState>,
        contract: &Contract,
        erasure: &Erasure,
        primary_key: &SilverColumns,
    ) -> Result<()> {
        let cx = &staging.cx;
        let list = self.list_of(cx, head, erasure.clone()).await?;
        let filters = list.filters_for(&cx.definition(self.version).await?, &contract.table);
        let key = list.filter(
            Some(contract),
            &erasure.tables,
            KeyColumns::Silver(primary_key.compile(cx).await?),
        );
        let known = self.row_keys.len();
        self.row_keys.extend(zips::keys_outside_bronze(cx, &erasure.tables, &filters, &key).await?);
        let keys_in =
            move |file: &StoredFile| key.hash_hits(&hits(file, &filters)?, &column_reader(file)?);
        for (name, mut files) in files_of(cx, head, erasure).await? {
            files.retain(|file| self.keyed.insert(file.path.clone()));
            self.row_keys.extend(read_each(staging, &name, files, keys_in.clone()).await?.concat());
        }
        if self.row_keys.len() > known {
            self.clean.clear();
        }
        Ok(())
    }
}

/// Of each table that bronze has under one of the erasure's names.
async fn files_of(
    cx: &Context,
    head: &JournalHead<BronzeState>,
    erasure: &Erasure,
) -> Result<Vec<(TableName, Vec<DataFile>)>> {
    let mut tables = Vec::new();
    for name in erasure.tables.iter().filter(|name| head.state().tables.contains_key(*name)) {
        tables.push((name.clone(), head.files(cx, &Layer::Bronze.table(name)).await?));
    }
    Ok(tables)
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
            without_keys(&child, &name, files, filters).await
        };
        // A damaged table must not stop the others. The erasure is unfinished until the table's
        // rebuild, which leaves the keys out.
        let Some(removal) =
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
    let renamed: Vec<_> = declared.map(spellings_of).filter(|names| names.len() > 1).collect();
    fingerprint(&(definition.table_names(&Layer::Bronze.table(name)), table.renamed_in, renamed))
}

/// A file is also written again if a dictionary has entries that no row uses, which may be the key's.
async fn without_keys(
    staging: &Staging,
    name: &TableName,
    files: Vec<DataFile>,
    filters: Vec<KeyFilter>,
) -> Result<Commit> {
    let select = move |file: &StoredFile| {
        let kept = BooleanArray::from(Vec::from_iter(hits(file, &filters)?.iter().map(|hit| !hit)));
        Ok((kept.has_false() || file.has_unused_entries()?).then_some(kept))
    };
    rewrite::keep_only(staging, &Layer::Bronze.table(name), files, select).await
}

async fn read_each<T: Send + 'static>(
    staging: &Staging,
    name: &TableName,
    files: Vec<DataFile>,
    read: impl Fn(&StoredFile) -> Result<T> + Send + Sync + 'static,
) -> Result<Vec<T>> {
    let job = staging.clone();
    let folder = staging.cx.folder(&Layer::Bronze.table(name));
    staging.cx.pool.map(files, move |file| read(&job.fetch(&folder, &file)?)).await
}

fn hits(file: &StoredFile, filters: &[KeyFilter]) -> Result<Vec<bool>> {
    let read = column_reader(file)?;
    let mut hits = vec![false; file.rows()];
    filters.iter().try_for_each(|filter| filter.mark(&mut hits, &read))?;
    Ok(hits)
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
