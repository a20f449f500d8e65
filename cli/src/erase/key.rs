//! `ticklake erase --table --key`, and its audit trail. Nothing that is printed has the key's value.

use serde::Serialize;
use ticklake_core::store::offboarding;
use ticklake_engine::{Audited, EraseRequest, Erased, FoundRows, KeySearch};
use ticklake_sources::landing;

use crate::failure::{Failure, Result};
use crate::operator::{self, OrgPipeline};
use crate::options::Options;
use crate::output::{self, count, counted};

/// How many names of a long list are printed; `--json` has them all.
const SHOWN: usize = 10;

#[derive(Serialize)]
struct Report<'a> {
    erased: bool,
    #[serde(flatten)]
    found: &'a Erased,
    /// They are the source's, so they are named and not changed.
    landing_files: &'a [String],
}

pub async fn erase(options: &Options, request: &EraseRequest, yes: bool) -> Result<()> {
    let lake = options.read_lake()?;
    let scope = options.scope();
    operator::require(&lake, &scope).await?;
    let org = OrgPipeline::new(options, &lake, scope)?;
    let (mut found, search) = if yes {
        org.chain.engine.erase(&org.scope, request).await?
    } else {
        ticklake_engine::plan_erasure(&org.chain.engine.context(&org.scope), request).await?
    };
    let landing_files = &search_landing(&org, &search, &mut found.unread).await?;
    let report = Report { erased: yes, found: &found, landing_files };
    if options.json {
        output::json(&report)?
    } else {
        print(&report, request, org.chain.makes_silver())?
    }
    if !org.chain.makes_silver() {
        output::note(
            "note: your own task makes silver, which still has the rows: run it again, and delete its old versions",
        );
    }
    match found.blocked.first() {
        _ if !yes => Err(super::unconfirmed()),
        None => Ok(()),
        Some(reason) => Err(Failure::Refused(format!("the erasure is unfinished: {reason}"))),
    }
}

pub async fn lift(options: &Options, request: &EraseRequest, yes: bool) -> Result<()> {
    let lake = options.read_lake()?;
    operator::require(&lake, &options.scope()).await?;
    let org = OrgPipeline::new(options, &lake, options.scope())?;
    let tables = org.chain.engine.lift(&org.scope, request, yes).await?;
    if options.json {
        output::json(&serde_json::json!({"lifted": yes, "tables": tables}))?;
    } else {
        let names: Vec<_> = tables.iter().map(|table| table.as_str()).collect();
        let verb = if yes { "will" } else { "would" };
        output::line(format_args!(
            "later ticks {verb} keep this key's rows in {}",
            names.join(", ")
        ))?;
    }
    if yes { Ok(()) } else { Err(Failure::refused("nothing was changed: add --yes to do it")) }
}

/// The landing files that have the key, loaded or not. Those that cannot be read join `unread`.
async fn search_landing(
    org: &OrgPipeline,
    search: &KeySearch,
    unread: &mut Vec<String>,
) -> Result<Vec<String>> {
    let definition = org.definition().await?;
    let mut holding = Vec::new();
    let Some(contract) = definition.contracts.get(&search.table) else { return Ok(holding) };
    let listed = landing::list(org.lake(), &org.scope, contract, ticklake_aws::open_lake).await;
    let files = listed.unwrap_or_else(|error| {
        unread.push(format!("the landing folder: {error}"));
        Vec::new()
    });
    for file in files {
        let rows = async { search.rows_in(file.as_parquet().await.ok()?.0).await.ok() };
        match rows.await {
            Some(0) => {}
            Some(_) => holding.push(file.path),
            None => unread.push(file.path),
        }
    }
    Ok(holding)
}

