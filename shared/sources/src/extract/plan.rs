//! Decides how each table is read, and refuses what would cost rows.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};
use ticklake_core::model::arrivals::TableOrigin;
use ticklake_core::{Mode, TableName};
use ticklake_definition::names::folded;
use ticklake_definition::{ChangeMethod, Contract};
use tokio_postgres::types::Type;

use super::choose::Source;
use super::compare::Ranking;
use super::delivered::Delivered;
use super::digests::Doubt;
use super::hashing::Hashing;
use super::key::Key;
use super::selection::{Selection, declared, is_derived};
use super::watermark::Watermark;
use super::{Ledger, Origins, Request};
use crate::postgres::{Database, Kind};
use crate::{Error, Result};

const MICROS_A_MINUTE: i64 = 60_000_000;

/// Which of a table's rows are read.
pub(super) enum Way {
    Whole,
    /// Those in the buckets whose sums of digests differ from ours.
    Check,
    Watermark,
    /// Those with these keys, which the slot names.
    Captured(BTreeSet<Key>),
}

pub(super) struct Job<'a> {
    pub source: Source<'a>,
    pub selection: Selection,
    pub way: Way,
    pub mode: Mode,
    /// Whether the user asked for the table to be replaced.
    pub was_asked: bool,
    /// Whether a watermark or a slot can be trusted to show all changes since the last extract.
    pub may_skip_check: bool,
    /// Whether a tick carries the table even if no row of it is sent.
    pub is_announced: bool,
    pub ranking: Ranking,
    pub watermark: Option<Watermark>,
    /// What the ledger is to say, once what is read has been added.
    pub record: Delivered,
    /// The server's time.
    pub now: i64,
}

impl Job<'_> {
    pub fn table(&self) -> &TableName {
        &self.source.contract.table
    }
}

/// One wrong URL in a schedule would otherwise give a customer another's rows.
pub(super) fn refuse_another_database(
    sources: &[Source],
    identity: &str,
    ledger: &Ledger,
    request: &Request,
) -> Result<()> {
    for Source { contract, .. } in sources.iter().filter(|_| !request.yes) {
        if let Some(before) =
            ledger.delivered(contract).filter(|before| before.database != identity)
        {
            return Err(Error::Refused(format!(
                "{} has its rows from the database {}, and this is another database, {identity}: check --source and --org, or add --yes if it has moved",
                contract.table, before.database
            )));
        }
    }
    Ok(())
}

/// Works within the snapshot.
pub(super) struct Planner<'a> {
    pub database: &'a Database,
    pub identity: &'a str,
    /// The server's time.
    pub now: i64,
    pub ledger: &'a Ledger,
    pub request: &'a Request,
    pub hashing: Option<Hashing>,
}

