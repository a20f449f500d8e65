//! `ticklake extract`: from PostgreSQL into a lake, or to a server.

mod all_orgs;
mod registered;
mod remote;

use std::path::PathBuf;
use std::sync::Arc;

use indicatif::HumanBytes;
use serde::Serialize;
use ticklake_context::{Observer, Settings};
use ticklake_core::control::status::Status;
use ticklake_core::ports::{Clock, SystemClock};
use ticklake_core::store::offboarding;
use ticklake_core::ticks::admission::{self, Headers, Upload};
use ticklake_core::{Scratch, TableName, TickId};
use ticklake_definition::Definition;
use ticklake_sources::extract::{self, Extracted, Ledger, Packed, Request, TableRead};
use ticklake_sources::postgres::{Address, HeldWal};

pub use self::all_orgs::{Registered, extract_in_child};
use crate::failure::{Failure, Result};
use crate::options::{self, Options};
use crate::progress::Progress;
use crate::{output, sources, status};

const EXAMPLES: &str = "\
Examples:
  export PGPASSWORD=change-me
  ticklake extract --source 'postgres://reader@db.example.com/hotel?sslmode=verify-full'
  ticklake extract --source postgres://reader@localhost/hotel --full --tables reservas
  ticklake extract --all-orgs        # each org's `databases`, from its pipeline.yml

  export TICKLAKE_API_SECRET=change-me
  ticklake extract --source postgres://reader@localhost/hotel --org acme \\
    --url https://intake.example.com --definition my-definition --spool /var/spool/ticklake";

/// Bring the contracts' tables up to date with PostgreSQL, sending only what differs
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Extract {
    /// postgres://user@host:port/database, with libpq's parameters. Give the password in PGPASSWORD
    /// [default: the org's `databases`]
    #[arg(long, env = "TICKLAKE_SOURCE", hide_env_values = true, value_name = "URL")]
    source: Option<String>,
    /// Replace the tables by what the source has, which takes away any rows that came from files
    #[arg(long)]
    full: bool,
    /// Let a table's first extract replace it, and accept another database than the last time
    #[arg(long)]
    yes: bool,
    /// Read nothing, and remove the slot and the publication that `method: cdc` made
    #[arg(long, conflicts_with_all = ["full", "tables", "system"])]
    drop_slot: bool,
    /// Only these contracts
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    tables: Vec<TableName>,
    /// Only the contracts with this source.system
    #[arg(long, value_name = "NAME")]
    system: Option<String>,
    /// Split the output into ticks of at most this size
    #[arg(long, env = "MAX_ZIP_BYTES", default_value_t = 256 << 20, value_name = "BYTES")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=5 << 30))]
    max_zip_bytes: u64,
    /// Send the ticks to this HTTP intake, in place of running them into --lake
    #[arg(long, env = "TICKLAKE_URL", hide_env_values = true)]
    url: Option<String>,
    /// With --url, the definition's folder [default: the one deployed in --lake]
    #[arg(long, value_name = "DIR", requires = "url")]
    definition: Option<PathBuf>,
    /// Every org that has `databases`, in place of --org
    #[arg(long, conflicts_with_all = ["source", "url", "drop_slot"])]
    all_orgs: bool,
    /// With --all-orgs, every pipeline, in place of --pipeline
    #[arg(long, requires = "all_orgs")]
    all_pipelines: bool,
    /// With --all-orgs, how many orgs at a time
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
    /// Only those of the `databases` whose `every_minutes` have passed. With --all-orgs, an org's
    /// failure then leaves the exit code at 0
    #[arg(long, conflicts_with_all = ["source", "url", "drop_slot"])]
    due: bool,
    #[command(flatten)]
    sending: remote::Sending,
    /// Caught here, since the usual error would print it, password and all.
    #[arg(hide = true)]
    stray: Vec<String>,
}

#[derive(Default, Serialize)]
struct Report {
    tables: Vec<TableRead>,
    ticks: Vec<HandedOver>,
    #[serde(skip_serializing_if = "Option::is_none")]
    slot: Option<HeldWal>,
}

#[derive(Serialize)]
struct HandedOver {
    tick_id: TickId,
    /// `None` for a tick that is still in the spool folder.
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

impl Extract {
    pub async fn run(self, options: &Options) -> Result<()> {
        if !self.stray.is_empty() || (self.url.is_some() && self.source.is_none()) {
            return Err(no_source());
        }
        if self.all_orgs {
            return self.extract_all(options).await;
        }
        let mut report = Report::default();
        let address = self.source.as_deref().map(sources::address).transpose()?;
        let outcome = match (&address, &self.url) {
            (Some(address), _) if self.drop_slot => return drop_slot(address, options).await,
            (None, _) if self.drop_slot => return self.drop_registered_slots(options).await,
            (Some(address), Some(url)) => {
                sources::until_stopped(self.send(url, address, options, &mut report)).await
            }
            (Some(address), None) => self.load(address, &self.system, options, &mut report).await,
            (None, _) => self.load_registered(options, &mut report).await,
        };
        if outcome.is_err() && report.ticks.is_empty() {
            return outcome;
        }
        let printed = if options.json { output::json(&report) } else { report.print() };
        outcome.and(printed)
    }

