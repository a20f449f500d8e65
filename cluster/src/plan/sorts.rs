//! Adds the sorts that a plan needs once it is cut into stages.
//!
//! DataFusion leaves out a sort where it knows that rows are in order, or that a column is constant.
//! A shuffle keeps no order, and the stage after it knows nothing of the one before.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_expr::OrderingRequirements;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};

use super::hints::Hint;
use super::{Node, OwnExec};

pub fn add(node: Node) -> Result<Node> {
    let ends_stage = node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>();
    let mut inputs = Vec::new();
    for (input, order) in node.children().into_iter().zip(node.required_input_ordering()) {
        let input = add(input.clone())?;
        let hint = input.downcast_ref::<OwnExec<Hint>>().map(|hint| hint.operator);
        inputs.push(match order {
            _ if ends_stage && matches!(hint, Some(Hint::Broadcast)) => input,
            _ if ends_stage => OwnExec::over(Hint::Shuffled, input),
            Some(order @ OrderingRequirements::Hard(_)) => sorted(input, order)?,
            _ => input,
        });
    }
    replace_children_if_necessary(node, inputs)
}

fn sorted(rows: Node, order: OrderingRequirements) -> Result<Node> {
    let first = order.first().clone();
    for any in order.into_alternatives().0 {
        if rows.equivalence_properties().ordering_satisfy_requirement(any)? {
            return Ok(rows);
        }
    }
    Ok(Arc::new(SortExec::new(first.into(), rows).with_preserve_partitioning(true)))
}
