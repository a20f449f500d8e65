//! Guesses how many rows an operator gives, from the row counts of the tables beneath it.
//!
//! A key is taken to have as many values as the smallest table that has it has rows, which is true of
//! a foreign key. A condition keeps a share that depends only on its form.

use datafusion::catalog::MemTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{
    BinaryExpr, Expr, FetchType, Join, JoinType, LogicalPlan, Operator, TableScan,
};

use crate::Files;

/// Of a table function or a recursion.
const UNKNOWN_ROWS: f64 = 1000.0;
const EQUAL_SHARE: f64 = 0.08;
const OTHER_SHARE: f64 = 0.4;
const ITEMS_OF_A_LIST: f64 = 4.0;

pub(super) fn rows(plan: &LogicalPlan) -> f64 {
    let guess = match plan {
        LogicalPlan::TableScan(scan) => stored_rows(scan).map_or(UNKNOWN_ROWS, |rows| rows as f64),
        LogicalPlan::Values(values) => values.values.len() as f64,
        LogicalPlan::Filter(filter) => rows(&filter.input) * share(&filter.predicate),
        LogicalPlan::Unnest(unnest) => rows(&unnest.input) * ITEMS_OF_A_LIST,
        LogicalPlan::Aggregate(aggregate) => {
            let groups = aggregate.group_expr.iter().map(|key| values(&aggregate.input, key));
            groups.product::<f64>().min(rows(&aggregate.input) * OTHER_SHARE)
        }
        LogicalPlan::Limit(limit) => match limit.get_fetch_type() {
            Ok(FetchType::Literal(Some(fetch))) => rows(&limit.input).min(fetch as f64),
            _ => rows(&limit.input),
        },
        LogicalPlan::Join(join) => joined_rows(join),
        LogicalPlan::RecursiveQuery(_) => UNKNOWN_ROWS,
        _ => plan.inputs().into_iter().map(rows).sum(),
    };
    guess.max(1.0)
}

fn stored_rows(scan: &TableScan) -> Option<usize> {
    let table = source_as_provider(&scan.source).ok()?;
    if let Some(files) = table.downcast_ref::<Files>() {
        return Some(files.rows as usize);
    }
    let batches = table.downcast_ref::<MemTable>()?.batches.first()?.try_read().ok()?;
    Some(batches.iter().map(|batch| batch.num_rows()).sum())
}

fn joined_rows(join: &Join) -> f64 {
    let (left, right) = (rows(&join.left), rows(&join.right));
    let keys = join.on.iter().map(|(a, b)| values(&join.left, a).min(values(&join.right, b)));
    let pairs = left * right * join.filter.as_ref().map_or(1.0, share) / keys.fold(1.0, f64::max);
    match join.join_type {
        JoinType::Inner => pairs,
        JoinType::Left => pairs.max(left),
        JoinType::Right => pairs.max(right),
        JoinType::Full => pairs.max(left).max(right),
        JoinType::LeftSemi => pairs.min(left),
        JoinType::RightSemi => pairs.min(right),
        JoinType::LeftAnti | JoinType::LeftMark => left,
        JoinType::RightAnti | JoinType::RightMark => right,
    }
}

/// The most values that `key` can have: the rows of the table that it is from, before any filter.
pub(super) fn values(plan: &LogicalPlan, key: &Expr) -> f64 {
    let columns = key.column_refs().into_iter();
    let positions = columns.filter_map(|column| plan.schema().maybe_index_of_column(column));
    positions.min().map_or(1.0, |at| column_values(plan, at))
}

fn column_values(plan: &LogicalPlan, at: usize) -> f64 {
    match plan {
        LogicalPlan::Projection(projection) => values(&projection.input, &projection.expr[at]),
        LogicalPlan::Aggregate(aggregate) if at < aggregate.group_expr.len() => {
            values(&aggregate.input, &aggregate.group_expr[at])
        }
        LogicalPlan::SubqueryAlias(alias) => column_values(&alias.input, at),
        _ => {
            let column = plan.schema().qualified_field(at).into();
            let below = plan.inputs().into_iter().find_map(|input| {
                Some(column_values(input, input.schema().maybe_index_of_column(&column)?))
            });
            below.unwrap_or_else(|| largest_table(plan))
        }
    }
}

fn largest_table(plan: &LogicalPlan) -> f64 {
    match &plan.inputs()[..] {
        [] => rows(plan),
        inputs => inputs.iter().copied().map(largest_table).fold(1.0, f64::max),
    }
}

/// Of the rows that a condition keeps.
pub(super) fn share(condition: &Expr) -> f64 {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => share(left) * share(right),
            Operator::Or => (share(left) + share(right)).min(1.0),
            Operator::Eq => EQUAL_SHARE,
            Operator::NotEq => 1.0 - EQUAL_SHARE,
            _ => OTHER_SHARE,
        },
        Expr::Like(like) if !like.negated => EQUAL_SHARE,
        Expr::InList(list) if !list.negated => {
            (EQUAL_SHARE * list.list.len() as f64).min(OTHER_SHARE)
        }
        Expr::Not(inner) => 1.0 - share(inner),
        Expr::IsNull(_) => EQUAL_SHARE,
        Expr::IsNotNull(_) | Expr::Like(_) | Expr::InList(_) => 1.0 - EQUAL_SHARE,
        _ => OTHER_SHARE,
    }
}
