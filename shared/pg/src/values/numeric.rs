//! Exact numbers, with PostgreSQL's rounding and its number of places for a quotient.

use std::fmt;
use std::sync::LazyLock;

use arrow::datatypes::i256;
use num_bigint::BigInt;

use super::{Computed, DIVISION_BY_ZERO};

/// The most places that a number keeps while a query runs.
pub const MAX_PLACES: i32 = 38;
pub const TOO_LONG: &str =
    "a number does not fit in 38 digits; round it, or cast it to double precision";

/// PostgreSQL gives a quotient at least this many significant digits.
const SIGNIFICANT: i32 = 16;
/// It counts them in groups of this many.
const GROUP: i32 = 4;
/// A power with more digits than this could not be kept in any case.
const MAX_POWER_DIGITS: u64 = 100_000;

static POWERS_OF_TEN: LazyLock<Vec<i256>> = LazyLock::new(|| {
    let next = |power: &i256| power.checked_mul(i256::from_i128(10));
    std::iter::successors(Some(i256::ONE), next).collect()
});

/// `digits` × 10^-`scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Numeric {
    pub digits: i256,
    pub scale: i32,
}

impl From<i64> for Numeric {
    fn from(value: i64) -> Self {
        Self::new(value.into(), 0)
    }
}

impl Numeric {
    pub fn new(digits: i128, scale: i32) -> Self {
        Self { digits: i256::from_i128(digits), scale }
    }

    /// Reads `-12.50` or `1e3`. Places past [`MAX_PLACES`] are rounded.
    pub fn parse(text: &str) -> Computed<Self> {
        const INVALID: &str = "a text is not a number; use try_cast to get null instead";
        let text = text.trim_ascii().replace('_', "");
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
        let exponent: i16 = exponent.parse().map_err(|_| INVALID)?;
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(INVALID.into());
        }
        let digits: BigInt = format!("{whole}{fraction}").parse().map_err(|_| INVALID)?;
        let scale = fraction.len() as i32 - i32::from(exponent);
        let kept = scale.clamp(0, MAX_PLACES);
        let shift = BigInt::from(10).pow(scale.abs_diff(kept));
        let digits = if scale > kept { rounded_quotient(digits, shift) } else { digits * shift };
        Ok(Self { digits: from_big(&digits)?, scale: kept })
    }

    /// A float is taken to have `significant` sure digits, so the double nearest to 0.1 is 0.1.
    pub fn from_float(value: f64, significant: usize) -> Computed<Self> {
        if !value.is_finite() {
            return Err("NaN and infinity are out of range for ticklake's exact numbers; use try_cast to get null instead".into());
        }
        Ok(Self::parse(&format!("{value:.*e}", significant - 1))?.trimmed())
    }

    pub fn to_float(self) -> f64 {
        // One division of two exact doubles is rounded correctly.
        match self.digits.to_i128().filter(|digits| digits.unsigned_abs() < 1 << 53) {
            Some(digits) if self.scale <= 22 => digits as f64 / 10_f64.powi(self.scale),
            _ => self.to_string().parse().unwrap_or(f64::NAN),
        }
    }

    pub fn to_integer(self) -> Option<i64> {
        self.round(0).ok()?.digits.to_i128()?.try_into().ok()
    }

    pub fn is_zero(self) -> bool {
        self.digits == i256::ZERO
    }

    pub fn negated(self) -> Self {
        Self { digits: self.digits.wrapping_neg(), ..self }
    }

    pub fn abs(self) -> Self {
        Self { digits: self.digits.wrapping_abs(), ..self }
    }

    /// How many digits it has, without leading zeros.
    pub fn precision(self) -> i32 {
        let size = self.digits.wrapping_abs();
        match size.to_i128() {
            Some(short) => short.checked_ilog10().map_or(0, |power| power as i32 + 1),
            None => POWERS_OF_TEN.partition_point(|power| *power <= size) as i32,
        }
    }

    /// Without the zeros that end its fraction.
    pub fn trimmed(mut self) -> Self {
        for step in [16, 16, 8, 4, 2, 1] {
            // A multiple of 10^step is one of 2^step too, which takes no division to see.
            let may_end_in_zeros = self.digits.to_parts().0.trailing_zeros() as i32 >= step;
            if self.scale >= step
                && may_end_in_zeros
                && let (digits, i256::ZERO) = divide(self.digits, POWERS_OF_TEN[step as usize])
            {
                self = Self { digits, scale: self.scale - step };
            }
        }
        self
    }

    /// To `places`, which may be negative, with halves away from zero.
    pub fn round(self, places: i32) -> Computed<Self> {
        self.to_places(places, |digits, unit| scaled(digits, i256::ONE, unit))
    }

    pub fn truncate(self, places: i32) -> Computed<Self> {
        self.to_places(places, |digits, unit| Ok(divide(digits, unit).0))
    }

    pub fn floor(self) -> Computed<Self> {
        self.to_places(0, |digits, unit| {
            let (whole, rest) = divide(digits, unit);
            Ok(whole - i256::from_i128(rest.is_negative().into()))
        })
    }

    fn to_places(self, places: i32, in_units: fn(i256, i256) -> Computed<i256>) -> Computed<Self> {
        if places == self.scale {
            return Ok(self);
        }
        if places > self.scale {
            let digits = self.digits.checked_mul(power_of_ten(places - self.scale)?);
            return Ok(Self { digits: digits.ok_or(TOO_LONG)?, scale: places });
        }
        let Ok(unit) = power_of_ten(self.scale.saturating_sub(places)) else { return Ok(0.into()) };
        Self { digits: in_units(self.digits, unit)?, scale: places }.round(places.max(0))
    }

    pub fn plus(self, other: Self) -> Computed<Self> {
        let (left, right, scale) = self.aligned(other)?;
        Ok(Self { digits: left.checked_add(right).ok_or(TOO_LONG)?, scale })
    }

    pub fn times(self, other: Self) -> Computed<Self> {
        let exact = self.scale + other.scale;
        let scale = exact.min(MAX_PLACES);
        Ok(Self { digits: scaled(self.digits, other.digits, power_of_ten(exact - scale)?)?, scale })
    }

    pub fn divided_by(self, divisor: Self) -> Computed<Self> {
        if divisor.is_zero() {
            return Err(DIVISION_BY_ZERO.into());
        }
        let (weight, first) = self.leading_group()?;
        let (divisor_weight, divisor_first) = divisor.leading_group()?;
        let quotient_weight = weight - divisor_weight - i32::from(first <= divisor_first);
        let wanted = SIGNIFICANT - quotient_weight * GROUP;
        let scale = wanted.max(self.scale).max(divisor.scale).min(MAX_PLACES);
        let shift = power_of_ten(scale - self.scale + divisor.scale)?;
        Ok(Self { digits: scaled(self.digits, shift, divisor.digits)?, scale })
    }

    /// The whole quotient, toward zero, and the remainder.
    pub fn divide_whole(self, divisor: Self) -> Computed<(Self, Self)> {
        if divisor.is_zero() {
            return Err(DIVISION_BY_ZERO.into());
        }
        let (left, right, scale) = self.aligned(divisor)?;
        let (quotient, rest) = divide(left, right);
        Ok((Self { digits: quotient, scale: 0 }, Self { digits: rest, scale }))
    }

    pub fn power(self, exponent: i64) -> Computed<Self> {
        if self.is_zero() && exponent < 0 {
            return Err("zero has no negative power".into());
        }
        let times = exponent.unsigned_abs();
        if times.saturating_mul(self.precision().max(self.scale).max(1) as u64) > MAX_POWER_DIGITS {
            return Err(TOO_LONG.into());
        }
        let size = if self.is_zero() { 0.0 } else { self.to_float().abs().log10() };
        let wanted = SIGNIFICANT - (size * exponent as f64) as i32;
        let scale = wanted.max(self.scale).min(MAX_PLACES);
        let digits = to_big(self.digits).pow(times as u32);
        let unit = BigInt::from(10).pow(self.scale as u32 * times as u32);
        let (above, below) = if exponent < 0 { (unit, digits) } else { (digits, unit) };
        let above = above * BigInt::from(10).pow(scale as u32);
        Ok(Self { digits: from_big(&rounded_quotient(above, below))?, scale })
    }

    fn aligned(self, other: Self) -> Computed<(i256, i256, i32)> {
        let scale = self.scale.max(other.scale);
        Ok((self.round(scale)?.digits, other.round(scale)?.digits, scale))
    }

    /// The place and the value of its first group of four digits, counted from the point.
    fn leading_group(self) -> Computed<(i32, i256)> {
        if self.is_zero() {
            return Ok((0, i256::ZERO));
        }
        let weight = (self.precision() - 1 - self.scale).div_euclid(GROUP);
        let shifted = Self { scale: self.scale + weight * GROUP, ..self.abs() };
        Ok((weight, shifted.truncate(0)?.digits))
    }
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = self.scale as usize;
        let digits = format!("{:0>1$}", self.digits.wrapping_abs().to_string(), places + 1);
        let (whole, fraction) = digits.split_at(digits.len() - places);
        let sign = if self.digits.is_negative() { "-" } else { "" };
        let point = if places > 0 { "." } else { "" };
        write!(f, "{sign}{whole}{point}{fraction}")
    }
}

