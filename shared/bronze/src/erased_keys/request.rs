//! Turns what an operator typed into an entry of the list, or says what is wrong with it.

use super::filter::KeyColumns;
use super::filter::canonical_text;
use super::list::{ErasedKeys, Erasure, SilverColumns, SilverKeys};
use super::protection::HashedColumn;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;
use ticklake_context::Context;

use arrow::datatypes::{DataType, FieldRef, Schema};
use ticklake_context::{Error, Result};
use ticklake_core::TableName;
use ticklake_core::model::table_id::Layer;
use ticklake_core::store::offboarding::Audit;
use ticklake_definition::names::folded;
use ticklake_definition::{Column, Contract, Definition, OnFail, Sql};
use ticklake_state::{BronzeState, columns};
use ticklake_tables::DeltaSchema;
use ticklake_values::{Reading, arrow_type};

#[derive(Clone, Debug)]
pub struct EraseRequest {
    pub table: TableName,
    /// Columns of the source or of `silver.columns`, and the values that a row must have in all of them.
    pub key: Vec<(String, String)>,
    pub audit: Audit,
    /// Whether the rows stay, and lose only their `personal` columns.
    pub anonymise: bool,
    /// See [`super::ScrubMode::DiscardUnreadable`].
    pub discard_unreadable: bool,
}

/// SQL without any of these gives null for a null, which fails no rule and deletes no row.
const MIND_NULLS: &[&str] = &[
    "is",
    "isnull",
    "notnull",
    "case",
    "coalesce",
    "nvl",
    "nvl2",
    "ifnull",
    "concat",
    "concat_ws",
    "greatest",
    "least",
    "array",
];

/// One column of the key.
struct KeyPart {
    field: FieldRef,
    /// Its name and its earlier ones, folded.
    spellings: Vec<String>,
    /// The value, as it is hashed.
    text: String,
}

impl EraseRequest {
    /// Its `batch` and `bronze_rows` are left for the caller.
    pub(super) fn resolve(
        &self,
        definition: &Definition,
        bronze: &BronzeState,
        list: &ErasedKeys,
    ) -> Result<Erasure> {
        let names = definition.table_names(&Layer::Bronze.table(&self.table));
        let mut tables: Vec<_> = names.into_iter().map(|id| id.name).collect();
        let contract = definition.contracts.get(&tables[0]).map(Arc::as_ref);
        let stored = tables.iter().find_map(|name| bronze.tables.get(name));
        if contract.is_none() && stored.is_none() {
            let known = Vec::from_iter(bronze.tables.keys().map(TableName::as_str)).join(", ");
            return Err(Error::Data(format!(
                "there is no source table {}: check --lake, --org and --pipeline, and give one of bronze's ({known})",
                self.table
            )));
        }
        let former = stored.iter().flat_map(|table| table.former_names.keys());
        let former =
            former.filter(|name| !tables.contains(name) && !bronze.tables.contains_key(*name));
        tables.extend(former.cloned().collect::<Vec<_>>());
        let fields = stored.map(|table| table.source_fields()).unwrap_or_default();
        let zone = contract.map_or(Reading::EXACT.zone, |contract| contract.timezone);
        let once_hashed = tables.iter().filter_map(|name| bronze.ever_hashed.get(name)).flatten();
        let hashed_now = contract.iter().flat_map(|contract| contract.privacy.hashed_names());
        let hashed = Vec::from_iter(BTreeSet::from_iter(once_hashed.cloned().chain(hashed_now)));
        let hashed_columns = list.hashed_columns(contract, &tables, &hashed);
        let mut parts = Vec::new();
        for (name, value) in &self.key {
            let (field, spellings) = self.column(name, contract, &fields)?;
            if let Some(column) = HashedColumn::among(&hashed_columns, &spellings[0]) {
                let field = columns::field(field.name(), DataType::Utf8);
                parts.push(KeyPart { text: column.hash(value), spellings, field });
                continue;
            }
            if matches!(field.data_type(), DataType::Timestamp(..)) {
                // Rows were loaded in whichever zone their contract had then.
                return Err(Error::Data(format!(
                    "{name} is a timestamp, which a change of time zone would make another row's: erase by a column that names the person"
                )));
            }
            parts.push(KeyPart {
                text: canonical_text(value, field.data_type(), zone)?,
                spellings,
                field,
            });
        }
        parts.sort_by(|a, b| a.spellings.cmp(&b.spellings));
        if parts.is_empty() || parts.windows(2).any(|pair| pair[0].spellings == pair[1].spellings) {
            return Err(Error::Data(
                "give each column of the key once, and erase one key at a time".into(),
            ));
        }
        let key_fields: Vec<_> = parts.iter().map(|part| part.field.clone()).collect();
        Ok(Erasure {
            batch: 0,
            audit: self.audit.clone(),
            tables,
            columns: DeltaSchema(Arc::new(Schema::new(key_fields))),
            hash: list.hasher().hash(parts.iter().map(|part| part.text.as_str())),
            spellings: parts.into_iter().map(|part| part.spellings).collect(),
            bronze_rows: 0,
            silver_keys: Vec::new(),
            more_hashes: Default::default(),
            anonymised: self.anonymise.then(|| anonymised_columns(contract)).transpose()?,
            hashed,
            matched_nothing: false,
            lifted: None,
        })
    }

