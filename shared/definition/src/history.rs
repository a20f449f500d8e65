//! What `silver.history` adds to a definition: a table and three columns, whose names must be free.

use ticklake_core::TableName;
use ticklake_core::model::table_id::{Layer, TableId};

use crate::fields::Field;
use crate::problems::{Problems, quoted};
use crate::yaml::Node;
use crate::{Contract, Definition, names};

pub const VALID_FROM: &str = "valid_from";
pub const VALID_TO: &str = "valid_to";
pub const IS_CURRENT: &str = "is_current";
pub const COLUMNS: [&str; 3] = [VALID_FROM, VALID_TO, IS_CURRENT];

const SUFFIX: &str = "_history";

/// The name of a table's history; `None` where it would be too long.
pub fn table_name(table: &TableName) -> Option<TableName> {
    format!("{table}{SUFFIX}").parse().ok()
}

/// Why a silver table with this column can have no history, if that is so.
pub fn column_clash(column: &str) -> Option<String> {
    COLUMNS.contains(&names::folded(column).as_str()).then(|| {
        format!(
            "`history` adds a column {}, which the table has already: give the table's own another name in `schema`, with this one among its `previous_names`",
            quoted(column)
        )
    })
}

impl Contract {
    /// The name of its history table, if it keeps one.
    pub fn history_table(&self) -> Option<TableName> {
        self.history_names().next()
    }

    /// The current name of its history table, then those from before renames.
    pub(crate) fn history_names(&self) -> impl Iterator<Item = TableName> {
        let names = std::iter::once(&self.table).chain(&self.previous_names);
        names.filter(|_| self.history).filter_map(table_name)
    }
}

impl Definition {
    /// The contract whose history table `id` names.
    pub fn history_of(&self, id: &TableId) -> Option<&Contract> {
        if id.layer != Layer::Silver || !id.name.as_str().ends_with(SUFFIX) {
            return None;
        }
        let mut contracts = self.contracts.values().map(AsRef::as_ref);
        contracts.find(|contract| contract.history_names().any(|name| name == id.name))
    }

    /// The contract that a table is made by, be it a history table.
    pub fn contract_of(&self, id: &TableId) -> Option<&Contract> {
        let contracts =
            if id.layer == Layer::Reference { &self.reference } else { &self.contracts };
        contracts.get(&id.name).map(AsRef::as_ref).or_else(|| self.history_of(id))
    }
}

/// `written` has each contract as its files give it.
pub(crate) fn check(
    definition: &Definition,
    written: &[(TableName, Node)],
    problems: &mut Problems,
) {
    for (table, node) in written {
        let contract = definition.contracts.get(table).filter(|contract| contract.history);
        let flag = node.get("silver").and_then(|silver| silver.get("history"));
        let (Some(contract), Some(Node { place, .. })) = (contract, flag) else { continue };
        // A key that names a wrong column has been reported already.
        let key = node.get("primary_key").filter(|key| !key.is_null());
        if key.is_none_or(|node| Field { key: "primary_key", node }.items().is_empty()) {
            let cause = "`history` keeps the versions of each key, and the table has none";
            problems.at(place, format!("{cause}: add a `primary_key`"));
        }
        if table_name(table).is_none() {
            let cause = format!("`history` needs the name {table}{SUFFIX}, which is too long");
            problems.at(place, format!("{cause}: keep `table_name` to 56 characters"));
        }
        let columns = contract.columns.iter().map(|column| &column.name);
        let columns = columns.chain(contract.derived.iter().map(|(name, _)| name));
        for column in columns.chain(&contract.primary_key).chain(&contract.watermark) {
            column_clash(column).into_iter().for_each(|reason| problems.at(place, reason));
        }
        for name in contract.history_names() {
            let mut others = definition.contracts.values();
            if let Some(other) =
                others.find(|c| c.table == name || c.previous_names.contains(&name))
            {
                let cause = format!("`history` needs the name {name}, which {} has", other.file);
                problems.at(place, format!("{cause}: rename that table, or turn `history` off"));
            }
        }
    }
}
