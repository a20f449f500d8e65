//! Operators that pass their rows on, and are there for what they tell the planners.

use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::physical_expr::Distribution;
use serde::{Deserialize, Serialize};

use super::Operator;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Hint {
    OfUnknownSize,
    /// One task is to read all the rows.
    Whole,
    /// The rows leave their stage. What was known of their order and their values stays behind.
    Shuffled,
    /// The same, and they are few enough for every task to read.
    Broadcast,
}

impl Operator for Hint {
    const NAME: &'static str = "HintExec";

    fn schema(&self, input: SchemaRef) -> Option<SchemaRef> {
        matches!(self, Self::Shuffled | Self::Broadcast).then_some(input)
    }

    fn distribution(&self) -> Distribution {
        match self {
            Self::Whole => Distribution::SinglePartition,
            _ => Distribution::UnspecifiedDistribution,
        }
    }

    fn bytes(&self) -> Precision<usize> {
        match self {
            Self::Broadcast => Precision::Inexact(1),
            _ => Precision::Absent,
        }
    }
}
