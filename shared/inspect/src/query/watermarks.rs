//! `control.ingestion_watermark` in a query: how far `extract` has read each table.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use ticklake_context::{Context, Result};
use ticklake_core::TableName;
use ticklake_core::model::provenance::Reached;
use ticklake_core::model::table_id::Layer;
use ticklake_definition::Definition;
use ticklake_journal::JournalHead;
use ticklake_sql::{Query, Relation};
use ticklake_state::BronzeState;

const NAME: &str = "control.ingestion_watermark";

/// The table, if the query names it.
pub(super) async fn view(
    cx: &Context,
    definition: &Definition,
    query: &Query,
) -> Result<Option<(String, Relation)>> {
    if !query.tables().iter().any(|name| name == NAME) {
        return Ok(None);
    }
    let bronze = JournalHead::<BronzeState>::newest(cx).await?;
    let tables = bronze.entry.state.tables.iter();
    let rows: Vec<_> = tables
        .filter_map(|(name, table)| Some((name, table.watermark.complete.as_ref()?)))
        .filter(|(_, (reached, _))| reached.column.is_some())
        .collect();
    let text = |value: &dyn Fn(&TableName, &Reached) -> Option<String>| {
        let values = rows.iter().map(|(name, (reached, _))| value(name, reached));
        Arc::new(values.collect::<StringArray>()) as ArrayRef
    };
    let times = rows.iter().map(|(_, (_, at))| at.timestamp_micros());
    let times = TimestampMicrosecondArray::from_iter_values(times);
    let batch = RecordBatch::try_from_iter([
        ("source_system", text(&|name, _| definition.contracts.get(name)?.source_system.clone())),
        ("source_table", text(&|name, _| Some(name.to_string()))),
        ("target_table", text(&|name, _| Some(Layer::Bronze.table(name).to_string()))),
        ("watermark_column", text(&|_, reached| reached.column.clone())),
        ("watermark_value", text(&|_, reached| reached.value.clone())),
        ("ingestion_id", text(&|_, reached| Some(reached.last_tick.to_string()))),
        ("updated_at", Arc::new(times.with_data_type(ticklake_values::timestamp()))),
    ])?;
    Ok(Some((NAME.to_owned(), Relation::of_batch(NAME, batch)?)))
}
