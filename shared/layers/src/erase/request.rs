//! Turns what an operator typed into an entry of the list, or says what is wrong with it.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use ticklake_core::TableName;
use ticklake_core::layout::Layer;
use ticklake_core::offboarding::Audit;
use ticklake_definition::names::folded;
use ticklake_definition::{Contract, Definition};
use ticklake_tables::DeltaSchema;
use ticklake_values::{Reading, arrow_type};

use super::list::{self, Erasure, Erasures};
use crate::bronze::BronzeBody;
use crate::{Error, Result, columns};

#[derive(Clone, Debug)]
pub struct EraseRequest {
    pub table: TableName,
    /// Columns of the source, and the values that a row must have in all of them.
    pub key: Vec<(String, String)>,
    pub audit: Audit,
}

impl EraseRequest {
    /// Its `batch` and `bronze_rows` are left for the caller.
    pub(super) fn resolve(
        &self,
        definition: &Definition,
        body: &BronzeBody,
        list: &Erasures,
    ) -> Result<Erasure> {
        let names = definition.table_names(&Layer::Bronze.table(&self.table));
        let mut tables: Vec<_> = names.into_iter().map(|id| id.name).collect();
        let contract = definition.contracts.get(&tables[0]).map(Arc::as_ref);
        let stored = tables.iter().find_map(|name| body.tables.get(name));
        if contract.is_none() && stored.is_none() {
            let known = Vec::from_iter(body.tables.keys().map(TableName::as_str)).join(", ");
            return Err(Error::Data(format!(
                "there is no source table {}: check --lake, --org and --pipeline, and give one of bronze's ({known})",
                self.table
            )));
        }
        let former = stored.iter().flat_map(|table| table.former_names.keys());
        let former =
            former.filter(|name| !tables.contains(name) && !body.tables.contains_key(*name));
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
            parts.push((spellings, list::canonical(value, field.data_type(), zone)?, field));
        }
        parts.sort_by(|a, b| a.0.cmp(&b.0));
        if parts.is_empty() || parts.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err(Error::Data(
                "give each column of the key once, and erase one key at a time".into(),
            ));
        }
        let mut erasure = Erasure {
            // No table has taken over its rows since.
            batch: u64::MAX,
            audit: self.audit.clone(),
            tables,
            columns: DeltaSchema(Arc::new(Schema::new(Vec::from_iter(
                parts.iter().map(|part| part.2.clone()),
            )))),
            hash: list.hash(parts.iter().map(|part| part.1.as_str())),
            spellings: parts.into_iter().map(|part| part.0).collect(),
            bronze_rows: 0,
        };
        erasure.follow_renames(body);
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
        let declared = declared.find(|column| list::spellings_of(column).contains(&folded(name)));
        let spellings = declared.map_or_else(|| vec![folded(name)], list::spellings_of);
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
