//! Runs a tagged plan, and opens the tags of its rows down to the leaves.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, Volatility, create_udf, lit,
};
use futures::TryStreamExt;

use crate::tagged::{Extent, Tag, Tagged, Tags, tag_columns};
use crate::tracer::{Traced, Tracer, inexact};
use ticklake_sql::pack::unpack;
use ticklake_sql::plans::{filter, project};
use ticklake_sql::{Relation, Result, Session};

/// By tag, the values that are yet to be opened.
type Wanted = BTreeMap<usize, BTreeSet<Vec<u8>>>;
/// By key, ascending runs of positions that do not overlap.
type Runs = HashMap<Vec<u8>, Vec<(i64, i64)>>;

pub(crate) struct Follower(Session);

impl Follower {
    /// An operator runs once for each operator above it, and floats must add up alike every time.
    pub fn new(session: &Session) -> Self {
        Self(session.on_one_core())
    }

    pub(crate) async fn check(&self, tracer: &Tracer<'_>) -> Traced<()> {
        for (guard, reason) in &tracer.guards {
            let first = LogicalPlanBuilder::from(project(guard, vec![lit(true)])?);
            let mut found = false;
            self.each(first.limit(0, Some(1))?.build()?, |batch| found |= batch.num_rows() > 0)
                .await?;
            if found {
                return inexact(reason);
            }
        }
        Ok(())
    }

    /// The rows of `chosen`, and by leaf the rows that they lead to.
    pub(crate) async fn follow(
        &self,
        tracer: &Tracer<'_>,
        chosen: &Tagged,
    ) -> Traced<(Vec<RecordBatch>, BTreeMap<String, Vec<ArrayRef>>)> {
        let mut wanted = Wanted::new();
        let mut rows = Vec::new();
        let keep = |batch: &RecordBatch| rows.push(batch.clone());
        self.gather(&chosen.plan, chosen.values(), &chosen.row, &mut wanted, keep).await?;
        let values: Vec<_> = (0..chosen.columns.len()).collect();
        let rows = rows.iter().map(|batch| batch.project(&values)).collect::<Result<_, _>>()?;

        let mut leaves = BTreeMap::<_, (_, BTreeSet<_>)>::new();
        // Last first, so that a tag is opened once, when all that leads to it is known.
        while let Some((tag, values)) = wanted.pop_last() {
            match &tracer.tags[tag] {
                _ if values.is_empty() => {}
                Tag::Leaf { name, kinds } => {
                    leaves.entry(name).or_insert((kinds, BTreeSet::new())).1.extend(values);
                }
                Tag::Rows { members, key, extent, follow } => {
                    self.open(members, key, extent, follow, runs(&values)?, &mut wanted).await?;
                }
                Tag::Tie(_) => {}
            }
        }
        let unpacked = leaves
            .into_iter()
            .map(|(name, (kinds, values))| Ok((name.clone(), unpack(kinds, &values)?)));
        Ok((rows, unpacked.collect::<Result<_>>()?))
    }

    async fn open(
        &self,
        members: &LogicalPlan,
        key: &Expr,
        extent: &Extent,
        follow: &Tags,
        runs: Runs,
        wanted: &mut Wanted,
    ) -> Traced<()> {
        let sizes = || runs.values().flatten().map(|(first, last)| last - first + 1).sum::<i64>();
        let (position, expected) = match extent {
            Extent::All => (lit(0_i64), None),
            Extent::Counted => (lit(1_i64), Some(sizes())),
            Extent::Between(position) => (position.as_ref().clone(), None),
        };
        let mut found = 0;
        if !runs.is_empty() {
            let members = filter(members, within(runs, key.clone(), position))?;
            let count = |batch: &RecordBatch| found += batch.num_rows() as i64;
            self.gather(&members, vec![lit(true)], follow, wanted, count).await?;
        }
        match expected {
            Some(expected) if expected != found => {
                inexact(format!("groups of {expected} rows had {found} when they were opened"))
            }
            _ => Ok(()),
        }
    }

    /// Adds the rows' `tags` to `wanted`, and shows `each` their `values`, followed by those tags.
    async fn gather(
        &self,
        rows: &LogicalPlan,
        mut values: Vec<Expr>,
        tags: &Tags,
        wanted: &mut Wanted,
        mut each: impl FnMut(&RecordBatch),
    ) -> Result<()> {
        let width = values.len();
        values.extend(tag_columns(rows, tags)?);
        self.each(project(rows, values)?, |batch| {
            for (tag, column) in tags.iter().zip(&batch.columns()[width..]) {
                let known = wanted.entry(*tag).or_default();
                known.extend(column.as_binary::<i32>().iter().flatten().map(<[u8]>::to_vec));
            }
            each(&batch);
        })
        .await
    }

    async fn each(&self, plan: LogicalPlan, mut each: impl FnMut(RecordBatch)) -> Result<()> {
        let mut batches = self.0.run(&Relation::of_plan(plan)).await?;
        while let Some(batch) = batches.try_next().await? {
            each(batch);
        }
        Ok(())
    }
}

/// An empty frame has null positions, and an empty group ends before it starts.
fn runs(values: &BTreeSet<Vec<u8>>) -> Result<Runs> {
    let parts = unpack(&[DataType::Binary, DataType::Int64, DataType::Int64], values)?;
    let positions = |at: usize| parts[at].as_primitive::<Int64Type>().iter();
    let mut runs = Runs::new();
    // Packed values sort as their parts do, so each key's runs come by their start.
    for ((key, first), last) in
        parts[0].as_binary::<i32>().iter().zip(positions(1)).zip(positions(2))
    {
        let (Some(key), Some(first), Some(last)) = (key, first, last) else { continue };
        if first <= last {
            let known = runs.entry(key.to_vec()).or_default();
            match known.last_mut().filter(|(_, end)| first <= *end) {
                Some((_, end)) => *end = last.max(*end),
                None => known.push((first, last)),
            }
        }
    }
    Ok(runs)
}

fn within(runs: Runs, key: Expr, position: Expr) -> Expr {
    let test = move |values: &[ColumnarValue]| {
        let columns = ColumnarValue::values_to_arrays(values)?;
        let keys = columns[0].as_binary::<i32>();
        let positions = columns[1].as_primitive::<Int64Type>();
        let inside = |row: usize| {
            let runs = runs.get(keys.value(row))?;
            let at = positions.value(row);
            let (first, _) = runs.get(runs.partition_point(|(_, last)| *last < at))?;
            Some(*first <= at)
        };
        Ok(ColumnarValue::Array(Arc::new((0..keys.len()).map(inside).collect::<BooleanArray>())))
    };
    let kinds = vec![DataType::Binary, DataType::Int64];
    create_udf("within", kinds, DataType::Boolean, Volatility::Immutable, Arc::new(test))
        .call(vec![key, position])
}
