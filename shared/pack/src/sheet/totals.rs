//! Finds the rows that add up others, which would count everything twice.
//!
//! A row that says "Total", and has a column's sum, is left out. One that only looks like that may be
//! a customer of that name, so the user decides.

use ticklake_definition::Notation;
use ticklake_definition::names::normalize;

use super::Totals;

const LABELS: [&str; 9] =
    ["TOTAL", "TOTALS", "TOTAIS", "TOTALES", "SUBTOTAL", "SUB-TOTAL", "SOMA", "SUM", "SUMME"];
const LONGEST_LABEL: usize = 60;

/// A column's sum in each of [`Notation::OF_NUMBERS`].
type Sum = [f64; 2];

pub(super) struct Sums {
    choice: Option<Totals>,
    of_all: Vec<Sum>,
    since_last_total: Vec<Sum>,
    rows: u64,
}

impl Sums {
    pub fn new(columns: usize, choice: Option<Totals>) -> Self {
        let zeros = vec![[0.0; 2]; columns];
        Self { choice, of_all: zeros.clone(), since_last_total: zeros, rows: 0 }
    }

    /// Any other row is added to the sums. The error is for a row that may be either.
    pub fn is_total(&mut self, values: &[&str], is_last: bool) -> Result<bool, &'static str> {
        if self.choice == Some(Totals::Keep) {
            return Ok(false);
        }
        let is_empty = |value: &&str| value.trim().is_empty();
        let first = values.iter().find(|value| !is_empty(value)).map_or("", |value| value.trim());
        let has_label = is_label(first);
        if self.rows > 0 && (has_label || is_last) {
            let numbers: Vec<_> = values.iter().map(|value| numbers(value)).collect();
            let count = numbers.iter().filter(|number| **number != [None; 2]).count();
            let sums = (0..values.len()).filter(|at| self.is_sum(*at, numbers[*at])).count();
            let has_gaps = values.iter().any(is_empty);
            let filled = values.iter().filter(|value| !is_empty(value)).count();
            let is_bare = has_label && count > 0 && filled == count + 1;
            let may_be_total = match has_label {
                true => (is_bare && (has_gaps || is_last)) || (sums > 0 && has_gaps),
                false => self.rows > 1 && is_empty(&values[0]) && sums == filled && sums > 0,
            };
            if (is_bare && sums > 0) || (may_be_total && self.choice == Some(Totals::Skip)) {
                self.since_last_total.fill([0.0; 2]);
                return Ok(true);
            }
            if may_be_total {
                return Err(
                    "this looks like a row of totals: remove it, or give `--totals skip`; give `--totals keep` if it is data",
                );
            }
        }
        self.add(values);
        Ok(false)
    }

    fn add(&mut self, values: &[&str]) {
        self.rows += 1;
        for (at, value) in values.iter().enumerate() {
            for (notation, number) in numbers(value).into_iter().enumerate() {
                self.of_all[at][notation] += number.unwrap_or(0.0);
                self.since_last_total[at][notation] += number.unwrap_or(0.0);
            }
        }
    }

    fn is_sum(&self, column: usize, number: [Option<f64>; 2]) -> bool {
        let equals = |sum: Sum| {
            let is_near = |sum: f64, number: f64| {
                number != 0.0 && (sum - number).abs() <= number.abs() * 1e-9
            };
            sum.into_iter()
                .zip(number)
                .any(|(sum, number)| number.is_some_and(|number| is_near(sum, number)))
        };
        equals(self.of_all[column]) || equals(self.since_last_total[column])
    }
}

/// Such as `Total:`, `Grand Total` or `Subtotal Norte`.
fn is_label(text: &str) -> bool {
    if text.len() > LONGEST_LABEL || !text.contains(char::is_alphabetic) {
        return false;
    }
    normalize(text).split([' ', ':']).any(|word| LABELS.contains(&word))
}

fn numbers(text: &str) -> [Option<f64>; 2] {
    if let Ok(whole) = text.parse::<i64>() {
        return [Some(whole as f64); 2];
    }
    if !text.trim_start().starts_with(|c: char| c.is_ascii_digit() || c == '-') {
        return [None; 2];
    }
    Notation::OF_NUMBERS.map(|notation| notation.to_plain(text.trim())?.parse().ok())
}
