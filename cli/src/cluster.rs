//! The way to a cluster: `--cluster URL`, or one that a worker starts for itself on Fargate.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::RequestBuilder;
use reqwest::header::CONTENT_TYPE;
use ticklake_context::{Cluster, Error, Result};
use ticklake_jobs::{Description, JOBS_ROUTE, NO_EXECUTOR, SCHEDULER_ROUTE};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use url::Url;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// A scheduler sends a space every few seconds while a job runs.
const SILENCE: Duration = Duration::from_secs(60);
const STOP_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, clap::Args)]
pub struct ClusterOptions {
    /// A ticklake-cluster scheduler, for large rebuilds of silver and large whole runs of gold
    #[arg(long = "cluster", id = "cluster", global = true, env = "TICKLAKE_CLUSTER", value_name = "URL", value_parser = scheduler_url)]
    url: Option<Url>,
    /// Work that reads fewer bytes of files stays on this machine
    #[arg(long = "cluster-bytes", id = "cluster_bytes", global = true, env = "TICKLAKE_CLUSTER_BYTES", default_value_t = 64 << 20, value_name = "BYTES")]
    min_bytes: u64,
}

fn scheduler_url(text: &str) -> Result<Url, &'static str> {
    let is_plain =
        |url: &Url| url.scheme() == "http" && url.username().is_empty() && url.password().is_none();
    let url = Url::parse(text).ok().filter(is_plain);
    url.ok_or("give the URL that the scheduler prints, such as http://10.0.0.5:50050")
}

impl ClusterOptions {
    pub fn cluster(&self) -> Option<Arc<dyn Cluster>> {
        Some(Arc::new(Scheduler { url: self.url.clone()?, min_bytes: self.min_bytes }))
    }

    /// For a child process that works for one org.
    pub fn flags(&self) -> Vec<String> {
        let Some(url) = &self.url else { return Vec::new() };
        vec![format!("--cluster={url}"), format!("--cluster-bytes={}", self.min_bytes)]
    }

    /// For a command that is about to ask for whole runs, and should rather change nothing.
    pub async fn require_ready(&self) -> Result<()> {
        let Some(url) = self.url.clone() else { return Ok(()) };
        Scheduler { url, min_bytes: self.min_bytes }.require_ready().await
    }

    /// Nothing is started until there is work for it.
    pub fn on_fargate(&self, lake: &str, executors: usize) -> OwnCluster {
        OwnCluster {
            lake: lake.into(),
            executors,
            min_bytes: self.min_bytes,
            started: Mutex::default(),
        }
    }
}

#[derive(Clone, Debug)]
struct Scheduler {
    url: Url,
    min_bytes: u64,
}

impl Scheduler {
    async fn require_ready(&self) -> Result<()> {
        let answer = self.ask(SCHEDULER_ROUTE, |client, url| client.get(url)).await?;
        let described = serde_json::from_slice(&answer);
        let Description { executors, .. } = described.map_err(|_| self.is_none())?;
        if executors == 0 {
            return Err(Error::of_cluster(NO_EXECUTOR));
        }
        Ok(())
    }

    async fn ask(
        &self,
        route: &str,
        request: impl FnOnce(&reqwest::Client, Url) -> RequestBuilder,
    ) -> Result<Vec<u8>> {
        let mut url = self.url.clone();
        url.set_path(route);
        let client = reqwest::Client::builder().no_proxy().connect_timeout(CONNECT_TIME);
        let client = client.read_timeout(SILENCE).build().map_err(Error::of_cluster)?;
        let answer = request(&client, url).send().await.map_err(|error| self.is_silent(&error))?;
        if !answer.status().is_success() {
            return Err(self.is_none());
        }
        Ok(answer.bytes().await.map_err(|error| self.is_silent(&error))?.into())
    }

    fn is_silent(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let cause = std::iter::successors(Some(error), |error| error.source()).last();
        Error::of_cluster(format!(
            "{} cannot be reached ({}). Nothing is lost: start its scheduler and run this again, or run this without --cluster",
            self.url,
            cause.unwrap_or(error)
        ))
    }

    fn is_none(&self) -> Error {
        Error::of_cluster(format!(
            "what answers at {} is no scheduler of this release of ticklake; correct --cluster",
            self.url
        ))
    }
}

#[async_trait]
impl Cluster for Scheduler {
    fn min_bytes(&self) -> u64 {
        self.min_bytes
    }

    async fn run(&self, job: Vec<u8>) -> Result<Vec<u8>> {
        let post = |client: &reqwest::Client, url| {
            client.post(url).header(CONTENT_TYPE, "application/json").body(job)
        };
        self.ask(JOBS_ROUTE, post).await
    }
}

/// A scheduler beside this process, which keeps executors on Fargate until its input is closed.
#[derive(Debug)]
pub struct OwnCluster {
    lake: String,
    executors: usize,
    min_bytes: u64,
    started: Mutex<Option<(Child, Scheduler)>>,
}

impl OwnCluster {
    async fn start(&self) -> Result<(Child, Scheduler)> {
        let program = std::env::current_exe()?.with_file_name("ticklake-cluster");
        let child = Command::new(&program)
            .arg("scheduler")
            .arg(format!("--lake={}", self.lake))
            .arg(format!("--fargate={}", self.executors))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let mut child = child.map_err(|error| {
            Error::of_cluster(format!(
                "{}: {error}; `make deploy` puts it in the image",
                program.display()
            ))
        })?;
        let mut first_line = String::new();
        if let Some(output) = child.stdout.take() {
            BufReader::new(output).read_line(&mut first_line).await?;
        }
        let failed = |_| Error::of_cluster("it could not be started; the lines above say why");
        let url = scheduler_url(first_line.trim()).map_err(failed)?;
        Ok((child, Scheduler { url, min_bytes: self.min_bytes }))
    }

    /// ECS would end the scheduler with this process, before it has stopped the executors.
    pub async fn stop(&self) {
        if let Some((mut child, _)) = self.started.lock().await.take() {
            drop(child.stdin.take());
            let _ = tokio::time::timeout(STOP_TIME, child.wait()).await;
        }
    }
}

#[async_trait]
impl Cluster for OwnCluster {
    fn min_bytes(&self) -> u64 {
        self.min_bytes
    }

    async fn run(&self, job: Vec<u8>) -> Result<Vec<u8>> {
        let mut started = self.started.lock().await;
        let scheduler = match &*started {
            Some((_, scheduler)) if scheduler.require_ready().await.is_ok() => scheduler.clone(),
            // Executors may have met their deadline, or been taken back by Spot.
            _ => started.insert(self.start().await?).1.clone(),
        };
        drop(started);
        scheduler.run(job).await
    }
}
