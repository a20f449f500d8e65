//! Wires the handler to its environment and to Lambda.

use std::process::ExitCode;
use std::time::SystemTime;

use gold_refresh::Function;
use lambda_runtime::{Error, LambdaEvent, service_fn};
use ticklake_aws::{Env, telemetry};
use tokio::runtime::Builder;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Parsing nested Parquet schemas and planning long SQL are both recursive.
const STACK_BYTES: usize = 64 << 20;

fn main() -> ExitCode {
    telemetry::init();
    let runtime = Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build();
    telemetry::exit_code(runtime.map_err(Error::from).and_then(|runtime| runtime.block_on(serve())))
}

async fn serve() -> Result<(), Error> {
    let function = &Function::new(&Env::of_process())?;
    lambda_runtime::run(service_fn(|event: LambdaEvent<_>| async move {
        // cargo-lambda's emulator puts the deadline in 1970, which is taken for none.
        let time_left = event.context.deadline().duration_since(SystemTime::now()).ok();
        // As text, since the runtime logs an error in its debug form.
        function.handle(event.payload, time_left).await.map_err(|error| error.to_string())
    }))
    .await
}
