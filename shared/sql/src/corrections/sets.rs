//! `UNION`, `INTERSECT`, `EXCEPT` and `VALUES`: one type for each column, and duplicates counted.
//!
//! ```text
//! before  AntiJoin a.x = b.x       after  AntiJoin a.x = b.x AND a.copy = b.copy
//!           a                               a, row_number() OVER (PARTITION BY x) AS copy
//!           b                               b, row_number() OVER (PARTITION BY x) AS copy
//! ```
//!
//! That is `EXCEPT ALL`, of which DataFusion would drop every copy. It also types a union by its
//! first branch until the query around it has been planned, which is too late for corrections.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::{Column, JoinType, NullEquality, TableReference, plan_err};
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, Union, lit,
};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{
    self, Query, SetExpr, SetOperator, SetQuantifier, VisitMut, VisitorMut,
};
use ticklake_pg::syntax::{self, flow, visited};
use ticklake_pg::typed::keys::has_equal_spellings;
use ticklake_pg::typed::types::Purpose;
use ticklake_pg::typed::{Operand, Typing};

use super::Source;
use crate::plans::{all_columns, project};
use crate::{Error, Result};

/// No folded name has a space, so none of the user's is this.
const COPY: &str = "copy number";

/// Moves each into a `FROM`, where a program may plan it in DataFusion's place.
pub(super) fn set_apart(query: &mut Query, _: &Source) -> Result<()> {
    visited(query.visit(&mut Sets))
}

struct Sets;

impl VisitorMut for Sets {
    type Break = Error;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        if let Some(with) = query.with.as_mut().filter(|with| with.recursive) {
            flow(with.cte_tables.iter_mut().try_for_each(super::recursion::restore))?;
        }
        if !matches!(*query.body, SetExpr::SetOperation { .. } | SetExpr::Values(_)) {
            return ControlFlow::Continue(());
        }
        let inner = syntax::derived(syntax::query(*query.body.clone()), None);
        flow(syntax::select_all(Some(inner)).map(|select| *query.body = SetExpr::Select(select)))
    }
}

pub(super) fn is_by_name(quantifier: SetQuantifier) -> bool {
    use SetQuantifier::{AllByName, ByName, DistinctByName};
    matches!(quantifier, ByName | AllByName | DistinctByName)
}

pub(super) fn plan(
    table: &ast::TableFactor,
    context: &mut dyn RelationPlannerContext,
    typing: &Typing,
) -> Result<Option<LogicalPlan>> {
    // Every subquery that was written has been given an alias.
    let ast::TableFactor::Derived { subquery: query, alias: None, .. } = table else {
        return Ok(None);
    };
    match *query.body {
        SetExpr::SetOperation { .. } | SetExpr::Values(_) => {
            body(&query.body, context, typing).map(Some)
        }
        _ => Ok(None),
    }
}

fn body(
    set: &SetExpr,
    context: &mut dyn RelationPlannerContext,
    typing: &Typing,
) -> Result<LogicalPlan> {
    let SetExpr::SetOperation { left, op, set_quantifier, right } = set else {
        return match set {
            SetExpr::Values(rows) => values(rows, context, typing),
            _ => context.plan(syntax::derived(syntax::query(set.clone()), None)),
        };
    };
    let left = body(left, context, typing)?;
    let right = body(right, context, typing)?;
    let [left, right] = aligned(left, right, is_by_name(*set_quantifier), typing)?;
    let keeps_copies = matches!(set_quantifier, SetQuantifier::All | SetQuantifier::AllByName);
    let kept = match op {
        SetOperator::Intersect => JoinType::LeftSemi,
        SetOperator::Except | SetOperator::Minus => JoinType::LeftAnti,
        SetOperator::Union => {
            let all = Union::try_new_with_loose_types(vec![Arc::new(left), Arc::new(right)])?;
            let all = LogicalPlanBuilder::from(LogicalPlan::Union(all));
            return if keeps_copies { all.build() } else { all.distinct()?.build() };
        }
    };
    let names: Vec<_> = left.schema().fields().iter().map(|field| field.name().clone()).collect();
    let (left, right) = if keeps_copies {
        (numbered(left, typing)?, numbered(right, typing)?)
    } else {
        (LogicalPlanBuilder::from(left).distinct()?.build()?, right)
    };
    let (left, left_keys) = with_join_keys(left, "left side", typing)?;
    let (right, right_keys) = with_join_keys(right, "right side", typing)?;
    let rows = LogicalPlanBuilder::from(left)
        .join_detailed(right, kept, (left_keys, right_keys), None, NullEquality::NullEqualsNull)?
        .build()?;
    let columns = rows.schema().columns().into_iter().zip(names);
    let columns: Vec<_> = columns.map(|(column, name)| Expr::Column(column).alias(name)).collect();
    LogicalPlanBuilder::from(rows).project(columns)?.build()
}

/// One side under an alias, and the columns that its rows are matched by. Any that are added come last.
fn with_join_keys(
    plan: LogicalPlan,
    alias: &str,
    typing: &Typing,
) -> Result<(LogicalPlan, Vec<Column>)> {
    let mut columns = all_columns(&plan);
    let mut keys = Vec::new();
    for (at, field) in plan.schema().fields().iter().enumerate() {
        let mut name = field.name().clone();
        if has_equal_spellings(field.data_type()) {
            name = format!("key of {at}");
            let value = Operand::new(columns[at].clone(), field.data_type().clone());
            columns.push(typing.key(&value).alias(&name));
        }
        keys.push(Column::new(Some(TableReference::bare(alias)), name));
    }
    let has_new_columns = columns.len() > keys.len();
    let plan = if has_new_columns { project(&plan, columns)? } else { plan };
    Ok((LogicalPlanBuilder::from(plan).alias(TableReference::bare(alias))?.build()?, keys))
}

