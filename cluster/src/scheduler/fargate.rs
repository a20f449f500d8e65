//! Executors on Fargate, for as long as the worker that started this scheduler needs them.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::Value;
use ticklake_aws::{EcsLauncher, Env};
use ticklake_context::{Error, Result};

use super::Scheduler;

/// For the first executor. The others get their tasks as they come.
const START_TIME: Duration = Duration::from_secs(300);
const METADATA_TIME: Duration = Duration::from_secs(10);
/// Ballista sends its orders to stop without waiting for them.
const SEND_TIME: Duration = Duration::from_secs(1);

/// Of this task's network interface, as ECS tells each container.
pub async fn own_address() -> Result<IpAddr> {
    let env = Env::of_process();
    let url = env.required("ECS_CONTAINER_METADATA_URI_V4", "nothing yourself: ECS sets it");
    let url = url.map_err(|error| Error::Data(format!("--fargate: {error}")))?;
    let ask = async {
        let client = reqwest::Client::builder().no_proxy().timeout(METADATA_TIME).build()?;
        client.get(url).send().await?.error_for_status()?.json::<Value>().await
    };
    let container = ask.await.map_err(Error::of_cluster)?;
    let address = container["Networks"][0]["IPv4Addresses"][0].as_str();
    let address = address.and_then(|address| address.parse().ok());
    address.ok_or_else(|| Error::of_cluster("ECS names no address for this task"))
}

/// Returns when the worker has closed standard input, or has died.
pub async fn keep_executors(
    scheduler: &Scheduler,
    count: usize,
    url: &str,
    announce: impl FnOnce(),
) -> Result<()> {
    let start = async {
        let launcher = EcsLauncher::new(&Env::of_process(), &[]).map_err(Error::of_cluster)?;
        launcher.launch_executors(count, url).await?;
        if scheduler.executors_when(|count| count > 0, START_TIME).await.is_empty() {
            return Err(Error::of_cluster("no executor started; see their stopped tasks in ECS"));
        }
        announce();
        std::future::pending().await
    };
    let (mut input, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
    let ended = tokio::select! {
        failed = start => failed,
        _ = tokio::io::copy(&mut input, &mut nowhere) => Ok(()),
    };
    // One that is still starting will find no scheduler, and stop by itself.
    for executor in scheduler.executors().await {
        let executors = &scheduler.ballista.state.executor_manager;
        executors.stop_executor(&executor.id, "its coordinator is done".into()).await;
    }
    tokio::time::sleep(SEND_TIME).await;
    ended
}
