//! Numbers as exact decimal text, so that a conversion can tell whether it would change one.

use arrow::datatypes::{Decimal128Type, DecimalType};

/// The digits under which a `decimal(precision, scale)` stores the number that `text` spells, such
/// as 1250 for `12.5` at scale 2. `None` if that type cannot hold it exactly.
pub fn exact_decimal(text: &str, precision: u8, scale: u8) -> Option<i128> {
    let digits = Number::parse(text)?.scaled(scale.try_into().ok()?, false)?;
    Decimal128Type::is_valid_decimal_precision(digits, precision).then_some(digits)
}

/// `digits × 10^exponent`, with no zero at either end of `digits`; zero has none.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Number {
    negative: bool,
    digits: Vec<u8>,
    exponent: i64,
}

impl Number {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, i64::from(exponent.parse::<i32>().ok()?)),
            None => (unsigned, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = || whole.bytes().chain(fraction.bytes());
        if whole.len() + fraction.len() == 0 || !all().all(|b| b.is_ascii_digit()) {
            return None;
        }
        let mut digits: Vec<u8> = all().map(|b| b - b'0').skip_while(|digit| *digit == 0).collect();
        let mut exponent = exponent - fraction.len() as i64;
        while digits.pop_if(|digit| *digit == 0).is_some() {
            exponent += 1;
        }
        let zero = digits.is_empty();
        Some(Self {
            negative: text.starts_with('-') && !zero,
            digits,
            exponent: if zero { 0 } else { exponent },
        })
    }

    /// The number times `10^scale`. A fraction is refused, or with `round` goes half away from zero.
    pub(crate) fn scaled(&self, scale: i8, round: bool) -> Option<i128> {
        let shift = self.exponent + i64::from(scale);
        if shift < 0 && !round {
            return None;
        }
        let kept = self.digits.len() as i64 + shift.min(0);
        let Ok(kept) = usize::try_from(kept) else { return Some(0) };
        let whole = self.digits[..kept]
            .iter()
            .try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add(i128::from(*digit)))?;
        let rounded = whole
            .checked_add(i128::from(self.digits.get(kept).is_some_and(|digit| *digit >= 5)))?;
        let value = rounded.checked_mul(10i128.checked_pow(u32::try_from(shift.max(0)).ok()?)?)?;
        Some(if self.negative { -value } else { value })
    }

    /// Text that sorts as the numbers do. That of a whole number, zero or more, is `1`, the count of
    /// its digits in four places, and the digits.
    pub(crate) fn sort_key(&self) -> String {
        // No watermark is this far from 1, and an exponent must not make a key of any length.
        const MAX_ZEROS: i64 = 999;
        let digits: String = self.digits.iter().map(|digit| char::from(b'0' + digit)).collect();
        let places = (-self.exponent).clamp(0, digits.len() as i64 + MAX_ZEROS) as usize;
        let zeros = "0".repeat(self.exponent.clamp(0, MAX_ZEROS) as usize);
        let padded = "0".repeat(places.saturating_sub(digits.len())) + &digits + &zeros;
        let (whole, fraction) = padded.split_at(padded.len() - places);
        let size = format!("{:04}{whole}{fraction}", whole.len());
        if !self.negative {
            return format!("1{size}");
        }
        // A larger size sorts lower, and so does a longer one: `:` follows every digit.
        let mirrored: String = size.bytes().map(|digit| char::from(b'9' - digit + b'0')).collect();
        format!("0{mirrored}:")
    }

    /// Whether `float`, written with as many digits as this number has, is this number.
    pub(crate) fn is_spelling_of(&self, float: impl std::fmt::LowerExp) -> bool {
        let places = self.digits.len().saturating_sub(1).min(1100);
        let same = |text: String| Self::parse(&text).as_ref() == Some(self);
        same(format!("{float:e}")) || same(format!("{float:.places$e}"))
    }
}

/// Floats that are added up in another order differ in their last digits, by this share at most.
pub const DOUBLE_SLACK: f64 = 1e-9;
pub const FLOAT_SLACK: f64 = 1e-5;

/// 2^53. From here on a double stands for several whole numbers, so its last digits are not the source's.
pub(crate) const EXACT_BELOW: f64 = 9_007_199_254_740_992.0;
