//! Runs a correlated subquery once for all the outer rows, for [`super::subqueries`].
//!
//! The *domain* is the distinct values of the outer columns that the subquery reads. It is joined
//! in at the bottom of the subquery and carried to the top, and each group, window and limit on the
//! way is taken per value. This is Neumann and Kemper's "Unnesting Arbitrary Queries" (2015).

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, plan_err};
use datafusion::functions::core::coalesce;
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::builder::unnest_with_options;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, FetchType, Join, JoinType, Limit, LogicalPlan,
    LogicalPlanBuilder, Operator, SkipType, SortExpr, Union, binary_expr, cast, lit,
};

use crate::Result;
use crate::plans::{all_columns, filter, named, project, renamed};

/// The alias of a domain. Its rows only repeat the outer ones, so `why` does not follow them.
pub const OUTER_VALUES: &str = "outer values";

/// Makes names for columns. No folded name has a space, so none of the user's is among them.
#[derive(Default)]
pub(super) struct Namer(Cell<usize>);

impl Namer {
    pub fn fresh(&self) -> String {
        format!("subquery {}", self.0.replace(self.0.get() + 1))
    }
}

/// The columns of enclosing queries that `plan` reads. Subqueries in its expressions have been
/// turned into joins, unless they read nothing from further out.
pub(super) fn outer_columns(plan: &LogicalPlan) -> Result<Vec<Column>> {
    let mut found = Vec::new();
    plan.apply(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                if let Expr::OuterReferenceColumn(_, column) = part
                    && !found.contains(column)
                {
                    found.push(column.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(found)
}

pub(super) struct Domain<'a> {
    /// The outer columns, and the name that each has in the domain.
    columns: Vec<(Column, String)>,
    values: LogicalPlan,
    namer: &'a Namer,
}

impl<'a> Domain<'a> {
    /// Of the columns of `outer` that `subquery` reads.
    pub fn new(outer: &LogicalPlan, subquery: &LogicalPlan, namer: &'a Namer) -> Result<Self> {
        let read =
            outer_columns(subquery)?.into_iter().filter(|column| outer.schema().has_column(column));
        let columns: Vec<_> = read.map(|column| (column, namer.fresh())).collect();
        let exprs = columns.iter().map(|(column, name)| Expr::Column(column.clone()).alias(name));
        let values = LogicalPlanBuilder::from(project(outer, exprs.collect())?);
        let values = values.distinct()?.alias(OUTER_VALUES)?.build()?;
        Ok(Self { columns, values, namer })
    }

    /// The domain's columns in a plan that carries them.
    pub fn keys(&self, plan: &LogicalPlan) -> Result<Vec<Expr>> {
        self.columns.iter().map(|(_, name)| named(plan, name)).collect()
    }

    /// The same without a table's name, so that they clash with nothing in a join.
    pub fn bare_keys(&self, plan: &LogicalPlan) -> Result<Vec<Expr>> {
        self.columns.iter().map(|(_, name)| Ok(named(plan, name)?.alias(name))).collect()
    }

    /// Pairs each outer row with the rows of `answers` that are for its values.
    pub fn matches(&self, answers: &LogicalPlan) -> Result<Option<Expr>> {
        let outer = self.columns.iter().map(|(column, _)| Expr::Column(column.clone()));
        Ok(same(outer.collect(), self.keys(answers)?))
    }

    /// `plan` for each value of the domain: its own columns, and the domain's among or after them.
    pub fn carry(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        if self.columns.is_empty() {
            return Ok(plan.clone());
        }
        if !self.is_read_by(plan)? {
            return LogicalPlanBuilder::from(plan.clone()).cross_join(self.values.clone())?.build();
        }
        match plan {
            LogicalPlan::Subquery(inner) => self.carry(&inner.subquery),
            // Only a limit makes anything of a subquery's order.
            LogicalPlan::Sort(sort) => self.carry(&sort.input),
            LogicalPlan::Limit(limit) => self.limit(limit, &limit.input),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Union(union) => {
                let branch = |input: &Arc<LogicalPlan>| {
                    let rows = self.carry(input)?;
                    let own = renamed(all_columns(input), &union.schema);
                    project(&rows, [own, self.bare_keys(&rows)?].concat()).map(Arc::new)
                };
                let branches = union.inputs.iter().map(branch).collect::<Result<_>>()?;
                Union::try_new_with_loose_types(branches).map(LogicalPlan::Union)
            }
            _ => match plan.inputs()[..] {
                [input] => self.above(plan, self.carry(input)?),
                _ => plan_err!(
                    "a recursive query cannot read an outer query's columns; join to it instead"
                ),
            },
        }
    }

    /// The operator `plan`, on `input`, which carries the domain.
    fn above(&self, plan: &LogicalPlan, input: LogicalPlan) -> Result<LogicalPlan> {
        let keys = self.keys(&input)?;
        let bound = |exprs: &[Expr]| self.bind_all(exprs, &input);
        let builder = LogicalPlanBuilder::from(input.clone());
        match plan {
            LogicalPlan::Filter(own) => filter(&input, self.bind(&own.predicate, &input)?),
            LogicalPlan::Projection(own) => {
                project(&input, [renamed(bound(&own.expr)?, &own.schema), keys].concat())
            }
            LogicalPlan::SubqueryAlias(own) => {
                let names = own.schema.fields().iter().map(|field| field.name());
                let columns = all_columns(&own.input)
                    .into_iter()
                    .zip(names)
                    .map(|(column, name)| column.alias(name));
                LogicalPlanBuilder::from(project(&input, columns.chain(keys).collect())?)
                    .alias(own.alias.clone())?
                    .build()
            }
            LogicalPlan::Distinct(Distinct::All(_)) => builder.distinct()?.build(),
            LogicalPlan::Distinct(Distinct::On(own)) => {
                let order =
                    self.bind_order(own.sort_expr.as_deref().unwrap_or_default(), &input)?;
                let (rows, position) = self.numbered(&input, bound(&own.on_expr)?, order)?;
                let firsts = filter(&rows, position.eq(lit(1_i64)))?;
                project(&firsts, [renamed(bound(&own.select_expr)?, &own.schema), keys].concat())
            }
            LogicalPlan::Window(own) => {
                let per_value = |part: Expr| match part {
                    Expr::WindowFunction(mut call) => {
                        call.params.partition_by.extend(keys.iter().cloned());
                        Ok(Transformed::yes(Expr::WindowFunction(call)))
                    }
                    other => Ok(Transformed::no(other)),
                };
                let windows = own.window_expr.iter().map(|expr| {
                    let window = self.bind(expr, &input)?.transform_up(per_value)?.data;
                    Ok(window.unalias().alias(expr.schema_name().to_string()))
                });
                builder.window(windows.collect::<Result<Vec<_>>>()?)?.build()
            }
            LogicalPlan::Unnest(own) => {
                unnest_with_options(input, own.exec_columns.clone(), own.options.clone())
            }
            _ => {
                plan_err!("this subquery cannot read an outer query's columns; write it as a join")
            }
        }
    }

    fn aggregate(&self, own: &Aggregate) -> Result<LogicalPlan> {
        if matches!(own.group_expr[..], [Expr::GroupingSet(_)]) {
            return plan_err!(
                "a subquery with grouping sets cannot read an outer query's columns; write it as a join"
            );
        }
        let input = self.carry(&own.input)?;
        let exprs =
            self.bind_all(&[own.group_expr.clone(), own.aggr_expr.clone()].concat(), &input)?;
        let mut groups = renamed(exprs, &own.schema);
        let aggregates = groups.split_off(own.group_expr.len());
        groups.extend(self.keys(&input)?);
        let grouped =
            LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), groups, aggregates)?);
        if !own.group_expr.is_empty() {
            return Ok(grouped);
        }
        // Without GROUP BY, even a value that has no rows has a total.
        let (grouped, keys) = self.set_apart(&grouped, &own.schema)?;
        let condition = same(self.keys(&self.values)?, keys);
        let all = LogicalPlanBuilder::from(self.values.clone())
            .join_on(grouped, JoinType::Left, condition)?
            .build()?;
        let total =
            |(column, aggregate): (Column, &Expr)| match aggregate.clone().unalias_nested().data {
                Expr::AggregateFunction(call) if call.func.name() == "count" => coalesce()
                    .call(vec![Expr::Column(column.clone()), lit(0_i64)])
                    .alias(column.name),
                _ => Expr::Column(column),
            };
        let totals = own.schema.columns().into_iter().zip(&own.aggr_expr).map(total);
        project(&all, totals.chain(self.keys(&all)?).collect())
    }

    /// `below` is the limit's input, or what is left of it on the way down to its `ORDER BY`.
    fn limit(&self, limit: &Limit, below: &LogicalPlan) -> Result<LogicalPlan> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return plan_err!(
                "in a subquery that reads an outer query's columns, LIMIT and OFFSET must be numbers"
            );
        };
        let (input, order) = match below {
            LogicalPlan::Projection(own) => {
                return self.above(below, self.limit(limit, &own.input)?);
            }
            LogicalPlan::Sort(sort) => (sort.input.as_ref(), &sort.expr[..]),
            unordered => (unordered, &[][..]),
        };
        let input = self.carry(input)?;
        let (rows, position) =
            self.numbered(&input, Vec::new(), self.bind_order(order, &input)?)?;
        let last = fetch.map_or(i64::MAX, |fetch| (skip as i64).saturating_add(fetch as i64));
        let kept =
            filter(&rows, position.clone().gt(lit(skip as i64)).and(position.lt_eq(lit(last))))?;
        project(&kept, all_columns(&input))
    }

    /// `rows` with each one's position among those of its value and its `partition`.
    fn numbered(
        &self,
        rows: &LogicalPlan,
        partition: Vec<Expr>,
        order: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Expr)> {
        let name = self.namer.fresh();
        let position = row_number()
            .partition_by([self.keys(rows)?, partition].concat())
            .order_by(order)
            .build()?;
        let rows =
            LogicalPlanBuilder::from(rows.clone()).window([position.alias(&name)])?.build()?;
        let position = cast(named(&rows, &name)?, arrow::datatypes::DataType::Int64);
        Ok((rows, position))
    }

    fn join(&self, own: &Join) -> Result<LogicalPlan> {
        use JoinType::{Full, Inner, Left, LeftAnti, LeftSemi, Right};
        let pairs = own.on.iter().map(|(left, right)| {
            let equal = if own.null_equality == datafusion::common::NullEquality::NullEqualsNull {
                Operator::IsNotDistinctFrom
            } else {
                Operator::Eq
            };
            binary_expr(left.clone(), equal, right.clone())
        });
        let condition = conjunction(pairs.chain(own.filter.clone()));
        let joined =
            |left: &LogicalPlan, right: LogicalPlan, with: &LogicalPlan, keys: Option<Expr>| {
                let condition =
                    condition.as_ref().map(|condition| self.bind(condition, with)).transpose()?;
                let condition = conjunction(condition.into_iter().chain(keys)).unwrap_or(lit(true));
                LogicalPlanBuilder::from(left.clone())
                    .join_on(right, own.join_type, [condition])?
                    .build()
            };
        let keeps_left = matches!(own.join_type, Inner | Left | LeftSemi | LeftAnti);
        if keeps_left && !self.is_read_by(&own.right)? {
            let left = self.carry(&own.left)?;
            return joined(&left, own.right.as_ref().clone(), &left, None);
        }
        if matches!(own.join_type, Inner | Right) && !self.is_read_by(&own.left)? {
            let right = self.carry(&own.right)?;
            return joined(&own.left, right.clone(), &right, None);
        }
        let left = self.carry(&own.left)?;
        let (right, right_keys) = self.set_apart(&self.carry(&own.right)?, own.right.schema())?;
        let left_keys = self.keys(&left)?;
        let both = joined(&left, right, &left, same(left_keys.clone(), right_keys.clone()))?;
        let keys = left_keys.into_iter().zip(right_keys).zip(&self.columns).map(
            |((left, right), (_, name))| match own.join_type {
                _ if keeps_left => left,
                Full => coalesce().call(vec![left, right]).alias(name),
                _ => right.alias(name),
            },
        );
        project(&both, own.schema.columns().into_iter().map(Expr::Column).chain(keys).collect())
    }

    /// `rows` with the columns of `own`, and the domain's under new names, which are returned too.
    fn set_apart(&self, rows: &LogicalPlan, own: &DFSchema) -> Result<(LogicalPlan, Vec<Expr>)> {
        let names: Vec<_> = self.columns.iter().map(|_| self.namer.fresh()).collect();
        let keys = self.keys(rows)?.into_iter().zip(&names).map(|(key, name)| key.alias(name));
        let rows =
            project(rows, own.columns().into_iter().map(Expr::Column).chain(keys).collect())?;
        let keys = names.iter().map(|name| named(&rows, name)).collect::<Result<_>>()?;
        Ok((rows, keys))
    }

    fn is_read_by(&self, plan: &LogicalPlan) -> Result<bool> {
        let read = outer_columns(plan)?;
        Ok(self.columns.iter().any(|(column, _)| read.contains(column)))
    }

    /// `expr` with the domain's columns, as `input` has them, in place of the outer ones.
    fn bind(&self, expr: &Expr, input: &LogicalPlan) -> Result<Expr> {
        let bound = expr.clone().transform_up(|part| {
            let Expr::OuterReferenceColumn(_, outer) = &part else {
                return Ok(Transformed::no(part));
            };
            match self.columns.iter().find(|(column, _)| column == outer) {
                Some((_, name)) => named(input, name).map(Transformed::yes),
                None => Ok(Transformed::no(part)),
            }
        });
        Ok(bound?.data)
    }

    fn bind_all(&self, exprs: &[Expr], input: &LogicalPlan) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.bind(expr, input)).collect()
    }

    fn bind_order(&self, order: &[SortExpr], input: &LogicalPlan) -> Result<Vec<SortExpr>> {
        order.iter().map(|sort| Ok(sort.with_expr(self.bind(&sort.expr, input)?))).collect()
    }
}

/// A null is a value of the domain like any other.
fn same(left: Vec<Expr>, right: Vec<Expr>) -> Option<Expr> {
    conjunction(
        left.into_iter().zip(right).map(|(a, b)| binary_expr(a, Operator::IsNotDistinctFrom, b)),
    )
}
