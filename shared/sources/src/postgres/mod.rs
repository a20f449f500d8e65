//! A session with PostgreSQL: its address, its catalogue, its rows as Arrow, and its logical slots.

mod address;
mod batch;
mod catalog;
mod connect;
mod kind;
mod logical;
mod passfile;
mod samples;
mod slot;
mod text;
mod tls;

use std::error::Error as _;

use futures::{Stream, TryStreamExt};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row, SimpleQueryMessage, SimpleQueryRow};

pub use self::address::Address;
pub(crate) use self::batch::{Batch, Converter, TextRows};
pub use self::catalog::{Column, ForeignKey, Relation};
pub use self::kind::Kind;
pub(crate) use self::logical::{Change, Message};
pub use self::samples::Digits;
pub use self::slot::HeldWal;
pub(crate) use self::slot::{Published, Slot, Snapshot};
pub(crate) use self::text::{date, timestamp};
use crate::{Error, Result};

/// Fixes how values are spelled. The time zone is left alone, since views depend on it.
const SPELLINGS: &str = "set local datestyle = 'ISO';
    set local intervalstyle = 'iso_8601';
    set local extra_float_digits = 3;
    set local bytea_output = 'hex'";

/// A check adds up digests in a hash table, which takes 60 MB for five million rows. Compiling its
/// many calls would take longer than it saves.
const ROOM_FOR_CHECKS: &str = "select set_config(name, '64MB', true) from pg_catalog.pg_settings
    where name = 'work_mem' and setting::int8 < 65536;
    set local jit = off";

/// A policy that hides rows is then an error, and not a table that looks smaller, unless the role or
/// the connection asks for it.
const NO_HIDDEN_ROWS: &str = "select set_config(name, 'off', true) from pg_catalog.pg_settings
    where name = 'row_security' and source = 'default'";

type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

#[derive(Debug)]
pub struct Database {
    client: Client,
}

impl Database {
    /// Starts the transaction in which every later read sees the database as of one moment.
    pub(crate) async fn begin(&self, relations: &[&Relation]) -> Result<()> {
        let all = relations.iter().copied().filter(|relation| relation.is_lockable);
        if self.begin_locking(all.clone()).await.is_err() {
            // To lock a view, its owner needs whole tables, where reading it needs only columns.
            self.execute("starting the snapshot", "rollback").await?;
            return self.begin_locking(all.filter(|relation| !relation.is_view)).await;
        }
        Ok(())
    }

    /// TRUNCATE, and an ALTER that rewrites, make a table look empty to an older snapshot. A lock
    /// takes no snapshot, so it can come first; this one holds up no reader or writer.
    async fn begin_locking(&self, relations: impl Iterator<Item = &Relation>) -> Result<()> {
        let locks: String = relations
            .map(|relation| format!("lock {} in access share mode;", relation.sql()))
            .collect();
        let sql = format!(
            "begin isolation level repeatable read read only; {SPELLINGS}; {locks} {NO_HIDDEN_ROWS}; {ROOM_FOR_CHECKS}"
        );
        self.execute("starting the snapshot", &sql).await
    }

    /// The rows as text. They are streamed: the server waits while the caller is busy.
    pub(crate) async fn stream<'a>(
        &self,
        doing: &'a str,
        sql: &str,
    ) -> Result<impl Stream<Item = Result<SimpleQueryRow>> + Unpin + use<'a>> {
        let messages = self.client.simple_query_raw(sql).await;
        let rows = messages.map_err(|error| failure(doing, &error))?.try_filter_map(|message| {
            let row = if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
            std::future::ready(Ok(row))
        });
        Ok(Box::pin(rows.map_err(move |error| failure(doing, &error))))
    }

    async fn execute(&self, doing: &str, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).await.map_err(|error| failure(doing, &error))
    }

    /// Prepares no named statement, which a connection pooler could lose.
    async fn read<T>(
        &self,
        sql: &str,
        parameters: &Parameters<'_>,
        of: impl Fn(&Row) -> Result<T, tokio_postgres::Error>,
    ) -> Result<Vec<T>> {
        let rows = self.client.query_typed(sql, parameters).await;
        let read = rows.and_then(|rows| rows.iter().map(of).collect());
        read.map_err(|error| failure("reading the catalogue", &error))
    }

    /// The same for a query of one row.
    async fn read_one<T: Default>(
        &self,
        sql: &str,
        parameters: &Parameters<'_>,
        of: impl Fn(&Row) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        Ok(self.read(sql, parameters, of).await?.pop().unwrap_or_default())
    }
}

pub(crate) fn cell(row: &SimpleQueryRow, at: usize) -> Result<Option<&str>> {
    row.try_get(at).map_err(|error| failure("decoding a row", &error))
}

fn failure(doing: &str, error: &tokio_postgres::Error) -> Error {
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
    ["08", "25P03", "40", "53", "55006", "55P03", "57", "58"]
        .iter()
        .any(|class| code.starts_with(class))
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
