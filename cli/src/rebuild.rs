//! `ticklake rebuild`.

use serde::Serialize;
use ticklake_bronze::Reloaded;

use crate::failure::Result;
use crate::fleet::Fleet;
use crate::operator::{self, OrgPipeline, OrgReport};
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
        options.cluster.require_ready().await?;
        operator::each(options, &lake, scopes, async |org| self.rebuild(org).await).await
    }

    async fn rebuild(&self, org: &OrgPipeline) -> Result<Rebuilt> {
        let reloaded = match self.from {
            Origin::Bronze => org.chain.engine.request_rebuild(&org.scope).await.map(|()| None)?,
            Origin::Zips => Some(org.chain.engine.reload(&org.scope).await?),
        };
        let failing_tables = if self.no_wait { Vec::new() } else { org.finish().await? };
        Ok(Rebuilt {
            reloaded,
            finished: !self.no_wait,
            makes_silver: org.chain.makes_silver(),
            failing_tables,
        })
    }
}

impl OrgReport for Rebuilt {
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
