//! What PostgreSQL makes of single values: its arithmetic, its calendar and its spellings.
//! Nothing here knows of plans or arrays.

pub(crate) mod calendar;
pub(crate) mod float;
pub(crate) mod interval;
pub(crate) mod json;
pub(crate) mod number_pattern;
pub(crate) mod numeric;
pub(crate) mod regex;
pub(crate) mod time_pattern;
pub(crate) mod time_text;
pub(crate) mod zone;

/// A value, or why there is none. The reason goes into logs, so it never quotes a row.
pub(crate) type Computed<T> = Result<T, String>;

pub(crate) const DIVISION_BY_ZERO: &str =
    "division by zero; write nullif(divisor, 0) to get null instead";
