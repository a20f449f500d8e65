//! Finds the newest version of a pipeline's definition without listing the versions.
//!
//! A version is current as soon as it exists. The pointer only saves readers a walk from 1, so a
//! deploy that is killed, or that writes the pointer late, changes nothing that they see.

use serde::{Deserialize, Serialize};
use ticklake_core::model::layout;
use ticklake_core::{Lake, PipelineName, Result};

#[derive(Serialize, Deserialize)]
pub(crate) struct Pointer {
    pub version: u64,
}

/// The newest version, or 0 where nothing has been deployed.
pub async fn current_version(lake: &Lake, pipeline: &PipelineName) -> Result<u64> {
    let known = match lake.get_unless_damaged(&layout::definition_pointer(pipeline)).await? {
        Some(Pointer { version }) if exists(lake, pipeline, version).await? => version,
        _ => 0,
    };
    version_from(lake, pipeline, known).await
}

/// The newest version, which is `known` or a later one.
pub async fn version_from(lake: &Lake, pipeline: &PipelineName, known: u64) -> Result<u64> {
    let mut version = known;
    while exists(lake, pipeline, version + 1).await? {
        version += 1;
    }
    Ok(version)
}

async fn exists(lake: &Lake, pipeline: &PipelineName, version: u64) -> Result<bool> {
    Ok(lake.head(&layout::definition(pipeline, version)).await?.is_some())
}

/// The pipelines that have a definition.
pub async fn pipelines(lake: &Lake) -> Result<Vec<PipelineName>> {
    let names = lake.folders(&layout::definitions()).await?;
    Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
}
