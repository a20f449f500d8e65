//! What happens to a value between a source file and a table: it is converted where nothing is
//! lost, set aside as text where something would be, and hashed.

mod convert;
mod hash;
mod nested;
mod number;
mod parse;
mod rescued;
mod text;
mod types;

pub use convert::{Converted, Reading, convert, is_overfull};
pub use hash::RowHasher;
pub use rescued::Rescued;
pub use text::{json_at, text_at};
pub use types::{arrow_type, nearest, timestamp, widen};
