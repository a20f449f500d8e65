//! Failures as people read them: the file, the line and the expression, then why. None shows a
//! plan or a row's values.

use std::fmt;
use std::sync::Arc;

use arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError as Error;

const MAX_EXPRESSION_CHARS: usize = 100;

/// A failure that the SQL or its rows caused, and so one that would happen again.
#[derive(Debug)]
pub struct Fault {
    text: String,
    unknown_column: Option<String>,
}

impl Fault {
    pub fn of(error: &Error) -> Option<&Self> {
        let mut causes =
            std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
        causes.find_map(|cause| cause.downcast_ref())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Fault {}

/// The column for want of which SQL could not be planned, if that is why.
pub fn unknown_column(error: &Error) -> Option<&str> {
    if let Some(fault) = Fault::of(error) {
        return fault.unknown_column.as_deref();
    }
    let Error::SchemaError(cause, _) = error.find_root() else { return None };
    let SchemaError::FieldNotFound { field, .. } = cause.as_ref() else { return None };
    Some(&field.name)
}

/// Where a piece of SQL starts.
#[derive(Clone, Debug, Default)]
pub enum Origin {
    /// The caller names the place itself, as for a contract's expression.
    #[default]
    Unnamed,
    CommandLine,
    File {
        name: String,
        line: u64,
    },
}

impl Origin {
    /// `line` is counted from the start of the SQL, and is 0 where it is not known.
    pub fn site(&self, line: u64, expression: Option<&dyn fmt::Display>) -> Site {
        let mut text = match self {
            Self::File { name, line: first } => format!("{name}:{}: ", first + line.max(1) - 1),
            Self::CommandLine if line > 0 => format!("line {line}: "),
            Self::CommandLine | Self::Unnamed => String::new(),
        };
        if let Some(expression) = expression.map(ToString::to_string) {
            let start: String = expression.chars().take(MAX_EXPRESSION_CHARS).collect();
            let more = if start.len() < expression.len() { " ..." } else { "" };
            text += &format!("in `{start}{more}`: ");
        }
        Site(text.into())
    }

    /// For an error that no expression took as its own.
    pub fn locate(&self, error: Error) -> Error {
        let span = error.iter().next().and_then(Error::diagnostic).and_then(|found| found.span);
        let line = span.map(|span| span.start.line).or_else(|| line_of_syntax_error(&error));
        self.site(line.unwrap_or(0), None).locate(error)
    }
}

/// The parser has the line only in its message.
fn line_of_syntax_error(error: &Error) -> Option<u64> {
    let Error::SQL(cause, _) = error.find_root() else { return None };
    cause.to_string().rsplit_once(" at Line: ")?.1.split(',').next()?.parse().ok()
}

/// How a message starts: ``gold/sales.sql:7: in `a / b`: ``.
#[derive(Clone, Debug, Default)]
pub struct Site(pub Arc<str>);

impl Site {
    pub fn fault(&self, reason: impl fmt::Display) -> Error {
        Error::External(Box::new(Fault {
            text: format!("{}{reason}", self.0),
            unknown_column: None,
        }))
    }

    /// Charges an error to this place, unless it has one or is no fault of the SQL's.
    pub fn locate(&self, error: Error) -> Error {
        let is_outside =
            matches!(
                error.find_root(),
                Error::ResourcesExhausted(_)
                    | Error::ObjectStore(_)
                    | Error::ParquetError(_)
                    | Error::IoError(_)
                    | Error::External(_)
            ) || std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source())
                .any(|cause| cause.is::<std::io::Error>() || cause.is::<object_store::Error>());
        if is_outside {
            return error;
        }
        let text = format!("{}{}", self.0, reason(&error));
        let unknown_column = unknown_column(&error).map(str::to_owned);
        Error::External(Box::new(Fault { text, unknown_column }))
    }
}

/// DataFusion's reason, without its structures and without Arrow's values.
pub fn reason(error: &Error) -> String {
    const UNSUPPORTED: &str = "this form of SQL cannot be run; write it with joins and CTEs";
    let message = match error.find_root() {
        Error::SQL(cause, _) => return cause.to_string(),
        Error::SchemaError(cause, _) => return cause.to_string(),
        Error::Internal(_) => return UNSUPPORTED.into(),
        Error::Plan(message) if message.starts_with("Plan: [") => return UNSUPPORTED.into(),
        Error::Plan(message) if message.starts_with("HAVING clause references") => {
            return "HAVING needs GROUP BY or an aggregate; to filter rows, write WHERE".into();
        }
        Error::NotImplemented(message) if !message.contains(['{', ';']) => {
            return format!("{message}; see what is supported in docs/sql.md");
        }
        Error::ArrowError(cause, _) => match cause.as_ref() {
            ArrowError::InvalidArgumentError(_) | ArrowError::NotYetImplemented(_) => {
                return "an operator was given a type or a value that it does not take; cast it"
                    .into();
            }
            _ => {
                return "a value is not valid for its type, or is out of range for ticklake".into();
            }
        },
        other => other.message(),
    };
    // Arguments of the wrong type come with an "internal error" in front of the cause.
    let message = &message[message.find("No function matches").unwrap_or(0)..];
    let message = message.split("\nIn function '").next().unwrap_or(message);
    match (message.contains(" { "), message.split_once([':', '(', '{'])) {
        (true, Some((start, _))) => format!("{}: {UNSUPPORTED}", start.trim()),
        _ => message.to_owned(),
    }
}
