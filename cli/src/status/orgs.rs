//! How orgs are doing: a line each for `status --all-orgs`, and the summary of one.

use chrono::{DateTime, Utc};
use serde::Serialize;
use ticklake_core::model::arrivals::Freshness;
use ticklake_core::ports::{Clock, SystemClock};
use ticklake_core::{Lake, OrgId, Scope};
use ticklake_inspect::Health;

use crate::failure::Result;
use crate::fleet::{self, Fleet};
use crate::options::{self, Options};
use crate::output::{self, count};

/// `org` is the name that a notification has for `org_id`.
#[derive(Serialize)]
struct Named<'a> {
    org: &'a OrgId,
    #[serde(flatten)]
    row: Row<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Row<'a> {
    Read(&'a Health),
    Unreadable {
        #[serde(flatten)]
        scope: &'a Scope,
        healthy: bool,
        error: String,
    },
}

pub async fn print_all(options: &Options, lake: Lake) -> Result<()> {
    let scopes = Fleet { all_orgs: true }.scopes(options, &lake).await?;
    let engine = options::engine(lake, options::settings()?);
    let contexts: Vec<_> = scopes.iter().map(|scope| engine.context(scope)).collect();
    let found = ticklake_inspect::health(&contexts).await?;
    let rows = scopes.iter().zip(&found).map(|(scope, found)| match found {
        Ok(health) => Row::Read(health),
        Err(error) => Row::Unreadable { scope, healthy: false, error: error.to_string() },
    });
    match options.json {
        true => {
            let named = scopes.iter().zip(rows).map(|(scope, row)| Named { org: &scope.org, row });
            output::json(&Vec::from_iter(named))?
        }
        false if scopes.is_empty() => {
            output::line(format_args!("pipeline {} has no orgs", options.pipeline))?
        }
        false => print_rows(rows.collect())?,
    }
    let errors = scopes
        .into_iter()
        .zip(found)
        .filter_map(|(scope, found)| Some((scope.org, found.err()?.into())));
    fleet::conclude(errors.collect(), "could not be read")
}

/// Troubled orgs come last, where a long list leaves them on the screen.
fn print_rows(mut rows: Vec<Row>) -> Result<()> {
    let is_troubled = |row: &Row| !matches!(row, Row::Read(health) if health.healthy);
    rows.sort_by_key(is_troubled);
    let cells = |row: &Row| match row {
        Row::Read(health) => {
            vec![
                health.scope.org.to_string(),
                definition(health),
                health.last_tick.as_ref().map(ToString::to_string).unwrap_or_default(),
                health.loaded_at().map(|at| format!("{} ago", since(at))).unwrap_or_default(),
                backlog(health),
                count(health.quarantined),
                count(health.overview.tables.values().map(|table| table.stale_keys).sum()),
                if health.healthy {
                    "ok".into()
                } else {
                    format!("! {}", troubles(health).join("; "))
                },
            ]
        }
        Row::Unreadable { scope, .. } => {
            [scope.org.as_str(), "", "", "", "", "", "", "! unreadable"].map(Into::into).into()
        }
    };
    let header =
        ["org", "definition", "last tick", "loaded", "backlog", "quarantine", "old keys", "state"];
    output::table(&header, |at| (3..7).contains(&at), rows.iter().map(cells))?;
    let troubled = rows.iter().filter(|row| is_troubled(row)).count();
    output::line(format_args!("orgs in trouble: {troubled} of {}", rows.len()))
}

pub fn print_summary(health: &Health) -> Result<()> {
    if let Some(last) = &health.last_tick {
        let (backlog, definition) = (backlog(health), definition(health));
        output::line(format_args!("last tick {last}, backlog {backlog}, definition {definition}"))?;
    }
    health
        .stalls
        .iter()
        .try_for_each(|(stage, reason)| output::line(format_args!("{stage} stalled: {reason}")))?;
    if health.healthy {
        Ok(())
    } else {
        output::line(format_args!("! {}", troubles(health).join("; ")))
    }
}

fn troubles(health: &Health) -> Vec<String> {
    health.troubles().into_iter().map(|trouble| trouble.cause).collect()
}

fn definition(health: &Health) -> String {
    let canary = if health.canary { " canary" } else { "" };
    let pending = if health.definition_pending { " (updating)" } else { "" };
    format!("{}{canary}{pending}", health.definition)
}

fn backlog(health: &Health) -> String {
    match health.waiting_since.filter(|_| health.backlog > 0) {
        Some(at) => format!("{} for {}", count(health.backlog), since(at)),
        None => "0".into(),
    }
}

/// A table's cell in `status`.
pub fn freshness(freshness: &Freshness) -> String {
    let loaded = freshness
        .loaded_at
        .map_or("never".into(), |_| format!("{} ago", span(freshness.age_seconds)));
    let limit = |minutes: u32| format!("limit {}", span(u64::from(minutes) * 60));
    let mut limits = Vec::from_iter(freshness.max_age_minutes.map(limit));
    if let Some(watermark) = &freshness.watermark {
        let age = watermark
            .newest_watermark
            .map_or("no watermark".into(), |at| format!("watermark {} old", since(at)));
        limits.push(format!("{age}, {}", limit(watermark.max_watermark_age_minutes)));
    }
    let stale = if freshness.stale { ", STALE" } else { "" };
    if limits.is_empty() { loaded } else { format!("{loaded}{stale} ({})", limits.join("; ")) }
}

fn since(at: DateTime<Utc>) -> String {
    span((SystemClock.now() - at).num_seconds().try_into().unwrap_or_default())
}

fn span(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds} s"),
        60..10_800 => format!("{} min", seconds / 60),
        10_800..259_200 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}
