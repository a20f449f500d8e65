//! A table or a column, in the lake or outside it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The first part of a node's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Zone {
    Source,
    Mappings,
    Reference,
    Bronze,
    Silver,
    Quarantine,
    Gold,
    External,
}

impl Zone {
    pub const ALL: [Self; 8] = [
        Self::Source,
        Self::Mappings,
        Self::Reference,
        Self::Bronze,
        Self::Silver,
        Self::Quarantine,
        Self::Gold,
        Self::External,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Mappings => "mappings",
            Self::Reference => "reference",
            Self::Bronze => "bronze",
            Self::Silver => "silver",
            Self::Quarantine => "quarantine",
            Self::Gold => "gold",
            Self::External => "external",
        }
    }
}

/// Shown as `<table>[.<column>]`. Source tables and columns may have dots of their own, so that text
/// is never split again: [`crate::Graph::resolve`] looks it up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Node {
    /// With its zone, such as `silver.reservas` or `source.neon.public.reservas`.
    pub table: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
}

impl Node {
    pub fn table(table: impl fmt::Display) -> Self {
        Self { table: table.to_string(), column: None }
    }

    pub fn column(table: impl fmt::Display, column: &str) -> Self {
        Self { table: table.to_string(), column: Some(column.to_owned()) }
    }

    /// The table of a column, or a table itself.
    pub fn whole(&self) -> Self {
        Self::table(&self.table)
    }

    /// `None` for a relation that exists only inside a query.
    pub fn zone(&self) -> Option<Zone> {
        let (zone, _) = self.table.split_once('.')?;
        Zone::ALL.into_iter().find(|known| known.as_str() == zone)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.column {
            Some(column) => write!(f, "{}.{column}", self.table),
            None => f.write_str(&self.table),
        }
    }
}
