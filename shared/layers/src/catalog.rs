//! The tables that SQL can name, at the versions that finished journal entries recorded.
//! It is built for one scope and resolves nothing else, which is what seals orgs off in SQL.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, FieldRef};
use ticklake_core::TableName;
use ticklake_core::layout::{Layer, TableId};
use ticklake_definition::{Contract, Definition, Mapping, names};
use ticklake_sql::{Query, Relation};
use ticklake_tables::Snapshot;

use crate::bronze::processed_files;
use crate::engine::{Context, fingerprint};
use crate::gold::GoldState;
use crate::gold::plan::THIS;
use crate::journal::Position;
use crate::silver::{Shape, SilverBody, history, quarantine_schema};
use crate::{Error, Result, columns, renames};

/// How many columns of tables that have not arrived are guessed from one query.
const MAX_GUESSES: usize = 200;

pub(crate) struct Catalog<'a> {
    pub cx: &'a Context,
    pub definition: Arc<Definition>,
    layers: &'a [Layer],
    versions: BTreeMap<TableId, u64>,
    /// Gold is read from here and not from its log, so that a table can read one that is staged.
    pub gold: BTreeMap<TableName, GoldState>,
    /// Tables that are not stored, by name.
    pub computed: BTreeMap<String, Relation>,
    /// Names that stand for a given plan, and not for a stored table.
    pub pinned: BTreeMap<String, Relation>,
    snapshots: Mutex<BTreeMap<TableId, Arc<Snapshot>>>,
}

/// What a name stands for.
pub(crate) enum Found {
    Known(Relation),
    /// A declared table without rows, of which only these columns are known.
    Unshaped(Vec<FieldRef>),
}

impl<'a> Catalog<'a> {
    pub fn new(
        cx: &'a Context,
        definition: Definition,
        layers: &'a [Layer],
        versions: BTreeMap<TableId, u64>,
        gold: BTreeMap<TableName, GoldState>,
    ) -> Self {
        Self {
            cx,
            definition: Arc::new(definition),
            layers,
            versions,
            gold,
            computed: BTreeMap::new(),
            pinned: BTreeMap::new(),
            snapshots: Mutex::default(),
        }
    }

    pub fn for_gold(
        cx: &'a Context,
        definition: Definition,
        silver: &Position<SilverBody>,
        gold: BTreeMap<TableName, GoldState>,
    ) -> Self {
        Self::new(cx, definition, &[Layer::Silver, Layer::Gold], silver.done.versions.clone(), gold)
    }

    /// The Delta version at which a table is read; `None` for gold, and before it has arrived.
    pub fn version(&self, id: &TableId) -> Option<u64> {
        self.versions.get(id).copied()
    }

    /// Changes when anything that the query reads does.
    pub fn versions(&self, query: &Query) -> Vec<String> {
        let version = |name: String| match (self.mapping(&name), self.table_id(&name)) {
            (Some(mapping), _) => mapping.digest.clone(),
            (_, Some(id)) if id.layer == Layer::Gold => {
                fingerprint(&self.gold.get(&id.name).map(|state| (&state.schema, &state.files)))
            }
            (_, Some(id)) => match (self.versions.get(&id), self.definition.contract_of(&id)) {
                (None, Some(contract)) => fingerprint(&(&contract.columns, &contract.derived)),
                (version, _) => format!("{id} {version:?}"),
            },
            _ => name,
        };
        query.tables().into_iter().map(version).collect()
    }

    pub async fn input_bytes(&self, query: &Query) -> Result<u64> {
        let mut bytes = 0;
        for id in query.tables().iter().filter_map(|name| self.table_id(name)) {
            bytes += self
                .snapshot(&id)
                .await?
                .iter()
                .flat_map(|snapshot| &snapshot.files)
                .map(|file| file.bytes)
                .sum::<u64>();
        }
        Ok(bytes)
    }

    /// Plans a query. A table that has not arrived and declares no types is given whatever columns
    /// the query asks of it, as nulls; `None` where even that does not make a plan.
    pub async fn plan(&self, query: &Query, this: Option<&Relation>) -> Result<Option<Relation>> {
        self.plan_supposing(query, this, None).await
    }

