//! Definitions in the lake: numbered from 1, immutable, and current once they exist.
//!
//! The put-if-absent of version n+1 is the commit. The pointer only saves readers a walk from 1,
//! so a deploy that is killed, or that writes it late, changes nothing that they see.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use ticklake_core::{Error, Lake, PipelineName, Put, Refusal, Result, Scope, layout};

use crate::{Bundle, Definition};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Deployed {
    pub version: u64,
    /// False where the current version already had these files.
    pub changed: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    deployed_at: DateTime<Utc>,
    bundle: Bundle,
}

#[derive(Serialize, Deserialize)]
struct Pointer {
    version: u64,
}

/// Makes `bundle` current. One that is invalid for any org is refused; its SQL is not looked at.
pub async fn deploy(
    lake: &Lake,
    pipeline: &PipelineName,
    bundle: &Bundle,
    now: DateTime<Utc>,
) -> Result<Deployed> {
    bundle.variants().map_err(|problems| Refusal::BadMessage(problems.to_string()))?;
    lake.verify().await?;
    let record = Stored { deployed_at: now, bundle: bundle.clone() };
    let deployed = loop {
        let current = current_version(lake, pipeline).await?;
        if current > 0 && has_files(lake, pipeline, current, bundle).await? {
            break Deployed { version: current, changed: false };
        }
        let version = current + 1;
        // A loser goes round again, and then someone else has made progress.
        if let Put::Created = lake.create(&layout::definition(pipeline, version), &record).await? {
            break Deployed { version, changed: true };
        }
    };
    lake.put(&layout::definition_pointer(pipeline), &Pointer { version: deployed.version }).await?;
    Ok(deployed)
}

async fn has_files(
    lake: &Lake,
    pipeline: &PipelineName,
    version: u64,
    bundle: &Bundle,
) -> Result<bool> {
    match lake.require::<Stored>(&layout::definition(pipeline, version)).await {
        Ok(stored) => Ok(stored.bundle == *bundle),
        // Deploying again is how a damaged version is left behind.
        Err(Error::Damaged { .. }) => Ok(false),
        Err(error) => Err(error),
    }
}

/// The newest version, or 0 where nothing has been deployed.
pub async fn current_version(lake: &Lake, pipeline: &PipelineName) -> Result<u64> {
    let mut version = match lake.get::<Pointer>(&layout::definition_pointer(pipeline)).await {
        Ok(Some(pointer)) if exists(lake, pipeline, pointer.version).await? => pointer.version,
        Ok(_) | Err(Error::Damaged { .. }) => 0,
        Err(error) => return Err(error),
    };
    while exists(lake, pipeline, version + 1).await? {
        version += 1;
    }
    Ok(version)
}

async fn exists(lake: &Lake, pipeline: &PipelineName, version: u64) -> Result<bool> {
    Ok(lake.head(&layout::definition(pipeline, version)).await?.is_some())
}

/// A version as the scope's org sees it. Version 0 is the empty definition.
pub async fn load(lake: &Lake, scope: &Scope, version: u64) -> Result<Definition> {
    if version == 0 {
        return Ok(Definition::default());
    }
    let key = layout::definition(&scope.pipeline, version);
    let stored: Stored = lake.require(&key).await?;
    stored.bundle.definition(Some(&scope.org)).map_err(|problems| Error::damaged(key, problems))
}
