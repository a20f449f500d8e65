//! Whether a query gives each row of one of its tables exactly once, as an enrichment must.
//!
//! Counting is not enough: a join can drop one row and double another.

use datafusion::common::Column;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use crate::plans::all_columns;
use crate::{Relation, Result};

/// For one place where a plan reads the table: each of its columns that is still there unchanged,
/// as its position in the table and the column of the plan that has it.
type Copies = Vec<(usize, Column)>;

impl Relation {
    /// Pairs of digests, of `table` and of what this relation has of it, which it reads under `name`.
    /// It keeps the table's rows if it has as many, and one pair is equal or there is none. `None`
    /// where its operators cannot drop or repeat a row.
    pub fn proofs_of_kept_rows(&self, name: &str, table: &Self) -> Result<Option<Vec<[Self; 2]>>> {
        let is_table = |plan: &LogicalPlan| {
            matches!(plan, LogicalPlan::SubqueryAlias(alias) if alias.alias.table() == name)
                && plan.schema().fields().len() == table.names.len()
        };
        // Below the operators that change no rows, more of the table's columns are still there.
        let mut plan = &self.plan;
        while let LogicalPlan::Projection(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::SubqueryAlias(_) = plan
        {
            if is_table(plan) {
                return Ok(None);
            }
            plan = plan.inputs()[0];
        }
        let places = copies(plan, &is_table);
        let most = places.iter().map(Vec::len).max().unwrap_or(0);
        let own = all_columns(&table.plan);
        let mut proofs = Vec::new();
        for place in places.into_iter().filter(|place| place.len() == most && most > 0) {
            let (before, after) = place
                .into_iter()
                .map(|(at, column)| (own[at].clone(), Expr::Column(column)))
                .unzip();
            proofs.push([table.digest(before)?, Self::of_plan(plan.clone()).digest(after)?]);
        }
        Ok(Some(proofs))
    }
}

fn copies(plan: &LogicalPlan, is_table: &dyn Fn(&LogicalPlan) -> bool) -> Vec<Copies> {
    let own = plan.schema().columns();
    if is_table(plan) {
        // Arrow cannot put every nested type in a row.
        let is_flat = |(at, _): &(usize, Column)| !plan.schema().field(*at).data_type().is_nested();
        return vec![own.into_iter().enumerate().filter(is_flat).collect()];
    }
    let sources: Vec<Expr> = match plan {
        LogicalPlan::Projection(projection) => projection.expr.clone(),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.clone(),
        LogicalPlan::Distinct(Distinct::On(on)) => on.select_expr.clone(),
        LogicalPlan::SubqueryAlias(alias) => all_columns(&alias.input),
        LogicalPlan::Union(union) => return united(&union.inputs, &own, is_table),
        _ => all_columns(plan),
    };
    let carried = |(at, column): (usize, Column)| {
        let position = sources
            .iter()
            .position(|source| source.clone().unalias().try_as_col() == Some(&column))?;
        Some((at, own.get(position)?.clone()))
    };
    let below = plan.inputs().into_iter().flat_map(|input| copies(input, is_table));
    below.map(|place| place.into_iter().filter_map(carried).collect()).collect()
}

/// The columns that every branch has from the table, in the same position.
fn united(
    branches: &[std::sync::Arc<LogicalPlan>],
    own: &[Column],
    is_table: &dyn Fn(&LogicalPlan) -> bool,
) -> Vec<Copies> {
    let of_branch = |branch: &std::sync::Arc<LogicalPlan>| -> Copies {
        let fullest = copies(branch, is_table).into_iter().max_by_key(Vec::len).unwrap_or_default();
        let position = |column: &Column| branch.schema().maybe_index_of_column(column);
        fullest
            .into_iter()
            .filter_map(|(at, column)| Some((at, own[position(&column)?].clone())))
            .collect()
    };
    let shared =
        |all: Copies, next: Copies| all.into_iter().filter(|copy| next.contains(copy)).collect();
    branches.iter().map(of_branch).reduce(shared).into_iter().collect()
}
