//! Wires the handler to its environment and to Lambda.

use std::process::ExitCode;

use lambda_runtime::{Error, LambdaEvent, service_fn};
use silver_trigger::Function;
use ticklake_aws::{Env, telemetry};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    telemetry::init();
    telemetry::exit_code(serve().await)
}

async fn serve() -> Result<(), Error> {
    let function = &Function::new(&Env::of_process())?;
    lambda_runtime::run(service_fn(|event: LambdaEvent<_>| async move {
        // As text, since the runtime logs an error in its debug form.
        function.handle(event.payload).await.map_err(|error| error.to_string())
    }))
    .await
}
