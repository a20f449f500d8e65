//! A gold table as one plan over silver and the mappings, each step at the versions that it read.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::logical_expr::{cast, lit};
use datafusion::scalar::ScalarValue;
use ticklake_catalog::{Catalog, gold_plan, graph, mappings, require_plan};
use ticklake_context::{Context, Error, Result};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::{Definition, GoldTable, Lookup, Mapping, Sql};
use ticklake_journal::read_entry;
use ticklake_sql::Relation;
use ticklake_state::columns;
use ticklake_state::{GoldState, GoldTableState, InputVersions, SourceOutput};
use ticklake_tables::DeltaSchema;
use ticklake_trace::{Leaves, Stop};

/// What the rows of a leaf of the plan are.
pub(super) enum Leaf {
    Silver {
        table: TableId,
        version: u64,
        key: Vec<String>,
    },
    /// A mapping that SQL reads as a table; a row is its position.
    Mapping {
        mapping: Arc<Mapping>,
        definition: u64,
    },
    /// An entry of `mappings`; a row is the line, or `""`, then the values looked up.
    Lookup {
        lookup: Lookup,
        definition: u64,
    },
    /// The stored rows of a source that cannot be traced, and why. Other sources' rows still can.
    Opaque(String),
}

pub(super) struct Replayed {
    pub relation: Relation,
    /// The columns that it has before its enrichments.
    pub own_columns: Vec<String>,
}

pub(super) struct Replay<'a> {
    cx: &'a Context,
    pub leaves: Leaves,
    pub meanings: HashMap<String, Leaf>,
    definitions: HashMap<u64, Definition>,
    /// The leaves and the gold tables that are planned already, by name and version.
    planned: HashMap<String, Relation>,
}

impl<'a> Replay<'a> {
    pub fn new(cx: &'a Context) -> Self {
        let (leaves, meanings, definitions, planned) = Default::default();
        Self { cx, leaves, meanings, definitions, planned }
    }

    /// Follows the gold stage's assembly step for step.
    pub async fn table(&mut self, id: &TableId, state: &GoldTableState) -> Result<Replayed> {
        let table = self.declared(id, &state.inputs).await?;
        let mut outputs = Vec::new();
        for step in table.sources.iter().map(|source| &source.step) {
            let output = state.sources.get(step).filter(|output| output.has_columns());
            if let Some(output) = output {
                outputs.push(self.source_output(id, step, output).await?);
            }
        }
        let zone = self.definition(state.inputs.definition).await?.session_zone;
        let mut this = gold_plan::unite(&gold_plan::align(&outputs, &zone)?)?;
        for lookup in &table.lookups {
            this = self.noting(lookup, state.inputs.definition, &this)?;
            this = gold_plan::with_mappings(std::slice::from_ref(lookup), &this)?;
        }
        let own_columns = super::names(&gold_plan::with_casts(&table, &this, &zone)?.fields());
        for enrichment in &table.enrichments {
            let result = self.query(&enrichment.sql, &state.inputs, Some(&this)).await?;
            this = result.select(result.columns())?;
        }
        let relation = as_stored(&gold_plan::as_declared(&table, &this, &zone)?, &state.schema)?;
        Ok(Replayed { relation, own_columns })
    }

    pub async fn view(&mut self, id: &TableId, inputs: &InputVersions) -> Result<Replayed> {
        let view = self.declared(id, inputs).await?;
        let zone = self.definition(inputs.definition).await?.session_zone;
        let result = self.query(&view.sources[0].sql, inputs, None).await?;
        let relation =
            gold_plan::as_storable(&gold_plan::as_declared(&view, &result, &zone)?, &zone)?;
        Ok(Replayed { own_columns: super::names(&relation.fields()), relation })
    }

    async fn source_output(
        &mut self,
        id: &TableId,
        step: &str,
        output: &SourceOutput,
    ) -> Result<Relation> {
        let mut relation = None;
        let mut reason = String::new();
        if output.rows() > 0 {
            match self.source(id, step, output).await {
                Ok(source) => relation = Some(source),
                Err(Error::Data(why)) => reason = format!("{id}, source {step}: {why}"),
                Err(error) => return Err(error),
            }
        }
        let relation = match relation {
            Some(relation) => relation,
            None => {
                let name = format!("{id} {step} {}", output.inputs.entry);
                let any_column = super::names(&output.schema.0.fields()[..1]);
                self.leaf(&name, any_column, Leaf::Opaque(reason));
                let folder = output.folder(self.cx, id);
                Relation::of_files(&name, output.schema.0.clone(), &folder, &output.stored.files)?
            }
        };
        let untyped =
            |relation: Relation, name: &String| relation.with_column(name, lit(ScalarValue::Null));
        Ok(output.untyped.iter().try_fold(relation, untyped)?)
    }

    async fn source(
        &mut self,
        id: &TableId,
        step: &str,
        output: &SourceOutput,
    ) -> Result<Relation> {
        let table = self.declared(id, &output.inputs).await?;
        let source = table.sources.iter().find(|source| source.step == step);
        let source = source.ok_or_else(|| undeclared(step, &output.inputs))?;
        let result = self.query(&source.sql, &output.inputs, None).await?;
        let zone = self.definition(output.inputs.definition).await?.session_zone;
        let relation =
            as_stored(&gold_plan::with_origem(&table, source, &result, &zone)?, &output.schema)?;
        ticklake_trace::traceable(self.cx.session()?, &relation, &self.leaves)
            .await
            .map_err(stopped)?;
        Ok(relation)
    }

