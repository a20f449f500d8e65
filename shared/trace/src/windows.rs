//! Window functions: a value needs a run of its partition's rows, and no others. A rank needs those
//! before it, a running sum its frame, `lag` the rows back to the one that it reads.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_window::rank::rank_udwf;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    Expr, LogicalPlan, SortExpr, Window, WindowFrame, WindowFrameUnits, WindowFunctionDefinition,
    cast, lit, when,
};

use crate::tagged::{Extent, Needs, Tag, Tagged, Tags};
use crate::tracer::{Traced, Tracer, inexact};
use ticklake_sql::pack::pack;
use ticklake_sql::plans::{all_columns, filter, named, project};

#[derive(Clone)]
struct Over<'a> {
    partition: &'a [Expr],
    order: &'a [SortExpr],
    frame: WindowFrame,
}

impl<'a> Over<'a> {
    /// From the partition's start to the row's last peer.
    fn new(partition: &'a [Expr], order: &'a [SortExpr]) -> Self {
        Self { partition, order, frame: WindowFrame::new((!order.is_empty()).then_some(false)) }
    }
}

/// The positions that a value needs, and when it depends on the order of peers.
struct FrameBounds {
    first: Expr,
    last: Expr,
    tied: Option<Expr>,
}

impl Tracer<'_> {
    pub(crate) fn window(&mut self, window: &Window) -> Traced {
        let mut rows = self.trace(&window.input)?;
        let mut columns = Vec::new();
        for expr in &window.window_expr {
            let Expr::WindowFunction(call) = expr.clone().unalias_nested().data else {
                return inexact("it has a window of a kind that is not traced");
            };
            let needs = self.needs(&mut rows, [expr])?;
            self.settle_ties(&rows, &needs)?;
            columns.push(self.frame(&mut rows, &call, needs)?);
        }
        rows.columns.extend(columns);
        let plan = Window::try_new(window.window_expr.clone(), Arc::new(rows.plan))?;
        Ok(Tagged { plan: LogicalPlan::Window(plan), schema: window.schema.clone(), ..rows })
    }

    /// Stops the trace if rows that sort alike lie on both sides of a `LIMIT`.
    pub(crate) fn guard_cut(
        &mut self,
        rows: &LogicalPlan,
        order: &[SortExpr],
        fetch: usize,
    ) -> Traced<()> {
        let mut rows = rows.clone();
        let fetch = lit(i64::try_from(fetch).unwrap_or(i64::MAX));
        let (first, last) = self.peers(&mut rows, &Over::new(&[], order))?;
        let split = filter(&rows, first.lt_eq(fetch.clone()).and(last.gt(fetch)))?;
        let reason = "its LIMIT chose among rows that no ORDER BY tells apart; order by a key too";
        self.guards.push((split, reason.into()));
        Ok(())
    }

    pub(crate) fn helper(&mut self) -> String {
        self.helpers += 1;
        format!("helper {}", self.helpers)
    }

    fn frame(&mut self, rows: &mut Tagged, call: &WindowFunction, needs: Needs) -> Traced<Needs> {
        let over = Over::new(&call.params.partition_by, &call.params.order_by);
        let position = self.add(&mut rows.plan, row_number_udwf(), Vec::new(), &over)?;
        let FrameBounds { first, last, tied } =
            self.reach(&mut rows.plan, call, &over, &position)?;
        let key = pack(over.partition.to_vec());
        let tag = Tag::Rows {
            members: Box::new(rows.plan.clone()),
            key: key.clone(),
            extent: Extent::Between(Box::new(position)),
            follow: &rows.row | &needs.tags,
        };
        let tags = Tags::from([self.attach(rows, tag, pack(vec![key, first, last]))?]);
        let mut ties = Tags::new();
        if let Some(tied) = tied {
            let value = when(tied, pack(Vec::new())).end()?;
            ties.insert(self.attach(rows, Tag::Tie(call.fun.name().to_owned()), value)?);
        }
        Ok(Needs { tags, ties, unstable: needs.unstable })
    }

    fn reach(
        &mut self,
        rows: &mut LogicalPlan,
        call: &WindowFunction,
        over: &Over,
        position: &Expr,
    ) -> Traced<FrameBounds> {
        let (first_peer, last_peer) = self.peers(rows, over)?;
        let has_peers = first_peer.clone().not_eq(last_peer);
        let flag = vec![cast(has_peers.clone(), DataType::Int64)];
        let any_peers = self.add(rows, max_udaf(), flag, &Over::new(over.partition, &[]))?;
        let any_peers = any_peers.gt(lit(0_i64));
        let start = lit(1_i64);
        let end = lit(i64::MAX);
        let name = call.fun.name();
        let (first, last, tied) = match name {
            "rank" | "dense_rank" => (start, first_peer - lit(1_i64), None),
            "row_number" => (start, first_peer - lit(1_i64), Some(has_peers)),
            "percent_rank" | "cume_dist" => (start, end, None),
            "ntile" => (start, end, Some(has_peers)),
            "lag" | "lead" => {
                let offset = offset(&call.params)?;
                let offset = if name == "lag" { offset.saturating_neg() } else { offset };
                let at = |offset: i64| position.clone() + lit(offset);
                (at(offset.min(0)), at(offset.max(0)), Some(any_peers))
            }
            _ => {
                let frame = call.params.window_frame.clone();
                let whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
                let by_rows = frame.units == WindowFrameUnits::Rows && !whole;
                let picks = name.ends_with("_value") || name.ends_with("_agg");
                let framed = Over { frame, ..over.clone() };
                (
                    self.add(rows, min_udaf(), vec![position.clone()], &framed)?,
                    self.add(rows, max_udaf(), vec![position.clone()], &framed)?,
                    (by_rows || picks).then_some(any_peers),
                )
            }
        };
        Ok(FrameBounds { first, last, tied })
    }

    /// The positions of the first and the last row that sort as each row does.
    fn peers(&mut self, rows: &mut LogicalPlan, over: &Over) -> Traced<(Expr, Expr)> {
        let first = self.add(rows, rank_udwf(), Vec::new(), over)?;
        Ok((first, self.add(rows, count_udaf(), vec![lit(1_i64)], over)?))
    }

    /// Adds a window function of ours to `rows`, and returns its value as a long.
    fn add(
        &mut self,
        rows: &mut LogicalPlan,
        function: impl Into<WindowFunctionDefinition>,
        arguments: Vec<Expr>,
        over: &Over,
    ) -> Traced<Expr> {
        let mut call = WindowFunction::new(function, arguments);
        let name = self.helper();
        call.params.partition_by = over.partition.to_vec();
        call.params.order_by = over.order.to_vec();
        call.params.window_frame = over.frame.clone();
        let raw = self.helper();
        let mut columns = all_columns(rows);
        let window = Window::try_new(vec![Expr::from(call).alias(&raw)], Arc::new(rows.clone()))?;
        let window = LogicalPlan::Window(window);
        // The optimizer takes adjacent windows to be independent, so a projection stands between.
        columns.push(cast(named(&window, &raw)?, DataType::Int64).alias(&name));
        *rows = project(&window, columns)?;
        Ok(named(rows, &name)?)
    }
}

fn offset(params: &WindowFunctionParams) -> Traced<i64> {
    use datafusion::common::ScalarValue::Int64;
    use datafusion::logical_expr::expr::NullTreatment::IgnoreNulls;
    match params.args.get(1) {
        _ if params.null_treatment == Some(IgnoreNulls) => {
            inexact("it uses lag() or lead() with IGNORE NULLS")
        }
        None => Ok(1),
        Some(Expr::Literal(Int64(Some(offset)), _)) => Ok(*offset),
        Some(_) => inexact("it uses lag() or lead() with an offset that is not a number"),
    }
}
