//! Joins of every kind: their change, and the search for some of their rows.
//!
//! The two sides are taken to change one after the other:
//!
//! ```text
//! change(L JOIN R) = (new L JOIN new R) - (old L JOIN new R)  +  (old L JOIN new R) - (old L JOIN old R)
//! ```
//!
//! Each difference needs only the rows with the keys of that side's changed rows. Old rows are the new
//! ones with the change undone, so no earlier version of a table is read.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::NullEquality;
use datafusion::logical_expr::{Expr, ExprSchemable, Join, JoinType, LogicalPlan};
use ticklake_sql::pack::packed_value;
use ticklake_sql::plans::with_inputs;

use crate::derive::{Derived, Deriver};
use crate::lookup::Wanted;
use crate::rows::{in_memory, schema_of};
use crate::{Change, ValueSet, is_plain};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Left,
    Right,
}

impl Side {
    fn other(self) -> Self {
        if self == Self::Left { Self::Right } else { Self::Left }
    }

    fn of(self, join: &Join) -> &Arc<LogicalPlan> {
        if self == Self::Left { &join.left } else { &join.right }
    }

    /// Whether what a row of this side gives does not depend on this side's other rows. On the right
    /// of a left join it does: the first to match takes away a row of nulls.
    fn rows_count_alone(self, join: &Join) -> bool {
        use JoinType as J;
        match join.join_type {
            J::Inner => true,
            J::Left | J::LeftSemi | J::LeftAnti | J::LeftMark => self == Self::Left,
            J::Right | J::RightSemi | J::RightAnti | J::RightMark => self == Self::Right,
            J::Full => false,
        }
    }

    /// Whether the join's rows have this side's columns.
    fn is_shown(self, join: &Join) -> bool {
        use JoinType as J;
        matches!(join.join_type, J::Left | J::Right | J::Full) || self.rows_count_alone(join)
    }

    /// `own` on this side, and `other` on the other.
    fn joined(self, join: &Join, own: LogicalPlan, other: LogicalPlan) -> Derived<LogicalPlan> {
        let inputs = if self == Self::Left { [own, other] } else { [other, own] };
        Ok(with_inputs(&LogicalPlan::Join(join.clone()), inputs)?)
    }
}

/// A value that must be equal on both sides.
struct JoinKey {
    own: Expr,
    other: Expr,
    /// Whether a row in which it is null can matter to the rows that are looked for.
    keeps_null: bool,
}

/// As `side` sees them. Under `NOT IN`, a null on the right bears on every row, so there are none.
fn keys(join: &Join, side: Side) -> Derived<Vec<JoinKey>> {
    let mut keys = Vec::new();
    for (left, right) in join.on.iter().filter(|_| !join.null_aware) {
        let unpacked = packed_value(left).zip(packed_value(right));
        let keeps_null = unpacked.is_some()
            || join.null_equality == NullEquality::NullEqualsNull
            || join.join_type == JoinType::Full;
        let (left, right) = unpacked.unwrap_or((left, right));
        let kind = left.get_type(join.left.schema())?;
        if is_plain(&kind) && kind == right.get_type(join.right.schema())? {
            let (own, other) = if side == Side::Left { (left, right) } else { (right, left) };
            keys.push(JoinKey { own: own.clone(), other: other.clone(), keeps_null });
        }
    }
    Ok(keys)
}

