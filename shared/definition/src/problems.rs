//! What is wrong with a definition: every problem found, each with its place and its remedy.

use std::fmt;
use std::sync::Arc;

use ticklake_core::model::spelling::nearest;

/// More than this many are counted rather than shown.
const SHOWN: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Problem {
    /// Its path in the definition.
    pub file: String,
    /// From 1; `None` where the problem is the whole file's.
    pub line: Option<u64>,
    /// The cause, then the remedy.
    pub message: String,
}

/// Never empty when returned as an error. Sorted by file and line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problems(Vec<Problem>);

#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub file: Arc<str>,
    pub line: u64,
}

impl Problems {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Problem> {
        self.0.iter()
    }

    pub(crate) fn at(&mut self, place: &Place, message: impl ToString) {
        let file = place.file.to_string();
        let message = message.to_string();
        self.0.push(Problem { file, line: Some(place.line), message });
    }

    pub(crate) fn in_file(&mut self, file: &str, message: impl ToString) {
        self.0.push(Problem { file: file.to_owned(), line: None, message: message.to_string() });
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Adds what only `org` has, and names it where the file's path does not.
    pub(crate) fn extend_for(&mut self, org: &str, other: Self) {
        let own: Vec<_> = other.0.into_iter().filter(|problem| !self.0.contains(problem)).collect();
        self.0.extend(own.into_iter().map(|mut problem| {
            if crate::paths::split_org(&problem.file).0 != Some(org) {
                problem.message = format!("for org {org}, {}", problem.message);
            }
            problem
        }));
    }

    /// `value`, unless anything was found.
    pub(crate) fn or_else_ok<T>(mut self, value: T) -> Result<T, Self> {
        self.0.sort();
        self.0.dedup();
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [only] = &self.0[..] {
            return only.fmt(f);
        }
        write!(f, "the definition has {} problems:", self.0.len())?;
        for problem in self.0.iter().take(SHOWN) {
            write!(f, "\n  {problem}")?;
        }
        match self.0.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}

impl std::error::Error for Problems {}

/// The user's text as a message shows it: in quotes, and cut short where it is long.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The remedy for a word that is not among `known`.
pub(crate) fn suggest<S: AsRef<str>>(word: &str, known: &[S]) -> String {
    let known = || known.iter().map(AsRef::as_ref);
    if let Some(name) = nearest(word, known()) {
        return format!("did you mean {}?", quoted(name));
    }
    let some: Vec<_> = known().take(20).map(quoted).collect();
    let rest = if known().count() > some.len() { ", ..." } else { "" };
    format!("use one of {}{rest}", some.join(", "))
}
