//! `ticklake undo`.

use serde::Serialize;
use ticklake_bronze::Undone;
use ticklake_core::TickId;
use ticklake_core::ticks::attempts::LatestAttempt;
use ticklake_engine::preview;
use ticklake_engine::trial::TableChanges;

use crate::differences::differences;
use crate::failure::{Failure, Result};
use crate::operator::{self, OrgPipeline, OrgReport};
use crate::options::Options;
use crate::output::counted;

const EXAMPLES: &str = "\
Examples:
  ticklake undo 20260508T120000__abc12345          # show what would change
  ticklake undo 20260508T120000__abc12345 --yes
  ticklake retry 20260508T120000__abc12345         # bring it back";

/// Take a loaded tick out of every table, as if it had never come
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Undo {
    tick: TickId,
    /// Do it; otherwise it is only shown
    #[arg(long)]
    yes: bool,
    /// Leave silver and gold to the deployment
    #[arg(long, requires = "yes")]
    no_wait: bool,
}

#[derive(Serialize)]
struct Report {
    undone: bool,
    #[serde(flatten)]
    bronze: Undone,
    /// Of a preview: the silver and gold tables that would differ.
    tables: Vec<TableChanges>,
    failing_tables: Vec<String>,
}

impl Undo {
    pub async fn run(self, options: &Options) -> Result<()> {
        let lake = options.read_lake()?;
        operator::each(options, &lake, vec![options.scope()], async |org| self.undo(org).await)
            .await?;
        if self.yes {
            Ok(())
        } else {
            Err(Failure::refused("nothing was undone: add --yes to do it"))
        }
    }

    async fn undo(&self, org: &OrgPipeline) -> Result<Report> {
        let engine = &org.chain.engine;
        let (bronze, tables) = if self.yes {
            (engine.undo(&org.scope, &self.tick).await?, Vec::new())
        } else {
            preview::undo(&engine.context(&org.scope), &self.tick).await?
        };
        let mut report = Report { undone: self.yes, bronze, tables, failing_tables: Vec::new() };
        if self.yes && !self.no_wait {
            report.failing_tables = org.finish().await?;
        }
        let notes = &mut report.bronze.notes;
        if !org.chain.makes_silver() {
            notes.push("your own task makes silver: run it again".into());
        } else if !self.yes && report.tables.is_empty() {
            notes.push("no row of silver or gold would change".into());
        }
        if let Some(latest) = LatestAttempt::read(org.lake(), &org.scope, &self.tick).await?
            && org.lake().head(&latest.record.zip_key(&org.scope)).await?.is_none()
        {
            notes.push("its ZIP has expired, so `retry` can bring it back only with --zip".into());
        }
        Ok(report)
    }
}

impl OrgReport for Report {
    fn lines(&self) -> Vec<String> {
        let Undone { ticks, bronze_rows, notes } = &self.bronze;
        let (undo, remove) =
            if self.undone { ("undid", "removed") } else { ("would undo", "would remove") };
        let ticks: Vec<_> = ticks.iter().map(TickId::as_str).collect();
        let mut lines = vec![format!("{undo} {}", ticks.join(", "))];
        for (table, rows) in bronze_rows {
            lines.push(format!("bronze.{table}: {remove} {}", counted(*rows, "row")));
        }
        lines.extend(self.tables.iter().flat_map(differences));
        lines.extend(notes.iter().map(|note| format!("note: {note}")));
        lines
    }

    fn problems(&self) -> Vec<String> {
        self.failing_tables.clone()
    }
}
