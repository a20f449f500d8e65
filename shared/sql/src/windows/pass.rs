//! One pass over sorted rows, which holds only those that the next batch's results depend on.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::{cast, concat_batches, nullif, partition, take};
use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::window::{
    StandardWindowExpr, StandardWindowFunctionExpr, WindowExpr,
};
use datafusion::physical_plan::windows::WindowUDFExpr;

use crate::Result;

/// Of `lag` and `lead`. So many rows are copied for each batch.
const MAX_OFFSET: usize = 1024;

#[derive(Clone, Debug)]
pub(super) struct Call {
    window: Arc<dyn WindowExpr>,
    function: Function,
    /// Of the last row that was given out.
    place: Place,
}

#[derive(Clone, Copy, Debug)]
enum Function {
    RowNumber,
    Rank,
    DenseRank,
    Lag(usize),
    Lead(usize),
}

impl Function {
    /// DataFusion does not tell whether it has reversed a shift's order to spare a sort, or ignores
    /// nulls. So the shift is tried on rows of which only the middle one has a value.
    fn of_shift(shift: &dyn StandardWindowFunctionExpr) -> Option<Self> {
        const MIDDLE: usize = MAX_OFFSET;
        let tried = || {
            let value = ScalarValue::new_default(shift.field()?.data_type())?.to_array()?;
            let rows: UInt64Array =
                (0..=2 * MIDDLE).map(|at| (at == MIDDLE).then_some(0)).collect();
            shift.create_evaluator()?.evaluate_all(&[take(&value, &rows, None)?], rows.len())
        };
        let has_value = tried().ok()?.logical_nulls()?;
        match Vec::from_iter(has_value.valid_indices())[..] {
            [at] if at > MIDDLE => Some(Self::Lag(at - MIDDLE)),
            [at] if at < MIDDLE => Some(Self::Lead(MIDDLE - at)),
            _ => None,
        }
    }
}

/// Where a row stands in its partition.
#[derive(Clone, Copy, Debug, Default)]
struct Place {
    number: u64,
    rank: u64,
    dense_rank: u64,
}

impl Call {
    /// `None` for any other function, and for a shift with a default or with `IGNORE NULLS`.
    pub fn of(window: &Arc<dyn WindowExpr>) -> Option<Self> {
        let standard = window.as_any().downcast_ref::<StandardWindowExpr>()?;
        let expr = standard.get_standard_func_expr();
        let call = expr.as_any().downcast_ref::<WindowUDFExpr>()?;
        let function = match call.fun().name() {
            "row_number" => Function::RowNumber,
            "rank" => Function::Rank,
            "dense_rank" => Function::DenseRank,
            "lag" | "lead" if call.args().len() <= 2 => Function::of_shift(expr.as_ref())?,
            _ => return None,
        };
        Some(Self { window: window.clone(), function, place: Place::default() })
    }

    /// Its values for the `due` ones of `rows`.
    fn values(&mut self, rows: &RecordBatch, due: Range<usize>) -> Result<ArrayRef> {
        let partitions = runs(rows, self.window.partition_by())?;
        let mut is_cut_off = vec![false; rows.num_rows()];
        for Range { start, end } in &partitions {
            let edge = match self.function {
                Function::Lag(offset) => *start..(start + offset).min(*end),
                Function::Lead(offset) => end.saturating_sub(offset).max(*start)..*end,
                _ => return self.ranks(rows, &partitions, due),
            };
            is_cut_off[edge].fill(true);
        }
        let as_one_partition = self.window.evaluate(rows)?;
        Ok(nullif(&as_one_partition, &is_cut_off.into())?.slice(due.start, due.len()))
    }

    fn ranks(
        &mut self,
        rows: &RecordBatch,
        partitions: &[Range<usize>],
        due: Range<usize>,
    ) -> Result<ArrayRef> {
        let order = self.window.order_by().iter().map(|key| key.expr.clone());
        let peers = match self.function {
            Function::RowNumber => Vec::new(),
            _ => runs(rows, &Vec::from_iter(order))?,
        };
        let [starts_partition, starts_peers] = [partitions, &peers].map(|runs| {
            let mut is_first = vec![false; rows.num_rows()];
            runs.iter().for_each(|run| is_first[run.start] = true);
            is_first
        });
        let Self { function, place, .. } = self;
        let ranks = due.map(|row| {
            if starts_partition[row] {
                *place = Place::default();
            }
            place.number += 1;
            if starts_partition[row] || starts_peers[row] {
                place.rank = place.number;
                place.dense_rank += 1;
            }
            match function {
                Function::Rank => place.rank,
                Function::DenseRank => place.dense_rank,
                _ => place.number,
            }
        });
        Ok(Arc::new(UInt64Array::from_iter_values(ranks)))
    }
}

/// The stretches of `rows` that agree in all of `keys`.
fn runs(rows: &RecordBatch, keys: &[Arc<dyn PhysicalExpr>]) -> Result<Vec<Range<usize>>> {
    if keys.is_empty() {
        return Ok(std::iter::once(0..rows.num_rows()).collect());
    }
    let columns = keys.iter().map(|key| key.evaluate(rows)?.into_array(rows.num_rows()));
    Ok(partition(&columns.collect::<Result<Vec<_>>>()?)?.ranges())
}

pub(super) struct Pass {
    calls: Vec<Call>,
    schema: SchemaRef,
    /// The last rows that were given out, and then those that wait for the rows after them.
    held: RecordBatch,
    given_out: usize,
    /// How many rows before and after its own a result can depend on.
    behind: usize,
    ahead: usize,
}

impl Pass {
    pub fn new(calls: Vec<Call>, input: SchemaRef, schema: SchemaRef) -> Self {
        let (mut behind, mut ahead) = (1, 0);
        for call in &calls {
            match call.function {
                Function::Lag(offset) => behind = offset.max(behind),
                Function::Lead(offset) => ahead = offset.max(ahead),
                _ => {}
            }
        }
        Self { calls, schema, held: RecordBatch::new_empty(input), given_out: 0, behind, ahead }
    }

    /// Takes the `next` rows, or `None` at their end. Returns those whose results are now known.
    pub fn advance(&mut self, next: Option<&RecordBatch>) -> Result<RecordBatch> {
        let rows = concat_batches(self.held.schema_ref(), [&self.held].into_iter().chain(next))?;
        let waiting = if next.is_some() { self.ahead } else { 0 };
        let due = self.given_out..rows.num_rows().saturating_sub(waiting).max(self.given_out);
        let first_held = due.end.saturating_sub(self.behind);
        self.held = rows.slice(first_held, rows.num_rows() - first_held);
        self.given_out = due.end - first_held;
        if due.is_empty() {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        }

        let mut columns = rows.slice(due.start, due.len()).columns().to_vec();
        let results = &self.schema.fields()[columns.len()..];
        for (call, field) in self.calls.iter_mut().zip(results) {
            columns.push(cast(&call.values(&rows, due.clone())?, field.data_type())?);
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}
