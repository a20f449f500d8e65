//! Keeps a filter from being moved onto another column of the same name.
//!
//! ```text
//! before  Filter a.flag <> b.flag    becomes    Join
//!           Join a, b                             a
//!                                                 Filter b.flag <> b.flag
//! after   it stays above the join
//! ```
//!
//! DataFusion's last move of filters, toward the files, finds columns by their bare names. So it is
//! given only those parts of a plan in which a name means one column.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

use super::PhysicalRule;
use crate::Result;

pub(super) fn where_names_differ(rule: PhysicalRule) -> PhysicalRule {
    if rule.name().starts_with("FilterPushdown") { Arc::new(WhereNamesDiffer(rule)) } else { rule }
}

#[derive(Debug)]
struct WhereNamesDiffer(PhysicalRule);

impl PhysicalOptimizerRule for WhereNamesDiffer {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        options: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let moved = plan.transform_down(|part| {
            if part.exists(|node| Ok(repeats_a_name(node)))? {
                Ok(Transformed::no(part))
            } else {
                Ok(Transformed::new(self.0.optimize(part, options)?, true, TreeNodeRecursion::Jump))
            }
        });
        Ok(moved?.data)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

fn repeats_a_name(node: &Arc<dyn ExecutionPlan>) -> bool {
    let schemas = if node.name().contains("Join") {
        node.children().iter().map(|side| side.schema()).collect()
    } else {
        vec![node.schema()]
    };
    let mut names = HashSet::new();
    !schemas.iter().flat_map(|schema| schema.fields()).all(|field| names.insert(field.name()))
}
