//! `ticklake retry`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use ticklake_core::ticks::snapshots;

use serde::Serialize;
use ticklake_aws::{Env, SqsQueue};
use ticklake_core::control::status::{Status, StatusReader, TickStatus};
use ticklake_core::ticks::attempts::all_ticks;
use ticklake_core::ticks::failed_ticks;
use ticklake_core::ticks::retry::{self, Request};
use ticklake_core::{Error, TickId};

use crate::failure::{Failure, Result};
use crate::fleet::Fleet;
use crate::operator::{self, OrgPipeline, OrgReport};
use crate::options::Options;
use crate::{output, run};

const EXAMPLES: &str = "\
Examples:
  ticklake retry --all-orgs                            # after the contract was corrected
  ticklake retry 20260508T120000__abc12345 --zip corrected.zip
  ticklake retry 20260508T120000__abc12345 --force     # the table really did shrink
  ticklake retry 20260508T120000__abc12345 --dismiss   # it was right to reject it";

/// Run rejected and failed ticks again, under the current definition
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Retry {
    /// The ticks [default: all that are rejected or failed, and not dismissed or undone]
    #[arg(value_name = "TICK", conflicts_with = "all_orgs")]
    ticks: Vec<TickId>,
    /// A corrected ZIP for the one tick given; the original is kept
    #[arg(long, value_name = "ZIP", requires = "ticks")]
    zip: Option<PathBuf>,
    /// Take the named ticks although a limit holds them, or their snapshot is incomplete
    #[arg(long, requires = "ticks")]
    force: bool,
    /// Leave the ticks out for good: `status` stops counting them, and they run only when named
    #[arg(long, requires = "ticks", conflicts_with_all = ["zip", "force", "no_wait"])]
    dismiss: bool,
    /// Only queue the ticks, and leave the work to the deployment
    #[arg(long)]
    no_wait: bool,
    /// Also send these queues' messages back where they came from (ARNs; they serve all orgs)
    #[arg(long, env = "TICKLAKE_DEAD_LETTER_QUEUES", value_name = "ARNS", value_delimiter = ',')]
    dead_letters: Vec<String>,
    #[command(flatten)]
    fleet: Fleet,
}

#[derive(Default, Serialize)]
struct Retried {
    ticks: Vec<TickStatus>,
    /// Why ticks could not be tried again.
    refusals: Vec<String>,
    failing_tables: Vec<String>,
}

#[derive(Default, Serialize)]
struct Dismissed {
    dismissed: Vec<TickId>,
    refusals: Vec<String>,
}

impl Retry {
    pub async fn run(self, options: &Options) -> Result<()> {
        if self.zip.is_some() && self.ticks.len() != 1 {
            return Err(Failure::Usage("--zip corrects one tick: give exactly one".into()));
        }
        let lake = options.read_lake()?;
        let scopes = self.fleet.scopes(options, &lake).await?;
        if self.dismiss {
            return operator::each(options, &lake, scopes, async |org| self.dismiss(org).await)
                .await;
        }
        let retried =
            operator::each(options, &lake, scopes, async |org| self.retry(org).await).await;
        retried.and(self.redrive().await)
    }

    async fn redrive(&self) -> Result<()> {
        for arn in self.dead_letters.iter().map(|arn| arn.trim()).filter(|arn| !arn.is_empty()) {
            SqsQueue::redrive(&Env::of_process(), arn).await?;
            output::note(format_args!("{arn}: its messages are on their way back"));
        }
        Ok(())
    }

