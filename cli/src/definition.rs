//! `ticklake check`, which `deploy` runs first.

use std::path::{Path, PathBuf};
use ticklake_inspect::PlannedRefresh;

use serde::Serialize;
use ticklake_definition::Bundle;

use crate::failure::{Failure, Result};
use crate::options::Options;
use crate::output;

/// Validate a definition, planning its SQL
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  ticklake check examples/hotel/definition")]
pub struct Check {
    /// The folder with contracts/, gold/ and mappings/
    dir: PathBuf,
}

#[derive(Default, Serialize)]
pub struct Summary {
    contracts: usize,
    gold_tables: usize,
    views: usize,
    mappings: usize,
    overlays: usize,
    pub notes: Vec<String>,
    refreshes: Vec<PlannedRefresh>,
}

impl Check {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (_, summary) = validate(&self.dir, options).await?;
        if options.json {
            output::json(&summary)
        } else {
            summary.print(&format!("{} is valid", self.dir.display()))?;
            print_refreshes(&summary.refreshes)
        }
    }
}

impl Summary {
    pub fn print(&self, headline: &str) -> Result<()> {
        self.notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
        let parts = [
            (self.contracts, "contract"),
            (self.gold_tables, "gold table"),
            (self.views, "view"),
            (self.mappings, "mapping"),
            (self.overlays, "org overlay"),
        ];
        let parts = parts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, noun)| format!(", {count} {noun}{}", if *count == 1 { "" } else { "s" }));
        output::line(format_args!("{headline}{}", parts.collect::<String>().replacen(',', ":", 1)))
    }
}

fn print_refreshes(refreshes: &[PlannedRefresh]) -> Result<()> {
    if refreshes.is_empty() {
        return Ok(());
    }
    let row = |PlannedRefresh { table, step, way, reason }: &PlannedRefresh| {
        vec![
            table.to_string(),
            step.clone(),
            way.as_str().into(),
            reason.unwrap_or_default().into(),
        ]
    };
    output::table(
        &["gold table", "step", "refresh", "because"],
        |_| false,
        refreshes.iter().map(row),
    )
}

/// What would change for the org's consumers, against the definition that is deployed.
async fn consumer_warnings(bundle: &Bundle, options: &Options) -> Result<Vec<String>> {
    let after = bundle.definition(Some(&options.org)).map_err(Failure::refused)?;
    let location = options.location();
    if after.consumers.is_empty() || !(location.contains("://") || Path::new(location).exists()) {
        return Ok(Vec::new());
    }
    let lake = options.open_lake()?;
    let version = ticklake_definition::current_version(&lake, &options.pipeline).await?;
    let mut before = ticklake_definition::load(&lake, &options.scope(), version).await?;
    before.consumers.clone_from(&after.consumers);
    let before = ticklake_inspect::check(&before).await?.consumed;
    Ok(ticklake_inspect::consumer_changes(
        &before,
        &ticklake_inspect::check(&after).await?.consumed,
    ))
}

/// Checks the definition, and each org's variant of it.
pub async fn validate(dir: &Path, options: &Options) -> Result<(Bundle, Summary)> {
    let bundle = Bundle::read_dir(dir).map_err(Failure::refused)?;
    let mut summary = Summary::default();
    let mut problems = Vec::<String>::new();
    for (org, definition) in bundle.variants().map_err(Failure::refused)? {
        let checked = ticklake_inspect::check(&definition).await?;
        let new = checked.problems.into_iter().filter(|problem| !problems.contains(problem));
        let new: Vec<_> = new
            .map(|problem| {
                org.as_ref().map_or(problem.clone(), |org| format!("for org {org}, {problem}"))
            })
            .collect();
        problems.extend(new);
        if let Some(org) = org {
            summary.overlays += 1;
            let own = checked.notes.iter().filter(|note| !summary.notes.contains(note));
            let own: Vec<_> = own.map(|note| format!("for org {org}, {note}")).collect();
            summary.notes.extend(own);
            continue;
        }
        summary.contracts = definition.contracts.len();
        summary.views = definition.gold.values().filter(|table| table.is_view).count();
        summary.gold_tables = definition.gold.len() - summary.views;
        summary.mappings = definition.mappings.len();
        summary.notes = checked.notes;
        summary.refreshes = checked.refreshes;
    }
    if problems.is_empty() {
        // A definition is valid or not by itself, so a lake that cannot be read only costs warnings.
        summary.notes.extend(consumer_warnings(&bundle, options).await.unwrap_or_else(|error| {
            vec![format!("consumers were not compared with the deployed definition: {error}")]
        }));
        Ok((bundle, summary))
    } else {
        Err(Failure::Refused(problems.join("\n")))
    }
}
