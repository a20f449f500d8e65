//! `GROUP BY`, grouping sets and `DISTINCT`: a row is made of all the rows of its group.

use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, Expr, GroupingSet, LogicalPlan, LogicalPlanBuilder, cast, lit, when,
};

use crate::tagged::{Extent, Needs, Tag, Tagged, Tags};
use crate::tracer::{Traced, Tracer, inexact};
use ticklake_sql::pack::pack;
use ticklake_sql::plans::{all_columns, named, project, renamed};

/// Aggregates whose value depends on the order in which rows arrive.
const ORDERED: [&str; 6] =
    ["array_agg", "string_agg", "first_value", "last_value", "nth_value", "any_value"];

/// Each set gets a tag, and a cube of n keys has 2ⁿ sets.
const MAX_SET_KEYS: usize = 6;

/// One way of grouping: which result rows are its own, and the key on both sides.
struct Set {
    applies: Expr,
    key_of_group: Expr,
    key_of_member: Expr,
}

impl Tracer<'_> {
    pub(crate) fn group(
        &mut self,
        mut input: Tagged,
        by: &[Expr],
        aggregates: &[Expr],
        schema: &DFSchemaRef,
    ) -> Traced {
        let keys = grouping_set_to_exprlist(by)?;
        let needs = self.needs(&mut input, keys.iter().copied())?;
        self.decide(&mut input, &needs)?;
        let values = aggregates.iter().map(|aggregate| self.needs(&mut input, [aggregate]));
        let values = values.collect::<Traced<Vec<_>>>()?;

        let size = self.helper();
        let counted = aggregates.iter().cloned().chain([count(lit(1_i64)).alias(&size)]).collect();
        let grouped = Aggregate::try_new(Arc::new(input.plan.clone()), by.to_vec(), counted)?;
        let mut grouped = LogicalPlan::Aggregate(grouped);
        if matches!(by, [] | [Expr::GroupingSet(_)]) {
            // DataFusion moves a filter that reads no column below an aggregate, which then still
            // gives its total row. No filter is moved below a limit.
            grouped = LogicalPlanBuilder::from(grouped).limit(0, Some(1 << 40))?.build()?;
        }
        let mut exprs = renamed(all_columns(&grouped), schema);
        exprs.push(named(&grouped, &size)?);
        let mut groups = Tagged::plain(project(&grouped, exprs)?, schema);
        let size = named(&groups.plan, &size)?;
        let sets = sets(by, &keys, &groups.values())?;

        groups.row = self.members(&mut groups, &sets, &size, &input, &input.row)?;
        let first = schema.fields().len() - aggregates.len();
        for (at, (aggregate, needs)) in aggregates.iter().zip(values).enumerate() {
            self.settle_ties(&input, &needs)?;
            let tags = self.members(&mut groups, &sets, &size, &input, &needs.tags)?;
            let unstable = needs.unstable.or_else(|| depends_on_arrival(aggregate));
            groups.columns[first + at] = Needs { tags, unstable, ..Needs::default() };
        }
        Ok(groups)
    }

    /// Tags that lead from each group to the tags `follow` of its members.
    fn members(
        &mut self,
        groups: &mut Tagged,
        sets: &[Set],
        size: &Expr,
        input: &Tagged,
        follow: &Tags,
    ) -> Traced<Tags> {
        let tag = |set: &Set| {
            let value = pack(vec![set.key_of_group.clone(), lit(1_i64), size.clone()]);
            let tag = Tag::Rows {
                members: Box::new(input.plan.clone()),
                key: set.key_of_member.clone(),
                extent: Extent::Counted,
                follow: follow.clone(),
            };
            self.attach(groups, tag, when(set.applies.clone(), value).end()?)
        };
        sets.iter().filter(|_| !follow.is_empty()).map(tag).collect()
    }
}

/// `columns` are the result's: one for each of `keys`, then the id of the grouping set, if any.
fn sets(by: &[Expr], keys: &[&Expr], columns: &[Expr]) -> Traced<Vec<Set>> {
    let set = |applies: Expr, has: &dyn Fn(&Expr) -> bool| {
        let own = keys.iter().zip(columns).filter(|(key, _)| has(key));
        let (member, group) =
            own.map(|(key, column)| ((*key).clone().unalias(), column.clone())).unzip();
        Set { applies, key_of_group: pack(group), key_of_member: pack(member) }
    };
    match by {
        [Expr::GroupingSet(sets)] if keys.len() <= MAX_SET_KEYS => {
            let sets = spelled_out(sets);
            // The id has a bit for each key that the set lacks, and repeats of a set above those.
            let id = cast(columns[keys.len()].clone(), arrow::datatypes::DataType::UInt64);
            let lacking = id & lit((1_u64 << keys.len()) - 1);
            let one = |own: &Vec<Expr>| {
                let bits =
                    keys.iter().fold(0, |bits, key| bits << 1 | u64::from(!own.contains(key)));
                set(lacking.clone().eq(lit(bits)), &|key| own.contains(key))
            };
            Ok(sets.iter().map(one).collect())
        }
        [Expr::GroupingSet(_)] => {
            inexact(format!("its grouping sets have more than {MAX_SET_KEYS} keys"))
        }
        _ => Ok(vec![set(lit(true), &|_| true)]),
    }
}

fn spelled_out(sets: &GroupingSet) -> Vec<Vec<Expr>> {
    match sets {
        GroupingSet::GroupingSets(sets) => sets.clone(),
        GroupingSet::Rollup(keys) => (0..=keys.len()).map(|end| keys[..end].to_vec()).collect(),
        GroupingSet::Cube(keys) => keys.iter().fold(vec![Vec::new()], |without, key| {
            let with = without.iter().map(|set| [set.clone(), vec![key.clone()]].concat());
            with.chain(without.clone()).collect()
        }),
    }
}

fn depends_on_arrival(aggregate: &Expr) -> Option<String> {
    let Expr::AggregateFunction(call) = aggregate.clone().unalias_nested().data else {
        return None;
    };
    let name = call.func.name();
    let unordered = ORDERED.contains(&name) && call.params.order_by.is_empty();
    (unordered || name.starts_with("approx_")).then(|| format!("{name}()"))
}
