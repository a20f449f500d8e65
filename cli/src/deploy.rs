//! `ticklake deploy`: a new version for all orgs or a few, or an earlier one back, and then the
//! orgs that it affects brought up to it.

mod dry_run;
mod safeguards;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use ticklake_core::store::offboarding;

use futures::StreamExt;
use serde::Serialize;
use ticklake_core::control::outbox::Timeouts;
use ticklake_core::ports::{Clock, SystemClock};
use ticklake_core::{Lake, OrgId, Scope};
use ticklake_definition::{Applied, Change, Deployed, Rollback};
use ticklake_engine::{Engine, rollout};

use crate::definition::{self, Summary};
use crate::failure::{Failure, Result};
use crate::fleet::{self, Fleet};
use crate::options::{self, Options};
use crate::{events, output};

/// Each may take `TICKLAKE_MEMORY_BYTES`.
const ORGS_AT_ONCE: usize = 2;

const EXAMPLES: &str = "\
Examples:
  ticklake deploy my-definition --dry-run
  ticklake deploy my-definition --orgs acme,beta
  ticklake deploy my-definition --lake s3://my-bucket/lake --pipeline hotel
  ticklake deploy --rollback

In a directory, the orgs that it affects are rebuilt before it returns. On S3 the watchdog starts them.";

/// Validate a definition and make it the pipeline's current one, or go back to an earlier one
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Deploy {
    /// The folder with contracts/, gold/ and mappings/
    #[arg(required_unless_present = "rollback", conflicts_with_all = ["rollback", "to"])]
    dir: Option<PathBuf>,
    /// Undo the last deploy; again, the one before it
    #[arg(long)]
    rollback: bool,
    /// Go back to this version instead
    #[arg(long, value_name = "VERSION", requires = "rollback")]
    to: Option<u64>,
    /// For these orgs only, until the next deploy for all
    #[arg(long, value_delimiter = ',', value_name = "A,B", value_parser = |org: &str| org.trim().parse::<OrgId>())]
    orgs: Vec<OrgId>,
    /// Show what would change, by running recent ticks in scratch space; the lake is only read
    #[arg(long, conflicts_with_all = ["wait", "no_wait"])]
    dry_run: bool,
    /// How many of each org's newest ticks a dry run takes [default: 20]
    #[arg(long, value_name = "N", requires = "dry_run")]
    ticks: Option<usize>,
    /// Deploy although a table is dropped or loses over half of its rows, a column is purged, or a canary ends
    #[arg(long, conflicts_with = "dry_run")]
    yes: bool,
    /// Rebuild the affected orgs here and now [default for a directory]
    #[arg(long, conflicts_with = "no_wait")]
    wait: bool,
    /// Leave them to the watchdog, `serve` or `run` [default for S3]
    #[arg(long)]
    no_wait: bool,
}

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    summary: Summary,
    #[serde(flatten)]
    deployed: Deployed,
    /// The orgs that do not have the pipeline's own files.
    canary_orgs: BTreeSet<OrgId>,
    /// The orgs that had to take the version up, and whether that was done here.
    woken: Vec<OrgId>,
    waited: bool,
    /// Why tables fail under it, by org.
    failures: BTreeMap<OrgId, Vec<String>>,
}

impl Deploy {
    pub async fn run(self, options: &Options) -> Result<()> {
        let orgs = BTreeSet::from_iter(self.orgs.iter().cloned());
        let (mut change, mut summary) = match &self.dir {
            Some(dir) => {
                let (bundle, summary) = definition::validate(dir, options).await?;
                (Change::Deploy { bundle, orgs: orgs.clone() }, summary)
            }
            None => {
                (Change::Rollback(Rollback { orgs: orgs.clone(), to: self.to }), Summary::default())
            }
        };
        let reads = self.dry_run || self.rollback;
        let lake = if reads { options.read_lake()? } else { options.open_lake()? };
        if let Change::Deploy { bundle, .. } = &mut change {
            for org in
                offboarding::all(&lake).await?.iter().filter(|org| bundle.remove_overlay(org))
            {
                summary.notes.push(format!(
                    "org {org} was offboarded, so orgs/{org} is left out: delete it"
                ));
            }
        }
        let mut named = orgs;
        if let Change::Deploy { bundle, .. } = &change {
            named.extend(bundle.orgs());
        }
        if !named.is_empty() {
            let known = Fleet { all_orgs: true }.scopes(options, &lake).await?;
            // In a new lake, no overlay has its org yet.
            named.retain(|org| !known.is_empty() || self.orgs.contains(org));
            let unknown = named.iter().filter(|org| known.iter().all(|scope| scope.org != **org));
            summary.notes.extend(unknown.map(|org| {
                format!(
                    "org {org} has sent nothing to pipeline {} yet: check its spelling",
                    options.pipeline
                )
            }));
        }
        if self.dry_run {
            dry_run::run(options, lake, &change, self.ticks, summary).await
        } else {
            safeguards::check(options, &lake, &change, self.yes).await?;
            self.apply(options, lake, &change, summary).await
        }
    }

