//! What a silver entry records.

use chrono::{DateTime, Utc};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::{OrgId, Stage, TableName, TickId};
use ticklake_journal::StageState;
use ticklake_tables::{DataFile, DeltaSchema};

use crate::lineage::{self, HasLineage, LastWrites};
use crate::{Described, columns};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SilverState {
    /// The [`ticklake_sql::MEANING`] that SQL had; 0 in an entry of the first release. Gold runs
    /// after any silver entry, so the one that raises this has both layers computed again.
    #[serde(default)]
    pub sql_meaning: u32,
    /// The ticks that silver reflects from this entry on.
    pub ticks: Vec<CompletedTick>,
    /// History tables are here too, under their own names.
    pub tables: BTreeMap<TableName, SilverTableState>,
    pub lineage: LastWrites,
    /// Of this entry alone. A table whose rows it changed, and that has none, was made again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub changes: BTreeMap<TableName, ChangeSet>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub described: Described,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reference: BTreeMap<TableName, ReferenceCopy>,
}

/// An org's own copy of one of the reference org's silver tables.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReferenceCopy {
    pub org: OrgId,
    /// Of the original.
    pub version: u64,
    pub schema: DeltaSchema,
    /// By the path of each one's original.
    pub files: BTreeMap<String, DataFile>,
}

impl SilverState {
    /// What the next entry starts from: the same tables, and no tick.
    pub fn for_next_entry(&self) -> Self {
        Self {
            sql_meaning: self.sql_meaning,
            ticks: Vec::new(),
            tables: self.tables.clone(),
            lineage: lineage::carried(&self.lineage),
            changes: BTreeMap::new(),
            described: self.described.clone(),
            reference: self.reference.clone(),
        }
    }
}

impl StageState for SilverState {
    const STAGE: Stage = Stage::Silver;
}

impl HasLineage for SilverState {
    fn last_writes(&self) -> &LastWrites {
        &self.lineage
    }

    fn schema_and_rows(&self, id: &TableId) -> Option<(SchemaRef, u64)> {
        let table = self.tables.get(&id.name)?;
        Some(match id.layer {
            Layer::Quarantine => (columns::quarantine_schema(&table.schema.0), table.quarantined),
            _ => (table.schema.0.clone(), table.rows),
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CompletedTick {
    pub tick: TickId,
    pub project_id: Option<String>,
    /// Those of the tick's tables that the entry changed.
    pub changed: Vec<TableName>,
}

/// A silver table, with its quarantine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SilverTableState {
    /// Of all that the table's rows depend on, but for the ticks. See [`Self::is_outdated`].
    pub fingerprint: String,
    pub schema: DeltaSchema,
    /// As bronze had them when the table was last brought up to date.
    pub newest_full: Option<TickId>,
    pub newest_tick: Option<TickId>,
    /// For a table with a key.
    #[serde(flatten)]
    pub indexes: Indexes,
    pub rows: u64,
    pub quarantined: u64,
    /// How many rows have failed each `warn` rule, from the newest full tick onward.
    pub warnings: BTreeMap<String, u64>,
    /// The files that are worth merging, for a table without a key.
    #[serde(rename = "small")]
    pub small_files: Vec<DataFile>,
    #[serde(rename = "small_quarantine")]
    pub small_quarantine_files: Vec<DataFile>,
    #[serde(rename = "judged")]
    pub rule_counts: RuleCounts,
    /// How many rows bronze had when the table was last brought up to date.
    pub bronze_rows: u64,
    pub stale: StaleKeys,
    #[serde(default)]
    pub lost: LostKeys,
    /// The keys under which the newest snapshot has different valid rows.
    #[serde(default)]
    pub duplicate_keys: u64,
    /// Of a tick that came last and is mostly in quarantine, else of the newest that has rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_tick_rows: Option<TickRows>,
    /// Of a valid row, and not in the future. Kept only for a contract that limits its age.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub newest_watermark: Option<DateTime<Utc>>,
    /// The [`ticklake_values::date_spelling`]s in a watermark that is text. Two fail the table.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub date_spellings: BTreeSet<usize>,
    /// For a history table, the table whose history it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history_of: Option<TableName>,
}

impl SilverTableState {
    /// Whether the table has missed ticks, because it failed or had no contract. No contract has
    /// the empty fingerprint, so its next update is a rebuild.
    pub fn is_outdated(&self) -> bool {
        self.fingerprint.is_empty()
    }

    pub fn mark_outdated(&mut self) {
        self.fingerprint.clear();
    }
}

/// What finds the file that has a key. All of its files are in the table's state folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Indexes {
    /// The group, the range of keys and the files of each segment.
    #[serde(rename = "index")]
    pub segments: Option<DataFile>,
    /// The column that each of those keys starts with. An index of the first release does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_key: Option<String>,
    /// The group of each key that is not found by its range. Of two entries, the later run's counts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key_runs: Vec<KeyRun>,
    /// The highest number that a group has had.
    #[serde(default)]
    pub last_group: u32,
}

impl Indexes {
    pub fn files(&self) -> impl Iterator<Item = &DataFile> {
        let key_files = self.key_runs.iter().flat_map(|run| &run.files);
        self.segments.iter().chain(key_files.map(|(_, file)| file))
    }
}

/// Entries of the key index, in the order of their hashes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyRun {
    /// Each with the first [`ticklake_tables::KeyHash::bucket`] that it may have, in order.
    pub files: Vec<(u8, DataFile)>,
}

impl KeyRun {
    pub fn entries(&self) -> u64 {
        self.files.iter().map(|(_, file)| file.rows).sum()
    }
}

/// What one entry did to a table's rows. The rows before it, less those that are removed, with
/// those that are added, are the rows after it. An update removes one and adds one.
///
/// Where a file is tiny, or much of it changes, the old and the new file are named whole. So a row
/// may be both removed and added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChangeSet {
    /// In the table's folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed_files: Vec<DataFile>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added_files: Vec<DataFile>,
    /// In the table's state folder. They have its columns, and then [`Self::SIGN`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signed_rows: Vec<DataFile>,
}

impl ChangeSet {
    /// The column that is -1 in a removed row, and 1 in an added one.
    pub const SIGN: &str = "_metadata_sign";
}

/// How the rows fared that a table took in last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RuleCounts {
    /// The silver entry that took them in.
    pub entry: u64,
    /// How many failed each rule, of either kind, and each check that `_metadata_failed_rules` names.
    pub failing: BTreeMap<String, u64>,
}

/// The keys that silver serves in an older version, because their newest is in quarantine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StaleKeys {
    pub keys: u64,
    /// The quarantined rows that no valid row outranks, in the table's state folder. Each file is
    /// sorted by key, and no two share a key.
    pub files: Vec<DataFile>,
}

impl StaleKeys {
    /// The column of those files that says whether silver has a row for the key.
    pub const SERVED: &str = "_metadata_served";
}

/// The keys that silver had, and that a full tick took away by sending them only to quarantine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LostKeys {
    /// In the table's state folder, with a row for each key.
    pub files: Vec<DataFile>,
}

impl LostKeys {
    pub fn count(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }
}

/// How one tick's rows for a table fared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TickRows {
    pub tick: TickId,
    pub rows: u64,
    pub quarantined: u64,
}

impl TickRows {
    pub fn is_mostly_quarantined(&self) -> bool {
        2 * self.quarantined > self.rows
    }
}
