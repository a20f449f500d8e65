//! The columns that ticklake adds to users' rows.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use ticklake_definition::names::folded;

pub const ROW_HASH: &str = "_metadata_row_hash";
pub const INGESTION_ID: &str = "_metadata_bronze_ingestion_id";
pub const LOADED_AT: &str = "_metadata_bronze_loaded_at";
pub const SOURCE_SYSTEM: &str = "_metadata_source_system";
pub const SOURCE_TABLE: &str = "_metadata_source_table";
pub const PRIMARY_KEY: &str = "_metadata_primary_key";
pub const WATERMARK_COLUMN: &str = "_metadata_watermark_column";
pub const LOAD_MODE: &str = "_metadata_load_mode";
pub const TICK_ID: &str = "_metadata_tick_id";
pub const SOURCE_FILE: &str = "_metadata_source_file";
pub const SOURCE_ROW: &str = "_metadata_source_row";
pub const RESCUED: &str = "_metadata_rescued";
pub const FAILED_RULES: &str = "_metadata_failed_rules";
pub const ORIGEM: &str = "origem";

pub const BRONZE: [&str; 12] = [
    ROW_HASH,
    INGESTION_ID,
    LOADED_AT,
    SOURCE_SYSTEM,
    SOURCE_TABLE,
    PRIMARY_KEY,
    WATERMARK_COLUMN,
    LOAD_MODE,
    TICK_ID,
    SOURCE_FILE,
    SOURCE_ROW,
    RESCUED,
];
pub const SILVER: [&str; 4] = [ROW_HASH, TICK_ID, SOURCE_FILE, SOURCE_ROW];

/// The field of one of the added columns.
pub(crate) fn added(name: &str) -> FieldRef {
    let kind = match name {
        LOADED_AT => ticklake_values::timestamp(),
        SOURCE_ROW => DataType::Int64,
        _ => DataType::Utf8,
    };
    field(name, kind)
}

pub fn is_added(name: &str) -> bool {
    BRONZE.contains(&name) || name == FAILED_RULES
}

/// Every column is nullable in Delta: contracts are enforced by quarantine, not by a failed write.
pub(crate) fn field(name: &str, kind: DataType) -> FieldRef {
    Arc::new(Field::new(name, kind, true))
}

/// Where `fields` has the column `name`, in any letter case.
pub(crate) fn position(fields: &[FieldRef], name: &str) -> Option<usize> {
    let exact = fields.iter().position(|field| field.name() == name);
    exact.or_else(|| {
        let wanted = folded(name);
        fields.iter().position(|field| folded(field.name()) == wanted)
    })
}

/// `fields` followed by added columns.
pub(crate) fn with_added(fields: &[FieldRef], names: &[&str]) -> Fields {
    fields.iter().cloned().chain(names.iter().map(|name| added(name))).collect()
}

/// The type under which the result of SQL is stored. Counts and ranks are unsigned in DataFusion,
/// and users expect a long of them.
pub(crate) fn result_type(name: &str, kind: &DataType) -> crate::Result<DataType> {
    if kind == &DataType::UInt64 {
        return Ok(DataType::Int64);
    }
    let nearest = ticklake_values::nearest(kind)
        .map_err(|reason| crate::Error::Data(format!("column {name}: {reason}; cast it")))?;
    Ok(ticklake_values::arrow_type(&nearest))
}
