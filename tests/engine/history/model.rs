//! Random ticks, and their history worked out by computing silver afresh after every one.

use std::sync::Arc;
use ticklake_core::TickId;

use arrow::array::{ArrayRef, TimestampSecondArray};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use ticklake_core::Mode;

use super::{START, at};
use crate::support::{Tick, batch, longs, parquet, texts};

/// Every table gets the same rows. `timed` has a time for a watermark, `counted` a number, and
/// `plain` none.
pub const TABLES: [&str; 3] = ["timed", "counted", "plain"];

pub fn contract(table: &str, history: bool) -> String {
    let watermark = match table {
        "timed" => "incremental: {watermark_column: t}",
        "counted" => "incremental: {watermark_column: w}",
        _ => "",
    };
    format!(
        "table_name: {table}\nprimary_key: [id]\n{watermark}
quality: [{{name: fine, check: \"v <> 'bad'\"}}]
silver: {{deleted_when: \"v = 'gone'\", history: {history}}}"
    )
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Row {
    id: Option<i64>,
    /// In seconds from the start.
    w: Option<i64>,
    v: &'static str,
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub tick: Tick,
    second: i64,
    split: bool,
    rows: Vec<Row>,
}

/// In id order. Some share a second, and some repeat an earlier one's rows.
pub fn samples(rng: &mut StdRng, count: usize) -> Vec<Sample> {
    let keys = *[2, 6, 40].choose(rng).unwrap();
    let mut samples = Vec::<Sample>::new();
    let mut second = 10;
    for number in 0..count {
        second += *[0, 3, 3].choose(rng).unwrap();
        let length = *[0, 2, 6, 30].choose(rng).unwrap();
        let row = |_| Row {
            id: rng.random_bool(0.97).then(|| rng.random_range(0..keys)),
            w: rng
                .random_bool(0.9)
                .then(|| second + [-9, -6, -3, -3, 0, 3].choose(rng).unwrap() - 1),
            v: ["a", "a", "b", "b", "bad", "gone"].choose(rng).unwrap(),
        };
        let mut fresh: Vec<_> = (0..length).map(row).collect();
        // Deletes without a watermark have rules of their own, which `winners` tests.
        fresh.retain(|row| row.v != "gone" || row.w.is_some());
        let repeated = samples.choose(rng).filter(|_| rng.random_bool(0.35));
        let rows = repeated.map_or(fresh, |sample| sample.rows.clone());
        let mode = if rng.random_bool(0.25) { Mode::Full } else { Mode::Delta };
        let mut tick = at(mode, second, number);
        let split = mode == Mode::Full && rng.random_bool(0.5);
        let times: TimestampSecondArray = rows.iter().map(|row| Some(START + row.w?)).collect();
        let columns = batch([
            ("id", longs(rows.iter().map(|row| row.id))),
            ("w", longs(rows.iter().map(|row| row.w))),
            ("t", Arc::new(times) as ArrayRef),
            ("v", texts(rows.iter().map(|row| row.v))),
        ]);
        let file = parquet(&columns, *[4, 100].choose(rng).unwrap());
        for table in TABLES {
            tick = tick.with_file(&format!("{table}__{number}.parquet"), file.clone());
        }
        samples.push(Sample { tick, second, split, rows });
    }
    for at in 0..samples.len() {
        let (full, later) = samples[at..].split_first_mut().unwrap();
        let is_part =
            |later: &&mut Sample| later.second == full.second && later.tick.mode == Mode::Delta;
        let parts: Vec<_> = later.iter_mut().take_while(is_part).collect();
        let rest: usize = parts.iter().map(|part| part.rows.len()).sum();
        full.split &= rest > 0;
        if full.split {
            full.tick.total_rows = serde_json::json!({"timed": full.rows.len() + rest});
            parts.into_iter().for_each(|part| part.tick.continues = Some(full.tick.id.clone()));
        }
    }
    samples
}

/// A delivered row, or with `row: None` a key's absence from the full tick `tick`.
#[derive(Clone, Copy)]
struct Step {
    row: Option<Row>,
    mark: Option<i64>,
    tick: usize,
    at: usize,
}

struct Key<'a> {
    ticks: &'a [&'a Sample],
    table: &'a str,
    id: i64,
}

impl Key<'_> {
    fn delivered(&self, tick: usize) -> impl Iterator<Item = Step> {
        let rows = self.ticks[tick].rows.iter().enumerate();
        rows.filter(|(_, row)| row.id == Some(self.id)).map(move |(at, row)| Step {
            row: Some(*row),
            mark: row.w.filter(|_| self.table != "plain"),
            tick,
            at,
        })
    }

    fn newest_full(&self, through: usize) -> Option<usize> {
        (0..=through).rfind(|tick| self.ticks[*tick].tick.mode == Mode::Full)
    }

    /// By the rule for silver, once the ticks up to `through` are in.
    fn winner(&self, through: usize, counts: impl Fn(&Step) -> bool) -> Option<Step> {
        let ticks = self.newest_full(through).unwrap_or(0)..=through;
        let rows = ticks.flat_map(|tick| self.delivered(tick)).filter(counts);
        rows.max_by_key(|step| (step.mark, step.tick, step.at))
    }

    /// Whether a later part of the snapshot that `tick` belongs to brings the key.
    fn is_on_its_way(&self, tick: usize) -> bool {
        let Some(full) = self.newest_full(tick).filter(|full| self.ticks[*full].split) else {
            return false;
        };
        let is_part = |later: &usize| {
            self.newest_full(*later) == Some(full)
                && self.ticks[*later].second == self.ticks[full].second
        };
        let mut parts = (tick + 1..self.ticks.len()).take_while(is_part);
        parts.any(|part| self.delivered(part).any(|step| is_valid(&step)))
    }

    fn steps(&self) -> Vec<Step> {
        let mut steps: Vec<Step> = Vec::new();
        for tick in 0..self.ticks.len() {
            let last = steps.last().copied();
            let winner = self.winner(tick, is_valid);
            if last.and_then(|last| last.row) != winner.and_then(|winner| winner.row) {
                let absence = last.map(|last| Step { row: None, tick, ..last });
                steps.extend(winner.or(absence.filter(|_| !self.is_on_its_way(tick))));
            }
            let valid: Vec<_> = self.delivered(tick).filter(is_valid).collect();
            for loser in &valid {
                let is_hidden =
                    valid.iter().any(|other| other.mark == loser.mark && other.at > loser.at);
                if !is_hidden && steps.iter().all(|step| step.row != loser.row) {
                    let before = steps.iter().rposition(|step| step.mark <= loser.mark);
                    steps.insert(before.map_or(0, |at| at + 1), *loser);
                }
            }
        }
        steps
    }

    fn history(&self) -> Vec<String> {
        let steps = self.steps();
        let mut fixed = Vec::<Option<i64>>::new();
        let second = |step: &Step| self.ticks[step.tick].second;
        for step in &steps {
            let floor = fixed.iter().copied().max().flatten();
            fixed.push(match step.row {
                None => floor.max(Some(second(step))),
                Some(_) => step.mark.filter(|_| self.table == "timed" && step.mark > floor),
            });
        }
        let unclamped = |at: usize| {
            let next = (at..steps.len()).find(|at| fixed[*at].is_some()).unwrap_or(steps.len());
            let ceiling = fixed.get(next).copied().flatten();
            steps[at..next].iter().map(second).chain(ceiling).min()
        };
        let from = |at: usize| (0..=at).filter_map(unclamped).max().filter(|_| at < steps.len());
        let line = |(at, step): (usize, &Step)| {
            let Row { w, v, .. } = step.row.filter(|row| row.v != "gone")?;
            let [w, from, to] = [w, from(at), from(at + 1)].map(text);
            let tick = &self.ticks[step.tick].tick.id;
            let row = step.at;
            Some(format!("{}|{w}|{v}|{from}|{to}|{}|{tick}|{row}", self.id, to == "-"))
        };
        steps.iter().enumerate().filter_map(line).collect()
    }

    fn stale(&self) -> Option<String> {
        let last = self.ticks.len() - 1;
        self.winner(last, is_valid)?.row.filter(|row| row.v != "gone")?;
        let newest = self.winner(last, |_| true).filter(|newest| !is_valid(newest))?;
        Some(format!("{}|{}|{}", self.id, self.ticks[newest.tick].tick.id, newest.at))
    }
}

fn is_valid(step: &Step) -> bool {
    step.row.is_some_and(|row| row.v != "bad")
}

fn text(value: Option<i64>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// A table's history rows, and its stale keys.
pub fn expected(admitted: &[Sample], table: &str) -> (Vec<String>, Vec<String>) {
    // A split snapshot counts once all of its rows have come.
    let is_complete = |full: &TickId| {
        let is_member = |sample: &&Sample| {
            sample.tick.id == *full || sample.tick.continues.as_ref() == Some(full)
        };
        let rows: usize = admitted.iter().filter(is_member).map(|sample| sample.rows.len()).sum();
        admitted
            .iter()
            .any(|sample| sample.tick.id == *full && sample.tick.total_rows["timed"] == rows)
    };
    let counts = |sample: &&Sample| match &sample.tick.continues {
        Some(full) => is_complete(full),
        None => !sample.split || is_complete(&sample.tick.id),
    };
    let mut ticks: Vec<_> = admitted.iter().filter(counts).collect();
    ticks.sort_by_key(|sample| &sample.tick.id);
    let keys = || (0..40).map(|id| Key { ticks: &ticks, table, id });
    (keys().flat_map(|key| key.history()).collect(), keys().filter_map(|key| key.stale()).collect())
}
