//! Names, records, messages and the lake's keys. Nothing here does I/O.

pub mod arrivals;
pub(crate) mod error;
pub(crate) mod ids;
pub mod json;
pub mod layout;
pub mod manifest;
pub mod message;
pub mod names;
pub mod panics;
pub mod provenance;
pub mod spelling;
pub mod table_id;
pub mod text;
pub mod tick;

/// The newest format of stored record that this program reads. [`layout::format_of`] gives the one
/// that it writes.
pub const FORMAT: u32 = 2;
