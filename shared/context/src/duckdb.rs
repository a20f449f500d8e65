//! Runs SQL in DuckDB's own command-line program, with no settings of the user's and no downloads.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::Command;

use crate::error::{Error, Result};

const SCRIPT: &str = "script.sql";
const OFFLINE: &str = "SET autoinstall_known_extensions = false;\nLOAD parquet;\n";

#[derive(Clone, Debug)]
pub struct DuckDb {
    program: PathBuf,
}

impl DuckDb {
    /// Without a path, `duckdb` on `PATH`.
    pub fn new(program: Option<&str>) -> Self {
        let program = Path::new(program.unwrap_or("duckdb"));
        // It runs in another folder.
        let absolute =
            std::path::absolute(program).ok().filter(|_| program.components().count() > 1);
        Self { program: absolute.unwrap_or_else(|| program.to_owned()) }
    }

    /// Runs `sql` in `folder`, up to the first error. Dropping the future ends the program.
    pub async fn run(&self, folder: &Path, sql: &str) -> Result<()> {
        let script = folder.join(SCRIPT);
        std::fs::write(&script, format!("{OFFLINE}{sql}"))?;
        let mut command = Command::new(&self.program);
        command.args(["-batch", "-bail", "-init", "/dev/null"]).current_dir(folder);
        self.finish(command.stdin(std::fs::File::open(script)?)).await
    }

    /// Fails if the program cannot be run.
    pub async fn check(&self) -> Result<()> {
        self.finish(Command::new(&self.program).arg("-version").stdin(Stdio::null())).await
    }

    async fn finish(&self, command: &mut Command) -> Result<()> {
        let ended = command.kill_on_drop(true).output().await.map_err(|error| {
            Error::Data(format!(
                "{} cannot be run ({error}): install DuckDB's command-line program, and put it on PATH or name it in TICKLAKE_DUCKDB",
                self.program.display()
            ))
        })?;
        if ended.status.success() {
            return Ok(());
        }
        // The lines after the first quote the SQL, and suggest settings that are not the user's to change.
        let said = String::from_utf8_lossy(&ended.stderr);
        let reason = said.lines().find(|line| line.contains("Error")).unwrap_or("no message");
        Err(Error::Data(format!("DuckDB ended with {} ({reason})", ended.status)))
    }
}
