//! Clauses that DataFusion would ignore, or reject only when a tick comes.
//!
//! ```text
//! before  sum(x) OVER (w ORDER BY id) ... WINDOW w AS (PARTITION BY g) FETCH FIRST 3 ROWS ONLY
//! after   sum(x) OVER (PARTITION BY g ORDER BY id) ... LIMIT 3
//! ```
//!
//! `TABLESAMPLE` and `WITH ORDINALITY` are refused here, which needs no table's columns.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, Expr, LimitClause, NamedWindowDefinition, NamedWindowExpr, Query, Select, Spanned,
    TableFactor, VisitMut, VisitorMut, WindowSpec, WindowType,
};
use ticklake_pg::fault::Origin;
use ticklake_pg::syntax::{flow, visited};

use super::Source;
use crate::{Error, Result};

pub(super) fn rewrite(query: &mut Query, source: &Source) -> Result<()> {
    visited(query.visit(&mut Clauses { origin: source.origin, windows: Vec::new() }))
}

struct Clauses<'a> {
    origin: &'a Origin,
    /// The `WINDOW` clause of each query that is being visited.
    windows: Vec<Vec<NamedWindowDefinition>>,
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
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<Error> {
        self.windows.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.check_table(table))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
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
