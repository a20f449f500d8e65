//! Refreshes groups that do not need each other, with their tables built side by side.
//!
//! A small refresh is mostly planning and waiting for the store, which leaves the cores idle. So the
//! tables are built ahead, a few at a time, and then tested and published one by one, in order.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::StreamExt;
use ticklake_context::{Error, Result};
use ticklake_definition::GoldTable;

use super::{Attempt, Refresh};
use crate::company::{Company, TABLES_AT_ONCE};

impl Refresh<'_> {
    pub(super) async fn refresh_wave(&mut self, wave: &[Vec<&GoldTable>]) -> Result<()> {
        self.build_ahead(wave).await;
        for group in wave {
            if let Err(error) = self.refresh_group(group).await {
                for attempt in std::mem::take(&mut self.built_ahead).into_values() {
                    attempt.staging.discard().await;
                }
                return Err(error);
            }
        }
        Ok(())
    }

    /// A table that this leaves out is built by itself, when its turn comes.
    async fn build_ahead(&mut self, wave: &[Vec<&GoldTable>]) {
        let tables: Vec<_> = wave.iter().filter_map(|group| self.to_build_ahead(group)).collect();
        if tables.len() < 2 {
            return;
        }
        let store_failed = AtomicBool::new(false);
        let attempts: Vec<_> =
            tables.iter().map(|table| self.attempt_ahead(table, &store_failed)).collect();
        let attempts = futures::stream::iter(attempts).buffer_unordered(TABLES_AT_ONCE);
        let attempts: Vec<_> = attempts.collect().await;
        let named = attempts.into_iter().flatten();
        self.built_ahead = named.map(|(table, attempt)| (table.table.clone(), attempt)).collect();
    }

    fn to_build_ahead<'t>(&self, group: &[&'t GoldTable]) -> Option<&'t GoldTable> {
        let [table] = group else { return None };
        // It may have run out of time only because another table had half of the cores.
        let failed_last_time = self.head.done.progress.failures.contains_key(&table.table);
        let is_left_out = table.is_view || failed_last_time || self.failing_input(table).is_some();
        (!is_left_out).then_some(table)
    }

    async fn attempt_ahead<'t>(
        &self,
        table: &'t GoldTable,
        store_failed: &AtomicBool,
    ) -> Option<(&'t GoldTable, Attempt)> {
        if store_failed.load(Ordering::Relaxed) {
            return None;
        }
        let attempt = self.attempt(table, None, Company::BesideOthers).await;
        match attempt.outcome {
            Some(Err(Error::TooLarge)) => {
                attempt.staging.discard().await;
                return None;
            }
            Some(Err(_)) => store_failed.store(true, Ordering::Relaxed),
            Some(Ok(_)) | None => {}
        }
        Some((table, attempt))
    }
}
