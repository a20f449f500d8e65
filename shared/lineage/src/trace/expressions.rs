//! Follows an expression's columns and subqueries to the rows that it is evaluated on.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, WindowFunctionDefinition};

use super::{Traced, Tracer};
use crate::flow::{self, Flow, Input};
use crate::{Kind, Role};

impl Tracer<'_> {
    /// Each column is charged with the part of the condition that names it.
    pub(super) fn condition(
        &self,
        condition: &Expr,
        role: Role,
        scope: &[&Traced],
    ) -> BTreeSet<Input> {
        let mut inputs = BTreeSet::new();
        for part in split_conjunction(condition) {
            let (flow, subqueries) = self.flow_apart(part, scope);
            inputs.extend(influence(&flow, role, &flow.text).into_iter().chain(subqueries));
        }
        inputs
    }

    pub(super) fn flow(&self, expr: &Expr, scope: &[&Traced]) -> Flow {
        let (mut flow, subqueries) = self.flow_apart(expr, scope);
        flow.inputs.extend(subqueries);
        flow
    }

    /// The flow, and apart from it what decides the rows of its subqueries.
    fn flow_apart(&self, expr: &Expr, scope: &[&Traced]) -> (Flow, BTreeSet<Input>) {
        let column = |leaf: &Expr| {
            let (column, scope) = match leaf {
                Expr::Column(column) => (column, scope),
                Expr::OuterReferenceColumn(_, column) => (column, &self.outer[..]),
                _ => return None,
            };
            Some((column.name.clone(), scope.iter().find_map(|rows| rows.column(column))?))
        };
        let mut bare = expr;
        while let Expr::Alias(alias) = bare {
            bare = &alias.expr;
        }
        if let Some((_, flow)) = column(bare) {
            return (flow.clone(), BTreeSet::new());
        }
        let leaves = flow::leaves(bare);
        let subqueries: Vec<_> = leaves
            .iter()
            .filter_map(|(leaf, _)| {
                let plan = &flow::subquery(leaf)?.subquery;
                let mut tracer = self.nested();
                tracer.outer.splice(0..0, scope.iter().copied());
                Some((plan, tracer.run(plan)))
            })
            .collect();
        let subquery = |leaf: &Expr| {
            let plan = &flow::subquery(leaf)?.subquery;
            subqueries.iter().find(|(known, _)| Arc::ptr_eq(known, plan)).map(|(_, rows)| rows)
        };
        let text = flow::sql(bare, |leaf, in_operator| match (column(leaf), subquery(leaf)) {
            (Some((name, flow)), _) => flow.inlined(&name, in_operator),
            (_, Some(rows)) => select(leaf, rows),
            _ => leaf.to_string(),
        });
        let mut inputs = BTreeSet::new();
        let mut apart = BTreeSet::new();
        for (leaf, role) in leaves {
            inputs.extend(column(leaf).iter().flat_map(|(_, flow)| influence(flow, role, &text)));
            let Some(rows) = subquery(leaf) else { continue };
            let role = role.over(Role::Transformation);
            if !matches!(leaf, Expr::Exists(_)) {
                inputs.extend(rows.columns.iter().flat_map(|flow| influence(flow, role, &text)));
            } else {
                inputs.extend(rows.whole_tables(role, &text));
            }
            apart.extend(rows.rows.iter().cloned());
        }
        if counts_rows(bare, &inputs) {
            inputs.extend(scope.iter().flat_map(|s| s.whole_tables(Role::Aggregation, &text)));
        }
        let constant = inputs.is_empty() && apart.is_empty();
        let constants = constant.then(|| text.clone()).into_iter().collect();
        (Flow { text, compound: flow::is_operator(bare), inputs, constants }, apart)
    }
}

pub(super) fn influence(flow: &Flow, role: Role, expression: &str) -> BTreeSet<Input> {
    flow.inputs.iter().map(|input| input.through(role, expression)).collect()
}

/// Whether an aggregate or a window takes its value from the rows alone, as `count(*)` does.
fn counts_rows(expr: &Expr, inputs: &BTreeSet<Input>) -> bool {
    let gives_value =
        |input: &Input| input.role.kind() == Kind::Direct || input.role == Role::Conditional;
    match expr {
        Expr::WindowFunction(window)
            if matches!(window.fun, WindowFunctionDefinition::WindowUDF(_)) =>
        {
            inputs.is_empty()
        }
        Expr::AggregateFunction(_) | Expr::WindowFunction(_) => !inputs.iter().any(gives_value),
        _ => false,
    }
}

/// A subquery in short: its conditions are on edges of their own.
fn select(leaf: &Expr, rows: &Traced) -> String {
    let value = rows.columns.first().filter(|_| !matches!(leaf, Expr::Exists(_)));
    let value = value.map_or("*".into(), |flow| flow.inlined("...", false));
    match Vec::from_iter(rows.tables.iter().map(String::as_str)).join(", ") {
        tables if tables.is_empty() => format!("SELECT {value}"),
        tables => format!("SELECT {value} FROM {tables} ..."),
    }
}
