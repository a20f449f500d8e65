//! `ticklake pin`.

use serde::Serialize;
use serde_json::json;
use ticklake_core::PinName;
use ticklake_state::Pin as Pinned;

use crate::failure::{Failure, Result};
use crate::fleet::Fleet;
use crate::operator::{self, OrgPipeline, OrgReport};
use crate::options::{self, Options};
use crate::output::{self, counted};

const EXAMPLES: &str = "\
Examples:
  ticklake pin 2026-04 --all-orgs
  ticklake query 'select * from gold.fato_receita' --at 2026-04
  ticklake pin
  ticklake pin 2026-04 --release";

/// Keep silver and gold as they are now, under a name that --at and --since take
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Pin {
    /// Without one, the pins are listed
    name: Option<PinName>,
    /// Let cleanup remove what only this pin keeps
    #[arg(long, requires = "name")]
    release: bool,
    #[command(flatten)]
    fleet: Fleet,
}

#[derive(Serialize)]
struct PinReport {
    name: PinName,
    released: bool,
    tables: usize,
}

impl Pin {
    pub async fn run(self, options: &Options) -> Result<()> {
        let lake = options.read_lake()?;
        let scopes = self.fleet.scopes(options, &lake).await?;
        let Some(name) = &self.name else {
            let engine = options::engine(lake, options::settings()?);
            let mut pins = Vec::new();
            for scope in scopes {
                let of_org = Pinned::read_all(&engine.context(&scope)).await?;
                pins.extend(of_org.into_iter().map(|pin| (scope.org.to_string(), pin)));
            }
            return list(&pins, options);
        };
        operator::each(options, &lake, scopes, async |org| self.change(org, name).await).await
    }

    async fn change(&self, org: &OrgPipeline, name: &PinName) -> Result<PinReport> {
        let engine = &org.chain.engine;
        let mut report = PinReport { name: name.clone(), released: self.release, tables: 0 };
        if !self.release {
            report.tables = engine.pin(&org.scope, name).await?.tables.len();
        } else if !engine.release_pin(&org.scope, name).await? {
            return Err(Failure::Refused(format!(
                "there is no pin {name}: `ticklake pin` lists them"
            )));
        }
        Ok(report)
    }
}

impl OrgReport for PinReport {
    fn lines(&self) -> Vec<String> {
        let Self { name, released, tables } = self;
        if *released {
            return vec![format!(
                "released {name}; `ticklake maintain --yes` removes what only it kept"
            )];
        }
        vec![format!("pinned {} as {name}", counted(*tables, "table"))]
    }

    fn problems(&self) -> Vec<String> {
        Vec::new()
    }
}

fn list(pins: &[(String, Pinned)], options: &Options) -> Result<()> {
    if options.json {
        let object = |(org, pin): &(String, Pinned)| {
            json!({
                "org_id": org, "name": pin.name, "created_at": pin.created_at,
                "tables": Vec::from_iter(pin.tables.keys()), "erased_at": pin.erased_at, "removed": pin.removed,
            })
        };
        return output::json(&Vec::from_iter(pins.iter().map(object)));
    }
    let row = |(org, pin): &(String, Pinned)| {
        let erased = pin.erased_at.map(|at| at.format("%F %T").to_string()).unwrap_or_default();
        let created = pin.created_at.format("%F %T").to_string();
        vec![org.clone(), pin.name.to_string(), created, pin.tables.len().to_string(), erased]
    };
    output::table(
        &["org", "pin", "made", "tables", "changed by an erasure"],
        |at| at == 3,
        pins.iter().map(row),
    )
}
