//! A read-only session with PostgreSQL: its address, its catalogue, and its rows as Arrow.

mod address;
mod batch;
mod catalog;
mod kind;
mod text;
mod tls;

use std::error::Error as _;
use std::time::Duration;

use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

pub use self::address::Address;
pub(crate) use self::batch::{Batch, Rows};
pub use self::catalog::{Column, Relation};
pub use self::kind::Kind;
pub(crate) use self::text::{date, timestamp};
use crate::{Error, Result};

const CONNECT_WITHIN: Duration = Duration::from_secs(30);

/// The settings fix how values are spelled. The time zone is left alone, since views depend on it.
const BEGIN: &str = "begin isolation level repeatable read read only;
    set local datestyle = 'ISO';
    set local intervalstyle = 'iso_8601';
    set local extra_float_digits = 3;
    set local bytea_output = 'hex'";

/// A policy that hides rows is then an error, and not a table that looks smaller, unless the role or
/// the connection asks for it.
const NO_HIDDEN_ROWS: &str = "select set_config(name, 'off', true) from pg_catalog.pg_settings
    where name = 'row_security' and source = 'default'";

#[derive(Debug)]
pub struct Database {
    pub(crate) client: Client,
}

impl Database {
    pub async fn connect(address: &Address) -> Result<Self> {
        let tls = MakeRustlsConnect::new(address.tls.client_config()?);
        let mut failures = Vec::new();
        for mode in address.tls.attempts() {
            let mut config = address.config.clone();
            config.ssl_mode(*mode);
            match attempt(&config, tls.clone(), &address.shown).await? {
                Ok(client) => return Ok(Self { client }),
                Err(error) => failures.push(connection_failure(address, *mode, &error)),
            }
            if matches!(failures.last(), Some(Error::Unavailable(_))) {
                break;
            }
        }
        let mut reasons: Vec<_> = failures.iter().map(ToString::to_string).collect();
        reasons.dedup();
        Err(match failures.last() {
            Some(Error::Unavailable(_)) => Error::Unavailable(reasons.join("\n")),
            _ => Error::Refused(reasons.join("\n")),
        })
    }

    /// Starts the transaction in which every later read sees the database as of one moment.
    pub(crate) async fn begin(&self, relations: &[&Relation]) -> Result<()> {
        // TRUNCATE, and an ALTER that rewrites, make a table look empty to an older snapshot. A
        // lock takes no snapshot, so it can come first; this one holds up no reader or writer.
        let lockable = relations.iter().filter(|relation| relation.is_lockable);
        let locks =
            lockable.map(|relation| format!("; lock {} in access share mode", relation.sql()));
        let sql = format!("{BEGIN}{}; {NO_HIDDEN_ROWS}", locks.collect::<String>());
        self.client
            .batch_execute(&sql)
            .await
            .map_err(|error| failure("starting the snapshot", &error))
    }
}

async fn attempt(
    config: &Config,
    tls: MakeRustlsConnect,
    shown: &str,
) -> Result<Result<Client, tokio_postgres::Error>> {
    let each = config.get_connect_timeout().copied().unwrap_or(CONNECT_WITHIN);
    let limit = each.saturating_mul(config.get_hosts().len().max(1) as u32);
    let connected = tokio::time::timeout(limit, config.connect(tls)).await.map_err(|_| {
        Error::Unavailable(format!(
            "{shown} did not answer within {limit:?}: check the host and port"
        ))
    })?;
    Ok(connected.map(|(client, connection)| {
        // When it fails, so does the query that is under way.
        tokio::spawn(connection);
        client
    }))
}

fn connection_failure(address: &Address, mode: SslMode, error: &tokio_postgres::Error) -> Error {
    let io = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
    let is_tls = io.and_then(|io| io.get_ref()).is_some_and(|cause| cause.is::<rustls::Error>());
    let (may_pass, remedy) = match error.code() {
        Some(code) if is_passing(code.code()) => (true, "try again"),
        Some(_) => (false, "check the user, the database, PGPASSWORD and sslmode"),
        None if is_tls => (false, "check sslmode, sslrootcert and the host's name"),
        None if io.is_some() || error.is_closed() => (true, "check the host and port"),
        None if mode == SslMode::Require => (false, "check sslmode and PGPASSWORD"),
        None => (false, "check the URL and PGPASSWORD"),
    };
    let text = format!("cannot connect to {} ({}): {remedy}", address.shown, reason(error));
    if may_pass { Error::Unavailable(text) } else { Error::Refused(text) }
}

pub(crate) fn failure(doing: &str, error: &tokio_postgres::Error) -> Error {
    let reason = reason(error);
    match error.code().map(|code| code.code()) {
        Some("42501") => Error::Refused(format!(
            "{doing} failed ({reason}): grant the role USAGE on the schema and SELECT on the table; under row-level security, give it BYPASSRLS, or set PGOPTIONS='-c row_security=on' to read only the rows that it may see"
        )),
        Some("57014") => Error::Unavailable(format!(
            "{doing} failed ({reason}): nothing is lost; if it ran out of time, set PGOPTIONS='-c statement_timeout=0'"
        )),
        Some(code) if !is_passing(code) => Error::Refused(format!(
            "{doing} failed ({reason}): run the same SELECT in psql to see why"
        )),
        _ => {
            Error::Unavailable(format!("{doing} failed ({reason}): nothing is lost; run it again"))
        }
    }
}

/// The classes of SQLSTATE for a lost connection, a conflict, a shortage, a lock and a shutdown.
fn is_passing(code: &str) -> bool {
    ["08", "25P03", "40", "53", "55P03", "57", "58"].iter().any(|class| code.starts_with(class))
}

fn reason(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        // Bad data, and errors that a view's functions raise, are told with the row's values.
        (Some(db), _)
            if ["22", "23", "P0"].iter().any(|class| db.code().code().starts_with(class)) =>
        {
            format!("SQLSTATE {}", db.code().code())
        }
        (Some(db), _) => db.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
