//! Tries out what Ballista will do with a plan, before any executor has work of it.

use ballista_core::JobId;
use ballista_scheduler::planner::{DefaultDistributedPlanner, DistributedPlanner};
use datafusion::common::not_impl_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;

use super::{Codec, Node, Plan};

pub const UNFIT: &str = "a cluster cannot run its plan";

/// Why the plan cannot be spread over machines, as the end of a sentence.
pub fn obstacle(plan: &Plan, codec: &Codec) -> Result<Option<String>> {
    if plan.root.exists(|node| Ok(node.is::<RecursiveQueryExec>()))? {
        return Ok(Some("a cluster runs no recursive query".into()));
    }
    let Err(error) = send_stages(plan, codec) else { return Ok(None) };
    tracing::info!(reason = %error.message(), "a plan cannot be spread");
    Ok(Some(UNFIT.into()))
}

fn send_stages(plan: &Plan, codec: &Codec) -> Result<()> {
    let (job, options) = (JobId::from("trial".to_owned()), plan.state.config_options());
    let mut planner = DefaultDistributedPlanner::new();
    let stages = planner.plan_query_stages(&job, plan.root.clone(), options);
    for stage in stages.map_err(|error| DataFusionError::External(error.into()))? {
        let stage: Node = stage;
        // Each task would bring together only its own rows of a key.
        if stage.exists(|node| Ok(is_by_key(node)))? {
            return not_impl_err!("a stage repartitions its own rows");
        }
        codec.plan_in(&codec.to_bytes(stage)?, &plan.state.task_ctx())?;
    }
    Ok(())
}

fn is_by_key(node: &Node) -> bool {
    let repartition = node.downcast_ref::<RepartitionExec>();
    repartition.is_some_and(|it| matches!(it.partitioning(), Partitioning::Hash(..)))
}
