//! Which columns a name or a `*` stands for.
//!
//! ```text
//! before  SELECT * FROM silver.a FULL JOIN silver.b USING (id)
//! after   SELECT coalesce(a.id, b.id) AS id, a.x, b.y FROM silver.a FULL JOIN silver.b ON a.id = b.id
//! ```
//!
//! DataFusion would give the left side's key alone, and the `_metadata_` columns, by which equal
//! rows differ. It also reads `ORDER BY x + 1` as the result's `x`, where PostgreSQL reads the table's.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::common::plan_err;
use datafusion::sql::sqlparser::ast::{
    self, Distinct, ExcludeSelectItem, Expr, JoinConstraint, ObjectName, OrderByKind, Query,
    Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor,
    TableWithJoins, VisitMut, VisitorMut, WildcardAdditionalOptions,
};

use super::Source;
use super::scope::{Item, Scope, Table, constraint};
use crate::syntax::{self, flow, quoted, visited};
use crate::{Error, Result};

const AUDIT_PREFIX: &str = "_metadata_";
const UNNAMED: &str = "?column?";
const COMMON_AGGREGATES: [&str; 5] = ["sum", "count", "avg", "min", "max"];

/// The names of a query's columns, where they are known before it is planned.
type Outputs = Option<Vec<String>>;

pub(super) fn resolve(query: &mut Query, source: &Source) -> Result<()> {
    let mut names = Names { source, ctes: Vec::new(), scopes: Vec::new(), unnamed: 0 };
    names.query(query, Use::Result).map(drop)
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// Its columns' names are the result's.
    Result,
    /// Other SQL reads it, so each of its columns needs a name that is known here.
    Input,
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
                let (name, at) = (cte.alias.name.value.clone(), self.ctes.len());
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

fn column_name(expr: &Expr) -> Option<&String> {
    match expr {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(path) => path.last().map(|name| &name.value),
        Expr::Nested(inner) => column_name(inner),
        _ => None,
    }
}

fn item_name(item: &SelectItem) -> Option<&String> {
    match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(&alias.value),
        SelectItem::UnnamedExpr(expr) => column_name(expr),
        _ => None,
    }
}

/// Gives an item the name that PostgreSQL gives it, where DataFusion's would not do.
fn name_item(item: &mut SelectItem, scope: &Scope, used: Use) {
    let SelectItem::UnnamedExpr(expr) = item else { return };
    let mut inner = &*expr;
    while let Expr::Cast { expr, .. } | Expr::Nested(expr) = inner {
        inner = expr;
    }
    let is_plain_column = match &*expr {
        Expr::Identifier(name) => scope.find(&name.value).is_some_and(|column| !column.is_merged),
        Expr::CompoundIdentifier(path) => {
            let table = ObjectName::from(path[..path.len() - 1].to_vec());
            scope.tables.iter().any(|known| known.is_called(&table))
        }
        _ => false,
    };
    let name = match (inner, column_name(inner), used) {
        _ if is_plain_column => return,
        // A struct's member has DataFusion's name in a result.
        (Expr::CompoundIdentifier(_), _, Use::Result) if inner == expr => return,
        (Expr::Identifier(name), ..) if inner == expr && scope.find(&name.value).is_none() => {
            return;
        }
        (_, Some(name), _) => name.clone(),
        (Expr::Subquery(query), ..) => {
            match query.body.as_select().and_then(|select| select.projection.first()) {
                Some(item) => item_name(item).cloned().unwrap_or_else(|| item.to_string()),
                None => UNNAMED.to_owned(),
            }
        }
        (_, _, Use::Result) => return,
        // A struct is unnested into columns with names of their own.
        (Expr::Function(call), ..) if call.name.to_string() == "unnest" => return,
        (Expr::Function(call), ..) => call.name.to_string(),
        _ => UNNAMED.to_owned(),
    };
    *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: quoted(&name) };
}

