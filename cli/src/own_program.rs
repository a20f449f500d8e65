//! This program, as a child that works for one org. Whatever ends it then ends nothing else.

use std::io;
use std::path::Path;
use std::process::ExitStatus;

use ticklake_core::Scope;
use tokio::process::Command;

pub fn command(subcommand: &str, lake: &str, scope: &Scope) -> io::Result<Command> {
    // On Linux, this very program even after an upgrade has replaced its file.
    let link = Path::new("/proc/self/exe");
    let mut command =
        Command::new(if link.exists() { link.into() } else { std::env::current_exe()? });
    command
        .arg(subcommand)
        .arg(format!("--lake={lake}"))
        .arg(format!("--org={}", scope.org))
        .arg(format!("--pipeline={}", scope.pipeline))
        .kill_on_drop(true);
    Ok(command)
}

/// Whether it ended in none of the ways that it knows.
pub fn has_crashed(status: ExitStatus) -> bool {
    !matches!(status.code(), Some(0 | 1 | 2 | 75))
}
