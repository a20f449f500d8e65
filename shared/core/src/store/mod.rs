//! The lake's storage, and the small records in it by which workers coordinate.

pub mod abridged;
pub mod damage;
pub mod directory;
pub mod extracts;
pub mod journal;
pub(crate) mod lake;
pub mod offboarding;
pub mod pending;
mod remembering;
pub(crate) mod scratch;
pub mod secret;
pub mod synced;
