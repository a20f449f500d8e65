//! A bronze row's key and watermark as silver reads them: converted, renamed or derived.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;
use ticklake_context::{Context, Result};
use ticklake_definition::Contract;
use ticklake_definition::names::folded;
use ticklake_tables::StoredFile;

use crate::contract::CompiledContract;
use crate::rows::CheckedRows;

pub struct Ranking(CompiledContract);

impl Ranking {
    /// `bronze` are the table's source columns.
    pub fn compile(cx: &Context, contract: &Contract, bronze: &[FieldRef]) -> Result<Self> {
        // Only what the key and the watermark need is kept, so that no rule can make this fail.
        let mut bare = Contract { rules: Vec::new(), deleted_when: None, ..contract.clone() };
        let is_key_or_watermark = |name: &str| {
            let mut columns = contract.primary_key.iter().chain(&contract.watermark);
            columns.any(|column| folded(column) == folded(name))
        };
        let needed = contract.derived.iter().rposition(|(name, _)| is_key_or_watermark(name));
        bare.derived.truncate(needed.map_or(0, |last| last + 1));
        CompiledContract::compile(cx, &bare, bronze).map(Self)
    }

    /// How many of [`Self::columns`] are the key. The rest order a key's rows, the greatest last.
    pub fn key_length(&self) -> usize {
        self.0.keys.len()
    }

    pub fn fields(&self) -> impl Iterator<Item = &FieldRef> {
        self.positions().map(|at| &self.0.schema.fields()[at])
    }

    pub fn columns(&self, file: &StoredFile, span: Range<usize>) -> Result<Vec<ArrayRef>> {
        let rows = CheckedRows::read(&self.0, file, span)?;
        self.positions().map(|at| rows.column(at)).collect()
    }

    fn positions(&self) -> impl Iterator<Item = usize> {
        self.0.keys.iter().chain(&self.0.order).copied()
    }
}
