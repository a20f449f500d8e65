//! Computes `row_number`, `rank`, `dense_rank`, `lag` and `lead` for a whole batch at a time.
//!
//! ```sql
//! select lag(day) over (partition by booking order by day) from events
//! ```
//!
//! DataFusion keeps a state for each partition, and makes a value of its own for each row. With a few
//! rows to a partition, as here, that takes longer than sorting them.

mod pass;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::Transformed;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};
use futures::{TryStreamExt, stream};

use self::pass::{Call, Pass};
use crate::Result;
use crate::operator::{Operator, in_place_of};

/// For a plan that DataFusion has finished optimising.
pub(crate) fn by_batch(
    node: Arc<dyn ExecutionPlan>,
) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let is_sorted =
        |window: &&BoundedWindowAggExec| window.input_order_mode == InputOrderMode::Sorted;
    let Some(window) = node.downcast_ref::<BoundedWindowAggExec>().filter(is_sorted) else {
        return Ok(Transformed::no(node));
    };
    let Some(calls) = window.window_expr().iter().map(Call::of).collect() else {
        return Ok(Transformed::no(node));
    };
    Ok(Transformed::yes(in_place_of(window, BatchWindow { calls })))
}

#[derive(Debug)]
struct BatchWindow {
    calls: Vec<Call>,
}

impl Operator for BatchWindow {
    fn name(&self) -> &'static str {
        "BatchWindow"
    }

    /// `input` is sorted by partition, and then by the window's order.
    fn run(
        self: Arc<Self>,
        input: SendableRecordBatchStream,
        output: SchemaRef,
        _: &TaskContext,
    ) -> SendableRecordBatchStream {
        let pass = Pass::new(self.calls.clone(), input.schema(), output.clone());
        let batches = stream::try_unfold(Some((input, pass)), |state| async {
            let Some((mut input, mut pass)) = state else { return Result::Ok(None) };
            let next = input.try_next().await?;
            let rows = pass.advance(next.as_ref())?;
            Ok(Some((rows, next.map(|_| (input, pass)))))
        });
        let batches = batches.try_filter(|rows| std::future::ready(rows.num_rows() > 0));
        Box::pin(RecordBatchStreamAdapter::new(output, batches))
    }
}