impl Planner<'_> {
    pub async fn plan<'a>(&self, source: Source<'a>, notes: &mut Vec<String>) -> Result<Job<'a>> {
        let Source { contract, relation } = &source;
        if self.database.find(&relation.sql()).await?.as_ref() != Some(relation) {
            let table = &relation.spelled;
            return Err(Error::Unavailable(format!(
                "{table} was replaced as the extract began: run it again"
            )));
        }
        let before = self.ledger.delivered(contract);
        let same_database = before.filter(|before| before.database == self.identity);
        let columns = self.database.columns(relation).await?;
        let mut selection = Selection::new(&source, columns, same_database, notes)?;
        if let Some(hashing) = &self.hashing {
            selection.note_hashed(contract, hashing)?;
        }
        let (ranking, mut watermark) = self.ranking(&source, &selection)?;
        let described = self.describe(&source, &selection, ranking).await?;

        let continued = before.filter(|before| {
            !self.request.full
                && before.lost_snapshot.is_none()
                && has_key(before, contract, &described)
        });
        let (mode, was_asked) =
            self.mode(contract, &selection, &described, continued.is_none(), notes)?;
        let is_same = continued.is_some_and(|before| before.basis == described.basis);
        let record = match continued {
            Some(before) => carry_on(before, described, &source, &selection)?,
            None => described,
        };
        if let Some(watermark) = watermark.as_mut().filter(|_| is_same) {
            watermark.resume(record.watermark);
        }

        let every =
            contract.incremental.check_every_minutes.map(|it| i64::from(it) * MICROS_A_MINUTE);
        let is_recent =
            |every: i64| record.checked_at.is_some_and(|at| (at..at + every).contains(&self.now));
        let may_skip_check = is_same
            && !selection.key.is_empty()
            && record.total.is_some()
            && every.is_none_or(is_recent);
        let follows_watermark = contract.incremental.method == Some(ChangeMethod::Watermark)
            && every.is_some()
            && watermark.as_ref().is_some_and(|watermark| watermark.value.is_some());
        let way = match continued {
            None => Way::Whole,
            Some(_) if may_skip_check && follows_watermark => Way::Watermark,
            Some(_) => Way::Check,
        };
        // A table that is quiet must not look stale, and a new column is to reach bronze.
        let is_announced = contract.freshness.max_age_minutes.is_some()
            || continued.is_none_or(|before| before.names != record.names);
        let now = self.now;
        Ok(Job {
            source,
            selection,
            way,
            mode,
            was_asked,
            may_skip_check,
            is_announced,
            ranking,
            watermark,
            record,
            now,
        })
    }

    fn ranking(
        &self,
        source: &Source,
        selection: &Selection,
    ) -> Result<(Ranking, Option<Watermark>)> {
        let Source { contract, relation } = source;
        let Some(name) = &contract.watermark else { return Ok((Ranking::Delivery, None)) };
        let position = selection.find(contract, name);
        let is_computed = is_derived(contract, name);
        if position.is_none() && !is_computed && contract.incremental.method.is_some() {
            return Err(Error::Refused(format!(
                "{}: {} has no column {name} that the role can read: correct incremental.watermark_column",
                contract.file, relation.spelled
            )));
        }
        let watermark = position
            .filter(|_| !selection.key.is_empty())
            .and_then(|at| Watermark::new(contract, &selection.columns[at], at, self.now));
        let is_comparable = watermark.is_some() && !is_computed;
        Ok((if is_comparable { Ranking::Watermark } else { Ranking::Unknown }, watermark))
    }

    /// The record of a table of which nothing has been delivered.
    async fn describe(
        &self,
        source: &Source<'_>,
        selection: &Selection,
        ranking: Ranking,
    ) -> Result<Delivered> {
        let Source { contract, relation } = source;
        let zone = contract.timezone.name();
        let key: Vec<_> = selection.key_columns().map(|part| part.column.number).collect();
        let unique_keys = self.database.unique_keys(relation).await?;
        let ranked_by = match &contract.watermark {
            Some(name) if ranking == Ranking::Watermark => {
                let column = selection.find(contract, name).map(|at| &selection.columns[at].column);
                let zone =
                    column.filter(|column| column.kind == Kind::Timestamp).map_or("", |_| zone);
                format!("{} {zone}", folded(name))
            }
            other => other.clone().unwrap_or_default(),
        };
        let columns = selection.columns.iter().map(|it| {
            (
                it.column.number,
                &it.column.name,
                &it.column.declared,
                &it.name,
                format!("{:?}{}", it.kind, it.hashed_mark()),
            )
        });
        let incarnation = self.database.incarnation(relation).await?;
        let basis = serde_json::json!([
            self.identity,
            incarnation,
            Vec::from_iter(columns),
            unique_keys,
            ranked_by,
            zone
        ]);
        let names = selection
            .columns
            .iter()
            .chain(&selection.withheld)
            .map(|it| (it.column.number.to_string(), it.name.clone()));
        Ok(Delivered {
            database: self.identity.to_owned(),
            relation: relation.oid,
            names: names.collect(),
            key: if key.is_empty() { Vec::new() } else { contract.primary_key.clone() },
            key_types: selection
                .key_columns()
                .map(|part| key_type(&part.kind, zone) + part.hashed_mark())
                .collect(),
            key_was_unique: unique_keys
                .iter()
                .any(|unique| unique.iter().all(|part| key.contains(part))),
            ranked_by,
            keeps_deleted: contract.incremental.keep_deleted,
            basis: hex::encode(&Sha256::digest(basis.to_string())[..16]),
            origin: self.origin(contract).unwrap_or_default(),
            ..Delivered::default()
        })
    }

    /// `None` where the lake has no rows of the table, or does not say.
    fn origin(&self, contract: &Contract) -> Option<TableOrigin> {
        match self.ledger.origins() {
            Origins::Known(origins) => origins.get(&contract.table).copied(),
            Origins::Unanswered | Origins::Unsupported => None,
        }
    }

    /// Whether a snapshot would take away rows that the source no longer has, and that are meant to
    /// stay. `None` where that is not known.
    fn has_history(&self, contract: &Contract) -> Option<bool> {
        let keeps_deleted = contract.incremental.keep_deleted;
        let was_always_replaced = self.ledger.was_always_replaced(contract) == Some(true);
        let origin = match self.ledger.origins() {
            Origins::Known(origins) => origins.get(&contract.table).copied(),
            _ if was_always_replaced => return Some(keeps_deleted),
            _ => Some(self.ledger.delivered(contract)?.origin),
        };
        let has_others = |origin: TableOrigin| {
            origin.other_sender_in > 0 || (origin.is_unknown && !was_always_replaced)
        };
        Some(origin.is_some_and(|origin| keeps_deleted || has_others(origin)))
    }

    /// With whether the user asked for it. `is_first` where no earlier digests can be used.
    fn mode(
        &self,
        contract: &Contract,
        selection: &Selection,
        described: &Delivered,
        is_first: bool,
        notes: &mut Vec<String>,
    ) -> Result<(Mode, bool)> {
        let before = self.ledger.delivered(contract);
        let lost_snapshot = before.and_then(|before| before.lost_snapshot.as_ref());
        let was_asked = self.request.full
            || (is_first && self.request.yes)
            || lost_snapshot.is_some_and(|snapshot| snapshot.was_asked);
        let is_keyless = selection.key.is_empty();
        if !is_first && !is_keyless {
            return Ok((Mode::Delta, false));
        }
        let has_history = self.has_history(contract);
        let cannot_ask = matches!(self.ledger.origins(), Origins::Unsupported);
        if was_asked || has_history == Some(false) || (is_keyless && cannot_ask) {
            return Ok((Mode::Full, was_asked));
        }
        let table = &contract.table;
        let replace = format!("`ticklake extract --full --tables {table}`");
        let has_padded_key =
            selection.key_columns().any(|part| part.column.base == Some(Type::BPCHAR));
        let cause = if is_keyless {
            "it has no primary_key among the source's columns"
        } else if before
            .is_some_and(|before| !before.key.is_empty() && !has_key(before, contract, described))
        {
            "its primary_key is not that of the earlier extracts"
        } else if has_padded_key && self.ledger.was_always_replaced(contract).is_some() {
            "its key is a char(n), which earlier extracts sent with its padding"
        } else {
            notes.push(format!(
                "{table}: any rows that the lake has and the source does not will stay; {replace} takes them away"
            ));
            return Ok((Mode::Delta, false));
        };
        Err(match has_history {
            None => Error::Unavailable(format!(
                "{table} would be replaced, since {cause}, and the server did not say what rows it has: run it again, or run {replace}"
            )),
            Some(_) => Error::Refused(format!(
                "{table} would be replaced, since {cause}, and it may have rows that the source does not: to give those up, run {replace}"
            )),
        })
    }
}

