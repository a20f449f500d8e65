//! Which columns a name or a `*` stands for.
//!
//! ```text
//! before  SELECT * FROM silver.a FULL JOIN silver.b USING (id)
//! after   SELECT coalesce(a.id, b.id) AS id, a.x, b.y FROM silver.a FULL JOIN silver.b ON a.id = b.id
//! ```
//!
//! DataFusion would give the left side's key alone, and the `_metadata_` columns, by which equal
//! rows differ. It also reads `ORDER BY x + 1` as the result's `x`, where PostgreSQL reads the table's.

use std::ops::ControlFlow;

use datafusion::common::plan_err;
use datafusion::sql::sqlparser::ast::{
    self, Distinct, Expr, JoinConstraint, ObjectName, OrderByKind, Query, Select, SelectItem,
    SetExpr, TableAlias, TableFactor, TableWithJoins, VisitMut, VisitorMut,
};
use ticklake_pg::syntax::{self, flow, quoted, visited};

use super::Source;
use super::scope::{Scope, Table, constraint};
use super::select_list::{Outputs, Use, expand_wildcards, item_name, make_way_for, name_item};
use crate::{Error, Result};

const AUDIT_PREFIX: &str = "_metadata_";
const COMMON_AGGREGATES: [&str; 5] = ["sum", "count", "avg", "min", "max"];

pub(super) fn resolve(query: &mut Query, source: &Source) -> Result<()> {
    let mut names = Names { source, ctes: Vec::new(), scopes: Vec::new(), unnamed: 0 };
    names.query(query, Use::Result).map(drop)
}

struct Names<'a> {
    source: &'a Source<'a>,
    ctes: Vec<(String, Outputs)>,
    /// Of the queries that enclose the one at hand, the innermost last.
    scopes: Vec<Scope>,
    /// How many subqueries have been given an alias.
    unnamed: usize,
}

