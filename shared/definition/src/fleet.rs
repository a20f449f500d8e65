//! Reads what `pipeline.yml` says of the world outside the lake: `databases` and `notify`.
//!
//! A definition is stored in the lake and in version control, so it only ever names a secret. No
//! message here repeats what may be one.

use std::fmt;

use crate::contract::minutes;
use crate::fields::{Field, Fields, Unique};
use crate::problems::Problems;
use crate::yaml::Value;

/// An entry of an org's `databases`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Database {
    pub url: String,
    pub password: Option<NamedSecret>,
    /// It has the contracts with this `source.system`; all of them where that is not given.
    pub system: Option<String>,
    /// Without it, only a command extracts it.
    pub every_minutes: Option<u32>,
}

impl Database {
    /// Tells it from the org's others.
    pub fn name(&self) -> &str {
        self.system.as_deref().unwrap_or("database")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NamedSecret {
    Env(String),
    /// The name or the ARN of a secret in Secrets Manager.
    Managed(String),
}

impl fmt::Display for NamedSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(f, "the variable {name}"),
            Self::Managed(id) => write!(f, "the secret {id}"),
        }
    }
}

impl NamedSecret {
    /// Its value, without the line end that a shell's `echo` leaves.
    pub async fn read(&self, lake: &ticklake_core::Lake) -> ticklake_core::Result<Option<String>> {
        let value = match self {
            Self::Env(name) => std::env::var(name).ok(),
            Self::Managed(id) => lake.secrets_manager()?.get(id).await?,
        };
        let value = value.map(|value| value.trim_end_matches(['\r', '\n']).to_owned());
        Ok(value.filter(|value| !value.is_empty()))
    }
}

pub(crate) fn databases(settings: Fields, problems: &mut Problems) -> Vec<Database> {
    let keys = ["url", "password", "system", "every_minutes"];
    let entries = entries(settings, "databases", &keys, problems);
    let mut systems = Unique::new("system", str::to_owned);
    let mut databases = Vec::new();
    for entry in &entries {
        let system = entry.text("system", problems);
        match &system {
            Some(system) => drop(systems.add(system, entry.place, problems)),
            None if entries.len() > 1 => problems.at(
                entry.place,
                "each of several databases needs a `system`: give it the `source.system` of its contracts",
            ),
            None => {}
        }
        let password = entry.get("password").and_then(|field| secret(field, problems));
        let every_minutes = entry.get("every_minutes").and_then(|field| minutes(field, problems));
        let url = entry.require("url", problems).and_then(|field| url(field, problems));
        databases.extend(url.map(|url| Database { url, password, system, every_minutes }));
    }
    databases
}

/// `None` where the file has no `notify`.
pub(crate) fn webhooks(settings: Fields, problems: &mut Problems) -> Option<Vec<NamedSecret>> {
    settings.get("notify")?;
    let entries = entries(settings, "notify", &["webhook"], problems).into_iter();
    let webhook = |entry: Fields| secret(entry.require("webhook", problems)?, problems);
    Some(entries.filter_map(webhook).collect())
}

/// As [`Fields::sections`], which would quote a URL that stands in an entry's place.
fn entries<'a>(
    settings: Fields<'a>,
    key: &str,
    known: &[&str],
    problems: &mut Problems,
) -> Vec<Fields<'a>> {
    let Some(field) = settings.get(key) else { return Vec::new() };
    if field.items().iter().any(|item| item.node.as_text().is_some()) {
        let example = format!("[{{{}: ...}}]", known[0]);
        problems.at(field.place(), format!("write `{key}` as a list, such as {example}"));
        return Vec::new();
    }
    settings.sections(key, known, problems)
}

fn secret(field: Field, problems: &mut Problems) -> Option<NamedSecret> {
    let is_variable = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let is_id = |id: &str| !id.contains("://") && !id.contains(char::is_whitespace);
    if let Value::Map(entries) = &field.node.value
        && let [only] = &entries[..]
        && let Some(name) = only.node.as_text().filter(|name| !name.is_empty())
    {
        match only.key.as_str() {
            "env" if is_variable(name) => return Some(NamedSecret::Env(name.to_owned())),
            "secret" if is_id(name) => return Some(NamedSecret::Managed(name.to_owned())),
            _ => {}
        }
    }
    let key = field.key;
    problems.at(
        field.place(),
        format!("`{key}` is a secret, which a definition may only name: write `{key}: {{env: NAME}}`, or `{key}: {{secret: NAME}}` for Secrets Manager"),
    );
    None
}

fn url(field: Field, problems: &mut Problems) -> Option<String> {
    let url = field.text(problems)?.trim();
    let rest = ["postgres://", "postgresql://"].iter().find_map(|start| url.strip_prefix(start));
    let fault = match rest {
        None => "`url` must start with postgres://, as in postgres://reader@db.example.com/hotel",
        Some(rest) if has_password(rest) => {
            "`url` has a password, which must not be in a definition: take it out, and write `password: {env: NAME}`"
        }
        Some(_) => return Some(url.to_owned()),
    };
    problems.at(field.place(), fault);
    None
}

/// Of a URL without its scheme. A password may hold an `@` or a `/` that nobody has escaped.
fn has_password(url: &str) -> bool {
    let user = url.rsplit_once('@').map_or("", |(user, _)| user);
    let parameters = url.split_once('?').map_or("", |(_, parameters)| parameters);
    let parameters = percent_encoding::percent_decode_str(parameters).decode_utf8_lossy();
    user.contains(':') || parameters.to_lowercase().contains("password=")
}
