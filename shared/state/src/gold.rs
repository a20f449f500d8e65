//! What a gold entry records.

use chrono::{DateTime, Utc};
use object_store::path::Path;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use ticklake_context::{Context, Result};
use ticklake_core::model::table_id::TableId;
use ticklake_core::{Stage, TableName};
use ticklake_journal::{StageState, read_entry};
use ticklake_tables::{DataFile, DeltaSchema};

use crate::Described;
use crate::lineage::{HasLineage, LastWrites};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GoldState {
    /// The silver entry that the last full refresh read.
    pub silver_entry: u64,
    /// Whether a run of chosen steps may have left other sources behind.
    pub partial: bool,
    pub tables: BTreeMap<TableName, GoldTableState>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub views: BTreeMap<TableName, ViewState>,
    /// Of the tables and views whose rules were last evaluated to the end.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rules: BTreeMap<TableName, RuleOutputs>,
    pub lineage: LastWrites,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub described: Described,
}

/// The rows that fail each of a table's rules, by the rule's name. They are in the table's state
/// folder, and may be of a refresh that was rejected.
pub type RuleOutputs = BTreeMap<String, SourceOutput>;

/// A view has no rows, but it has lineage.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ViewState {
    /// Of its SQL, and of the versions of what it reads.
    pub fingerprint: String,
    /// The entry in which it was last planned.
    pub entry: u64,
    pub schema: DeltaSchema,
    /// The digest of its lineage.
    pub lineage: String,
}

impl StageState for GoldState {
    const STAGE: Stage = Stage::Gold;
}

impl HasLineage for GoldState {
    fn last_writes(&self) -> &LastWrites {
        &self.lineage
    }

    fn schema_and_rows(&self, table: &TableId) -> Option<(SchemaRef, u64)> {
        let view = || self.views.get(&table.name).map(|view| (view.schema.0.clone(), 0));
        self.tables
            .get(&table.name)
            .map(|table| (table.schema.0.clone(), table.rows()))
            .or_else(view)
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
    /// For each list of `files`, its [`StoredRows::ranges`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ranges: BTreeMap<String, DataFile>,
    /// Of the mappings and enrichments.
    #[serde(default)]
    pub memory: StepMemory,
    /// The steps that ran when the table was last refreshed.
    #[serde(default)]
    pub refreshes: Vec<StepRefresh>,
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

    /// One list of its files.
    pub fn stored(&self, name: &str) -> Option<StoredRows> {
        Some(StoredRows {
            files: self.files.get(name)?.clone(),
            ranges: self.ranges.get(name).cloned(),
        })
    }

    pub fn set_stored(&mut self, name: &str, rows: StoredRows) {
        self.files.insert(name.to_owned(), rows.files);
        self.ranges.extend(rows.ranges.map(|ranges| (name.to_owned(), ranges)));
    }

    /// The files that it has in its state folder.
    pub fn hidden_files(&self) -> Vec<DataFile> {
        let outputs = self.sources.values().filter(|output| !output.is_published);
        let parts = self.memories().flat_map(|memory| memory.parts.values());
        let rows = outputs.map(|output| &output.stored).chain(parts);
        let files = rows.flat_map(|rows| rows.files.iter().chain(&rows.ranges));
        files.chain(self.ranges.values()).cloned().collect()
    }

    pub fn memories(&self) -> impl Iterator<Item = &StepMemory> {
        self.sources.values().map(|source| &source.memory).chain([&self.memory])
    }

    /// What its sources and its enrichments last read.
    pub fn all_inputs(&self) -> impl Iterator<Item = &InputVersions> {
        self.sources.values().map(|source| &source.inputs).chain([&self.inputs])
    }

    pub fn rows(&self) -> u64 {
        self.files.values().flatten().map(|file| file.rows).sum()
    }
}

/// Rows that a refresh can change in place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredRows {
    pub files: Vec<DataFile>,
    /// In the table's state folder, where there are several `files`. It has two rows for each of
    /// them, with the least and the greatest value of some columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranges: Option<DataFile>,
}

impl StoredRows {
    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }
}

/// What a step keeps so that its next refresh need not start from nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepMemory {
    /// A fingerprint of all that its rows depend on, but for the rows of its tables.
    pub basis: String,
    /// The fingerprint of each gold table that it read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub gold_read: BTreeMap<TableId, String>,
    /// For each of its results, the shape of the part that made it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shapes: BTreeMap<String, String>,
    /// The rows of its hidden parts, in the table's state folder.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parts: BTreeMap<String, StoredRows>,
    /// Where it reads the clock, when it is to run again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due_at: Option<DateTime<Utc>>,
}

impl StepMemory {
    pub fn is_due(&self, now: DateTime<Utc>) -> bool {
        self.due_at
            .is_some_and(|due_at| ticklake_core::store::pending::is_due(due_at.timestamp(), now))
    }
}

/// How one step was refreshed, for people to see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepRefresh {
    /// A source's name; `None` for the mappings and enrichments.
    pub step: Option<String>,
    pub way: RefreshWay,
    /// Why some or all of it was computed whole.
    pub reason: Option<String>,
    pub rows_removed: u64,
    pub rows_added: u64,
    pub milliseconds: u64,
    pub at: DateTime<Utc>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefreshWay {
    Incremental,
    /// Some parts were brought up to date, and others were computed whole.
    Mixed,
    Whole,
}

impl RefreshWay {
    pub fn of(has_maintained_part: bool, has_whole_part: bool) -> Self {
        match (has_maintained_part, has_whole_part) {
            (false, _) => Self::Whole,
            (true, false) => Self::Incremental,
            (true, true) => Self::Mixed,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Incremental => "incremental",
            Self::Mixed => "mixed",
            Self::Whole => "whole",
        }
    }
}

/// The rows that one source's SQL gave, before mappings and enrichments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceOutput {
    /// Of the source and the versions that it read; empty where it has not run.
    pub fingerprint: String,
    pub schema: DeltaSchema,
    /// Columns that are a bare `null`, and so take another source's type.
    pub untyped: BTreeSet<String>,
    #[serde(flatten)]
    pub stored: StoredRows,
    /// Whether those files are the table's own too, since nothing is added to their rows.
    #[serde(default, rename = "published", skip_serializing_if = "std::ops::Not::not")]
    pub is_published: bool,
    #[serde(default)]
    pub memory: StepMemory,
    #[serde(rename = "read")]
    pub inputs: InputVersions,
    /// The digest of its lineage; empty where it could not be planned.
    pub lineage: String,
}

impl SourceOutput {
    pub fn rows(&self) -> u64 {
        self.stored.rows()
    }

    pub fn folder(&self, cx: &Context, table: &TableId) -> Path {
        if self.is_published { cx.folder(table) } else { cx.state_folder(table) }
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
