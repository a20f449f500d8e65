//! Which input rows a result row was made from: exactly, or not at all.
//!
//! The plan is rewritten so that every row carries a few tags of fixed size. A scan's tag is the
//! row's identity. A group's, a window's or a subquery's says how to find its members, which is
//! another query, over that operator's input. So no row ever holds a list, and only the groups that
//! were asked about are opened. Whatever could come out differently in a second run (the clock,
//! chance, a tie that `ORDER BY` leaves open) makes the answer [`Stop::Inexact`].
//!
//! # Example
//!
//! ```sql
//! select hotel, sum(total) as revenue from silver.stays group by hotel
//! ```
//!
//! Asked about `hotel = 'H1'`, [`trace`] runs the query with each group tagged by its key. It then
//! reads `silver.stays` for the key `H1`, and returns those rows' identities.

mod follow;
mod groups;
mod joins;
mod tagged;
mod tracer;
mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::scalar_subquery_to_join::ScalarSubqueryToJoin;
use datafusion::optimizer::{Optimizer, OptimizerContext};

use self::follow::Follower;
use self::tracer::Tracer;
use ticklake_sql::{Error, Relation, Result, Session};

/// The inputs whose rows are to be named.
///
/// A relation is listed under the name that it was made with, with the columns that identify a row.
/// A [`ticklake_sql::lookup`] is listed under its name too, with no columns, and takes part as
/// `filter(lookup.is_not_null())`; its rows are its value, then its keys.
pub type Leaves = BTreeMap<String, Vec<String>>;

#[derive(Debug)]
pub enum Stop {
    /// Why no exact answer can be given.
    Inexact(String),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<arrow::error::ArrowError> for Stop {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Failed(error.into())
    }
}

#[derive(Debug)]
pub struct Provenance {
    /// The rows that meet the condition.
    pub rows: Vec<RecordBatch>,
    /// The columns that may have other values in another run.
    pub unrepeatable: BTreeSet<usize>,
    /// The columns that also depend on rows which were not followed.
    pub unfollowed: BTreeSet<usize>,
    /// By leaf, the identities of the rows that fed them, each once.
    pub leaves: BTreeMap<String, Vec<ArrayRef>>,
}

/// Stops where no row of `relation` could be traced.
pub async fn traceable(
    session: &Session,
    relation: &Relation,
    leaves: &Leaves,
) -> Result<(), Stop> {
    let mut tracer = Tracer::new(leaves);
    planned(|| tracer.trace(&without_subqueries(relation.plan())?))?;
    Follower::new(session).check(&tracer).await
}

/// What made the rows that meet `condition`, and their values in the columns at `follow`.
pub async fn trace(
    session: &Session,
    relation: &Relation,
    leaves: &Leaves,
    condition: &Expr,
    follow: &[usize],
) -> Result<Provenance, Stop> {
    let mut tracer = Tracer::new(leaves);
    let mut chosen = planned(|| {
        let all = tracer.trace(&without_subqueries(relation.plan())?)?;
        tracer.choose(all, condition)
    })?;
    for at in follow {
        tracer.settle_ties(&chosen, &chosen.columns[*at])?;
        chosen.row.extend(chosen.columns[*at].tags.clone());
    }
    let follower = Follower::new(session);
    follower.check(&tracer).await?;
    let (rows, leaves) = follower.follow(&tracer, &chosen).await?;
    let columns = |test: &dyn Fn(&tagged::Needs) -> bool| {
        (0..chosen.columns.len()).filter(|at| test(&chosen.columns[*at])).collect()
    };
    Ok(Provenance {
        rows,
        unrepeatable: columns(&|needs| needs.unstable.is_some() || !needs.ties.is_empty()),
        unfollowed: columns(&|needs| !needs.tags.is_subset(&chosen.row)),
        leaves,
    })
}

/// Rewriting reads no data, so a failure there is a shape that it does not know.
fn planned<T>(rewrite: impl FnOnce() -> Result<T, Stop>) -> Result<T, Stop> {
    rewrite().map_err(|stop| match stop {
        Stop::Failed(error) => {
            Stop::Inexact(format!("its plan could not be followed ({})", error.strip_backtrace()))
        }
        inexact => inexact,
    })
}

/// `IN`, `EXISTS` and correlated subqueries as the joins that they run as.
fn without_subqueries(plan: &LogicalPlan) -> Result<LogicalPlan> {
    let optimizer = Optimizer::with_rules(vec![
        Arc::new(DecorrelatePredicateSubquery::new()),
        Arc::new(ScalarSubqueryToJoin::new()),
    ]);
    optimizer.optimize(plan.clone(), &OptimizerContext::new(), |_, _| {})
}
