//! `ticklake serve`: the HTTP intake as a long-running server.
//!
//! Where a queue leads to the rest of a deployment it only admits ticks. Otherwise it processes
//! them too, since an accepted tick must not just stop, and keeps the schedule of extracts and the
//! notifications. Either way it answers for the shares.

mod metrics;
mod notifier;
mod priority;
mod processor;
mod schedule;
mod turn;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use ticklake_aws::{Env, SqsQueue, sqs, telemetry};
use ticklake_core::Scope;
use ticklake_core::ports::{Mailbox, Queue, Services, SystemClock};
use ticklake_engine::Chain;
use ticklake_intake::backlog::{Backlog, Schedule};
use ticklake_intake::{credentials, settings};
use ticklake_sharing::Sharing;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::processor::Processor;
pub use self::turn::Turn;
use crate::failure::{Failure, Result};
use crate::options::{self, Options};
use crate::{output, signals};

/// With the clean-up after it, within the 30 seconds that ECS allows between SIGTERM and a kill.
const GRACE: Duration = Duration::from_secs(20);
const WITHDRAWAL_TIME: Duration = Duration::from_secs(3);

const EXAMPLES: &str = r#"Examples:
  echo '[{"org_id": "local", "api_secret": "change-me"}]' > credentials.json
  ticklake serve --credentials credentials.json
  HUB_URL=https://hub.example.com HUB_TOKEN=... ticklake serve --listen 0.0.0.0:8080

Ticks are processed as they arrive, unless the lake is on S3 and SQS_BRONZE_INGEST_URL is set.
Each request names its own org and pipeline, so --org and --pipeline have no effect."#;

/// Take ticks over HTTP, extract on schedule, and serve the shares
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    /// HOST:PORT; port 0 takes a free one [default: $HOST or 127.0.0.1, and $PORT or 8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Who may send, as JSON [default: from HUB_URL, CREDENTIALS_SECRET_ARN or CREDENTIALS_FILE]
    #[arg(long, value_name = "FILE")]
    credentials: Option<PathBuf>,
    /// HOST:PORT for Prometheus to read /metrics at. Keep it from those who upload
    #[arg(long, env = "TICKLAKE_METRICS_LISTEN", value_name = "ADDR")]
    metrics_listen: Option<String>,
}

impl Serve {
    pub async fn run(self, options: &Options) -> Result<()> {
        telemetry::init();
        let env = Env::of_process();
        let stop = CancellationToken::new();
        // The first poll installs the handlers, before anyone is told that the server is up.
        let mut signal = Box::pin(signals::stop_requested());
        if let std::task::Poll::Ready(early) = futures::poll!(&mut signal) {
            return Ok(early?);
        }
        self.credentials.as_deref().map(check_credentials).transpose()?;
        let listener = bind(&self.address(&env)?, "--listen").await?;
        let for_metrics = self.metrics_listen.as_deref().map(|it| bind(it, "--metrics-listen"));
        let for_metrics = OptionFuture::from(for_metrics).await.transpose()?;

        let from_env = options.lake.is_none().then(|| env.lake_location().ok()).flatten();
        let location = from_env.as_deref().unwrap_or(options.location());
        let lake = ticklake_aws::open_lake(location)?;
        let processes =
            !location.starts_with("s3://") || env.text(sqs::BRONZE_INGEST_URL).is_none();
        let backlog = Arc::new(Backlog::default());
        let queue: Arc<dyn Queue> =
            if processes { backlog.clone() } else { Arc::new(SqsQueue::new(&env)?) };
        let services = Services { lake: lake.clone(), queue, clock: Arc::new(SystemClock) };
        let intake = settings::intake(&env, services, location, self.credentials.as_deref())?;
        let processor =
            Arc::new(Processor::new(lake.clone(), location, options.cluster.flags(), stop.clone()));
        let settings = options::settings()?;
        let posts = processes && settings.collector.is_some();
        let engine = options::engine(lake.clone(), settings.clone());
        let poster = posts.then(|| Chain::new(lake.clone(), settings, None)).transpose()?;
        let poster = OptionFuture::from(poster.map(crate::events::post_for_ever));
        let metrics_address = for_metrics.as_ref().map(TcpListener::local_addr).transpose()?;
        announce(options, listener.local_addr()?, metrics_address, location, processes)?;
        let metrics = metrics::router(lake.clone(), engine.clone());
        let metrics =
            OptionFuture::from(for_metrics.map(|it| axum::serve(it, metrics).into_future()));

        let stopping = async {
            if let Err(error) = signal.await {
                tracing::error!(%error, "cannot wait for a signal");
            }
            tracing::info!("stopping");
            stop.cancel();
        };
        let serve = async {
            let served =
                intake.serve(listener, Sharing::router(lake.clone(), None), stopping, GRACE).await;
            if tokio::time::timeout(WITHDRAWAL_TIME, processor.idle()).await.is_err() {
                tracing::warn!("stopping in mid-run; the next start finishes the work");
            }
            served
        };
        let turned = Arc::new(Mailbox::default());
        let take_turn = |scope: Scope| {
            let (processor, turned) = (processor.clone(), turned.clone());
            async move {
                let outcome = processor.finish(scope.clone()).await;
                turned.add([scope]);
                outcome
            }
        };
        let process = backlog.work(&lake, Schedule::default(), take_turn);
        let extract =
            Box::pin(schedule::extract_for_ever(&lake, location, options.cluster.flags()));
        let notify = Box::pin(notifier::notify_for_ever(&lake, &engine, &turned));
        tokio::select! {
            served = serve => Ok(served?),
            Some(served) = metrics => Ok(served?),
            () = process, if processes => Ok(()),
            never = extract, if processes => match never {},
            never = notify, if processes => match never {},
            Some(never) = poster => match never {},
        }
    }

    fn address(&self, env: &Env) -> Result<String> {
        if let Some(address) = &self.listen {
            return Ok(address.clone());
        }
        let port: u16 = env.parsed("PORT", "a port, from 0 to 65535")?.unwrap_or(8080);
        Ok(match env.text("HOST").unwrap_or("127.0.0.1").trim_matches(['[', ']']) {
            v6 if v6.contains(':') => format!("[{v6}]:{port}"),
            host => format!("{host}:{port}"),
        })
    }
}

async fn bind(address: &str, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
        Failure::Usage(format!(
            "cannot listen on {address:?} ({error}): give a free address, such as {flag} 127.0.0.1:8081"
        ))
    })
}

/// A mistyped path should stop the command, and not show as a 503 later.
fn check_credentials(path: &Path) -> Result<()> {
    let bytes = std::fs::read(path)
        .map_err(|error| format!("{error}; give the path of a JSON file, as in --help"));
    let checked = bytes.and_then(|bytes| {
        credentials::validate(&ticklake_core::model::text::decode_unicode(&bytes)?)
    });
    checked.map_err(|reason| Failure::refused(format_args!("{}: {reason}", path.display())))
}

fn announce(
    options: &Options,
    address: SocketAddr,
    metrics: Option<SocketAddr>,
    lake: &str,
    processes: bool,
) -> Result<()> {
    let url = format!("http://{address}");
    let metrics_url = metrics.map(|address| format!("http://{address}/metrics"));
    tracing::info!(url, metrics_url, lake, processes, "listening");
    let mut addresses = serde_json::json!({"url": url});
    if let Some(metrics_url) = metrics_url {
        addresses["metrics_url"] = metrics_url.into();
    }
    if options.json { output::json(&addresses) } else { output::line(url) }
}
