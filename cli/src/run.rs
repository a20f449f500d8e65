//! `ticklake run`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ticklake_context::{Context, Settings};
use ticklake_core::control::outbox::Timeouts;
use ticklake_core::control::status::{Status, StatusReader, TickStatus};
use ticklake_core::ticks::admission::{self, Admitted, Headers, Inspected, Upload};
use ticklake_core::{Error, Lake, Refusal, Stage};

use crate::failure::{Failure, Result};
use crate::options::{self, Options};
use crate::progress::Progress;
use crate::{afterwards, output, signals, status};

const EXAMPLES: &str = "\
Examples:
  ticklake run ticks/*.zip
  ticklake run tick.zip --until bronze
  ticklake run --lake s3://my-bucket/lake --org 01    # finish whatever is pending";

/// Admit ticks, and finish all that is pending
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Run {
    /// The ticks. One that the lake already has changes nothing
    #[arg(value_name = "ZIP")]
    zips: Vec<PathBuf>,
    /// Stop after this stage
    #[arg(long, value_name = "STAGE", default_value = "gold")]
    #[arg(value_parser = PossibleValuesParser::new(Stage::ALL.map(Stage::as_str)).try_map(|name| name.parse::<Stage>()))]
    until: Stage,
}

#[derive(serde::Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    status: &'a TickStatus,
    replay: bool,
}

impl Run {
    pub async fn run(self, options: &Options) -> Result<()> {
        let scope = options.scope();
        let progress = Arc::new(Progress::new());
        let chain = options::chain(
            options.open_lake()?,
            Settings { observer: progress.clone(), ..options.settings()? },
        )?;
        let pass = chain.pass(&scope);
        let mut ticks = BTreeSet::new();
        let mut replays = BTreeSet::new();
        let mut refused = 0;
        for zip in &self.zips {
            match admit(&pass, zip).await {
                Ok(Admitted { record, replay }) => {
                    replays.extend(replay.then(|| record.tick.clone()));
                    ticks.insert(record.tick);
                }
                Err(Error::Refused(refusal)) => {
                    output::note(format_args!("{}: {refusal}", zip.display()));
                    refused += 1;
                }
                Err(error) => return Err(error.into()),
            }
        }
        let drained = tokio::select! {
            drained = chain.drain_in(&pass, self.until) => drained.map_err(Failure::from),
            Ok(()) = signals::stop_requested() => {
                chain.clear_own_markers(&scope).await?;
                Err(Failure::Retry("stopped; nothing is lost, and `ticklake run` finishes what is pending".into()))
            }
        };
        progress.clear();
        ticks.extend(drained?);

        let overview = ticklake_inspect::overview(&pass).await?;
        let [_, silver, gold] = overview.progress.clone();
        let mut reader = StatusReader::new(pass.lake(), &scope, silver, gold);
        reader.newest_batch = pass.won(Stage::Bronze).map(|done| done.number);
        let statuses = reader.ticks(ticks.into_iter().collect()).await?;
        let is_replay = |status: &TickStatus| replays.contains(&status.tick_id);
        match options.json {
            true => output::json(
                &statuses
                    .iter()
                    .map(|status| Row { status, replay: is_replay(status) })
                    .collect::<Vec<_>>(),
            )?,
            false if statuses.is_empty() => output::note("no tick was pending"),
            false => status::print_ticks(&statuses, is_replay)?,
        }
        if let Some(silver) = pass.won(Stage::Silver) {
            status::note_quarantined(overview, silver.number);
        }
        let timeouts = if statuses.is_empty() { Timeouts::AMPLE } else { Timeouts::BRIEF };
        afterwards::follow_up(&chain.engine, &pass, timeouts).await;
        self.conclude(&reader, &statuses, refused)
    }

    fn conclude(
        &self,
        reader: &StatusReader,
        statuses: &[TickStatus],
        refused: usize,
    ) -> Result<()> {
        statuses.iter().for_each(status::note_problems);
        let stages = [(Stage::Silver, &reader.silver), (Stage::Gold, &reader.gold)];
        let failures = stages
            .into_iter()
            .filter(|(stage, _)| *stage <= self.until)
            .flat_map(|(_, progress)| progress.failures.values());
        let failures: Vec<_> = failures.map(|failure| &failure.reason).collect();
        let unsaid = failures
            .iter()
            .filter(|reason| statuses.iter().all(|status| status.reason.as_ref() != Some(reason)));
        unsaid.for_each(output::note);
        let ended_badly = statuses
            .iter()
            .filter(|status| matches!(status.status, Status::Rejected | Status::Failed))
            .count();
        match (refused + ended_badly, refused + statuses.len()) {
            (0, 0) if !failures.is_empty() => Err(Failure::refused(
                "a table is failing: correct the definition, deploy it and run again",
            )),
            (0, _) => Ok(()),
            (bad, all) => Err(Failure::Refused(format!("{bad} of {all} ticks did not go through"))),
        }
    }
}

async fn admit(pass: &Context, zip: &Path) -> ticklake_core::Result<Admitted> {
    let inspected = inspect(pass.lake(), zip).await?;
    admission::admit(&pass.services, &pass.scope, &Headers::default(), inspected).await
}

pub async fn inspect(lake: &Lake, zip: &Path) -> ticklake_core::Result<Inspected> {
    let unreadable = |reason: String| {
        Refusal::BadArchive(format!(
            "{reason}: give the path of a tick's ZIP, which `ticklake pack` builds"
        ))
    };
    if !std::fs::File::open(zip)
        .and_then(|file| file.metadata())
        .map_err(|error| unreadable(error.to_string()))?
        .is_file()
    {
        return Err(unreadable("not a file".into()).into());
    }
    Upload::File(zip.to_owned()).inspect(lake).await
}
