//! Stores a journal's records as their differences from an earlier entry, their *base*.
//!
//! An entry describes all of a stage's tables, and a tick changes a few. Say that entry 40 is stored
//! whole, and entry 41 adds a row to one of 60 tables. Entry 41 is then stored as:
//!
//! ```json
//! {"number": 41, "body": {"tables": {"t0": {"rows": 8}}}, "abridges": {"entry": 40, ...}, ...}
//! ```
//!
//! Entry 42 has its differences from 40 as well, so any record is read in two requests. Once the
//! differences have added up to a few times the whole, an entry is stored whole and is the new base.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::model::layout;
use crate::{Error, Lake, Result, Scope, Stage};

const NOTE: &str = "abridges";
/// Less is not worth a reader's second request.
const MIN_SAVED_BYTES: usize = 4096;
/// A base serves until the records after it have taken this many times a whole entry's size, and not
/// at all if its own commits have.
const WHOLES_PER_BASE: usize = 4;

/// An entry that is stored whole.
#[derive(Debug)]
pub struct Base {
    pub number: u64,
    entry: Value,
}

/// What an abridged record says of itself.
#[derive(Serialize, Deserialize)]
struct Note {
    /// The number of its base.
    entry: u64,
    /// The path of each member that the base has, and it has not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lacks: Vec<Vec<String>>,
    /// The bytes of the entries since the base, with this one.
    #[serde(default)]
    spent: usize,
}

/// What the entry after some entry may be abridged against.
#[derive(Clone, Debug)]
pub struct Abridger {
    pub base: Arc<Base>,
    spent: usize,
}

impl Abridger {
    fn starting_at(number: u64, entry: Value) -> Self {
        Self { base: Base::new(number, entry).into(), spent: 0 }
    }

    /// The form in which `entry` is to be stored after `before`, and what follows from that.
    pub fn store_after(before: Option<&Self>, number: u64, entry: Value) -> (Value, Self) {
        if let Some(before) = before {
            let (differences, lacks) = differences(&entry, &before.base.entry);
            let size = differences.to_string().len();
            let whole_size = entry.to_string().len();
            let spent = before.spent + size;
            // A first load's commits list all of its files, which each reader of the base would parse.
            let base_commits = before.base.entry["commits"].to_string().len();
            let is_worn_out = spent.max(base_commits) > WHOLES_PER_BASE * whole_size;
            if size + MIN_SAVED_BYTES <= whole_size && !is_worn_out {
                let note = Note { entry: before.base.number, lacks, spent };
                return (with_note(differences, &note), Self { base: before.base.clone(), spent });
            }
        }
        (entry.clone(), Self::starting_at(number, entry))
    }

    /// The form in which the done record of this entry, which has `number`, is to be stored.
    pub fn store_done(&self, number: u64, done: Value) -> Value {
        if self.base.number == number {
            return done;
        }
        let (differences, lacks) = differences(&done, &self.base.as_done());
        with_note(differences, &Note { entry: self.base.number, lacks, spent: 0 })
    }
}

impl Base {
    /// An entry has its tables' versions from before its commits, under `base`. Later entries are
    /// nearer to what those commits usually make of them.
    fn new(number: u64, mut entry: Value) -> Self {
        let committed = entry["commits"].as_object().into_iter().flat_map(Map::keys);
        for table in Vec::from_iter(committed.cloned()) {
            if let Some(versions) = entry.get_mut("base").and_then(Value::as_object_mut) {
                let version = versions.get(&table).and_then(Value::as_u64);
                versions.insert(table, version.map_or(0, |before| before.saturating_add(1)).into());
            }
        }
        Self { number, entry }
    }

    /// Nearly its own done record.
    fn as_done(&self) -> Value {
        json!({"progress": self.entry["progress"], "versions": self.entry["base"]})
    }
}

/// An entry as it was claimed, however it is stored.
pub async fn read_entry<T: DeserializeOwned>(
    lake: &Lake,
    scope: &Scope,
    stage: Stage,
    number: u64,
) -> Result<(T, Abridger)> {
    let key = layout::journal_entry(scope, stage, number);
    let mut stored: Value = lake.require(&key).await?;
    let parse = |entry: &Value| T::deserialize(entry).map_err(|error| Error::damaged(&key, error));
    let Some(note) = take_note(&mut stored) else {
        return Ok((parse(&stored)?, Abridger::starting_at(number, stored)));
    };
    let base = read_base(lake, scope, stage, &note).await?;
    let entry = parse(&restored(base.entry.clone(), stored, &note))?;
    Ok((entry, Abridger { base: base.into(), spent: note.spent }))
}

/// `None` where the entry is not finished.
pub async fn read_done<T: DeserializeOwned>(
    lake: &Lake,
    scope: &Scope,
    stage: Stage,
    number: u64,
) -> Result<Option<T>> {
    let key = layout::journal_done(scope, stage, number);
    let Some(mut done) = lake.get::<Value>(&key).await? else { return Ok(None) };
    if let Some(note) = take_note(&mut done) {
        done = restored(read_base(lake, scope, stage, &note).await?.as_done(), done, &note);
    }
    serde_json::from_value(done).map_err(|error| Error::damaged(&key, error))
}

async fn read_base(lake: &Lake, scope: &Scope, stage: Stage, note: &Note) -> Result<Base> {
    let mut entry = lake.require(&layout::journal_entry(scope, stage, note.entry)).await?;
    take_note(&mut entry);
    Ok(Base::new(note.entry, entry))
}

fn with_note(mut record: Value, note: &Note) -> Value {
    record[NOTE] = json!(note);
    record
}

/// Also takes the format's number, which is no part of what the record says.
fn take_note(record: &mut Value) -> Option<Note> {
    let members = record.as_object_mut()?;
    members.shift_remove("format");
    serde_json::from_value(members.shift_remove(NOTE)?).ok()
}

/// The members of `record` that `base` has otherwise, and the paths of those that only `base` has.
fn differences(record: &Value, base: &Value) -> (Value, Vec<Vec<String>>) {
    let (Value::Object(members), Value::Object(base_members)) = (record, base) else {
        return (record.clone(), Vec::new());
    };
    let mut differing = Map::new();
    let missing = base_members.keys().filter(|name| !members.contains_key(*name));
    let mut lacks = Vec::from_iter(missing.map(|name| vec![name.clone()]));
    // It is shorter to say that the record lacks the whole object, and to give that anew.
    if lacks.len() > members.len() {
        return (record.clone(), vec![Vec::new()]);
    }
    for (name, member) in members {
        let base_member = base_members.get(name);
        if base_member != Some(member) {
            let (inner, inner_lacks) = differences(member, base_member.unwrap_or(&Value::Null));
            differing.insert(name.clone(), inner);
            lacks.extend(inner_lacks.into_iter().map(|path| [vec![name.clone()], path].concat()));
        }
    }
    (differing.into(), lacks)
}

fn restored(mut base: Value, differences: Value, note: &Note) -> Value {
    for (name, parents) in note.lacks.iter().filter_map(|path| path.split_last()) {
        let parent = parents.iter().try_fold(&mut base, |value, step| value.get_mut(step));
        parent.and_then(Value::as_object_mut).map(|members| members.shift_remove(name));
    }
    overlay(&mut base, differences);
    base
}

fn overlay(base: &mut Value, differences: Value) {
    match (base, differences) {
        (Value::Object(base_members), Value::Object(members)) => {
            for (name, member) in members {
                overlay(base_members.entry(name).or_insert(Value::Null), member);
            }
        }
        (base, other) => *base = other,
    }
}
