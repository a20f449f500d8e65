//! Finds erased keys in silver's own rows, for a pin: its tables cannot be made again from bronze.

use arrow::datatypes::Fields;
use ticklake_context::Result;
use ticklake_core::model::table_id::Layer;
use ticklake_definition::names::folded;
use ticklake_definition::{Contract, Definition};
use ticklake_state::columns;
use ticklake_tables::{DeltaSchema, StoredFile};

use super::protection::{HashedColumn, Protection};
use super::tables::column_reader;
use super::{Edit, ErasedKeys, Erasure, KeyFilter};

#[derive(Clone)]
pub struct SilverSearch {
    filters: Vec<KeyFilter>,
    /// The folded names of `silver.columns`, which do not have the source's values.
    derived: Vec<String>,
    protection: Protection,
}

impl SilverSearch {
    /// For a table with these `fields`, which `contract` made from bronze as it was at `batch`.
    /// `None` where a later erasure went by columns that the table lacks.
    pub fn new(
        list: &ErasedKeys,
        current: &Definition,
        contract: &Contract,
        fields: &Fields,
        batch: u64,
    ) -> Option<Self> {
        let derived: Vec<_> = contract.derived.iter().map(|(name, _)| folded(name)).collect();
        let has = |name: &String| columns::position(fields, name).is_some();
        let has_as_sent =
            |names: &Vec<String>| names.iter().any(|name| has(name) && !derived.contains(name));
        let can_be_found = |erasure: &Erasure| {
            erasure.spellings.iter().all(has_as_sent)
                || erasure.silver_keys.iter().any(|keys| keys.columns.names.iter().all(has))
        };
        let names = current.table_names(&Layer::Bronze.table(&contract.table));
        let took_rows = |erasure: &&Erasure| {
            let is_of_table = names.iter().any(|id| erasure.tables.contains(&id.name));
            is_of_table && erasure.batch > batch && erasure.bronze_rows > 0
        };
        let can_find_all = list.all.iter().filter(took_rows).all(can_be_found);
        let mut filters = list.filters_for(current, &contract.table);
        for filter in &mut filters {
            filter.empties = filter.empties.take().map(|names| contract.with_derived(names));
        }
        let mut protection = list.protection_of(current, &contract.table);
        let was_plain = |column: &HashedColumn| {
            column.names.iter().all(|name| contract.privacy.hashed_column(name).is_none())
        };
        protection.hashed.retain(was_plain);
        // What silver has computed from a plain value cannot be made a hash's.
        let plain = Vec::from_iter(protection.hashed.iter().flat_map(|it| it.names.clone()));
        let mut computed = contract.with_derived(plain.clone());
        protection.dropped = contract.with_derived(protection.dropped);
        protection.dropped.extend(computed.split_off(plain.len()));
        can_find_all.then_some(Self { filters, derived, protection })
    }

    /// The table's columns once its files are edited.
    pub fn schema(&self, before: &DeltaSchema) -> DeltaSchema {
        self.protection.with_hashes_as_text(before)
    }

    pub fn edit(&self, file: &StoredFile) -> Result<Edit> {
        let read = column_reader(file)?;
        let as_sent = |name: &str| {
            if self.derived.iter().any(|derived| derived == name) {
                Ok(Vec::new())
            } else {
                read(name)
            }
        };
        let mut edit = Edit::new(file);
        for filter in &self.filters {
            let mut hits = vec![false; file.rows()];
            filter.mark(&mut hits, &as_sent)?;
            filter.mark_computed(&mut hits, &read)?;
            edit.take(&hits, filter.empties.as_deref(), &read)?;
        }
        edit.protect(&self.protection, &read)?;
        Ok(edit)
    }
}
