//! The options of DataFusion that depend on the plan that is run.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;

use crate::{Files, Result};

/// An operator sets aside room for a whole batch of every column, even for one row.
const VALUES_IN_A_BATCH: usize = 1 << 20;
const FEWEST_BATCH_ROWS: usize = 64;
/// Of an entry in the array that a join on whole numbers may use in place of a hash table.
const ENTRY_BYTES: usize = 4;
/// The arrays of all joins take at most one part in so many of the memory.
const MEMORY_PARTS: usize = 4;

pub(crate) fn fit_batches(options: &mut ConfigOptions, plan: &LogicalPlan) -> Result<()> {
    let mut widest = 1;
    plan.apply_with_subqueries(|node| {
        widest = widest.max(node.schema().fields().len());
        Ok(TreeNodeRecursion::Continue)
    })?;
    let batch_rows = (VALUES_IN_A_BATCH / widest).max(FEWEST_BATCH_ROWS);
    if batch_rows < options.execution.batch_size.get() {
        options.set("datafusion.execution.batch_size", &batch_rows.to_string())?;
    }
    Ok(())
}

pub(crate) fn fit(options: &mut ConfigOptions, plan: &LogicalPlan, memory: usize) -> Result<()> {
    fit_batches(options, plan)?;
    let (mut joins, mut longest_scan) = (0, 0);
    plan.apply_with_subqueries(|node| {
        joins += usize::from(matches!(node, LogicalPlan::Join(_)));
        longest_scan = longest_scan.max(rows_read_whole(node));
        Ok(TreeNodeRecursion::Continue)
    })?;
    // An array as long as the keys' range pays, however few keys it has, if as many rows probe it.
    let affordable = memory / MEMORY_PARTS / ENTRY_BYTES / joins.max(1);
    let longest_array = &mut options.execution.perfect_hash_join_small_build_threshold;
    *longest_array = affordable.min(2 * longest_scan).max(*longest_array);
    Ok(())
}

fn rows_read_whole(node: &LogicalPlan) -> usize {
    let LogicalPlan::TableScan(scan) = node else { return 0 };
    let Ok(table) = source_as_provider(&scan.source) else { return 0 };
    let files = table.downcast_ref::<Files>().filter(|files| !files.is_searched);
    files.map_or(0, |files| files.rows as usize)
}
