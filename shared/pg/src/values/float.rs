//! Floats: their text, and the results that PostgreSQL takes for errors.

use std::fmt::LowerExp;
use std::str::FromStr;

use super::Computed;
use super::numeric::Numeric;

pub const DOUBLE_DIGITS: usize = 15;
pub const REAL_DIGITS: usize = 6;
pub const OVERFLOW: &str =
    "a number is too large for its floating-point type; use double precision, or scale it down";
pub const UNDERFLOW: &str =
    "a number is too near zero for its floating-point type; use double precision, or round it";

/// The shortest spelling. It has an exponent below 0.0001, and past the type's `sure_digits`.
pub fn text<F>(value: F, sure_digits: usize) -> String
where
    F: LowerExp + FromStr + PartialEq + Into<f64> + Copy,
{
    let shortest = format!("{value:e}");
    let Some((mantissa, _)) = shortest.split_once('e') else {
        return shortest.replace("inf", "Infinity");
    };
    // Rust's own breaks a tie upward, and may lie just halfway to the next float. PostgreSQL's does neither.
    let fewest_places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let mut candidates =
        (fewest_places..=DOUBLE_DIGITS + 1).map(|places| format!("{value:.places$e}"));
    let scientific = candidates
        .find(|text| text.parse().ok() == Some(value) && !is_halfway::<F>(text, value.into()));
    let scientific = scientific.unwrap_or(shortest);
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    match exponent.parse::<i32>() {
        Ok(exponent) if exponent < -4 || exponent >= sure_digits as i32 => {
            format!("{mantissa}e{exponent:+03}")
        }
        _ if value.into() == 0.0 => mantissa.to_owned(),
        _ => Numeric::parse(&scientific).map_or(scientific, |number| number.to_string()),
    }
}

/// Whether the least bit more, and the least bit less, are two floats. Only a whole number can be.
fn is_halfway<F: FromStr + PartialEq>(text: &str, value: f64) -> bool {
    let is_another_whole_number =
        |number: &Numeric| number.scale == 0 && number.to_string() != format!("{:.0}", value + 0.0);
    let Some(whole) = Numeric::parse(text).ok().filter(is_another_whole_number) else {
        return false;
    };
    let nudged = |step| whole.plus(Numeric::new(step, 3)).ok()?.to_string().parse::<F>().ok();
    nudged(1) != nudged(-1)
}

pub fn parse<F: FromStr + Into<f64>>(text: &str) -> Computed<f64> {
    let text = text.trim_ascii();
    let parsed = text.parse::<F>();
    let value = parsed.map_err(|_| "a text is not a number; use try_cast to get null instead")?;
    let value: f64 = value.into();
    let mantissa = text.split(['e', 'E']).next().unwrap_or(text);
    let names_a_size = mantissa.contains(|digit| ('1'..='9').contains(&digit));
    match value {
        _ if value.is_infinite() && names_a_size => Err(OVERFLOW.into()),
        0.0 if names_a_size => Err(UNDERFLOW.into()),
        _ => Ok(value),
    }
}

/// `result`, unless finite `inputs` made it infinite.
pub fn finite(result: f64, inputs: &[f64]) -> Computed<f64> {
    if result.is_infinite() && inputs.iter().all(|input| input.is_finite()) {
        Err(OVERFLOW.into())
    } else {
        Ok(result)
    }
}

pub fn power(base: f64, exponent: f64) -> Computed<f64> {
    if base == 0.0 && exponent < 0.0 {
        return Err("zero has no negative power".into());
    }
    if base < 0.0 && exponent.is_finite() && exponent.fract() != 0.0 {
        return Err("a negative number has no fractional power".into());
    }
    finite(base.powf(exponent), &[base, exponent])
}

/// The value that lies `fraction` of the way through `sorted`, which is not empty.
pub fn percentile(sorted: &[f64], fraction: f64) -> f64 {
    let place = fraction * (sorted.len() - 1) as f64;
    let below = sorted[place.floor() as usize];
    let above = sorted[place.ceil() as usize];
    if place.fract() == 0.0 { below } else { below + place.fract() * (above - below) }
}

pub fn logarithm(value: f64, function: fn(f64) -> f64) -> Computed<f64> {
    if value <= 0.0 {
        Err("only a positive number has a logarithm; guard it with CASE".into())
    } else {
        Ok(function(value))
    }
}

/// An integer that sorts as PostgreSQL sorts floats: NaN last, and the two zeros as one.
pub fn sort_key(value: f64) -> i64 {
    let size = if value.is_nan() { f64::NAN } else { value }.abs().to_bits() as i64;
    if value < 0.0 { -size } else { size }
}

pub fn from_sort_key(key: i64) -> f64 {
    f64::from_bits(key.unsigned_abs()).copysign(key as f64)
}
