//! The `ticklake` command. Results go to standard output; progress and errors to standard error.

mod afterwards;
mod cluster;
mod coverage;
mod definition;
mod deploy;
mod differences;
mod erase;
mod events;
mod extract;
mod failure;
mod fleet;
mod gold;
mod huge_pages;
mod init;
mod land;
mod lineage;
mod maintain;
mod operator;
mod options;
mod output;
mod output_file;
mod own_program;
mod pack;
mod pin;
mod preview;
mod progress;
mod query;
mod rebuild;
mod report;
mod retry;
mod run;
mod send;
mod serve;
mod share;
mod sheet_flags;
mod signals;
mod sources;
mod status;
mod undo;
mod unit_tests;
mod why;
mod worker;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::failure::Result;
use crate::options::Options;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Planning SQL is recursive, and tokio's threads have a quarter of the main thread's stack.
const STACK_BYTES: usize = 8 << 20;

const EXAMPLES: &str = "\
Examples:
  ticklake init my-definition sample.parquet
  ticklake deploy my-definition
  ticklake pack sample.parquet --mode full -o tick.zip
  ticklake run tick.zip
  ticklake query 'select count(*) from silver.sample'

Exit codes: 0 done, 1 input refused, 2 usage, 75 a retry may help.";

/// Turns ZIPs of Parquet files into bronze, silver and gold Delta tables, exactly once.
#[derive(Debug, Parser)]
#[command(name = "ticklake", version, after_help = EXAMPLES)]
struct Cli {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Check(definition::Check),
    Test(unit_tests::Test),
    Preview(preview::Preview),
    Deploy(deploy::Deploy),
    Init(init::Init),
    Extract(extract::Extract),
    Land(land::Land),
    Pack(pack::Pack),
    Run(run::Run),
    Gold(gold::Gold),
    Query(query::Query),
    Status(status::Status),
    Lineage(lineage::Lineage),
    Why(why::Why),
    Pin(pin::Pin),
    Report(report::Report),
    Share(share::ShareGold),
    Serve(serve::Serve),
    #[command(hide = true)]
    ServeTurn(serve::Turn),
    Send(send::Send),
    Retry(retry::Retry),
    Undo(undo::Undo),
    Rebuild(rebuild::Rebuild),
    Maintain(maintain::Maintain),
    Erase(erase::Erase),
    Worker(worker::Worker),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(ticklake completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Each is boxed, or the stack of an unoptimised build would need room for all of them at once.
    async fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Check(command) => Box::pin(command.run(options)).await,
            Self::Test(command) => Box::pin(command.run(options)).await,
            Self::Preview(command) => Box::pin(command.run(options)).await,
            Self::Pin(command) => Box::pin(command.run(options)).await,
            Self::Deploy(command) => Box::pin(command.run(options)).await,
            Self::Init(command) => Box::pin(command.run(options)).await,
            Self::Extract(command) => Box::pin(command.run(options)).await,
            Self::Land(command) => Box::pin(command.run(options)).await,
            Self::Pack(command) => Box::pin(command.run(options)).await,
            Self::Run(command) => Box::pin(command.run(options)).await,
            Self::Gold(command) => Box::pin(command.run(options)).await,
            Self::Query(command) => Box::pin(command.run(options)).await,
            Self::Status(command) => Box::pin(command.run(options)).await,
            Self::Lineage(command) => Box::pin(command.run(options)).await,
            Self::Why(command) => Box::pin(command.run(options)).await,
            Self::Report(command) => Box::pin(command.run(options)).await,
            Self::Share(command) => Box::pin(command.run(options)).await,
            Self::Serve(command) => Box::pin(command.run(options)).await,
            Self::ServeTurn(command) => Box::pin(command.run(options)).await,
            Self::Send(command) => Box::pin(command.run(options)).await,
            Self::Retry(command) => Box::pin(command.run(options)).await,
            Self::Undo(command) => Box::pin(command.run(options)).await,
            Self::Rebuild(command) => Box::pin(command.run(options)).await,
            Self::Maintain(command) => Box::pin(command.run(options)).await,
            Self::Erase(command) => Box::pin(command.run(options)).await,
            Self::Worker(command) => Box::pin(command.run(options)).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "ticklake", &mut script);
                output::verbatim(String::from_utf8_lossy(&script))
            }
        }
    }
}

fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let Cli { options, command } =
        Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let options = Options { matches, ..options };
    match command {
        // The allocator asks for huge pages, which round every buffer that a request touches up to 2 MiB
        // and add a quarter to the server's memory. A kernel that refuses costs only that.
        Command::Serve(_) => huge_pages::decline(),
        _ => huge_pages::decline_while_brief(),
    }
    let is_deep = matches!(command, Command::Why(_));
    let run = || -> Result<()> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        let result = runtime.block_on(Box::pin(command.run(&options)));
        // Whatever is still running was abandoned, and is safe to cut off.
        runtime.shutdown_background();
        result
    };
    let outcome = if is_deep { with_deep_stack(run) } else { run() };
    outcome.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}

/// `why` replays a whole chain of gold tables as one plan.
fn with_deep_stack(run: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(64 * STACK_BYTES);
        let joined = thread.spawn_scoped(scope, run)?.join();
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
