//! Puts an operator of ours in the place of one of DataFusion's that has a single input.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::Result;

pub(crate) trait Operator: fmt::Debug + Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// Turns one core's `input` into rows with the columns of `output`.
    fn run(
        self: Arc<Self>,
        input: SendableRecordBatchStream,
        output: SchemaRef,
        context: &TaskContext,
    ) -> SendableRecordBatchStream;
}

/// `operator` must give the columns of `replaced`, in the same order of rows and on the same cores.
pub(crate) fn in_place_of(
    replaced: &dyn ExecutionPlan,
    operator: impl Operator,
) -> Arc<dyn ExecutionPlan> {
    Arc::new(OperatorExec {
        operator: Arc::new(operator),
        input: replaced.children()[0].clone(),
        properties: replaced.properties().clone(),
    })
}

#[derive(Clone, Debug)]
struct OperatorExec {
    operator: Arc<dyn Operator>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &str {
        self.operator.name()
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
        let input = self.input.execute(core, context.clone())?;
        Ok(self.operator.clone().run(input, self.schema(), &context))
    }
}
