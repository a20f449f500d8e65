//! The HTTP intake behind a Function URL. Nothing is fetched or connected before the first request.

use ticklake_aws::{Env, telemetry};
use ticklake_intake::settings;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), lambda_http::Error> {
    telemetry::init();
    let env = Env::of_process();
    let intake = ticklake_aws::services(&env)
        .and_then(|services| settings::intake(&env, services, &env.lake_location()?, None))
        .map_err(|error| error.to_string())?;
    lambda_http::run(intake.router()).await
}