impl Names<'_> {
    fn query(&mut self, query: &mut Query, used: Use) -> Result<Outputs> {
        let outer_ctes = self.ctes.len();
        if let Some(with) = &mut query.with {
            for cte in &mut with.cte_tables {
                let name = cte.alias.name.value.clone();
                let at = self.ctes.len();
                if with.recursive {
                    self.ctes.push((name.clone(), renamed(None, Some(&mut cte.alias))));
                }
                let outputs = self.query(&mut cte.query, Use::Input)?;
                self.ctes.truncate(at);
                self.ctes.push((name, renamed(outputs, Some(&mut cte.alias))));
            }
        }
        let mut order: Vec<&mut Expr> = match query.order_by.as_mut().map(|order| &mut order.kind) {
            Some(OrderByKind::Expressions(keys)) => {
                keys.iter_mut().map(|key| &mut key.expr).collect()
            }
            _ => Vec::new(),
        };
        let outputs = self.body(&mut query.body, &mut order, used)?;
        self.ctes.truncate(outer_ctes);
        Ok(outputs.filter(|_| query.pipe_operators.is_empty()))
    }

    fn body(&mut self, body: &mut SetExpr, order: &mut [&mut Expr], used: Use) -> Result<Outputs> {
        match body {
            SetExpr::Select(select) => self.select(select, order, used),
            SetExpr::Query(query) => self.query(query, used),
            SetExpr::SetOperation { left, right, set_quantifier, .. } => {
                let outputs = self.body(left, &mut [], used)?;
                self.body(right, &mut [], Use::Input)?;
                Ok(outputs.filter(|_| !super::sets::is_by_name(*set_quantifier)))
            }
            SetExpr::Values(values) => {
                self.expressions(values, &[])?;
                let width = values.rows.first().map_or(0, |row| row.content.len());
                Ok(Some((1..=width).map(|at| format!("column{at}")).collect()))
            }
            _ => Ok(None),
        }
    }

    fn select(
        &mut self,
        select: &mut Select,
        order: &mut [&mut Expr],
        used: Use,
    ) -> Result<Outputs> {
        let mut scope = Scope::default();
        for from in &mut select.from {
            let joined = self.joined(from, &scope)?;
            scope = scope.beside(joined);
        }
        self.scopes.push(scope.clone());
        for item in &mut select.projection {
            name_item(item, &scope, used);
        }
        self.expressions(&mut select.projection, &[])?;
        self.expressions(&mut select.selection, &[])?;
        self.expressions(&mut select.group_by, &[])?;
        self.expressions(&mut select.having, &[])?;
        self.expressions(&mut select.qualify, &[])?;
        let outputs = expand_wildcards(&mut select.projection, &scope)?;
        let on = match &mut select.distinct {
            Some(Distinct::On(keys)) => &mut keys[..],
            _ => &mut [],
        };
        for key in order.iter_mut().map(|key| &mut **key).chain(on) {
            let is_output = |name: &ast::Ident| {
                select.projection.iter().any(|item| item_name(item) == Some(&name.value))
            };
            if !matches!(syntax::unmarked(key), Expr::Identifier(name) if is_output(name)) {
                self.expressions(key, &select.projection)?;
            }
        }
        // Other clauses may name an alias too, and a query that is read must keep its names.
        let is_grouped =
            !matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.is_empty());
        if used == Use::Result
            && !is_grouped
            && select.distinct.is_none()
            && select.qualify.is_none()
        {
            make_way_for(order, &mut select.projection);
        }
        self.scopes.pop();
        Ok(outputs)
    }

    /// `before` is what stands before it in `FROM`, which `LATERAL` can read.
    fn joined(&mut self, from: &mut TableWithJoins, before: &Scope) -> Result<Scope> {
        let mut scope = self.table(&mut from.relation, before)?;
        for join in &mut from.joins {
            let right = self.table(&mut join.relation, &before.clone().beside(scope.clone()))?;
            if let Some(JoinConstraint::On(condition)) = constraint(&mut join.join_operator) {
                self.scopes.push(scope.clone().beside(right.clone()));
                self.expressions(condition, &[])?;
                self.scopes.pop();
            }
            scope = scope.join(right, &mut join.join_operator)?;
        }
        Ok(scope)
    }

    fn table(&mut self, table: &mut TableFactor, before: &Scope) -> Result<Scope> {
        let is_function = !matches!(table, TableFactor::Derived { .. });
        let (alias, outputs) = match table {
            TableFactor::Table { name, alias, args: None, .. } => {
                return Ok(Scope::of(self.stored(name, alias.as_mut())));
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.joined(table_with_joins, before);
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let inner = TableFactor::NestedJoin {
                    table_with_joins: table_with_joins.clone(),
                    alias: None,
                };
                let select = SetExpr::Select(syntax::select_all(Some(inner))?);
                *table = syntax::derived(syntax::query(select), alias.take());
                return self.table(table, before);
            }
            TableFactor::Derived { lateral, subquery, alias, .. } => {
                self.scopes.push(if *lateral { before.clone() } else { Scope::default() });
                let outputs = self.query(subquery, Use::Input)?;
                self.scopes.pop();
                (alias, outputs)
            }
            TableFactor::Table { alias, .. }
            | TableFactor::Function { alias, .. }
            | TableFactor::UNNEST { alias, .. } => (alias, None),
            _ => {
                return plan_err!(
                    "this kind of table is not supported; use a table, a subquery or unnest"
                );
            }
        };
        self.unnamed += 1;
        let alias =
            alias.get_or_insert_with(|| syntax::alias(&format!("subquery_{}", self.unnamed), &[]));
        let columns = renamed(outputs, Some(&mut *alias));
        let columns = columns.map(|names| names.into_iter().map(|name| (name, false)).collect());
        Ok(Scope::of(Table { is_function, ..Table::new(vec![alias.name.clone()], columns) }))
    }

    /// A CTE, or one of the lake's tables.
    fn stored(&self, name: &ObjectName, mut alias: Option<&mut TableAlias>) -> Table {
        let path: Vec<_> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
        let parts: Vec<_> = path.iter().map(|part| part.value.as_str()).collect();
        let full_name = parts.join(".");
        let (outputs, is_audited) = match self.ctes.iter().rfind(|(cte, _)| *cte == full_name) {
            Some((_, outputs)) => (outputs.clone(), false),
            None => {
                let relation = self.source.tables.get(&full_name);
                // Gold, and an enrichment's `this`, have an audit column only where their SQL named it.
                let is_audited = parts.len() > 1 && parts[0] != "gold";
                (relation.map(|relation| relation.folded_names()), is_audited)
            }
        };
        let mark = |name: String| {
            let is_hidden = is_audited && name.starts_with(AUDIT_PREFIX);
            (name, is_hidden)
        };
        let columns = renamed(outputs, alias.as_deref_mut())
            .map(|names| names.into_iter().map(mark).collect());
        Table::new(alias.map_or(path, |alias| vec![alias.name.clone()]), columns)
    }

    /// Resolves the names and the subqueries in `node`. `rivals` are result columns that
    /// DataFusion would take in place of the table's.
    fn expressions(&mut self, node: &mut impl VisitMut, rivals: &[SelectItem]) -> Result<()> {
        visited(node.visit(&mut Expressions { names: self, rivals, depth: 0, aggregates: 0 }))
    }
}