    /// The same, where each such table also has the column `supposed`.
    pub async fn plan_supposing(
        &self,
        query: &Query,
        this: Option<&Relation>,
        supposed: Option<&str>,
    ) -> Result<Option<Relation>> {
        let mut tables = BTreeMap::new();
        let mut unshaped = BTreeMap::new();
        tables.extend(this.map(|this| (THIS.to_owned(), this.clone())));
        for name in query.tables().into_iter().filter(|name| name.contains('.')) {
            match self.find(&name).await? {
                Found::Known(relation) => drop(tables.insert(name, relation)),
                Found::Unshaped(mut fields) => {
                    fields.extend(supposed.map(|column| columns::field(column, DataType::Null)));
                    unshaped.insert(name, fields);
                }
            }
        }
        for _ in 0..MAX_GUESSES {
            for (name, fields) in &unshaped {
                tables.insert(name.clone(), Relation::empty(name, fields.clone())?);
            }
            let error = match self.cx.session()?.plan(query, &tables, &self.definition.session_zone)
            {
                Ok(relation) => return Ok(Some(relation)),
                Err(error) if renames::offer(&self.definition, query, &error, &mut tables)? => {
                    continue;
                }
                Err(error) if unshaped.is_empty() => return Err(error.into()),
                Err(error) => error,
            };
            let Some(name) = ticklake_sql::unknown_column(&error) else { break };
            let Some(lacking) =
                unshaped.values_mut().find(|fields| columns::position(fields, name).is_none())
            else {
                break;
            };
            lacking.push(columns::field(name, DataType::Null));
        }
        Ok(None)
    }

    pub async fn find(&self, name: &str) -> Result<Found> {
        if let Some(relation) = self.pinned.get(name) {
            return Ok(Found::Known(relation.clone()));
        }
        if let Some(relation) = self.computed.get(name) {
            return Ok(Found::Known(relation.clone()));
        }
        if let Some(mapping) = self.mapping(name) {
            return Ok(Found::Known(Relation::of_batch(name, mapping_rows(mapping)?)?));
        }
        let id = self.table_id(name).ok_or_else(|| self.unknown(name))?;
        // Lineage reads a table's name off the plan, and knows it by the current one.
        let name = &self.definition.current(&id).to_string();
        if let Some(snapshot) = self.snapshot(&id).await? {
            let schema = snapshot.schema.0.clone();
            let folder = self.cx.folder(&id);
            let relation = Relation::of_files(name, schema, &folder, &snapshot.files)?;
            return Ok(Found::Known(match id.layer {
                Layer::Bronze => {
                    renames::across_names(relation, &self.definition.renamed_columns(&id))?
                }
                _ => relation,
            }));
        }
        let fields = match (id.layer, self.definition.contract_of(&id)) {
            (Layer::Control, _) if id == TableId::processed_files() => {
                processed_files::schema().fields().clone()
            }
            (Layer::Gold, _) if self.definition.gold.contains_key(&id.name) => {
                return Ok(Found::Unshaped(vec![columns::field(columns::ORIGEM, DataType::Utf8)]));
            }
            (Layer::Bronze | Layer::Silver | Layer::Quarantine, Some(contract)) => {
                let dates =
                    self.definition.history_of(&id).into_iter().flat_map(|_| history::fields());
                let dates: Vec<_> = dates.collect();
                let Some(declared) = declared_fields(contract) else {
                    let audit = columns::SILVER.map(columns::added);
                    return Ok(Found::Unshaped(audit.into_iter().chain(dates).collect()));
                };
                let silver = || {
                    Shape::compile(contract, &declared, || self.cx.session())
                        .map(|shape| shape.schema)
                };
                match id.layer {
                    Layer::Bronze => columns::with_added(&declared, &columns::BRONZE),
                    Layer::Quarantine => quarantine_schema(silver()?.as_ref()).fields().clone(),
                    _ => silver()?.fields().iter().cloned().chain(dates).collect(),
                }
            }
            _ => return Err(self.unknown(name)),
        };
        Ok(Found::Known(Relation::empty(name, fields)?))
    }

