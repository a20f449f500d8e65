//! The options that every command takes, and the lake and engine settings that they stand for.

use std::sync::Arc;

use ticklake_aws::Env;
use ticklake_core::message::Message;
use ticklake_core::ports::{Mailbox, Services, SystemClock};
use ticklake_core::{Lake, OrgId, PipelineName, Scope};
use ticklake_layers::{DuckDb, Engine, Settings};

use crate::failure::Result;
use crate::output;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// A directory, or s3://bucket/prefix [default: ./lake]
    #[arg(long, global = true, env = "TICKLAKE_LAKE", value_name = "LOCATION")]
    pub lake: Option<String>,
    /// The customer
    #[arg(long, global = true, env = "TICKLAKE_ORG", default_value = "local")]
    pub org: OrgId,
    /// The pipeline, which has one definition for all orgs
    #[arg(long, global = true, env = "TICKLAKE_PIPELINE", default_value = "default")]
    pub pipeline: PipelineName,
    /// Print the result as JSON
    #[arg(long, global = true, env = "TICKLAKE_JSON", value_parser = clap::builder::FalseyValueParser::new())]
    pub json: bool,
}

impl Options {
    pub fn scope(&self) -> Scope {
        Scope { org: self.org.clone(), pipeline: self.pipeline.clone() }
    }

    pub fn location(&self) -> &str {
        self.lake.as_deref().unwrap_or("./lake")
    }

    /// Creates the directory if need be.
    pub fn open_lake(&self) -> Result<Lake> {
        Ok(ticklake_aws::open_lake(self.location())?)
    }

    /// For a command that only reads, and so should leave no directory behind a mistyped path.
    pub fn read_lake(&self) -> Result<Lake> {
        let location = self.location();
        if location.contains("://") || std::path::Path::new(location).exists() {
            return self.open_lake();
        }
        output::note(format_args!("there is no lake at {location} yet"));
        Ok(Lake::new(Arc::new(object_store::memory::InMemory::new())))
    }
}

/// For a command that loads no tick, so that nobody need hear its messages or notice its death.
pub fn engine(lake: Lake, settings: Settings) -> Engine {
    let queue = Arc::new(Mailbox::<Message>::default());
    Engine::new(Services { lake, queue, clock: Arc::new(SystemClock) }, settings)
}

/// The engine's settings as the environment gives them.
pub fn settings() -> Result<Settings> {
    let env = Env::of_process();
    let defaults = Settings::default();
    Ok(Settings {
        memory_bytes: env.memory_bytes()?.unwrap_or(defaults.memory_bytes),
        collector: ticklake_aws::collector(&env)?,
        job_namespace: env.job_namespace(),
        metastore: ticklake_glue::metastore(&env)?,
        duckdb: Some(DuckDb::new(env.duckdb())),
        ..defaults
    })
}
