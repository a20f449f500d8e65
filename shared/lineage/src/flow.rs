//! What one expression reads, in which role, and how it is written in terms of the tables' columns.

use std::collections::BTreeSet;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::{AggregateFunction, InSubquery, SetComparison, Sort};
use datafusion::logical_expr::{Expr, Subquery, binary_expr};
use datafusion::sql::unparser::Unparser;
use datafusion::sql::unparser::dialect::{CustomDialectBuilder, IntervalStyle};

use crate::{Kind, Node, Role};

/// A longer expression is referred to by its column's name, since a chain of CTEs that each use a
/// column twice would double its text at every link.
const MAX_INLINED: usize = 400;

/// The planner spells out what the SQL left to its defaults.
const DEFAULTS: [(&str, &str); 6] = [
    (" RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)", ")"),
    (" ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)", ")"),
    ("(ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)", "()"),
    (" DESC NULLS FIRST", " DESC"),
    (" ASC NULLS LAST", ""),
    ("count(1)", "count(*)"),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Input {
    pub node: Node,
    pub role: Role,
    pub expression: String,
}

impl Input {
    /// This input as it reaches the result of `expression`, which uses it in `role`.
    pub fn through(&self, role: Role, expression: &str) -> Self {
        let expression = if role.restates(self.role) { expression } else { &self.expression };
        Self { node: self.node.clone(), role: role.over(self.role), expression: expression.into() }
    }
}

/// Where the values of one column of a plan come from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Flow {
    pub text: String,
    /// Whether `text` needs brackets inside an operator.
    pub compound: bool,
    pub inputs: BTreeSet<Input>,
    pub constants: BTreeSet<String>,
}

impl Flow {
    pub fn constant(text: String) -> Self {
        Self { constants: BTreeSet::from([text.clone()]), text, ..Self::default() }
    }

    /// Takes in another branch of a union.
    pub fn merge(&mut self, other: &Self) {
        self.inputs.extend(other.inputs.iter().cloned());
        self.constants.extend(other.constants.iter().cloned());
    }

    /// The text that stands for this column, called `name`, in a larger expression.
    pub fn inlined(&self, name: &str, in_operator: bool) -> String {
        match () {
            () if self.text.len() > MAX_INLINED => name.to_owned(),
            () if self.compound && in_operator => format!("({})", self.text),
            () => self.text.clone(),
        }
    }
}

/// The columns that an expression of a contract reads, each with its role.
pub fn columns_read(expr: &Expr) -> BTreeSet<(String, Role)> {
    let name = |(leaf, role): (&Expr, Role)| Some((leaf.try_as_col()?.name.clone(), role));
    leaves(expr).into_iter().filter_map(name).collect()
}

/// The columns and subqueries in an expression.
pub(crate) fn leaves(expr: &Expr) -> Vec<(&Expr, Role)> {
    let mut found = Vec::new();
    let mut waiting = vec![(expr, Role::Identity)];
    while let Some((expr, role)) = waiting.pop() {
        if matches!(expr, Expr::Column(_) | Expr::OuterReferenceColumn(..))
            || subquery(expr).is_some()
        {
            found.push((expr, role));
        }
        waiting.extend(operands(expr).into_iter().map(|(operand, its)| (operand, role.over(its))));
    }
    found
}

pub(crate) fn subquery(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery)
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => Some(subquery),
        Expr::Exists(exists) => Some(&exists.subquery),
        _ => None,
    }
}

