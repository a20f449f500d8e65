//! Cuts an optimised plan into parts, from the scans upward.
//!
//! A part takes in one operator after another for as long as its way can keep them up to date. At the
//! first that it cannot, it is stored, and that operator begins a part which scans it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchemaRef, TableReference};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, FetchType, Limit, LogicalPlan, LogicalPlanBuilder, SkipType,
    Subquery, Window, lit,
};
use ticklake_context::fingerprint;
use ticklake_sql::plans::{all_columns, project, renamed, with_inputs};
use ticklake_sql::{Files, Result};

use crate::lookup::origins;
use crate::part::Key;
use crate::{Part, Way, is_plain, totals};

const NOT_STORABLE: &str = "it would have to store an interval or a nested value";
const LIMIT: &str = "it has LIMIT";

/// Several plans may share one, and then share their equal parts.
#[derive(Default)]
pub struct Cutter {
    /// The parts that only other parts read, each after those that it reads, and under the name by
    /// which they scan it.
    pub hidden: Vec<(String, Part)>,
}

impl Cutter {
    /// Returns the part that gives the plan's rows, in any order.
    pub fn cut(&mut self, plan: &LogicalPlan) -> Result<Part> {
        self.part_of(&unordered(plan)?)
    }

    /// The part that `node` is the top of so far.
    fn part_of(&mut self, node: &LogicalPlan) -> Result<Part> {
        if let LogicalPlan::RecursiveQuery(_) = node {
            return Ok(Part { plan: node.clone(), way: Way::Whole("it is recursive") });
        }
        let mut obstacle = None;
        let node = node.clone().map_subqueries(|subquery| {
            let LogicalPlan::Subquery(own) = subquery else { return Ok(Transformed::no(subquery)) };
            let part = self.part_of(&own.subquery)?;
            let part = self.stored(part)?;
            if let Way::Whole(reason) = part.way {
                obstacle = Some(reason);
            }
            let subquery = Arc::new(part.plan);
            Ok(Transformed::yes(LogicalPlan::Subquery(Subquery { subquery, ..own })))
        })?;
        let part = self.operator(&node.data)?;
        Ok(match obstacle {
            Some(reason) => Part { way: Way::Whole(reason), ..part },
            None => part,
        })
    }

