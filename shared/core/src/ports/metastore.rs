//! The port to a catalogue of tables, such as Glue, and the names that the lake has there.

use std::collections::BTreeMap;
use std::fmt::Debug;

use async_trait::async_trait;
use sha2::{Digest, Sha256};

use crate::Scope;
use crate::model::table_id::{Layer, TableId};
use crate::ports::ServiceError;

/// A Delta table as a catalogue lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// `s3://bucket/key`, with no slash at the end.
    pub location: String,
    pub description: Option<String>,
    pub columns: Vec<ListedColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedColumn {
    pub name: String,
    /// As Hive spells it.
    pub kind: String,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Database {
    /// The folder of the scope that ticklake made it for; `None` if another program made it.
    pub location: Option<String>,
    /// By name; `None` for a table or view that another program made.
    pub tables: BTreeMap<String, Option<Listing>>,
}

/// No call has a time limit of its own, and each may be repeated.
#[async_trait]
pub trait Metastore: Debug + Send + Sync {
    /// Starts the name of each database.
    fn prefix(&self) -> &str;
    /// The layers to register.
    fn layers(&self) -> &[Layer];

    async fn database(&self, name: &str) -> Result<Option<Database>, ServiceError>;
    async fn create_database(&self, name: &str, location: &str) -> Result<(), ServiceError>;
    /// With its tables.
    async fn drop_database(&self, name: &str) -> Result<(), ServiceError>;
    /// Creates the table, or replaces it.
    async fn put_table(
        &self,
        database: &str,
        name: &str,
        table: &Listing,
    ) -> Result<(), ServiceError>;
    async fn drop_table(&self, database: &str, name: &str) -> Result<(), ServiceError>;
}

/// `<prefix>__<org>__<pipeline>`. Athena wants lower case and no hyphen, so a scope whose names
/// have to change for that gets a fourth part, a digest of them as they were.
pub fn database_name(prefix: &str, scope: &Scope) -> String {
    let org = plain(scope.org.as_str());
    let pipeline = plain(scope.pipeline.as_str());
    let name = format!("{}__{org}__{pipeline}", plain(prefix));
    if org == scope.org.as_str() && pipeline == scope.pipeline.as_str() {
        return name;
    }
    format!("{name}__{}", hex::encode(&Sha256::digest(scope.to_string())[..6]))
}

pub fn table_name(table: &TableId) -> String {
    format!("{}_{}", table.layer.as_str(), table.name)
}

/// Words joined by single underscores, so that two of them always part one name from the next.
fn plain(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scopes_that_look_alike_have_different_databases() {
        let names = ["a", "A", "a_", "a-", "a_b", "a-b", "a__b", "a_B", "b", "b_a", "a_b_a"];
        let scopes = names.iter().flat_map(|org| names.map(|name| Scope::new(org, name).unwrap()));
        let databases: std::collections::BTreeSet<_> =
            scopes.map(|scope| database_name("Tick-Lake", &scope)).collect();
        assert_eq!(databases.len(), names.len() * names.len());
        assert!(databases.contains("tick_lake__a_b__a"));
        let allowed = |b: u8| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_');
        assert!(databases.iter().all(|name| name.bytes().all(allowed)));
    }
}
