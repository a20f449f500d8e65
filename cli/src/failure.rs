//! Why a command did not succeed, and the exit code that says so.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Exit 1.
    #[error("{0}")]
    Refused(String),
    /// Exit 2.
    #[error("{0}")]
    Usage(String),
    /// Exit 75.
    #[error("{0}")]
    Retry(String),
    /// By Ctrl-C or SIGTERM. Exit 75.
    #[error("stopped; nothing is lost, and the next run completes it")]
    Stopped,
    /// The reader of the output has seen enough, as `head` has. Exit 0.
    #[error("standard output was closed")]
    OutputClosed,
    /// The JSON log has the reason already.
    #[error("see the log")]
    Logged(u8),
}

impl Failure {
    pub fn refused(reason: impl Display) -> Self {
        Self::Refused(reason.to_string())
    }

    fn of(retry_helps: bool, reason: impl Display) -> Self {
        if retry_helps { Self::Retry(reason.to_string()) } else { Self::refused(reason) }
    }

    pub fn logged(self) -> Self {
        Self::Logged(self.code())
    }

    fn code(&self) -> u8 {
        match self {
            Self::OutputClosed => 0,
            Self::Refused(_) => 1,
            Self::Usage(_) => 2,
            Self::Retry(_) | Self::Stopped => 75,
            Self::Logged(code) => *code,
        }
    }

    pub fn report(self) -> ExitCode {
        if !matches!(self, Self::OutputClosed | Self::Logged(_)) {
            crate::output::note(format_args!("error: {self}"));
        }
        ExitCode::from(self.code())
    }
}

impl From<ticklake_core::Error> for Failure {
    fn from(error: ticklake_core::Error) -> Self {
        Self::of(error.retry_helps(), error)
    }
}

impl From<ticklake_context::Error> for Failure {
    fn from(error: ticklake_context::Error) -> Self {
        Self::of(error.retry_helps(), error)
    }
}

impl From<ticklake_aws::ConfigError> for Failure {
    fn from(error: ticklake_aws::ConfigError) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => ticklake_core::Error::from(error).into(),
        }
    }
}