    fn operator(&mut self, node: &LogicalPlan) -> Result<Part> {
        let below = node.inputs().into_iter().map(|input| self.part_of(input));
        let mut below = below.collect::<Result<Vec<_>>>()?;
        if below.len() != 1 {
            return match node {
                LogicalPlan::TableScan(scan) if scan.fetch.is_some() => {
                    Ok(Part { plan: node.clone(), way: Way::Whole(LIMIT) })
                }
                _ => self.begin(node, below, Way::Rows),
            };
        }
        let below = below.remove(0);
        if let Some(way) = extended(node, &below.way)? {
            return Ok(Part { plan: with_inputs(node, [below.plan])?, way });
        }
        match node {
            _ if is_row_by_row(node) => self.begin(node, vec![below], Way::Rows),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate, below),
            LogicalPlan::Window(_) => {
                self.by_keys(node, below, "it has a window without PARTITION BY")
            }
            LogicalPlan::Limit(limit) if cuts_nothing(limit)? => Ok(below),
            LogicalPlan::Limit(_) => self.whole(node, below, LIMIT),
            LogicalPlan::Sort(sort) if sort.fetch.is_some() => self.whole(node, below, LIMIT),
            _ => self.whole(node, below, "it has ORDER BY in a subquery"),
        }
    }

    /// A part that starts at `node`.
    fn begin(&mut self, node: &LogicalPlan, below: Vec<Part>, mut way: Way) -> Result<Part> {
        let mut inputs = Vec::new();
        for part in below {
            let part = if matches!(part.way, Way::Rows) { part } else { self.stored(part)? };
            if let Way::Whole(reason) = part.way {
                way = Way::Whole(reason);
            }
            inputs.push(part.plan);
        }
        Ok(Part { plan: with_inputs(node, inputs)?, way })
    }

    fn aggregate(&mut self, aggregate: &Aggregate, below: Part) -> Result<Part> {
        let node = LogicalPlan::Aggregate(aggregate.clone());
        if let [Expr::GroupingSet(_)] = aggregate.group_expr[..] {
            return self.whole(&node, below, "it has grouping sets");
        }
        if !totals::can_be_added_to(aggregate)? || !is_storable(&aggregate.schema) {
            let reason =
                "it has an aggregate other than a count or an exact sum, and no key to group by";
            return self.by_keys(&node, below, reason);
        }
        let part = self.begin(&node, vec![below], Way::Totals)?;
        let (LogicalPlan::Aggregate(on_input), Way::Totals) = (&part.plan, &part.way) else {
            return Ok(part);
        };
        let with_counts = Part { plan: totals::with_counts(on_input)?, way: Way::Totals };
        self.scan(with_counts, &aggregate.schema)
    }

    fn by_keys(
        &mut self,
        node: &LogicalPlan,
        below: Part,
        otherwise: &'static str,
    ) -> Result<Part> {
        let keys = keys_of(node)?;
        if keys.is_empty() {
            return self.whole(node, below, otherwise);
        }
        self.begin(node, vec![below], Way::Keys { keys, depth: 1 })
    }

    /// Rows that took a join to make are stored, so that only `node` runs whole.
    fn whole(&mut self, node: &LogicalPlan, mut below: Part, reason: &'static str) -> Result<Part> {
        if below.plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_))))? {
            below = self.stored(below)?;
        }
        self.begin(node, vec![below], Way::Whole(reason))
    }

    /// A scan of `part`, unless its rows cannot be stored: then whatever reads it runs whole.
    fn stored(&mut self, part: Part) -> Result<Part> {
        let columns = part.plan.schema().clone();
        if is_storable(&columns) {
            return self.scan(part, &columns);
        }
        let reason = if let Way::Whole(reason) = part.way { reason } else { NOT_STORABLE };
        Ok(Part { way: Way::Whole(reason), ..part })
    }

    /// Makes `part` a hidden one, and reads the first of its columns as `columns`.
    fn scan(&mut self, mut part: Part, columns: &DFSchemaRef) -> Result<Part> {
        if part.plan.schema().fields().is_empty() {
            // Parquet has no rows without a column.
            part.plan = project(&part.plan, vec![lit(true)])?;
            if let Way::Keys { depth, .. } = &mut part.way {
                *depth += 1;
            }
        }
        let files = Files::new(part.hidden_schema(), &Default::default(), &[]);
        let name = TableReference::bare(self.name_of(part)?);
        let scan = LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(files)), None)?;
        let scan = scan.build()?;
        Ok(Part { plan: project(&scan, renamed(all_columns(&scan), columns))?, way: Way::Rows })
    }

    fn name_of(&mut self, part: Part) -> Result<String> {
        // Scans are compared by name, which does not tell two calls of a table function apart.
        let mut reads_only_files = true;
        part.plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                reads_only_files &= source_as_provider(&scan.source)?.is::<Files>();
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let equal = self.hidden.iter().find(|(_, known)| known.plan == part.plan);
        if let Some((name, _)) = equal.filter(|_| reads_only_files) {
            return Ok(name.clone());
        }
        let name = fingerprint(&(self.hidden.len(), part.shape()));
        self.hidden.push((name.clone(), part));
        Ok(name)
    }
}

pub(crate) fn is_row_by_row(node: &LogicalPlan) -> bool {
    use LogicalPlan as P;
    matches!(node, P::Projection(_) | P::Filter(_) | P::SubqueryAlias(_) | P::Unnest(_))
}

