//! A validated definition as one org sees it. Column names are in their stored spelling, and a
//! name that refers to a declared column is spelled as that column is.

use crate::Sql;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;
use ticklake_core::model::table_id::TableId;
use ticklake_core::{OrgId, TableName};
use ticklake_zones::Tz;

use crate::{ColumnType, Descriptions, GoldRule, names};

#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub contracts: BTreeMap<TableName, Arc<Contract>>,
    pub gold: BTreeMap<TableName, Arc<GoldTable>>,
    /// By file stem, in lower case.
    pub mappings: BTreeMap<String, Arc<Mapping>>,
    pub consumers: Vec<Consumer>,
    /// Whether bronze is also kept as one DuckDB file.
    pub duckdb_export: bool,
    pub session_zone: SessionZone,
    pub databases: Vec<crate::Database>,
    /// Those of `notify`.
    pub webhooks: Vec<crate::NamedSecret>,
    /// The org whose silver tables all others may read as `reference.<table>`.
    pub reference_org: Option<OrgId>,
    /// That org's contracts, of the tables that this one's gold may name.
    pub reference: BTreeMap<TableName, Arc<Contract>>,
}

/// The time zone in which an org's SQL takes days, and reads and shows times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SessionZone {
    One(Tz),
    /// Its contracts state these, and `pipeline.yml` does not choose. SQL that needs a zone is refused.
    Several(Vec<Tz>),
}

impl Default for SessionZone {
    fn default() -> Self {
        Self::One(Tz::UTC)
    }
}

impl SessionZone {
    /// `chosen` in `pipeline.yml`, else the one that is `stated` by the contracts, else UTC.
    pub(crate) fn new(chosen: Option<Tz>, mut stated: Vec<Tz>) -> Self {
        stated.sort_by_key(|zone| zone.name());
        stated.dedup();
        match (chosen, &stated[..]) {
            (Some(zone), _) | (None, &[zone]) => Self::One(zone),
            (None, []) => Self::default(),
            (None, _) => Self::Several(stated),
        }
    }

    pub fn name(&self) -> Option<&'static str> {
        match self {
            Self::One(zone) => Some(zone.name()),
            Self::Several(_) => None,
        }
    }
}

/// A dashboard or an outside job that reads the lake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Consumer {
    /// In lower case.
    pub name: String,
    /// `dashboard` or `job`, or `consumer` where it does not say.
    pub kind: &'static str,
    pub owner: String,
    pub reads: Vec<ConsumerRead>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerRead {
    pub table: TableId,
    /// `None` for all of them.
    pub column: Option<String>,
    /// `file:line`, for messages.
    pub origin: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Contract {
    pub table: TableName,
    /// Names under which the table came before, or still comes.
    pub previous_names: Vec<TableName>,
    /// The file that declares it, for messages.
    pub file: String,
    pub source_system: Option<String>,
    pub source_table: Option<String>,
    /// The zone of zoneless timestamps.
    pub timezone: Tz,
    /// The definition's, for its SQL.
    pub session_zone: SessionZone,
    pub landing: Option<Landing>,
    pub freshness: FreshnessLimits,
    /// `bronze.full_name`: another name for the bronze table in queries.
    pub bronze_alias: Option<String>,
    pub watermark: Option<String>,
    pub incremental: Incremental,
    pub primary_key: Vec<String>,
    /// Empty where the contract declares no schema.
    pub columns: Vec<Column>,
    /// The schema lacks even the watermark, so it only types some columns and leaves none out.
    pub partial: bool,
    pub rules: Vec<Rule>,
    /// `silver.columns`, in the order written.
    pub derived: Vec<(String, Sql)>,
    pub deleted_when: Option<Sql>,
    pub history: bool,
    pub limits: TickLimits,
    pub privacy: crate::Privacy,
    pub descriptions: Descriptions,
}

/// How `extract` finds a table's changes: a contract's `incremental`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Incremental {
    /// What tells of changes between checks. Without one, every extract is a check.
    pub method: Option<ChangeMethod>,
    pub lookback_minutes: u64,
    pub check_every_minutes: Option<u32>,
    /// Whether rows stay that the source has deleted.
    pub keep_deleted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeMethod {
    Watermark,
    Cdc,
}

/// A contract's `freshness`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FreshnessLimits {
    /// How long the table may go without a tick.
    pub max_age_minutes: Option<u32>,
    /// How old its newest watermark may be.
    pub max_watermark_age_minutes: Option<u32>,
}

