//! Makes `+`, `-` and `*` on integers throw where the result does not fit.
//!
//! DataFusion's operators wrap around, so that a price in cents times a quantity could come out
//! negative. They are replaced just before SQL runs, and lineage sees them as they were written.

use std::sync::Arc;

use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, exec_err, utils::take_function_args};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr_common::datum;

use crate::{Error, Result};

/// `plan` has been coerced.
pub(crate) fn check_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let checked = plan.transform_up_with_subqueries(|plan| {
        let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
        plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(check(expr, &schema)?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(checked?.data)
}

/// `expr` has been coerced.
pub(crate) fn check(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if matches!(op, Operator::Plus | Operator::Minus | Operator::Multiply)
                && are_like_integers(&left, &right, schema) =>
        {
            let function = Checked { op, signature: Signature::any(2, Volatility::Immutable) };
            Ok(Transformed::yes(ScalarUDF::new_from_impl(function).call(vec![*left, *right])))
        }
        other => Ok(Transformed::no(other)),
    })
}

fn are_like_integers(left: &Expr, right: &Expr, schema: &DFSchema) -> bool {
    let kinds = (left.get_type(schema), right.get_type(schema));
    matches!(kinds, (Ok(left), Ok(right)) if left.is_integer() && left == right)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    op: Operator,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.op {
            Operator::Plus => "checked_add",
            Operator::Minus => "checked_subtract",
            _ => "checked_multiply",
        }
    }

    /// The operator's own, since the members of a grouping set cannot be given an alias.
    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let [left, right] = take_function_args(self.name(), arguments)?;
        Ok(format!("{} {} {}", left.schema_name(), self.op, right.schema_name()))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, kinds: &[DataType]) -> Result<DataType> {
        let [left, _] = take_function_args(self.name(), kinds)?;
        Ok(left.clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let [left, right] = take_function_args(self.name(), arguments.arg_fields)?;
        let nullable = left.is_nullable() || right.is_nullable();
        Ok(Arc::new(Field::new(self.name(), left.data_type().clone(), nullable)))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [left, right] = take_function_args(self.name(), arguments.args)?;
        let kernel = match self.op {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            _ => numeric::mul,
        };
        match datum::apply(&left, &right, kernel) {
            // Arrow's own message has the row's values.
            Err(Error::ArrowError(cause, _))
                if matches!(*cause, ArrowError::ArithmeticOverflow(_)) =>
            {
                exec_err!(
                    "a result of {} does not fit in {}; cast one side to a wider type, such as bigint or decimal(38,0)",
                    self.op,
                    left.data_type()
                )
            }
            result => result,
        }
    }
}
