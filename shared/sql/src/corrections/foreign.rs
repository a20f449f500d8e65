//! DataFusion's own functions: they get values in the types that tables have, and their errors
//! name the expression and not the row.
//!
//! ```text
//! before  chr(code) fails with "invalid Unicode scalar value: 55296"
//! after   "gold/a.sql:3: in `chr(code)`: it cannot take the value of some row"
//! ```

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::plan_err;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature,
};
use ticklake_pg::fault::Site;
use ticklake_pg::typed::Typing;
use ticklake_pg::typed::types::{self, Kind};

use crate::Result;

/// DataFusion's optimiser knows these by their Rust types. None has a value in its errors.
const STRUCTURAL: [&str; 5] = ["get_field", "named_struct", "struct", "make_array", "array_has"];

pub(super) fn correct(expr: &Expr, typing: &Typing) -> Result<Option<Expr>> {
    let Expr::ScalarFunction(call) = expr else { return Ok(None) };
    if super::is_own_function(call.name()) {
        let operands = typing.operands(&call.args)?;
        let names: Vec<_> =
            operands.iter().map(|operand| types::name(&operand.data_type)).collect();
        return plan_err!(
            "there is no {}({}); see its arguments in docs/sql.md",
            call.name(),
            names.join(", ")
        );
    }
    let function = if STRUCTURAL.contains(&call.name()) || call.args.is_empty() {
        call.func.as_ref().clone()
    } else {
        ScalarUDF::new_from_impl(Located { inner: call.func.clone(), site: typing.site.clone() })
    };
    let resolved = call.args.iter().map(|argument| typing.resolve_type(argument));
    let resolved = function.call(resolved.collect::<Result<_>>()?);
    if resolved.get_type(typing.schema).is_ok() {
        return Ok(Some(resolved));
    }
    // A literal with a point is exact, and many of them take only doubles.
    let doubles = typing.operands(&call.args)?.into_iter().map(|operand| match operand.kind {
        Kind::Numeric => typing.convert(&operand, &DataType::Float64),
        _ => Ok(operand.expr),
    });
    Ok(Some(function.call(doubles.collect::<Result<_>>()?)))
}

#[derive(Debug)]
struct Located {
    inner: Arc<ScalarUDF>,
    site: Site,
}

impl PartialEq for Located {
    fn eq(&self, other: &Self) -> bool {
        self.inner == other.inner
    }
}

impl Eq for Located {}

impl Hash for Located {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inner.hash(state);
    }
}

impl ScalarUDFImpl for Located {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        self.inner.schema_name(arguments)
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.inner.return_field_from_args(arguments)
    }

    fn simplify(
        &self,
        arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        self.inner.simplify(arguments, context)
    }

    fn short_circuits(&self) -> bool {
        self.inner.short_circuits()
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let reason =
            "it cannot take the value of some row; guard it with CASE, or filter that row out";
        self.inner.invoke_with_args(arguments).map_err(|_| self.site.fault(reason))
    }
}
