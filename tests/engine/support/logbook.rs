//! What the operator was told, and so which states the lake may rightly be in.
//!
//! A command that was acknowledged has taken effect. One that was refused has not. One that met a
//! fault may have gone either way, and two that overlapped may have landed in either order.

use super::model::Absence;
use std::collections::BTreeSet;

use super::model::Sample;
use super::operator::{Answer, Command};

struct Entry {
    command: Command,
    /// How many commands had started when this one ended. Those after them came wholly later.
    started_by_its_end: usize,
    answer: Answer,
}

/// The commands, in the order in which they started.
pub struct Logbook {
    first_variant: usize,
    entries: Vec<Entry>,
}

/// The ticks as corrections and erasures have left them, and the definition in force.
pub struct Possibility {
    pub samples: Vec<Sample>,
    pub variant: usize,
}

impl std::fmt::Display for Logbook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "variant {}", self.first_variant)?;
        for Entry { command, answer, .. } in &self.entries {
            write!(f, ", {:.60}: {answer:?}", format!("{command:?}"))?;
        }
        Ok(())
    }
}

impl Logbook {
    pub fn new(first_variant: usize) -> Self {
        Self { first_variant, entries: Vec::new() }
    }

    /// Returns the number to give to [`Self::end`].
    pub fn start(&mut self, command: Command) -> usize {
        let entry = Entry { command, started_by_its_end: usize::MAX, answer: Answer::Unknown };
        self.entries.push(entry);
        self.entries.len() - 1
    }

    pub fn end(&mut self, number: usize, answer: Answer) {
        // An undo or a retry that met a fault is completed by a worker, at any later time.
        let may_go_on = matches!(
            self.entries[number].command,
            Command::Undo(_) | Command::Force(_) | Command::Retry(..)
        );
        if answer != Answer::Unknown || !may_go_on {
            self.entries[number].started_by_its_end = self.entries.len();
        }
        self.entries[number].answer = answer;
    }

    pub fn may_have_damage(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.command, Command::Damage(..)))
    }

    /// Whether the org may be offboarded, and whether it may not be.
    pub fn offboarded(&self) -> Vec<bool> {
        self.last_values(false, |command| {
            Vec::from_iter(matches!(command, Command::Offboard).then_some(true))
        })
    }

    /// The tables and keys that the operator was told have lost their personal values.
    pub fn forgotten(&self) -> Vec<(&'static str, i64)> {
        let key = |entry: &Entry| match (&entry.command, entry.answer) {
            (Command::Erase(table, id) | Command::Anonymise(table, id), Answer::Done) => {
                Some((*table, *id))
            }
            _ => None,
        };
        self.entries.iter().filter_map(key).collect()
    }

    pub fn possibilities(&self, sent: &[Sample]) -> Vec<Possibility> {
        let mut lakes = vec![Vec::new()];
        for sample in sent {
            lakes = each_with_each(lakes, &self.fates(sample), |samples, fate| {
                samples.push(fate.clone());
            });
        }
        for (table, id) in self.erased_keys() {
            let erases = |command: &Command| match command {
                Command::Erase(of, key) if (*of, *key) == (table, id) => vec![true],
                _ => Vec::new(),
            };
            lakes = each_with_each(lakes, &self.last_values(false, erases), |samples, erased| {
                if *erased {
                    samples.iter_mut().for_each(|sample| sample.erase(table, id));
                }
            });
        }
        let mut all = Vec::new();
        for variant in self.variants() {
            all.extend(lakes.iter().cloned().map(|samples| Possibility { samples, variant }));
        }
        all
    }

    fn fates(&self, sample: &Sample) -> Vec<Sample> {
        let corrects = |command: &Command| match command {
            Command::Retry(tick, true) if tick.id == sample.tick.id => vec![true],
            _ => Vec::new(),
        };
        let fate = |corrected| if corrected { sample.mended() } else { sample.clone() };
        let absences = self.last_values(sample.absence, |command| match command {
            Command::Undo(tick) if *tick == sample.tick.id => vec![Some(Absence::Undone)],
            Command::Force(tick) if *tick == sample.tick.id => vec![None],
            Command::Retry(tick, _) if tick.id == sample.tick.id => vec![None],
            _ => Vec::new(),
        });
        let mut fates = Vec::new();
        for corrected in self.last_values(false, corrects) {
            fates.extend(
                absences.iter().map(|absence| Sample { absence: *absence, ..fate(corrected) }),
            );
        }
        fates
    }

    fn erased_keys(&self) -> BTreeSet<(&'static str, i64)> {
        let key = |entry: &Entry| match entry.command {
            Command::Erase(table, id) => Some((table, id)),
            _ => None,
        };
        self.entries.iter().filter_map(key).collect()
    }

    fn variants(&self) -> Vec<usize> {
        let deployed = self.entries.iter().filter_map(|entry| entry.command.variant());
        let ever: Vec<_> = deployed.chain([self.first_variant]).collect();
        self.last_values(self.first_variant, |command| match command {
            // Which version a rollback returns to is tested with the fleet.
            Command::Rollback => ever.clone(),
            other => Vec::from_iter(other.variant()),
        })
    }

    /// The values that something may be left with, if it is `initial` at first and each command sets
    /// it to one of those that `sets` gives, if any.
    fn last_values<T: Ord>(&self, initial: T, sets: impl Fn(&Command) -> Vec<T>) -> Vec<T> {
        let surely_sets =
            |entry: &Entry| entry.answer == Answer::Done && !sets(&entry.command).is_empty();
        let is_overwritten_from = |number| self.entries.iter().skip(number).any(surely_sets);
        let mut values = BTreeSet::new();
        if !is_overwritten_from(0) {
            values.insert(initial);
        }
        for entry in self.entries.iter().filter(|entry| entry.answer != Answer::Refused) {
            if !is_overwritten_from(entry.started_by_its_end) {
                values.extend(sets(&entry.command));
            }
        }
        values.into_iter().collect()
    }
}

/// A copy of each lake with each of the `choices` applied to it.
fn each_with_each<T>(
    lakes: Vec<Vec<Sample>>,
    choices: &[T],
    apply: impl Fn(&mut Vec<Sample>, &T),
) -> Vec<Vec<Sample>> {
    let mut all = Vec::new();
    for lake in lakes {
        for choice in choices {
            let mut copy = lake.clone();
            apply(&mut copy, choice);
            all.push(copy);
        }
    }
    all
}
