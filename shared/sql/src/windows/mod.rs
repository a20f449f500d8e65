//! Computes `row_number`, `rank`, `dense_rank`, `lag` and `lead` for a whole batch at a time.
//!
//! ```sql
//! select lag(day) over (partition by booking order by day) from events
//! ```
//!
//! DataFusion keeps a state for each partition, and makes a value of its own for each row. With a few
//! rows to a partition, as here, that takes longer than sorting them.

mod pass;

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputOrderMode, PlanProperties,
};
use futures::{TryStreamExt, stream};

use self::pass::{Call, Pass};
use crate::Result;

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
    let (input, properties) = (window.input().clone(), window.properties().clone());
    Ok(Transformed::yes(Arc::new(BatchWindowExec { input, calls, properties })))
}

#[derive(Clone, Debug)]
struct BatchWindowExec {
    /// Sorted by partition, and then by the window's order.
    input: Arc<dyn ExecutionPlan>,
    calls: Vec<Call>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for BatchWindowExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for BatchWindowExec {
    fn name(&self) -> &str {
        "BatchWindowExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Self::clone(&self) }))
    }

    fn execute(&self, core: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = self.input.execute(core, context)?;
        let pass = Pass::new(self.calls.clone(), input.schema(), self.schema());
        let batches = stream::try_unfold(Some((input, pass)), |state| async {
            let Some((mut input, mut pass)) = state else { return Result::Ok(None) };
            let next = input.try_next().await?;
            let rows = pass.advance(next.as_ref())?;
            Ok(Some((rows, next.map(|_| (input, pass)))))
        });
        let batches = batches.try_filter(|rows| std::future::ready(rows.num_rows() > 0));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
