//! `ticklake extract --all-orgs`: each org's `databases`, in a process of its own.

use std::process::Stdio;

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use ticklake_core::store::extracts::Extracts;
use ticklake_core::{Lake, PipelineName, Scope};
use ticklake_definition::Database;

use super::Extract;
use super::registered::is_due;
use crate::failure::{Failure, Result};
use crate::options::Options;
use crate::output::{self, counted};
use crate::{fleet, own_program};

const READS_AT_ONCE: usize = 32;

/// An org that has `databases`.
#[derive(Clone)]
pub struct Registered {
    pub scope: Scope,
    databases: Vec<Database>,
}

pub struct Ended {
    /// As `extract --json` prints it; null where it failed before it had any.
    report: Value,
    pub notes: Vec<String>,
    pub failure: Option<Failure>,
}

impl Registered {
    /// In a `version` of the definition, whether or not the lake has heard of them.
    pub async fn all(lake: &Lake, pipeline: &PipelineName, version: u64) -> Result<Vec<Self>> {
        let release = ticklake_definition::release(lake, pipeline, version).await?;
        let mut all = Vec::new();
        for org in release.singled_out().into_iter().filter(|_| release.may_set("databases")) {
            let definition = release.bundle(Some(&org)).definition(Some(&org));
            let databases = definition.map_err(Failure::refused)?.databases;
            let scope = Scope { org, pipeline: pipeline.clone() };
            all.extend((!databases.is_empty()).then_some(Self { scope, databases }));
        }
        Ok(all)
    }

    pub fn is_due(&self, last: &Extracts) -> bool {
        self.databases.iter().any(|database| is_due(database, last))
    }
}

impl Extract {
    pub(super) async fn extract_all(&self, options: &Options) -> Result<()> {
        let lake = &options.read_lake()?;
        let orgs = self.chosen_orgs(lake, options).await?;
        let flags = [self.flags_for_each(), options.cluster.flags()].concat();
        let runs = futures::stream::iter(&orgs)
            .map(async |org| (org, extract_in_child(lake, options.location(), org, &flags).await));
        let mut runs = runs.buffer_unordered(self.jobs.into());
        let mut rows = Vec::new();
        let mut errors = Vec::new();
        while let Some((Registered { scope, .. }, Ended { report, notes, failure })) =
            runs.next().await
        {
            notes.iter().for_each(|note| output::note(format_args!("{scope}: {note}")));
            if !options.json && failure.is_none() {
                output::line(format_args!("{scope}: {}", summary(&report)))?;
            }
            let mut row = json!({"org_id": scope.org, "pipeline": scope.pipeline});
            for (key, value) in report.as_object().into_iter().flatten() {
                row[key] = value.clone();
            }
            if let Some(failure) = failure {
                row["error"] = failure.to_string().into();
                errors.push((scope.org.clone(), failure));
            }
            rows.push((scope, row));
        }
        rows.sort_by_key(|(scope, _)| *scope);
        if options.json {
            output::json(&Vec::from_iter(rows.into_iter().map(|(_, row)| row)))?;
        }
        match fleet::conclude(errors, "could not be extracted") {
            // A schedule has done its job: each of those is in trouble in `status`.
            Err(failure) if self.due => {
                output::note(format_args!("note: {failure}"));
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn chosen_orgs(&self, lake: &Lake, options: &Options) -> Result<Vec<Registered>> {
        let mut pipelines = vec![options.pipeline.clone()];
        if self.all_pipelines {
            pipelines = ticklake_definition::pipelines(lake).await?;
        }
        let mut orgs = Vec::new();
        for pipeline in &pipelines {
            let version = ticklake_definition::current_version(lake, pipeline).await?;
            orgs.extend(Registered::all(lake, pipeline, version).await?);
        }
        if !self.due {
            let reason = "no org has `databases`: list them in orgs/<org>/pipeline.yml, and deploy";
            return if orgs.is_empty() { Err(Failure::refused(reason)) } else { Ok(orgs) };
        }
        let reads = futures::stream::iter(&orgs).map(|org| Extracts::read(lake, &org.scope));
        let last: Vec<_> = reads.buffered(READS_AT_ONCE).try_collect().await?;
        Ok(orgs
            .into_iter()
            .zip(last)
            .filter(|(org, last)| org.is_due(last))
            .map(|it| it.0)
            .collect())
    }

    fn flags_for_each(&self) -> Vec<String> {
        let mut flags = vec![format!("--max-zip-bytes={}", self.max_zip_bytes)];
        for (flag, is_given) in [("--full", self.full), ("--yes", self.yes), ("--due", self.due)] {
            flags.extend(is_given.then(|| flag.to_owned()));
        }
        flags.extend(self.tables.iter().map(|table| format!("--tables={table}")));
        flags.extend(self.system.iter().map(|system| format!("--system={system}")));
        flags
    }
}

pub async fn extract_in_child(
    lake: &Lake,
    location: &str,
    org: &Registered,
    flags: &[String],
) -> Ended {
    let run = async {
        let mut command = own_program::command("extract", location, &org.scope)?;
        command.env_remove("TICKLAKE_SOURCE").env_remove("TICKLAKE_URL");
        command.args(flags).arg("--json").stdin(Stdio::null()).output().await
    };
    let ended = match run.await {
        Ok(ended) => ended,
        Err(error) => {
            return Ended { report: Value::Null, notes: Vec::new(), failure: Some(error.into()) };
        }
    };
    let said = String::from_utf8_lossy(&ended.stderr);
    let (notes, reason) = split_at_error(&said);
    let failure = match ended.status.code() {
        Some(0) => None,
        _ if own_program::has_crashed(ended.status) => {
            Some(note_crash(lake, org, ended.status).await)
        }
        Some(75) => Some(Failure::Retry(reason.trim().to_owned())),
        _ => Some(Failure::refused(reason.trim())),
    };
    Ended {
        report: serde_json::from_slice(&ended.stdout).unwrap_or_default(),
        notes: notes.lines().map(str::to_owned).collect(),
        failure,
    }
}

/// The process could not say so itself. It was at the database that it started last.
async fn note_crash(lake: &Lake, org: &Registered, status: std::process::ExitStatus) -> Failure {
    let reason = format!("its process ended with {status}: give it more memory, or lower --jobs");
    let note = async {
        let last = Extracts::read(lake, &org.scope).await?.databases;
        let newest = last.iter().max_by_key(|(_, last)| last.started_at);
        let name = newest.map_or(org.databases[0].name(), |(name, _)| name);
        Extracts::change(lake, &org.scope, name, |it| it.error = Some(reason.clone())).await
    };
    note.await.map_or_else(Failure::from, |()| Failure::Retry(reason.clone()))
}

fn summary(report: &Value) -> String {
    let tables = report["tables"].as_array().map_or(&[][..], Vec::as_slice);
    let total = |key: &str| tables.iter().filter_map(|table| table[key].as_u64()).sum::<u64>();
    let (rows, deleted) = (counted(total("rows"), "row"), output::count(total("deleted")));
    format!("{rows} sent and {deleted} deleted, of {}", counted(tables.len(), "table"))
}

/// What a command said before its last error, and that error.
fn split_at_error(said: &str) -> (&str, &str) {
    let at_the_start = || Some(("", said.strip_prefix("error: ")?));
    said.rsplit_once("\nerror: ").or_else(at_the_start).unwrap_or((said, ""))
}