/// A contract's `limits`: shares from 0 to 1, past which a tick is rejected.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TickLimits {
    /// Of the table's rows, how many a full tick may take away.
    pub max_shrink: Option<f64>,
    /// Of a tick's rows for the table, how many may go to quarantine.
    pub max_quarantined: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Landing {
    pub path: Option<String>,
    /// `None` for all.
    pub file_format: Option<FileFormat>,
    pub sheets: ticklake_sheet::SheetOptions,
    pub retention_days: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Parquet,
    Csv,
    Excel,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Column {
    pub name: String,
    /// `None` where the type is inferred.
    pub kind: Option<ColumnType>,
    pub nullable: bool,
    pub previous_names: Vec<String>,
    /// How its values are written where a file has them as text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<crate::Notation>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Rule {
    pub name: String,
    pub check: Sql,
    pub on_fail: OnFail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum OnFail {
    Warn,
    Quarantine,
    Reject,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GoldTable {
    pub table: TableName,
    pub previous_names: Vec<TableName>,
    pub renamed_columns: Vec<Renamed>,
    pub file: String,
    /// `schema`: columns to cast.
    pub casts: Vec<(String, ColumnType)>,
    pub sources: Vec<Source>,
    pub lookups: Vec<Lookup>,
    pub enrichments: Vec<Enrichment>,
    /// A view is never stored. It has one source, and nothing is added to it.
    pub is_view: bool,
    /// Its `primary_key`, and then its `quality`.
    pub rules: Vec<GoldRule>,
    pub descriptions: Descriptions,
}

impl GoldTable {
    /// False for a plain model, which has `sql` in place of `sources`.
    pub fn has_origem(&self) -> bool {
        self.sources.iter().any(|source| !source.origens.is_empty())
    }

    /// That of its sources, and then of its enrichments.
    pub fn all_sql(&self) -> impl Iterator<Item = &Sql> {
        let sources = self.sources.iter().map(|source| &source.sql);
        sources.chain(self.enrichments.iter().map(|enrichment| &enrichment.sql))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Source {
    /// Its `step`, else its one `origem`, else a plain model's name. Unique in its table.
    pub step: String,
    /// The values of `origem` that it owns; no other source of the table has any of them. A plain
    /// model's source has none.
    pub origens: Vec<String>,
    /// Whether `origem` was a list, so that the SQL must return that column.
    pub returns_origem: bool,
    pub sql: Sql,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Enrichment {
    pub step: String,
    pub sql: Sql,
}

/// A mapping file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// Its path in the definition.
    pub file: String,
    pub columns: Vec<String>,
    /// One for each column; `None` for text.
    pub types: Vec<Option<ColumnType>>,
    /// The definition's, in which a time without an offset is read.
    pub session_zone: SessionZone,
    pub rows: Vec<MappingRow>,
    /// A line that may be data or totals, and the remedy. It is for `check` to refuse, so that a
    /// version that is deployed already still loads.
    pub doubt: Option<(u64, String)>,
    /// Changes when the columns, types or values do, and not with the file's encoding or layout.
    pub digest: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappingRow {
    /// The line in the file, from 1.
    pub line: u64,
    /// One for each column; `None` for an empty cell.
    pub values: Vec<Option<String>>,
}

/// One entry of a gold table's `mappings`.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub mapping: Arc<Mapping>,
    /// `file:line` of the entry.
    pub origin: String,
    /// The gold columns to match, each with its position in the mapping.
    pub on: Vec<(String, usize)>,
    pub add: Vec<Added>,
    /// From the normalized values of `on`, in order, to a position in the mapping's rows.
    pub index: Arc<HashMap<Vec<String>, usize>>,
}

/// On whichever line they stand, since a comment in the SQL above moves them.
impl PartialEq for Lookup {
    fn eq(&self, other: &Self) -> bool {
        (&self.mapping, &self.on, &self.add) == (&other.mapping, &other.on, &other.add)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Added {
    pub name: String,
    /// Its position in the mapping.
    pub column: usize,
    /// The value for a row that matches nothing.
    pub default: Option<String>,
}

/// A column's earlier name, and the one that it has now.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Renamed {
    pub previous: String,
    pub current: String,
}

impl Renamed {
    /// The name that a column has now, if `name` is an earlier one.
    pub fn current_of<'a>(renames: &'a [Self], name: &str) -> Option<&'a String> {
        let is_it = |renamed: &&Self| names::folded(&renamed.previous) == names::folded(name);
        renames.iter().find(is_it).map(|renamed| &renamed.current)
    }
}
