//! A mapping as a table, with the types that `pipeline.yml` gives it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use ticklake_context::Result;
use ticklake_definition::Mapping;
use ticklake_sql::{Relation, column_cast};
use ticklake_values::arrow_type;

/// A column of the scan with each row's position, under a name that SQL cannot write.
pub const POSITION: &str = "row position";

/// Its rows, in a scan called `name`.
pub fn relation(name: &str, mapping: &Mapping) -> Result<Relation> {
    let names = mapping.columns.iter().map(String::as_str);
    let mut columns: Vec<_> = names.zip(0..).map(|(name, at)| (name, texts(mapping, at))).collect();
    let positions = UInt64Array::from_iter_values(0..mapping.rows.len() as u64);
    columns.push((POSITION, Arc::new(positions)));
    let scan = Relation::of_batch(name, RecordBatch::try_from_iter(columns)?)?;

    let mut shown = Vec::new();
    for (at, (name, text)) in scan.columns().into_iter().enumerate().take(mapping.columns.len()) {
        shown.push((name, typed(mapping, at, text)?));
    }
    Ok(scan.select(shown)?)
}

pub fn texts(mapping: &Mapping, column: usize) -> ArrayRef {
    let values = mapping.rows.iter().map(|row| row.values[column].as_deref());
    Arc::new(values.collect::<StringArray>())
}

/// A `text` of that column, in the column's type.
pub(crate) fn typed(mapping: &Mapping, column: usize, text: Expr) -> Result<Expr> {
    let Some(kind) = &mapping.types[column] else { return Ok(text) };
    let name = format!("{} of {}", mapping.columns[column], mapping.file);
    Ok(column_cast(&name, text, &DataType::Utf8, &arrow_type(kind), &mapping.session_zone)?)
}
