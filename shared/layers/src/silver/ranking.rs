//! A bronze row's key and watermark as silver reads them: converted, renamed or derived.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;
use ticklake_definition::Contract;
use ticklake_definition::names::folded;
use ticklake_tables::StoredFile;

use super::Shape;
use super::rows::Rows;
use crate::Result;
use crate::engine::Context;

pub(crate) struct Ranking(Shape);

impl Ranking {
    /// `bronze` are the table's source columns.
    pub fn compile(cx: &Context, contract: &Contract, bronze: &[FieldRef]) -> Result<Self> {
        let mut bare = Contract { rules: Vec::new(), deleted_when: None, ..contract.clone() };
        let ranks = |name: &str| {
            let mut columns = contract.primary_key.iter().chain(&contract.watermark);
            columns.any(|column| folded(column) == folded(name))
        };
        let needed = contract.derived.iter().rposition(|(name, _)| ranks(name));
        bare.derived.truncate(needed.map_or(0, |last| last + 1));
        Shape::compile(&bare, bronze, || cx.session()).map(Self)
    }

    /// How many of [`Self::columns`] are the key. The rest order a key's rows, the greatest last.
    pub fn key_length(&self) -> usize {
        self.0.keys.len()
    }

    pub fn fields(&self) -> impl Iterator<Item = &FieldRef> {
        self.positions().map(|at| &self.0.schema.fields()[at])
    }

    pub fn columns(&self, file: &StoredFile, span: Range<usize>) -> Result<Vec<ArrayRef>> {
        let rows = Rows::read(&self.0, file, span)?;
        self.positions().map(|at| rows.column(at)).collect()
    }

    fn positions(&self) -> impl Iterator<Item = usize> {
        self.0.keys.iter().chain(&self.0.order).copied()
    }
}
