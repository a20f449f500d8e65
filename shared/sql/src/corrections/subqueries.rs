//! Subqueries and `LATERAL` as joins, wherever they stand and whatever they hold.
//!
//! ```text
//! before  Projection EXISTS (Filter b.parent = outer(a.id))     after  Projection coalesce(n, 0) > 0
//!           a                                                            LeftJoin a.id = d.id
//!                                                                          a
//!                                                                          Aggregate d.id, count(*) AS n
//!                                                                            Join b.parent = d.id
//! ```
//!
//! There `d` is the [`Domain`]. DataFusion runs a few shapes faster than that, and rightly, and
//! keeps those. Of the rest it rejects most only when a tick comes, and gets nulls wrong in others.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::functions::core::coalesce;
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::functions_aggregate::min_max::{max, min};
use datafusion::logical_expr::expr::{InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, ExprSchemable, Join, JoinType, LogicalPlan, LogicalPlanBuilder,
    Operator, Subquery, binary_expr, lit, when,
};
use ticklake_pg::typed::Typing;
use ticklake_pg::typed::call::{Call, Shown};
use ticklake_pg::typed::row::Value;

use super::domain::{Domain, Namer, outer_columns};
use crate::Result;
use crate::plans::{all_columns, filter, named, project};

pub(super) fn to_joins(plan: LogicalPlan, typing: &Typing) -> Result<LogicalPlan> {
    let namer = Namer::default();
    let joined = plan.transform_up_with_subqueries(|node| {
        let node = match node {
            LogicalPlan::Join(join) => lateral(join, &namer, typing)?,
            other => in_expressions(other, &namer, typing)?,
        };
        Ok(Transformed::yes(node))
    })?;
    // What marked a lateral subquery has done its work.
    let unmarked = joined.data.transform_up_with_subqueries(|node| {
        node.map_children(|input| match input {
            LogicalPlan::Subquery(inner) => {
                Ok(Transformed::yes(Arc::unwrap_or_clone(inner.subquery)))
            }
            other => Ok(Transformed::no(other)),
        })
    });
    Ok(unmarked?.data)
}

fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery)
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => Some(subquery),
        Expr::Exists(exists) => Some(&exists.subquery),
        _ => None,
    }
}

pub(super) fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(subquery_of(part).is_some())).unwrap_or(true)
}

fn lateral(join: Join, namer: &Namer, typing: &Typing) -> Result<LogicalPlan> {
    let is_lateral = join.right.exists(|node| Ok(matches!(node, LogicalPlan::Subquery(_))))?;
    if !is_lateral
        || !outer_columns(&join.right)?.iter().any(|column| join.left.schema().has_column(column))
    {
        return in_expressions(LogicalPlan::Join(join), namer, typing);
    }
    let domain = Domain::new(&join.left, &join.right, namer)?;
    let rows = domain.carry(&join.right)?;
    let rows = project(&rows, [all_columns(&join.right), domain.bare_keys(&rows)?].concat())?;
    let condition = conjunction(domain.matches(&rows)?.into_iter().chain(join.filter));
    let both =
        LogicalPlanBuilder::from(join.left).join_on(rows, join.join_type, condition)?.build()?;
    let kept = join.schema.columns().into_iter().map(Expr::Column).collect();
    project(&in_expressions(both, namer, typing)?, kept)
}

