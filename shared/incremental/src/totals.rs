//! Counts and exact sums, to which a change can be added.
//!
//! ```text
//! written  Aggregate by hotel: sum(total)
//! stored   Aggregate by hotel: sum(total), count(total), count(*)
//! ```
//!
//! The last count says when a group has lost its last row, and the other when its sum is null again.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::compute::kernels::numeric::neg;
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, internal_datafusion_err};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, cast, ident, lit, when,
};
use ticklake_sql::Result;
use ticklake_sql::plans::{all_columns, filter, project};

use crate::Change;
use crate::rows::{batch, in_memory, numbered_schema, relabelled};

const SUM: &str = "sum";

fn call_of(expr: &Expr) -> Option<&AggregateFunction> {
    match expr {
        Expr::Alias(alias) => call_of(&alias.expr),
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    }
}

/// Floats are never subtracted, since what is left would depend on what was once there.
pub(crate) fn can_be_added_to(aggregate: &Aggregate) -> Result<bool> {
    for expr in &aggregate.aggr_expr {
        let Some(call) = call_of(expr).filter(|call| !call.params.distinct) else {
            return Ok(false);
        };
        let kind = expr.get_type(aggregate.input.schema())?;
        let is_exact = kind == DataType::Int64 || kind.is_decimal();
        if !is_exact || ![SUM, "count"].contains(&call.func.name()) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// For a sum, the count of the values that it adds.
fn count_beside(call: &AggregateFunction) -> Option<AggregateFunction> {
    (call.func.name() == SUM).then(|| AggregateFunction { func: count_udaf(), ..call.clone() })
}

fn count_of_rows() -> AggregateFunction {
    AggregateFunction::new_udf(count_udaf(), vec![lit(1_i64)], false, None, Vec::new(), None)
}

/// The aggregate as it is stored: its own columns, and then each sum's count and the count of rows,
/// where it does not have them already.
pub(crate) fn with_counts(aggregate: &Aggregate) -> Result<LogicalPlan> {
    // Each value is computed once, ahead of the sum and the count that take it.
    let mut values: Vec<Expr> = Vec::new();
    let mut computed = |value: &Expr| {
        let value = value.clone().unalias();
        let at = values.iter().position(|known| *known == value).unwrap_or_else(|| {
            values.push(value);
            values.len() - 1
        });
        ident(format!("value {at}"))
    };
    let keys: Vec<_> = aggregate.group_expr.iter().map(&mut computed).collect();
    let mut calls = Vec::new();
    for mut call in aggregate.aggr_expr.iter().filter_map(call_of).cloned() {
        let is_constant = |value: &&mut Expr| matches!(value, Expr::Literal(..));
        let arguments = call.params.args.iter_mut().chain(call.params.filter.as_deref_mut());
        for value in arguments.filter(|value| !is_constant(value)) {
            *value = computed(value);
        }
        call.params.order_by.clear();
        calls.push(call);
    }
    let counts: Vec<_> = calls.iter().filter_map(count_beside).chain([count_of_rows()]).collect();
    for count in counts {
        if !calls.contains(&count) {
            calls.push(count);
        }
    }
    let totals = calls.into_iter().map(Expr::AggregateFunction);

    let input = project(&aggregate.input, numbered("value", values))?;
    let with_counts =
        Aggregate::try_new(Arc::new(input), numbered("key", keys), numbered("total", totals));
    with_counts.map(LogicalPlan::Aggregate)
}

fn numbered(name: &str, exprs: impl IntoIterator<Item = Expr>) -> Vec<Expr> {
    exprs.into_iter().enumerate().map(|(at, expr)| expr.alias(format!("{name} {at}"))).collect()
}

/// The groups that `stored` become with the totals of the removed and the added rows. `aggregate`
/// is from [`with_counts`].
pub(crate) fn merged(
    aggregate: &Aggregate,
    stored: &RecordBatch,
    totals: &Change,
) -> ticklake_context::Result<LogicalPlan> {
    let key_count = aggregate.group_expr.len();
    let schema = numbered_schema(&aggregate.schema);
    let mut negated = totals.removed.columns().to_vec();
    for column in &mut negated[key_count..] {
        *column = neg(column)?;
    }
    let negated = batch(&schema, negated, totals.removed.num_rows())?;
    let all = [relabelled(stored, &schema)?, relabelled(&totals.added, &schema)?, negated];
    let columns = Arc::new(DFSchema::try_from(schema.clone())?);
    let all = in_memory(&concat_batches(&schema, &all)?, &columns)?;

    let mut keys = all_columns(&all);
    let sums = keys.split_off(key_count).into_iter().map(sum).collect();
    let mut added_up = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(all), keys, sums)?);
    let mut values = all_columns(&added_up);
    let calls: Vec<_> = aggregate.aggr_expr.iter().filter_map(call_of).collect();
    let added_up_totals = values[key_count..].to_vec();
    let is_not_zero = |count: AggregateFunction| -> Result<Expr> {
        let at = calls.iter().position(|call| **call == count);
        let at = at.ok_or_else(|| internal_datafusion_err!("stored totals lack a count"))?;
        Ok(added_up_totals[at].clone().not_eq(lit(0_i64)))
    };
    if key_count > 0 {
        added_up = filter(&added_up, is_not_zero(count_of_rows())?)?;
    }
    for (at, call) in (key_count..).zip(&calls) {
        if let Some(count) = count_beside(call) {
            let total = cast(values[at].clone(), schema.field(at).data_type().clone());
            values[at] = when(is_not_zero(count)?, total).end()?;
        }
    }
    Ok(project(&added_up, numbered("column", values))?)
}
