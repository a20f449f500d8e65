//! A table with a key, as a list of *segments*: files sorted by key, whose ranges do not overlap.
//!
//! Silver tables and history tables are both stored this way, and are changed by the same steps:
//!
//! 1. [`sort_by_key`] sorts the incoming rows.
//! 2. [`split_into_jobs`] cuts them where the segments begin.
//! 3. Each job is merged with its segment: by [`merge`] for silver, and by its own rules for history.
//! 4. [`commit_segments`] turns the old and new lists into a Delta commit and an index.

mod commit;
pub(crate) mod index;
mod jobs;
mod merge;
mod rewrite;
mod sides;
mod sort;
mod table;

pub(crate) use self::commit::{SegmentFields, commit_segments};
pub(crate) use self::index::Segment;
pub(crate) use self::jobs::{MergeJob, split_into_jobs};
pub(crate) use self::merge::merge;
pub(crate) use self::sides::{Origin, Side, Sides};
pub(crate) use self::sort::sort_by_key;
pub(crate) use self::table::{DELETED, SegmentedTable};
