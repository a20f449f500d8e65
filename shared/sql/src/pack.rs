//! Any values as one binary value that is equal where they are, and back.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use crate::Result;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Pack(Signature);

impl ScalarUDFImpl for Pack {
    fn name(&self) -> &str {
        "pack"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Binary)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = call.args.iter().map(|value| value.to_array(call.number_rows));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let converter = converter(columns.iter().map(|column| column.data_type()))?;
        Ok(ColumnarValue::Array(Arc::new(converter.convert_columns(&columns)?.try_into_binary()?)))
    }
}

/// Never null.
pub(crate) fn pack(mut values: Vec<Expr>) -> Expr {
    if values.is_empty() {
        values.push(lit(true));
    }
    ScalarUDF::new_from_impl(Pack(Signature::variadic_any(Volatility::Immutable))).call(values)
}

pub(crate) fn unpack<'a>(
    kinds: &[DataType],
    packed: impl IntoIterator<Item = &'a Vec<u8>>,
) -> Result<Vec<ArrayRef>> {
    let converter = converter(kinds.iter())?;
    let parser = converter.parser();
    Ok(converter.convert_rows(packed.into_iter().map(|bytes| parser.parse(bytes)))?)
}

fn converter<'a>(kinds: impl Iterator<Item = &'a DataType>) -> Result<RowConverter> {
    Ok(RowConverter::new(kinds.cloned().map(SortField::new).collect())?)
}
