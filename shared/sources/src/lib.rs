//! Makes ticks from PostgreSQL and from landing folders.
//!
//! Both claim their ticks in a numbered log before they hand them over, and learn from the ticks'
//! own records what became of them. So a run that is killed leaves the next one all that it needs.

mod error;
pub mod extract;
mod ids;
pub mod landing;
mod log;
pub mod postgres;

mod spool;
mod tick_zip;

pub use error::{Error, Result};

pub use spool::Spool;
