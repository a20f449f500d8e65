//! Resolves the names in a query, and plans it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, FieldRef, Fields};
use ticklake_context::{Context, Error, Result, fingerprint};
use ticklake_core::TableName;
use ticklake_core::model::layout::{Layer, TableId};
use ticklake_core::model::spelling::nearest;
use ticklake_definition::{Contract, Definition, Mapping, names};
use ticklake_rules::{CompiledContract, declared_fields};
use ticklake_sql::{Query, Relation};
use ticklake_state::{GoldTableState, SilverState, columns, processed_files, segment_files};
use ticklake_tables::Snapshot;

use crate::gold_plan::THIS;
use crate::renames;

/// How many columns of tables that have not arrived are guessed from one query.
const MAX_GUESSES: usize = 200;

pub struct Catalog<'a> {
    pub cx: &'a Context,
    pub definition: Arc<Definition>,
    /// The layers that SQL may read.
    layers: &'a [Layer],
    /// The Delta version of each table but gold's.
    versions: BTreeMap<TableId, u64>,
    /// Gold is read from here and not from its log, so that a table can read one that is staged.
    pub gold: BTreeMap<TableName, GoldTableState>,
    /// Names that stand for a given plan, and not for a stored table.
    pub views: BTreeMap<String, Relation>,
    /// Silver's state at `versions`, where it is at hand. It is cheaper to read than Delta logs.
    pub silver: Option<&'a SilverState>,
    snapshots: Mutex<BTreeMap<TableId, Arc<Snapshot>>>,
}

/// What a name stands for.
pub enum Resolved {
    Known(Relation),
    /// A table that has had no tick and does not declare all of its types. Only these of its
    /// columns are known.
    AwaitingColumns(Vec<FieldRef>),
}

impl<'a> Catalog<'a> {
    pub fn new(
        cx: &'a Context,
        definition: Definition,
        layers: &'a [Layer],
        versions: BTreeMap<TableId, u64>,
        gold: BTreeMap<TableName, GoldTableState>,
    ) -> Self {
        Self {
            cx,
            definition: Arc::new(definition),
            layers,
            versions,
            gold,
            views: BTreeMap::new(),
            silver: None,
            snapshots: Mutex::default(),
        }
    }

    /// What a gold table's SQL may read: silver at these versions, and other gold tables.
    pub fn for_gold(
        cx: &'a Context,
        definition: Definition,
        silver_versions: BTreeMap<TableId, u64>,
        gold: BTreeMap<TableName, GoldTableState>,
    ) -> Self {
        Self::new(cx, definition, &[Layer::Silver, Layer::Gold], silver_versions, gold)
    }

    /// The Delta version at which a table is read; `None` for gold, and before it has arrived.
    pub fn version(&self, id: &TableId) -> Option<u64> {
        self.versions.get(id).copied()
    }

    /// For each table that the query names, what changes when the table is refreshed. A gold table may
    /// then have the same rows, but of later versions, which its readers must note: `why` goes by
    /// those, and cleanup keeps them.
    pub fn input_fingerprints(&self, query: &Query) -> Vec<(String, Option<u64>)> {
        let refreshed_in = |name: &str| {
            let id = self.table_id(name).filter(|id| id.layer == Layer::Gold)?;
            Some(self.gold.get(&id.name)?.inputs.entry)
        };
        let both = |name: String| (self.input_fingerprint(name.clone()), refreshed_in(&name));
        query.tables().into_iter().map(both).collect()
    }

    /// A text that changes when a table's rows do.
    pub fn input_fingerprint(&self, name: String) -> String {
        if let Some(mapping) = self.mapping(&name) {
            return mapping.digest.clone();
        }
        let Some(id) = self.table_id(&name) else { return name };
        if id.layer == Layer::Gold {
            return fingerprint(
                &self.gold.get(&id.name).map(|table| (&table.schema, &table.files)),
            );
        }
        match (self.versions.get(&id), self.definition.contract_of(&id)) {
            // Until its first tick, a table is what its contract declares.
            (None, Some(contract)) => fingerprint(&(&contract.columns, &contract.derived)),
            (version, _) => format!("{id} {version:?}"),
        }
    }

    /// The table that a name stands for and its files, if it has ever been written.
    pub async fn stored(&self, name: &str) -> Result<Option<(TableId, Arc<Snapshot>)>> {
        let Some(id) = self.table_id(name) else { return Ok(None) };
        Ok(self.snapshot(&id).await?.map(|snapshot| (id, snapshot)))
    }

