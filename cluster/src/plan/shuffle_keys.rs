//! Sends the keys of a shuffle beside Ballista's operators, not in them.
//!
//! Ballista would send a key's function by its name. An executor would then find none, or DataFusion's
//! in the place of ours, and rows with equal keys would go to different tasks.

use std::sync::Arc;

use ballista_core::execution_plans::{
    ShuffleReaderExec, SortShuffleWriterExec, UnresolvedShuffleExec,
};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, lit};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

use super::Node;

/// For a shuffle's writer: a plan of DataFusion's own that has its keys.
pub fn keys_of(node: &Node) -> Result<Option<Node>> {
    let Some(writer) = node.downcast_ref::<SortShuffleWriterExec>() else { return Ok(None) };
    let no_rows = Arc::new(EmptyExec::new(writer.children()[0].schema()));
    let keys = RepartitionExec::try_new(no_rows, writer.shuffle_output_partitioning().clone())?;
    Ok(Some(Arc::new(keys)))
}

/// The same operator, with a constant for each key that is computed. A reader has no use for those.
pub fn without_keys(node: Node) -> Result<Node> {
    if let Some(writer) = node.downcast_ref::<SortShuffleWriterExec>() {
        return spreading_by(writer, blanked(writer.shuffle_output_partitioning()));
    }
    let spread = node.output_partitioning();
    if !matches!(spread, Partitioning::Hash(..)) {
        return Ok(node);
    }
    if let Some(reader) = node.downcast_ref::<ShuffleReaderExec>() {
        let pieces = reader.partition.clone();
        let reader =
            ShuffleReaderExec::try_new(reader.stage_id, pieces, node.schema(), blanked(spread))?;
        return Ok(Arc::new(reader));
    }
    if let Some(reader) = node.downcast_ref::<UnresolvedShuffleExec>() {
        return Ok(Arc::new(UnresolvedShuffleExec::new(
            reader.stage_id,
            node.schema(),
            blanked(spread),
        )));
    }
    Ok(node)
}

/// A writer from [`without_keys`], with the keys from [`keys_of`].
pub fn with_keys(writer: &Node, keys: &Node) -> Result<Node> {
    match (writer.downcast_ref(), keys.downcast_ref::<RepartitionExec>()) {
        (Some(writer), Some(keys)) => spreading_by(writer, keys.partitioning().clone()),
        _ => internal_err!("keys were sent for what is no shuffle"),
    }
}

fn spreading_by(writer: &SortShuffleWriterExec, keys: Partitioning) -> Result<Node> {
    let (job, stage) = (writer.job_id().clone(), writer.stage_id());
    let (rows, config) = (writer.children()[0].clone(), writer.config().clone());
    // Its folder is the executor's to choose.
    Ok(Arc::new(SortShuffleWriterExec::try_new(job, stage, rows, String::new(), keys, config)?))
}

fn blanked(spread: &Partitioning) -> Partitioning {
    let Partitioning::Hash(keys, count) = spread else { return spread.clone() };
    let blank = |key: &Arc<dyn PhysicalExpr>| if key.is::<Column>() { key.clone() } else { lit(0) };
    Partitioning::Hash(keys.iter().map(blank).collect(), *count)
}
