//! The parts that aggregate or rank. Their old rows are looked up among the stored ones.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use datafusion::common::hash_utils::RandomState;
use datafusion::logical_expr::{Aggregate, LogicalPlan};
use ticklake_sql::Files;
use ticklake_sql::plans::{all_columns, project, renamed};

use crate::change::hashes;
use crate::derive::{Derived, Deriver, OWN_ROWS, downward, scan, with_input_at};
use crate::lookup::Wanted;
use crate::part::Key;
use crate::{Change, is_plain, totals};

impl Deriver<'_> {
    /// The stored rows with the keys of the changed ones, and what they are now.
    pub async fn run_again(
        &mut self,
        plan: &LogicalPlan,
        keys: &[Key],
        depth: usize,
        schema: &SchemaRef,
    ) -> Derived<(RecordBatch, RecordBatch)> {
        let input = downward(plan).nth(depth).unwrap_or(plan);
        let touched = self.change(input).await?.net()?.both_sides()?;
        let of_input: Vec<_> = keys.iter().map(|key| key.of_input.clone()).collect();
        let values = self.values_of(&of_input, &touched, input).await?;
        let values: Vec<_> = values.into_iter().map(Arc::new).collect();

        let of_output = keys.iter().map(|key| key.of_output.clone());
        let before = self.own_rows(plan, schema, Wanted::all(of_output, &values)).await?;
        self.queries.spend_on_own_rows(before.num_rows())?;
        let rows = self.rows(input, Wanted::all(of_input, &values)).await?;
        Ok((before, self.collect(with_input_at(plan, depth, rows)?).await?))
    }

    /// The stored groups of the changed rows, and what they are now.
    pub async fn add_up(
        &mut self,
        aggregate: &Aggregate,
        schema: &SchemaRef,
    ) -> Derived<(RecordBatch, RecordBatch)> {
        let plan = &LogicalPlan::Aggregate(aggregate.clone());
        let change = self.change(&aggregate.input).await?;
        if change.is_empty() {
            let none = Change::none(schema);
            return Ok((none.removed, none.added));
        }
        let totals = self.on_each_side(plan, 1, &change).await?;
        let touched = totals.both_sides()?;
        let is_plain_key = |at: &usize| is_plain(touched.column(*at).data_type());
        let positions: Vec<_> = (0..aggregate.group_expr.len()).filter(is_plain_key).collect();
        let columns = all_columns(plan);
        let keys: Vec<_> = positions.iter().map(|at| columns[*at].clone()).collect();
        let values = self.values_of(&keys, &touched, plan).await?;
        let values: Vec<_> = values.into_iter().map(Arc::new).collect();
        let mut before = self.own_rows(plan, schema, Wanted::all(keys, &values)).await?;
        if positions.len() > 1 {
            before = with_keys_of(&before, &touched, &positions)?;
        }
        let after = self.collect(totals::merged(aggregate, &before, &totals)?).await?;
        Ok((before, after))
    }

    async fn own_rows(
        &mut self,
        plan: &LogicalPlan,
        schema: &SchemaRef,
        wanted: Vec<Wanted>,
    ) -> Derived<RecordBatch> {
        let stored = scan(OWN_ROWS, Files::new(schema.clone(), &self.own.folder, &self.own.files))?;
        let stored = project(&stored, renamed(all_columns(&stored), plan.schema()))?;
        let rows = self.rows(&stored, wanted).await?;
        self.collect(rows).await
    }
}

/// A search tests each part of a key by itself, and so finds every combination of their values. These
/// are the `rows` with the whole key of one of `others`, and by chance a few more.
fn with_keys_of(rows: &RecordBatch, others: &RecordBatch, key: &[usize]) -> Derived<RecordBatch> {
    let [own, others] = hashes([&rows.project(key)?, &others.project(key)?])?;
    let wanted: HashSet<_, RandomState> = others.into_iter().collect();
    let is_wanted: Vec<_> = own.iter().map(|hash| wanted.contains(hash)).collect();
    Ok(filter_record_batch(rows, &is_wanted.into())?)
}