fn numbered(plan: LogicalPlan, typing: &Typing) -> Result<LogicalPlan> {
    let operands = typing.over(plan.schema()).operands(&all_columns(&plan))?;
    let columns = operands.iter().map(|column| typing.key(column)).collect();
    let copy = row_number().partition_by(columns).build()?.alias(COPY);
    LogicalPlanBuilder::from(plan).window([copy])?.build()
}

/// Both sides with the same names and types.
fn aligned(
    left: LogicalPlan,
    right: LogicalPlan,
    by_name: bool,
    typing: &Typing,
) -> Result<[LogicalPlan; 2]> {
    let mut ours = left.schema().columns();
    let theirs = right.schema().columns();
    if !by_name && ours.len() != theirs.len() {
        let ours = ours.len();
        let theirs = theirs.len();
        return plan_err!(
            "one side of a set operation has {ours} columns and the other {theirs}; select as many in each"
        );
    }
    let width = ours.len();
    if by_name {
        let is_new =
            |column: &&Column| !left.schema().has_column_with_unqualified_name(&column.name);
        ours.extend(theirs.iter().filter(is_new).cloned());
    }
    let mut lefts = Vec::new();
    let mut rights = Vec::new();
    let mut names = Vec::new();
    for (at, column) in ours.iter().enumerate() {
        let other = if by_name {
            theirs.iter().position(|other| other.name == column.name)
        } else {
            Some(at)
        };
        let pair = [
            branch(&left, Some(at).filter(|at| *at < width), typing)?,
            branch(&right, other, typing)?,
        ];
        let common = typing.common_type(&pair, Purpose::Alternatives)?;
        let repeats = names.contains(&column.name);
        let name = if repeats {
            format!("{}{}{at}", column.name, crate::relation::REPEAT)
        } else {
            column.name.clone()
        };
        lefts.push(typing.convert(&pair[0], &common)?.alias(&name));
        rights.push(typing.convert(&pair[1], &common)?.alias(&name));
        names.push(name);
    }
    let project = |plan: LogicalPlan, columns: Vec<Expr>| {
        let is_same =
            |(expr, own): (&Expr, Column)| *expr == Expr::Column(own.clone()).alias(own.name);
        let is_ready = matches!(plan, LogicalPlan::Union(_))
            && columns.len() == plan.schema().fields().len()
            && columns.iter().zip(plan.schema().columns()).all(is_same);
        // A long chain of unions stays flat.
        if is_ready { Ok(plan) } else { LogicalPlanBuilder::from(plan).project(columns)?.build() }
    };
    Ok([project(left, lefts)?, project(right, rights)?])
}

/// A column of one side. Where that selects a quoted literal, the literal is still without a type.
fn branch(plan: &LogicalPlan, at: Option<usize>, typing: &Typing) -> Result<Operand> {
    let typing = typing.over(plan.schema());
    let Some(at) = at else { return typing.operand(&lit(ScalarValue::Null)) };
    if let LogicalPlan::Projection(projection) = plan {
        let selected = projection.expr[at].clone().unalias();
        if matches!(selected, Expr::Literal(ScalarValue::Utf8(_), _)) {
            return typing.operand(&selected);
        }
    }
    typing.operand(&Expr::Column(plan.schema().qualified_field(at).into()))
}

fn values(
    written: &ast::Values,
    context: &mut dyn RelationPlannerContext,
    typing: &Typing,
) -> Result<LogicalPlan> {
    let width = written.rows.first().map_or(0, |row| row.content.len());
    if written.rows.iter().any(|row| row.content.len() != width) {
        return plan_err!("the rows of VALUES differ in length; give each as many values");
    }
    let mut rows = vec![Vec::new(); written.rows.len()];
    for at in 0..width {
        let cells = written.rows.iter().map(|row| {
            typing.operand(&context.sql_to_expr(row.content[at].clone(), typing.schema)?)
        });
        let column = typing.unify(&cells.collect::<Result<Vec<_>>>()?, Purpose::Alternatives)?;
        rows.iter_mut().zip(column).for_each(|(row, cell)| row.push(cell.expr));
    }
    if !rows
        .iter()
        .flatten()
        .any(|cell| cell.contains_outer() || super::subqueries::has_subquery(cell))
    {
        return LogicalPlanBuilder::values(rows)?.build();
    }
    // DataFusion computes VALUES as it plans, so rows that read anything become a union.
    let selects = rows.into_iter().map(|row| {
        let cells = row.into_iter().zip(1..).map(|(cell, at)| cell.alias(format!("column{at}")));
        LogicalPlanBuilder::empty(true).project(cells)?.build().map(Arc::new)
    });
    let mut selects = selects.collect::<Result<Vec<_>>>()?;
    match selects.len() {
        1 => Ok(Arc::unwrap_or_clone(selects.remove(0))),
        _ => Union::try_new_with_loose_types(selects).map(LogicalPlan::Union),
    }
}
