//! The items of a select list, for [`super::names`]: what each is called, and what `*` stands for.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::common::plan_err;
use datafusion::sql::sqlparser::ast::{
    self, ExcludeSelectItem, Expr, ObjectName, SelectItem, SelectItemQualifiedWildcardKind,
    WildcardAdditionalOptions,
};
use ticklake_pg::syntax::quoted;

use super::scope::{Item, Scope, Table};
use crate::Result;
use crate::relation::REPEAT;

const UNNAMED: &str = "?column?";

/// The names of a query's columns, where they are known before it is planned.
pub(super) type Outputs = Option<Vec<String>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    /// Its columns' names are the result's.
    Result,
    /// Other SQL reads it, so each of its columns needs a name that is known here.
    Input,
}

fn column_name(expr: &Expr) -> Option<&String> {
    match expr {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(path) => path.last().map(|name| &name.value),
        Expr::Nested(inner) => column_name(inner),
        _ => None,
    }
}

pub(super) fn item_name(item: &SelectItem) -> Option<&String> {
    match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(&alias.value),
        SelectItem::UnnamedExpr(expr) => column_name(expr),
        _ => None,
    }
}

/// Gives an item the name that PostgreSQL gives it, where DataFusion's would not do.
pub(super) fn name_item(item: &mut SelectItem, scope: &Scope, used: Use) {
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
pub(super) fn expand_wildcards(projection: &mut Vec<SelectItem>, scope: &Scope) -> Result<Outputs> {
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
            Item::Column(column) => *column,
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
        selected.push(if replacement.is_some() || column.is_merged {
            SelectItem::ExprWithAlias { expr, alias: quoted(&column.name) }
        } else {
            SelectItem::UnnamedExpr(expr)
        });
    }
    Ok(selected)
}

/// PostgreSQL lets columns share a name, and DataFusion only where each is another table's.
fn tell_apart(projection: &mut [SelectItem]) {
    let mut aliases = HashSet::new();
    let mut columns = HashSet::new();
    let mut written = HashSet::new();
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
            let alias = quoted(&format!("{}{}{at}", name.as_deref().unwrap_or(UNNAMED), REPEAT));
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
        }
    }
}

/// DataFusion cannot sort by `t.x` where the result has an `x` of its own, so that one goes by
/// another name until the result is shown.
pub(super) fn make_way_for(order: &mut [&mut Expr], projection: &mut [SelectItem]) {
    for (at, item) in projection.iter_mut().enumerate() {
        let SelectItem::ExprWithAlias { alias, .. } = item else { continue };
        let is_namesake = |part: &Expr| match part {
            Expr::CompoundIdentifier(_) if column_name(part) == Some(&alias.value) => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        };
        if order.iter().any(|key| ast::visit_expressions(&**key, is_namesake).is_break()) {
            let other = quoted(&format!("{}{REPEAT}{at}", alias.value));
            for key in order
                .iter_mut()
                .filter(|key| matches!(key, Expr::Identifier(name) if name.value == alias.value))
            {
                **key = Expr::Identifier(other.clone());
            }
            *alias = other;
        }
    }
}
