//! What a cluster needs of a session, to run a prepared plan on many machines.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{ScalarValue, exec_err};
use datafusion::execution::SessionState;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;

use crate::{Result, Session, located, tuning};

impl Session {
    /// With every correction's options and physical rules.
    pub fn state_for(&self, prepared: &LogicalPlan) -> Result<SessionState> {
        let mut state = self.state.clone();
        tuning::fit_batches(state.config_mut().options_mut(), prepared)?;
        Ok(state)
    }

    /// The session's store and spill folder, with a pool of the session's size for one task alone.
    pub fn task_runtime(&self) -> Result<Arc<RuntimeEnv>> {
        Ok(self.frugal()?.state.runtime_env().clone())
    }

    /// Runs the plan's scalar subqueries here, and puts their values in their places. DataFusion hands
    /// such a value to its readers in memory, which reaches no other machine.
    pub async fn with_subquery_values(&self, prepared: LogicalPlan) -> Result<LogicalPlan> {
        let mut values = HashMap::new();
        for subquery in scalar_subqueries(&prepared)? {
            let value = self.value_of(&subquery).await.map_err(located)?;
            // Equal plans may differ in the arguments of a table function, so each has its own value.
            values.insert(Arc::as_ptr(&subquery) as usize, value);
        }
        let with_value = |expr: Expr| {
            let Expr::ScalarSubquery(own) = &expr else { return Ok(Transformed::no(expr)) };
            Ok(match values.get(&(Arc::as_ptr(&own.subquery) as usize)) {
                Some(value) => Transformed::yes(lit(value.clone())),
                None => Transformed::no(expr),
            })
        };
        let replaced = prepared.transform_up(|node| {
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(expr.transform_up(with_value)?.update_data(|expr| name.restore(expr)))
            })
        });
        Ok(replaced?.data)
    }

    async fn value_of(&self, subquery: &LogicalPlan) -> Result<ScalarValue> {
        let (plan, context) = self.physical(subquery).await?;
        let mut batches = execute_stream(plan, context)?;
        let mut only: Option<RecordBatch> = None;
        while let Some(rows) = batches.try_next().await? {
            if rows.num_rows() + usize::from(only.is_some()) > 1 {
                return exec_err!("Scalar subquery returned more than one row");
            }
            only = only.or((rows.num_rows() == 1).then_some(rows));
        }
        match only {
            Some(row) => ScalarValue::try_from_array(row.column(0), 0),
            None => ScalarValue::try_from(subquery.schema().field(0).data_type()),
        }
    }
}

/// Without those that lie within another.
fn scalar_subqueries(plan: &LogicalPlan) -> Result<Vec<Arc<LogicalPlan>>> {
    let mut found = Vec::new();
    let mut note = |expr: &Expr| {
        if let Expr::ScalarSubquery(own) = expr {
            found.push(own.subquery.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(|node| node.apply_expressions(|expr| expr.apply(&mut note)))?;
    Ok(found)
}
