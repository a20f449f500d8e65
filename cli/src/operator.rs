//! What the operators' commands share: a chain for each org, a few orgs at a time, and one exit code
//! for all of them. An org that fails stops no other.

use futures::StreamExt;
use serde::Serialize;
use ticklake_core::control::outbox::Timeouts;
use ticklake_core::control::status::StatusReader;
use ticklake_core::{Lake, OrgId, PipelineName, Scope, Stage};
use ticklake_definition::Definition;
use ticklake_engine::Chain;

use crate::failure::{Failure, Result};
use crate::options::{self, Options};
use crate::{afterwards, output};

const ORGS_AT_ONCE: usize = 2;

/// One org's pipeline under an operator's hands.
pub struct OrgPipeline {
    pub scope: Scope,
    pub chain: Chain,
}

impl OrgPipeline {
    pub fn new(options: &Options, lake: &Lake, scope: Scope) -> Result<Self> {
        Ok(Self { scope, chain: options::chain(lake.clone(), options.settings()?)? })
    }

    pub fn lake(&self) -> &Lake {
        &self.chain.services.lake
    }

    pub async fn definition(&self) -> Result<Definition> {
        Ok(self.chain.engine.context(&self.scope).current_definition().await?)
    }

    /// Finishes what is pending, and returns the reasons of the tables that still fail.
    pub async fn finish(&self) -> Result<Vec<String>> {
        self.chain.drain(&self.scope, Stage::Gold).await?;
        let engine = &self.chain.engine;
        afterwards::follow_up(engine, &engine.context(&self.scope), Timeouts::BRIEF).await;
        Ok(StatusReader::read(self.lake(), &self.scope).await?.failure_reasons())
    }
}

/// What a command did for one org.
pub trait OrgReport: Serialize {
    fn lines(&self) -> Vec<String>;

    /// What is still wrong, for which the command exits 1.
    fn problems(&self) -> Vec<String>;
}

#[derive(Serialize)]
struct Row<T> {
    org_id: OrgId,
    pipeline: PipelineName,
    #[serde(flatten)]
    report: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// Refuses a scope that the lake lacks, so that a mistyped org leaves nothing behind.
pub async fn require(lake: &Lake, scope: &Scope) -> Result<()> {
    let pipelines = lake.folders(&scope.org.as_str().into()).await?;
    if pipelines.iter().any(|name| name == scope.pipeline.as_str()) {
        Ok(())
    } else {
        Err(Failure::Refused(format!(
            "the lake has nothing of {scope}: check --lake, --org and --pipeline"
        )))
    }
}

/// Prints each org's report as it comes, or with `--json` an array of them at the end.
pub async fn each<T: OrgReport>(
    options: &Options,
    lake: &Lake,
    scopes: Vec<Scope>,
    work: impl AsyncFn(&OrgPipeline) -> Result<T>,
) -> Result<()> {
    let all = scopes.len();
    let work = &work;
    let visits = futures::stream::iter(scopes).map(|scope| async move {
        let visit = async {
            require(lake, &scope).await?;
            work(&OrgPipeline::new(options, lake, scope.clone())?).await
        };
        (Box::pin(visit).await, scope)
    });
    let mut visits = visits.buffered(ORGS_AT_ONCE);
    let mut rows = Vec::new();
    let mut failures = Vec::new();
    while let Some((result, scope)) = visits.next().await {
        let mut row = Row {
            org_id: scope.org.clone(),
            pipeline: scope.pipeline.clone(),
            report: None,
            error: None,
        };
        match result {
            Ok(report) => {
                for line in report.lines().iter().filter(|_| !options.json) {
                    output::line(format!("{scope}: {line}"))?;
                }
                let problems = report.problems();
                problems
                    .iter()
                    .for_each(|problem| output::note(format_args!("{scope}: {problem}")));
                failures.extend(
                    (!problems.is_empty())
                        .then(|| Failure::Refused(format!("{scope} is not in order yet"))),
                );
                row.report = Some(report);
            }
            Err(failure) => {
                if all > 1 {
                    output::note(format_args!("{scope}: {failure}"));
                }
                row.error = Some(failure.to_string());
                failures.push(failure);
            }
        }
        rows.push(row);
    }
    match options.json {
        true => output::json(&rows)?,
        false if all == 0 => output::note("the lake has no org with this pipeline"),
        false => {}
    }
    let summary = format!("{} of {all} orgs are not in order", failures.len());
    match failures.iter().all(|failure| matches!(failure, Failure::Retry(_))) {
        _ if all == 1 || failures.is_empty() => failures.pop().map_or(Ok(()), Err),
        true => Err(Failure::Retry(summary)),
        false => Err(Failure::Refused(summary)),
    }
}