    /// Plans a query. `this` is what an enrichment reads under that name.
    ///
    /// A table that awaits its columns is given whatever columns the query asks of it, as nulls.
    /// `None` where even that does not make a plan.
    pub async fn plan(&self, query: &Query, this: Option<&Relation>) -> Result<Option<Relation>> {
        self.plan_supposing(query, this, None).await
    }

    /// The same, where each table that awaits its columns also has the column `supposed`.
    pub async fn plan_supposing(
        &self,
        query: &Query,
        this: Option<&Relation>,
        supposed: Option<&str>,
    ) -> Result<Option<Relation>> {
        let mut tables = BTreeMap::new();
        let mut guessed = BTreeMap::new();
        tables.extend(this.map(|this| (THIS.to_owned(), this.clone())));
        for name in query.tables().into_iter().filter(|name| name.contains('.')) {
            match self.resolve(&name).await? {
                Resolved::Known(relation) => {
                    tables.insert(name, relation);
                }
                Resolved::AwaitingColumns(mut fields) => {
                    fields.extend(supposed.map(|column| columns::field(column, DataType::Null)));
                    guessed.insert(name, fields);
                }
            }
        }

        // The planner names one missing column at a time, so each is supplied and it is asked again.
        for _ in 0..MAX_GUESSES {
            for (name, fields) in &guessed {
                tables.insert(name.clone(), Relation::empty(name, fields.clone())?);
            }
            let error = match self.cx.session()?.plan(query, &tables, &self.definition.session_zone)
            {
                Ok(relation) => return Ok(Some(relation)),
                Err(error) => error,
            };
            if renames::supply_missing_name(&self.definition, query, &error, &mut tables)? {
                continue;
            }
            if guessed.is_empty() {
                return Err(error.into());
            }
            let Some(missing) = ticklake_sql::unknown_column(&error) else { break };
            let lacks_it =
                |fields: &&mut Vec<FieldRef>| columns::position(fields, missing).is_none();
            let Some(fields) = guessed.values_mut().find(lacks_it) else { break };
            fields.push(columns::field(missing, DataType::Null));
        }
        Ok(None)
    }

    pub async fn resolve(&self, name: &str) -> Result<Resolved> {
        if let Some(view) = self.views.get(name) {
            return Ok(Resolved::Known(view.clone()));
        }
        if let Some(mapping) = self.mapping(name) {
            return Ok(Resolved::Known(Relation::of_batch(name, mapping_rows(mapping)?)?));
        }
        let id = self.table_id(name).ok_or_else(|| self.unknown_table(name))?;
        // Lineage reads a table's name off the plan, and knows it by the current one.
        let name = self.definition.current(&id).to_string();
        match self.snapshot(&id).await? {
            Some(snapshot) => self.stored_table(&name, &id, &snapshot).map(Resolved::Known),
            None => self.table_without_rows(&name, &id),
        }
    }

    fn stored_table(&self, name: &str, id: &TableId, snapshot: &Snapshot) -> Result<Relation> {
        let schema = snapshot.schema.0.clone();
        let relation = Relation::of_files(name, schema, &self.cx.folder(id), &snapshot.files)?;
        if id.layer == Layer::Bronze {
            return renames::coalesce_renamed(relation, &self.definition.renamed_columns(id));
        }
        Ok(relation)
    }

    /// A table that has never been written, as far as the definition says what it will be.
    fn table_without_rows(&self, name: &str, id: &TableId) -> Result<Resolved> {
        let empty = |fields: Fields| Ok(Resolved::Known(Relation::empty(name, fields)?));
        if *id == TableId::processed_files() {
            return empty(processed_files::schema().fields().clone());
        }
        if id.layer == Layer::Gold && self.definition.gold.contains_key(&id.name) {
            let origem = columns::field(columns::ORIGEM, DataType::Utf8);
            return Ok(Resolved::AwaitingColumns(vec![origem]));
        }
        let has_contracts = matches!(id.layer, Layer::Bronze | Layer::Silver | Layer::Quarantine);
        let Some(contract) = self.definition.contract_of(id).filter(|_| has_contracts) else {
            return Err(self.unknown_table(name));
        };

        let is_history = self.definition.history_of(id).is_some();
        let validity = if is_history { columns::history_fields().to_vec() } else { Vec::new() };
        let Some(declared) = declared_fields(contract) else {
            let audit = columns::SILVER.map(columns::added);
            return Ok(Resolved::AwaitingColumns(audit.into_iter().chain(validity).collect()));
        };
        if id.layer == Layer::Bronze {
            return empty(columns::with_added(&declared, &columns::BRONZE));
        }
        let silver = CompiledContract::compile(self.cx, contract, &declared)?.schema;
        if id.layer == Layer::Quarantine {
            return empty(columns::quarantine_schema(&silver).fields().clone());
        }
        empty(silver.fields().iter().cloned().chain(validity).collect())
    }

