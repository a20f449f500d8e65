//! Serves each org its own gold, by the open Delta Sharing protocol.
//!
//! # Example
//!
//! pandas reads `acme.gold.revenue` with the token of a profile:
//!
//! | Step | Module | What happens |
//! |---|---|---|
//! | 1 | `share` | The token names its org's record, whose hash it must have |
//! | 2 | `tables` | Gold's newest entry gives the files, and lineage the columns to leave out |
//! | 3 | `copies` | Where there are such columns, each file is copied without them, once |
//! | 4 | `link` | The answer has a signed link to each file, which leads back here |
//! | 5 | `files` | The link's share must still stand. Then the file is sent, or on Lambda, pointed to |

mod copies;
mod files;
mod link;
mod problem;
mod routes;
mod share;
mod tables;

pub use files::Redirects;
pub use routes::{PREFIX, Sharing};
pub use share::Share;