struct Expressions<'a, 'n> {
    names: &'a mut Names<'n>,
    rivals: &'a [SelectItem],
    /// How many subqueries down the visit is. Those were resolved as they were entered.
    depth: usize,
    /// How many aggregates enclose the expression.
    aggregates: usize,
}

impl Expressions<'_, '_> {
    fn replacement(&self, name: &str) -> Option<Expr> {
        let has_it = |scope: &&Scope| !scope.is_known() || scope.columns().any(|c| c.name == name);
        let column = self.names.scopes.iter().rfind(has_it)?.find(name)?;
        // Outside an aggregate, the table's column could not be read in place of an aggregate's.
        let is_rival = |item: &SelectItem| match item {
            SelectItem::ExprWithAlias { expr, alias } if alias.value == name => {
                self.aggregates > 0 || !has_aggregate(expr)
            }
            _ => false,
        };
        (column.is_merged || self.rivals.iter().any(is_rival)).then(|| column.value.clone())
    }
}

impl VisitorMut for Expressions<'_, '_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.depth += 1;
        flow(if self.depth == 1 { self.names.query(query, Use::Input).map(drop) } else { Ok(()) })
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.aggregates += usize::from(is_aggregate(expr));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.aggregates -= usize::from(is_aggregate(expr));
        if let (0, Expr::Identifier(name)) = (self.depth, &*expr)
            && let Some(value) = self.replacement(&name.value)
        {
            *expr = value;
        }
        ControlFlow::Continue(())
    }
}

fn is_aggregate(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(call) if COMMON_AGGREGATES.contains(&&*call.name.to_string()))
}

fn has_aggregate(expr: &Expr) -> bool {
    let stop = |expr: &Expr| {
        if is_aggregate(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    ast::visit_expressions(expr, stop).is_break()
}

/// With the names that an alias such as `t(a, b)` gives. DataFusion needs it to list all columns.
fn renamed(outputs: Outputs, alias: Option<&mut TableAlias>) -> Outputs {
    let Some(alias) = alias.filter(|alias| !alias.columns.is_empty()) else { return outputs };
    let rest = outputs.iter().flatten().skip(alias.columns.len());
    alias
        .columns
        .extend(rest.map(|name| ast::TableAliasColumnDef { name: quoted(name), data_type: None }));
    Some(alias.columns.iter().map(|column| column.name.value.clone()).collect())
}
