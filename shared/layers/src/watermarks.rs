//! `control.ingestion_watermark`: how far `extract` has read each table. A value shows once bronze
//! has every tick of its extract that carries the table, in whatever order they came.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use ticklake_core::layout::Layer;
use ticklake_core::provenance::Reached;
use ticklake_core::{TableName, TickId};
use ticklake_definition::Definition;
use ticklake_sql::{Query, Relation};

use crate::Result;
use crate::bronze::BronzeBody;
use crate::engine::Context;
use crate::journal::Position;

const NAME: &str = "control.ingestion_watermark";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shown {
    whole: Option<(Reached, DateTime<Utc>)>,
    /// The newest extract that has begun to arrive, by its last tick, and how many ticks have.
    arriving: Option<(TickId, usize)>,
}

impl Shown {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Takes note of a tick that carries the table.
    pub fn note(&mut self, reached: Option<&Reached>, now: DateTime<Utc>) {
        let Some(reached) = reached else { return };
        let arrived = match &self.arriving {
            Some((newest, _)) if *newest > reached.last_tick => return,
            Some((newest, arrived)) if *newest == reached.last_tick => arrived + 1,
            _ => 1,
        };
        self.arriving = Some((reached.last_tick.clone(), arrived));
        if arrived == reached.ticks {
            self.whole = Some((reached.clone(), now));
        }
    }
}

/// The table, if the query names it.
pub(crate) async fn named(
    cx: &Context,
    definition: &Definition,
    query: &Query,
) -> Result<Option<(String, Relation)>> {
    if !query.tables().iter().any(|name| name == NAME) {
        return Ok(None);
    }
    let bronze = Position::<BronzeBody>::newest(cx).await?;
    let tables = bronze.entry.body.tables.iter();
    let rows: Vec<_> = tables
        .filter_map(|(name, table)| Some((name, table.watermark.whole.as_ref()?)))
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
