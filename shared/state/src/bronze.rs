//! What a bronze entry, or *batch*, records.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::RangeInclusive;

use arrow::datatypes::{FieldRef, SchemaRef};
use serde::{Deserialize, Serialize};
use ticklake_core::model::table_id::TableId;
use ticklake_core::model::tick::{Loaded, Verdict};
use ticklake_core::{Stage, TableName, TickId};
use ticklake_journal::StageState;
use ticklake_tables::{DataFile, DeltaSchema};
use ticklake_values::Inferred;

use crate::columns;
use crate::extract_watermark::ExtractWatermark;
use crate::lineage::{HasLineage, LastWrites};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BronzeState {
    /// The ticks that this batch decided on.
    pub ticks: Vec<DecidedTick>,
    /// The ticks that this batch took out again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undone: Vec<UndoneTick>,
    /// The ticks that wait for the rest of a split snapshot. They have no outcome yet.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parked: BTreeMap<TickId, ParkedTick>,
    /// Whether silver has anything to do for this batch.
    pub wakes_silver: bool,
    /// Whether this batch turns the DuckDB export off.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ends_export: bool,
    pub tables: BTreeMap<TableName, BronzeTableState>,
    /// The files that are worth merging, by table.
    #[serde(rename = "small")]
    pub small_files: BTreeMap<TableId, Vec<DataFile>>,
    pub lineage: LastWrites,
    /// The name of the list of erased keys, where there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erasures: Option<String>,
    /// The version of the definition under which the tables were last searched for those keys.
    #[serde(default)]
    pub searched_under: u64,
    /// The newest batch that searched them again, under names that a deploy had added, or that took
    /// a column out; 0 for none.
    #[serde(default)]
    pub erased_again_in: u64,
    /// The folded names of the columns that the definition in force keeps out, by table.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dropped: BTreeMap<TableName, Vec<String>>,
    /// Those of the columns that it hashes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hashed: BTreeMap<TableName, Vec<String>>,
    /// Those of all that have ever been hashed, and so may hold hashes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ever_hashed: BTreeMap<TableName, BTreeSet<String>>,
    /// Tells the secret that they were hashed under from any other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_check: Option<String>,
    /// For each table that has had such a column, the batch that took it out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub purged_in: BTreeMap<TableName, u64>,
}

impl BronzeState {
    /// What the next batch starts from: the same tables, and no tick.
    pub fn for_next_entry(&self) -> Self {
        Self { ticks: Vec::new(), undone: Vec::new(), wakes_silver: false, ..self.clone() }
    }

    /// The ticks that this batch loaded and that carry `table`.
    pub fn ticks_carrying<'a>(&'a self, table: &'a TableName) -> impl Iterator<Item = &'a TickId> {
        let carries = |decided: &&DecidedTick| {
            decided.loaded().is_some_and(|loaded| loaded.tables.contains_key(table))
        };
        self.ticks.iter().filter(carries).map(|decided| &decided.tick)
    }
}

impl StageState for BronzeState {
    const STAGE: Stage = Stage::Bronze;
}

impl HasLineage for BronzeState {
    fn last_writes(&self) -> &LastWrites {
        &self.lineage
    }

