//! Counts what silver would make of bronze files, for bronze's limits. It writes nothing.

use std::sync::Arc;

use arrow::compute::concat_batches;
use async_trait::async_trait;
use futures::TryStreamExt;
use ticklake_context::Result;
use ticklake_rules::{BronzeRows, CheckedRows, RowCounter};

use crate::inputs::{BronzeReader, Quarantining};
use crate::ranks::Ranks;
use crate::segments;

pub struct SilverRowCounter;

#[async_trait]
impl RowCounter for SilverRowCounter {
    async fn valid_rows(&self, rows: BronzeRows<'_>) -> Result<u64> {
        count_valid(rows, |_, _| true).await
    }

    async fn silver_rows(&self, rows: BronzeRows<'_>) -> Result<u64> {
        if rows.compiled.keys.is_empty() {
            count_valid(rows, |rows, row| !rows.is_deleted(row)).await
        } else {
            count_live_keys(rows).await
        }
    }
}

fn start_reading(rows: &BronzeRows) -> Arc<BronzeReader> {
    rows.staging
        .cx
        .settings
        .observer
        .expect("limits", rows.files.iter().map(|file| file.rows).sum());
    BronzeReader::new(rows.staging, rows.compiled, rows.table, rows.from, Quarantining::Nothing)
}

async fn count_valid(rows: BronzeRows<'_>, counts: fn(&CheckedRows, usize) -> bool) -> Result<u64> {
    let reader = start_reading(&rows);
    let count_in = move |file| {
        let mut count = 0;
        reader.read(&file, |rows, valid| {
            count +=
                valid.values().iter().filter(|row| counts(rows, **row as usize)).count() as u64;
            Ok(())
        })?;
        Ok(count)
    };
    Ok(rows.staging.cx.pool.map(rows.files, count_in).await?.into_iter().sum())
}

/// The keys whose winner does not delete them.
async fn count_live_keys(rows: BronzeRows<'_>) -> Result<u64> {
    let reader = start_reading(&rows);
    let ranks = Arc::new(Ranks::new(&reader, segments::DELETED)?);
    let job = ranks.clone();
    let read = move |file| {
        let mut batches = Vec::new();
        reader.read(&file, |rows, valid| {
            batches.push(job.of_bronze(rows, &valid)?);
            Ok(())
        })?;
        Ok(batches)
    };
    let parts = ranks.sorted_parts(rows.files, read).await?;
    let counts = rows.staging.cx.pool.stream(parts, move |part| {
        ranks.live_keys(&concat_batches(&ranks.schema, &part.incoming)?)
    });
    Ok(counts.try_collect::<Vec<u64>>().await?.into_iter().sum())
}
