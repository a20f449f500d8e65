//! Chooses how each join is spread over tasks, and keeps Ballista from choosing again.
//!
//! | Join | Each task gets |
//! |---|---|
//! | On equal keys | The rows of both sides that have some of the keys |
//! | On equal keys with a small left side, or on no keys | All of the left side, and some of the right |
//! | One of the last kind that gives the left side's unmatched rows | There is one task, with all rows |
//!
//! Ballista swaps and broadcasts a join's sides by their sizes, after the operators above it have come
//! to rely on how its rows are spread and ordered. It leaves alone sides whose size it does not know.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode,
};
use datafusion::physical_plan::statistics::StatisticsContext;
use datafusion::physical_plan::{StatisticsArgs, replace_children_if_necessary};

use super::hints::Hint;
use super::{Node, OwnExec};

/// Every task builds a table of a small side's rows.
const SMALL_ROWS: usize = 100_000;
const SMALL_BYTES: usize = 4 << 20;

/// Follows DataFusion's own choice of joins, and precedes its placing of shuffles and sorts.
#[derive(Debug)]
pub struct Choose;

impl PhysicalOptimizerRule for Choose {
    fn optimize(&self, plan: Node, _: &ConfigOptions) -> Result<Node> {
        Ok(plan.transform_up(|node| choose(node).map(Transformed::yes))?.data)
    }

    fn name(&self) -> &str {
        "joins_over_tasks"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn choose(node: Node) -> Result<Node> {
    if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        return if can_split_right(join.join_type()) { Ok(node) } else { in_one_task(node) };
    }
    let Some(join) = node.downcast_ref::<HashJoinExec>() else { return Ok(node) };
    let with_mode = |mode| join.builder().with_partition_mode(mode).build_exec();
    // One null on the right decides the fate of every row on the left.
    if join.null_aware {
        return in_one_task(with_mode(PartitionMode::CollectLeft)?);
    }
    if can_split_right(join.join_type()) && is_small(join.left())? {
        return with_mode(PartitionMode::CollectLeft);
    }
    with_mode(PartitionMode::Partitioned)
}

/// Not where a row on the left must know whether any row on the right has matched it.
fn can_split_right(join_type: &JoinType) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    matches!(join_type, Inner | Right | RightSemi | RightAnti | RightMark)
}

fn in_one_task(join: Node) -> Result<Node> {
    let [left, right] = sides(&join);
    replace_children_if_necessary(join, vec![left, OwnExec::over(Hint::Whole, right)])
}

/// Judged by the tables that it reads, since a wrong guess at a filter's effect would cost the job.
fn is_small(side: &Node) -> Result<bool> {
    let is_large = |node: &Node| {
        if !node.children().is_empty() {
            return Ok(false);
        }
        let known = StatisticsContext::new().compute(node.as_ref(), &StatisticsArgs::new())?;
        let has_few_rows = known.num_rows.get_value().is_some_and(|rows| *rows <= SMALL_ROWS);
        let bytes = known.total_byte_size.get_value().copied().unwrap_or_default();
        Ok(!has_few_rows || bytes > SMALL_BYTES)
    };
    Ok(!side.exists(is_large)?)
}

/// For the finished plan.
pub fn keep_as_chosen(node: Node) -> Result<Transformed<Node>> {
    let gathered = |rows: Node| -> Node { Arc::new(CoalescePartitionsExec::new(rows)) };
    let mode = node.downcast_ref::<HashJoinExec>().map(|join| *join.partition_mode());
    if mode.is_none() && !node.is::<NestedLoopJoinExec>() && !node.is::<CrossJoinExec>() {
        return Ok(Transformed::no(node));
    }
    let [left, right] = sides(&node);
    let left = match mode {
        Some(PartitionMode::CollectLeft) => {
            gathered(OwnExec::over(Hint::Broadcast, ungathered(left)))
        }
        Some(_) => OwnExec::over(Hint::OfUnknownSize, left),
        // Gathering ends a stage. Otherwise each task would compute the side, and might get other rows.
        None => gathered(ungathered(left)),
    };
    let right = OwnExec::over(Hint::OfUnknownSize, right);
    replace_children_if_necessary(node, vec![left, right]).map(Transformed::yes)
}

fn ungathered(rows: Node) -> Node {
    match rows.downcast_ref::<CoalescePartitionsExec>() {
        Some(gathering) if rows.fetch().is_none() => gathering.input().clone(),
        _ => rows,
    }
}

fn sides(join: &Node) -> [Node; 2] {
    [0, 1].map(|side| join.children()[side].clone())
}
