//! Decides what a step that is about to run can use of its last run, and finds what has changed since.

use ticklake_context::{Context, Result};
use ticklake_incremental::Inputs;
use ticklake_state::{InputVersions, StepMemory};

use crate::inputs::{News, Tables};
use crate::recipe::Columns;
use crate::report::SMALL;

const FAILED: &str = "refreshing it in parts raised an error";

/// A step that is about to run.
pub(crate) struct Due<'s> {
    pub tables: Tables<'s>,
    /// What it reads beside those.
    pub other_bytes: u64,
    /// See [`StepMemory::basis`].
    pub basis: String,
    /// What it read and kept when it last ran.
    pub before: Option<(&'s InputVersions, &'s StepMemory)>,
    pub is_asked_for: bool,
}

/// How a step may be refreshed.
pub(crate) struct Start<'a> {
    pub inputs: Inputs,
    pub columns: Columns,
    /// What it kept when it last ran, or why that is of no use.
    pub before: Result<&'a StepMemory, &'static str>,
    /// Why its plans are not cut, and so leave no hidden part.
    pub uncut: Option<&'static str>,
    /// The start of what it is to keep.
    pub memory: StepMemory,
}

impl<'s> Due<'s> {
    pub async fn start(
        self,
        cx: &Context,
        news: &News<'_>,
        is_second_try: bool,
    ) -> Result<Start<'s>> {
        let is_small = self.tables.bytes() + self.other_bytes < cx.settings.sizes.incremental_bytes;
        let uncut = if is_second_try { Some(FAILED) } else { is_small.then_some(SMALL) };
        let before = match self.before {
            _ if is_second_try => Err(FAILED),
            _ if self.is_asked_for => Err("it was asked for"),
            None => Err("it is its first run"),
            Some((_, memory)) if memory.basis != self.basis => {
                Err("its definition or a table's columns changed, or a rebuild was asked for")
            }
            Some((_, memory)) => Ok(memory),
        };
        let follows_changes = before.is_ok() && uncut.is_none();
        let never_ran = (&InputVersions::default(), &StepMemory::default());
        let last_run = self.before.unwrap_or(never_ran);
        let inputs = self.tables.inputs(last_run, follows_changes.then_some(news)).await?;
        let gold_read = self.tables.gold_fingerprints();
        let memory = StepMemory { basis: self.basis, gold_read, ..StepMemory::default() };
        Ok(Start { inputs, columns: self.tables.columns(), before, uncut, memory })
    }
}