impl Deriver<'_> {
    pub async fn change_of_join(&mut self, join: &Join) -> Derived<Change> {
        let left = self.change(&join.left).await?;
        let right = self.change(&join.right).await?;
        let mut changes = Vec::new();
        if !left.is_empty() {
            changes.push(self.effect(join, Side::Left, &left, None).await?);
        }
        if !right.is_empty() {
            changes.push(self.effect(join, Side::Right, &right, Some(&left)).await?);
        }
        let change = Change::sum(&schema_of(&join.schema), &changes)?;
        // Where one side changed and its rows count alone, the change has only those rows' matches.
        // Any other also has rows that stay as they are, or that exist only between the two effects.
        let is_direct =
            |side: Side, other: &Change| side.rows_count_alone(join) && other.is_empty();
        let is_net = is_direct(Side::Left, &right) || is_direct(Side::Right, &left);
        Ok(if is_net { change } else { change.net()? })
    }

    /// What the change of one side does to the join, while the other side is as it was before `undone`.
    async fn effect(
        &mut self,
        join: &Join,
        side: Side,
        change: &Change,
        undone: Option<&Change>,
    ) -> Derived<Change> {
        let (own, other) = (side.of(join), side.other().of(join));
        let [with_own_keys, matching] = self.keys_in(join, side, &change.both_sides()?).await?;
        let mut others = self.collect_rows(other, matching).await?;
        if let Some(undone) = undone {
            // That brings back removed rows with other keys too. They give the same before and after.
            others = undone.undone(&others)?;
        }
        let (before, after) = if side.rows_count_alone(join) {
            (change.removed.clone(), change.added.clone())
        } else {
            let after = self.collect_rows(own, with_own_keys).await?;
            (change.undone(&after)?, after)
        };
        let others = in_memory(&others, other.schema())?;
        let joined = |rows| side.joined(join, in_memory(rows, own.schema())?, others.clone());
        self.collect_change(joined(&before)?, joined(&after)?).await
    }

    /// The keys of some `rows` of a side: as a search of that side, and of the other.
    async fn keys_in(
        &self,
        join: &Join,
        side: Side,
        rows: &RecordBatch,
    ) -> Derived<[Vec<Wanted>; 2]> {
        let keys = keys(join, side)?;
        let own: Vec<_> = keys.iter().map(|key| key.own.clone()).collect();
        let values = self.values_of(&own, rows, side.of(join)).await?;
        let trimmed = |(values, key): (ValueSet, &JoinKey)| {
            Arc::new(if key.keeps_null { values } else { values.without_null() })
        };
        let values: Vec<_> = values.into_iter().zip(&keys).map(trimmed).collect();
        let other = keys.into_iter().map(|key| key.other);
        Ok([Wanted::all(own, &values), Wanted::all(other, &values)])
    }

    /// A plan for the wanted rows, and perhaps for more. The side that the first of them narrows is
    /// searched first, and the other for the keys that were found.
    pub async fn rows_of_join(&mut self, join: &Join, wanted: &[Wanted]) -> Derived<LogicalPlan> {
        let narrowing = |side: Side| -> Vec<Wanted> {
            wanted.iter().filter(|one| narrows(one, join, side)).cloned().collect()
        };
        let narrowed_side = |one: &Wanted| {
            [Side::Left, Side::Right].into_iter().find(|side| narrows(one, join, *side))
        };
        let Some(side) = wanted.iter().find_map(narrowed_side) else {
            return self.all_rows(&LogicalPlan::Join(join.clone()));
        };
        let found = self.collect_rows(side.of(join), narrowing(side)).await?;
        let [_, mut matching] = self.keys_in(join, side, &found).await?;
        matching.extend(narrowing(side.other()));
        let others = self.rows(side.other().of(join), matching).await?;
        side.joined(join, in_memory(&found, side.of(join).schema())?, others)
    }
}

/// Whether the rows of `side` that are not `wanted` can be left out before the join.
fn narrows(wanted: &Wanted, join: &Join, side: Side) -> bool {
    let columns = wanted.expr.column_refs();
    let schema = side.of(join).schema();
    let reads_only_side = columns.iter().all(|column| schema.is_column_from_schema(column));
    if columns.is_empty() || !reads_only_side || !side.is_shown(join) {
        return false;
    }
    // Otherwise the join puts nulls in place of a row that is left out, and those must not be wanted.
    side.rows_count_alone(join) || (wanted.expr.try_as_col().is_some() && !wanted.values.has_null())
}
