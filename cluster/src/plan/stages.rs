//! Tries out what Ballista will do with a plan, before any executor has work of it.
//!
//! DataFusion's protobuf leaves some things out in silence, such as a window's `FILTER`. So each stage
//! is written and read back here, and a plan that has changed by that is not run.

use ballista_core::JobId;
use ballista_scheduler::planner::{DefaultDistributedPlanner, DistributedPlanner};
use datafusion::common::not_impl_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{Partitioning, displayable};

use super::{Codec, Node, Plan};

pub const UNFIT: &str = "a cluster cannot run its plan";
/// What only the debug form of a window's function shows.
const WINDOW_DETAILS: [&str; 4] =
    ["filter: Some", "is_reversed: true", "ignore_nulls: true", "is_distinct: true"];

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
        let received = codec.plan_in(&codec.to_bytes(stage.clone())?, &plan.state.task_ctx())?;
        check_same(&stage, &received)?;
    }
    Ok(())
}

fn is_by_key(node: &Node) -> bool {
    let repartition = node.downcast_ref::<RepartitionExec>();
    repartition.is_some_and(|it| matches!(it.partitioning(), Partitioning::Hash(..)))
}

fn check_same(sent: &Node, received: &Node) -> Result<()> {
    if describe(sent)? != describe(received)? {
        return not_impl_err!("{} changes on its way to an executor", sent.name());
    }
    let is_union = sent.is::<UnionExec>() || sent.is::<InterleaveExec>();
    for (sent, received) in sent.children().into_iter().zip(received.children()) {
        match received.downcast_ref::<ProjectionExec>() {
            // Reading a union adds casts, which say of each input's columns that they may be null.
            Some(casts) if is_union && check_same(sent, casts.input()).is_ok() => {}
            _ => check_same(sent, received)?,
        }
    }
    Ok(())
}

/// What an operator does, without its inputs.
fn describe(node: &Node) -> Result<Vec<String>> {
    let types = node.schema().fields().iter().map(|it| it.data_type().to_string()).collect();
    let mut lines = vec![types];
    // The codec sends the keys of a shuffle by themselves, and its readers get none.
    if node.name().contains("Shuffle") {
        return Ok(lines);
    }
    lines.push(displayable(node.as_ref()).one_line().to_string());
    node.apply_expressions(&mut |expression| {
        lines.push(expression.to_string());
        Ok(TreeNodeRecursion::Continue)
    })?;
    let windows = node.downcast_ref().map(WindowAggExec::window_expr);
    let windows = windows.or(node.downcast_ref().map(BoundedWindowAggExec::window_expr));
    for window in windows.unwrap_or_default() {
        let details = format!("{window:?}");
        let set = WINDOW_DETAILS.into_iter().filter(|detail| details.contains(detail));
        lines.push(set.collect());
    }
    Ok(lines)
}
