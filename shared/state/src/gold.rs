//! What a gold entry records.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use ticklake_context::{Context, Result};
use ticklake_core::model::layout::TableId;
use ticklake_core::{Stage, TableName};
use ticklake_journal::{StageState, read_entry};
use ticklake_tables::{DataFile, DeltaSchema};

use crate::lineage::{HasLineage, LastWrites};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GoldState {
    /// The silver entry that the last full refresh read.
    pub silver_entry: u64,
    /// Whether a run of chosen steps may have left other sources behind.
    pub partial: bool,
    pub tables: BTreeMap<TableName, GoldTableState>,
    pub lineage: LastWrites,
}

impl StageState for GoldState {
    const STAGE: Stage = Stage::Gold;
}

impl HasLineage for GoldState {
    fn last_writes(&self) -> &LastWrites {
        &self.lineage
    }

    fn schema_and_rows(&self, table: &TableId) -> Option<(SchemaRef, u64)> {
        self.tables.get(&table.name).map(|table| (table.schema.0.clone(), table.rows()))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GoldTableState {
    pub schema: DeltaSchema,
    /// What each source last gave, by the name of its step.
    #[serde(rename = "parts")]
    pub sources: BTreeMap<String, SourceOutput>,
    /// Of what turns the sources' rows into the table's: the casts, mappings and enrichments, and
    /// the versions that those read.
    #[serde(rename = "finish")]
    pub assembly_fingerprint: String,
    /// The table's files by the step whose rows they hold, or under `*` where enrichments mix them.
    pub files: BTreeMap<String, Vec<DataFile>>,
    pub unmatched: Vec<Unmatched>,
    /// When the table was last mapped and enriched, and what its enrichments read.
    #[serde(rename = "read")]
    pub inputs: InputVersions,
    /// The digest of the lineage of its mappings and enrichments.
    pub lineage: String,
}

impl GoldTableState {
    pub fn all_files(&self) -> Vec<DataFile> {
        self.files.values().flatten().cloned().collect()
    }

    /// What its sources and its enrichments last read.
    pub fn all_inputs(&self) -> impl Iterator<Item = &InputVersions> {
        self.sources.values().map(|source| &source.inputs).chain([&self.inputs])
    }

    pub fn rows(&self) -> u64 {
        self.files.values().flatten().map(|file| file.rows).sum()
    }
}

/// The rows that one source's SQL gave, before mappings and enrichments. They are kept in the
/// table's state folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceOutput {
    /// Of the source and the versions that it read; empty where it has not run.
    pub fingerprint: String,
    pub schema: DeltaSchema,
    /// Columns that are a bare `null`, and so take another source's type.
    pub untyped: BTreeSet<String>,
    pub files: Vec<DataFile>,
    #[serde(rename = "read")]
    pub inputs: InputVersions,
    /// The digest of its lineage; empty where it could not be planned.
    pub lineage: String,
}

impl SourceOutput {
    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    /// False for a source that the first release could not plan, and stored without columns.
    pub fn has_columns(&self) -> bool {
        !self.schema.0.fields().is_empty()
    }
}

/// What some SQL read when it last ran. The default stands for SQL that has not run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputVersions {
    /// The gold entry in which it ran.
    pub entry: u64,
    pub definition: u64,
    /// The newest batch before it that asked for a rebuild.
    #[serde(rename = "rebuilt")]
    pub rebuilt_in: u64,
    /// The Delta version of each silver table, but for those that had not arrived.
    pub silver: BTreeMap<TableId, u64>,
    /// The gold tables, which were read as `entry` left them.
    pub gold: BTreeSet<TableId>,
}

/// `direct`, and the inputs of the gold tables among them, and so on down to silver. Each gold table
/// is taken as it was when it was read, since its SQL may have changed since.
pub async fn with_indirect_inputs(
    cx: &Context,
    direct: Vec<InputVersions>,
) -> Result<Vec<InputVersions>> {
    let mut to_visit = direct;
    let mut all = Vec::new();
    let mut seen = BTreeSet::new();
    while let Some(inputs) = to_visit.pop() {
        for table in &inputs.gold {
            if !seen.insert((inputs.entry, table.clone())) {
                continue;
            }
            let gold_then = read_entry::<GoldState>(cx, inputs.entry).await?.state;
            if let Some(table_then) = gold_then.tables.get(&table.name) {
                to_visit.extend(table_then.all_inputs().cloned());
            }
        }
        all.push(inputs);
    }
    Ok(all)
}

/// The values that a mapping has no row for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unmatched {
    pub mapping: String,
    pub columns: Vec<String>,
    pub rows: u64,
    pub distinct: u64,
    /// The most frequent, each with its number of rows.
    pub values: Vec<(Vec<Option<String>>, u64)>,
}
