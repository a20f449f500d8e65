//! One key's history as a list of events, and when each began. Nothing here reads or writes.
//!
//! The list is what comes of taking the ticks in id order. A tick only ever adds events, so the list
//! as it was before some tick is the list without the events of that tick and later ones. That is
//! how a late tick is taken in: go back, and take the ticks from there again.

use std::collections::HashSet;
use std::fmt::Debug;
use ticklake_state::FullTick;

use ticklake_core::TickId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// A row of the history table.
    Version,
    /// A row that meets `deleted_when`.
    Deletion,
    /// A full tick has no valid row for the key. It has the watermark of the event before it.
    Absence,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Event<'a> {
    pub kind: Kind,
    /// The first tick that brought it.
    pub tick: &'a str,
    /// Bytes that compare as the watermark does.
    pub watermark: &'a [u8],
    pub hash: &'a str,
    /// See [`ticklake_rules::CompiledContract::may_have_bare_deletes`].
    pub is_bare_delete: bool,
    /// The watermark in microseconds, where it is a time.
    pub time: Option<i64>,
    /// Where its columns are: a side of the merge, and a row.
    pub source: (usize, usize),
}

impl<'a> Event<'a> {
    /// Equal for two deliveries of the same row.
    pub fn content(&self) -> (Kind, &'a [u8], &'a str) {
        (self.kind, self.watermark, self.hash)
    }
}

/// The ticks to take in: all from `from` onward.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Replay {
    /// `None` for all that there are.
    pub from: Option<TickId>,
    /// In order, from the second of `from` onward.
    pub fulls: Vec<FullTick>,
}

impl Replay {
    /// Whether it bears on keys that its ticks have no row for.
    pub fn reaches_every_key(&self) -> bool {
        self.fulls.last().is_some_and(|full| Some(&full.tick) >= self.from.as_ref())
    }

    /// `rows` are the key's valid rows, by tick, watermark, file and row. A tick's last bare delete
    /// stands between the rows that were uploaded before it and those after.
    pub(super) fn apply<'a>(&'a self, events: &mut Vec<Event<'a>>, rows: &[Event<'a>]) {
        let from = self.from.as_ref().map_or("", TickId::as_str);
        events.retain(|event| event.tick < from);
        let fulls_before =
            |tick: &str| self.fulls.partition_point(|full| full.tick.as_str() < tick);
        // How many of the full ticks lie behind.
        let mut passed = fulls_before(from);
        let mut timeline = Timeline { events, seen: None };
        for rows in rows.chunk_by(|a, b| a.tick == b.tick) {
            let tick = rows[0].tick;
            let reached = fulls_before(tick);
            // A full tick between the key's last rows and these did not have the key.
            timeline.add_absence(self.fulls[passed..reached].first());
            let is_full = self.fulls.get(reached).is_some_and(|full| full.tick.as_str() == tick);
            passed = reached + usize::from(is_full);
            let begun =
                self.fulls[..passed].last().filter(|full| !is_full && full.is_completed_by(tick));
            let completes = begun.is_some_and(|full| timeline.take_back_absence(full));
            timeline.deliver_tick(rows, is_full || completes);
        }
        timeline.add_absence(self.fulls.get(passed));
    }
}

/// Its last event is always what silver has for the key.
struct Timeline<'a, 'b> {
    events: &'b mut Vec<Event<'a>>,
    /// The content of every event, from the first row that does not win.
    seen: Option<HashSet<(Kind, &'a [u8], &'a str)>>,
}

impl<'a> Timeline<'a, '_> {
    /// Ends the key's version at `full`, if there is such a tick and the key is not absent already.
    fn add_absence(&mut self, full: Option<&'a FullTick>) {
        let last = self.events.last().copied().filter(|last| last.kind != Kind::Absence);
        if let Some((last, full)) = last.zip(full) {
            self.events.push(Event {
                kind: Kind::Absence,
                tick: full.tick.as_str(),
                hash: "",
                ..last
            });
        }
    }

    /// Takes back the absence from `full`, and says whether there was one.
    fn take_back_absence(&mut self, full: &FullTick) -> bool {
        let is_it = |last: &Event| last.kind == Kind::Absence && last.tick == full.tick.as_str();
        self.events.last().is_some_and(is_it) && self.events.pop().is_some()
    }

    /// One tick's rows. Sending them again must change nothing, even with a bare delete among them.
    fn deliver_tick(&mut self, rows: &[Event<'a>], is_snapshot: bool) {
        let Some(at) = rows.iter().rposition(|row| row.is_bare_delete) else {
            return self.deliver(rows, is_snapshot);
        };
        let has_had =
            |row: &Event| self.events.iter().any(|event| event.content() == row.content());
        let deleted: Vec<_> =
            rows[..at].iter().filter(|row| !row.is_bare_delete && !has_had(row)).copied().collect();
        self.deliver(&deleted, is_snapshot);
        let winner = rows.last().map(Event::content);
        if self.events.last().map(Event::content) != winner {
            self.deliver(&rows[at..=at], true);
        }
        self.deliver(&rows[at + 1..], false);
    }

    /// Rows in order of their watermarks. A snapshot's winner wins whatever came before.
    fn deliver(&mut self, rows: &[Event<'a>], is_snapshot: bool) {
        // Of rows that tie, only the last counts. Else a re-send of them all would be a change.
        let mut rows =
            rows.chunk_by(|a, b| a.watermark == b.watermark).filter_map(<[_]>::last).copied();
        let Some(best) = rows.next_back() else { return };
        match self.events.last() {
            Some(last) if last.content() == best.content() => {}
            Some(last)
                if !is_snapshot
                    && last.kind != Kind::Absence
                    && best.watermark < last.watermark =>
            {
                self.insert_by_watermark(best)
            }
            _ => {
                self.seen.iter_mut().for_each(|seen| _ = seen.insert(best.content()));
                self.events.push(best);
            }
        }
        rows.for_each(|row| self.insert_by_watermark(row));
    }

    /// Puts a row that does not win in its place by watermark, unless the key has had it before.
    fn insert_by_watermark(&mut self, row: Event<'a>) {
        let events = &mut *self.events;
        let seen = self.seen.get_or_insert_with(|| events.iter().map(Event::content).collect());
        if seen.insert(row.content()) {
            let later =
                events.iter().rev().take_while(|event| event.watermark > row.watermark).count();
            events.insert(events.len() - later, row);
        }
    }
}

/// When each event began; never before the one before it. That is its watermark, where that is a
/// time and has moved on. Otherwise it is its tick's time, held between its neighbours'.
pub(super) fn times<'a>(events: &[Event<'a>], mut time_of: impl FnMut(&'a str) -> i64) -> Vec<i64> {
    let mut floor = i64::MIN;
    let mut fixed = |event: &Event<'a>| {
        floor = match event.kind {
            Kind::Absence => time_of(event.tick).max(floor),
            Kind::Version | Kind::Deletion => event.time.filter(|time| *time > floor)?,
        };
        Some(floor)
    };
    let fixed: Vec<_> = events.iter().map(&mut fixed).collect();
    let mut times = vec![0; events.len()];
    let mut ceiling = i64::MAX;
    for at in (0..events.len()).rev() {
        ceiling = fixed[at].unwrap_or_else(|| time_of(events[at].tick).min(ceiling));
        times[at] = ceiling;
    }
    for at in 1..times.len() {
        times[at] = times[at].max(times[at - 1]);
    }
    times
}