    async fn snapshot(&self, id: &TableId) -> Result<Option<Arc<Snapshot>>> {
        if id.layer == Layer::Gold {
            return Ok(self.gold.get(&id.name).map(|state| {
                Arc::new(Snapshot {
                    version: 0,
                    schema: state.schema.clone(),
                    files: state.all_files(),
                })
            }));
        }
        let Some(version) = self.versions.get(id) else { return Ok(None) };
        let cached = self.snapshots.lock().unwrap_or_else(PoisonError::into_inner).get(id).cloned();
        let snapshot = match cached {
            Some(snapshot) => snapshot,
            None => Arc::new(self.cx.table(id).snapshot(*version).await?),
        };
        self.snapshots
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(id.clone(), snapshot.clone());
        Ok(Some(snapshot))
    }

    fn mapping(&self, name: &str) -> Option<&Mapping> {
        let stem = name.strip_prefix("mappings.")?;
        self.definition
            .mappings
            .iter()
            .find(|(known, _)| names::folded(known) == stem)
            .map(|(_, mapping)| mapping.as_ref())
    }

    pub fn table_id(&self, name: &str) -> Option<TableId> {
        let is_alias = |contract: &&Arc<Contract>| {
            contract.bronze_alias.as_ref().is_some_and(|alias| names::folded(alias) == name)
        };
        let alias = || {
            self.definition
                .contracts
                .values()
                .find(is_alias)
                .map(|contract| Layer::Bronze.table(&contract.table))
        };
        let id =
            TableId::parse(name).or_else(alias).filter(|id| self.layers.contains(&id.layer))?;
        // Between a deploy and the next run, a renamed table's rows are still under an earlier name.
        let names = self.definition.table_names(&id);
        let has_rows = |id: &&TableId| match id.layer {
            Layer::Gold => self.gold.contains_key(&id.name),
            _ => self.versions.contains_key(id),
        };
        names.iter().find(has_rows).or(names.first()).cloned()
    }

    fn unknown(&self, name: &str) -> Error {
        let declared = self.definition.contracts.keys().map(|table| Layer::Silver.table(table));
        let histories = self.definition.contracts.values().filter_map(|c| c.history_table());
        let tables = declared
            .chain(histories.map(|table| Layer::Silver.table(&table)))
            .chain(self.definition.gold.keys().map(|table| Layer::Gold.table(table)))
            .chain(self.versions.keys().cloned());
        let tables = tables.filter(|id| self.layers.contains(&id.layer)).map(|id| id.to_string());
        let known =
            tables.chain(self.definition.mappings.keys().map(|stem| format!("mappings.{stem}")));
        let schemas: Vec<_> =
            self.layers.iter().map(|layer| layer.as_str()).chain(["mappings"]).collect();
        Error::Data(
            match known
                .map(|known| (strsim::damerau_levenshtein(&known, name), known))
                .min()
                .filter(|(distance, _)| *distance <= 3)
            {
                Some((_, nearest)) => format!("there is no table {name}: did you mean {nearest}?"),
                None => format!(
                    "there is no table {name}: this SQL can read the tables of {}, and only a table with a contract is in silver",
                    schemas.join(", ")
                ),
            },
        )
    }
}

/// A contract's columns, if it declares them all with their types.
pub(crate) fn declared_fields(contract: &Contract) -> Option<Vec<FieldRef>> {
    let fields = contract.columns.iter().map(|column| {
        Some(columns::field(&column.name, ticklake_values::arrow_type(column.kind.as_ref()?)))
    });
    fields.collect::<Option<Vec<_>>>().filter(|fields| !fields.is_empty() && !contract.partial)
}

fn mapping_rows(mapping: &Mapping) -> Result<RecordBatch> {
    let column = |at: usize| {
        Arc::new(mapping.rows.iter().map(|row| row.values[at].as_deref()).collect::<StringArray>())
            as ArrayRef
    };
    Ok(RecordBatch::try_from_iter(
        mapping.columns.iter().enumerate().map(|(at, name)| (name, column(at))),
    )?)
}
