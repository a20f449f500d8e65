//! Keeps SQL's timestamps in microseconds, as the tables' are.
//!
//! DataFusion compares and casts in nanoseconds, which reach only from 1677 to 2262, so a rule or a
//! query would fail on the 9999-12-31 with which sources mark an open end.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast, try_cast};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::sql::sqlparser::ast::{self, TimezoneInfo};

use crate::Result;

#[derive(Debug)]
pub(crate) struct Micros;

impl TypePlanner for Micros {
    fn plan_type_field(&self, kind: &ast::DataType) -> Result<Option<FieldRef>> {
        let ast::DataType::Timestamp(None, zone) = kind else { return Ok(None) };
        let zoned = matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone);
        let kind = DataType::Timestamp(TimeUnit::Microsecond, zoned.then(|| "UTC".into()));
        Ok(Some(Arc::new(Field::new("", kind, true))))
    }
}

impl AnalyzerRule for Micros {
    fn name(&self) -> &str {
        "micros"
    }

    /// Runs after coercion, and coerces again for the functions that take only nanoseconds.
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let mut changed = false;
        let plan = plan.transform_up_with_subqueries(|plan| {
            let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
            let plan = plan.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(coarsen(expr, &schema)?.update_data(|expr| name.restore(expr)))
            })?;
            changed |= plan.transformed;
            if changed { plan.map_data(LogicalPlan::recompute_schema) } else { Ok(plan) }
        })?;
        if changed { TypeCoercion::new().analyze(plan.data, config) } else { Ok(plan.data) }
    }
}

/// A coerced expression in which every cast and function that gave nanoseconds gives microseconds.
pub(crate) fn coarsen(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| {
        let makes_values =
            matches!(expr, Expr::Cast(_) | Expr::TryCast(_) | Expr::ScalarFunction(_));
        let Some(Ok(DataType::Timestamp(TimeUnit::Nanosecond, zone))) =
            makes_values.then(|| expr.get_type(schema))
        else {
            return Ok(Transformed::no(expr));
        };
        let micros = DataType::Timestamp(TimeUnit::Microsecond, zone);
        Ok(Transformed::yes(match expr {
            Expr::Cast(inner) => cast(*inner.expr, micros),
            Expr::TryCast(inner) => try_cast(*inner.expr, micros),
            function => cast(function, micros),
        }))
    })
}
