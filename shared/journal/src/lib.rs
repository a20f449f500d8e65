//! The one protocol behind every write to a table: stage files, claim an entry, finish it.
//!
//! Each stage of each scope has a journal of numbered entries. An entry is claimed by put-if-absent,
//! so exactly one worker gets each number, and that claim is the commit point. Whatever follows it
//! can be done by anyone, any number of times. So a worker may be killed or raced at any moment, and
//! each table still changes once, in one commit.
//!
//! This crate knows nothing of what a stage keeps in its entries: that is any [`StageState`].
//!
//! # Example
//!
//! Silver's journal ends at entry 7, and two workers start.
//!
//! 1. Both call [`recover_head`], which finishes entry 7 if its claimer died halfway.
//! 2. Both write data files through a [`Staging`]. No table refers to those files yet.
//! 3. Both call [`claim`] for entry 8. One gets [`Claim::Won`]: its files are committed to the Delta
//!    tables, `8.done.json` is written, and the next stage is told.
//! 4. The other gets [`Claim::Lost`], and its files are deleted. It starts again from entry 8, and
//!    finds nothing left to do.
//!
//! A reader takes [`JournalHead::newest`], and so sees all of entry 8 or none of it.

mod entry;
mod head;
mod markers;
mod protocol;
mod staging;

pub use entry::{Commits, Entry, NewEntry, StageState, read_done, read_entry};
pub use head::JournalHead;
pub use markers::{clear_markers, settle_markers};
pub use protocol::{Claim, StageWriter, claim, recover_head};
pub use staging::Staging;
