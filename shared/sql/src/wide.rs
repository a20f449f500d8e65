//! Queries with hundreds of columns.
//!
//! DataFusion finds a column by searching all of them, so each projection costs it the square of their
//! number, many times over. Most of a wide query's columns are only passed on, and it is spared those.
//!
//! ```text
//! written  select *, price * 2 as doubled from silver.t
//! planned  select price * 2 as doubled from silver.t, and the other columns are then put in their places
//! ```

use std::collections::HashMap;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr, Ident, SelectItem, SetExpr};

use crate::Result;
use crate::plans::{MANY_COLUMNS, project, renamed};

/// Has `plan` plan `query` without its plain columns. `None` where that is not worth it, could change
/// its meaning, or fails: the whole query is then planned, and gives its own error.
pub(crate) fn plan_select(
    query: &ast::Query,
    plan: impl FnOnce(ast::Query) -> Result<LogicalPlan>,
) -> Option<LogicalPlan> {
    let select = query.body.as_select()?;
    let paths: Vec<_> = select.projection.iter().map(plain_column).collect();
    // These clauses can name an item by its position.
    let is_grouped = select.group_by != GroupByExpr::Expressions(Vec::new(), Vec::new());
    let is_ordered = query.order_by.is_some() || !query.pipe_operators.is_empty();
    if is_grouped || is_ordered || paths.iter().flatten().count() < MANY_COLUMNS {
        return None;
    }

    let mut shorter = query.clone();
    let SetExpr::Select(rest) = shorter.body.as_mut() else { return None };
    rest.projection.retain(|item| plain_column(item).is_none());
    let items_left = rest.projection.len();
    let LogicalPlan::Projection(planned) = plan(shorter).ok()? else { return None };
    // A `*` that is left gives several columns, and `unnest` hides the tables' own.
    if planned.expr.len() != items_left || matches!(*planned.input, LogicalPlan::Unnest(_)) {
        return None;
    }

    let known = Columns::of(&planned.input);
    let mut computed = planned.expr.into_iter();
    let item = |path: Option<&[Ident]>| match path {
        Some(path) => known.find(path).map(Expr::Column),
        None => computed.next(),
    };
    project(&planned.input, paths.into_iter().map(item).collect::<Option<_>>()?).ok()
}

/// Its table's name, if that is written, and its own.
fn plain_column(item: &SelectItem) -> Option<&[Ident]> {
    match item {
        SelectItem::UnnamedExpr(ast::Expr::Identifier(name)) => Some(std::slice::from_ref(name)),
        SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(path)) => Some(path),
        _ => None,
    }
}

/// A plan's columns by their names, which several tables may have.
struct Columns(HashMap<String, Vec<Column>>);

impl Columns {
    fn of(plan: &LogicalPlan) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for column in plan.schema().columns() {
            by_name.entry(column.name.clone()).or_default().push(column);
        }
        Self(by_name)
    }

    /// `None` unless just one column has that path.
    fn find(&self, path: &[Ident]) -> Option<Column> {
        let (name, table) = path.split_last()?;
        let table: Vec<_> = table.iter().map(|part| part.value.clone()).collect();
        let is_of_table = |column: &&Column| {
            column.relation.as_ref().map(|own| own.to_vec()).unwrap_or_default().ends_with(&table)
        };
        let mut found = self.0.get(&name.value)?.iter().filter(is_of_table);
        found.next().filter(|_| found.next().is_none()).cloned()
    }
}

/// Makes one projection of a wide one that only passes columns on, and the one below it.
pub(crate) fn merge_projections(plan: LogicalPlan) -> Result<LogicalPlan> {
    let merge = |node: LogicalPlan| match &node {
        LogicalPlan::Projection(upper) if upper.expr.len() >= MANY_COLUMNS => {
            Ok(merged(upper).map_or(Transformed::no(node), Transformed::yes))
        }
        _ => Ok(Transformed::no(node)),
    };
    Ok(plan.transform_up(merge)?.data)
}

fn merged(upper: &Projection) -> Option<LogicalPlan> {
    let mut below = upper.input.as_ref();
    while let LogicalPlan::SubqueryAlias(alias) = below {
        below = &alias.input;
    }
    let LogicalPlan::Projection(lower) = below else { return None };
    let columns = upper.input.schema().columns();
    let mut values: HashMap<_, _> = columns.iter().zip(&lower.expr).collect();
    // Each value is taken only once: `random()` must not be drawn again for a second column.
    let value = |expr: &Expr| values.remove(expr.clone().unalias().try_as_col()?).cloned();
    let values = upper.expr.iter().map(value).collect::<Option<_>>()?;
    let values = renamed(values, &upper.schema);
    let merged = Projection::try_new_with_schema(values, lower.input.clone(), upper.schema.clone());
    merged.ok().map(LogicalPlan::Projection)
}
