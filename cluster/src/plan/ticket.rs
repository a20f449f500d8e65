//! The job as an executor gets it. A session's options are all that Ballista sends with a task's plan.

use std::any::Any;

use datafusion::common::config::{ConfigEntry, ConfigExtension, ExtensionOptions};
use datafusion::prelude::SessionConfig;
use serde::{Deserialize, Serialize};
use ticklake_context::{Error, Result};
use ticklake_jobs::Job;
use uuid::Uuid;

use crate::jobs::OpenJob;

/// [`Contents`], as JSON.
#[derive(Clone, Debug, Default)]
pub struct Ticket(String);

#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub id: Uuid,
    pub job: Job,
    /// The scheduler's [`OpenJob::digest`].
    pub digest: String,
}

impl Ticket {
    pub fn of(open: &OpenJob, job: &Job) -> Result<Self> {
        let contents = Contents { id: open.id, job: job.abridged(), digest: open.digest() };
        serde_json::to_string(&contents).map(Self).map_err(Error::of_cluster)
    }

    pub fn read(config: &SessionConfig) -> Result<Contents> {
        let ticket = config.options().extensions.get::<Self>();
        let contents = ticket.and_then(|ticket| serde_json::from_str(&ticket.0).ok());
        contents.ok_or_else(|| Error::of_cluster("a task is none of this release of ticklake"))
    }
}

impl ConfigExtension for Ticket {
    const PREFIX: &'static str = "ticklake";
}

impl ExtensionOptions for Ticket {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, _key: &str, value: &str) -> datafusion::error::Result<()> {
        value.clone_into(&mut self.0);
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let key = format!("{}.job", Self::PREFIX);
        vec![ConfigEntry { key, value: Some(self.0.clone()), description: "" }]
    }
}
