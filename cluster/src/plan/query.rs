//! The physical plan of a gold query, for many machines.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::limit::LocalLimitExec;
use ticklake_jobs::FileLists;
use ticklake_sql::Session;

use super::{Node, Plan, joins, sorts};

/// What a sort keeps free to merge its spills. The scheduler does not know the executors' memory.
const MERGE_BYTES: usize = 2 << 20;
const ENDLESS_ROWS: usize = 1 << 60;
/// Aggregates that give the same in any order of rows, unless they add floats.
const EXACT: [&str; 7] = ["count", "min", "max", "sum", "avg", "bool_and", "bool_or"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Joins {
    Hashed,
    /// Slower, but they spill. This is the second try.
    Sorted,
}

pub async fn plan(
    session: &Session,
    prepared: &LogicalPlan,
    tasks: usize,
    joins: Joins,
) -> Result<Plan> {
    let state = session.state_for(prepared)?;
    let mut rules = state.physical_optimizers().to_vec();
    let selection = rules.iter().position(|rule| rule.name() == "join_selection");
    rules.insert(selection.map_or(0, |at| at + 1), Arc::new(joins::Choose));
    let mut state =
        SessionStateBuilder::new_from_existing(state).with_physical_optimizer_rules(rules).build();

    let options = state.config_mut().options_mut();
    options.execution.target_partitions = tasks;
    options.execution.sort_spill_reservation_bytes = MERGE_BYTES;
    options.optimizer.prefer_hash_join = joins == Joins::Hashed;
    options.optimizer.repartition_joins = true;
    options.optimizer.repartition_file_scans = false;
    // Protobuf keeps no order of a scan's.
    options.optimizer.enable_sort_pushdown = false;
    // Such a filter reaches its scan through memory.
    options.set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false")?;

    let prepared = session.with_subquery_values(prepared.clone()).await?;
    let root = state.query_planner().create_physical_plan(&prepared, &state).await?;
    let root = root.transform_up(without_endless_limit)?.data;
    let root = root.transform_up(joins::keep_as_chosen)?.data;
    Ok(Plan { root: sorts::add(root)?, state })
}

/// A correction holds back the optimiser with a limit that no table reaches. Protobuf has 32 bits for one.
fn without_endless_limit(node: Node) -> Result<Transformed<Node>> {
    if node.fetch().is_none_or(|rows| rows < ENDLESS_ROWS) {
        return Ok(Transformed::no(node));
    }
    let unlimited = match node.downcast_ref::<LocalLimitExec>() {
        Some(limit) => Some(limit.input().clone()),
        None => node.with_fetch(None),
    };
    Ok(unlimited.map_or(Transformed::no(node), Transformed::yes))
}

/// Of Parquet, taking all of a table's columns to be of one size.
pub fn bytes_read(plan: &LogicalPlan, files: &FileLists) -> Result<u64> {
    let mut bytes = 0;
    plan.apply(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            let files = files.get(scan.table_name.table()).into_iter().flatten();
            let size: u64 = files.map(|file| file.bytes).sum();
            let (read, all) =
                (scan.projected_schema.fields().len(), scan.source.schema().fields().len());
            bytes += size * read as u64 / all.max(1) as u64;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(bytes)
}

/// Whether a task that runs again gives the rows that it gave before. If not, some readers of a
/// shuffle might have the first run's and some the second's, and a row be lost or doubled.
pub fn is_repeatable(plan: &LogicalPlan) -> Result<bool> {
    let is_exact = |call: &Expr| match call.clone().unalias_nested().data {
        Expr::AggregateFunction(call) => EXACT.contains(&call.func.name()),
        _ => false,
    };
    let may_differ = |node: &LogicalPlan| {
        let depends_on_order = match node {
            LogicalPlan::Limit(_) | LogicalPlan::Window(_) => true,
            LogicalPlan::Sort(sort) => sort.fetch.is_some(),
            LogicalPlan::Aggregate(groups) => {
                let results = groups.schema.fields().iter().rev().take(groups.aggr_expr.len());
                let has_floats = results.into_iter().any(|it| it.data_type().is_floating());
                has_floats || !groups.aggr_expr.iter().all(is_exact)
            }
            _ => false,
        };
        Ok(depends_on_order || node.expressions().iter().any(Expr::is_volatile))
    };
    Ok(!plan.exists(may_differ)?)
}
