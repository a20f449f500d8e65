//! Keeps a column from being taken for a constant where an outer join or a total has made it null.
//!
//! ```text
//! before  Sort paid, dropped as needless       after  Sort paid
//!           LeftJoin                                    Projection fence(paid, unknown()) AS paid
//!             orders                                      LeftJoin ...
//!             Projection id, true AS paid
//! ```
//!
//! The same goes for a key of `ROLLUP` that a filter has fixed, and for a running `max`, which is
//! taken for sorted although it starts with nulls. DataFusion knows nothing of a function's value
//! where one of its arguments is unknown.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{
    Aggregate, ColumnarValue, JoinType, LogicalPlan, Volatility, create_udf, lit,
};
use ticklake_pg::fault::Site;
use ticklake_pg::typed::call::Call;

use crate::Result;
use crate::plans::{all_columns, project, renamed};

pub(super) fn forget(plan: LogicalPlan) -> Result<LogicalPlan> {
    let any_value = Arc::new(|_: &[_]| Ok(ColumnarValue::Scalar(ScalarValue::from(true))));
    let unknown =
        create_udf("unknown", Vec::new(), DataType::Boolean, Volatility::Volatile, any_value);
    let fenced = plan.transform_up_with_subqueries(|node| {
        let Some(nulled) = nulled_columns(&node) else { return Ok(Transformed::no(node)) };
        let mut columns = all_columns(&node);
        for at in nulled {
            let call = Call::fence(node.schema().field(at).data_type().clone());
            // With its position, no two are taken for equal either.
            let arguments = vec![columns[at].clone(), unknown.call(Vec::new()), lit(at as u64)];
            columns[at] = call.at(Site::default(), arguments);
        }
        project(&node, renamed(columns, node.schema())).map(Transformed::yes)
    });
    Ok(fenced?.data)
}

/// The positions of the columns in which an operator puts nulls of its own.
fn nulled_columns(node: &LogicalPlan) -> Option<Range<usize>> {
    let width = node.schema().fields().len();
    match node {
        LogicalPlan::Join(join) => match (join.join_type, join.left.schema().fields().len()) {
            (JoinType::Left, left) => Some(left..width),
            (JoinType::Right, left) => Some(0..left),
            (JoinType::Full, _) => Some(0..width),
            _ => None,
        },
        LogicalPlan::Window(window) => Some(window.input.schema().fields().len()..width),
        // The keys come before the number of the grouping set.
        LogicalPlan::Aggregate(_) => {
            Some(0..node.schema().index_of_column_by_name(None, Aggregate::INTERNAL_GROUPING_ID)?)
        }
        _ => None,
    }
}
