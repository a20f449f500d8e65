//! What `previous_names` says: which table or column an earlier name stands for.

use ticklake_core::TableName;
use ticklake_core::model::table_id::{Layer, TableId};

use crate::fields::Fields;
use crate::problems::Problems;
use crate::{Contract, Definition, Renamed, names};

pub(crate) fn read_table_names(top: Fields, problems: &mut Problems) -> Vec<TableName> {
    let items = top.get("previous_names").map(|field| field.items()).unwrap_or_default();
    items.into_iter().filter_map(|item| item.parsed(problems)).collect()
}

impl Contract {
    /// An earlier name that `silver.columns` has since taken means that column, and is left out.
    pub fn renamed_columns(&self) -> Vec<Renamed> {
        let is_free = |previous: &&String| {
            self.derived.iter().all(|(name, _)| names::folded(name) != names::folded(previous))
        };
        let renames = self.columns.iter().flat_map(|column| {
            let renamed = |previous: &String| Renamed {
                previous: previous.clone(),
                current: column.name.clone(),
            };
            column.previous_names.iter().filter(is_free).map(renamed)
        });
        renames.collect()
    }
}

impl Definition {
    /// Every name of the table that `id` names: its current one, then its earlier ones.
    pub fn table_names(&self, id: &TableId) -> Vec<TableId> {
        if let Some(contract) = self.history_of(id) {
            return contract.history_names().map(|name| id.layer.table(&name)).collect();
        }
        let has_it = |(name, previous): &(&TableName, &Vec<TableName>)| {
            **name == id.name || previous.contains(&id.name)
        };
        let found = match id.layer {
            Layer::Control | Layer::Reference => None,
            Layer::Gold => self.gold.values().map(|t| (&t.table, &t.previous_names)).find(has_it),
            Layer::Bronze | Layer::Silver | Layer::Quarantine => {
                self.contracts.values().map(|c| (&c.table, &c.previous_names)).find(has_it)
            }
        };
        let Some((current, previous)) = found else { return vec![id.clone()] };
        std::iter::once(current).chain(previous).map(|name| id.layer.table(name)).collect()
    }

    /// The table under the name that it has now.
    pub fn current(&self, id: &TableId) -> TableId {
        self.table_names(id).swap_remove(0)
    }

    pub fn renamed_columns(&self, id: &TableId) -> Vec<Renamed> {
        if let Some(contract) = self.history_of(id) {
            return contract.renamed_columns();
        }
        let TableId { layer, name } = self.current(id);
        let found = match layer {
            Layer::Control | Layer::Reference => None,
            Layer::Gold => self.gold.get(&name).map(|table| table.renamed_columns.clone()),
            Layer::Bronze | Layer::Silver | Layer::Quarantine => {
                self.contracts.get(&name).map(|contract| contract.renamed_columns())
            }
        };
        found.unwrap_or_default()
    }
}