fn print(
    Report { erased, found, landing_files }: &Report,
    request: &EraseRequest,
    makes_silver: bool,
) -> Result<()> {
    let remove = match (request.anonymise, *erased) {
        (false, true) => "removed",
        (false, false) => "would remove",
        (true, true) => "emptied the personal columns of",
        (true, false) => "would empty the personal columns of",
    };
    let remake = if *erased { "made" } else { "would make" };
    output::line(format_args!(
        "{remove} {} from bronze.{}, and {} from {}",
        counted(found.tables.first().map_or(0, |own| own.rows), "row"),
        request.table,
        count(found.zip_rows),
        counted(found.zips.len(), "kept ZIP")
    ))?;
    for FoundRows { table, rows, by } in found.tables.iter().skip(1) {
        let by = by.as_deref().unwrap_or_default();
        output::line(format_args!(
            "{remove} {} from bronze.{table}, by its {by}",
            counted(*rows, "row")
        ))?;
    }
    if found.bronze_rows + found.zip_rows == 0 {
        output::line(
            "no row has this key, so no old version goes: values are compared exactly, and a UUID is in lower case. It holds for later ticks all the same",
        )?;
    } else {
        let later = if makes_silver { "its silver, quarantine and history, gold and " } else { "" };
        output::line(format_args!("{remake} {later}the export again, and no old version stays"))?;
    }
    let pins: Vec<_> = found.pins.iter().map(ToString::to_string).collect();
    let change = if *erased { "changed" } else { "would change" };
    names(&format!("{change} the rows of these pins:"), &pins)?;
    names("these landing files still have the key, and are for you to change:", landing_files)?;
    names(
        "these were not searched, since they are not readable Parquet or lack the key's column:",
        &found.unread,
    )
}

fn names(heading: &str, names: &[String]) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    output::line(heading)?;
    for name in names.iter().take(SHOWN) {
        output::line(format_args!("  {name}"))?;
    }
    match names.len().saturating_sub(SHOWN) {
        0 => Ok(()),
        more => output::line(format_args!("  and {more} more, which --json lists")),
    }
}

pub async fn list(options: &Options) -> Result<()> {
    let org = OrgPipeline::new(options, &options.read_lake()?, options.scope())?;
    if let Some(audit) = offboarding::read(org.lake(), &options.org).await? {
        let reason = audit.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        output::note(format_args!(
            "org {} was offboarded at {} by {}{reason}",
            options.org, audit.at, audit.by
        ));
    }
    let trail = ticklake_engine::erasures(&org.chain.engine.context(&org.scope)).await?;
    let columns = |one: &Audited| {
        Vec::from_iter(one.erasure.columns.0.fields().iter().map(|field| field.name().clone()))
    };
    if options.json {
        let rows = trail.iter().map(|one| {
            let Audited { erasure, completed_at } = one;
            serde_json::json!({
                "at": erasure.audit.at, "by": erasure.audit.by, "reason": erasure.audit.reason,
                "table": erasure.tables.first(), "columns": columns(one), "key_hash": erasure.hash,
                "batch": erasure.batch, "bronze_rows": erasure.bronze_rows, "completed_at": completed_at,
                "anonymised": erasure.anonymised, "lifted": erasure.lifted,
            })
        });
        return output::json(&rows.collect::<Vec<_>>());
    }
    let row = |one: &Audited| {
        let Audited { erasure, completed_at } = one;
        vec![
            erasure.audit.at.format("%F %T").to_string(),
            erasure.audit.by.clone(),
            erasure.tables.first().map(ToString::to_string).unwrap_or_default(),
            columns(one).join(", "),
            count(erasure.bronze_rows),
            match (completed_at, &erasure.lifted, &erasure.anonymised) {
                (None, ..) => "unfinished".into(),
                (_, Some(lifted), _) => format!("lifted by {}", lifted.by),
                (_, _, Some(_)) => "anonymised".into(),
                _ => "complete".into(),
            },
            erasure.audit.reason.clone().unwrap_or_default(),
        ]
    };
    output::table(
        &["at", "by", "table", "key", "rows", "state", "reason"],
        |at| at == 4,
        trail.iter().map(row),
    )
}
