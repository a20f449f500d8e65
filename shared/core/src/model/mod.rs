//! Names, records, messages and the lake's keys. Nothing here does I/O.

pub mod arrivals;
pub mod delimited;
pub(crate) mod error;
pub(crate) mod ids;
pub mod json;
pub mod layout;
pub mod manifest;
pub mod message;
pub mod provenance;
pub mod spelling;
pub mod text;
pub mod tick;

/// The version of every stored record that this program writes, and the newest that it reads.
pub const FORMAT: u32 = 1;