fn in_expressions(node: LogicalPlan, namer: &Namer, typing: &Typing) -> Result<LogicalPlan> {
    if !node.expressions().iter().any(has_subquery) {
        return Ok(node);
    }
    if let LogicalPlan::Join(
        join @ Join { join_type: JoinType::Inner, filter: Some(condition), .. },
    ) = &node
    {
        let pairs = LogicalPlan::Join(Join { filter: None, ..join.clone() });
        return in_expressions(filter(&pairs, condition.clone())?, namer, typing);
    }
    let mut kept = Vec::new();
    if let LogicalPlan::Filter(own) = &node {
        kept = left_to_datafusion(&own.predicate, &own.input)?;
        // The other conditions go first, or a domain would be taken of `FROM a, b` unjoined.
        let conditions = split_conjunction(&own.predicate).into_iter().cloned();
        let (own_joins, others): (Vec<_>, Vec<_>) =
            conditions.partition(|condition| has_subquery(condition) && !kept.contains(condition));
        if let (Some(others), Some(own_joins)) = (conjunction(others), conjunction(own_joins)) {
            let narrowed = filter(&filter(&own.input, others)?, own_joins)?;
            return in_expressions(narrowed, namer, typing);
        }
    }
    let inputs = node.inputs().into_iter().map(|input| Outer {
        rows: input.clone(),
        plain: input.clone(),
        namer,
    });
    let mut inputs: Vec<_> = inputs.collect();
    let names = NamePreserver::new(&node);
    let mut columns = all_columns(&node);
    let node = node.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(Transformed::yes(name.restore(replace(expr, &kept, &mut inputs, typing)?)))
    })?;
    let mut inputs = inputs.into_iter().map(|input| input.rows);
    let node =
        node.data.map_children(|input| Ok(Transformed::yes(inputs.next().unwrap_or(input))))?;
    let node = node.data.recompute_schema()?;
    if node.schema().fields().len() == columns.len() {
        return Ok(node);
    }
    // DataFusion drops the number of the grouping set once it has computed `grouping()`.
    columns.retain(|column| column.qualified_name().1 != Aggregate::INTERNAL_GROUPING_ID);
    project(&node, columns)
}

/// `expr` with each subquery that is not among `kept` read from columns that are added to an input.
fn replace(expr: Expr, kept: &[Expr], inputs: &mut [Outer], typing: &Typing) -> Result<Expr> {
    if kept.contains(&expr) {
        return Ok(expr);
    }
    // A condition is kept only where it alone decides, so only an AND passes `kept` on.
    let is_and = matches!(expr, Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }));
    let scalars: Vec<_> =
        kept.iter().filter(|part| matches!(part, Expr::ScalarSubquery(_))).cloned().collect();
    let kept = if is_and { kept } else { &scalars };
    let expr =
        expr.map_children(|part| replace(part, kept, inputs, typing).map(Transformed::yes))?.data;
    let Some(Subquery { subquery, .. }) = subquery_of(&expr) else { return Ok(expr) };
    let mut read = outer_columns(subquery)?;
    if let (Expr::ScalarSubquery(own), true) = (&expr, read.is_empty()) {
        // Without a row it is null, although DataFusion takes `(SELECT 1 ...)` never to be.
        let data_type = own.subquery.schema().field(0).data_type().clone();
        return Ok(Call::fence(data_type).of(typing, vec![expr]));
    }
    read.extend(expr.column_refs().into_iter().cloned());
    read.retain(|column| inputs.iter().any(|input| input.rows.schema().has_column(column)));
    let has_all =
        |input: &&mut Outer| read.iter().all(|column| input.rows.schema().has_column(column));
    let Some(outer) = inputs.iter_mut().find(has_all) else {
        return plan_err!(
            "a subquery in the ON of an outer join cannot read both of its sides; move it into a LATERAL subquery"
        );
    };
    let negated_if = |negated: bool, test: Expr| if negated { !test } else { test };
    match &expr {
        Expr::Exists(exists) => Ok(negated_if(exists.negated, outer.exists(subquery)?)),
        Expr::InSubquery(own) => {
            Ok(negated_if(own.negated, outer.any(&own.expr, Operator::Eq, subquery)?))
        }
        Expr::SetComparison(own) => match (own.quantifier, own.op.negate()) {
            (SetQuantifier::Any, Some(_)) => outer.any(&own.expr, own.op, subquery),
            (SetQuantifier::All, Some(opposite)) => Ok(!outer.any(&own.expr, opposite, subquery)?),
            _ => plan_err!("ANY and ALL take a comparison, such as = or <"),
        },
        _ => outer.scalar(subquery, typing),
    }
}

/// The rows that subqueries are computed for.
struct Outer<'a> {
    /// With the columns that have been added so far.
    rows: LogicalPlan,
    /// Without them.
    plain: LogicalPlan,
    namer: &'a Namer,
}

