//! Logs: one JSON object a line, on standard error.

use std::fmt::Display;
use std::process::ExitCode;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::Env;

/// Prefixes of the module paths that `LOG_LEVEL` applies to. Libraries say no more than warnings,
/// because their debug output holds requests and row values.
const OURS: [&str; 7] = [
    "ticklake",
    "intake_",
    "bronze_trigger",
    "silver_trigger",
    "gold_refresh",
    "sharing_api",
    "watchdog",
];

/// Starts logging at `LOG_LEVEL`, unless the process logs already.
pub fn init() {
    init_hushing(&[]);
}

/// The same, with only the errors of these modules of libraries.
pub fn init_hushing(modules: &[&str]) {
    let env = Env::of_process();
    let stated = env.text("LOG_LEVEL").unwrap_or("info");
    let known = parse_level(stated);
    let level = known.unwrap_or(LevelFilter::INFO);
    let filter = Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        // Its span carries the request id.
        .with_target("lambda_runtime", level.min(LevelFilter::INFO))
        .with_targets(modules.iter().map(|module| (*module, level.min(LevelFilter::ERROR))))
        .with_targets(OURS.map(|prefix| (prefix, level)));
    let lines = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_current_span(false)
        .with_writer(std::io::stderr);
    let started = tracing_subscriber::registry().with(filter).with(lines).try_init().is_ok();
    if started && known.is_none() {
        tracing::warn!("LOG_LEVEL is {stated:?}, so info is used: set error, warn, info or debug");
    }
}

/// Ends a function's `main`. Returning the error instead would print it in its debug form.
pub fn exit_code(result: Result<(), impl Display>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    tracing::error!(%error, "the function cannot run");
    ExitCode::FAILURE
}

fn parse_level(text: &str) -> Option<LevelFilter> {
    match text.to_ascii_lowercase().as_str() {
        "warning" => Some(LevelFilter::WARN),
        "critical" | "fatal" => Some(LevelFilter::ERROR),
        other => other.parse().ok(),
    }
}
