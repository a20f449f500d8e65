//! `--all-orgs`: the scopes that an operator's command works on.

use ticklake_core::{Lake, Scope};

use crate::failure::{Failure, Result};
use crate::options::Options;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Fleet {
    /// Every org that has this pipeline, in place of --org
    #[arg(long)]
    pub all_orgs: bool,
}

impl Fleet {
    /// In the order of their orgs.
    pub async fn scopes(self, options: &Options, lake: &Lake) -> Result<Vec<Scope>> {
        if !self.all_orgs {
            return Ok(vec![options.scope()]);
        }
        let mut scopes = lake.scopes().await?;
        scopes.retain(|scope| scope.pipeline == options.pipeline);
        Ok(scopes)
    }
}

/// Tells of each org that was left out, once the others are dealt with. A retry may help only if it
/// may for all of them.
pub fn conclude(errors: Vec<(ticklake_core::OrgId, Failure)>, what: &str) -> Result<()> {
    errors.iter().for_each(|(org, error)| crate::output::note(format_args!("org {org}: {error}")));
    let text = format!("{} of the orgs {what}", errors.len());
    match errors.iter().all(|(_, error)| matches!(error, Failure::Retry(_))) {
        _ if errors.is_empty() => Ok(()),
        true => Err(Failure::Retry(text)),
        false => Err(Failure::Refused(text)),
    }
}