impl Outer<'_> {
    /// Adds what `aggregates` make of each row's subquery, or its one row where there are none.
    /// All are null where it has no rows.
    fn join<const N: usize>(
        &mut self,
        subquery: &LogicalPlan,
        values: [Expr; N],
        aggregates: bool,
    ) -> Result<[Expr; N]> {
        let is_added = |column: &_| {
            self.rows.schema().has_column(column) && !self.plain.schema().has_column(column)
        };
        let source =
            if outer_columns(subquery)?.iter().any(is_added) { &self.rows } else { &self.plain };
        let domain = Domain::new(source, subquery, self.namer)?;
        let names = [(); N].map(|()| self.namer.fresh());
        let values: Vec<_> =
            values.into_iter().zip(&names).map(|(value, name)| value.alias(name)).collect();
        let rows = domain.carry(subquery)?;
        let keys = domain.bare_keys(&rows)?;
        let answers = if aggregates {
            LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(rows), keys, values)?)
        } else {
            project(&rows, [keys, values].concat())?
        };
        let condition = domain.matches(&answers)?.unwrap_or(lit(true));
        self.rows = LogicalPlanBuilder::from(self.rows.clone())
            .join_on(answers, JoinType::Left, [condition])?
            .build()?;
        Ok(names.map(|name| Expr::Column(datafusion::common::Column::new_unqualified(name))))
    }

    fn exists(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        let [rows] = self.join(subquery, [count(lit(1_i64))], true)?;
        Ok(or_zero(rows).gt(lit(0_i64)))
    }

    fn scalar(&mut self, subquery: &LogicalPlan, typing: &Typing) -> Result<Expr> {
        let value = all_columns(subquery).swap_remove(0);
        if subquery.max_rows().is_some_and(|rows| rows <= 1) {
            let [value] = self.join(subquery, [value], false)?;
            return Ok(value);
        }
        let is_sortable = !value.get_type(subquery.schema())?.is_nested();
        let order = is_sortable.then(|| value.clone().sort(true, false));
        let first = first_value(value, order.into_iter().collect());
        let [rows, value] = self.join(subquery, [count(lit(1_i64)), first], true)?;
        let is_single = Call::by_row(
            Shown::Function("is_single".into()),
            DataType::Boolean,
            |row| {
                match row.integer(0) {
                0 | 1 => Ok(Value::Boolean(true)),
                _ => Err("a subquery that is used as a value gives more than one row; aggregate it, or add ORDER BY and LIMIT 1".into()),
            }
            },
        );
        when(is_single.of(typing, vec![rows]), value).end()
    }

    /// True where `value` compares so with some row; else null where a null is among them; else false.
    fn any(&mut self, value: &Expr, operator: Operator, subquery: &LogicalPlan) -> Result<Expr> {
        let name = self.namer.fresh();
        let subquery = project(subquery, vec![all_columns(subquery).swap_remove(0).alias(&name)])?;
        let item = named(&subquery, &name)?;
        let all = count(lit(1_i64));
        let known = count(item.clone());
        let (found, [all, known]) = if operator == Operator::Eq {
            let equal = filter(&subquery, self.as_outer(value)?.eq(item))?;
            (self.exists(&equal)?, self.join(&subquery, [all, known], true)?)
        } else {
            let [all, known, least, greatest] =
                self.join(&subquery, [all, known, min(item.clone()), max(item)], true)?;
            let holds_for = |end| binary_expr(value.clone(), operator, end);
            (holds_for(least).or(holds_for(greatest)), [all, known])
        };
        let all = or_zero(all);
        let known = or_zero(known);
        let is_unknown = all.clone().gt(known).or(value.clone().is_null().and(all.gt(lit(0_i64))));
        when(found, lit(true))
            .when(is_unknown, lit(ScalarValue::Boolean(None)))
            .otherwise(lit(false))
    }

    /// `value` as a subquery reads it.
    fn as_outer(&self, value: &Expr) -> Result<Expr> {
        let outer = value.clone().transform_up(|part| match &part {
            Expr::Column(column) => {
                let (table, field) = self.rows.schema().qualified_field_from_column(column)?;
                Ok(Transformed::yes(Expr::OuterReferenceColumn(
                    field.clone(),
                    (table, field).into(),
                )))
            }
            _ => Ok(Transformed::no(part)),
        });
        Ok(outer?.data)
    }
}

