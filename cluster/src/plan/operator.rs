//! What DataFusion asks of any operator with one input, so that ours need say only how they differ.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties, StatisticsArgs,
};

use super::Node;

pub trait Operator: Clone + Send + Sync + 'static {
    const NAME: &'static str;

    /// `None` where the input's rows pass as they are, with all that is known of them.
    fn schema(&self, _input: SchemaRef) -> Option<SchemaRef> {
        None
    }

    fn distribution(&self) -> Distribution {
        Distribution::UnspecifiedDistribution
    }

    /// What planners are told of its rows' size.
    fn bytes(&self) -> Precision<usize> {
        Precision::Absent
    }

    /// For one partition.
    fn run(&self, input: SendableRecordBatchStream) -> SendableRecordBatchStream {
        input
    }
}

pub struct OwnExec<T> {
    pub operator: T,
    input: Node,
    properties: Arc<PlanProperties>,
}

impl<T: Operator> OwnExec<T> {
    pub fn over(operator: T, input: Node) -> Node {
        let properties = match operator.schema(input.schema()) {
            None => input.properties().clone(),
            Some(schema) => Arc::new(PlanProperties::new(
                EquivalenceProperties::new(schema),
                Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
                EmissionType::Incremental,
                Boundedness::Bounded,
            )),
        };
        Arc::new(Self { operator, input, properties })
    }
}

impl<T: Operator> fmt::Debug for OwnExec<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::NAME)
    }
}

impl<T: Operator> DisplayAs for OwnExec<T> {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(T::NAME)
    }
}

impl<T: Operator> ExecutionPlan for OwnExec<T> {
    fn name(&self) -> &str {
        T::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Node> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![self.operator.distribution()])
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![self.operator.schema(self.input.schema()).is_none()]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let unknown = Statistics::new_unknown(&self.schema());
        Ok(Arc::new(unknown.with_total_byte_size(self.operator.bytes())))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Node>) -> Result<Node> {
        Ok(Self::over(self.operator.clone(), children.swap_remove(0)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        Ok(self.operator.run(self.input.execute(partition, context)?))
    }
}
