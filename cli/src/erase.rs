//! `ticklake erase`.

mod key;
mod org;

use ticklake_aws::{Env, S3Location};
use ticklake_core::TableName;
use ticklake_core::ports::{Clock, SystemClock};
use ticklake_core::store::offboarding::Audit;
use ticklake_engine::EraseRequest;

use crate::failure::{Failure, Result};
use crate::options::Options;

const EXAMPLES: &str = "\
Examples:
  ticklake erase --org 01 --table hospedes --key hospede_id=4711         # show what would go
  ticklake erase --org 01 --table hospedes --key hospede_id=4711 --yes --reason 'ticket 88'
  ticklake erase --org 01 --table hospedes --key hospede_id=4711 --anonymise --yes
  ticklake erase --org 01 --list
  ticklake erase --org 01 --yes                                          # offboard the customer";

/// Remove every trace of a key's rows, or a whole org
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Erase {
    /// The source table; without it, the org given by --org is offboarded
    #[arg(long, requires = "key")]
    table: Option<TableName>,
    /// A column of the source and its value; repeat it for a key of several columns
    #[arg(long, value_name = "COLUMN=VALUE", requires = "table")]
    key: Vec<String>,
    /// Keep the rows, and empty their `personal` columns
    #[arg(long, requires = "key", visible_alias = "anonymize")]
    anonymise: bool,
    /// End the key's erasure for later ticks; nothing comes back
    #[arg(long, requires = "key", conflicts_with_all = ["anonymise", "discard_unreadable"])]
    lift: bool,
    /// Do it; otherwise it is only shown
    #[arg(long)]
    yes: bool,
    /// Also empty the files in kept ZIPs that cannot be searched, and delete unreadable ZIPs
    #[arg(long, requires_all = ["key", "yes"])]
    discard_unreadable: bool,
    /// For the audit trail, which is kept for ever: do not name the person
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Show the audit trail
    #[arg(long, conflicts_with_all = ["table", "key", "yes", "reason", "readmit"])]
    list: bool,
    /// Let an offboarded org send ticks again
    #[arg(long, conflicts_with_all = ["table", "key", "reason"])]
    readmit: bool,
}

impl Erase {
    pub async fn run(self, options: &Options) -> Result<()> {
        let by = if self.yes { caller(options).await? } else { String::new() };
        let audit = Audit { at: SystemClock.now(), by, reason: self.reason };
        match self.table {
            _ if self.list => key::list(options).await,
            Some(table) => {
                let key = self.key.iter().map(|pair| split(pair)).collect::<Result<_>>()?;
                let Self { anonymise, discard_unreadable, .. } = self;
                let request = EraseRequest { table, key, audit, anonymise, discard_unreadable };
                if self.lift {
                    return key::lift(options, &request, self.yes).await;
                }
                key::erase(options, &request, self.yes).await
            }
            None if !options.is_typed("org") => Err(Failure::Usage(
                "give --table and --key to erase a key, or --org alone to offboard a customer"
                    .into(),
            )),
            None if options.is_typed("pipeline") && has_other_pipeline(options).await? => Err(Failure::Usage(
                "an org is offboarded from every pipeline, and this one has others: leave out --pipeline if that is what you want".into(),
            )),
            None if self.readmit => org::readmit(options).await,
            None => org::offboard(options, &audit, self.yes).await,
        }
    }
}

/// On AWS the identity that the lake is reached as, and otherwise the login.
pub async fn caller(options: &Options) -> Result<String> {
    let bucket = S3Location::parse(&Env::of_process(), options.location())?;
    if let Some(bucket) = bucket
        && let Some(identity) = ticklake_aws::caller_identity(&bucket).await
    {
        return Ok(identity);
    }
    let named = ["USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    Ok(named.or_else(|| whoami::username().ok()).unwrap_or("unknown".into()))
}

async fn has_other_pipeline(options: &Options) -> Result<bool> {
    let pipelines = options.read_lake()?.folders(&options.org.as_str().into()).await?;
    Ok(pipelines.iter().any(|name| name != options.pipeline.as_str()))
}

/// The error does not repeat the text, which may be the value alone.
fn split(pair: &str) -> Result<(String, String)> {
    let parts = pair.split_once('=').filter(|(column, _)| !column.trim().is_empty());
    let (column, value) = parts.ok_or(Failure::Usage("write --key as COLUMN=VALUE".into()))?;
    // An unset variable would otherwise erase everyone who has no value there.
    if value.trim().is_empty() {
        return Err(Failure::Usage(
            "--key has an empty value, which names nobody: write COLUMN=VALUE".into(),
        ));
    }
    Ok((column.trim().to_owned(), value.to_owned()))
}

fn unconfirmed() -> Failure {
    Failure::refused("nothing was erased: add --yes to do it, which cannot be undone")
}
