//! Turns whole rows into bytes that are equal, and sort, as the rows do.

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use arrow::row::{RowConverter, Rows, SortField};
use ticklake_context::Result;

/// For stored rows, which have at least one column.
pub(crate) struct RowEncoder(RowConverter);

impl RowEncoder {
    pub fn new(schema: &Schema) -> Result<Self> {
        let in_order = |field: &FieldRef| SortField::new(field.data_type().clone());
        Ok(Self(RowConverter::new(schema.fields().iter().map(in_order).collect())?))
    }

    pub fn encode(&self, rows: &RecordBatch) -> Result<Rows> {
        Ok(self.0.convert_columns(rows.columns())?)
    }
}
