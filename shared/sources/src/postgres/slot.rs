//! A logical replication slot, and the publication of the same name. This is all that ticklake ever
//! writes to a source.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use postgres_protocol::escape::escape_identifier;
use serde::Serialize;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::{Database, Message, Parameters, Relation, SPELLINGS, failure, is_passing, reason};
use crate::{Error, Result};

/// Making a slot waits for every open transaction, and a change of the publication for a lock.
const SETTINGS: &str = "set lock_timeout = '5s'; set synchronous_commit = local";

/// Whether a table `c` can be published. PostgreSQL refuses the customer's own updates of one whose
/// rows it cannot name. A partition that is made later has only its table's primary key.
const CAN_PUBLISH: &str = "
    (c.relkind = 'p' or (c.relkind = 'r' and not c.relhassubclass))
    and not exists (
        select from pg_catalog.pg_class part
        where part.oid in (select c.oid union select relid::oid from pg_partition_tree(c.oid))
        and (part.relpersistence <> 'p' or not (
            (part.relreplident = 'f' and c.relkind = 'r') or exists (
                select from pg_catalog.pg_index i
                where i.indrelid = part.oid and i.indimmediate and i.indisvalid
                and case part.relreplident
                    when 'i' then i.indisreplident and c.relkind = 'r'
                    else part.relreplident <> 'n' and i.indisprimary end))))";

const BAD_TEXT: [SqlState; 2] =
    [SqlState::CHARACTER_NOT_IN_REPERTOIRE, SqlState::UNTRANSLATABLE_CHARACTER];

const MEMBERS: &str = "
    from pg_catalog.pg_publication p
    join pg_catalog.pg_publication_rel r on r.prpubid = p.oid
    join pg_catalog.pg_class c on c.oid = r.prrelid
    where p.pubname = $1";

/// The columns by which the WAL names a table's rows, where a publication can be held to those. A
/// longer list would stop the owner from dropping or retyping any column in it.
const KEY_COLUMNS: &str = "
    select a.attname::text from pg_catalog.pg_class c
    join pg_catalog.pg_index i on i.indrelid = c.oid
        and case c.relreplident when 'd' then i.indisprimary when 'i' then i.indisreplident end
    join pg_catalog.pg_attribute a on a.attrelid = c.oid and a.attnum = any(i.indkey)
    where c.oid = $1 and c.relkind = 'r' and current_setting('server_version_num')::int >= 150000
    order by a.attnum";

/// The column list of a member `r`. Such lists came with PostgreSQL 15, so theirs is not named.
const LISTED_COLUMNS: &str = "
    array(select a.attname::text from pg_catalog.pg_attribute a
        where a.attrelid = r.prrelid and to_jsonb(r) -> 'prattrs' @> to_jsonb(a.attnum)
        order by a.attnum)";

pub(crate) struct Slot<'a> {
    pub database: &'a Database,
    /// Of lower-case letters, digits and `_`.
    pub name: &'a str,
}

/// A table that the publication is to have.
pub(crate) struct Published<'a> {
    pub relation: &'a Relation,
    /// Whether its other columns should stay on the server.
    pub only_key: bool,
}

/// What a slot keeps the server from deleting.
#[derive(Debug, Serialize)]
pub struct HeldWal {
    pub name: String,
    pub wal_bytes: u64,
}

/// Which transactions an extract sees. Their ids are the low 32 bits, which wrap around.
#[derive(Default)]
pub(crate) struct Snapshot {
    /// It sees none from this one on.
    end: u32,
    open: Vec<u32>,
}

impl Snapshot {
    pub fn sees(&self, transaction: u32) -> bool {
        precedes(transaction, self.end) && !self.open.contains(&transaction)
    }

    pub fn sees_all_before(&self, transaction: u32) -> bool {
        !self.open.iter().any(|open| precedes(*open, transaction))
    }
}

fn precedes(earlier: u32, later: u32) -> bool {
    (earlier.wrapping_sub(later) as i32) < 0
}

/// A table's place in the publication.
pub(crate) struct Membership {
    /// Changes when the table is added again, the publication is altered, or a standby takes over.
    pub basis: String,
    /// The transaction that added it.
    pub added_by: u32,
}

impl Database {
    pub(crate) async fn snapshot(&self) -> Result<Snapshot> {
        let sql = "select txid_snapshot_xmax(s), array(select txid_snapshot_xip(s))
            from txid_current_snapshot() s";
        self.read_one(sql, &[], |row| {
            let open = row.try_get::<_, Vec<i64>>(1)?.into_iter().map(|id| id as u32);
            Ok(Snapshot { end: row.try_get::<_, i64>(0)? as u32, open: open.collect() })
        })
        .await
    }

    pub(crate) async fn can_publish(&self, relation: &Relation) -> Result<bool> {
        let sql = format!("select {CAN_PUBLISH} from pg_catalog.pg_class c where c.oid = $1");
        self.read_one(&sql, &[(&relation.oid, Type::OID)], |row| row.try_get(0)).await
    }
}

