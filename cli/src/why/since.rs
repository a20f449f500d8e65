//! `ticklake why --since`, as text.

use ticklake_inspect::why::{Difference, SourceChange};

use super::{Text, pairs, plain, say};
use crate::failure::Result;
use crate::output::counted;

impl Text {
    pub(super) fn difference(&self, difference: &Difference) -> Result<()> {
        let Difference { table, since, rows_then, rows, changes, deploys, reason, .. } = difference;
        say(format!("{} in {table} at {since}", counted(rows_then.len(), "matching row")))?;
        self.rows(rows_then)?;
        say(format!("\n{} now", counted(rows.len(), "matching row")))?;
        self.rows(rows)?;
        if changes.is_empty() && deploys.is_empty() && reason.is_none() {
            return say("\nNothing has changed.");
        }
        if !changes.is_empty() {
            say(format!("\n{} made the difference", counted(changes.len(), "silver row")))?;
            self.table(
                &["table", "key", "change", "tick", "values"],
                &[],
                changes.iter().map(line),
            )?;
        }
        for deploy in deploys {
            let files = Vec::from_iter(deploy.files.iter().cloned()).join(", ");
            say(format!("\nThe deploy of version {} changed {files}.", deploy.version))?;
        }
        reason.iter().try_for_each(|reason| say(format!("\nThis may not be all, since {reason}.")))
    }
}

/// Of an update, only the columns that differ.
fn line(SourceChange { table, key, tick_id, change, old, new }: &SourceChange) -> Vec<String> {
    let mut values = Vec::new();
    for (name, value) in
        new.iter().chain(old).take(1).flatten().filter(|(name, _)| !key.contains_key(*name))
    {
        match old.as_ref().filter(|_| new.is_some()).map(|old| &old[name]) {
            Some(was) if was == value => {}
            Some(was) => values.push(format!("{name}: {} -> {}", plain(was), plain(value))),
            None => values.push(format!("{name}: {}", plain(value))),
        }
    }
    let tick = tick_id.clone().unwrap_or_else(|| "(an undo or a deploy)".into());
    vec![table.clone(), pairs(key), change.as_str().to_owned(), tick, values.join(", ")]
}
