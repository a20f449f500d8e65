//! The question that bronze has for silver: how many rows would it keep of these files?
//!
//! Bronze asks it to hold a tick to its contracts' `limits`. The stages do not import each other, so
//! silver implements this trait, and the engine hands it to bronze.

use std::sync::Arc;

use async_trait::async_trait;
use ticklake_context::Result;
use ticklake_core::{TableName, TickId};
use ticklake_journal::Staging;
use ticklake_tables::DataFile;

use crate::contract::CompiledContract;

/// Rows of one bronze table, committed or only staged.
pub struct BronzeRows<'a> {
    pub staging: &'a Staging,
    pub compiled: &'a Arc<CompiledContract>,
    pub table: &'a TableName,
    pub files: Vec<DataFile>,
    /// The rows of earlier ticks are passed over.
    pub from: Option<&'a TickId>,
}

/// It writes nothing.
#[async_trait]
pub trait RowCounter: Send + Sync {
    /// The rows that would not go to quarantine.
    async fn valid_rows(&self, rows: BronzeRows<'_>) -> Result<u64>;

    /// The rows that a silver table made of them would have: one for each key that is not deleted.
    async fn silver_rows(&self, rows: BronzeRows<'_>) -> Result<u64>;
}
