//! A table with a key, as a list of *segments*. Each key is in exactly one.
//!
//! Segments belong to *groups*, and within a group their ranges of keys do not overlap. Keys that
//! ascend stay in the group [`index::RANGED`], and are found by range alone. Other keys go into
//! groups in the order of their arrival, and the *key index* says which group has each.
//!
//! Silver tables and history tables are both stored this way, and [`take_in`] changes both:
//!
//! | Step | Module | What happens |
//! |---|---|---|
//! | 1 | `route`, `ranges`, `resolve` | Finds each incoming row's group. A bronze file of new keys is copied in |
//! | 2 | `sort`, `jobs` | Sorts the other rows by group and key, and cuts them where segments begin |
//! | 3 | `strays` | Sets new keys aside that would have a large segment rewritten |
//! | 4 | `merge`, `rewrite`, `patch` | Merges each job with its segment. History has rules of its own for this |
//! | 5 | `key_index`, `join`, `commit` | Makes the new indexes, and the Delta commit |

mod buckets;
pub(crate) mod by_range;
mod changes;
mod commit;
pub(crate) mod index;
mod jobs;
mod join;
mod key_index;
mod merge;
mod patch;
mod picks;
mod ranges;
mod resolve;
mod rewrite;
mod route;
mod scratch;
mod sides;
mod sort;
mod strays;
mod table;
mod take_in;

pub(crate) use self::changes::{ChangeLog, Sign};
pub(crate) use self::commit::join_small_segments;
pub(crate) use self::index::Segment;
pub(crate) use self::jobs::{MergeJob, split_into_jobs};
pub(crate) use self::key_index::locate;
pub(crate) use self::merge::Winners;
pub(crate) use self::sides::{Origin, Side, Sides};
pub(crate) use self::sort::Sorter;
pub(crate) use self::table::{DELETED, Holds, SegmentedTable};
pub(crate) use self::take_in::{Delivery, MergeRules, Merged, Scope, TakenIn, take_in};
