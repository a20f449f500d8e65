//! The cast to a type that a definition declares. It is SQL's, but a failure names the column.

use arrow::compute::can_cast_types;
use arrow::datatypes::DataType;
use datafusion::common::{exec_datafusion_err, plan_err, utils::take_function_args};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast,
};

use crate::Result;

/// `value`, which is of the type `from`, as the type that is declared for `column`.
pub fn declared_cast(column: &str, value: Expr, from: &DataType, to: DataType) -> Expr {
    // DataFusion has rules of its own for the members of nested types.
    if *from == to || from.is_null() || (from.is_nested() && to.is_nested()) {
        return cast(value, to);
    }
    let signature = Signature::any(1, Volatility::Immutable);
    ScalarUDF::new_from_impl(Declared { column: column.to_owned(), to, signature })
        .call(vec![value])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Declared {
    column: String,
    to: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Declared {
    fn name(&self) -> &str {
        "declared_cast"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, kinds: &[DataType]) -> Result<DataType> {
        let ([from], Self { column, to, .. }) = (take_function_args(self.name(), kinds)?, self);
        match can_cast_types(from, to) {
            true => Ok(to.clone()),
            false => plan_err!(
                "column {column} is {from}, which cannot be cast to {to}; change its type in schema, or convert it in the SQL"
            ),
        }
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [value] = take_function_args(self.name(), arguments.args)?;
        let Self { column, to, .. } = self;
        // Arrow's own message has the row's value.
        value.cast_to(to, None).map_err(|_| {
            exec_datafusion_err!(
                "column {column} has a value that {to} does not hold; change its type in schema, or use try_cast in the SQL"
            )
        })
    }
}
