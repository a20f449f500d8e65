//! Sorts floats and intervals as PostgreSQL does. See [`crate::typed::keys`].
//!
//! ```text
//! before  Sort ratio        after  Sort key(ratio)
//! ```

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Distinct, ExprSchemable, LogicalPlan, SortExpr};

use crate::Result;
use crate::typed::{Operand, Typing};

pub(super) fn by_keys(plan: LogicalPlan, typing: &Typing) -> Result<LogicalPlan> {
    let keyed = |order: &mut [SortExpr], input: &LogicalPlan| {
        for sort in order {
            let data_type = sort.expr.get_type(input.schema())?;
            sort.expr = typing.key(&Operand::new(sort.expr.clone(), data_type));
        }
        Ok::<_, crate::Error>(())
    };
    let sorted = plan.transform_up_with_subqueries(|mut node| {
        match &mut node {
            LogicalPlan::Sort(sort) => keyed(&mut sort.expr, &sort.input)?,
            LogicalPlan::Distinct(Distinct::On(on)) => {
                on.sort_expr.iter_mut().for_each(super::frames::without_repeats);
                // Its order starts with what it is distinct on, which must stay as it is.
                let rest =
                    on.sort_expr.as_mut().and_then(|order| order.get_mut(on.on_expr.len()..));
                keyed(rest.unwrap_or_default(), &on.input)?;
            }
            _ => return Ok(Transformed::no(node)),
        }
        Ok(Transformed::yes(node))
    });
    Ok(sorted?.data)
}
