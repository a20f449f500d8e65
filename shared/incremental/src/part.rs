//! A piece of a query whose rows are stored, and the way in which they are kept up to date.

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan};
use ticklake_context::fingerprint;

use crate::input::scanned;
use crate::rows::numbered_schema;
use crate::{Input, Inputs};

#[derive(Clone, Debug)]
pub struct Part {
    pub plan: LogicalPlan,
    pub way: Way,
}

#[derive(Clone, Debug)]
pub enum Way {
    /// Filters, projections, unions and joins: the changed rows are passed through them.
    Rows,
    /// An aggregate of counts and exact sums over such operators: the changed rows' totals are added
    /// to the stored ones.
    Totals,
    /// The top `depth` operators, over such operators, never mix rows that differ in these keys.
    /// They run again for the keys that the changed rows have.
    Keys { keys: Vec<Key>, depth: usize },
    /// It is computed again, because of this part of its SQL.
    Whole(&'static str),
}

/// One value, as it is computed from a part's rows, and from those that its top operators take in.
#[derive(Clone, Debug)]
pub struct Key {
    pub(crate) of_output: Expr,
    pub(crate) of_input: Expr,
}

impl Part {
    /// Changes with the plan, and so with the columns that are stored. A later release may well plan
    /// the same SQL in another way.
    pub fn shape(&self) -> String {
        fingerprint(&self.plan.display_indent_schema().to_string())
    }

    /// How its rows are stored, if only other parts read them.
    pub fn hidden_schema(&self) -> SchemaRef {
        numbered_schema(self.plan.schema())
    }

    /// Each as often as it is read.
    pub fn inputs<'i>(&self, all: &'i Inputs) -> Vec<&'i Input> {
        self.named_inputs(all).map(|(_, input)| input).collect()
    }

    pub fn named_inputs<'i>(&self, all: &'i Inputs) -> impl Iterator<Item = (String, &'i Input)> {
        scanned(&self.plan).into_iter().filter_map(|name| all.get(&name).map(|input| (name, input)))
    }
}
