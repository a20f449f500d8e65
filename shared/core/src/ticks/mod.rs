//! A tick before bronze: writing and reading its ZIP, admitting it, and trying it again.

pub mod admission;
pub mod archive;
pub mod attempts;
pub mod declared;
pub mod failed_ticks;
mod ranged;
pub mod retry;
pub mod writer;