impl Slot<'_> {
    fn named(&self) -> Box<Parameters<'_>> {
        Box::new([(&self.name, Type::TEXT)])
    }

    /// Readies the session, and refuses a server that can have no slot.
    pub async fn prepare(&self) -> Result<()> {
        let sql = "select current_setting('wal_level') = 'logical' and not pg_is_in_recovery()";
        if !self.database.read_one(sql, &[], |row| row.try_get::<_, bool>(0)).await? {
            return Err(Error::Refused(
                "`method: cdc` needs a primary with wal_level = logical: set that and restart the server, or remove the method".into(),
            ));
        }
        self.database.execute("setting up the session", SETTINGS).await
    }

    /// Makes the publication have `wanted`, and of its other tables only the sound ones in `kept`.
    /// Returns the oids of those that it added.
    pub async fn publish(&self, wanted: &[Published<'_>], kept: &[u32]) -> Result<Vec<u32>> {
        let name = escape_identifier(self.name);
        let exists = "select from pg_catalog.pg_publication where pubname = $1";
        if self.database.read(exists, &self.named(), |_| Ok(())).await?.is_empty() {
            // A slot cannot be read from before its publication was made.
            self.drop_slot().await?;
            self.change(&format!("create publication {name}")).await?;
        }
        let mut lists = BTreeMap::new();
        for Published { relation, .. } in wanted.iter().filter(|table| table.only_key) {
            let oid: &Parameters = &[(&relation.oid, Type::OID)];
            let columns = self.database.read(KEY_COLUMNS, oid, |row| row.try_get::<_, String>(0));
            lists.insert(relation.oid, columns.await?);
        }
        let list_of = |oid: u32| lists.get(&oid).cloned().unwrap_or_default();

        let sql = format!(
            "select c.oid, c.oid::regclass::text, {CAN_PUBLISH}, {LISTED_COLUMNS} {MEMBERS}"
        );
        let members: Vec<(u32, String, bool, Vec<String>)> = self
            .database
            .read(&sql, &self.named(), |row| {
                Ok((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?, row.try_get(3)?))
            })
            .await?;
        let mut staying = Vec::new();
        for (oid, table, is_sound, listed) in members {
            let is_wanted = wanted.iter().any(|table| table.relation.oid == oid);
            if is_sound && kept.contains(&oid) && (!is_wanted || listed == list_of(oid)) {
                staying.push(oid);
            } else {
                self.change(&format!("alter publication {name} drop table only {table}")).await?;
            }
        }
        let mut added = Vec::new();
        for Published { relation, .. } in wanted {
            if !staying.contains(&relation.oid) && !added.contains(&relation.oid) {
                let list =
                    Vec::from_iter(list_of(relation.oid).iter().map(|it| escape_identifier(it)));
                let mut table = relation.sql();
                if !list.is_empty() {
                    table += &format!(" ({})", list.join(", "));
                }
                self.change(&format!("alter publication {name} add table only {table}")).await?;
                added.push(relation.oid);
            }
        }
        Ok(added)
    }

    /// The oids of the publication's tables.
    pub async fn members(&self) -> Result<Vec<u32>> {
        let sql = format!("select c.oid {MEMBERS}");
        self.database.read(&sql, &self.named(), |row| row.try_get(0)).await
    }

    /// `None` unless the publication has all of the table's changes.
    pub async fn membership(&self, relation: &Relation) -> Result<Option<Membership>> {
        // Row filters came with PostgreSQL 15, so their column is not named.
        let sql = format!(
            "select concat_ws(' ', r.oid, p.xmin, left(pg_walfile_name(pg_current_wal_lsn()), 8)),
                r.xmin::text::int8
            {MEMBERS} and c.oid = $2 and p.pubinsert and p.pubupdate and p.pubdelete
                and to_jsonb(r) ->> 'prqual' is null
                and (to_jsonb(p) ->> 'pubviaroot')::bool is not true"
        );
        let parameters: &Parameters = &[(&self.name, Type::TEXT), (&relation.oid, Type::OID)];
        let found = self.database.read(&sql, parameters, |row| {
            Ok(Membership { basis: row.try_get(0)?, added_by: row.try_get::<_, i64>(1)? as u32 })
        });
        Ok(found.await?.pop())
    }

    /// Where its next changes start. `None` for a slot that is missing, or that has lost its WAL.
    pub async fn start(&self) -> Result<Option<u64>> {
        let sql =
            "select (confirmed_flush_lsn - '0/0')::int8 from pg_catalog.pg_replication_slots s
            where slot_name = $1 and confirmed_flush_lsn is not null and restart_lsn is not null
                and to_jsonb(s) ->> 'wal_status' is distinct from 'lost'
                and to_jsonb(s) ->> 'invalidation_reason' is null";
        let mut found =
            self.database.read(sql, &self.named(), |row| row.try_get::<_, i64>(0)).await?;
        Ok(found.pop().map(|position| position as u64))
    }

    /// In place of any that is lost. False where an open transaction is in the way.
    pub async fn create(&self) -> Result<bool> {
        self.drop_slot().await?;
        let sql = format!("select pg_create_logical_replication_slot('{}', 'pgoutput')", self.name);
        match self.database.client.batch_execute(&sql).await {
            Ok(()) => Ok(true),
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => Ok(false),
            Err(error) => Err(refusal(&sql, &error)),
        }
    }

    /// Shows `see` the changes of all that has committed so far, and leaves them in the slot.
    /// Returns the position up to which it read, or `None` if a value's bytes are not valid text.
    pub async fn peek(&self, mut see: impl FnMut(Message)) -> Result<Option<u64>> {
        // Only flushed WAL is decoded, and an asynchronous commit is visible before that. This empty
        // message is a commit that waits for the disk.
        self.change(
            "select pg_logical_emit_message(true, 'ticklake', '')
            where pg_current_wal_flush_lsn() < pg_current_wal_insert_lsn()",
        )
        .await?;
        let flushed = "select (pg_current_wal_flush_lsn() - '0/0')::int8";
        let end =
            self.database.read_one(flushed, &[], |row| row.try_get::<_, i64>(0)).await? as u64;
        let sql = format!(
            "select data from pg_logical_slot_peek_binary_changes('{name}', '{}', null,
                'proto_version', '1', 'publication_names', '{name}')",
            spelled(end),
            name = self.name
        );
        self.database.execute("reading the slot", &format!("begin; {SPELLINGS}")).await?;
        let read_all = async {
            let none: [(i32, Type); 0] = [];
            let mut rows = std::pin::pin!(self.database.client.query_typed_raw(&sql, none).await?);
            while let Some(row) = rows.try_next().await? {
                let Some(message) = Message::parse(row.try_get(0)?) else { return Ok(false) };
                see(message);
            }
            Ok::<_, tokio_postgres::Error>(true)
        };
        let end = match read_all.await {
            Ok(true) => Some(end),
            Ok(false) => {
                return Err(Error::Refused(format!(
                    "the slot {} has a change that cannot be read: run `ticklake extract --drop-slot`, and extract again",
                    self.name
                )));
            }
            Err(error) if error.code().is_some_and(|code| BAD_TEXT.contains(code)) => None,
            Err(error) => return Err(refusal(&sql, &error)),
        };
        self.database.execute("reading the slot", "rollback").await?;
        Ok(end)
    }

    /// Lets the server forget the transactions that committed before `position`, or all so far.
    pub async fn advance(&self, position: Option<u64>) -> Result<()> {
        let to =
            position.map_or("pg_current_wal_flush_lsn()".into(), |it| format!("'{}'", spelled(it)));
        self.change(&format!(
            "select pg_replication_slot_advance(slot_name, {to}) from pg_catalog.pg_replication_slots
            where slot_name = '{}' and confirmed_flush_lsn < {to}",
            self.name
        ))
        .await
    }

    /// `None` where there is no such slot.
    pub async fn held_wal(&self) -> Result<Option<HeldWal>> {
        let sql = "select coalesce(pg_current_wal_lsn() - restart_lsn, 0)::int8
            from pg_catalog.pg_replication_slots where slot_name = $1 and not pg_is_in_recovery()";
        let mut found =
            self.database.read(sql, &self.named(), |row| row.try_get::<_, i64>(0)).await?;
        Ok(found
            .pop()
            .map(|bytes| HeldWal { name: self.name.into(), wal_bytes: bytes.max(0) as u64 }))
    }

    /// Removes the slot and the publication.
    pub async fn remove(&self) -> Result<()> {
        self.drop_slot().await?;
        self.change(&format!("drop publication if exists {}", escape_identifier(self.name))).await
    }

    async fn drop_slot(&self) -> Result<()> {
        self.change(&format!(
            "select pg_drop_replication_slot(slot_name) from pg_catalog.pg_replication_slots
            where slot_name = '{}'",
            self.name
        ))
        .await
    }

    async fn change(&self, sql: &str) -> Result<()> {
        self.database.client.batch_execute(sql).await.map_err(|error| refusal(sql, &error))
    }
}

fn spelled(position: u64) -> String {
    format!("{:X}/{:X}", position >> 32, position as u32)
}

fn refusal(sql: &str, error: &tokio_postgres::Error) -> Error {
    let sql = sql.split_whitespace().collect::<Vec<_>>().join(" ");
    let remedy = match error.code() {
        Some(&SqlState::CONFIGURATION_LIMIT_EXCEEDED) => "raise max_replication_slots",
        Some(code) if is_passing(code.code()) => return failure("change data capture", error),
        None => return failure("change data capture", error),
        Some(_) if sql.starts_with("create publication") => "give the role CREATE on the database",
        Some(_) if sql.contains(" publication ") => "have the table's owner run that statement",
        Some(_) => "give the role REPLICATION (on RDS, the role rds_replication)",
    };
    Error::Refused(format!("`{sql}` failed ({}): {remedy}", reason(error)))
}
