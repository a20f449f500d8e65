//! A column keeps its values when its contract stops listing one of its names.
//!
//! Say that a contract renames `valor` to `valor_total`. Bronze stores the next rows under the new
//! name, and notes that the two are one column. A rollback then declares only `valor`. The stages add
//! `valor_total` to that column's `previous_names`, so the rows from between the deploys are not null.

use std::sync::Arc;

use ticklake_definition::names::folded;
use ticklake_definition::{Column, Contract, Definition};

use crate::{BronzeState, BronzeTableState, columns};

impl BronzeState {
    pub fn with_remembered_names(&self, mut definition: Definition) -> Definition {
        for contract in definition.contracts.values_mut() {
            let Some(table) = self.tables.get(&contract.table) else { continue };
            for aliases in &table.aliases {
                add_names(Arc::make_mut(contract), table, aliases);
            }
        }
        definition
    }
}

fn add_names(contract: &mut Contract, table: &BronzeTableState, aliases: &[String]) {
    let fields = table.source_fields();
    let in_bronze = aliases.iter().filter_map(|name| columns::position(&fields, name));
    let mut stored: Vec<_> = in_bronze.map(|at| fields[at].name().clone()).collect();
    let has_name = |column: &Column, name: &String| {
        let mut own = std::iter::once(&column.name).chain(&column.previous_names);
        own.any(|own| folded(own) == folded(name))
    };
    let keeps_undeclared = contract.columns.is_empty() || contract.partial;
    let declared = contract.columns.iter_mut();
    let mut declared: Vec<_> =
        declared.filter(|column| aliases.iter().any(|name| has_name(column, name))).collect();
    match &mut declared[..] {
        [column] => {
            stored.retain(|name| !has_name(column, name));
            column.previous_names.extend(stored);
        }
        [] if keeps_undeclared && stored.len() > 1 => {
            let name = stored.remove(stored.len() - 1);
            let column =
                Column { name, kind: None, nullable: true, previous_names: stored, format: None };
            contract.columns.push(column);
            contract.partial = true;
        }
        // It leaves the column out, or it says that the names are of different columns.
        _ => {}
    }
}
