//! `ticklake rebuild`.

use serde::Serialize;
use ticklake_layers::Reloaded;

use crate::failure::Result;
use crate::fleet::Fleet;
use crate::operator::{self, Account, Site};
use crate::options::Options;
use crate::output::counted;

const EXAMPLES: &str = "\
Examples:
  ticklake rebuild
  ticklake rebuild --from zips --all-orgs    # after a contract's time zone was corrected";

/// Make silver and gold again, under the current definition; readers see the old table or the new
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Rebuild {
    /// Where to start
    #[arg(long, value_enum, default_value_t = Origin::Bronze)]
    from: Origin,
    /// Leave silver and gold to the deployment
    #[arg(long)]
    no_wait: bool,
    /// Taken for the sake of scripts: a rebuild deletes nothing, so it asks for no confirmation
    #[arg(long, hide = true)]
    yes: bool,
    #[command(flatten)]
    fleet: Fleet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Origin {
    /// Bronze stays as it is
    Bronze,
    /// Bronze too is made again, from the kept ZIPs
    Zips,
}

#[derive(Serialize)]
struct Rebuilt {
    reloaded: Option<Reloaded>,
    finished: bool,
    #[serde(skip)]
    makes_silver: bool,
    failing_tables: Vec<String>,
}

impl Rebuild {
    pub async fn run(self, options: &Options) -> Result<()> {
        let lake = options.read_lake()?;
        let scopes = self.fleet.scopes(options, &lake).await?;
        operator::each(options, &lake, scopes, async |site| self.rebuild(site).await).await
    }

    async fn rebuild(&self, site: &Site) -> Result<Rebuilt> {
        let reloaded = match self.from {
            Origin::Bronze => {
                site.chain.engine.request_rebuild(&site.scope).await.map(|()| None)?
            }
            Origin::Zips => Some(site.chain.engine.reload(&site.scope).await?),
        };
        let failing_tables = if self.no_wait { Vec::new() } else { site.finish().await? };
        Ok(Rebuilt {
            reloaded,
            finished: !self.no_wait,
            makes_silver: site.chain.makes_silver(),
            failing_tables,
        })
    }
}

impl Account for Rebuilt {
    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(Reloaded { ticks, ticks_kept }) = self.reloaded {
            lines.push(format!("bronze was made again from {}", counted(ticks, "ZIP")));
            lines.extend((ticks_kept > 0).then(|| {
                format!(
                    "kept the rows of {} with no ZIP any more",
                    counted(ticks_kept, "superseded tick")
                )
            }));
        }
        lines.push(match (self.finished, self.failing_tables.len()) {
            _ if !self.makes_silver => "your own task makes silver: run it again".into(),
            (false, _) => "silver and gold are queued".into(),
            (true, 0) => "silver and gold were made again".into(),
            (true, failing) => {
                format!("silver and gold were made again, but for {}", counted(failing, "table"))
            }
        });
        lines
    }

    fn problems(&self) -> Vec<String> {
        self.failing_tables.clone()
    }
}
