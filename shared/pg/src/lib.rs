//! PostgreSQL's syntax, types and values: the parts from which `ticklake-sql` builds its corrections.
//!
//! Nothing here reads a table or runs a plan. A value is computed as PostgreSQL computes it, or it
//! is an error that names the SQL's line and never quotes a row.
//!
//! # Example
//!
//! In `select price / 3 from silver.t`, with `price` a `decimal(10,2)`:
//!
//! 1. [`syntax`] parses the text, and refuses what the parser would misread.
//! 2. [`typed`] converts `3` to a numeric, and makes the division a call of a function of ours.
//! 3. [`values`] has that function, which gives 10.00 / 3 the digits that PostgreSQL gives it.
//! 4. With `0` in place of `3`, [`fault`] words the error: file, line, expression and cause.

pub mod fault;
pub mod syntax;
pub mod typed;
pub mod values;
