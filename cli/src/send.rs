//! `ticklake send`: the client of the HTTP intake. Exit 0 means that every ZIP may be deleted.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use ticklake_core::Scope;
use ticklake_intake::client::{self, Client, Delivery, Event, Observer, Route, SendError, TickZip};
use ticklake_intake::credentials::Secret;
use ticklake_intake::http;
use uuid::Uuid;

use crate::failure::{Failure, Result};
use crate::options::Options;
use crate::output;

const EXAMPLES: &str = "\
Examples:
  export TICKLAKE_API_SECRET=change-me
  ticklake send ticks/*.zip --url http://127.0.0.1:8080
  ticklake send tick.zip --url https://intake.example.com --org acme --pipeline hotel

--org is the API key. Exit codes: 0 all delivered, replays included; 1 a ZIP was refused;
75 the server could not be reached, or kept failing.";

/// Send ticks to an HTTP intake
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Send {
    /// The ticks. One that the server already has counts as delivered
    #[arg(value_name = "ZIP", required = true)]
    zips: Vec<PathBuf>,
    /// The intake's address
    #[arg(long, env = "TICKLAKE_URL", hide_env_values = true)]
    url: String,
    /// The org's secret. Prefer the variable: other users of a machine can see a command line
    #[arg(long, env = "TICKLAKE_API_SECRET", hide_env_values = true, value_name = "SECRET")]
    #[arg(allow_hyphen_values = true)]
    api_secret: Option<Secret>,
    /// For ticks whose manifest names no project [default: the nil UUID]
    #[arg(long, env = "TICKLAKE_PROJECT_ID", value_name = "UUID")]
    project_id: Option<Uuid>,
    /// How a ZIP travels
    #[arg(long, value_enum, default_value = "auto")]
    via: Via,
    /// How often to try a ZIP again after a network error or a failure of the server
    #[arg(long, value_name = "N", default_value_t = client::Options::default().retries)]
    retries: u32,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Via {
    /// POST up to 4 MiB, and upload what is larger
    Auto,
    /// In the body of a POST
    Post,
    /// Straight to S3, by a presigned PUT
    Presigned,
}

#[derive(Serialize)]
struct Row {
    file: String,
    delivered: bool,
    #[serde(flatten)]
    delivery: Option<Delivery>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Send {
    pub async fn run(self, options: &Options) -> Result<()> {
        let scope = options.scope();
        let client = self.client(&scope)?;
        let mut rows = Vec::new();
        let mut refused = 0;
        let mut gave_up = false;
        for zip in &self.zips {
            let file = zip.display().to_string();
            if gave_up {
                rows.push(Row {
                    file,
                    delivered: false,
                    delivery: None,
                    error: Some("not tried".into()),
                });
                continue;
            }
            let sent = self.send(&client, &scope, zip).await;
            let error = sent.as_ref().err().map(ToString::to_string);
            error.iter().for_each(|error| output::note(format_args!("{file}: {error}")));
            refused += usize::from(matches!(sent, Err(SendError::Refused(_))));
            gave_up = matches!(sent, Err(SendError::GaveUp { .. }));
            rows.push(Row { file, delivered: sent.is_ok(), delivery: sent.ok(), error });
        }
        // Printed last, so that a reader who stops early can neither stop the sending nor hide a
        // failure behind exit 0.
        let printed = if options.json { output::json(&rows) } else { print(&rows) };
        let kept = rows.iter().filter(|row| !row.delivered).count();
        let summary = format!("{kept} of {} ticks were not delivered: keep them", rows.len());
        match (gave_up, refused) {
            (true, _) => Err(Failure::Retry(summary)),
            (false, 0) => printed,
            (false, _) => Err(Failure::Refused(summary)),
        }
    }

    fn client(&self, scope: &Scope) -> Result<Client> {
        let route = match self.via {
            Via::Auto => None,
            Via::Post => Some(Route::Post),
            Via::Presigned => Some(Route::Presigned),
        };
        let options = client::Options { route, retries: self.retries, ..Default::default() };
        client(&self.url, scope, self.api_secret.as_ref(), options)
    }

    async fn send(
        &self,
        client: &Client,
        scope: &Scope,
        zip: &Path,
    ) -> Result<Delivery, SendError> {
        let parcel = TickZip::open(zip, scope, self.project_id)?;
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}");
        let bar = ProgressBar::new(parcel.bytes)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_message(parcel.tick.to_string())
            .with_finish(ProgressFinish::AndClear);
        let shown = bar.clone();
        let tick = parcel.tick.clone();
        let observer: Observer = Arc::new(move |event| match event {
            Event::Sent { bytes } => shown.set_position(bytes),
            Event::Retrying { reason, pause } => shown.suspend(|| {
                output::note(format_args!("{tick}: {reason}; retrying in {pause:.1?}"))
            }),
        });
        let sent = client.send(&parcel, &observer).await;
        bar.finish_and_clear();
        sent
    }
}

pub fn client(
    url: &str,
    scope: &Scope,
    secret: Option<&Secret>,
    options: client::Options,
) -> Result<Client> {
    let url = http::parse_url(url).map_err(|rule| Failure::Usage(format!("--url: {rule}")))?;
    let secret = secret.ok_or_else(|| {
        Failure::Usage(format!("set TICKLAKE_API_SECRET to the secret of org {}", scope.org))
    })?;
    if url.scheme() == "http" && !http::is_loopback(&url) {
        output::note("warning: the secret and the ticks travel unencrypted; use an https:// URL");
    }
    Client::new(url, scope.clone(), secret, options)
        .map_err(|error| Failure::Usage(error.to_string()))
}

fn print(rows: &[Row]) -> Result<()> {
    let cells = |Delivery { receipt, replay, via }: &Delivery| {
        let sent = match (replay, via) {
            (true, _) => "before",
            (false, Route::Post) => "by POST",
            (false, Route::Presigned) => "by presigned PUT",
        };
        vec![receipt.tick_id.to_string(), sent.to_owned(), receipt.status.to_string()]
    };
    let delivered: Vec<_> =
        rows.iter().filter_map(|row| row.delivery.as_ref()).map(cells).collect();
    if delivered.is_empty() {
        return Ok(());
    }
    output::table(&["tick", "delivered", "status"], |_| false, delivered)
}
