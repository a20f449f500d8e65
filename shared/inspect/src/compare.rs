//! Compares rows that are in memory, allowing for the order in which floats were added up.

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use ticklake_context::Result;
use ticklake_values::{DOUBLE_SLACK, FLOAT_SLACK, text_at};

/// A row's exact values as text, and its floats, each with its slack.
pub(crate) type Comparable = (Vec<Option<String>>, Vec<(f64, f64)>);

/// In the order of the rows.
pub(crate) fn comparable(batches: &[RecordBatch], columns: &[usize]) -> Result<Vec<Comparable>> {
    let mut all = Vec::new();
    for batch in batches {
        let mut rows = vec![Comparable::default(); batch.num_rows()];
        for column in columns.iter().map(|at| batch.column(*at)) {
            let slack = match column.data_type() {
                DataType::Float64 => DOUBLE_SLACK,
                DataType::Float32 => FLOAT_SLACK,
                _ => {
                    rows.iter_mut()
                        .enumerate()
                        .for_each(|(at, row)| row.0.push(text_at(column, at)));
                    continue;
                }
            };
            let doubles = cast(column, &DataType::Float64)?;
            for (row, value) in rows.iter_mut().zip(doubles.as_primitive::<Float64Type>()) {
                match value.filter(|value| value.is_finite()) {
                    Some(value) => {
                        row.0.push(Some(String::new()));
                        row.1.push((value, slack));
                    }
                    None => row.0.push(value.map(|value| value.to_string())),
                }
            }
        }
        all.extend(rows);
    }
    Ok(all)
}

pub(crate) fn is_same_row(a: &Comparable, b: &Comparable) -> bool {
    let is_near = |((a, slack), (b, _)): (&(f64, f64), &(f64, f64))| {
        (a - b).abs() <= slack * a.abs().max(b.abs()).max(1.0)
    };
    a.0 == b.0 && a.1.iter().zip(&b.1).all(is_near)
}

/// In any order.
pub(crate) fn same_rows(mut a: Vec<Comparable>, mut b: Vec<Comparable>) -> bool {
    for rows in [&mut a, &mut b] {
        rows.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    }
    a.len() == b.len() && a.iter().zip(&b).all(|(a, b)| is_same_row(a, b))
}
