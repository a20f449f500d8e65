//! Environment variables, read once. A blank value counts as unset, because Terraform has no other
//! way to leave one out, and a value that cannot be meant is an error that names the variable.

use std::collections::BTreeMap;
use std::fmt;

use ticklake_core::ticks::admission::DEFAULT_MAX_ZIP_BYTES;

/// The variable that gives an ECS task its worker's name.
pub(crate) const WORKER: &str = "TICKLAKE_WORKER";

/// A setting that the operator must correct. A retry never helps.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("{name} is not set: set it to {expected}")]
    Missing { name: &'static str, expected: &'static str },
    #[error("{name} is {value:?}: set it to {expected}")]
    Invalid { name: &'static str, value: String, expected: &'static str },
    #[error(
        "{0} overrides an AWS endpoint, so AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be set too; an emulator takes any values"
    )]
    EndpointWithoutKeys(String),
    /// For a value that may hold a secret, and so is not repeated.
    #[error("{name} cannot be used: set it to {expected}")]
    Unusable { name: &'static str, expected: &'static str },
    #[error("cannot open the lake {location:?}: {reason}")]
    BadLake { location: String, reason: String },
}

#[derive(Clone, Default)]
pub struct Env(BTreeMap<String, String>);

/// Shows no values, since some are secrets.
impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Env {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl Env {
    pub fn of_process() -> Self {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn required(
        &self,
        name: &'static str,
        expected: &'static str,
    ) -> Result<&str, ConfigError> {
        self.text(name).ok_or(ConfigError::Missing { name, expected })
    }

    pub fn parsed<T: std::str::FromStr>(
        &self,
        name: &'static str,
        expected: &'static str,
    ) -> Result<Option<T>, ConfigError> {
        let parse = |value: &str| value.parse().map_err(|_| invalid(name, value, expected));
        self.text(name).map(parse).transpose()
    }

    pub fn bytes(&self, name: &'static str) -> Result<Option<u64>, ConfigError> {
        self.parsed(name, "a whole number of bytes")
    }

    /// Unset is false.
    pub fn flag(&self, name: &'static str) -> Result<bool, ConfigError> {
        let Some(value) = self.text(name) else { return Ok(false) };
        match value.to_ascii_lowercase().as_str() {
            "true" | "1" | "enabled" => Ok(true),
            "false" | "0" | "disabled" => Ok(false),
            _ => Err(invalid(name, value, "true or false")),
        }
    }

    /// A comma-separated list.
    pub fn list(&self, name: &str) -> Vec<String> {
        let items = self.text(name).unwrap_or_default().split(',').map(str::trim);
        items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    pub fn lake_location(&self) -> Result<String, ConfigError> {
        if let (None, Some(bucket)) = (self.text("TICKLAKE_LAKE"), self.text("AWS_S3_BUCKET")) {
            let prefix = self.text("AWS_S3_PREFIX").unwrap_or_default().trim_matches('/');
            return Ok(format!("s3://{bucket}/{prefix}"));
        }
        Ok(self.required("TICKLAKE_LAKE", "s3://bucket/prefix or a directory")?.to_owned())
    }

    pub fn max_zip_bytes(&self) -> Result<u64, ConfigError> {
        Ok(self.bytes("MAX_ZIP_BYTES")?.unwrap_or(DEFAULT_MAX_ZIP_BYTES))
    }

    pub fn memory_bytes(&self) -> Result<Option<usize>, ConfigError> {
        let bytes = self.parsed("TICKLAKE_MEMORY_BYTES", "a whole number of bytes, 1 or more")?;
        Ok(bytes.map(std::num::NonZeroUsize::get))
    }

    pub fn step_time(&self) -> Result<Option<std::time::Duration>, ConfigError> {
        let seconds: Option<std::num::NonZeroU32> =
            self.parsed("TICKLAKE_STEP_SECONDS", "a whole number of seconds, 1 or more")?;
        Ok(seconds.map(|seconds| std::time::Duration::from_secs(seconds.get().into())))
    }

    pub fn step_bytes(&self) -> Result<Option<u64>, ConfigError> {
        let bytes = self.parsed("TICKLAKE_STEP_BYTES", "a whole number of bytes, 1 or more")?;
        Ok(bytes.map(std::num::NonZeroU64::get))
    }

    /// How many executors a worker starts for its large work. `None` for none.
    pub fn executors(&self) -> Result<Option<usize>, ConfigError> {
        Ok(self.parsed("TICKLAKE_EXECUTORS", "a whole number")?.filter(|count| *count > 0))
    }

    /// The name that a worker was launched under.
    pub fn worker(&self) -> Option<&str> {
        self.text(WORKER)
    }

    pub fn external_silver(&self) -> Result<bool, ConfigError> {
        self.flag("TICKLAKE_EXTERNAL_SILVER")
    }

    /// DuckDB's command-line program, where it is not the one on `PATH`.
    pub fn duckdb(&self) -> Option<&str> {
        self.text("TICKLAKE_DUCKDB")
    }

    pub fn job_namespace(&self) -> String {
        self.text("OPENLINEAGE_NAMESPACE")
            .unwrap_or(ticklake_core::control::outbox::JOB_NAMESPACE)
            .to_owned()
    }

    pub(crate) fn has_keys(&self) -> bool {
        self.text("AWS_ACCESS_KEY_ID").is_some() && self.text("AWS_SECRET_ACCESS_KEY").is_some()
    }

    /// Without keys, a run against an emulator would ask the instance's metadata service for real
    /// credentials, and then sign requests to that endpoint with them.
    pub fn check_endpoints(&self) -> Result<(), ConfigError> {
        let overrides =
            |name: &str| name.starts_with("AWS_ENDPOINT_URL") || name == "AWS_S3_ENDPOINT_URL";
        match self.0.keys().find(|name| overrides(name) && self.text(name).is_some()) {
            Some(name) if !self.has_keys() => Err(ConfigError::EndpointWithoutKeys(name.clone())),
            _ => Ok(()),
        }
    }
}

pub(crate) fn invalid(name: &'static str, value: &str, expected: &'static str) -> ConfigError {
    ConfigError::Invalid { name, value: value.to_owned(), expected }
}
