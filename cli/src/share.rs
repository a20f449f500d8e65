//! `ticklake share`: lets a customer read their own gold.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};
use ticklake_core::Lake;
use ticklake_core::ports::{Clock, SystemClock};
use ticklake_core::store::offboarding::Audit;
use ticklake_intake::http;
use ticklake_sharing::{PREFIX, Share};
use uuid::Uuid;

use crate::failure::{Failure, Result};
use crate::options::Options;
use crate::output_file::{OutputFile, unwritable};
use crate::{erase, operator, output};

const EXAMPLES: &str = "\
Examples:
  ticklake share --org acme --url https://data.example.com -o acme.share
  ticklake share --org acme --list
  ticklake share --org acme --revoke 1f0c6f0e-5b0a-4c57-9d1e-6a1b2c3d4e5f";

/// Write a Delta Sharing profile with which an org reads its own gold
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ShareGold {
    /// Where the customer reaches `ticklake serve`, or the sharing function
    #[arg(long, required_unless_present_any = ["list", "revoke"])]
    url: Option<String>,
    /// The profile to write. It has the token, which nothing else keeps
    #[arg(short, long, value_name = "FILE", required_unless_present_any = ["list", "revoke"])]
    output: Option<PathBuf>,
    /// How long the token holds
    #[arg(long, default_value_t = 90, value_parser = clap::value_parser!(u16).range(1..))]
    days: u16,
    /// When it ends, in place of --days, such as 2027-06-30T00:00:00Z
    #[arg(long, value_name = "TIME", conflicts_with = "days")]
    expires_at: Option<DateTime<Utc>>,
    /// Also share the columns that are made from `personal` ones
    #[arg(long)]
    personal: bool,
    /// Whom or what it is for, to be shown by --list
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// List the org's shares
    #[arg(long, conflicts_with_all = ["url", "output", "revoke"])]
    list: bool,
    /// End a share, with its token and its links
    #[arg(long, value_name = "ID", conflicts_with_all = ["url", "output"])]
    revoke: Option<Uuid>,
}

impl ShareGold {
    pub async fn run(self, options: &Options) -> Result<()> {
        let lake = options.read_lake()?;
        operator::require(&lake, &options.scope()).await?;
        match (self.url.as_deref().zip(self.output.as_deref()), self.revoke) {
            (Some((url, path)), _) => self.create(&lake, options, url, path).await,
            (_, Some(id)) => revoke(&lake, options, id).await,
            _ => list(&lake, options).await,
        }
    }

    async fn create(&self, lake: &Lake, options: &Options, url: &str, path: &Path) -> Result<()> {
        let now = SystemClock.now();
        let expires_at = self.expires_at.unwrap_or(now + TimeDelta::days(self.days.into()));
        if expires_at <= now {
            return Err(Failure::Usage("--expires-at has passed: give a later time".into()));
        }
        let endpoint = endpoint(url)?;
        let audit =
            Audit { at: now, by: erase::caller(options).await?, reason: self.reason.clone() };
        let (share, token) =
            Share::new(options.scope(), endpoint, expires_at, self.personal, audit);
        let profile = json!({
            "shareCredentialsVersion": 1,
            "endpoint": share.endpoint,
            "bearerToken": token,
            "expirationTime": expires_at.to_rfc3339_opts(SecondsFormat::Millis, true),
        });
        // First, so that no share stands whose token nobody has.
        let (file, mut handle) = OutputFile::create(path)?;
        let mut write = || {
            if handle.metadata()?.is_file() {
                handle.set_permissions(PermissionsExt::from_mode(0o600))?;
            }
            writeln!(handle, "{profile:#}")
        };
        write().map_err(|error| unwritable(path, &error))?;
        share.store(lake).await?;
        file.finish()?;
        if options.json {
            return output::json(&described(&share));
        }
        let columns = if share.personal { "with" } else { "without" };
        output::note(format_args!(
            "wrote {}: share {} reads {}.gold until {}, {columns} personal columns",
            path.display(),
            share.id,
            share.scope.org,
            expires_at.format("%Y-%m-%d %H:%M UTC"),
        ));
        Ok(())
    }
}

fn endpoint(url: &str) -> Result<String> {
    let url = http::parse_url(url).map_err(|remedy| Failure::Usage(format!("--url: {remedy}")))?;
    if url.query().is_some() || url.fragment().is_some() || url.password().is_some() {
        return Err(Failure::Usage("--url: give only the server's address, and any path".into()));
    }
    if url.scheme() == "http" && !http::is_loopback(&url) {
        output::note("note: over http://, anyone on the way can read the token and the rows");
    }
    Ok(format!("{}{PREFIX}", url.as_str().trim_end_matches('/').trim_end_matches(PREFIX)))
}

async fn revoke(lake: &Lake, options: &Options, id: Uuid) -> Result<()> {
    let shares = Share::all(lake, &options.scope()).await?;
    let Some(share) = shares.iter().find(|share| share.id == id) else {
        let scope = options.scope();
        return Err(Failure::Refused(format!("{scope} has no share {id}: --list shows them")));
    };
    share.revoke(lake).await?;
    match options.json {
        true => output::json(&json!({"revoked": id})),
        false => output::line(format_args!("revoked {id}")),
    }
}

async fn list(lake: &Lake, options: &Options) -> Result<()> {
    let shares = Share::all(lake, &options.scope()).await?;
    if options.json {
        return output::json(&Vec::from_iter(shares.iter().map(described)));
    }
    if shares.is_empty() {
        return output::line(format_args!("{} has no shares", options.scope()));
    }
    let row = |share: &Share| {
        let state = if share.expires_at <= SystemClock.now() { " (expired)" } else { "" };
        vec![
            share.id.to_string(),
            format!("{}{state}", share.expires_at.format("%Y-%m-%d %H:%M")),
            if share.personal { "yes" } else { "no" }.into(),
            share.created.by.clone(),
            share.created.reason.clone().unwrap_or_default(),
        ]
    };
    output::table(
        &["id", "expires", "personal", "made by", "reason"],
        |_| false,
        shares.iter().map(row),
    )
}

fn described(Share { id, scope, endpoint, expires_at, personal, created, .. }: &Share) -> Value {
    json!({
        "id": id, "org_id": scope.org, "pipeline": scope.pipeline, "endpoint": endpoint,
        "expires_at": expires_at, "personal": personal, "created": created,
    })
}
