//! Works out all that one request stands for: the key, the other versions of its rows, and the rows of
//! other tables that reference those.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::Schema;
use serde::Serialize;
use ticklake_context::{Context, Error, Result, fingerprint};
use ticklake_core::TableName;
use ticklake_core::model::table_id::Layer;
use ticklake_definition::{Definition, Reference};
use ticklake_journal::{JournalHead, Staging};
use ticklake_state::{BronzeState, BronzeTableState};
use ticklake_tables::{DataFile, DeltaSchema, StoredFile};

use super::filter::{KeyColumns, KeyFilter};
use super::list::{ErasedKeys, Erasure, SilverColumns, SilverKeys};
use super::request::{EraseRequest, is_computed};
use super::tables::column_reader;
use super::zips;

pub struct Found {
    /// With only this request's erasures.
    pub list: Arc<ErasedKeys>,
    /// The request's own table, under its current name, is the first.
    pub tables: Vec<FoundRows>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FoundRows {
    pub table: TableName,
    /// Of bronze.
    pub rows: u64,
    /// The column by which they reference the person's rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

impl Found {
    /// A table's first entry has counted the rows of all of its references.
    pub(super) fn once_for_each_table(mut self) -> Self {
        let mut seen = HashSet::new();
        self.tables.retain(|found| seen.insert(found.table.clone()));
        self
    }
}

/// Remembers what it has read, so that a lost race costs only the new files.
pub(super) struct Search {
    /// Of the definition.
    pub version: u64,
    empty_list: ErasedKeys,
    /// By the fingerprint of what was asked.
    answers: HashMap<String, Answer>,
}

#[derive(Default)]
struct Answer {
    hashes: BTreeSet<String>,
    files_read: HashSet<String>,
}

/// The lake as one try sees it.
#[derive(Clone, Copy)]
struct View<'a> {
    staging: &'a Staging,
    head: &'a JournalHead<BronzeState>,
    definition: &'a Definition,
}

impl Search {
    pub fn new(version: u64, empty_list: ErasedKeys) -> Self {
        Self { version, empty_list, answers: HashMap::new() }
    }

    pub async fn resolve(
        &mut self,
        staging: &Staging,
        head: &JournalHead<BronzeState>,
        request: &EraseRequest,
    ) -> Result<Found> {
        let definition = &staging.cx.definition(self.version).await?;
        let view = View { staging, head, definition };
        let mut own = request.resolve(definition, head.state(), &self.empty_list)?;
        if let Some(contract) = definition.contracts.get(&own.tables[0]) {
            let columns = self.primary_key(view, &own);
            let in_silver =
                request.in_silver(&staging.cx, contract, &columns, &own, &self.empty_list).await?;
            own.silver_keys.extend(in_silver);
        }
        self.add_other_versions(view, request, &mut own).await?;

        // Each with the tables that led to it. A reference back to one of those is another person's.
        let mut all = vec![(own, None, Vec::new())];
        let mut next = 0;
        while let Some((parent, _, mut path)) = all.get(next).cloned() {
            next += 1;
            path.push(parent.tables[0].clone());
            for (name, contract) in definition.contracts.iter().filter(|(it, _)| !path.contains(it))
            {
                let references = contract.privacy.references.iter();
                for reference in references.filter(|it| it.table == parent.tables[0]) {
                    let child = self.follow(view, request, &parent, name, reference).await?;
                    all.extend(child.map(|it| (it, Some(reference.column.clone()), path.clone())));
                }
            }
        }
        if all.iter().all(|(erasure, ..)| erasure.anonymised.as_ref().is_some_and(Vec::is_empty)) {
            return Err(Error::Data(format!(
                "{} has no column to empty: give its columns `personal: true`, and deploy. A key or a watermark is never emptied",
                request.table
            )));
        }
        let mut list = self.empty_list.clone();
        let mut tables = Vec::new();
        for (erasure, by, _) in all {
            tables.push(FoundRows { table: erasure.tables[0].clone(), rows: 0, by });
            list.add(&staging.cx, head.state(), erasure).await?;
        }
        Ok(Found { list: Arc::new(list), tables })
    }

