//! An operator, cast or function of ticklake's own, as it stands in a plan.
//!
//! Its types were fixed when it was planned, so DataFusion has nothing to coerce. It knows where
//! it was written, for its errors, and how, for column names and lineage.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, new_empty_array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, binary_expr, cast, lit, try_cast,
};

use super::row::{OnFailure, Row, Value, map_rows};
use super::{Typing, small_decimals, types};
use crate::fault::Site;
use crate::values::Computed;

/// An array of one value stands for that value in every row.
pub type Kernel = Arc<dyn Fn(&[ArrayRef], OnFailure) -> Computed<ArrayRef> + Send + Sync>;

/// How a call was written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shown {
    Function(String),
    Operator(Operator),
    Negation,
    /// With the type as it was spelled.
    Cast(String),
    /// A conversion that was not written at all.
    Implicit,
    /// Nor was this: what its argument sorts by.
    Key,
    /// Nor this: its argument, kept from the optimiser.
    Fence,
    /// An aggregate that is computed from others, under its own column name. Its last argument is
    /// the aggregate as it was written.
    Aggregate(String),
}

/// What the optimiser may make of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Simplified {
    Never,
    /// Arrow's own cast gives the same values, and lets filters skip files.
    ToCast,
    /// Its last argument is there only for lineage.
    WithoutLast,
}

#[derive(Clone)]
pub struct Call {
    pub shown: Shown,
    pub returns: DataType,
    pub on_failure: OnFailure,
    pub simplified: Simplified,
    /// Whether a query may well test for the values on which it fails, as for a divisor of zero.
    pub needs_guard: bool,
    /// Whether it gives a number more places than PostgreSQL would show.
    pub pads_places: bool,
    /// Whether it turns a `numeric` into text.
    pub shows_places: bool,
    kernel: Kernel,
    site: Site,
    signature: Signature,
}

impl Call {
    pub fn new(shown: Shown, returns: DataType, kernel: Kernel) -> Self {
        Self {
            shown,
            returns,
            on_failure: OnFailure::Throw,
            simplified: Simplified::Never,
            needs_guard: false,
            pads_places: false,
            shows_places: false,
            kernel,
            site: Site::default(),
            signature: Signature::variadic_any(Volatility::Immutable),
        }
    }

    pub fn by_row(
        shown: Shown,
        returns: DataType,
        body: impl Fn(&Row) -> Computed<Value> + Send + Sync + 'static,
    ) -> Self {
        Self::new(shown, returns.clone(), row_kernel(returns, body)).guarded(true)
    }

    pub fn arrow_cast(to: DataType) -> Self {
        Self::new(Shown::Implicit, to.clone(), cast_kernel(to)).simplified(Simplified::ToCast)
    }

    /// Gives its first argument, of which the optimiser then knows nothing.
    pub fn fence(of: DataType) -> Self {
        Self::new(Shown::Fence, of, Arc::new(|columns, _| Ok(columns[0].clone())))
    }

    pub fn guarded(self, needs_guard: bool) -> Self {
        Self { needs_guard, ..self }
    }

    pub fn simplified(self, simplified: Simplified) -> Self {
        Self { simplified, ..self }
    }

    pub fn on_failure(self, on_failure: OnFailure) -> Self {
        Self { on_failure, ..self }
    }

    pub fn of(self, typing: &Typing, arguments: Vec<Expr>) -> Expr {
        self.at(typing.site.clone(), arguments)
    }

    pub fn at(self, site: Site, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::new_from_impl(Self { site, ..self }).call(arguments)
    }

