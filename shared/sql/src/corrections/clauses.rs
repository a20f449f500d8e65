//! Clauses that DataFusion would ignore, or reject only when a tick comes.
//!
//! ```text
//! before  sum(x) OVER (w ORDER BY id) ... WINDOW w AS (PARTITION BY g) FETCH FIRST 3 ROWS ONLY
//! after   sum(x) OVER (PARTITION BY g ORDER BY id) ... LIMIT 3
//! ```
//!
//! `TABLESAMPLE`, `WITH ORDINALITY` and the like are refused here, which needs no table's columns.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr,
    JoinOperator, LimitClause, NamedWindowDefinition, NamedWindowExpr, Query, Select, Spanned,
    TableFactor, TableWithJoins, VisitMut, VisitorMut, WindowSpec, WindowType,
};
use ticklake_pg::fault::Origin;
use ticklake_pg::syntax::{flow, visited};

use super::Source;
use crate::{Error, Result};

pub(super) fn rewrite(query: &mut Query, source: &Source) -> Result<()> {
    let mut clauses =
        Clauses { origin: source.origin, windows: Vec::new(), outer_joins: Vec::new() };
    visited(query.visit(&mut clauses))
}

struct Clauses<'a> {
    origin: &'a Origin,
    /// The `WINDOW` clause of each query that is being visited.
    windows: Vec<Vec<NamedWindowDefinition>>,
    /// Whether each `SELECT` that is being visited has an outer join.
    outer_joins: Vec<bool>,
}

impl Clauses<'_> {
    fn refuse(&self, part: &impl Spanned, reason: &str) -> Result<()> {
        Err(self.origin.site(part.span().start.line, None).fault(reason))
    }

    fn fetch_as_limit(&self, query: &mut Query) -> Result<()> {
        let Some(fetch) = query.fetch.take() else { return Ok(()) };
        if fetch.with_ties || fetch.percent {
            return self.refuse(
                &fetch,
                "FETCH cannot have WITH TIES or PERCENT; filter on rank() in a subquery",
            );
        }
        let offset = match query.limit_clause.take() {
            Some(LimitClause::LimitOffset { offset, .. }) => offset,
            _ => None,
        };
        let one = Expr::value(ast::Value::Number("1".into(), false));
        let limit = Some(fetch.quantity.unwrap_or(one));
        query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
        Ok(())
    }

    fn check_table(&self, table: &TableFactor) -> Result<()> {
        match table {
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                self.refuse(table, "TABLESAMPLE is not supported; filter on a hash of the key, such as md5(id::text) < '1'")
            }
            TableFactor::Table { with_ordinality: true, .. }
            | TableFactor::Function { with_ordinality: true, .. }
            | TableFactor::UNNEST { with_ordinality: true, .. } => {
                self.refuse(table, "WITH ORDINALITY is not supported; join generate_series(1, cardinality(list)) and read list[n]")
            }
            _ => Ok(()),
        }
    }

    fn check_expression(&self, expr: &Expr) -> Result<()> {
        let reason = match expr {
            Expr::Like { any: true, .. } | Expr::ILike { any: true, .. } => {
                "LIKE ANY is not supported; join the patterns with OR"
            }
            Expr::BinaryOp { op: BinaryOperator::PGOverlap, .. } => {
                "&& is not supported; write EXISTS (SELECT 1 FROM unnest(a) AS t (x) WHERE x = ANY (b))"
            }
            Expr::Function(call) => match &call.args {
                FunctionArguments::Subquery(_) => {
                    "ARRAY (SELECT ...) is not supported; write (SELECT array_agg(x ORDER BY ...) FROM ...)"
                }
                // DataFusion would count the rows that an outer join has filled with nulls.
                FunctionArguments::List(list)
                    if list.args.iter().any(is_whole_row)
                        && self.outer_joins.last() == Some(&true) =>
                {
                    "beside an outer join, a table's whole row cannot be counted; count one of its columns that is never null"
                }
                _ => return Ok(()),
            },
            Expr::Rollup(sets) | Expr::Cube(sets) if has_repeats(sets) => {
                "ROLLUP and CUBE cannot name a column twice; list the sets with GROUPING SETS"
            }
            _ => return Ok(()),
        };
        self.refuse(expr, reason)
    }

    /// A window with all that it takes from the windows that it names.
    fn spelled_out(&self, mut window: WindowSpec) -> Result<WindowSpec> {
        let mut earlier = self.windows.last().map_or(&[][..], Vec::as_slice);
        while let Some(name) = window.window_name.take() {
            let Some(at) = earlier.iter().position(|known| known.0.value == name.value) else {
                let site = self.origin.site(name.span.start.line, None);
                return Err(
                    site.fault(format!("there is no window {name}; define it in a WINDOW clause"))
                );
            };
            let base = match &earlier[at].1 {
                NamedWindowExpr::WindowSpec(base) => base.clone(),
                NamedWindowExpr::NamedWindow(other) => named(other),
            };
            window = WindowSpec {
                window_name: base.window_name,
                partition_by: [base.partition_by, window.partition_by].concat(),
                order_by: [base.order_by, window.order_by].concat(),
                window_frame: window.window_frame.or(base.window_frame),
            };
            earlier = &earlier[..at];
        }
        Ok(window)
    }
}

fn has_repeats(sets: &[Vec<Expr>]) -> bool {
    let mut seen = HashSet::new();
    !sets.iter().flatten().all(|column| seen.insert(column))
}

fn has_outer_join(from: &TableWithJoins) -> bool {
    use JoinOperator::{CrossJoin, Inner, Join};
    let is_outer =
        |join: &ast::Join| !matches!(join.join_operator, Join(_) | Inner(_) | CrossJoin(_));
    let mut tables = from.joins.iter().map(|join| &join.relation).chain([&from.relation]);
    from.joins.iter().any(is_outer)
        || tables.any(|table| {
            matches!(table, TableFactor::NestedJoin { table_with_joins, .. } if has_outer_join(table_with_joins))
        })
}

fn is_whole_row(argument: &FunctionArg) -> bool {
    matches!(argument, FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_)))
}

/// `GROUP BY ()` is the one grouping set that has no columns.
fn spell_out_empty_group(select: &mut Select) {
    let GroupByExpr::Expressions(keys, _) = &mut select.group_by else { return };
    for key in keys {
        if matches!(key, Expr::Tuple(members) if members.is_empty()) {
            *key = Expr::GroupingSets(vec![Vec::new()]);
        }
    }
}

fn named(name: &ast::Ident) -> WindowSpec {
    let window_name = Some(name.clone());
    WindowSpec { window_name, partition_by: Vec::new(), order_by: Vec::new(), window_frame: None }
}

impl VisitorMut for Clauses<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        // Its ORDER BY is outside its SELECT, and may use those windows too.
        self.windows.push(query.body.as_select().map_or(Vec::new(), |s| s.named_window.clone()));
        flow(self.fetch_as_limit(query))
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.windows.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.windows.push(std::mem::take(&mut select.named_window));
        self.outer_joins.push(select.from.iter().any(has_outer_join));
        spell_out_empty_group(select);
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<Error> {
        self.windows.pop();
        self.outer_joins.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.check_table(table))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(self.check_expression(expr))?;
        let Expr::Function(ast::Function { over: Some(over), .. }) = expr else {
            return ControlFlow::Continue(());
        };
        let window = match &*over {
            WindowType::WindowSpec(window) => window.clone(),
            WindowType::NamedWindow(name) => named(name),
        };
        flow(self.spelled_out(window).map(|window| *over = WindowType::WindowSpec(window)))
    }
}
