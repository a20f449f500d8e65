//! Where ticklake meets AWS and its process's environment: the lake's store, the queues, the task
//! launcher, logs and metrics. Settings are checked at once; an SDK client is built at first use.
//!
//! Nothing outside this crate, `glue` and the intake's own `aws` module calls AWS. The logic is handed
//! the traits of `ticklake_core::ports`, and these are their real implementations.
//!
//! # Example
//!
//! How a Lambda function starts:
//!
//! ```text
//! let env = Env::of_process();
//! let services = ticklake_aws::services(&env)?;   // fails now if a variable is wrong
//! services.queue.publish(&messages).await?;       // the SQS client is built here, once
//! ```

mod batch;
mod collector;
mod ecs;
pub mod env;
mod http;
mod identity;
pub mod metrics;
mod odd_keys;
mod resend;
mod sdk;
mod secrets;
pub mod sqs;
mod store;
pub mod telemetry;

use std::sync::Arc;

use ticklake_core::control::launch::ClaimingLauncher;
use ticklake_core::ports::{Launcher, Services, SystemClock};

pub use batch::Batch;
pub use collector::{collector, webhook};
pub use ecs::EcsLauncher;
pub use env::{ConfigError, Env};
pub use http::http_client;
pub use identity::caller_identity;
pub use metrics::Metrics;
pub use odd_keys::delete_odd_keys;
pub use sdk::{describe, sdk_config};
pub use secrets::AwsSecrets;
pub use sqs::SqsQueue;
pub use store::{S3Location, lake_location_from_env, open_lake};

/// The lake and the queues that the environment names, with the system's clock.
pub fn services(env: &Env) -> Result<Services, ConfigError> {
    Ok(Services {
        lake: store::open(env, &env.lake_location()?)?,
        queue: Arc::new(SqsQueue::new(env)?),
        clock: Arc::new(SystemClock),
    })
}

/// Starts the tasks of `stages` on ECS, and none while another is on its way.
pub fn launcher(
    env: &Env,
    services: &Services,
    stages: &[ticklake_core::Stage],
) -> Result<Arc<dyn Launcher>, ConfigError> {
    Ok(Arc::new(ClaimingLauncher {
        services: services.clone(),
        inner: Arc::new(EcsLauncher::new(env, stages)?),
        external_silver: env.external_silver()?,
    }))
}
