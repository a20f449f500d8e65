//! `ticklake lineage --check`.

use serde::Serialize;
use ticklake_aws::Env;
use ticklake_context::Settings;
use ticklake_core::Scope;
use ticklake_engine::{Chain, Engine};
use ticklake_inspect::{Coverage, ForeignCommit};

use crate::failure::{Failure, Result};
use crate::options::Options;
use crate::output;

#[derive(Debug, clap::Args)]
pub struct Check {
    /// Exit 1 if a gold column has no path to a source, mapping or constant, or if a table has a
    /// commit that ticklake did not make
    #[arg(long, conflicts_with_all = ["node", "downstream", "depth", "at", "direct", "format"])]
    check: bool,
    /// Check every org and pipeline of the lake
    #[arg(long, requires = "check")]
    all: bool,
    /// Leave the commits that this finds out of later checks
    #[arg(long, requires = "check")]
    accept: bool,
}

#[derive(Serialize)]
struct Checked {
    #[serde(flatten)]
    scope: Scope,
    #[serde(flatten)]
    coverage: Coverage,
}

impl Check {
    pub async fn run(&self, options: &Options) -> Result<()> {
        let external_silver = Env::of_process().external_silver()?;
        let chain = Chain::new(
            options.read_lake()?,
            Settings { external_silver, ..Settings::default() },
            None,
        )?;
        let scopes =
            if self.all { chain.services.lake.scopes().await? } else { vec![options.scope()] };
        let mut all = Vec::new();
        let mut problems = 0;
        let mut first_error = None;
        for scope in scopes {
            // One scope's damage must not keep the others from being checked.
            match self.check(&chain.engine, &scope).await {
                Ok(coverage) => {
                    problems += coverage.untraced_columns.len() + coverage.foreign_commits.len();
                    all.push(Checked { scope, coverage });
                }
                Err(error) if self.all => {
                    output::note(format_args!("{scope} was not checked: {error}"));
                    first_error.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        if options.json {
            let ok = problems == 0 && first_error.is_none();
            output::json(&serde_json::json!({"ok": ok, "checked": all}))?;
        } else {
            all.iter().try_for_each(Checked::print)?;
        }
        if all.iter().any(|checked| !checked.coverage.foreign_commits.is_empty()) {
            output::note("stop the program that wrote those commits, then run this with --accept");
        }
        match problems {
            0 => first_error.map_or(Ok(()), Err),
            1 => Err(Failure::refused("lineage has 1 gap")),
            _ => Err(Failure::refused(format_args!("lineage has {problems} gaps"))),
        }
    }

    async fn check(&self, engine: &Engine, scope: &Scope) -> Result<Coverage> {
        let mut coverage = ticklake_inspect::coverage(&engine.context(scope)).await?;
        if self.accept && !coverage.foreign_commits.is_empty() {
            ticklake_inspect::accept_commits(&engine.context(scope), &coverage.foreign_commits)
                .await?;
            for ForeignCommit { table, version, .. } in coverage.foreign_commits.drain(..) {
                output::note(format_args!("{scope}: accepted version {version} of {table}"));
            }
        }
        Ok(coverage)
    }
}

impl Checked {
    fn print(&self) -> Result<()> {
        let scope = &self.scope;
        let Coverage { columns, commits, untraced_columns, foreign_commits } = &self.coverage;
        for column in untraced_columns {
            let column = column.escape_debug();
            output::line(format_args!(
                "{scope}: {column} has no path to a source, mapping or constant"
            ))?;
        }
        for ForeignCommit { table, version, operation, engine } in foreign_commits {
            let said = [operation, engine].into_iter().flatten();
            let said: String = said.map(|text| format!(", {}", text.escape_debug())).collect();
            output::line(format_args!(
                "{scope}: {table} has a commit that ticklake did not make: version {version}{said}"
            ))?;
        }
        let columns = output::count(*columns);
        let commits = output::count(*commits);
        output::line(format_args!("{scope}: checked {columns} gold columns and {commits} commits"))
    }
}
