//! What PostgreSQL makes of single values: its arithmetic, its calendar and its spellings.
//! Nothing here knows of plans or arrays.

pub mod calendar;
pub mod float;
pub mod interval;
pub mod json;
pub mod number_pattern;
pub mod numeric;
pub mod regex;
pub mod time_pattern;
pub mod time_text;
pub mod zone;

/// A value, or why there is none. The reason goes into logs, so it never quotes a row.
pub type Computed<T> = Result<T, String>;

pub const DIVISION_BY_ZERO: &str = "division by zero; write nullif(divisor, 0) to get null instead";
