//! Lineage, captured as part of every write.
//!
//! A table's edges change only with the definition or a schema, so they are stored once, under their
//! digest, before the journal entry that refers to them is claimed. Lineage is thus committed by the
//! same claim as the rows: once, or not at all, and for as long as the journal is kept.

mod contract;
pub(crate) mod gold;
mod graph;
mod run;
pub(crate) mod tables;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use ticklake_core::TickId;
use ticklake_core::layout::{self, TableId};
use ticklake_lineage::TableLineage;

pub(crate) use self::contract::{SilverWrite, bronze, history, silver};
pub(crate) use self::run::done;
pub use self::run::{Input, Run, Write};
use crate::Result;
use crate::engine::{Context, fingerprint};
use crate::journal::together;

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
pub(crate) type Ledger = BTreeMap<TableId, Written>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Written {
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
    /// The version of bronze that a silver write read. Gold's inputs are in its parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bronze_version: Option<u64>,
}

impl Written {
    /// Equal for two writes with the same edges.
    pub fn lineage_id(&self) -> String {
        fingerprint(&(&self.sources, &self.record))
    }
}

/// A ledger for the next entry.
pub(crate) fn carried(ledger: &Ledger) -> Ledger {
    let shortened = |(table, written): (&TableId, &Written)| {
        let ticks = written.ticks.last().cloned().into_iter().collect();
        (table.clone(), Written { ticks, ..written.clone() })
    };
    ledger.iter().map(shortened).collect()
}

#[derive(Debug, Serialize, Deserialize)]
struct Record {
    steps: Vec<TableLineage>,
}

/// Returns the record's digest. It costs no request where that is `known`, as it nearly always is.
/// A record that no claim comes to name is harmless, and the next attempt writes the same bytes.
async fn store(cx: &Context, steps: Vec<TableLineage>, known: Option<&String>) -> Result<String> {
    let record = Record { steps };
    let digest = fingerprint(&record);
    if known != Some(&digest) {
        cx.lake().put(&layout::lineage_record(&cx.scope, &digest), &record).await?;
    }
    Ok(digest)
}

/// The lineage of writes by its id, so that what many writes share is fetched once.
#[derive(Default)]
pub(crate) struct Library(HashMap<String, Arc<TableLineage>>);

impl Library {
    pub async fn fetch<'a>(
        &mut self,
        cx: &Context,
        writes: impl IntoIterator<Item = (&'a TableId, &'a Written)>,
    ) -> Result<()> {
        let mut lacking: HashMap<_, _> =
            writes.into_iter().map(|write| (write.1.lineage_id(), write)).collect();
        lacking.retain(|id, _| !self.0.contains_key(id));
        let mut fetches = Vec::new();
        for (id, (table, written)) in lacking {
            fetches.push(async move { Ok((id, Arc::new(load(cx, table, written).await?))) });
        }
        self.0.extend(together(fetches.into_iter()).await?);
        Ok(())
    }

    /// Of a write that has been fetched.
    pub fn get(&self, written: &Written) -> Arc<TableLineage> {
        self.0.get(&written.lineage_id()).cloned().unwrap_or_default()
    }
}

async fn load(cx: &Context, table: &TableId, written: &Written) -> Result<TableLineage> {
    let steps = async |digest: &str| {
        let key = layout::lineage_record(&cx.scope, digest);
        Ok::<_, crate::Error>(cx.lake().require::<Record>(&key).await?.steps)
    };
    let mut lineage = TableLineage::new(table);
    for source in &written.sources {
        steps(source).await?.iter().for_each(|source| lineage.unite(source));
    }
    let steps = steps(&written.record).await?;
    Ok(steps.iter().fold(lineage, |lineage, step| lineage.then(step)))
}