fn or_zero(count: Expr) -> Expr {
    coalesce().call(vec![count, lit(0_i64)])
}

/// The subqueries of a `WHERE` that DataFusion turns into a semi join, an anti join or a join to
/// groups, and which then need no domain.
fn left_to_datafusion(predicate: &Expr, input: &LogicalPlan) -> Result<Vec<Expr>> {
    let mut kept = Vec::new();
    let reads_only_input = |plan: &LogicalPlan| {
        Result::<_>::Ok(outer_columns(plan)?.iter().all(|column| input.schema().has_column(column)))
    };
    for condition in split_conjunction(predicate) {
        let is_kept = match condition {
            Expr::Exists(exists) => {
                let plan = &exists.subquery.subquery;
                reads_only_input(plan)? && only_filters(plan, &|_| true)?
            }
            Expr::InSubquery(own) => {
                let plan = &own.subquery.subquery;
                match own.negated {
                    // Its nulls are right only where the value is the key of a hash join.
                    true => is_column(&own.expr) && outer_columns(plan)?.is_empty(),
                    false => {
                        let is_plain = own.expr.any_column_refs()
                            && !has_subquery(&own.expr)
                            && !own.expr.contains_outer();
                        is_plain && reads_only_input(plan)? && only_filters(plan, &|_| true)?
                    }
                }
            }
            _ => false,
        };
        kept.extend(is_kept.then(|| condition.clone()));
    }
    predicate.apply(|part| {
        if let Expr::ScalarSubquery(own) = part
            && reads_only_input(&own.subquery)?
            && is_total_by_keys(&own.subquery)?
        {
            kept.push(part.clone());
        }
        Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
    })?;
    Ok(kept)
}

/// A column, as it is or converted.
fn is_column(value: &Expr) -> bool {
    match Call::of_expr(value) {
        Some((call, [inner])) => {
            matches!(call.shown, Shown::Implicit | Shown::Key) && is_column(inner)
        }
        _ => matches!(value, Expr::Column(_)),
    }
}

/// Whether the outer columns are read only by one `WHERE` at the top, in conditions that `fit`.
fn only_filters(plan: &LogicalPlan, fit: &dyn Fn(&Expr) -> bool) -> Result<bool> {
    Ok(match plan {
        _ if outer_columns(plan)?.is_empty() => true,
        LogicalPlan::Projection(own) => {
            !own.expr.iter().any(Expr::contains_outer) && only_filters(&own.input, fit)?
        }
        LogicalPlan::Filter(own) => {
            let mut correlated =
                split_conjunction(&own.predicate).into_iter().filter(|part| part.contains_outer());
            outer_columns(&own.input)?.is_empty()
                && correlated.all(|part| !has_subquery(part) && fit(part))
        }
        _ => false,
    })
}

/// Whether it is like `SELECT 0.2 * avg(x) FROM t WHERE t.key = outer.key`.
fn is_total_by_keys(plan: &LogicalPlan) -> Result<bool> {
    let LogicalPlan::Projection(top) = plan else { return Ok(false) };
    let LogicalPlan::Aggregate(total) = top.input.as_ref() else { return Ok(false) };
    let is_key = |condition: &Expr| match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => matches!(
            (left.as_ref(), right.as_ref()),
            (Expr::Column(_), Expr::OuterReferenceColumn(..))
                | (Expr::OuterReferenceColumn(..), Expr::Column(_))
        ),
        _ => false,
    };
    let is_plain = |expr: &Expr| !expr.contains_outer() && !has_subquery(expr);
    Ok(total.group_expr.is_empty()
        && top.expr.iter().chain(&total.aggr_expr).all(is_plain)
        && only_filters(&total.input, &is_key)?)
}
