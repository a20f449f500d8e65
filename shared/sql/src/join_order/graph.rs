//! Inner joins that stand on each other, as a set of tables and the conditions between them.
//!
//! They are put together again greedily: the two sets of tables whose join has the fewest rows, and so on.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{DFSchema, NullEquality};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, JoinConstraint, JoinType, LogicalPlan};

use super::estimate;
use crate::Result;
use crate::corrections::may_fail;
use crate::plans::{all_columns, project};

/// A bit for each of a graph's tables.
type Tables = u32;

#[derive(Default)]
pub(super) struct JoinGraph {
    pub tables: Vec<LogicalPlan>,
    keys: Vec<(Expr, Expr)>,
    filters: Vec<Expr>,
}

/// Two expressions that must be equal.
struct Edge {
    sides: [Expr; 2],
    reads: [Tables; 2],
    /// How many values the key has.
    values: f64,
    /// The rows of the smaller of its two tables.
    table_rows: f64,
}

/// Some of the tables, joined.
struct Joined {
    plan: LogicalPlan,
    tables: Tables,
    rows: f64,
}

impl JoinGraph {
    /// `None` where there is no choice, or the written order has to stay: one join may keep from the
    /// next the rows on which its condition would fail.
    pub fn of(top: &LogicalPlan) -> Option<Self> {
        let mut graph = Self::default();
        if matches!(top, LogicalPlan::Join(_)) {
            graph.gather(top);
        }
        if !(3..=Tables::BITS as usize).contains(&graph.tables.len()) {
            return None;
        }
        let mut schemas = graph.tables.iter().map(LogicalPlan::schema);
        let names_differ = schemas.try_fold(DFSchema::empty(), |all, next| all.join(next)).is_ok();
        let can_fail =
            graph.keys.iter().flat_map(|(a, b)| [a, b]).chain(&graph.filters).any(may_fail);
        (names_differ && !can_fail).then_some(graph)
    }

    fn gather(&mut self, plan: &LogicalPlan) {
        let Some(join) = inner_join(plan) else { return self.tables.push(plan.clone()) };
        self.gather(&join.left);
        self.gather(&join.right);
        self.keys.extend(join.on.iter().cloned());
        self.filters.extend(join.filter.iter().flat_map(split_conjunction).cloned());
    }

    /// The tables joined anew, with the columns of `top`.
    pub fn joined(self, top: &LogicalPlan) -> Result<LogicalPlan> {
        let mut edges = self.edges();
        let mut filters: Vec<_> =
            self.filters.iter().map(|filter| (filter.clone(), self.read_by(filter))).collect();
        let alone = |(at, plan): (usize, LogicalPlan)| Joined {
            rows: estimate::rows(&plan),
            tables: 1 << at,
            plan,
        };
        let mut sets: Vec<_> = self.tables.into_iter().enumerate().map(alone).collect();
        while let Some((first, second, rows)) = best_pair(&sets, &edges) {
            let (right, left) = (sets.remove(second), sets.remove(first));
            let tables = left.tables | right.tables;
            let mut keys = Vec::new();
            for edge in edges.extract_if(.., |edge| (edge.reads[0] | edge.reads[1]) & !tables == 0)
            {
                let [a, b] = edge.sides.clone();
                if edge.leads(left.tables, right.tables) {
                    keys.push((a, b));
                } else if edge.leads(right.tables, left.tables) {
                    keys.push((b, a));
                } else {
                    filters.push((a.eq(b), tables));
                }
            }
            let due = filters.extract_if(.., |(_, reads)| *reads & !tables == 0);
            let filter = conjunction(due.map(|(filter, _)| filter));
            let rows = (rows * filter.as_ref().map_or(1.0, estimate::share)).max(1.0);
            let plan = join(left.plan, right.plan, keys, filter)?;

            let later = edges.iter().flat_map(|edge| &edge.sides);
            let later = later.chain(filters.iter().map(|(filter, _)| filter));
            let mut needed: HashSet<_> = later.flat_map(Expr::column_refs).cloned().collect();
            needed.extend(top.schema().columns());
            let kept = plan.schema().columns().into_iter().filter(|column| needed.contains(column));
            let plan = project(&plan, kept.map(Expr::Column).collect())?;
            sets.push(Joined { plan, tables, rows });
        }
        project(&sets[0].plan, all_columns(top))
    }

