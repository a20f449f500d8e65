//! `ticklake extract --url`. A tick stays in the spool folder until the server has accepted it, and
//! nothing more is read while one is there, so an outage costs the disk of one extract.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use ticklake_core::control::status::Status;
use ticklake_core::ports::{Clock, SystemClock};
use ticklake_core::{Scope, Stage, TickId};
use ticklake_definition::{Bundle, Definition};
use ticklake_intake::client::{self, Client, Event, Observer, RemoteStatus, SendError, TickZip};
use ticklake_intake::credentials::Secret;
use ticklake_sources::Spool;
use ticklake_sources::extract::{Ledger, Origins, Packed, TickFate};
use ticklake_sources::postgres::Address;
use uuid::Uuid;

use super::{Extract, HandedOver, Report, note_broken};
use crate::failure::{Failure, Result};
use crate::options::Options;
use crate::{output, send, sources};

#[derive(Debug, clap::Args)]
pub struct Sending {
    /// With --url, the folder that keeps unsent ticks, and the digests of what was sent
    #[arg(long, env = "TICKLAKE_SPOOL", default_value = "./spool", value_name = "DIR")]
    spool: PathBuf,
    /// With --url, the org's secret. Prefer the variable: other users can see a command line
    #[arg(long, env = "TICKLAKE_API_SECRET", hide_env_values = true, value_name = "SECRET")]
    #[arg(allow_hyphen_values = true)]
    api_secret: Option<Secret>,
    /// With --url, the project that the ticks name [default: the nil UUID]
    #[arg(long, env = "TICKLAKE_PROJECT_ID", value_name = "UUID")]
    project_id: Option<Uuid>,
    /// With --url, how often to try a tick again after a network error or a failure of the server
    #[arg(long, value_name = "N", default_value_t = client::Options::default().retries)]
    retries: u32,
}

impl Extract {
    pub(super) async fn send(
        &self,
        url: &str,
        address: &Address,
        options: &Options,
        report: &mut Report,
    ) -> Result<()> {
        let scope = options.scope();
        let sending = &self.sending;
        let retrying = client::Options { retries: sending.retries, ..Default::default() };
        let client = send::client(url, &scope, sending.api_secret.as_ref(), retrying)?;
        let definition = self.definition(options).await?;
        let spool = Spool::open(&sending.spool, &scope)?;
        let scratch = spool.scratch()?;
        sending.flush(&client, &scope, &spool, report).await?;

        let mut ledger = Ledger::read(spool.records()?, scope.clone()).await?;
        let fates = fates(&client, &ledger, &spool).await;
        let origins = match client.tables().await {
            RemoteStatus::Status(tables) => Origins::Known(tables),
            RemoteStatus::Nothing => Origins::Unanswered,
            RemoteStatus::Unknown | RemoteStatus::NoRoute => Origins::Unsupported,
        };
        note_broken(&ledger.settle(&fates, origins, SystemClock.now()));
        let extracted =
            self.read(address, &self.system, &definition, &mut ledger, &scratch).await?;
        spool.keep(&extracted.ticks)?;
        ledger.prune().await?;
        spool.drop_receipts_except(&ledger.ticks())?;
        report.tables = extracted.tables;
        report.slot = extracted.slot;
        sending.flush(&client, &scope, &spool, report).await?;
        report.conclude()
    }

    async fn definition(&self, options: &Options) -> Result<Definition> {
        if let Some(folder) = &self.definition {
            let bundle = Bundle::read_dir(folder).map_err(Failure::refused)?;
            return bundle.definition(Some(&options.org)).map_err(Failure::refused);
        }
        let remedy = "give its folder with --definition DIR, or the --lake where it is deployed";
        Ok(sources::deployed(&options.read_lake()?, &options.scope(), remedy).await?.0)
    }
}

impl Sending {
    /// Sends in order, and stops at the first tick that is not accepted.
    async fn flush(
        &self,
        client: &Client,
        scope: &Scope,
        spool: &Spool,
        report: &mut Report,
    ) -> Result<()> {
        let mut failure = None;
        for packed in spool.unsent()? {
            let Packed { tick, path } = &packed;
            let mut handed = HandedOver { tick_id: tick.clone(), status: None, reason: None };
            if failure.is_none() {
                match self.deliver(client, scope, tick, path).await {
                    Ok(status) => {
                        handed.status = Some(status);
                        spool.release(&packed)?;
                    }
                    Err(error) => {
                        handed.reason = Some(error.to_string());
                        failure = Some((path.clone(), error));
                    }
                }
            }
            report.ticks.push(handed);
        }
        match failure {
            None => Ok(()),
            Some((path, SendError::GaveUp { reason, .. })) => Err(Failure::Retry(format!(
                "{} was not delivered ({reason}): the next extract sends it first",
                path.display()
            ))),
            Some((path, SendError::Refused(reason))) => Err(Failure::Refused(format!(
                "{}: {reason}\nThe next extract sends it again. To have the rows read anew, say with a lower --max-zip-bytes, delete the ZIPs in that folder",
                path.display()
            ))),
        }
    }

    async fn deliver(
        &self,
        client: &Client,
        scope: &Scope,
        tick: &TickId,
        zip: &std::path::Path,
    ) -> Result<Status, SendError> {
        let shown = tick.clone();
        let observer: Observer = Arc::new(move |event| {
            if let Event::Retrying { reason, pause } = event {
                output::note(format_args!("{shown}: {reason}; retrying in {pause:.1?}"));
            }
        });
        match client.send(&TickZip::open(zip, scope, self.project_id)?, &observer).await {
            Ok(delivery) => Ok(delivery.receipt.status),
            // It was accepted, the answer was lost, and it has been rejected since. The lake keeps it.
            Err(refusal @ SendError::Refused(_)) => match client.status(tick).await {
                RemoteStatus::Status(told) if told.status == Status::Rejected => {
                    Ok(Status::Rejected)
                }
                _ => Err(refusal),
            },
            Err(error) => Err(error),
        }
    }
}

/// Where the server does not say, the spool's receipt tells whether a tick was accepted.
async fn fates(client: &Client, ledger: &Ledger, spool: &Spool) -> BTreeMap<TickId, TickFate> {
    let mut fates = BTreeMap::new();
    let mut answers = true;
    for tick in ledger.ticks() {
        let told = if answers { client.status(&tick).await } else { RemoteStatus::Nothing };
        answers = !matches!(told, RemoteStatus::Nothing);
        let fate = match told {
            RemoteStatus::Unknown => TickFate::Lost,
            RemoteStatus::Nothing | RemoteStatus::NoRoute if !spool.was_accepted(&tick) => {
                TickFate::Lost
            }
            RemoteStatus::Nothing => TickFate::Waiting,
            RemoteStatus::NoRoute => TickFate::Loaded,
            RemoteStatus::Status(told) => match (told.status, told.stage) {
                (Status::Queued, _) => TickFate::Waiting,
                (Status::Rejected, _) | (Status::Failed, Some(Stage::Bronze)) => {
                    crate::status::note_problems(&told);
                    TickFate::Lost
                }
                _ => TickFate::Loaded,
            },
        };
        fates.insert(tick, fate);
    }
    fates
}
