//! The options that every command takes, and the lake and engine settings that they stand for.

use std::sync::Arc;

use clap::ArgMatches;
use clap::parser::ValueSource;
use ticklake_aws::{ConfigError, Env, SqsQueue, sqs};
use ticklake_context::{DuckDb, Settings};
use ticklake_core::model::message::Message;
use ticklake_core::ports::{Mailbox, Queue, Services, SystemClock};
use ticklake_core::{Lake, OrgId, PipelineName, Scope};
use ticklake_engine::{Chain, Engine};

use crate::cluster::ClusterOptions;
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
    #[command(flatten)]
    pub cluster: ClusterOptions,
    /// The command line as it was parsed.
    #[arg(skip)]
    pub matches: ArgMatches,
}

impl Options {
    /// Whether an option stands on the command line, and not in the environment or as the default.
    pub fn is_typed(&self, option: &str) -> bool {
        self.matches.value_source(option) == Some(ValueSource::CommandLine)
    }

    pub fn scope(&self) -> Scope {
        Scope { org: self.org.clone(), pipeline: self.pipeline.clone() }
    }

    pub fn location(&self) -> &str {
        self.lake.as_deref().unwrap_or("./lake")
    }

    /// The environment's [`settings`], for a command that may have large work to do.
    pub fn settings(&self) -> Result<Settings> {
        Ok(Settings { cluster: self.cluster.cluster(), ..settings()? })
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

/// For a command that may finish a deployment's ticks, and must then send their messages: to the
/// queues that the environment names, if it names any.
pub fn chain(lake: Lake, settings: Settings) -> Result<Chain> {
    let env = Env::of_process();
    let settings = Settings { external_silver: env.external_silver()?, ..settings };
    let queue_urls = [sqs::BRONZE_COMPLETED_URL, sqs::SILVER_COMPLETED_URL];
    let mut outside: Option<Arc<dyn Queue>> = None;
    if queue_urls.iter().any(|name| env.text(name).is_some()) {
        outside = Some(Arc::new(SqsQueue::new(&env)?));
    }
    Ok(Chain::new(lake, settings, outside)?)
}

/// The engine's settings as the environment gives them.
pub fn settings() -> Result<Settings> {
    Ok(settings_from(&Env::of_process())?)
}

pub fn settings_from(env: &Env) -> Result<Settings, ConfigError> {
    let defaults = Settings::default();
    Ok(Settings {
        memory_bytes: env.memory_bytes()?.unwrap_or(defaults.memory_bytes),
        step_time: env.step_time()?.unwrap_or(defaults.step_time),
        step_bytes: env.step_bytes()?.unwrap_or(defaults.step_bytes),
        collector: ticklake_aws::collector(env)?,
        job_namespace: env.job_namespace(),
        metastore: ticklake_glue::metastore(env)?,
        duckdb: Some(DuckDb::new(env.duckdb())),
        ..defaults
    })
}