    /// `None` for a table that has never been written.
    async fn snapshot(&self, id: &TableId) -> Result<Option<Arc<Snapshot>>> {
        if id.layer == Layer::Gold {
            let Some(table) = self.gold.get(&id.name) else { return Ok(None) };
            let snapshot =
                Snapshot { version: 0, schema: table.schema.clone(), files: table.all_files() };
            return Ok(Some(Arc::new(snapshot)));
        }
        let Some(version) = self.versions.get(id) else { return Ok(None) };
        let cache = || self.snapshots.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cached) = cache().get(id) {
            return Ok(Some(cached.clone()));
        }
        let snapshot = Arc::new(self.read_snapshot(id, *version).await?);
        cache().insert(id.clone(), snapshot.clone());
        Ok(Some(snapshot))
    }

    async fn read_snapshot(&self, id: &TableId, version: u64) -> Result<Snapshot> {
        if id.layer == Layer::Silver
            && let Some(table) = self.silver.and_then(|silver| silver.tables.get(&id.name))
            && let Some(index) = &table.indexes.segments
        {
            let files = segment_files::fetch(self.cx, id, index, segment_files::ROWS).await?;
            return Ok(Snapshot { version, schema: table.schema.clone(), files });
        }
        Ok(self.cx.table(id).snapshot(version).await?)
    }

    /// The mapping that a name such as `mappings.estados` stands for.
    pub fn mapping(&self, name: &str) -> Option<&Arc<Mapping>> {
        let stem = name.strip_prefix("mappings.")?;
        let mut mappings = self.definition.mappings.iter();
        mappings.find(|(known, _)| names::folded(known) == stem).map(|(_, mapping)| mapping)
    }

    /// The table that a name stands for, under the name that has its rows: between a deploy and
    /// the next run, those of a renamed table are still under an earlier one.
    pub fn table_id(&self, name: &str) -> Option<TableId> {
        let id = TableId::parse(name).or_else(|| self.bronze_table_called(name))?;
        if !self.layers.contains(&id.layer) {
            return None;
        }
        let names = self.definition.table_names(&id);
        let has_rows = |id: &&TableId| match id.layer {
            Layer::Gold => self.gold.contains_key(&id.name),
            _ => self.versions.contains_key(id),
        };
        names.iter().find(has_rows).or(names.first()).cloned()
    }

    /// The table whose contract has this `bronze.full_name`.
    fn bronze_table_called(&self, alias: &str) -> Option<TableId> {
        let has_alias = |contract: &&Arc<Contract>| {
            contract.bronze_alias.as_ref().is_some_and(|own| names::folded(own) == alias)
        };
        let contract = self.definition.contracts.values().find(has_alias)?;
        Some(Layer::Bronze.table(&contract.table))
    }

    fn unknown_table(&self, name: &str) -> Error {
        if let Some(meant) = nearest(name, self.known_names()) {
            return Error::Data(format!("there is no table {name}: did you mean {meant}?"));
        }
        let schemas: Vec<_> =
            self.layers.iter().map(|layer| layer.as_str()).chain(["mappings"]).collect();
        Error::Data(format!(
            "there is no table {name}: this SQL can read the tables of {}, and only a table with a contract is in silver",
            schemas.join(", ")
        ))
    }

    fn known_names(&self) -> BTreeSet<String> {
        let mut tables: Vec<_> = self.versions.keys().cloned().collect();
        for contract in self.definition.contracts.values() {
            tables.push(Layer::Silver.table(&contract.table));
            tables.extend(contract.history_table().map(|name| Layer::Silver.table(&name)));
        }
        tables.extend(self.definition.gold.keys().map(|name| Layer::Gold.table(name)));
        let readable = tables.iter().filter(|id| self.layers.contains(&id.layer));
        let mappings = self.definition.mappings.keys().map(|stem| format!("mappings.{stem}"));
        readable.map(TableId::to_string).chain(mappings).collect()
    }
}

fn mapping_rows(mapping: &Mapping) -> Result<RecordBatch> {
    let columns = mapping.columns.iter().enumerate().map(|(at, name)| {
        let values: StringArray =
            mapping.rows.iter().map(|row| row.values[at].as_deref()).collect();
        (name, Arc::new(values) as ArrayRef)
    });
    Ok(RecordBatch::try_from_iter(columns)?)
}
