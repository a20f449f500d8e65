//! Finds which of a table's rows may differ from those that were delivered.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use tokio_postgres::SimpleQueryRow;

use super::Ledger;
use super::digests::{Digests, Hashes, hashes_in};
use super::key::Key;
use super::plan::{Job, Way};
use super::watermark::Watermark;
use crate::postgres::{Database, cell};
use crate::{Error, Result};

/// Smaller buckets spare rows, and cost the server more sums.
const KEYS_A_BUCKET: u64 = 16;
const MAX_BUCKET_BITS: u32 = 20;

pub(super) struct Narrowed {
    /// For `where`.
    pub condition: String,
    /// The hashes whose rows it takes without fail, in order. A key that is missing there is gone.
    pub covered: Vec<Hashes>,
    /// Where it takes only these keys of those hashes, since two keys may share one.
    pub only: Option<BTreeSet<Key>>,
    /// The sum of all rows' digests, where the server has told it.
    pub total: Option<i64>,
}

impl Narrowed {
    fn everything(total: Option<i64>) -> Self {
        Self { condition: "true".into(), covered: vec![i64::MIN..=i64::MAX], only: None, total }
    }
}

/// `None` where nothing differs.
pub(super) async fn rows_to_read(
    database: &Database,
    ledger: &Ledger,
    job: &Job<'_>,
) -> Result<Option<Narrowed>> {
    let doing = format!("reading {}", job.source.relation.spelled);
    match &job.way {
        Way::Whole => Ok(Some(Narrowed::everything(None))),
        Way::Check => check(database, &doing, ledger, job).await,
        Way::Watermark => {
            let condition = job.watermark.as_ref().and_then(Watermark::condition);
            let condition = condition.unwrap_or_else(|| "true".into());
            Ok(Some(Narrowed { condition, covered: Vec::new(), only: None, total: None }))
        }
        Way::Captured(keys) if keys.is_empty() => Ok(None),
        Way::Captured(keys) => {
            let mut hashes =
                database.stream(&doing, &job.selection.select_key_hashes(keys)).await?;
            let parts = job.selection.key.len();
            let mut covered = Vec::new();
            let mut only = BTreeSet::new();
            while let Some(row) = hashes.try_next().await? {
                let hash = number(&row, parts)?;
                only.insert(job.selection.key_of(&row, 0..parts));
                covered.push(hash..=hash);
            }
            let condition = job.selection.has_key_in(keys);
            Ok(Some(Narrowed {
                condition,
                covered: joined(covered),
                only: Some(only),
                total: None,
            }))
        }
    }
}

/// Has the server add up its rows' digests by bucket, and holds the sums against ours.
async fn check(
    database: &Database,
    doing: &str,
    ledger: &Ledger,
    job: &Job<'_>,
) -> Result<Option<Narrowed>> {
    let keys: u64 = job.record.runs.iter().map(|run| run.keys).sum();
    let bits = (keys / KEYS_A_BUCKET).max(2).ilog2().min(MAX_BUCKET_BITS);
    let mut theirs = vec![0i64; 1 << bits];
    let mut sums = database.stream(doing, &job.selection.select_sums(bits)).await?;
    while let Some(row) = sums.try_next().await? {
        if let Some(sum) = theirs.get_mut(number(&row, 0)? as usize) {
            *sum = number(&row, 1)?;
        }
    }
    let total = Some(theirs.iter().fold(0i64, |total, sum| total.wrapping_add(*sum)));
    if total == job.record.total {
        return Ok(None);
    }
    if job.selection.key.is_empty() {
        return Ok(Some(Narrowed::everything(total)));
    }
    let ours = match open_digests(ledger, job).await?.sums(bits).await {
        Ok(sums) => sums,
        Err(error) => return Err(ledger.explain_unreadable(job.table(), error).await),
    };
    let differing: Vec<_> = (0..theirs.len()).filter(|at| ours[*at] != Some(theirs[*at])).collect();
    let covered = joined(differing.iter().map(|bucket| hashes_in(*bucket, bits)).collect());
    let condition = job.selection.is_in_buckets(bits, &differing);
    Ok(Some(Narrowed { condition, covered, only: None, total }))
}

pub(super) async fn open_digests(ledger: &Ledger, job: &Job<'_>) -> Result<Digests> {
    match ledger.runs().open(&job.record.runs).await {
        Ok(digests) => Ok(digests),
        Err(error) => Err(ledger.explain_unreadable(job.table(), error).await),
    }
}

/// In order, and with none that overlap or touch.
pub(super) fn joined(mut ranges: Vec<Hashes>) -> Vec<Hashes> {
    ranges.sort_by_key(|range| *range.start());
    ranges.dedup_by(|next, last| {
        let touches = *next.start() <= last.end().saturating_add(1);
        if touches {
            *last = *last.start()..=*last.end().max(next.end());
        }
        touches
    });
    ranges
}

/// A hash, or the low 64 bits of a sum of them.
pub(super) fn number(row: &SimpleQueryRow, at: usize) -> Result<i64> {
    let number = cell(row, at)?.and_then(|text| text.parse::<i128>().ok());
    number.map(|number| number as i64).ok_or_else(|| {
        Error::Refused(
            "the server's hash functions are not PostgreSQL's: use PostgreSQL 13 or later".into(),
        )
    })
}
