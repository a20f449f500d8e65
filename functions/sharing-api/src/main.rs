//! Delta Sharing behind a Function URL.

use ticklake_aws::{ConfigError, Env, S3Location, telemetry};
use ticklake_sharing::{Redirects, Sharing};

#[tokio::main]
async fn main() -> Result<(), lambda_http::Error> {
    telemetry::init();
    let connect = || {
        let env = Env::of_process();
        let location = env.lake_location()?;
        let redirects = S3Location::parse(&env, &location)?.map(Redirects::new);
        Ok(Sharing::router(ticklake_aws::open_lake(&location)?, redirects))
    };
    lambda_http::run(connect().map_err(|error: ConfigError| error.to_string())?).await
}
