//! ticklake's own SQL functions: `normalize`, and the lookup behind a mapping.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarUDF, Signature, SimpleScalarUDF, Volatility,
};
use ticklake_definition::{Lookup, MappingRow, names};

use crate::Result;

pub(crate) fn normalize() -> ScalarUDF {
    let signature = Signature::exact(vec![DataType::Utf8], Volatility::Immutable);
    text_function("normalize", signature, |columns| {
        Ok(columns[0].as_string::<i32>().iter().map(|text| text.map(names::normalize)).collect())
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
    let mapping = lookup.mapping.clone();
    let index = lookup.index.clone();
    let signature = Signature::any(keys.len(), Volatility::Immutable);
    let function = text_function(name, signature, move |columns| {
        let texts = columns.iter().map(|column| cast(column, &DataType::Utf8));
        let texts = texts.collect::<Result<Vec<_>, _>>()?;
        let find = |key: &[Option<&str>], spell: fn(&str, &DataType) -> String| {
            let parts =
                key.iter().zip(columns).map(|(part, of)| Some(spell((*part)?, of.data_type())));
            index.get(&parts.collect::<Option<Vec<_>>>()?)
        };
        let mut keys: Vec<_> =
            texts.iter().map(|column| column.as_string::<i32>().iter()).collect();
        let mut seen: HashMap<Vec<Option<&str>>, Option<String>> = HashMap::new();
        let mut key = Vec::new();
        let mut values = StringBuilder::new();
        for _ in 0..columns[0].len() {
            key.clear();
            key.extend(keys.iter_mut().map(|column| column.next().flatten()));
            if !seen.contains_key(&key) {
                let row = find(&key, |text, _| names::without_accents(text))
                    .or_else(|| find(&key, |text, _| names::normalize(text)))
                    .or_else(|| find(&key, shortest));
                seen.insert(key.clone(), value(row.map(|row| &mapping.rows[*row])));
            }
            values.append_option(seen[&key].as_deref());
        }
        Ok(values.finish())
    });
    function.call(keys)
}

/// A number without the zeros that its type adds: a code of 2 is `2.0` in a column of doubles.
fn shortest(text: &str, kind: &DataType) -> String {
    let has_fraction = kind.is_numeric() && text.contains('.') && !text.contains('e');
    names::normalize(if has_fraction {
        text.trim_end_matches('0').trim_end_matches('.')
    } else {
        text
    })
}

fn text_function(
    name: &str,
    signature: Signature,
    body: impl Fn(&[ArrayRef]) -> Result<StringArray> + Send + Sync + 'static,
) -> ScalarUDF {
    let call = move |values: &[ColumnarValue]| {
        Ok(ColumnarValue::Array(Arc::new(body(&ColumnarValue::values_to_arrays(values)?)?)))
    };
    SimpleScalarUDF::new_with_signature(name, signature, DataType::Utf8, Arc::new(call)).into()
}
