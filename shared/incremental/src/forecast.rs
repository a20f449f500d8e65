//! How a query will be refreshed, as far as its SQL decides that.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use ticklake_sql::{Relation, Result};

use crate::{Cutter, Part, Unrepeatable, Way};

pub struct Forecast {
    pub has_maintained_part: bool,
    /// What makes the first part run whole, of those that do.
    pub obstacle: Option<&'static str>,
}

impl Forecast {
    /// `optimized` is the plan of `relation`.
    pub fn of(relation: &Relation, optimized: &LogicalPlan) -> Result<Self> {
        if let Some(cause) = Unrepeatable::of(relation) {
            return Ok(Self { has_maintained_part: false, obstacle: Some(cause.reason()) });
        }
        let mut cutter = Cutter::default();
        let last = cutter.cut(optimized)?;
        let parts: Vec<_> = cutter.hidden.iter().map(|(_, part)| part).chain([&last]).collect();
        let is_maintained = |part: &&Part| !matches!(part.way, Way::Whole(_));
        let mut obstacle = None;
        for part in &parts {
            obstacle = obstacle.or(obstacle_in(part)?);
        }
        Ok(Self { has_maintained_part: parts.iter().any(is_maintained), obstacle })
    }
}

fn obstacle_in(part: &Part) -> Result<Option<&'static str>> {
    if let Way::Whole(reason) = part.way {
        return Ok(Some(reason));
    }
    let has_subquery = |node: &LogicalPlan| {
        Ok(node.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop))? == TreeNodeRecursion::Stop)
    };
    Ok(part
        .plan
        .exists(has_subquery)?
        .then_some("it has a scalar subquery, whose value may change"))
}
