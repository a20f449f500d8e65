//! How a Delta table is named: by its layer, and its name there.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Stage, TableName};

/// A family of Delta tables, which is also a schema in SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Layer {
    Bronze,
    Silver,
    Quarantine,
    Gold,
    Control,
    /// An org's own copies of the reference org's silver tables.
    Reference,
}

impl Layer {
    pub const ALL: [Self; 6] =
        [Self::Bronze, Self::Silver, Self::Quarantine, Self::Gold, Self::Control, Self::Reference];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Bronze => "bronze",
            Self::Silver => "silver",
            Self::Quarantine => "quarantine",
            Self::Gold => "gold",
            Self::Control => "control",
            Self::Reference => "reference",
        }
    }

    /// The stage that writes this layer.
    pub fn stage(self) -> Stage {
        match self {
            Self::Bronze | Self::Control => Stage::Bronze,
            Self::Silver | Self::Quarantine | Self::Reference => Stage::Silver,
            Self::Gold => Stage::Gold,
        }
    }

    pub fn table(self, name: &TableName) -> TableId {
        TableId { layer: self, name: name.clone() }
    }
}

/// A Delta table of a scope, spelled `<layer>.<name>`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TableId {
    pub layer: Layer,
    pub name: TableName,
}

impl TableId {
    pub fn parse(text: &str) -> Option<Self> {
        let (layer, name) = text.split_once('.')?;
        let layer = Layer::ALL.into_iter().find(|known| known.as_str() == layer)?;
        Some(Self { layer, name: name.parse().ok()? })
    }

    pub fn processed_files() -> Self {
        Self::parse("control.processed_files").expect("a valid constant")
    }
}

impl TryFrom<String> for TableId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("{text:?} is not <layer>.<table>"))
    }
}

impl From<TableId> for String {
    fn from(id: TableId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.layer.as_str(), self.name)
    }
}