    fn schema_and_rows(&self, table: &TableId) -> Option<(SchemaRef, u64)> {
        self.tables.get(&table.name).map(|table| (table.schema.0.clone(), table.rows))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DecidedTick {
    pub tick: TickId,
    /// Which attempt was decided: 0 for the tick's arrival, else a retry's number.
    pub retry: u32,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UndoneTick {
    pub tick: TickId,
    /// The attempt that had loaded it.
    pub retry: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ParkedTick {
    /// The attempt that waits.
    pub retry: u32,
    pub forced: bool,
    /// The full tick of its snapshot, which may be itself.
    pub full: TickId,
    /// By the tables' names in the tick. Rows that were erased count.
    pub rows: BTreeMap<TableName, u64>,
    /// See [`ticklake_core::model::tick::Envelope::digest`].
    pub digest: String,
    /// Of the full tick: the rows of all parts.
    pub total_rows: BTreeMap<TableName, u64>,
    /// The batch that last looked at it, and that clears its marker.
    pub parked_in: u64,
}

impl DecidedTick {
    /// `None` for a tick that was rejected or that failed.
    pub fn loaded(&self) -> Option<&Loaded> {
        match &self.verdict {
            Verdict::Loaded(loaded) => Some(loaded),
            Verdict::Rejected { .. } | Verdict::Failed { .. } => None,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BronzeTableState {
    pub schema: DeltaSchema,
    /// Columns that have had no value yet. No file has them, so their types can still change.
    #[serde(rename = "unsettled")]
    pub all_null_columns: BTreeSet<String>,
    /// The types of undeclared columns, where those are not the ones that they are stored as. The
    /// files that exist cannot change, so a value that needs the wider type is rescued.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inferred: BTreeMap<String, Inferred>,
    /// What `control.ingestion_watermark` shows.
    #[serde(default, skip_serializing_if = "ExtractWatermark::is_empty")]
    pub watermark: ExtractWatermark,
    pub newest_full: Option<TickId>,
    /// Where that full tick's snapshot is split, its last part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_part: Option<TickId>,
    pub newest_tick: Option<TickId>,
    #[serde(default, skip_serializing_if = "ColumnDrift::is_empty")]
    pub drift: ColumnDrift,
    pub rows: u64,
    /// The rows from the newest full tick onward.
    pub live_rows: u64,
    /// A fingerprint of the columns, and their types, that the newest row hashes cover.
    pub hash_basis: String,
    /// The row hash covers the contract's columns. Ticks up to this one were hashed under an older
    /// column list, so an equal hash does not prove an equal row.
    #[serde(rename = "other_basis_through")]
    pub old_hashes_through: Option<TickId>,
    /// The newest batch that brought it the rows of a previous name; 0 where none has.
    pub renamed_in: u64,
    /// The names whose rows it took over, and in which batch, so that a rollback can give them back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub former_names: BTreeMap<TableName, u64>,
    /// Each item is the folded names that a contract has given one column, the newest first. With
    /// them silver and an erasure find its values even after the contract has stopped listing them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub aliases: BTreeSet<Vec<String>>,
    /// The newest batch that changed or removed rows which it had; 0 where none has.
    pub rewritten_in: u64,
    /// A fingerprint of the names under which it was last searched for erased keys.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub searched_for: String,
}

/// How a source's columns have come to differ from those that were expected.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnDrift {
    /// Those that the contract did not declare, or else that the first tick did not have.
    pub new_columns: BTreeSet<String>,
    /// Those that are declared, or else came before, and that the newest tick with rows lacked.
    pub missing_columns: BTreeSet<String>,
}

impl ColumnDrift {
    fn is_empty(&self) -> bool {
        self.new_columns.is_empty() && self.missing_columns.is_empty()
    }
}

impl BronzeTableState {
    /// The columns that come from the source.
    pub fn source_fields(&self) -> Vec<FieldRef> {
        let fields = self.schema.0.fields().iter();
        fields.filter(|field| !columns::is_added(field.name())).cloned().collect()
    }

    /// What the files so far show of one of those.
    pub fn inferred_type(&self, field: &FieldRef) -> Inferred {
        match self.inferred.get(field.name()) {
            Some(inferred) => inferred.clone(),
            None if self.all_null_columns.contains(field.name()) => Inferred::Open,
            None => Inferred::of(field.data_type()),
        }
    }

    /// `field` is as it is stored from now on.
    pub fn set_inferred_type(&mut self, field: &FieldRef, inferred: Inferred) {
        self.inferred.remove(field.name());
        if inferred != self.inferred_type(field) {
            self.inferred.insert(field.name().clone(), inferred);
        }
    }

    /// The columns that its files are written with.
    pub fn stored_fields(&self) -> Vec<FieldRef> {
        let fields = self.schema.0.fields().iter();
        fields.filter(|field| !self.all_null_columns.contains(field.name())).cloned().collect()
    }

    /// From the newest full tick to its last part.
    pub fn snapshot_ticks(&self) -> Option<RangeInclusive<TickId>> {
        let full = self.newest_full.clone()?;
        Some(full.clone()..=self.last_part.clone().unwrap_or(full))
    }

    /// The newest batch that did more than add a tick's rows, after which silver must start afresh.
    pub fn past_changed_in(&self) -> u64 {
        self.renamed_in.max(self.rewritten_in)
    }
}

/// The first and last tick in a bronze file, where its statistics say.
pub fn tick_range(file: &DataFile) -> Option<(TickId, TickId)> {
    let stats: serde_json::Value = serde_json::from_str(file.stats.as_ref()?).ok()?;
    let bound = |side: &str| stats[side][columns::TICK_ID].as_str()?.parse().ok();
    bound("minValues").zip(bound("maxValues"))
}

/// Whether a bronze file may have rows of the tick `from` or of a later one. `None` is any tick.
pub fn may_have_ticks_from(file: &DataFile, from: Option<&TickId>) -> bool {
    tick_range(file).is_none_or(|(_, last)| Some(&last) >= from)
}