fn operands(expr: &Expr) -> Vec<(&Expr, Role)> {
    fn all<'a>(
        exprs: impl IntoIterator<Item = &'a Expr>,
        role: Role,
    ) -> impl Iterator<Item = (&'a Expr, Role)> {
        exprs.into_iter().map(move |expr| (expr, role))
    }
    fn keys(order: &[Sort]) -> impl Iterator<Item = &Expr> {
        order.iter().map(|sort| &sort.expr)
    }
    match expr {
        Expr::Alias(alias) => vec![(&alias.expr, Role::Identity)],
        Expr::Case(case) => {
            let (whens, thens): (Vec<&Expr>, Vec<&Expr>) =
                case.when_then_expr.iter().map(|(when, then)| (&**when, &**then)).unzip();
            all(whens.into_iter().chain(case.expr.as_deref()), Role::Conditional)
                .chain(all(thens, Role::Transformation))
                .chain(all(case.else_expr.as_deref(), Role::Transformation))
                .collect()
        }
        Expr::AggregateFunction(AggregateFunction { params, .. }) => {
            all(&params.args, Role::Aggregation)
                .chain(all(params.filter.as_deref(), Role::Filter))
                .chain(all(keys(&params.order_by), Role::Sort))
                .collect()
        }
        Expr::WindowFunction(window) => {
            let params = &window.params;
            all(&params.args, Role::Aggregation)
                .chain(all(params.filter.as_deref(), Role::Filter))
                .chain(all(params.partition_by.iter().chain(keys(&params.order_by)), Role::Window))
                .collect()
        }
        _ => {
            let mut operands = Vec::new();
            // The closure cannot fail.
            let _ = expr.apply_children(|operand| {
                operands.push((operand, Role::Transformation));
                Ok(TreeNodeRecursion::Continue)
            });
            operands
        }
    }
}

pub(crate) fn is_operator(expr: &Expr) -> bool {
    !matches!(
        expr,
        Expr::Alias(_)
            | Expr::Column(_)
            | Expr::OuterReferenceColumn(..)
            | Expr::Literal(..)
            | Expr::Case(_)
            | Expr::Cast(_)
            | Expr::TryCast(_)
            | Expr::ScalarFunction(_)
            | Expr::AggregateFunction(_)
            | Expr::WindowFunction(_)
            | Expr::ScalarSubquery(_)
    )
}

/// `expr` as SQL. `leaf` gives the text of a column or a subquery, and is told whether it is an
/// operator's operand.
pub(crate) fn sql(expr: &Expr, leaf: impl Fn(&Expr, bool) -> String) -> String {
    // The dialect quotes nothing, so a column's name can carry any text.
    let verbatim = |text: String| Expr::Column(Column::new_unqualified(text));
    let parents = std::cell::RefCell::new(Vec::new());
    let enter = |expr: Expr| {
        parents.borrow_mut().push(is_operator(&expr));
        Ok(Transformed::no(expr))
    };
    let leave = |expr: Expr| {
        parents.borrow_mut().pop();
        let text = || leaf(&expr, parents.borrow().last() == Some(&true));
        Ok(Transformed::yes(match &expr {
            Expr::Column(_) | Expr::OuterReferenceColumn(..) => verbatim(text()),
            Expr::ScalarSubquery(_) => verbatim(format!("({})", text())),
            Expr::Exists(exists) => {
                verbatim(format!("{}EXISTS ({})", if exists.negated { "NOT " } else { "" }, text()))
            }
            Expr::InSubquery(InSubquery { expr, negated, .. }) => {
                expr.clone().in_list(vec![verbatim(text())], *negated)
            }
            Expr::SetComparison(SetComparison { expr, op, quantifier, .. }) => {
                binary_expr(*expr.clone(), *op, verbatim(format!("{quantifier} ({})", text())))
            }
            _ => expr.unalias(),
        }))
    };
    let inlined = expr.clone().transform_down_up(enter, leave).map_or(expr.clone(), |t| t.data);
    let dialect =
        CustomDialectBuilder::new().with_interval_style(IntervalStyle::PostgresVerbose).build();
    let text = match Unparser::new(&dialect).with_pretty(true).expr_to_sql(&inlined) {
        Ok(unparsed) => unparsed.to_string(),
        Err(_) => inlined.human_display().to_string(),
    };
    match inlined {
        Expr::AggregateFunction(_) | Expr::WindowFunction(_) => {
            DEFAULTS.iter().fold(text, |text, (long, short)| text.replace(long, short))
        }
        _ => text,
    }
}

impl Role {
    /// The role of an input that had `inner`, in an expression that uses it as `self`.
    pub fn over(self, inner: Self) -> Self {
        if self.kind() == Kind::Indirect { self } else { self.max(inner) }
    }

    /// Whether that expression, and not the inner one, then describes the edge.
    pub(crate) fn restates(self, inner: Self) -> bool {
        self.kind() == Kind::Indirect || (self != Self::Identity && inner.kind() == Kind::Direct)
    }
}
