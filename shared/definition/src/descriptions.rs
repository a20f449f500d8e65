//! What a contract or a gold file says about its table and its columns, for people to read.

use std::collections::BTreeMap;

use serde::Serialize;
use ticklake_core::model::table_id::{Layer, TableId};

use crate::yaml::Node;
use crate::{Definition, names};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Descriptions {
    pub table: Option<String>,
    /// By folded name.
    columns: BTreeMap<String, String>,
}

impl Descriptions {
    /// The first release took anything for a description, so one that is not text is passed over.
    pub(crate) fn read(table: &Node) -> Self {
        let description = |node: &Node| {
            let text = node.get("description")?.as_text()?.trim();
            (!text.is_empty()).then(|| text.to_owned())
        };
        let of_column = |column: &Node| {
            Some((names::folded(column.get("name")?.as_text()?), description(column)?))
        };
        let columns = table.listed("schema").iter().filter_map(of_column).collect();
        Self { table: description(table), columns }
    }

    pub fn column(&self, name: &str) -> Option<&String> {
        self.columns.get(&names::folded(name))
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_none() && self.columns.is_empty()
    }
}

impl Definition {
    /// Only silver's tables, their histories and gold's have any.
    pub fn descriptions(&self, id: &TableId) -> Descriptions {
        let found = match id.layer {
            Layer::Silver | Layer::Reference => {
                self.contract_of(id).map(|contract| &contract.descriptions)
            }
            Layer::Gold => self.gold.get(&id.name).map(|table| &table.descriptions),
            _ => None,
        };
        found.cloned().unwrap_or_default()
    }
}