    async fn apply(
        &self,
        options: &Options,
        lake: Lake,
        change: &Change,
        summary: Summary,
    ) -> Result<()> {
        let pipeline = &options.pipeline;
        let waited = self.wait || !(self.no_wait || lake.is_remote());
        let chain = options::chain(lake.clone(), options.settings()?)?;
        let engine = &chain.engine;
        let applied =
            ticklake_definition::apply(&lake, pipeline, change, SystemClock.now()).await?;
        let woken = rollout::woken_scopes(&lake, pipeline, &applied.reach).await?;
        let mut outcome = Outcome {
            summary,
            deployed: applied.deployed,
            canary_orgs: applied.canary_orgs.clone(),
            woken: woken.iter().map(|scope| scope.org.clone()).collect(),
            waited,
            failures: BTreeMap::new(),
        };
        let errors =
            if waited { apply_to_woken(engine, &woken, &mut outcome).await } else { Vec::new() };
        let printed = outcome.print(options, &self.headline(options, &applied));
        if self.rollback && applied.deployed.changed {
            output::note(
                "note: ticks that were loaded meanwhile keep their types, time zone and column names in bronze, and rejected ones stay rejected: see `ticklake rebuild --from zips` and `ticklake retry`",
            );
        }
        let result =
            fleet::conclude(errors, "could not be brought up to the version, which is deployed");
        // Whoever is told of a failure runs the same command again, and must not go further back.
        if result.is_ok() {
            applied.conclude(&lake, pipeline).await?;
        }
        result.and(printed)
    }

    fn headline(&self, options: &Options, applied: &Applied) -> String {
        let verb = match (self.rollback, applied.deployed.changed) {
            (false, true) => "is now at",
            (false, false) => "was already at",
            (true, true) => "is rolled back, as",
            (true, false) => "was already rolled back, as",
        };
        let whom = if self.orgs.is_empty() {
            String::new()
        } else {
            format!(" for {}", names(&self.orgs))
        };
        format!("pipeline {} {verb} version {}{whom}", options.pipeline, applied.deployed.version)
    }
}

/// An org that cannot be brought up holds back no other, and keeps its marker.
async fn apply_to_woken(
    engine: &Engine,
    woken: &BTreeSet<Scope>,
    outcome: &mut Outcome,
) -> Vec<(OrgId, Failure)> {
    let runs = woken
        .iter()
        .map(|scope| async move { (scope, rollout::apply_definition(engine, scope).await) });
    let mut runs = futures::stream::iter(runs).buffer_unordered(ORGS_AT_ONCE);
    let mut errors = Vec::new();
    let bar = indicatif::ProgressBar::new(woken.len() as u64);
    while let Some((scope, applied)) = runs.next().await {
        bar.inc(1);
        match applied {
            Ok(reasons) if reasons.is_empty() => {}
            Ok(reasons) => drop(outcome.failures.insert(scope.org.clone(), reasons)),
            Err(error) => errors.push((scope.org.clone(), error.into())),
        }
    }
    bar.finish_and_clear();
    let contexts = woken.iter().map(|scope| engine.context(scope));
    let notify = async |cx| crate::afterwards::notify(&cx).await;
    futures::stream::iter(contexts).for_each_concurrent(ORGS_AT_ONCE, notify).await;
    for scope in woken {
        // A collector that is down would be waited for once for each org.
        if !events::post(engine, scope, Timeouts::BRIEF).await {
            break;
        }
    }
    errors
}

impl Outcome {
    fn print(&self, options: &Options, headline: &str) -> Result<()> {
        for (org, reasons) in &self.failures {
            reasons
                .iter()
                .for_each(|reason| output::note(format_args!("failing for org {org}: {reason}")));
        }
        if !self.failures.is_empty() {
            output::note(
                "those tables keep their earlier rows: deploy a correction, or run `ticklake deploy --rollback`",
            );
        }
        if options.json {
            return output::json(self);
        }
        self.summary.print(headline)?;
        if !self.canary_orgs.is_empty() {
            output::line(format_args!(
                "on other files until the next deploy for all: {}",
                names(&self.canary_orgs)
            ))?;
        }
        match (self.woken.is_empty(), self.waited) {
            (true, _) => Ok(()),
            (false, true) => output::line(format_args!("woken: {}", names(&self.woken))),
            (false, false) => output::line(format_args!(
                "marked for the watchdog, `ticklake serve` or `ticklake run`: {}",
                names(&self.woken)
            )),
        }
    }
}

/// The first few, and how many more there are.
fn names<'a>(orgs: impl IntoIterator<Item = &'a OrgId>) -> String {
    let mut all: Vec<_> = orgs.into_iter().map(OrgId::as_str).collect();
    match all.split_off(all.len().min(10)).len() {
        0 => all.join(", "),
        more => format!("{} and {more} more", all.join(", ")),
    }
}
