//! Sums and averages of doubles over a frame that moves, computed afresh for each row.
//!
//! ```text
//! before  sum over [1e20, 1], less the 1e20 that left the frame, is 0
//! after   sum over [1] is 1
//! ```
//!
//! Subtracting also leaves a NaN or an infinity in every later row.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{ScalarValue, exec_err, internal_err};
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};
use ticklake_pg::values::float;

use crate::Result;

type Formula = fn(&VecDeque<f64>) -> Option<f64>;

pub(super) fn function(name: &str) -> Option<Arc<AggregateUDF>> {
    let formula: Formula = match name {
        "sum" => sum,
        "avg" => mean,
        _ => return None,
    };
    static FUNCTIONS: std::sync::Mutex<Vec<Arc<AggregateUDF>>> = std::sync::Mutex::new(Vec::new());
    // DataFusion takes two for the same only if they are the very same.
    let mut known = FUNCTIONS.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    if !known.iter().any(|function| function.name() == name) {
        known.push(Arc::new(create_udaf(
            name,
            vec![DataType::Float64],
            Arc::new(DataType::Float64),
            Volatility::Immutable,
            Arc::new(move |_| Ok(Box::new(Frame { values: VecDeque::new(), formula }))),
            Arc::default(),
        )));
    }
    known.iter().find(|function| function.name() == name).cloned()
}

fn sum(values: &VecDeque<f64>) -> Option<f64> {
    values.iter().copied().reduce(|sum, value| sum + value)
}

fn mean(values: &VecDeque<f64>) -> Option<f64> {
    Some(sum(values)? / values.len() as f64)
}

#[derive(Debug)]
struct Frame {
    values: VecDeque<f64>,
    formula: Formula,
}

impl Accumulator for Frame {
    fn update_batch(&mut self, entering: &[ArrayRef]) -> Result<()> {
        self.values.extend(entering[0].as_primitive::<Float64Type>().iter().flatten());
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, leaving: &[ArrayRef]) -> Result<()> {
        let count = leaving[0].len() - leaving[0].null_count();
        self.values.drain(..count.min(self.values.len()));
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let result = (self.formula)(&self.values);
        let is_finite = |value: &f64| value.is_finite();
        if !result.iter().all(is_finite) && self.values.iter().all(is_finite) {
            return exec_err!("{}", float::OVERFLOW);
        }
        Ok(ScalarValue::Float64(result))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.values.capacity() * size_of::<f64>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's frame is never split")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's frame is never split")
    }
}