    /// The erasure of the rows of `table` that reference those of `parent`, if any can.
    async fn follow(
        &mut self,
        view: View<'_>,
        request: &EraseRequest,
        parent: &Erasure,
        table: &TableName,
        reference: &Reference,
    ) -> Result<Option<Erasure>> {
        let bronze = view.head.state();
        let resolve =
            |request: &EraseRequest| request.resolve(view.definition, bronze, &self.empty_list);
        let target = resolve(&request.by_column(&reference.table, &reference.target))?;
        let request = request.by_column(table, &reference.column);
        let mut child = resolve(&request)?;

        // Both sides are hashed as text, which is the same only in the same type.
        let kind = target.columns.0.field(0).data_type().clone();
        let field = child.columns.0.field(0).clone().with_data_type(kind.clone());
        child.columns = DeltaSchema(Arc::new(Schema::new(vec![field])));

        let columns = match self.computed_column(view, parent, &reference.target) {
            Some(computed) => KeyColumns::Silver(computed.compile(&view.staging.cx).await?),
            None => KeyColumns::Source(vec![(target.spellings[0].clone(), kind)]),
        };
        let mut hashes = self.hashes_of(view, parent, &reference.target, columns).await?;
        // The person's own row may never have come.
        if parent.spellings == target.spellings {
            hashes.extend(parent.more_hashes.iter().chain([&parent.hash]).cloned());
        }
        if let Some(columns) = self.computed_column(view, &child, &reference.column) {
            child.silver_keys.push(SilverKeys { columns, hashes: hashes.clone() });
        }
        let Some(first) = hashes.pop_first() else { return Ok(None) };
        (child.hash, child.more_hashes) = (first, hashes);
        self.add_other_versions(view, &request, &mut child).await?;
        Ok(Some(child))
    }

    /// Guest 7 may be found by an address that only one version of the row has.
    async fn add_other_versions(
        &mut self,
        view: View<'_>,
        request: &EraseRequest,
        erasure: &mut Erasure,
    ) -> Result<()> {
        let contract = view.definition.contracts.get(&erasure.tables[0]);
        let is_stored =
            erasure.tables.iter().any(|name| view.head.state().tables.contains_key(name));
        if !is_stored || !contract.is_some_and(|contract| request.may_miss_versions(contract)) {
            return Ok(());
        }
        let columns = self.primary_key(view, erasure);
        let key = KeyColumns::Silver(columns.compile(&view.staging.cx).await?);
        let hashes = self.hashes_of(view, erasure, "", key).await?;
        if !hashes.is_empty() {
            erasure.silver_keys.push(SilverKeys { columns, hashes });
        }
        Ok(())
    }

    /// `None` unless `silver.columns` of the erasure's table computes it.
    fn computed_column(
        &self,
        view: View<'_>,
        erasure: &Erasure,
        name: &str,
    ) -> Option<SilverColumns> {
        let contract = view.definition.contracts.get(&erasure.tables[0])?;
        let columns =
            SilverColumns { names: vec![name.to_owned()], ..self.primary_key(view, erasure) };
        is_computed(contract, name).then_some(columns)
    }

    fn primary_key(&self, view: View<'_>, erasure: &Erasure) -> SilverColumns {
        let table = erasure.tables[0].clone();
        let contract = view.definition.contracts.get(&table);
        let stored = erasure.tables.iter().find_map(|name| view.head.state().tables.get(name));
        let source_columns = stored.map(BronzeTableState::source_fields).unwrap_or_default();
        SilverColumns {
            definition: self.version,
            table,
            names: contract.map(|contract| contract.primary_key.clone()).unwrap_or_default(),
            source_columns: DeltaSchema(Arc::new(Schema::new(source_columns))),
        }
    }

    /// The hashes of what an erasure's rows have in `columns`, which `label` tells from others.
    async fn hashes_of(
        &mut self,
        View { staging, head, definition }: View<'_>,
        erasure: &Erasure,
        label: &str,
        columns: KeyColumns,
    ) -> Result<BTreeSet<String>> {
        let cx = &staging.cx;
        let mut list = self.empty_list.clone();
        list.add(cx, head.state(), erasure.clone()).await?;
        let filters = list.filters_for(definition, &erasure.tables[0]);
        let contract = definition.contracts.get(&erasure.tables[0]).map(AsRef::as_ref);
        let key = list.filter(contract, erasure, columns);
        let answer = self.answers.entry(fingerprint(&(erasure, label))).or_default();
        answer.hashes.extend(zips::keys_outside_bronze(cx, &erasure.tables, &filters, &key).await?);
        let keys_in = move |file: &StoredFile| hashes_in(file, &filters, &key);
        for (name, mut files) in files_of(cx, head, erasure).await? {
            files.retain(|file| answer.files_read.insert(file.path.clone()));
            answer.hashes.extend(read_each(staging, &name, files, keys_in.clone()).await?.concat());
        }
        Ok(answer.hashes.clone())
    }
}

fn hashes_in(file: &StoredFile, filters: &[KeyFilter], key: &KeyFilter) -> Result<Vec<String>> {
    let read = column_reader(file)?;
    let mut hits = vec![false; file.rows()];
    filters.iter().try_for_each(|filter| filter.mark(&mut hits, &read))?;
    key.hash_hits(&hits, &read)
}

/// Of each table that bronze has under one of the erasure's names.
pub(super) async fn files_of(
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

pub(super) async fn read_each<T: Send + 'static>(
    staging: &Staging,
    name: &TableName,
    files: Vec<DataFile>,
    read: impl Fn(&StoredFile) -> Result<T> + Send + Sync + 'static,
) -> Result<Vec<T>> {
    let job = staging.clone();
    let folder = staging.cx.folder(&Layer::Bronze.table(name));
    staging.cx.pool.map(files, move |file| read(&job.fetch(&folder, &file)?)).await
}