/// Spells out each `*` that DataFusion would get wrong, and returns the names of all the columns.
fn expand_wildcards(projection: &mut Vec<SelectItem>, scope: &Scope) -> Result<Outputs> {
    let mut expanded = Vec::new();
    for item in projection.drain(..) {
        let (items, options) = match &item {
            SelectItem::Wildcard(options) => (Some(scope.items.clone()), options),
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) => {
                (scope.tables.iter().find(|table| table.is_called(name)).map(Table::items), options)
            }
            _ => {
                expanded.push(item);
                continue;
            }
        };
        match items.filter(|items| !items.is_empty()) {
            Some(items) => expanded.extend(wildcard(items, options)?),
            None => expanded.push(item),
        }
    }
    *projection = expanded;
    tell_apart(projection);
    let names: Outputs = projection.iter().map(|item| item_name(item).cloned()).collect();
    Ok(names.filter(|names| names.iter().collect::<HashSet<_>>().len() == names.len()))
}

fn wildcard(items: Vec<Item>, options: &WildcardAdditionalOptions) -> Result<Vec<SelectItem>> {
    if options.opt_ilike.is_some() || options.opt_rename.is_some() {
        return plan_err!("* can have EXCEPT, EXCLUDE or REPLACE; otherwise list the columns");
    }
    let mut left_out: Vec<&ast::Ident> = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => {
            name.0.iter().filter_map(|part| part.as_ident()).collect()
        }
        Some(ExcludeSelectItem::Multiple(names)) => {
            names.iter().filter_map(|name| name.0.last()?.as_ident()).collect()
        }
        None => Vec::new(),
    };
    if let Some(except) = &options.opt_except {
        left_out.extend(std::iter::once(&except.first_element).chain(&except.additional_elements));
    }
    let has =
        |name: &str| items.iter().any(|item| !matches!(item, Item::Column(c) if c.name != name));
    if let Some(unknown) = left_out.iter().find(|name| !has(&name.value)) {
        return plan_err!("* has no column {unknown} to leave out; correct the name");
    }
    let replacements = || options.opt_replace.iter().flat_map(|replace| &replace.items);
    let mut selected = Vec::new();
    for item in items {
        let column = match item {
            Item::Column(column) => column,
            Item::AllOf(table) => {
                let table = SelectItemQualifiedWildcardKind::ObjectName(table);
                selected.push(SelectItem::QualifiedWildcard(table, options.clone()));
                continue;
            }
        };
        if column.is_hidden || left_out.iter().any(|name| name.value == column.name) {
            continue;
        }
        let replacement = replacements().find(|known| known.column_name.value == column.name);
        let expr = replacement.map_or(column.value, |replacement| replacement.expr.clone());
        selected.push(match replacement.is_some() || column.is_merged {
            true => SelectItem::ExprWithAlias { expr, alias: quoted(&column.name) },
            false => SelectItem::UnnamedExpr(expr),
        });
    }
    Ok(selected)
}

/// PostgreSQL lets columns share a name, and DataFusion only where each is another table's.
fn tell_apart(projection: &mut [SelectItem]) {
    let (mut aliases, mut columns, mut written) = (HashSet::new(), HashSet::new(), HashSet::new());
    for (at, item) in projection.iter_mut().enumerate() {
        let name = item_name(item).cloned();
        let (expr, clashes) = match (&*item, &name) {
            (SelectItem::ExprWithAlias { expr, .. }, Some(name)) => {
                (expr, !aliases.insert(name.clone()) || columns.contains(name))
            }
            (SelectItem::UnnamedExpr(expr), _) => {
                columns.extend(name.clone());
                let is_alias = name.as_ref().is_some_and(|name| aliases.contains(name));
                (expr, is_alias || !written.insert(expr.to_string()))
            }
            _ => continue,
        };
        if clashes {
            let alias = quoted(&format!(
                "{}{}{at}",
                name.as_deref().unwrap_or(UNNAMED),
                crate::relation::REPEAT
            ));
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
        }
    }
}