    pub fn of_expr(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(function) = expr else { return None };
        Some((function.func.inner().downcast_ref()?, &function.args))
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    fn run(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        // The optimiser tries calls out on nulls that have no type.
        if columns.iter().any(|column| column.data_type().is_null()) {
            let rows = columns.iter().map(|column| column.len()).find(|rows| *rows != 1);
            return Ok(new_null_array(&self.returns, rows.unwrap_or(1)));
        }
        (self.kernel)(columns, self.on_failure).map_err(|reason| self.site.fault(reason))
    }
}

pub fn row_kernel(
    returns: DataType,
    body: impl Fn(&Row) -> Computed<Value> + Send + Sync + 'static,
) -> Kernel {
    Arc::new(move |columns, on_failure| map_rows(columns, &returns, on_failure, &body))
}

pub fn cast_kernel(to: DataType) -> Kernel {
    Arc::new(move |columns, on_failure| {
        if let Some(same_digits) = small_decimals::relabelled(&columns[0], &to) {
            return Ok(same_digits);
        }
        let options = CastOptions { safe: on_failure == OnFailure::GiveNull, ..Default::default() };
        // Arrow's own message has the row's value.
        cast_with_options(&columns[0], &to, &options).map_err(|_| {
            format!(
                "a value cannot be cast to {}; use try_cast to get null instead",
                types::name(&to)
            )
        })
    })
}

/// The value of an expression that is made of literals and calls alone.
pub fn constant(expr: &Expr) -> Result<Option<ScalarValue>> {
    if let Expr::Literal(value, _) = expr {
        return Ok(Some(value.clone()));
    }
    let Some((call, arguments)) = Call::of_expr(expr) else { return Ok(None) };
    let mut columns = Vec::new();
    for argument in arguments {
        let Some(value) = constant(argument)? else { return Ok(None) };
        columns.push(value.to_array()?);
    }
    ScalarValue::try_from_array(&call.run(&columns)?, 0).map(Some)
}

/// The expression in DataFusion's own terms, for reading only: its types are not those that run.
pub fn as_written(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| {
        let Some((call, [first, ..])) = Call::of_expr(&expr) else {
            return Ok(Transformed::no(expr));
        };
        let last = Call::of_expr(&expr).and_then(|(_, args)| args.last()).unwrap_or(first);
        let to = types::resolved(&call.returns);
        Ok(Transformed::yes(match &call.shown {
            Shown::Function(_) => expr.clone(),
            Shown::Operator(operator) => binary_expr(first.clone(), *operator, last.clone()),
            Shown::Negation => Expr::Negative(Box::new(first.clone())),
            Shown::Cast(_) if call.on_failure == OnFailure::GiveNull => try_cast(first.clone(), to),
            Shown::Cast(_) => cast(first.clone(), to),
            Shown::Implicit | Shown::Key | Shown::Fence | Shown::Aggregate(_) => last.clone(),
        }))
    })
}

/// The same SQL in two places is one expression, which `GROUP BY` relies on.
impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        (&self.shown, &self.returns, self.on_failure, self.simplified)
            == (&other.shown, &other.returns, other.on_failure, other.simplified)
    }
}

impl Eq for Call {}

impl Hash for Call {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.shown, &self.returns).hash(state);
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.fmt(f)
    }
}

impl ScalarUDFImpl for Call {
    fn name(&self) -> &str {
        match &self.shown {
            Shown::Function(name) | Shown::Cast(name) | Shown::Aggregate(name) => name,
            Shown::Operator(Operator::Plus) => "add",
            Shown::Operator(Operator::Minus) => "subtract",
            Shown::Operator(Operator::Multiply) => "multiply",
            Shown::Operator(Operator::Divide) => "divide",
            Shown::Operator(_) => "operator",
            Shown::Negation => "negate",
            Shown::Implicit => "convert",
            Shown::Key => "key",
            Shown::Fence => "fence",
        }
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let names: Vec<_> = arguments.iter().map(|part| part.schema_name().to_string()).collect();
        let list = names.join(",");
        Ok(match &self.shown {
            Shown::Operator(operator) => names.join(&format!(" {operator} ")),
            Shown::Negation => format!("(- {list})"),
            Shown::Cast(to) if self.on_failure == OnFailure::GiveNull => {
                format!("TRY_CAST({list} AS {to})")
            }
            Shown::Cast(to) => format!("CAST({list} AS {to})"),
            Shown::Implicit | Shown::Fence => list,
            Shown::Aggregate(name) => name.clone(),
            Shown::Function(_) | Shown::Key => format!("{}({list})", self.name()),
        })
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    /// The default has no type, on which DataFusion fails to see that rows are sorted by a call.
    fn evaluate_bounds(&self, _: &[&Interval]) -> Result<Interval> {
        Interval::make_unbounded(&self.returns)
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn simplify(
        &self,
        mut arguments: Vec<Expr>,
        _: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        // As in PostgreSQL, the other arguments are then not computed, and so cannot fail.
        if arguments.iter().any(|argument| argument.as_literal().is_some_and(ScalarValue::is_null))
        {
            return Ok(ExprSimplifyResult::Simplified(lit(ScalarValue::try_from(&self.returns)?)));
        }
        Ok(match self.simplified {
            Simplified::Never => ExprSimplifyResult::Original(arguments),
            Simplified::ToCast => {
                ExprSimplifyResult::Simplified(cast(arguments.swap_remove(0), self.returns.clone()))
            }
            Simplified::WithoutLast => {
                arguments.pop();
                let call = self.clone().simplified(Simplified::Never);
                ExprSimplifyResult::Simplified(call.at(self.site.clone(), arguments))
            }
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if call.number_rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(&self.returns)));
        }
        let is_constant = call.args.iter().all(|value| matches!(value, ColumnarValue::Scalar(_)));
        let columns = call.args.into_iter().map(|value| value.into_array(1));
        let result = self.run(&columns.collect::<Result<Vec<_>>>()?)?;
        Ok(if is_constant {
            ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?)
        } else {
            ColumnarValue::Array(result)
        })
    }
}
