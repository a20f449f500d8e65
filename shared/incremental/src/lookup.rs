//! Finds the rows of a plan that have certain values, without computing its other rows.
//!
//! ```text
//! wanted  Join orders, lines, where the customer is 7 or 9
//! run     the orders of those customers; then the lines of those orders, from the files that can have them
//! ```

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, TableScan};
use ticklake_sql::Files;
use ticklake_sql::plans::{all_columns, filter, with_inputs};

use crate::ValueSet;
use crate::cut::is_row_by_row;
use crate::derive::{Derived, Deriver};
use crate::input::{bytes_of, scan_of};
use crate::rows::{in_memory, schema_of};

/// Rows in which `expr` has one of `values`. Of several, each must hold.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub expr: Expr,
    pub values: Arc<ValueSet>,
}

/// The rows that a search of a join's side gave. A later search often wants some of the same.
pub(crate) struct Found {
    plan: Arc<LogicalPlan>,
    wanted: Vec<Wanted>,
    rows: RecordBatch,
}

impl Found {
    fn has_all(&self, plan: &LogicalPlan, wanted: &[Wanted]) -> bool {
        let is_narrower = |new: &Wanted, old: &Wanted| {
            new.expr == old.expr && new.values.is_subset_of(&old.values).unwrap_or(false)
        };
        std::ptr::eq(self.plan.as_ref(), plan)
            && self.wanted.iter().all(|old| wanted.iter().any(|new| is_narrower(new, old)))
    }
}

impl Wanted {
    pub fn all(exprs: impl IntoIterator<Item = Expr>, values: &[Arc<ValueSet>]) -> Vec<Self> {
        let pairs = exprs.into_iter().zip(values.iter().cloned());
        pairs.map(|(expr, values)| Self { expr, values }).collect()
    }

    /// The same for the input of an operator, if all that it reads has its origin there.
    fn below(&self, columns: &DFSchemaRef, origins: &[Option<Expr>]) -> Derived<Option<Self>> {
        let mut has_origin = true;
        let moved = self.expr.clone().transform_up(|part| {
            let Expr::Column(column) = &part else { return Ok(Transformed::no(part)) };
            let origin = origins[columns.index_of_column(column)?].clone();
            has_origin &= origin.is_some();
            Ok(Transformed::yes(origin.unwrap_or(part)))
        })?;
        Ok(has_origin.then(|| Self { expr: moved.data, values: self.values.clone() }))
    }

    /// The column that it reads, if that column's range tells whether a file can have such rows.
    fn column(&self, columns: &DFSchemaRef) -> Option<&str> {
        match &self.expr {
            Expr::Column(column) => Some(&column.name),
            // A join of an `integer` to a `long` widens the first, which keeps its order.
            Expr::Cast(cast) => {
                let is_integer =
                    |expr: &Expr| expr.get_type(columns).is_ok_and(|kind| kind.is_integer());
                let column = cast.expr.try_as_col()?;
                (is_integer(&self.expr) && is_integer(&cast.expr)).then_some(&column.name)
            }
            _ => None,
        }
    }
}

/// For each column of an operator that takes rows one by one, what it is in the operator's input at `input`.
pub(crate) fn origins(node: &LogicalPlan, input: usize) -> Vec<Option<Expr>> {
    match node {
        LogicalPlan::Projection(own) => {
            own.expr.iter().map(|expr| Some(expr.clone().unalias_nested().data)).collect()
        }
        LogicalPlan::Unnest(own) => {
            let sources = own.dependency_indices.iter();
            let sources = sources.map(|at| own.input.schema().qualified_field(*at).into());
            let is_kept = |column: &_| !own.exec_columns.contains(column);
            sources.map(|column| Some(column).filter(is_kept).map(Expr::Column)).collect()
        }
        _ => all_columns(node.inputs()[input]).into_iter().map(Some).collect(),
    }
}

impl Deriver<'_> {
    pub async fn collect_rows(
        &mut self,
        plan: &Arc<LogicalPlan>,
        wanted: Vec<Wanted>,
    ) -> Derived<RecordBatch> {
        let search = self.rows(plan, wanted.clone()).await?;
        let rows = self.collect(search).await?;
        self.found.push(Found { plan: plan.clone(), wanted, rows: rows.clone() });
        Ok(rows)
    }

    /// A plan for the `wanted` rows of `plan` as they are now, and for no other.
    pub async fn rows(
        &mut self,
        plan: &LogicalPlan,
        mut wanted: Vec<Wanted>,
    ) -> Derived<LogicalPlan> {
        if wanted.iter().any(|one| one.values.is_empty()) {
            let none = RecordBatch::new_empty(schema_of(plan.schema()));
            return Ok(in_memory(&none, plan.schema())?);
        }
        // The key with the most values is likely to rule out the most rows.
        wanted.sort_by_key(|one| Reverse(one.values.len()));
        let known = self.found.iter().find(|found| found.has_all(plan, &wanted));
        if let Some(known) = known {
            return only_wanted(in_memory(&known.rows, plan.schema())?, wanted);
        }
        let rows = match plan {
            LogicalPlan::TableScan(scan) => self.search(scan, &wanted)?,
            LogicalPlan::Join(join) => Box::pin(self.rows_of_join(join, &wanted)).await?,
            _ if is_row_by_row(plan) || matches!(plan, LogicalPlan::Union(_)) => {
                let mut inputs = Vec::new();
                let mut left_here = Vec::new();
                for (at, input) in plan.inputs().into_iter().enumerate() {
                    let origins = origins(plan, at);
                    let mut passed_down = Vec::new();
                    for one in &wanted {
                        match one.below(plan.schema(), &origins)? {
                            Some(below) => passed_down.push(below),
                            None => left_here.push(one.clone()),
                        }
                    }
                    inputs.push(Box::pin(self.rows(input, passed_down)).await?);
                }
                wanted = left_here;
                with_inputs(plan, inputs)?
            }
            _ => self.all_rows(plan)?,
        };
        only_wanted(rows, wanted)
    }

    /// A scan of the files that may have wanted rows.
    fn search(&self, scan: &TableScan, wanted: &[Wanted]) -> Derived<LogicalPlan> {
        let Some(input) = self.input(scan.table_name.table()) else {
            return Ok(LogicalPlan::TableScan(scan.clone()));
        };
        let by_column = wanted
            .iter()
            .filter_map(|one| Some((one.column(&scan.projected_schema)?, one.values.as_ref())));
        let files = input.files_with(by_column)?;
        self.queries.spend_on_files(bytes_of(&files))?;
        let files = Files::new(scan.source.schema(), &input.folder, &files);
        Ok(scan_of(scan, if wanted.is_empty() { files } else { files.searched() }))
    }
}

fn only_wanted(rows: LogicalPlan, wanted: Vec<Wanted>) -> Derived<LogicalPlan> {
    Ok(match conjunction(wanted.into_iter().map(|one| one.values.has(one.expr))) {
        Some(condition) => filter(&rows, condition)?,
        None => rows,
    })
}
