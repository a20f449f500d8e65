//! Lineage, captured as part of every write.
//!
//! A table's edges change only with the definition or a schema, so they are stored once, under their
//! digest, before the journal entry that refers to them is claimed. Lineage is thus committed by the
//! same claim as the rows: once, or not at all, and for as long as the journal is kept.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use ticklake_context::{Context, Error, Result, concurrently, fingerprint};
use ticklake_core::model::layout;
use ticklake_core::model::table_id::TableId;
use ticklake_core::{TableName, TickId};
use ticklake_definition::Contract;
use ticklake_journal::StageState;
use ticklake_lineage::TableLineage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Rows were added, and none touched.
    Append,
    /// Keys were inserted, updated or deleted.
    Upsert,
    /// A full tick superseded the table's rows.
    Snapshot,
    /// The table was made again from all of its input: it is new, its contract changed, or an
    /// operator rebuilt it or erased from it.
    Rebuild,
    /// Gold sources, mappings or enrichments ran.
    Refresh,
}

impl Operation {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Append => "append",
            Self::Upsert => "upsert",
            Self::Snapshot => "snapshot",
            Self::Rebuild => "rebuild",
            Self::Refresh => "refresh",
        }
    }
}

/// The newest write to each of a stage's tables. Every journal entry carries one.
pub type LastWrites = BTreeMap<TableId, LastWrite>;

/// What lineage needs of a stage's state.
pub trait HasLineage: StageState {
    fn last_writes(&self) -> &LastWrites;

    fn schema_and_rows(&self, table: &TableId) -> Option<(SchemaRef, u64)>;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastWrite {
    /// The journal entry that made it.
    pub entry: u64,
    pub operation: Operation,
    /// The ticks that it took in, in order, else the newest that the table reflects. Later entries
    /// keep only the last.
    pub ticks: Vec<TickId>,
    /// The digest of its [`Record`]; for gold, of the steps that follow its sources.
    pub record: String,
    /// The digest of each gold source's record.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
    /// The version of bronze that a silver write read. Gold's inputs are in its tables' state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bronze_version: Option<u64>,
}

impl LastWrite {
    /// Equal for two writes with the same edges.
    pub fn lineage_id(&self) -> String {
        fingerprint(&(&self.sources, &self.record))
    }
}

/// The same writes for the next entry to carry, each with only its last tick.
pub fn carried(last_writes: &LastWrites) -> LastWrites {
    let shortened = |(table, write): (&TableId, &LastWrite)| {
        let ticks = write.ticks.last().cloned().into_iter().collect();
        (table.clone(), LastWrite { ticks, ..write.clone() })
    };
    last_writes.iter().map(shortened).collect()
}

#[derive(Debug, Serialize, Deserialize)]
struct Record {
    steps: Vec<TableLineage>,
}

/// Returns the record's digest. It costs no request where that is `known`, as it nearly always is.
/// A record that no claim comes to name is harmless, and the next attempt writes the same bytes.
pub async fn store(
    cx: &Context,
    steps: Vec<TableLineage>,
    known: Option<&String>,
) -> Result<String> {
    let record = Record { steps };
    let digest = fingerprint(&record);
    let key = layout::lineage_record(&cx.scope, &digest);
    if known == Some(&digest) {
        // The entry's OpenLineage events are made from it.
        cx.lake().remember(&key, &record)?;
    } else {
        cx.lake().put(&key, &record).await?;
    }
    Ok(digest)
}

/// The lineage of writes by its id, so that what many writes share is fetched once.
#[derive(Default)]
pub struct LineageCache(HashMap<String, Arc<TableLineage>>);

impl LineageCache {
    pub async fn fetch<'a>(
        &mut self,
        cx: &Context,
        writes: impl IntoIterator<Item = (&'a TableId, &'a LastWrite)>,
    ) -> Result<()> {
        let by_id = writes.into_iter().map(|(table, write)| (write.lineage_id(), (table, write)));
        let mut lacking: HashMap<_, _> = by_id.collect();
        lacking.retain(|id, _| !self.0.contains_key(id));
        let mut fetches = Vec::new();
        for (id, (table, write)) in lacking {
            fetches.push(async move { Ok((id, Arc::new(load(cx, table, write).await?))) });
        }
        self.0.extend(concurrently(fetches.into_iter()).await?);
        Ok(())
    }

    /// Of a write that has been fetched.
    pub fn get(&self, write: &LastWrite) -> Arc<TableLineage> {
        self.0.get(&write.lineage_id()).cloned().unwrap_or_default()
    }
}

async fn load(cx: &Context, table: &TableId, write: &LastWrite) -> Result<TableLineage> {
    let steps = async |digest: &str| {
        let key = layout::lineage_record(&cx.scope, digest);
        Ok::<_, Error>(cx.lake().require::<Record>(&key).await?.steps)
    };
    let mut lineage = TableLineage::new(table);
    for source in &write.sources {
        steps(source).await?.iter().for_each(|source| lineage.unite(source));
    }
    let steps = steps(&write.record).await?;
    Ok(steps.iter().fold(lineage, |lineage, step| lineage.then(step)))
}

/// The source system of a table whose contract names none.
const UNKNOWN_SYSTEM: &str = "unknown";

/// `source.<system>.<table>`, with `table` in place of the contract's `source.table` if given.
pub fn source_table(contract: Option<&Contract>, table: &str) -> String {
    let system = contract.and_then(|contract| contract.source_system.as_deref());
    format!("source.{}.{table}", system.unwrap_or(UNKNOWN_SYSTEM))
}

/// The same for the table `name`, as its contract says that the source calls it.
pub fn source_of(contract: Option<&Contract>, name: &TableName) -> String {
    let table = contract.and_then(|contract| contract.source_table.as_deref());
    source_table(contract, table.unwrap_or(name.as_str()))
}
