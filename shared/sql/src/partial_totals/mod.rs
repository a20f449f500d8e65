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

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputOrderMode, PlanProperties,
};
use futures::{TryStreamExt, stream};

use self::slots::Slots;
use crate::{Error, Result};

/// For a plan that DataFusion has finished optimising.
pub(crate) fn by_slots(
    node: Arc<dyn ExecutionPlan>,
) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let Some(aggregate) = node.downcast_ref::<AggregateExec>().filter(|own| is_suited(own)) else {
        return Ok(Transformed::no(node));
    };
    Ok(Transformed::yes(Arc::new(PartialTotalsExec {
        input: aggregate.input().clone(),
        key: aggregate.group_expr().expr()[0].0.clone(),
        calls: aggregate.aggr_expr().to_vec(),
        filters: aggregate.filter_expr().to_vec(),
        properties: aggregate.properties().clone(),
    })))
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

#[derive(Clone, Debug)]
struct PartialTotalsExec {
    input: Arc<dyn ExecutionPlan>,
    key: Arc<dyn PhysicalExpr>,
    calls: Vec<Arc<AggregateFunctionExpr>>,
    /// Each call's `FILTER`.
    filters: Vec<Option<Arc<dyn PhysicalExpr>>>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for PartialTotalsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for PartialTotalsExec {
    fn name(&self) -> &str {
        "PartialTotalsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Self::clone(&self) }))
    }

    fn execute(&self, core: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batch_rows = context.session_config().batch_size();
        // It never spills, but passes its totals on when memory is short.
        let consumer = MemoryConsumer::new(format!("{}[{core}]", self.name())).with_can_spill(true);
        let memory = consumer.register(context.memory_pool());
        let input = self.input.execute(core, context)?;
        let totals = stream::try_unfold(Some((self.clone(), input, memory)), |state| async {
            let Some((plan, mut input, memory)) = state else { return Ok(None) };
            let (totals, has_more) = plan.add_up(&mut input, &memory).await?;
            Ok::<_, Error>(Some((totals, has_more.then_some((plan, input, memory)))))
        });
        let batches = totals.map_ok(move |totals| stream::iter(in_batches(totals, batch_rows)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten())))
    }
}

impl PartialTotalsExec {
    /// The totals of as many batches as there is room for, and whether the input may have more.
    async fn add_up(
        &self,
        input: &mut SendableRecordBatchStream,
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
        let schema = self.schema();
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

fn in_batches(all: RecordBatch, batch_rows: usize) -> impl Iterator<Item = Result<RecordBatch>> {
    let starts = (0..all.num_rows()).step_by(batch_rows);
    starts.map(move |start| Ok(all.slice(start, batch_rows.min(all.num_rows() - start))))
}