    async fn dismiss(&self, org: &OrgPipeline) -> Result<Dismissed> {
        let mut report = Dismissed::default();
        let mut ticks = BTreeSet::from_iter(self.ticks.iter().cloned());
        for tick in &self.ticks {
            ticks.extend(org.chain.engine.abandon_snapshot(&org.scope, tick).await?);
        }
        for tick in &ticks {
            match failed_ticks::dismiss(org.lake(), &org.scope, tick).await {
                Ok(()) => report.dismissed.push(tick.clone()),
                Err(Error::Refused(refusal)) => report.refusals.push(refusal.to_string()),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(report)
    }

    async fn retry(&self, org: &OrgPipeline) -> Result<Retried> {
        let corrected = match &self.zip {
            Some(zip) => {
                Some(run::inspect(org.lake(), zip).await.map_err(|error| match error {
                    Error::Refused(refusal) => {
                        Failure::Refused(format!("{}: {refusal}", zip.display()))
                    }
                    other => other.into(),
                })?)
            }
            None => None,
        };
        let request = Request { force: self.force, corrected };
        let mut retried = Retried::default();
        let ticks = if self.ticks.is_empty() { due(org).await? } else { self.ticks.clone() };
        let mut parts = BTreeSet::new();
        for tick in &self.ticks {
            if self.force {
                parts.extend(org.chain.engine.abandon_snapshot(&org.scope, tick).await?);
            }
            parts.extend(snapshots::retried_with(org.lake(), &org.scope, tick).await?);
        }
        let plain = Request::default();
        let mut asked = Vec::new();
        // In id order, so that a snapshot's full tick waits before its parts do.
        let mut requests: BTreeMap<_, _> = parts.into_iter().map(|part| (part, &plain)).collect();
        requests.extend(ticks.into_iter().map(|tick| (tick, &request)));
        for (tick, request) in requests {
            match retry::request(&org.chain.services, &org.scope, &tick, request).await {
                Ok(_) => asked.push(tick),
                Err(Error::Refused(refusal)) => retried.refusals.push(format!("{tick}: {refusal}")),
                Err(error) => return Err(error.into()),
            }
        }
        if !self.no_wait {
            retried.failing_tables = org.finish().await?;
        }
        retried.ticks = statuses(org, &asked).await?;
        Ok(retried)
    }
}

async fn due(org: &OrgPipeline) -> Result<Vec<TickId>> {
    let lake = org.lake();
    let scope = &org.scope;
    let (mut ticks, dismissed) =
        tokio::try_join!(all_ticks(lake, scope), failed_ticks::dismissed(lake, scope))?;
    ticks.retain(|tick| !dismissed.contains(tick));
    let is_due = |one: &TickStatus| match one.status {
        Status::Rejected | Status::Failed => !one.undone,
        // A retry that was killed has queued it, and this one must say how it ends.
        Status::Queued => one.retries > 0,
        Status::Bronze | Status::Silver | Status::Done => false,
    };
    Ok(statuses(org, &ticks).await?.into_iter().filter(is_due).map(|one| one.tick_id).collect())
}

async fn statuses(org: &OrgPipeline, ticks: &[TickId]) -> Result<Vec<TickStatus>> {
    let reader = StatusReader::read(org.lake(), &org.scope).await?;
    Ok(reader.ticks(ticks.to_vec()).await?)
}

impl OrgReport for Retried {
    fn lines(&self) -> Vec<String> {
        if self.ticks.is_empty() && self.refusals.is_empty() {
            return vec!["no tick is rejected or failed".into()];
        }
        self.ticks.iter().map(|one| format!("{} {}", one.tick_id, one.status)).collect()
    }

    fn problems(&self) -> Vec<String> {
        let reasons =
            || self.ticks.iter().filter_map(|one| Some((&one.tick_id, one.reason.as_ref()?)));
        let unsaid =
            self.failing_tables.iter().filter(|table| reasons().all(|(_, said)| said != *table));
        let of_ticks = reasons().map(|(tick, reason)| format!("{tick}: {reason}"));
        of_ticks.chain(self.refusals.iter().chain(unsaid).cloned()).collect()
    }
}

impl OrgReport for Dismissed {
    fn lines(&self) -> Vec<String> {
        self.dismissed.iter().map(|tick| format!("{tick} dismissed")).collect()
    }

    fn problems(&self) -> Vec<String> {
        self.refusals.clone()
    }
}
