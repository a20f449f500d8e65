//! Rewrites a plan into a tagged one, an operator at a time. An operator that is not known here
//! stops the trace.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::builder::unnest_with_options;
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, FetchType, Filter, Limit, LogicalPlan, Projection, SkipType,
    Sort, SubqueryAlias, Union, Unnest, Volatility, lit,
};

use crate::tagged::{Extent, Needs, Tag, Tagged, Tags, tag_columns, tag_name};
use crate::{Leaves, Stop};
use ticklake_sql::OUTER_VALUES;
use ticklake_sql::pack::pack;
use ticklake_sql::plans::{all_columns, filter, named, project, renamed};

pub(crate) type Traced<T = Tagged> = Result<T, Stop>;

pub(crate) fn inexact<T>(reason: impl Into<String>) -> Traced<T> {
    Err(Stop::Inexact(reason.into()))
}

pub(crate) struct Tracer<'a> {
    leaves: &'a Leaves,
    pub tags: Vec<Tag>,
    /// Plans that must have no row, each with what a row would mean.
    pub guards: Vec<(LogicalPlan, String)>,
    /// How many helper columns have been named.
    pub helpers: usize,
}

impl<'a> Tracer<'a> {
    pub fn new(leaves: &'a Leaves) -> Self {
        Self { leaves, tags: Vec::new(), guards: Vec::new(), helpers: 0 }
    }

