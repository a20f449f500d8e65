//! Resolves the names in a query.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::{DataType, FieldRef, Fields};
use object_store::path::Path;
use ticklake_context::{Context, Error, Result, fingerprint};
use ticklake_core::TableName;
use ticklake_core::model::spelling::nearest;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::{Contract, Definition, GoldTable, Mapping, names};
use ticklake_rules::{CompiledContract, declared_fields};
use ticklake_sql::Relation;
use ticklake_state::{GoldTableState, Pin, SilverState, columns, processed_files, segment_files};
use ticklake_tables::Snapshot;

use crate::{graph, mappings, renames};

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
    pub given: BTreeMap<String, Relation>,
    /// Where there is one, its tables are read, in place of `versions` and `gold`.
    pub pin: Option<Pin>,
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
            given: BTreeMap::new(),
            pin: None,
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
        Self::new(
            cx,
            definition,
            &[Layer::Silver, Layer::Gold, Layer::Reference],
            silver_versions,
            gold,
        )
    }

    /// `definition` is the pin's own.
    pub fn of_pin(cx: &'a Context, definition: Definition, pin: Pin) -> Self {
        Self { pin: Some(pin), ..Self::for_gold(cx, definition, BTreeMap::new(), BTreeMap::new()) }
    }

    /// Where the files of a table's [`Self::stored`] snapshot are.
    pub fn folder(&self, id: &TableId) -> Path {
        self.pin.as_ref().map_or_else(|| self.cx.folder(id), |pin| pin.folder(self.cx, id))
    }

    /// Each of `names` once, with all that the views among them read.
    pub fn names_behind(&self, names: Vec<String>) -> Vec<String> {
        graph::through_views(&self.definition, names, |name| self.given_as(name).is_some())
    }

    pub(crate) fn view_to_plan(&self, name: &str) -> Option<&GoldTable> {
        graph::view_called(&self.definition, name).filter(|_| self.given_as(name).is_none())
    }

    /// Under this name, or under the table's current one.
    fn given_as(&self, name: &str) -> Option<&Relation> {
        let current = || Some(self.definition.current(&TableId::parse(name)?).to_string());
        self.given.get(name).or_else(|| self.given.get(&current()?))
    }

    /// The Delta version at which a table is read; `None` for gold, and before it has arrived.
    pub fn version(&self, id: &TableId) -> Option<u64> {
        self.versions.get(id).copied()
    }

    /// For each table behind `names`, what changes when the table is refreshed. A gold table may
    /// then have the same rows, but of later versions, which its readers must note: `why` goes by
    /// those, and cleanup keeps them.
    pub fn input_fingerprints(&self, names: Vec<String>) -> Vec<(String, Option<u64>)> {
        let refreshed_in = |name: &str| {
            let id = self.table_id(name).filter(|id| id.layer == Layer::Gold)?;
            Some(self.gold.get(&id.name)?.inputs.entry)
        };
        let both = |name: String| (self.input_fingerprint(name.clone()), refreshed_in(&name));
        self.names_behind(names).into_iter().map(both).collect()
    }

    /// A text that changes when a table's rows do, or a view's definition.
    pub fn input_fingerprint(&self, name: String) -> String {
        if let Some(mapping) = self.mapping(&name) {
            return mapping.digest.clone();
        }
        if let Some(view) = graph::view_called(&self.definition, &name) {
            return fingerprint(&(&view.sources, &view.casts, &view.renamed_columns));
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
        // A table that has just become a view still has its files.
        let is_table = graph::view_called(&self.definition, name).is_none();
        let Some(id) = self.table_id(name).filter(|_| is_table) else { return Ok(None) };
        Ok(self.snapshot(&id).await?.map(|snapshot| (id, snapshot)))
    }

    /// A view awaits its columns if any table behind it does.
    pub async fn resolve(&self, name: &str) -> Result<Resolved> {
        if self.view_to_plan(name).is_none() {
            return self.resolve_table(name).await;
        }
        let mut planned = None;
        if self.knows_columns_of(vec![name.to_owned()]).await? {
            planned = self.plan_table(name).await?;
        }
        Ok(planned.map_or(Resolved::AwaitingColumns(Vec::new()), Resolved::Known))
    }

    /// Whether no table behind `names` awaits its columns.
    pub async fn knows_columns_of(&self, names: Vec<String>) -> Result<bool> {
        let mut are_known = true;
        for name in self.names_behind(names) {
            if name.contains('.') && self.view_to_plan(&name).is_none() {
                are_known &= matches!(self.resolve_table(&name).await?, Resolved::Known(_));
            }
        }
        Ok(are_known)
    }

    pub(crate) async fn resolve_table(&self, name: &str) -> Result<Resolved> {
        if let Some(given) = self.given_as(name) {
            return Ok(Resolved::Known(given.clone()));
        }
        if let Some(mapping) = self.mapping(name) {
            return mappings::relation(name, mapping).map(Resolved::Known);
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
        let relation = Relation::of_files(name, schema, &self.folder(id), &snapshot.files)?;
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
        if let Some(table) = self.definition.gold.get(&id.name).filter(|_| id.layer == Layer::Gold)
        {
            // A relation needs a column, and `*` leaves this one out.
            let known = if table.has_origem() { columns::ORIGEM } else { columns::TICK_ID };
            return Ok(Resolved::AwaitingColumns(vec![columns::field(known, DataType::Utf8)]));
        }
        let has_contracts = !matches!(id.layer, Layer::Gold | Layer::Control);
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
        if let Some(pin) = &self.pin {
            return pinned_snapshot(pin, id);
        }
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
        // Boxed, since reading a Delta log would make the future of every caller huge.
        let snapshot = Arc::new(Box::pin(self.read_snapshot(id, *version)).await?);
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
            _ if let Some(pin) = &self.pin => pin.tables.contains_key(id),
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

    pub(crate) fn unknown_table(&self, name: &str) -> Error {
        if let Some(meant) = nearest(name, self.known_names()) {
            return Error::Data(format!("there is no table {name}: did you mean {meant}?"));
        }
        if name.starts_with("reference.") {
            return Error::Data(match &self.definition.reference_org {
                Some(org) => {
                    format!("there is no table {name}: give it a contract in orgs/{org}/contracts/")
                }
                None => format!(
                    "there is no table {name}: name the org that has it as `reference_org` in pipeline.yml"
                ),
            });
        }
        if self.pin.is_some() {
            return Error::Data(format!(
                "there is no table {name} in this pin, which keeps only silver, gold and mappings"
            ));
        }
        let has_any =
            |layer: &&Layer| **layer != Layer::Reference || self.definition.reference_org.is_some();
        let schemas: Vec<_> = self
            .layers
            .iter()
            .filter(has_any)
            .map(|layer| layer.as_str())
            .chain(["mappings"])
            .collect();
        Error::Data(format!(
            "there is no table {name}: this SQL can read the tables of {}, and only a table with a contract is in silver",
            schemas.join(", ")
        ))
    }

    /// Of the tables, views and mappings that SQL may read.
    pub fn known_names(&self) -> BTreeSet<String> {
        let mut tables: Vec<_> = self.versions.keys().cloned().collect();
        for contract in self.definition.contracts.values() {
            tables.push(Layer::Silver.table(&contract.table));
            tables.extend(contract.history_table().map(|name| Layer::Silver.table(&name)));
        }
        tables.extend(self.definition.gold.keys().map(|name| Layer::Gold.table(name)));
        tables.extend(self.definition.reference.keys().map(|name| Layer::Reference.table(name)));
        let readable = tables.iter().filter(|id| self.layers.contains(&id.layer));
        let mappings = self.definition.mappings.keys().map(|stem| format!("mappings.{stem}"));
        readable.map(TableId::to_string).chain(mappings).collect()
    }
}

fn pinned_snapshot(pin: &Pin, id: &TableId) -> Result<Option<Arc<Snapshot>>> {
    if pin.removed.contains(id) {
        return Err(Error::Data(format!(
            "the pin {} no longer has {id}: an erasure could not take rows out of it, and removed it whole",
            pin.name
        )));
    }
    let Some(table) = pin.tables.get(id) else { return Ok(None) };
    Ok(Some(Arc::new(Snapshot {
        version: 0,
        schema: table.schema.clone(),
        files: table.files.clone(),
    })))
}
