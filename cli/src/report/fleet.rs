//! `ticklake report --all-orgs`: the page of every org's health, and the pages that it links to.

use std::cmp::Reverse;
use std::path::Path;

use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::json;
use ticklake_context::Context;
use ticklake_core::ports::{Clock, SystemClock};
use ticklake_core::{Lake, OrgId, TableName, TickId};
use ticklake_engine::Engine;
use ticklake_inspect::{Health, Trouble};

use super::{Report, Template, write};
use crate::failure::{Failure, Result};
use crate::fleet::Fleet;
use crate::options::Options;

const PAGE: Template = Template {
    html: include_str!("fleet.html"),
    script: concat!(include_str!("common.js"), include_str!("fleet.js")),
};
const ORGS_AT_ONCE: usize = 8;
const IN_A_LINK: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Serialize)]
struct Row {
    org: OrgId,
    healthy: bool,
    troubles: Vec<Trouble>,
    backlog: u64,
    waiting_since: Option<DateTime<Utc>>,
    last_tick: Option<TickId>,
    loaded_at: Option<DateTime<Utc>>,
    stale_tables: Vec<TableName>,
    quarantined: u64,
    /// A link from the fleet's page; `None` for an org that cannot be read.
    report: Option<String>,
}

impl Report {
    pub(super) async fn fleet_page(
        &self,
        options: &Options,
        lake: &Lake,
        engine: &Engine,
    ) -> Result<String> {
        let stem = self.output.file_stem().and_then(|stem| stem.to_str());
        let stem =
            stem.ok_or_else(|| Failure::Usage("give -o a name, such as fleet.html".into()))?;
        let folder = format!("{stem}_orgs");
        let scopes = Fleet { all_orgs: true }.scopes(options, lake).await?;
        let contexts = Vec::from_iter(scopes.iter().map(|scope| engine.context(scope)));
        let found = ticklake_inspect::health(&contexts).await?;
        let rows = contexts.iter().zip(found).map(|(cx, health)| self.row(cx, health, &folder));
        let mut rows: Vec<_> =
            futures::stream::iter(rows).buffered(ORGS_AT_ONCE).try_collect().await?;
        rows.sort_by_key(|row| Reverse((row.report.is_none(), row.troubles.len(), row.backlog)));
        Ok(PAGE.filled(
            &json!({"pipeline": options.pipeline, "made_at": SystemClock.now(), "orgs": rows}),
        ))
    }

    /// Writes the org's own page into `folder`.
    async fn row(
        &self,
        cx: &Context,
        health: ticklake_context::Result<Health>,
        folder: &str,
    ) -> Result<Row> {
        let org = cx.scope.org.clone();
        let read = async {
            let health = health?;
            let troubles = health.explained_troubles(cx).await?;
            Ok((self.org_page(cx, &health, &troubles).await?, troubles, health))
        };
        let (page, troubles, health) = match Box::pin(read).await {
            Ok(read) => read,
            Err(error) => return Ok(Row::unreadable(org, Trouble::unreadable(&cx.scope, &error))),
        };
        write(&self.output.with_file_name(Path::new(folder).join(format!("{org}.html"))), &page)?;
        Ok(Row {
            report: Some(format!("{}/{org}.html", utf8_percent_encode(folder, IN_A_LINK))),
            org,
            troubles,
            loaded_at: health.loaded_at(),
            healthy: health.healthy,
            backlog: health.backlog,
            waiting_since: health.waiting_since,
            last_tick: health.last_tick,
            stale_tables: health.stale_tables,
            quarantined: health.quarantined,
        })
    }
}

impl Row {
    fn unreadable(org: OrgId, why: Trouble) -> Self {
        Self {
            org,
            healthy: false,
            troubles: vec![why],
            backlog: 0,
            waiting_since: None,
            last_tick: None,
            loaded_at: None,
            stale_tables: Vec::new(),
            quarantined: 0,
            report: None,
        }
    }
}