    async fn query(
        &mut self,
        sql: &Sql,
        inputs: &InputVersions,
        this: Option<&Relation>,
    ) -> Result<Relation> {
        let query = gold_plan::parse(sql)?;
        let definition = self.definition(inputs.definition).await?;
        let mut gold = BTreeMap::new();
        if !inputs.gold.is_empty() {
            gold = read_entry::<GoldState>(self.cx, inputs.entry).await?.state.tables;
        }
        let mut catalog = Catalog::for_gold(self.cx, definition, inputs.silver.clone(), gold);
        for name in catalog.names_behind(query.tables()) {
            if let Some(relation) = self.input(&catalog, &name, inputs).await? {
                catalog.given.insert(name, relation);
            }
        }
        require_plan(catalog.plan(&query, this).await?)
    }

    /// `None` for a view, and for a table that had no rows yet.
    async fn input(
        &mut self,
        catalog: &Catalog<'_>,
        name: &str,
        inputs: &InputVersions,
    ) -> Result<Option<Relation>> {
        if let Some(mapping) = catalog.mapping(name) {
            return self.mapping(mapping, inputs.definition).map(Some);
        }
        let is_table = graph::view_called(&catalog.definition, name).is_none();
        let Some(id) = catalog.table_id(name).filter(|_| is_table) else { return Ok(None) };
        let state = catalog.gold.get(&id.name).filter(|_| id.layer == Layer::Gold);
        let version = state.map(|state| state.inputs.entry).or(catalog.version(&id));
        let Some(version) = version else { return Ok(None) };
        let label = format!("{id} {version}");
        if let Some(relation) = self.planned.get(&label) {
            return Ok(Some(relation.clone()));
        }
        let relation = match state {
            Some(state) => Box::pin(self.table(&id, state)).await?.relation,
            None => self.silver(&catalog.definition, id, version, &label).await?,
        };
        self.planned.insert(label, relation.clone());
        Ok(Some(relation))
    }

    async fn silver(
        &mut self,
        definition: &Definition,
        table: TableId,
        version: u64,
        name: &str,
    ) -> Result<Relation> {
        let snapshot = self.cx.table(&table).snapshot(version).await?;
        let schema = snapshot.schema.0;
        let folder = self.cx.folder(&table);
        let contract = definition.contract_of(&definition.current(&table));
        let key = contract.iter().flat_map(|contract| &contract.primary_key);
        let key = key.filter_map(|name| columns::position(schema.fields(), name));
        let key: Vec<_> = key.map(|at| schema.field(at).name().clone()).collect();
        self.leaf(name, super::identity(&key), Leaf::Silver { table, version, key });
        Ok(Relation::of_files(name, schema, &folder, &snapshot.files)?)
    }

    fn mapping(&mut self, mapping: &Arc<Mapping>, definition: u64) -> Result<Relation> {
        let name = format!("{} {definition}", mapping.file);
        let meaning = Leaf::Mapping { mapping: mapping.clone(), definition };
        self.leaf(&name, vec![mappings::POSITION.into()], meaning);
        mappings::relation(&name, mapping)
    }

    /// The same rows, each noting the line that `lookup` finds for it.
    fn noting(&mut self, lookup: &Lookup, definition: u64, rows: &Relation) -> Result<Relation> {
        let name = format!("lookup {}", self.leaves.len());
        let line =
            ticklake_sql::lookup(&name, lookup, gold_plan::lookup_keys(lookup, rows)?, |row| {
                Some(row.map(|row| row.line.to_string()).unwrap_or_default())
            });
        self.leaf(&name, Vec::new(), Leaf::Lookup { lookup: lookup.clone(), definition });
        Ok(rows.filter(line.is_not_null())?)
    }

    fn leaf(&mut self, name: &str, identity: Vec<String>, meaning: Leaf) {
        self.leaves.insert(name.to_owned(), identity);
        self.meanings.insert(name.to_owned(), meaning);
    }

    /// The table as the definition of that time had it.
    pub async fn declared(
        &mut self,
        id: &TableId,
        inputs: &InputVersions,
    ) -> Result<Arc<GoldTable>> {
        let table = self.definition(inputs.definition).await?.gold.remove(&id.name);
        table.ok_or_else(|| undeclared(id, inputs))
    }

    async fn definition(&mut self, version: u64) -> Result<Definition> {
        if !self.definitions.contains_key(&version) {
            self.definitions.insert(version, self.cx.definition(version).await?);
        }
        Ok(self.definitions[&version].clone())
    }
}

pub(super) fn stopped(stop: Stop) -> Error {
    match stop {
        Stop::Inexact(reason) => Error::Data(reason),
        Stop::Failed(error) => error.into(),
    }
}

fn undeclared(what: impl std::fmt::Display, inputs: &InputVersions) -> Error {
    Error::Data(format!("version {} of the definition does not have {what}", inputs.definition))
}

/// In the types that it was written with.
fn as_stored(relation: &Relation, schema: &DeltaSchema) -> Result<Relation> {
    let (fields, values) = (relation.fields(), relation.columns());
    let positions = columns::Positions::of(&fields);
    let column = |field: &arrow::datatypes::FieldRef| {
        let (name, kind) = (field.name(), field.data_type());
        let lost = || Error::Data(format!("its SQL no longer gives the column {name}"));
        let at = positions.get(name).ok_or_else(lost)?;
        let value = values[at].1.clone();
        // Without a cast, there may be no projection to plan.
        let value = if fields[at].data_type() == kind { value } else { cast(value, kind.clone()) };
        Ok((name.clone(), value))
    };
    Ok(relation.select(schema.0.fields().iter().map(column).collect::<Result<_>>()?)?)
}