    pub fn trace(&mut self, plan: &LogicalPlan) -> Traced {
        match plan {
            LogicalPlan::TableScan(scan) => self.scan(plan, scan.table_name.table()),
            LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => self.constants(plan),
            LogicalPlan::Projection(projection) => {
                let input = self.trace(&projection.input)?;
                self.projection(projection, input)
            }
            LogicalPlan::Filter(filter) => self.filter(filter),
            LogicalPlan::SubqueryAlias(alias) if alias.alias.table() == OUTER_VALUES => {
                Ok(Tagged::plain(plan.clone(), plan.schema()))
            }
            LogicalPlan::SubqueryAlias(alias) => self.alias(alias),
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
                Ok(sorted(self.trace(&sort.input)?, sort))
            }
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Aggregate(by) => {
                let input = self.trace(&by.input)?;
                self.group(input, &by.group_expr, &by.aggr_expr, &by.schema)
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let input = self.trace(input)?;
                let keys = input.values();
                self.group(input, &keys, &[], plan.schema())
            }
            LogicalPlan::Distinct(Distinct::On(_)) => {
                inexact("it uses DISTINCT ON; a filter on row_number() can be traced")
            }
            LogicalPlan::RecursiveQuery(_) => inexact("it uses a recursive CTE"),
            other => inexact(format!("it has a step that is not traced ({})", other.display())),
        }
    }

    /// Makes a tag, and gives `to` a column for it.
    pub fn attach(&mut self, to: &mut Tagged, tag: Tag, value: Expr) -> Traced<usize> {
        self.tags.push(tag);
        to.carry(self.tags.len() - 1, value)?;
        Ok(self.tags.len() - 1)
    }

    /// What `exprs` depend on. A subquery among them gets its tag on `input`.
    pub fn needs<'e>(
        &mut self,
        input: &mut Tagged,
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> Traced<Needs> {
        let mut needs = Needs::default();
        let mut parts = Vec::new();
        for expr in exprs {
            expr.apply(|part| {
                parts.push(part);
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        for part in parts {
            match part {
                Expr::Column(column) => {
                    needs.add(&input.columns[input.schema.index_of_column(column)?]);
                }
                Expr::ScalarFunction(call)
                    if call.func.signature().volatility != Volatility::Immutable =>
                {
                    needs.unstable = Some(format!("{}()", call.name()));
                }
                Expr::ScalarSubquery(inner) if inner.outer_ref_columns.is_empty() => {
                    needs.add(&self.scalar(input, &inner.subquery)?);
                }
                Expr::ScalarSubquery(_)
                | Expr::Exists(_)
                | Expr::InSubquery(_)
                | Expr::SetComparison(_)
                | Expr::OuterReferenceColumn(..) => {
                    return inexact("it has a subquery that cannot be run as a join");
                }
                _ => {}
            }
        }
        Ok(needs)
    }

    /// `needs` have decided which rows `kept` has, so they are now part of what makes each.
    pub fn decide(&mut self, kept: &mut Tagged, needs: &Needs) -> Traced<()> {
        self.repeatable(kept, needs)?;
        kept.row.extend(&needs.tags);
        Ok(())
    }

    pub fn repeatable(&mut self, rows: &Tagged, needs: &Needs) -> Traced<()> {
        match &needs.unstable {
            Some(call) => {
                inexact(format!("its rows depend on {call}, which a second run may not repeat"))
            }
            None => self.settle_ties(rows, needs),
        }
    }

    /// Stops the trace if any of `rows` owes a value of `needs` to a tie.
    pub fn settle_ties(&mut self, rows: &Tagged, needs: &Needs) -> Traced<()> {
        for tie in &needs.ties {
            if let Tag::Tie(function) = &self.tags[*tie] {
                let tied = filter(&rows.plan, named(&rows.plan, &tag_name(*tie))?.is_not_null())?;
                let reason = format!(
                    "{function}() met rows that its ORDER BY does not tell apart; add a key to it"
                );
                self.guards.push((tied, reason));
            }
        }
        Ok(())
    }

    /// Keeps the rows that were asked about. The question is no part of what made them.
    pub fn choose(&mut self, mut all: Tagged, condition: &Expr) -> Traced {
        let columns: Vec<_> =
            condition.column_refs().into_iter().cloned().map(Expr::Column).collect();
        let needs = self.needs(&mut all, &columns)?;
        all.plan = filter(&all.plan, condition.clone())?;
        self.repeatable(&all, &needs)?;
        Ok(all)
    }

    fn scan(&mut self, plan: &LogicalPlan, name: &str) -> Traced {
        let mut rows = Tagged::plain(plan.clone(), plan.schema());
        if let Some(identity) = self.leaves.get(name) {
            let identity = identity.iter().map(|column| named(plan, column));
            self.leaf(&mut rows, name, identity.collect::<ticklake_sql::Result<_>>()?)?;
        }
        Ok(rows)
    }

    fn leaf(&mut self, rows: &mut Tagged, name: &str, identity: Vec<Expr>) -> Traced<()> {
        let kinds = identity.iter().map(|part| part.get_type(rows.plan.schema()));
        let tag =
            Tag::Leaf { name: name.to_owned(), kinds: kinds.collect::<ticklake_sql::Result<_>>()? };
        let tag = self.attach(rows, tag, pack(identity))?;
        rows.row.insert(tag);
        Ok(())
    }

    fn constants(&mut self, plan: &LogicalPlan) -> Traced {
        let mut rows = Tagged::plain(plan.clone(), plan.schema());
        let needs = self.needs(&mut rows, &plan.expressions())?;
        rows.columns.fill(needs);
        Ok(rows)
    }

    fn scalar(&mut self, input: &mut Tagged, subquery: &LogicalPlan) -> Traced<Needs> {
        let inner = self.trace(subquery)?;
        let value = &inner.columns[0];
        self.settle_ties(&inner, value)?;
        let key = pack(Vec::new());
        let follow = &inner.row | &value.tags;
        let whole = pack(vec![key.clone(), lit(0_i64), lit(0_i64)]);
        let tag = Tag::Rows { members: Box::new(inner.plan), key, extent: Extent::All, follow };
        let tags = Tags::from([self.attach(input, tag, whole)?]);
        Ok(Needs { tags, unstable: value.unstable.clone(), ..Needs::default() })
    }

    fn projection(&mut self, projection: &Projection, mut input: Tagged) -> Traced {
        let columns = projection.expr.iter().map(|expr| self.needs(&mut input, [expr]));
        let columns = columns.collect::<Traced<_>>()?;
        let mut exprs = renamed(projection.expr.clone(), &projection.schema);
        exprs.extend(tag_columns(&input.plan, &input.carried)?);
        let plan = project(&input.plan, exprs)?;
        let schema = projection.schema.clone();
        Ok(Tagged { plan, schema, columns, ..input })
    }

    fn filter(&mut self, Filter { predicate, input, .. }: &Filter) -> Traced {
        let mut rows = self.trace(input)?;
        let needs = self.needs(&mut rows, [predicate])?;
        rows.plan = filter(&rows.plan, predicate.clone())?;
        if let Expr::IsNotNull(value) = predicate
            && let Expr::ScalarFunction(call) = value.as_ref()
            && self.leaves.contains_key(call.name())
        {
            let identity = std::iter::once(value.as_ref()).chain(&call.args).cloned().collect();
            self.leaf(&mut rows, call.name(), identity)?;
        }
        self.decide(&mut rows, &needs)?;
        Ok(rows)
    }

    fn alias(&mut self, alias: &SubqueryAlias) -> Traced {
        let input = self.trace(&alias.input)?;
        let names = alias.schema.fields().iter().map(|field| field.name());
        let tags = input.carried.iter().map(|tag| tag_name(*tag));
        let present = input.plan.schema().fields().iter().map(|field| field.name().clone());
        let mut inner = input.plan.clone();
        if !names.clone().cloned().chain(tags).eq(present) {
            let values = input.values().into_iter().zip(names);
            let mut exprs: Vec<_> = values.map(|(value, name)| value.alias(name)).collect();
            exprs.extend(tag_columns(&input.plan, &input.carried)?);
            inner = project(&input.plan, exprs)?;
        }
        let inner = Arc::new(inner);
        let plan = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(inner, alias.alias.clone())?);
        Ok(Tagged { plan, schema: alias.schema.clone(), ..input })
    }

    fn limit(&mut self, limit: &Limit) -> Traced {
        let (SkipType::Literal(0), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return inexact("it uses OFFSET, or a LIMIT that is not a number");
        };
        let Some(fetch) = fetch else { return self.trace(&limit.input) };
        let rows = self.cut(&limit.input, fetch)?;
        let plan = LogicalPlan::Limit(Limit { input: Arc::new(rows.plan), ..limit.clone() });
        Ok(Tagged { plan, ..rows })
    }

    /// The input of a `LIMIT`, whose order must leave no choice about the first `fetch` rows.
    fn cut(&mut self, plan: &LogicalPlan, fetch: usize) -> Traced {
        match plan {
            LogicalPlan::Projection(projection) => {
                let input = self.cut(&projection.input, fetch)?;
                self.projection(projection, input)
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
                let mut rows = self.trace(&sort.input)?;
                let needs = self.needs(&mut rows, sort.expr.iter().map(|key| &key.expr))?;
                self.decide(&mut rows, &needs)?;
                self.guard_cut(&rows.plan, &sort.expr, fetch)?;
                Ok(sorted(rows, sort))
            }
            unordered => {
                let rows = self.trace(unordered)?;
                self.guard_cut(&rows.plan, &[], fetch)?;
                Ok(rows)
            }
        }
    }

    fn union(&mut self, union: &Union) -> Traced {
        let inputs = union.inputs.iter().map(|input| self.trace(input));
        let inputs = inputs.collect::<Traced<Vec<_>>>()?;
        let carried: Tags = inputs.iter().flat_map(|input| input.carried.clone()).collect();
        let mut columns = vec![Needs::default(); union.schema.fields().len()];
        let mut branches = Vec::new();
        for input in &inputs {
            columns.iter_mut().zip(&input.columns).for_each(|(all, own)| all.add(own));
            let values = input.values().into_iter().enumerate();
            let mut exprs: Vec<_> = values.map(|(at, value)| value.alias(at.to_string())).collect();
            for tag in &carried {
                let own = if input.carried.contains(tag) {
                    named(&input.plan, &tag_name(*tag))?
                } else {
                    lit(ScalarValue::try_from(&DataType::Binary)?)
                };
                exprs.push(own.alias(tag_name(*tag)));
            }
            branches.push(Arc::new(project(&input.plan, exprs)?));
        }
        let united = LogicalPlan::Union(Union::try_new_with_loose_types(branches)?);
        let mut exprs = renamed(all_columns(&united), &union.schema);
        exprs.extend(tag_columns(&united, &carried)?);
        let row = inputs.into_iter().flat_map(|input| input.row).collect();
        let plan = project(&united, exprs)?;
        let schema = union.schema.clone();
        Ok(Tagged { plan, schema, carried, row, columns })
    }

    fn unnest(&mut self, unnest: &Unnest) -> Traced {
        let mut input = self.trace(&unnest.input)?;
        let lists: Vec<_> = unnest.exec_columns.iter().cloned().map(Expr::Column).collect();
        let needs = self.needs(&mut input, &lists)?;
        self.decide(&mut input, &needs)?;
        let columns = unnest.dependency_indices.iter().map(|at| input.columns[*at].clone());
        let columns = columns.collect();
        let lists = unnest.exec_columns.clone();
        let options = unnest.options.clone();
        let plan = unnest_with_options(input.plan, lists, options)?;
        Ok(Tagged { plan, schema: unnest.schema.clone(), columns, ..input })
    }
}

fn sorted(rows: Tagged, sort: &Sort) -> Tagged {
    Tagged { plan: LogicalPlan::Sort(Sort { input: Arc::new(rows.plan), ..sort.clone() }), ..rows }
}
