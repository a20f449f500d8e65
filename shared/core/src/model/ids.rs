//! Validated names. Holding one proves that it is safe inside an object key.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::Refusal;

const NAME_RULE: &str = "1 to 64 of A-Z, a-z, 0-9, _ and -, starting with a letter or digit";
const TIME_FORMAT: &str = "%Y%m%dT%H%M%S";

macro_rules! validated {
    ($(#[$doc:meta])* $name:ident, $kind:literal, $rule:expr, $accept:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Refusal;

            fn from_str(text: &str) -> Result<Self, Refusal> {
                let accept: fn(&str) -> Option<String> = $accept;
                accept(text).map(Self).ok_or_else(|| bad_id($kind, text, $rule))
            }
        }

        impl TryFrom<String> for $name {
            type Error = Refusal;

            fn try_from(text: String) -> Result<Self, Refusal> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

validated!(
    /// A customer.
    OrgId, "org", NAME_RULE, |text| is_name(text).then(|| text.to_owned())
);
validated!(
    /// A pipeline, which has one definition for all orgs.
    PipelineName, "pipeline", NAME_RULE, |text| is_name(text).then(|| text.to_owned())
);
validated!(
    /// A table, folded to lower case.
    TableName, "table name", NAME_RULE, |text| is_name(text).then(|| text.to_ascii_lowercase())
);
validated!(
    /// A tick. The order of ids is the order of ticks.
    TickId, "tick id", "YYYYMMDDTHHMMSS__ followed by 1 to 64 of A-Z, a-z, 0-9, _ and -",
    |text| tick_time(text).map(|_| text.to_owned())
);
validated!(
    /// A pin. It cannot be taken for a tick, since `--at` takes either.
    PinName, "pin name",
    "1 to 64 of A-Z, a-z, 0-9, _, - and points, starting with a letter or digit, and no tick id",
    |text| (is_name(&text.replace('.', "_")) && tick_time(text).is_none()).then(|| text.to_owned())
);
validated!(
    /// A business date, `YYYYMMDD`.
    Dt, "dt", "a date as YYYYMMDD",
    |text| (text.len() == 8 && all_digits(text) && NaiveDate::parse_from_str(text, "%Y%m%d").is_ok())
        .then(|| text.to_owned())
);

fn bad_id(kind: &'static str, text: &str, rule: &'static str) -> Refusal {
    Refusal::BadId { kind, value: text.chars().take(100).collect(), rule }
}

fn all_digits(text: &str) -> bool {
    text.bytes().all(|b| b.is_ascii_digit())
}

fn is_word(text: &str) -> bool {
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b == b'_' || b == b'-';
    (1..=64).contains(&text.len()) && text.bytes().all(allowed)
}

fn is_name(text: &str) -> bool {
    is_word(text) && text.starts_with(|c: char| c.is_ascii_alphanumeric())
}

fn tick_time(text: &str) -> Option<DateTime<Utc>> {
    let (stamp, suffix) = text.split_once("__")?;
    let (date, time) = stamp.split_once('T')?;
    let shaped = date.len() == 8 && time.len() == 6 && all_digits(date) && all_digits(time);
    let parsed = NaiveDateTime::parse_from_str(stamp, TIME_FORMAT).ok()?;
    (shaped && is_word(suffix)).then(|| parsed.and_utc())
}

impl TickId {
    pub fn at(time: DateTime<Utc>, suffix: &str) -> Result<Self, Refusal> {
        format!("{}__{suffix}", time.format(TIME_FORMAT)).parse()
    }

    /// The tick that a file called `<tick>.zip` or `bronze_<tick>.zip` holds.
    pub fn from_file_name(name: &str) -> Option<Self> {
        let (stem, extension) = name.rsplit_once('.')?;
        let id = stem.strip_prefix("bronze_").unwrap_or(stem).parse().ok()?;
        extension.eq_ignore_ascii_case("zip").then_some(id)
    }

    pub fn time(&self) -> DateTime<Utc> {
        tick_time(&self.0).unwrap_or_default()
    }

    pub fn dt(&self) -> Dt {
        Dt(self.0[..8].to_owned())
    }
}

/// Whether a tick adds changes or is a snapshot of the tables that it carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Delta,
    Full,
}

impl FromStr for Mode {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        match text.trim().to_ascii_lowercase().as_str() {
            "delta" => Ok(Self::Delta),
            "full" => Ok(Self::Full),
            _ => Err(bad_id("mode", text, "delta or full")),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Delta => "delta",
            Self::Full => "full",
        })
    }
}

/// A step of the chain, in the order in which a tick passes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Bronze,
    Silver,
    Gold,
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Bronze, Self::Silver, Self::Gold];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Bronze => "bronze",
            Self::Silver => "silver",
            Self::Gold => "gold",
        }
    }
}

impl FromStr for Stage {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let found = Self::ALL.into_iter().find(|stage| stage.as_str() == text);
        found.ok_or_else(|| bad_id("stage", text, "bronze, silver or gold"))
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// One org's run of one pipeline: the unit that has its own tables and its own journals.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Scope {
    #[serde(rename = "org_id")]
    pub org: OrgId,
    pub pipeline: PipelineName,
}

impl Scope {
    pub fn new(org: &str, pipeline: &str) -> Result<Self, Refusal> {
        Ok(Self { org: org.parse()?, pipeline: pipeline.parse()? })
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.org, self.pipeline)
    }
}