    /// The same request by another column, whose values the caller knows only as hashes.
    pub(super) fn by_column(&self, table: &TableName, column: &str) -> Self {
        Self { table: table.clone(), key: vec![(column.to_owned(), String::new())], ..self.clone() }
    }

    /// The key as silver has it, where silver computes one of its columns. `table` names no column.
    pub(super) async fn in_silver(
        &self,
        cx: &Context,
        contract: &Contract,
        table: &SilverColumns,
        erasure: &Erasure,
        list: &ErasedKeys,
    ) -> Result<Option<SilverKeys>> {
        if !self.key.iter().any(|(name, _)| is_computed(contract, name)) {
            return Ok(None);
        }
        let declared = |name: &String| {
            let column =
                contract.columns.iter().find(|column| column.spellings().contains(&folded(name)));
            column.map_or(name, |column| &column.name).clone()
        };
        let names = self.key.iter().map(|(name, _)| declared(name)).collect();
        let columns = SilverColumns { names, ..table.clone() };
        let mut texts = Vec::new();
        let computed = columns.compile(cx).await?;
        for ((_, value), kind) in self.key.iter().zip(computed.types()) {
            texts.push(canonical_text(value, &kind, contract.timezone)?);
        }
        let hash = list.hasher().hash(texts.iter().map(String::as_str));
        // The operator may have typed it as a source would spell it.
        let as_source = list
            .filter(Some(contract), erasure, KeyColumns::Silver(computed))
            .hash_values(&self.key)?;
        Ok(Some(SilverKeys { columns, hashes: as_source.into_iter().chain([hash]).collect() }))
    }

    /// Whether a row that has this key may have other versions that do not.
    pub(super) fn may_miss_versions(&self, contract: &Contract) -> bool {
        let key = &contract.primary_key;
        let is_in_key = |name: &String| key.iter().any(|part| folded(part) == folded(name));
        let is_within_key =
            self.key.iter().all(|(name, _)| is_in_key(name) && !is_computed(contract, name));
        !key.is_empty() && !is_within_key
    }

    /// The column in the type that it is compared in, and its folded names.
    fn column(
        &self,
        name: &str,
        contract: Option<&Contract>,
        stored: &[FieldRef],
    ) -> Result<(FieldRef, Vec<String>)> {
        let mut declared = contract.iter().flat_map(|contract| &contract.columns);
        let declared = declared.find(|column| column.spellings().contains(&folded(name)));
        let spellings = declared.map_or_else(|| vec![folded(name)], Column::spellings);
        let in_bronze =
            spellings.iter().find_map(|name| columns::position(stored, name)).map(|at| &stored[at]);
        let kind = declared.and_then(|column| column.kind.as_ref()).map(arrow_type);
        let kind = kind
            .or_else(|| in_bronze.map(|field| field.data_type().clone()))
            .unwrap_or(DataType::Utf8);
        let mut key = contract.iter().flat_map(|contract| &contract.primary_key);
        let name = declared
            .map(|column| &column.name)
            .or(in_bronze.map(|field| field.name()))
            .or_else(|| {
                let mut computed = contract.iter().flat_map(|contract| &contract.derived);
                computed
                    .find(|(derived, _)| folded(derived) == folded(name))
                    .map(|(derived, _)| derived)
            })
            // All of its ticks may have been rejected.
            .or_else(|| key.find(|part| stored.is_empty() && folded(part) == folded(name)))
            .ok_or_else(|| {
                let known =
                    Vec::from_iter(stored.iter().map(|field| field.name().as_str())).join(", ");
                Error::Data(format!(
                    "{} has no source column {name}: give one of {known}",
                    self.table
                ))
            })?;
        Ok((columns::field(name, kind), spellings))
    }
}

pub(super) fn is_computed(contract: &Contract, column: &str) -> bool {
    contract.derived.iter().any(|(derived, _)| folded(derived) == folded(column))
}

/// Refuses where a rule would set the emptied rows aside, and so change the totals after all.
fn anonymised_columns(contract: Option<&Contract>) -> Result<Vec<String>> {
    let Some(contract) = contract else { return Ok(Vec::new()) };
    let names: Vec<_> = contract.anonymised_columns().flat_map(Column::spellings).collect();
    let emptied = contract.with_derived(names.clone());
    let may_change = |sql: &Sql| {
        MIND_NULLS.iter().any(|word| sql.mentions(word))
            && emptied.iter().any(|name| sql.mentions(name))
    };
    let mut rules = contract.rules.iter().filter(|rule| rule.on_fail != OnFail::Warn);
    if let Some(rule) = rules.find(|rule| may_change(&rule.check)) {
        return Err(Error::Data(format!(
            "{}: the rule {} may fail a row whose personal columns are empty: give it `on_fail: warn`, and deploy",
            rule.check.origin, rule.name
        )));
    }
    if let Some(sql) = contract.deleted_when.as_ref().filter(|sql| may_change(sql)) {
        return Err(Error::Data(format!(
            "{}: deleted_when may delete a row whose personal columns are empty: write it without them, and deploy",
            sql.origin
        )));
    }
    Ok(names)
}