    fn read_by(&self, expr: &Expr) -> Tables {
        let columns = expr.column_refs();
        let is_read = |table: &LogicalPlan| {
            columns.iter().any(|column| table.schema().is_column_from_schema(column))
        };
        let read = self.tables.iter().enumerate().filter(|(_, table)| is_read(table));
        read.map(|(at, _)| 1 << at).sum()
    }

    fn edges(&self) -> Vec<Edge> {
        let values = |key: &Expr| {
            self.tables.iter().map(|table| estimate::values(table, key)).fold(1.0, f64::max)
        };
        let edge = |(a, b): &(Expr, Expr)| {
            let table_rows = values(a).min(values(b));
            let reads = [self.read_by(a), self.read_by(b)];
            Edge { sides: [a.clone(), b.clone()], reads, values: table_rows, table_rows }
        };
        let mut edges: Vec<_> = self.keys.iter().map(edge).collect();
        // Two tables may be joined by a key that a third, smaller one lists.
        for at in 0..edges.len() {
            let shares_a_side =
                |other: &&Edge| other.sides.iter().any(|side| edges[at].sides.contains(side));
            let related = edges.iter().filter(shares_a_side).map(|other| other.table_rows);
            edges[at].values = related.fold(f64::MAX, f64::min);
        }
        edges
    }
}

impl Edge {
    /// Whether its first side can be computed from the tables `from`, and its second from `to`.
    fn leads(&self, from: Tables, to: Tables) -> bool {
        let is_among = |reads: Tables, tables: Tables| reads != 0 && reads & !tables == 0;
        is_among(self.reads[0], from) && is_among(self.reads[1], to)
    }
}

/// The join that `plan` is, but for projections that only drop columns.
pub(super) fn inner_join(plan: &LogicalPlan) -> Option<&Join> {
    match plan {
        LogicalPlan::Projection(projection)
            if projection.expr.iter().all(|expr| matches!(expr, Expr::Column(_))) =>
        {
            inner_join(&projection.input)
        }
        LogicalPlan::Join(
            join @ Join {
                join_type: JoinType::Inner,
                null_equality: NullEquality::NullEqualsNothing,
                ..
            },
        ) => Some(join),
        _ => None,
    }
}

/// The positions of the two sets to join next, and the rows of their join. A pair without a key comes last.
fn best_pair(sets: &[Joined], edges: &[Edge]) -> Option<(usize, usize, f64)> {
    let mut pairs = Vec::new();
    for (second, b) in sets.iter().enumerate() {
        for (first, a) in sets[..second].iter().enumerate() {
            let links =
                |edge: &&Edge| edge.leads(a.tables, b.tables) || edge.leads(b.tables, a.tables);
            let links: Vec<_> = edges.iter().filter(links).collect();
            let combinations: f64 = links.iter().map(|edge| edge.values).product();
            let table_rows = links.iter().map(|edge| edge.table_rows).fold(1.0, f64::max);
            let rows = a.rows * b.rows / combinations.min(table_rows);
            pairs.push((links.is_empty(), rows, first, second));
        }
    }
    let best = pairs.into_iter().min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    best.map(|(_, rows, first, second)| (first, second, rows))
}

fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    keys: Vec<(Expr, Expr)>,
    filter: Option<Expr>,
) -> Result<LogicalPlan> {
    let join = Join::try_new(
        Arc::new(left),
        Arc::new(right),
        keys,
        filter,
        JoinType::Inner,
        JoinConstraint::On,
        NullEquality::NullEqualsNothing,
        false,
    );
    join.map(LogicalPlan::Join)
}
