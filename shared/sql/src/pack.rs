//! Any values as one binary value that is equal where they are, and back.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    create_udf, lit,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::Result;

const PACK: &str = "pack";
/// Holds 64 bits, and leaves room for a sum of them.
pub const HASH: DataType = DataType::Decimal128(20, 0);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Pack(Signature);

impl ScalarUDFImpl for Pack {
    fn name(&self) -> &str {
        PACK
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
pub fn pack(mut values: Vec<Expr>) -> Expr {
    if values.is_empty() {
        values.push(lit(true));
    }
    ScalarUDF::new_from_impl(Pack(Signature::variadic_any(Volatility::Immutable))).call(values)
}

/// The one value that `expr` packs.
pub fn packed_value(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == PACK && call.args.len() == 1 => {
            call.args.first()
        }
        _ => None,
    }
}

/// A number that is equal where `values` are. Its sum is the same for the same rows in any order.
pub fn row_hash(values: Vec<Expr>) -> Expr {
    let hash = |packed: &[ColumnarValue]| {
        let packed = ColumnarValue::values_to_arrays(packed)?;
        let rows = packed[0].as_binary::<i32>().iter().flatten();
        let hashes = Decimal128Array::from_iter_values(rows.map(|row| xxh3_64(row).into()));
        Ok(ColumnarValue::Array(Arc::new(hashes.with_data_type(HASH))))
    };
    create_udf("row_hash", vec![DataType::Binary], HASH, Volatility::Immutable, Arc::new(hash))
        .call(vec![pack(values)])
}

pub fn unpack<'a>(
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
