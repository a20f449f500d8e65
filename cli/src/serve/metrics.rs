//! Each org's health for Prometheus. It has a port of its own, since uploaders reach the other.

use std::fmt::Write;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use chrono::{DateTime, Utc};
use ticklake_core::{Lake, Scope};
use ticklake_engine::Engine;
use ticklake_inspect::Health;

type Gauge = (&'static str, &'static str, fn(&Health) -> Option<u64>);

const GAUGES: [Gauge; 8] = [
    ("backlog_ticks", "Ticks that have not ended", |it| Some(it.backlog)),
    ("rejected_ticks", "Ticks that were rejected or failed", |it| {
        Some(it.rejected_or_failed.len() as u64)
    }),
    ("failing_tables", "Tables that keep their last good rows", |it| {
        Some(it.failing_tables.len() as u64)
    }),
    ("stale_tables", "Tables past their freshness limit", |it| Some(it.stale_tables.len() as u64)),
    ("failed_extracts", "Databases whose last extract failed", |it| {
        Some(it.failed_extracts.len() as u64)
    }),
    ("quarantined_rows", "Rows in quarantine", |it| Some(it.quarantined)),
    ("last_load_timestamp_seconds", "When a tick was last loaded", |it| seconds(it.loaded_at())),
    ("waiting_since_timestamp_seconds", "Since when the oldest work waits", |it| {
        seconds(it.waiting_since)
    }),
];

pub fn router(lake: Lake, engine: Engine) -> Router {
    Router::new().route("/metrics", get(move || answer(lake.clone(), engine.clone())))
}

async fn answer(lake: Lake, engine: Engine) -> Response {
    match read(&lake, &engine).await {
        Ok(orgs) => {
            let kind = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
            (kind, page(&orgs)).into_response()
        }
        Err(error) => {
            tracing::error!(%error, "the metrics could not be read");
            StatusCode::SERVICE_UNAVAILABLE.into_response()
        }
    }
}

/// `None` for an org that cannot be read.
async fn read(
    lake: &Lake,
    engine: &Engine,
) -> ticklake_context::Result<Vec<(Scope, Option<Health>)>> {
    let mut scopes = lake.scopes().await?;
    scopes.sort_by(|a, b| a.pipeline.cmp(&b.pipeline));
    let mut orgs = Vec::new();
    for of_pipeline in scopes.chunk_by(|a, b| a.pipeline == b.pipeline) {
        let contexts = Vec::from_iter(of_pipeline.iter().map(|scope| engine.context(scope)));
        let found = ticklake_inspect::health(&contexts).await?;
        orgs.extend(of_pipeline.iter().cloned().zip(found.into_iter().map(Result::ok)));
    }
    Ok(orgs)
}

fn page(orgs: &[(Scope, Option<Health>)]) -> String {
    let mut page = String::new();
    let mut add = |name: &str, help: &str, value: &dyn Fn(Option<&Health>) -> Option<u64>| {
        let _ = writeln!(page, "# HELP ticklake_{name} {help}\n# TYPE ticklake_{name} gauge");
        for (Scope { org, pipeline }, health) in orgs {
            // Neither name can have a character that a label would have to escape.
            if let Some(value) = value(health.as_ref()) {
                let _ = writeln!(
                    page,
                    r#"ticklake_{name}{{org="{org}",pipeline="{pipeline}"}} {value}"#
                );
            }
        }
    };
    let is_healthy = |health: Option<&Health>| Some(health.is_some_and(|it| it.healthy).into());
    add("healthy", "1 unless the org is in trouble", &is_healthy);
    for (name, help, value) in GAUGES {
        add(name, help, &|health| value(health?));
    }
    page
}

fn seconds(time: Option<DateTime<Utc>>) -> Option<u64> {
    time?.timestamp().try_into().ok()
}
