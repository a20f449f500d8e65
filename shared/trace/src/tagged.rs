//! A plan whose rows carry tags, and what each tag stands for.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan};

use ticklake_sql::Result;
use ticklake_sql::plans::{all_columns, named, project};

/// Positions in the tracer's list of tags. A tag only ever leads to earlier ones.
pub(crate) type Tags = BTreeSet<usize>;

/// A binary column, null in the rows that it does not apply to.
pub(crate) enum Tag {
    /// The packed identity of an input's row.
    Leaf { name: String, kinds: Vec<DataType> },
    /// A packed key, first position and last position: those rows of `members` fed this one.
    Rows { members: Box<LogicalPlan>, key: Expr, extent: Extent, follow: Tags },
    /// The row's value depends on how a tie was broken, by the function named.
    Tie(String),
}

#[derive(Clone)]
pub(crate) enum Extent {
    /// All the rows with the key.
    All,
    /// The same, and the last position is how many they must be.
    Counted,
    /// Those of them that this expression puts between the positions.
    Between(Box<Expr>),
}

/// What a value depends on, beyond the rows that make its own row.
#[derive(Clone, Default)]
pub(crate) struct Needs {
    pub tags: Tags,
    pub ties: Tags,
    /// The function that makes it differ from run to run.
    pub unstable: Option<String>,
}

impl Needs {
    pub fn add(&mut self, other: &Self) {
        self.tags.extend(&other.tags);
        self.ties.extend(&other.ties);
        self.unstable = self.unstable.take().or_else(|| other.unstable.clone());
    }
}

#[derive(Clone)]
pub(crate) struct Tagged {
    /// It has the columns of `schema` under the same names, and one for each of `carried`.
    pub plan: LogicalPlan,
    /// Of the plan that was rewritten.
    pub schema: DFSchemaRef,
    pub carried: Tags,
    /// The tags that lead to what makes a row.
    pub row: Tags,
    /// For each column of `schema`.
    pub columns: Vec<Needs>,
}

impl Tagged {
    pub fn plain(plan: LogicalPlan, schema: &DFSchemaRef) -> Self {
        let columns = vec![Needs::default(); schema.fields().len()];
        Self { plan, schema: schema.clone(), carried: Tags::new(), row: Tags::new(), columns }
    }

    /// The user's columns.
    pub fn values(&self) -> Vec<Expr> {
        self.schema.columns().into_iter().map(Expr::Column).collect()
    }

    pub fn carry(&mut self, tag: usize, value: Expr) -> Result<()> {
        let mut columns = all_columns(&self.plan);
        columns.push(value.alias(tag_name(tag)));
        self.plan = project(&self.plan, columns)?;
        self.carried.insert(tag);
        Ok(())
    }
}

/// No folded name has a space, so no column of the user's is called this.
pub(crate) fn tag_name(tag: usize) -> String {
    format!("tag {tag}")
}

pub(crate) fn tag_columns(plan: &LogicalPlan, tags: &Tags) -> Result<Vec<Expr>> {
    tags.iter().map(|tag| named(plan, &tag_name(*tag))).collect()
}
