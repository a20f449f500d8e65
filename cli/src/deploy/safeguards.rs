//! What a deploy is held to before it is made: it changes no org but the one that `--org` names, and
//! takes nothing away without `--yes`.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use serde::Serialize;
use ticklake_core::{Lake, OrgId, Scope};
use ticklake_definition::{Change, Plan, Rollback};
use ticklake_engine::preview::{self, Loss};

use super::{ORGS_AT_ONCE, names};
use crate::failure::{Failure, Result};
use crate::fleet::{self, Fleet};
use crate::options::{self, Options};
use crate::output::{self, count, counted};

#[derive(Default, Serialize)]
struct Held {
    /// Always false: it stands where a deploy's JSON says that it made a version.
    changed: bool,
    losses: BTreeMap<OrgId, Vec<Loss>>,
    ended_canaries: BTreeSet<OrgId>,
    /// The columns that `protect` would take out of the lake.
    purged: BTreeMap<OrgId, Vec<String>>,
    /// The hashed columns that would get plain values.
    exposed: BTreeMap<OrgId, Vec<String>>,
}

pub async fn check(options: &Options, lake: &Lake, change: &Change, yes: bool) -> Result<()> {
    let (Change::Deploy { orgs, .. } | Change::Rollback(Rollback { orgs, .. })) = change;
    // Going one deploy back is the way out of a bad one, and waits only where it would purge.
    let is_way_out = matches!(change, Change::Rollback(Rollback { to: None, .. }));
    let names_one_org = options.is_typed("org");
    if yes && !names_one_org {
        return Ok(());
    }
    let plan = ticklake_definition::plan(lake, &options.pipeline, change).await?;
    let mut affected = Fleet { all_orgs: true }.scopes(options, lake).await?;
    affected.retain(|scope| plan.reach().includes(&scope.org));
    if names_one_org {
        refuse_other_orgs(&options.org, &affected)?;
    }
    if yes {
        return Ok(());
    }
    let mut held = protection(lake, &plan, &affected).await?;
    if !is_way_out && plan.current > 0 && plan.before().is_some() {
        held.losses = losses(lake, &plan, &affected).await?;
        if orgs.is_empty() {
            held.ended_canaries = plan.ended_canaries();
        }
    }
    let keeps_protection = held.purged.is_empty() && held.exposed.is_empty();
    if held.losses.is_empty() && held.ended_canaries.is_empty() && keeps_protection {
        return Ok(());
    }
    if options.json {
        output::json(&held)?
    } else {
        held.print()?
    }
    Err(Failure::refused("nothing was deployed: add --yes if that is what you want"))
}

fn refuse_other_orgs(own: &OrgId, affected: &[Scope]) -> Result<()> {
    let others: Vec<_> =
        affected.iter().map(|scope| &scope.org).filter(|org| *org != own).collect();
    if others.is_empty() {
        return Ok(());
    }
    Err(Failure::Refused(format!(
        "nothing was deployed, since it would also change {}: write --orgs {own} for that org alone, or leave --org out for all",
        names(others)
    )))
}

async fn protection(lake: &Lake, plan: &Plan, scopes: &[Scope]) -> Result<Held> {
    let engine = options::engine(lake.clone(), options::settings()?);
    let mut held = Held::default();
    for scope in scopes {
        let change = preview::protection(&engine.context(scope), plan).await?;
        let listed = |all: Vec<String>| (!all.is_empty()).then(|| (scope.org.clone(), all));
        held.purged.extend(listed(change.purged));
        held.exposed.extend(listed(change.exposed));
    }
    Ok(held)
}

async fn losses(lake: &Lake, plan: &Plan, scopes: &[Scope]) -> Result<BTreeMap<OrgId, Vec<Loss>>> {
    let chain = options::chain(lake.clone(), options::settings()?)?;
    let previews = scopes.iter().map(async |scope| {
        (scope.org.clone(), Box::pin(preview::losses(&chain.engine.context(scope), plan)).await)
    });
    let mut previews = futures::stream::iter(previews).buffered(ORGS_AT_ONCE);
    let mut found = BTreeMap::new();
    let mut errors = Vec::new();
    while let Some((org, losses)) = previews.next().await {
        match losses {
            Ok(losses) if losses.is_empty() => {}
            Ok(losses) => drop(found.insert(org, losses)),
            Err(error) => errors.push((org, error.into())),
        }
    }
    fleet::conclude(
        errors,
        "could not be checked for lost rows, so nothing was deployed: add --yes to deploy unchecked",
    )?;
    Ok(found)
}

impl Held {
    fn print(&self) -> Result<()> {
        for (org, losses) in &self.losses {
            for Loss { table, before, after } in losses {
                let before = counted(*before, "row");
                output::line(match after {
                    Some(after) => {
                        format!("org {org}: {table} would go from {before} to {}", count(*after))
                    }
                    None => format!("org {org}: {table} would be dropped, with {before}"),
                })?;
            }
        }
        for (org, columns) in &self.purged {
            output::line(format_args!(
                "org {org}: the plain values of {} would be removed from every layer, pin and kept ZIP for good, and old versions deleted",
                columns.join(", ")
            ))?;
        }
        for (org, columns) in &self.exposed {
            output::line(format_args!(
                "org {org}: {} would get plain values, which neither join nor replace the hashes of earlier rows until those are sent again",
                columns.join(", ")
            ))?;
        }
        if !self.ended_canaries.is_empty() {
            output::line(format_args!(
                "the canary of {} would end, and its files be replaced",
                names(&self.ended_canaries)
            ))?;
        }
        Ok(())
    }
}