/// A deletion is sent as the old key's text, which must still mean that key. A wider number does.
fn key_type(kind: &Kind, zone: &str) -> String {
    match kind {
        Kind::Short | Kind::Integer | Kind::Long => "integer".into(),
        Kind::Decimal { scale, .. } => format!("decimal {scale}"),
        Kind::Timestamp => format!("timestamp {zone}"),
        other => format!("{other:?}").to_lowercase(),
    }
}

/// Whether earlier extracts had the key that the contract has now, under any of its names.
fn has_key(before: &Delivered, contract: &Contract, now: &Delivered) -> bool {
    let current =
        |name: &String| folded(declared(contract, name).map_or(name, |column| &column.name));
    let was_renamed = |old: &String, new: &String| {
        let number = |names: &Delivered, name: &String| {
            names
                .names
                .iter()
                .find(|(_, own)| folded(own) == folded(name))
                .map(|(it, _)| it.clone())
        };
        before.relation == now.relation
            && number(before, old).is_some_and(|it| Some(it) == number(now, new))
    };
    before.key_types == now.key_types
        && before.key.len() == now.key.len()
        && before
            .key
            .iter()
            .zip(&now.key)
            .all(|(old, new)| current(old) == current(new) || was_renamed(old, new))
}

/// `now` with what has been delivered.
fn carry_on(
    before: &Delivered,
    now: Delivered,
    source: &Source,
    selection: &Selection,
) -> Result<Delivered> {
    let mut source_key: Vec<_> = selection.columns.iter().map(|it| &it.column).collect();
    source_key.retain(|column| column.key_part.is_some());
    if before.key_was_unique && !now.key_was_unique && !source_key.is_empty() {
        source_key.sort_by_key(|column| column.key_part);
        let names: Vec<_> = source_key.iter().map(|column| column.name.as_str()).collect();
        return Err(Error::Refused(format!(
            "{}: the primary key of {} is now ({names}), so rows that differ would be merged under ({}): write `primary_key: [{names}]`, and deploy",
            source.contract.file,
            source.relation.spelled,
            now.key.join(", "),
            names = names.join(", "),
        )));
    }
    let mut record = Delivered {
        key_was_unique: before.key_was_unique || now.key_was_unique,
        watermark: before.watermark,
        checked_at: before.checked_at,
        captured: before.captured.clone(),
        total: before.total,
        runs: before.runs.clone(),
        pending: before.pending.clone(),
        witness: before.witness.clone(),
        origin: before.origin,
        ..now
    };
    if !record.key.is_empty()
        && !record.ranked_by.is_empty()
        && record.ranked_by != before.ranked_by
    {
        record.doubt_all(Doubt::Reranked);
    } else if before.keeps_deleted && !record.keeps_deleted {
        record.doubt_all(Doubt::Lost);
    }
    Ok(record)
}
