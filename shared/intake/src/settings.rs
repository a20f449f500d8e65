//! Builds the API from environment variables, for the Lambda function and the server alike.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ticklake_aws::{ConfigError, Env, S3Location};
use ticklake_core::ports::Services;

use crate::aws::{ManagedSecret, S3Presigner};
use crate::credentials::{Credentials, File, Freshness, Hub, Secret, Source};
use crate::{Intake, Limits, Presigner, http};

const DEFAULT_TTL_SECONDS: u64 = 300;
const DEFAULT_GRACE_SECONDS: u64 = 3600;
/// Reading a file costs nothing, and whoever edits one expects it to count at once.
const FILE_TTL: Duration = Duration::from_secs(2);
/// S3's limits: the least part, and the most that one PUT or one copied part takes.
const MIN_CHUNK_BYTES: u64 = 5 << 20;
const MAX_OBJECT_BYTES: u64 = 5 << 30;

/// The API over `services`, whose lake is at `location`. A `credentials_file` comes before every
/// source that `env` names.
pub fn intake(
    env: &Env,
    services: Services,
    location: &str,
    credentials_file: Option<&Path>,
) -> Result<Intake, ConfigError> {
    let (source, freshness) = source(env, credentials_file)?;
    if source.is_none() {
        tracing::warn!(
            "nobody can upload: set HUB_URL, CREDENTIALS_SECRET_ARN or CREDENTIALS_FILE"
        );
    }
    let credentials = Credentials::new(source, freshness, services.clock.clone());
    let presigner = S3Location::parse(env, location)?
        .map(|location| Arc::new(S3Presigner::new(location)) as Arc<dyn Presigner>);
    Ok(Intake::new(services, credentials, presigner, limits(env)?))
}

pub fn limits(env: &Env) -> Result<Limits, ConfigError> {
    let defaults = Limits::default();
    let within = |name, least, default, expected| {
        let bytes = env.bytes(name)?.unwrap_or(default);
        let invalid = ConfigError::Invalid { name, value: bytes.to_string(), expected };
        (least..=MAX_OBJECT_BYTES).contains(&bytes).then_some(bytes).ok_or(invalid)
    };
    let max_zip_bytes =
        within("MAX_ZIP_BYTES", 1, defaults.max_zip_bytes, "1 to 5368709120 (5 GiB)")?;
    let chunk_bytes = within(
        "S3_MULTIPART_CHUNK_BYTES",
        MIN_CHUNK_BYTES,
        defaults.chunk_bytes as u64,
        "5242880 (5 MiB, the least that S3 takes) to 5368709120",
    )?;
    Ok(Limits { max_zip_bytes, chunk_bytes: chunk_bytes as usize, ..defaults })
}

type Chosen = (Option<Arc<dyn Source>>, Freshness);

fn source(env: &Env, file: Option<&Path>) -> Result<Chosen, ConfigError> {
    let seconds = |name, default| {
        let stated = env.parsed(name, "a whole number of seconds")?;
        Ok::<_, ConfigError>(Duration::from_secs(stated.unwrap_or(default)))
    };
    let freshness = Freshness {
        // A list must outlive the request that fetched it.
        ttl: seconds("HUB_CREDENTIALS_TTL_SECONDS", DEFAULT_TTL_SECONDS)?
            .max(Duration::from_secs(1)),
        grace: seconds("HUB_CREDENTIALS_GRACE_SECONDS", DEFAULT_GRACE_SECONDS)?,
    };
    let from_file = |path: &Path| -> Chosen {
        let freshness = Freshness { ttl: freshness.ttl.min(FILE_TTL), ..freshness };
        (Some(Arc::new(File(path.to_owned()))), freshness)
    };
    Ok(if let Some(path) = file {
        from_file(path)
    } else if let Some(url) = env.text("HUB_URL") {
        (Some(Arc::new(hub(env, url)?)), freshness)
    } else if let Some(arn) = env.text("CREDENTIALS_SECRET_ARN") {
        (Some(Arc::new(ManagedSecret::new(arn))), freshness)
    } else {
        env.text("CREDENTIALS_FILE").map_or((None, freshness), |path| from_file(path.as_ref()))
    })
}

fn hub(env: &Env, url: &str) -> Result<Hub, ConfigError> {
    let url = http::parse_url(url).map_err(|_| ConfigError::Invalid {
        name: "HUB_URL",
        value: url.to_owned(),
        expected: "a URL that starts with https:// or http://",
    })?;
    let token: Arc<dyn Source> = match env.text("HUB_TOKEN_SECRET_ARN") {
        Some(arn) if env.text("HUB_TOKEN").is_none() => Arc::new(ManagedSecret::new(arn)),
        _ => {
            let expected = "the Hub's bearer token, or set HUB_TOKEN_SECRET_ARN";
            Arc::new(Secret::new(env.required("HUB_TOKEN", expected)?))
        }
    };
    Ok(Hub::new(&url, token))
}