/// The way of a part that takes in `node` too, if it can.
fn extended(node: &LogicalPlan, way: &Way) -> Result<Option<Way>> {
    let Way::Keys { keys, depth } = way else {
        let can_take_it = matches!(way, Way::Whole(_)) || is_row_by_row(node);
        return Ok(can_take_it.then(|| way.clone()));
    };
    let own_keys = keys_of(node)?;
    let origins = origins(node, 0);
    let mut carried = Vec::new();
    for key in keys {
        let of_output = if is_row_by_row(node) {
            above(&key.of_output, &origins, node.schema())?
        } else {
            let own = own_keys.iter().find(|own| own.of_input == key.of_output);
            own.map(|own| own.of_output.clone())
        };
        let Some(of_output) = of_output else { return Ok(None) };
        carried.push(Key { of_output, of_input: key.of_input.clone() });
    }
    Ok(Some(Way::Keys { keys: carried, depth: depth + 1 }))
}

/// `expr` in terms of the `columns` of an operator, if that passes on all that `expr` reads.
fn above(expr: &Expr, origins: &[Option<Expr>], columns: &DFSchemaRef) -> Result<Option<Expr>> {
    let mut is_passed_on = true;
    let moved = expr.clone().transform_up(|part| {
        if !matches!(part, Expr::Column(_)) {
            return Ok(Transformed::no(part));
        }
        let at = origins.iter().position(|origin| origin.as_ref() == Some(&part));
        is_passed_on &= at.is_some();
        Ok(Transformed::yes(at.map_or(part, |at| Column::from(columns.qualified_field(at)).into())))
    })?;
    Ok(is_passed_on.then_some(moved.data))
}

/// Values in which the rows of a group or a partition agree. Some of them will do, since running
/// again for more rows than have changed does no harm.
fn keys_of(node: &LogicalPlan) -> Result<Vec<Key>> {
    let (input, keys): (_, Vec<_>) = match node {
        LogicalPlan::Aggregate(own) if !matches!(own.group_expr[..], [Expr::GroupingSet(_)]) => {
            (&own.input, all_columns(node).into_iter().zip(own.group_expr.clone()).collect())
        }
        LogicalPlan::Window(own) => {
            (&own.input, shared_partition(own).into_iter().map(|key| (key.clone(), key)).collect())
        }
        _ => return Ok(Vec::new()),
    };
    let mut plain = Vec::new();
    for (of_output, of_input) in keys {
        if of_input.any_column_refs() && is_plain(&of_input.get_type(input.schema())?) {
            plain.push(Key { of_output: of_output.unalias(), of_input: of_input.unalias() });
        }
    }
    Ok(plain)
}

fn shared_partition(window: &Window) -> Vec<Expr> {
    let partitions =
        window.window_expr.iter().map(|expr| match expr.clone().unalias_nested().data {
            Expr::WindowFunction(call) => call.params.partition_by,
            _ => Vec::new(),
        });
    let shared = |all: Vec<Expr>, next: Vec<Expr>| {
        all.into_iter().filter(|key| next.contains(key)).collect()
    };
    partitions.reduce(shared).unwrap_or_default()
}

/// As the one does that a correction puts above every grand total.
fn cuts_nothing(limit: &Limit) -> Result<bool> {
    Ok(match (limit.get_skip_type()?, limit.get_fetch_type()?) {
        (SkipType::Literal(0), FetchType::Literal(Some(fetch))) => {
            limit.input.max_rows().is_some_and(|rows| rows <= fetch)
        }
        _ => false,
    })
}

/// `plan` without its last `ORDER BY`, which a table does not keep.
fn unordered(plan: &LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => unordered(&sort.input),
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            with_inputs(plan, [unordered(plan.inputs()[0])?])
        }
        _ => Ok(plan.clone()),
    }
}

/// Whether Parquet gives back such columns as they were.
fn is_storable(columns: &DFSchemaRef) -> bool {
    let is_flat = |kind: &DataType| {
        is_plain(kind) || kind.is_numeric() || matches!(kind, DataType::Time64(_))
    };
    columns.fields().iter().all(|field| match field.data_type() {
        DataType::List(item) => is_flat(item.data_type()),
        kind => is_flat(kind),
    })
}
