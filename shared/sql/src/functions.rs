//! ticklake's own SQL functions: `normalize`, and the lookup behind a mapping.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarUDF, Volatility, cast, create_udf};
use ticklake_definition::{Lookup, MappingRow, names};

pub(crate) fn normalize() -> ScalarUDF {
    text_function("normalize", 1, |columns| {
        columns[0].as_string::<i32>().iter().map(|text| text.map(names::normalize)).collect()
    })
}

/// For each row, `value` of the mapping's row that `keys` match, or of `None` where they match
/// none. Being a function rather than a join, it cannot drop or multiply a row.
///
/// `name` must be unique within a plan, since DataFusion tells functions apart by it.
pub fn lookup(
    name: &str,
    lookup: &Lookup,
    keys: Vec<Expr>,
    value: impl Fn(Option<&MappingRow>) -> Option<String> + Send + Sync + 'static,
) -> Expr {
    let (mapping, index) = (lookup.mapping.clone(), lookup.index.clone());
    let function = text_function(name, keys.len(), move |columns| {
        let keys: Vec<_> = columns.iter().map(|column| column.as_string::<i32>().iter()).collect();
        let (mut keys, mut key) = (keys, Vec::new());
        let mut seen: HashMap<Vec<Option<&str>>, Option<String>> = HashMap::new();
        let mut values = arrow::array::StringBuilder::new();
        for _ in 0..columns[0].len() {
            key.clear();
            key.extend(keys.iter_mut().map(|column| column.next().flatten()));
            if !seen.contains_key(&key) {
                let normalized: Option<Vec<_>> =
                    key.iter().map(|part| part.map(names::normalize)).collect();
                let row = normalized.and_then(|key| index.get(&key)).map(|row| &mapping.rows[*row]);
                seen.insert(key.clone(), value(row));
            }
            values.append_option(seen[&key].as_deref());
        }
        values.finish()
    });
    function.call(keys.into_iter().map(|key| cast(key, DataType::Utf8)).collect())
}

fn text_function(
    name: &str,
    arguments: usize,
    body: impl Fn(&[ArrayRef]) -> StringArray + Send + Sync + 'static,
) -> ScalarUDF {
    let call = move |values: &[ColumnarValue]| {
        Ok(ColumnarValue::Array(Arc::new(body(&ColumnarValue::values_to_arrays(values)?))))
    };
    create_udf(
        name,
        vec![DataType::Utf8; arguments],
        DataType::Utf8,
        Volatility::Immutable,
        Arc::new(call),
    )
}