fn power_of_ten(exponent: i32) -> Computed<i256> {
    Ok(*POWERS_OF_TEN.get(exponent as usize).ok_or(TOO_LONG)?)
}

/// `value` × `factor` / `divisor`, with halves away from zero.
fn scaled(value: i256, factor: i256, divisor: i256) -> Computed<i256> {
    let Some(product) = value.checked_mul(factor) else {
        return from_big(&rounded_quotient(to_big(value) * to_big(factor), to_big(divisor)));
    };
    let (quotient, rest) = divide(product, divisor);
    let rest = rest.wrapping_abs();
    if rest < divisor.wrapping_abs().wrapping_sub(rest) {
        return Ok(quotient);
    }
    Ok(quotient.wrapping_add(product.signum().wrapping_mul(divisor.signum())))
}

/// The whole quotient, toward zero, and the remainder. Most numbers fit in 128 bits, and need no long
/// division.
fn divide(value: i256, divisor: i256) -> (i256, i256) {
    let short = value.to_i128().zip(divisor.to_i128());
    let short = short.and_then(|(value, divisor)| value.checked_div(divisor));
    let quotient = short.map_or_else(|| value.wrapping_div(divisor), i256::from_i128);
    (quotient, value.wrapping_sub(quotient.wrapping_mul(divisor)))
}

fn rounded_quotient(above: BigInt, below: BigInt) -> BigInt {
    let size = (above.magnitude() * 2_u8 + below.magnitude()) / (below.magnitude() * 2_u8);
    BigInt::from_biguint(above.sign() * below.sign(), size)
}

fn to_big(value: i256) -> BigInt {
    BigInt::from_signed_bytes_le(&value.to_le_bytes())
}

fn from_big(value: &BigInt) -> Computed<i256> {
    let bytes = value.to_signed_bytes_le();
    let mut padded = [if *value < BigInt::ZERO { u8::MAX } else { 0 }; 32];
    padded.get_mut(..bytes.len()).ok_or(TOO_LONG)?.copy_from_slice(&bytes);
    Ok(i256::from_le_bytes(padded))
}
