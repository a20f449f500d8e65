//! `--all-orgs`: the scopes that an operator's command works on.

use ticklake_core::{Lake, Scope};

use crate::failure::Result;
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
