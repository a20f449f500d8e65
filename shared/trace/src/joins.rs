//! Joins. A row is made of the rows that were paired; `IN` and `EXISTS` add the rows that matched,
//! and an anti join adds none, since what it needs is that there are none.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, lit};

use crate::tagged::{Extent, Tag, Tagged};
use crate::tracer::{Traced, Tracer};
use ticklake_sql::pack::pack;

impl Tracer<'_> {
    pub(crate) fn join(&mut self, join: &Join) -> Traced {
        let left = self.trace(&join.left)?;
        let right = self.trace(&join.right)?;
        let (kind, mut kept, other, plan) = match join.join_type {
            JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => {
                return self.paired(join, join.join_type, &left, &right);
            }
            kind @ (JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark) => {
                (kind, left.clone(), &right, rejoined(join, kind, &left.plan, &join.right)?)
            }
            kind @ (JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark) => {
                (kind.swap(), right.clone(), &left, rejoined(join, kind, &join.left, &right.plan)?)
            }
        };
        let pairs = self.paired(join, JoinType::Inner, &left, &right)?;
        // Rows that agree in the columns which the condition reads match the same rows.
        let read = conditions(join).flat_map(Expr::column_refs);
        let read = read.filter(|column| kept.schema.has_column(column));
        let read: Vec<_> = read.cloned().map(Expr::Column).collect();
        let needs = self.needs(&mut kept, &read)?;
        self.decide(&mut kept, &needs)?;

        kept.plan = plan;
        kept.schema = join.schema.clone();
        kept.columns.resize_with(join.schema.fields().len(), Default::default);
        if kind != JoinType::LeftAnti {
            let own = &kept.carried;
            let follow = pairs.row.iter().filter(|tag| !own.contains(tag)).chain(&other.row);
            let key = pack(read);
            let follow = follow.copied().collect();
            let value = pack(vec![key.clone(), lit(0_i64), lit(0_i64)]);
            let tag = Tag::Rows { members: Box::new(pairs.plan), key, extent: Extent::All, follow };
            let tag = self.attach(&mut kept, tag, value)?;
            kept.row.insert(tag);
        }
        Ok(kept)
    }

    fn paired(&mut self, join: &Join, kind: JoinType, left: &Tagged, right: &Tagged) -> Traced {
        let mut pairs = Tagged {
            plan: rejoined(join, kind, &left.plan, &right.plan)?,
            schema: Arc::new(left.schema.join(&right.schema)?),
            carried: &left.carried | &right.carried,
            row: &left.row | &right.row,
            columns: [&left.columns[..], &right.columns[..]].concat(),
        };
        let needs = self.needs(&mut pairs, conditions(join))?;
        self.decide(&mut pairs, &needs)?;
        Ok(pairs)
    }
}

fn conditions(join: &Join) -> impl Iterator<Item = &Expr> {
    join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter)
}

fn rejoined(
    join: &Join,
    kind: JoinType,
    left: &LogicalPlan,
    right: &LogicalPlan,
) -> Traced<LogicalPlan> {
    Ok(LogicalPlan::Join(Join::try_new(
        Arc::new(left.clone()),
        Arc::new(right.clone()),
        join.on.clone(),
        join.filter.clone(),
        kind,
        join.join_constraint,
        join.null_equality,
        join.null_aware && kind == join.join_type,
    )?))
}
