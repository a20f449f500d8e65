//! Turns what an operator typed into an entry of the list, or says what is wrong with it.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use ticklake_bronze::erased_keys::{ErasedKeys, Erasure, canonical_text, spellings_of};
use ticklake_context::{Error, Result};
use ticklake_core::TableName;
use ticklake_core::model::layout::Layer;
use ticklake_core::store::offboarding::Audit;
use ticklake_definition::names::folded;
use ticklake_definition::{Contract, Definition};
use ticklake_state::{BronzeState, columns};
use ticklake_tables::DeltaSchema;
use ticklake_values::{Reading, arrow_type};

#[derive(Clone, Debug)]
pub struct EraseRequest {
    pub table: TableName,
    /// Columns of the source, and the values that a row must have in all of them.
    pub key: Vec<(String, String)>,
    pub audit: Audit,
}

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
        let mut parts = Vec::new();
        for (name, value) in &self.key {
            let (field, spellings) = self.column(name, contract, &fields)?;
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
        let mut erasure = Erasure {
            // No table has taken over its rows since.
            batch: u64::MAX,
            audit: self.audit.clone(),
            tables,
            columns: DeltaSchema(Arc::new(Schema::new(key_fields))),
            hash: list.hash(parts.iter().map(|part| part.text.as_str())),
            spellings: parts.into_iter().map(|part| part.spellings).collect(),
            bronze_rows: 0,
        };
        erasure.add_later_names(bronze);
        Ok(erasure)
    }

    /// The column in the type that it is compared in, and its folded names.
    fn column(
        &self,
        name: &str,
        contract: Option<&Contract>,
        stored: &[FieldRef],
    ) -> Result<(FieldRef, Vec<String>)> {
        let mut declared = contract.iter().flat_map(|contract| &contract.columns);
        let declared = declared.find(|column| spellings_of(column).contains(&folded(name)));
        let spellings = declared.map_or_else(|| vec![folded(name)], spellings_of);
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
