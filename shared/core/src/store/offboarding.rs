//! Removes an org from the lake, and keeps it out.
//!
//! The note is written first and stays. Admission refuses the org from then on, and a worker that
//! was already running sweeps again as it ends, so whatever raced with the removal goes too.

use chrono::{DateTime, Utc};
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::model::layout;
use crate::store::directory;
use crate::{Lake, OrgId, Refusal, Result};

/// Who destroyed data, when and why.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Audit {
    pub at: DateTime<Utc>,
    pub by: String,
    pub reason: Option<String>,
}

pub async fn read(lake: &Lake, org: &OrgId) -> Result<Option<Audit>> {
    lake.get(&layout::offboarding(org)).await
}

pub async fn refuse(lake: &Lake, org: &OrgId) -> Result<()> {
    match read(lake, org).await? {
        Some(_) => Err(Refusal::Offboarded(org.clone()).into()),
        None => Ok(()),
    }
}

/// Every org that was offboarded.
pub async fn all(lake: &Lake) -> Result<Vec<OrgId>> {
    let notes = lake.list(&layout::offboardings()).await?;
    Ok(notes.iter().filter_map(|note| layout::parse_offboarding(&note.location)).collect())
}

/// All that the lake has of an org, in every pipeline.
pub async fn objects(lake: &Lake, org: &OrgId) -> Result<Vec<ObjectMeta>> {
    let mut objects = Vec::new();
    for folder in layout::org_folders(org) {
        objects.extend(lake.list(&folder).await?);
    }
    Ok(objects)
}

/// The first note is the one that stays.
pub async fn offboard(lake: &Lake, org: &OrgId, audit: &Audit) -> Result<()> {
    let _ = lake.create(&layout::offboarding(org), audit).await?;
    sweep(lake, org).await.map(drop)
}

/// Deletes what is left of an org if it was offboarded, and says whether it was.
pub async fn sweep(lake: &Lake, org: &OrgId) -> Result<bool> {
    if read(lake, org).await?.is_none() {
        return Ok(false);
    }
    loop {
        let left = objects(lake, org).await?;
        if left.is_empty() {
            layout::org_folders(org)
                .iter()
                .try_for_each(|folder| directory::remove_folder(lake, folder))?;
            return Ok(true);
        }
        lake.delete_all(left.into_iter().map(|object| object.location).collect()).await?;
    }
}

/// Lets an offboarded org start again, from nothing. `false` if it was not offboarded.
pub async fn readmit(lake: &Lake, org: &OrgId) -> Result<bool> {
    let was_offboarded = sweep(lake, org).await?;
    lake.delete(&layout::offboarding(org)).await?;
    Ok(was_offboarded)
}
