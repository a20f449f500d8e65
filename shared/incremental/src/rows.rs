//! Rows in memory, on their way into a plan and out of one.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::MemTable;
use datafusion::common::DFSchemaRef;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, TableScan, TableScanBuilder};
use ticklake_context::{Error, Result};
use ticklake_values::{Reading, convert};

/// The columns of a plan, any of which may be null.
pub(crate) fn schema_of(plan: &DFSchemaRef) -> SchemaRef {
    let fields = plan.fields().iter();
    let fields = fields.map(|field| Field::new(field.name(), field.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// The same under names that cannot clash, and that Parquet takes.
pub(crate) fn numbered_schema(plan: &DFSchemaRef) -> SchemaRef {
    let fields = plan.fields().iter().enumerate();
    let fields =
        fields.map(|(at, own)| Field::new(format!("c{at}"), own.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A batch may have rows and no columns, as for `count(*)`.
pub(crate) fn batch(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// `rows` under the names of `schema`, whose types differ at most in how they are labelled.
pub(crate) fn relabelled(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = rows.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| cast(column, field.data_type()));
    batch(schema, columns.collect::<Result<_, _>>()?, rows.num_rows())
}

/// `rows` in the types that they are stored in.
pub fn conform(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for (column, field) in rows.columns().iter().zip(schema.fields()) {
        let converted = convert(column, field.data_type(), Reading::EXACT)?;
        if !converted.lost.is_empty() {
            return Err(Error::Data(format!(
                "column {} has a value that {} does not hold; cast it",
                field.name(),
                field.data_type()
            )));
        }
        columns.push(converted.array);
    }
    batch(schema, columns, rows.num_rows())
}

/// A plan that gives `rows`, and can stand wherever one with these `columns` does.
pub(crate) fn in_memory(rows: &RecordBatch, columns: &DFSchemaRef) -> Result<LogicalPlan> {
    let schema = schema_of(columns);
    let table = MemTable::try_new(schema.clone(), vec![vec![relabelled(rows, &schema)?]])?;
    let nothing = Arc::new(MemTable::try_new(Arc::new(Schema::empty()), vec![Vec::new()])?);
    // Built from no columns, since a scan would give them all one table's name.
    let scan = TableScanBuilder::new("rows", provider_as_source(nothing)).build()?;
    Ok(LogicalPlan::TableScan(TableScan {
        source: provider_as_source(Arc::new(table)),
        projected_schema: columns.clone(),
        ..scan
    }))
}

/// A batch may be a slice of much larger buffers, which do not count.
pub fn bytes_in(rows: &RecordBatch) -> usize {
    rows.columns().iter().filter_map(|column| column.to_data().get_slice_memory_size().ok()).sum()
}
