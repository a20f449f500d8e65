//! `ticklake maintain`.

use chrono::TimeDelta;
use indicatif::HumanBytes;
use serde::Serialize;
use ticklake_context::unless_damaged;
use ticklake_core::store::offboarding;
use ticklake_engine::{Amount, Erased, MaintainOptions, Maintained};
use ticklake_sources::landing;

use crate::failure::Result;
use crate::fleet::Fleet;
use crate::operator::{self, OrgPipeline, OrgReport};
use crate::options::Options;
use crate::output::{self, counted};

const EXAMPLES: &str = "\
Examples:
  ticklake maintain                     # merge and checkpoint, and show what could be deleted
  ticklake maintain --all-orgs --yes";

/// Merge small files, write checkpoints, look for damage, and delete old versions and expired ZIPs
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Maintain {
    /// Delete; otherwise what would be deleted is only shown
    #[arg(long)]
    yes: bool,
    /// How long a version stays readable after it was replaced
    #[arg(long, value_name = "DAYS", default_value_t = 7)]
    keep_days: u16,
    #[command(flatten)]
    fleet: Fleet,
    /// Every pipeline, in place of --pipeline
    #[arg(long)]
    all_pipelines: bool,
}

#[derive(Serialize)]
struct MaintainReport {
    deleted: bool,
    #[serde(flatten)]
    maintained: Maintained,
    landing_files: Amount,
    /// Of erasures that had been cut short or held up.
    #[serde(skip_serializing_if = "Option::is_none")]
    erasures: Option<Erased>,
}

impl Maintain {
    pub async fn run(self, options: &Options) -> Result<()> {
        let lake = options.read_lake()?;
        if self.yes && self.fleet.all_orgs {
            for org in offboarding::all(&lake).await? {
                offboarding::sweep(&lake, &org).await?;
            }
        }
        let scopes = if self.all_pipelines {
            let all = lake.scopes().await?.into_iter();
            all.filter(|scope| self.fleet.all_orgs || scope.org == options.org).collect()
        } else {
            self.fleet.scopes(options, &lake).await?
        };
        let result = operator::each(options, &lake, scopes, async |org| self.tidy(org).await).await;
        if !self.yes && result.is_ok() {
            output::note("nothing was deleted: add --yes for that");
        }
        result
    }

    async fn tidy(&self, org: &OrgPipeline) -> Result<MaintainReport> {
        let engine = &org.chain.engine;
        let scope = &org.scope;
        let erasures = if self.yes { engine.complete_erasures(scope).await? } else { None };
        let upkeep =
            MaintainOptions { keep: TimeDelta::days(self.keep_days.into()), delete: self.yes };
        let maintained = engine.maintain(scope, upkeep).await?;
        let definition = org.definition().await?;
        let now = org.chain.services.clock.now();
        let expired =
            landing::expired(org.lake(), scope, &definition, now, ticklake_aws::open_lake).await?;
        let landing_files = Amount {
            files: expired.len() as u64,
            bytes: expired.iter().map(|file| file.size).sum(),
        };
        if self.yes {
            landing::delete(&expired).await?;
        }
        // A damaged table is in the report already.
        unless_damaged(ticklake_engine::sync_glue(&engine.context(scope)).await)?;
        Ok(MaintainReport { deleted: self.yes, maintained, landing_files, erasures })
    }
}

impl OrgReport for MaintainReport {
    fn lines(&self) -> Vec<String> {
        let Maintained { merged_files, checkpoints, data_files, log_files, zips, .. } =
            self.maintained;
        let kinds = [
            ("old data file", data_files),
            ("log file", log_files),
            ("ZIP", zips),
            ("landing file", self.landing_files),
        ];
        let some = kinds.iter().filter(|(_, amount)| amount.files > 0);
        let said = some.map(|(kind, amount)| {
            format!("{} ({})", counted(amount.files, kind), HumanBytes(amount.bytes))
        });
        let said = Some(said.collect::<Vec<_>>().join(", ")).filter(|said| !said.is_empty());
        let mut lines = vec![format!(
            "merged {}, wrote {}; {} {}",
            counted(merged_files, "file"),
            counted(checkpoints, "checkpoint"),
            if self.deleted { "deleted" } else { "would delete" },
            said.as_deref().unwrap_or("nothing")
        )];
        let completed = self.erasures.iter().filter(|erased| erased.blocked.is_empty());
        lines.extend(completed.map(|_| "completed an erasure that was unfinished".into()));
        lines
    }

    fn problems(&self) -> Vec<String> {
        let blocked = self.erasures.iter().flat_map(|erased| &erased.blocked);
        let blocked = blocked.map(|reason| format!("an erasure is unfinished: {reason}"));
        let damaged =
            self.maintained.damaged.iter().map(|(table, damage)| format!("{table}: {damage}"));
        damaged.chain(blocked).collect()
    }
}
