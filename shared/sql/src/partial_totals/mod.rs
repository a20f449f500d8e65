//! Each core's share of an aggregate by one whole number or date, without a hash table.
//!
//! ```sql
//! select product_id, sum(quantity) from lines group by product_id
//! ```
//!
//! DataFusion has each core add up its own rows, and then merges the cores' totals. Finding a row's
//! group is most of that first step. But a key may come out of it more than once, since the second
//! step merges anyway. So here a key's low bits say where to look, and nothing is done about collisions.

mod slots;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::Transformed;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SplitMetrics};
use datafusion::physical_plan::stream::{BatchSplitStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};
use futures::{TryStreamExt, stream};

use self::slots::Slots;
use crate::operator::{Operator, in_place_of};
use crate::{Error, Result};

/// For a plan that DataFusion has finished optimising.
pub(crate) fn by_slots(
    node: Arc<dyn ExecutionPlan>,
) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let Some(aggregate) = node.downcast_ref::<AggregateExec>().filter(|own| is_suited(own)) else {
        return Ok(Transformed::no(node));
    };
    let totals = PartialTotals {
        key: aggregate.group_expr().expr()[0].0.clone(),
        calls: aggregate.aggr_expr().to_vec(),
        filters: aggregate.filter_expr().to_vec(),
    };
    Ok(Transformed::yes(in_place_of(aggregate, totals)))
}

fn is_suited(aggregate: &AggregateExec) -> bool {
    let is_plain_total = |call: &Arc<AggregateFunctionExpr>| {
        ["count", "sum", "min", "max"].contains(&call.fun().name())
            && !call.is_distinct()
            && call.order_bys().is_empty()
            && call.groups_accumulator_supported()
    };
    let keys = aggregate.group_expr();
    *aggregate.mode() == AggregateMode::Partial
        && *aggregate.input_order_mode() == InputOrderMode::Linear
        && aggregate.limit_options().is_none()
        && keys.is_single()
        && keys.expr().len() == 1
        && matches!(
            aggregate.schema().field(0).data_type(),
            DataType::Int32 | DataType::Int64 | DataType::Date32
        )
        && aggregate.aggr_expr().iter().all(is_plain_total)
}

#[derive(Debug)]
struct PartialTotals {
    key: Arc<dyn PhysicalExpr>,
    calls: Vec<Arc<AggregateFunctionExpr>>,
    /// Each call's `FILTER`.
    filters: Vec<Option<Arc<dyn PhysicalExpr>>>,
}

impl Operator for PartialTotals {
    fn name(&self) -> &'static str {
        "PartialTotals"
    }

    fn run(
        self: Arc<Self>,
        input: SendableRecordBatchStream,
        output: SchemaRef,
        context: &TaskContext,
    ) -> SendableRecordBatchStream {
        // It never spills, but passes its totals on when memory is short.
        let consumer = MemoryConsumer::new(self.name()).with_can_spill(true);
        let memory = consumer.register(context.memory_pool());
        let schema = output.clone();
        let totals = stream::try_unfold(Some((input, memory)), move |state| {
            let (own, schema) = (self.clone(), schema.clone());
            async move {
                let Some((mut input, memory)) = state else { return Ok(None) };
                let (totals, has_more) = own.add_up(&mut input, schema, &memory).await?;
                Ok::<_, Error>(Some((totals, has_more.then_some((input, memory)))))
            }
        });
        let totals = totals.try_filter(|totals| std::future::ready(totals.num_rows() > 0));
        Box::pin(BatchSplitStream::new(
            Box::pin(RecordBatchStreamAdapter::new(output, totals)),
            context.session_config().batch_size(),
            SplitMetrics::new(&ExecutionPlanMetricsSet::new(), 0),
        ))
    }
}

impl PartialTotals {
    /// The totals of as many batches as there is room for, and whether the input may have more.
    async fn add_up(
        &self,
        input: &mut SendableRecordBatchStream,
        schema: SchemaRef,
        memory: &MemoryReservation,
    ) -> Result<(RecordBatch, bool)> {
        let totals = self.calls.iter().map(|call| call.create_groups_accumulator());
        let mut totals = totals.collect::<Result<Vec<_>>>()?;
        let mut slots = Slots::default();
        let mut has_more = false;
        while !has_more && let Some(rows) = input.try_next().await? {
            self.add(&rows, &mut slots, &mut totals)?;
            let bytes = slots.bytes() + totals.iter().map(|total| total.size()).sum::<usize>();
            has_more = slots.is_full() || memory.try_resize(bytes).is_err();
        }
        if slots.groups() == 0 {
            return Ok((RecordBatch::new_empty(schema), has_more));
        }
        let mut columns = vec![cast(&slots.into_keys(), schema.field(0).data_type())?];
        for total in &mut totals {
            columns.extend(total.state(EmitTo::All)?);
        }
        Ok((RecordBatch::try_new(schema, columns)?, has_more))
    }

    fn add(
        &self,
        rows: &RecordBatch,
        slots: &mut Slots,
        totals: &mut [Box<dyn GroupsAccumulator>],
    ) -> Result<()> {
        let column = |expr: &Arc<dyn PhysicalExpr>| -> Result<ArrayRef> {
            expr.evaluate(rows)?.into_array(rows.num_rows())
        };
        let keys = cast(&column(&self.key)?, &DataType::Int64)?;
        let groups = slots.groups_of(keys.as_primitive());
        for ((total, call), filter) in totals.iter_mut().zip(&self.calls).zip(&self.filters) {
            let values = call.expressions().iter().map(column).collect::<Result<Vec<_>>>()?;
            let filter = filter.as_ref().map(column).transpose()?;
            let filter = filter.as_ref().map(|filter| as_boolean_array(filter)).transpose()?;
            total.update_batch(&values, &groups, filter, slots.groups())?;
        }
        Ok(())
    }
}