    async fn load(
        &self,
        address: &Address,
        system: &Option<String>,
        options: &Options,
        report: &mut Report,
    ) -> Result<()> {
        let scope = options.scope();
        let progress = Arc::new(Progress::new());
        let lake = options.read_lake()?;
        let remedy = "run `ticklake deploy DIR` first";
        let (definition, _) = sources::deployed(&lake, &scope, remedy).await?;
        offboarding::refuse(&lake, &scope.org).await?;
        let settings = Settings { observer: progress.clone(), ..options.settings()? };
        let chain = options::chain(lake.clone(), settings)?;
        let admit = async {
            let scratch = Scratch::new()?;
            let mut ledger = Ledger::read(lake.clone(), scope.clone()).await?;
            note_broken(&ledger.settle_in_lake(&chain.services).await?);
            let started_at = SystemClock.now();
            let extracted = self.read(address, system, &definition, &mut ledger, &scratch).await?;
            ticklake_engine::erase_after_extract(&chain.engine.context(&scope), started_at).await?;
            for Packed { path, .. } in &extracted.ticks {
                let zip = Upload::File(path.clone()).inspect(&lake).await?;
                admission::admit(&chain.services, &scope, &Headers::default(), zip).await?;
                std::fs::remove_file(path)?;
            }
            Ok(extracted)
        };
        let Extracted { ticks, tables, slot, .. } = sources::until_stopped(admit).await?;
        let statuses =
            sources::finish(&chain, &scope, ticks.into_iter().map(|packed| packed.tick).collect())
                .await;
        progress.clear();
        report.tables.extend(tables);
        report.slot = slot.or(report.slot.take());
        for (tick_id, found) in statuses? {
            status::note_problems(&found);
            report.ticks.push(HandedOver {
                tick_id,
                status: Some(found.status),
                reason: found.reason,
            });
        }
        report.conclude()
    }

    async fn read(
        &self,
        address: &Address,
        system: &Option<String>,
        definition: &Definition,
        ledger: &mut Ledger,
        scratch: &Scratch,
    ) -> Result<Extracted> {
        let request = Request {
            full: self.full,
            yes: self.yes,
            tables: self.tables.clone(),
            system: system.clone(),
            max_zip_bytes: self.max_zip_bytes,
            keeps_digests_in_lake: self.url.is_none(),
        };
        let progress = Progress::new();
        let on_rows = |table: &TableName, rows| {
            progress.expect(&format!("extract {table}"), 0);
            progress.advance(rows);
        };
        let now = SystemClock.now();
        let extracted =
            extract::extract(address, definition, &request, ledger, scratch, now, &on_rows).await?;
        progress.clear();
        extracted.notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
        Ok(extracted)
    }
}

fn no_source() -> Failure {
    Failure::Usage("name the database with --source postgres://user@host/database, and give no other argument; or list it under `databases` in the org's pipeline.yml".into())
}

async fn drop_slot(address: &Address, options: &Options) -> Result<()> {
    let slot = extract::drop_slot(address, &options.scope()).await?;
    match &slot {
        _ if options.json => output::json(&serde_json::json!({"dropped": slot})),
        Some(HeldWal { name, wal_bytes }) => output::line(format_args!(
            "removed the slot {name}, which held {} of WAL",
            HumanBytes(*wal_bytes)
        )),
        None => output::line(format_args!("this database has no slot for {}", options.scope())),
    }
}

fn note_broken(tables: &[TableName]) {
    if !tables.is_empty() {
        let tables = tables.iter().map(TableName::as_str).collect::<Vec<_>>().join(", ");
        output::note(format_args!(
            "note: an earlier extract was cut short, rejected or undone, so its rows are read again: {tables}"
        ));
    }
}

impl Report {
    fn conclude(&self) -> Result<()> {
        let is_bad = |tick: &&HandedOver| tick.status.is_some_and(sources::ended_badly);
        let bad = self.ticks.iter().filter(is_bad).count();
        match bad {
            0 => Ok(()),
            bad => Err(Failure::Refused(format!(
                "{bad} of {} ticks did not go through",
                self.ticks.len()
            ))),
        }
    }

    fn print(&self) -> Result<()> {
        let cells = |TableRead { table, mode, read, rows, deleted, watermark }: &TableRead| {
            vec![
                table.to_string(),
                mode.to_string(),
                read.to_string(),
                output::count(*rows),
                output::count(*deleted),
                watermark.clone().unwrap_or_default(),
            ]
        };
        if !self.tables.is_empty() {
            output::table(
                &["table", "mode", "read", "rows", "deleted", "watermark"],
                |at| at == 3 || at == 4,
                self.tables.iter().map(cells),
            )?;
        }
        if let Some(HeldWal { name, wal_bytes }) = &self.slot {
            output::line(format_args!("the slot {name} holds {} of WAL", HumanBytes(*wal_bytes)))?;
        }
        if self.ticks.is_empty() {
            return output::line("no row is new");
        }
        self.ticks.iter().try_for_each(|HandedOver { tick_id, status, .. }| match status {
            Some(status) => output::line(format_args!("{tick_id} {status}")),
            None => output::line(format_args!("{tick_id} unsent")),
        })
    }
}
