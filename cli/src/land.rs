//! `ticklake land`.

use std::sync::Arc;

use serde::Serialize;
use ticklake_context::Settings;
use ticklake_core::Scratch;
use ticklake_core::control::status::Status;
use ticklake_sources::landing::{self, Offered};

use crate::failure::{Failure, Result};
use crate::options::{self, Options};
use crate::progress::Progress;
use crate::{output, sources};

const EXAMPLES: &str = "\
Examples:
  ticklake land
  ticklake land --lake s3://my-bucket/lake --org acme --json

A relative landing.path is inside <lake>/<org>/<pipeline>/. An absolute or s3:// one may hold {org}
and {pipeline}.";

/// Load the new Parquet files under each contract's landing.path
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Land {}

#[derive(Serialize)]
struct Report {
    files: Vec<Row>,
    already_loaded: usize,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    file: Offered,
    status: Option<Status>,
}

impl Land {
    pub async fn run(self, options: &Options) -> Result<()> {
        let scope = options.scope();
        let progress = Arc::new(Progress::new());
        let lake = options.read_lake()?;
        let (definition, version) =
            sources::deployed(&lake, &scope, "run `ticklake deploy DIR` first").await?;
        let mut landings =
            definition.contracts.values().filter_map(|contract| contract.landing.as_ref());
        if !landings.any(|landing| landing.path.is_some()) {
            return Err(Failure::refused("no contract has a landing.path: add one, and deploy"));
        }
        let chain =
            options::chain(lake, Settings { observer: progress.clone(), ..options.settings()? })?;
        let admit = async {
            let scratch = Scratch::new()?;
            let current = (&definition, version);
            Ok(landing::land(&chain.services, &scope, current, &scratch, ticklake_aws::open_lake)
                .await?)
        };
        let landed = sources::until_stopped(admit).await?;
        landed.notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
        let ticks = landed.files.iter().filter_map(|file| file.tick_id.clone()).collect();
        let statuses = sources::finish(&chain, &scope, ticks).await;
        progress.clear();
        let mut statuses = statuses?;
        let row = |mut file: Offered| {
            let found = file.tick_id.as_ref().and_then(|tick| statuses.remove(tick));
            let status = found.as_ref().map(|found| found.status);
            file.reason = file.reason.or(found.and_then(|found| found.reason));
            Row { file, status }
        };
        let files = landed.files.into_iter().map(row).collect();
        let report = Report { files, already_loaded: landed.already_loaded };
        let printed = if options.json { output::json(&report) } else { report.print() };
        report.conclude().and(printed)
    }
}

impl Report {
    fn print(&self) -> Result<()> {
        for Row { file, status } in &self.files {
            let status = status.map_or("refused".to_owned(), |status| status.to_string());
            output::line(format_args!("{status:8} {}", file.path))?;
        }
        output::line(format_args!(
            "files: {} new, {} loaded before",
            self.files.len(),
            self.already_loaded
        ))
    }

    fn conclude(&self) -> Result<()> {
        let bad: Vec<_> =
            self.files.iter().filter(|row| row.status.is_none_or(sources::ended_badly)).collect();
        for Row { file, .. } in &bad {
            output::note(format_args!(
                "{}: {}",
                file.path,
                file.reason.as_deref().unwrap_or_default()
            ));
        }
        match bad.len() {
            0 => Ok(()),
            bad => Err(Failure::Refused(format!(
                "{bad} of {} files did not go through",
                self.files.len()
            ))),
        }
    }
}
