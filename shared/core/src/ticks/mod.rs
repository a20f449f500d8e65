//! A tick before bronze: writing and reading its ZIP, admitting it, and trying it again.

pub mod admission;
pub mod archive;
pub mod attempts;
pub mod declared;
mod digests;
pub mod failed_ticks;
mod ranged;
pub mod replay;
pub mod retry;
pub mod snapshots;
pub mod writer;
