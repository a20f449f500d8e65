//! The functions that a plan calls. Ticklake's own are made for the place that calls them, so no name
//! finds one. An executor has made the same plan, and finds it by its position.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{
    AggregateUDF, Expr, LogicalPlan, ScalarUDF, WindowFunctionDefinition,
};

#[derive(Default)]
pub struct Functions {
    pub scalars: Vec<Arc<ScalarUDF>>,
    pub aggregates: Vec<Arc<AggregateUDF>>,
}

impl Functions {
    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut all = Self::default();
        let mut note = |expr: &Expr| {
            match expr {
                Expr::ScalarFunction(call) => all.scalars.push(call.func.clone()),
                Expr::AggregateFunction(call) => all.aggregates.push(call.func.clone()),
                Expr::WindowFunction(call) => {
                    if let WindowFunctionDefinition::AggregateUDF(function) = &call.fun {
                        all.aggregates.push(function.clone());
                    }
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut note)))?;
        Ok(all)
    }

    pub fn position_of_scalar(&self, function: &ScalarUDF) -> Option<usize> {
        self.scalars.iter().position(|own| Arc::ptr_eq(own.inner(), function.inner()))
    }

    pub fn position_of_aggregate(&self, function: &AggregateUDF) -> Option<usize> {
        self.aggregates.iter().position(|own| Arc::ptr_eq(own.inner(), function.inner()))
    }
}
