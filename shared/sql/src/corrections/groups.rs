//! Makes groups as PostgreSQL does, or refuses their keys. Intervals are grouped by their length, so
//! that 1 day and 24 hours are one value.
//!
//! ```text
//! before  Aggregate by wait        after  Aggregate by key(wait), first_value(wait) AS wait
//! ```

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, plan_err};
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, ExprSchemable, LogicalPlan};
use ticklake_pg::typed::call::{Call, Shown};
use ticklake_pg::typed::keys::has_equal_spellings;
use ticklake_pg::typed::{Operand, Typing};

use crate::Result;
use crate::plans::{all_columns, project, renamed};

pub(super) fn by_length(plan: LogicalPlan, typing: &Typing) -> Result<LogicalPlan> {
    let grouped = plan.transform_up_with_subqueries(|node| {
        let (input, mut keys, mut aggregates) = match &node {
            LogicalPlan::Aggregate(own) => {
                (&own.input, own.group_expr.clone(), own.aggr_expr.clone())
            }
            LogicalPlan::Distinct(Distinct::All(input)) => (input, all_columns(input), Vec::new()),
            _ => return Ok(Transformed::no(node)),
        };
        // For each column of the result, where it is found in the new one.
        let mut sources: Vec<usize> = (0..keys.len() + aggregates.len()).collect();
        let width = sources.len();
        for (at, key) in keys.iter_mut().enumerate() {
            if let Expr::GroupingSet(sets) = key {
                for member in sets.distinct_expr() {
                    refuse_spellings(member, input.schema(), "a grouping set")?;
                }
                refuse_idle_casts(&sets.distinct_expr(), input.schema())?;
            }
            let data_type = key.get_type(input.schema())?;
            if has_equal_spellings(&data_type) {
                sources[at] = width + sources.iter().filter(|source| **source >= width).count();
                aggregates
                    .push(first_value(key.clone(), Vec::new()).alias(format!("interval {at}")));
                *key = typing.key(&Operand::new(key.clone(), data_type));
            }
        }
        if sources.iter().all(|source| *source < width) {
            return Ok(Transformed::no(node));
        }
        let by_keys =
            LogicalPlan::Aggregate(Aggregate::try_new(Arc::clone(input), keys, aggregates)?);
        let columns = all_columns(&by_keys);
        let columns: Vec<Expr> =
            sources.into_iter().map(|source| columns[source].clone()).collect();
        project(&by_keys, renamed(columns, node.schema())).map(Transformed::yes)
    });
    Ok(grouped?.data)
}

/// PostgreSQL takes `n` and `n::integer` for one key if `n` is an integer, so that a set with either has
/// a value in both. Whoever writes both means two keys.
fn refuse_idle_casts(keys: &[&Expr], schema: &DFSchema) -> Result<()> {
    let without_idle_cast = |part: Expr| match Call::of_expr(&part) {
        Some((Call { shown: Shown::Cast(_), .. }, [value]))
            if value.get_type(schema)? == part.get_type(schema)? =>
        {
            Ok(Transformed::yes(value.clone()))
        }
        _ => Ok(Transformed::no(part)),
    };
    let mut seen = Vec::new();
    for key in keys {
        let key = (*key).clone().transform_up(without_idle_cast)?.data;
        if seen.contains(&key) {
            return plan_err!(
                "two keys of the grouping sets differ only by a cast that changes nothing; remove the cast, or compute one of them in a subquery"
            );
        }
        seen.push(key);
    }
    Ok(())
}

/// For a `clause` in which a key cannot stand in for the value.
pub(super) fn refuse_spellings(value: &Expr, schema: &DFSchema, clause: &str) -> Result<()> {
    if has_equal_spellings(&value.get_type(schema)?) {
        return plan_err!(
            "{clause} cannot take an interval, or a list of intervals or floats; use extract(epoch from ...), or a plain GROUP BY"
        );
    }
    Ok(())
}
