//! Finds the rows that have an erased key.
//!
//! A value is hashed as text, after conversion to the type that its column had at the erasure, so it
//! is found whatever type a file gives it, and where it was rescued too.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use ticklake_context::Result;
use ticklake_definition::Column;
use ticklake_definition::names::folded;
use ticklake_rules::ComputedColumns;
use ticklake_values::{Reading, convert, text_at};
use ticklake_zones::Tz;

use super::protection::HashedColumn;

/// Gives what rows have under a folded name: nothing, a column, or a column and its rescued texts.
pub(super) type ReadColumn<'a> = dyn Fn(&str) -> Result<Vec<ArrayRef>> + 'a;

#[derive(Clone)]
pub(super) enum KeyColumns {
    /// Each with its folded names, and the type that it is compared in.
    Source(Vec<(Vec<String>, DataType)>),
    Silver(Arc<ComputedColumns>),
}

/// Erased keys that have the same columns.
#[derive(Clone)]
pub struct KeyFilter {
    columns: KeyColumns,
    /// For the names that a source column had at the erasure, all that it may go by, the newest first.
    names: BTreeMap<Vec<String>, Vec<String>>,
    zone: Tz,
    /// The contract's columns, which say how a file's text is read.
    pub(super) declared: Vec<Column>,
    /// Their values count by their hashes, whether a file has those yet or not.
    pub(super) hashed: Vec<HashedColumn>,
    hasher: KeyHasher,
    pub(super) hashes: HashSet<String>,
    /// The folded names of the columns that their rows lose. `None` where the rows go.
    pub(super) empties: Option<Vec<String>>,
}

impl KeyFilter {
    /// Each of `aliases` is the names of one column.
    pub(super) fn new(
        columns: KeyColumns,
        aliases: &[Vec<String>],
        zone: Tz,
        hasher: KeyHasher,
    ) -> Self {
        let inputs: Vec<_> = match &columns {
            KeyColumns::Source(columns) => columns.iter().map(|(names, _)| names.clone()).collect(),
            KeyColumns::Silver(computed) => computed.inputs().collect(),
        };
        let names =
            inputs.into_iter().map(|then| (then.clone(), with_aliases(then, aliases))).collect();
        Self {
            columns,
            names,
            zone,
            declared: Vec::new(),
            hashed: Vec::new(),
            hasher,
            hashes: HashSet::new(),
            empties: None,
        }
    }

    pub(super) fn declaration(&self, folded_name: &str) -> Option<&Column> {
        self.declared
            .iter()
            .find(|column| column.spellings().iter().any(|name| name == folded_name))
    }

    pub(super) fn reads_like(&self, other: &Self) -> bool {
        let has_same_columns = match (&self.columns, &other.columns) {
            (KeyColumns::Source(own), KeyColumns::Source(theirs)) => own == theirs,
            (KeyColumns::Silver(own), KeyColumns::Silver(theirs)) => Arc::ptr_eq(own, theirs),
            _ => false,
        };
        let hashed =
            |filter: &Self| Vec::from_iter(filter.hashed.iter().map(|it| it.names.clone()));
        has_same_columns
            && self.names == other.names
            && self.empties == other.empties
            && hashed(self) == hashed(other)
    }

    pub(super) fn reads(&self, folded_name: &String) -> bool {
        self.names.values().any(|names| names.contains(folded_name))
    }

    /// Marks the rows that have one of the keys.
    pub(super) fn mark(&self, hits: &mut [bool], read: &ReadColumn) -> Result<()> {
        let hashes = self.hash_rows(hits.len(), read)?;
        for (hit, hash) in hits.iter_mut().zip(hashes) {
            *hit |= hash.is_some_and(|hash| self.hashes.contains(&hash));
        }
        Ok(())
    }

    /// The same for rows that have silver's columns already, where the keys are of those.
    pub(super) fn mark_computed(&self, hits: &mut [bool], read: &ReadColumn) -> Result<()> {
        let KeyColumns::Silver(computed) = &self.columns else { return Ok(()) };
        let columns = computed.names.iter().map(|name| vec![name.clone()]).zip(computed.types());
        let as_stored =
            Self::new(KeyColumns::Source(columns.collect()), &[], self.zone, self.hasher.clone());
        Self { hashes: self.hashes.clone(), hashed: self.hashed.clone(), ..as_stored }
            .mark(hits, read)
    }

    /// Whether a value is by itself one of the keys. Without a `column`, it may be of any.
    pub fn has_value(&self, column: Option<&str>, value: &str) -> Result<bool> {
        let read = |name: &str| {
            let is_it = column.is_none_or(|column| folded(column) == name);
            Ok(Vec::from_iter(is_it.then(|| one_text(value))))
        };
        let mut hit = [false];
        self.mark(&mut hit, &read)?;
        Ok(hit[0])
    }

    /// The hashes of the marked rows' keys.
    pub(super) fn hash_hits(&self, hits: &[bool], read: &ReadColumn) -> Result<Vec<String>> {
        if !hits.contains(&true) {
            return Ok(Vec::new());
        }
        let hashes = self.hash_rows(hits.len(), read)?.into_iter().zip(hits);
        Ok(hashes.filter_map(|(hash, hit)| hash.filter(|_| *hit)).collect())
    }

    /// The hash of a source's row with these values, if they are all that its key is made from.
    pub(super) fn hash_values(&self, values: &[(String, String)]) -> Result<Option<String>> {
        let value_of = |name: &str| values.iter().find(|(column, _)| folded(column) == name);
        if !self.names.values().all(|names| names.iter().any(|name| value_of(name).is_some())) {
            return Ok(None);
        }
        let read =
            |name: &str| Ok(Vec::from_iter(value_of(name).map(|(_, value)| one_text(value))));
        Ok(self.hash_rows(1, &read)?.pop().flatten())
    }

    /// The hash of each row's key; `None` for one with a null in it.
    fn hash_rows(&self, rows: usize, read: &ReadColumn) -> Result<Vec<Option<String>>> {
        let read_all = |then: &[String]| -> Result<Vec<ArrayRef>> {
            let mut columns = Vec::new();
            for name in &self.names[then] {
                match HashedColumn::among(&self.hashed, name) {
                    Some(hashed) => {
                        columns.extend(read(name)?.iter().map(|it| hashed.hash_all(it)))
                    }
                    None => columns.extend(read(name)?),
                }
            }
            Ok(columns)
        };
        let mut parts = Vec::new();
        match &self.columns {
            KeyColumns::Source(columns) => {
                for (names, kind) in columns {
                    let mut texts = vec![None; rows];
                    for column in read_all(names)? {
                        fill(&mut texts, &column, kind, self.zone)?;
                    }
                    parts.push(texts);
                }
            }
            KeyColumns::Silver(computed) => {
                for column in computed.evaluate(rows, read_all)? {
                    parts.push((0..rows).map(|row| text_at(&column, row)).collect());
                }
            }
        }
        let hash = |row: usize| {
            let key: Vec<_> =
                parts.iter().map(|texts| texts[row].as_deref()).collect::<Option<_>>()?;
            Some(self.hasher.hash(key))
        };
        Ok((0..rows).map(hash).collect())
    }
}

/// `names`, after those that the first of `aliases` to share one adds, and before all that are
/// linked to it through others.
pub(super) fn with_aliases(names: Vec<String>, aliases: &[Vec<String>]) -> Vec<String> {
    let is_linked =
        |known: &[String], other: &[String]| other.iter().any(|name| known.contains(name));
    let mut all =
        aliases.iter().find(|other| is_linked(&names, other)).cloned().unwrap_or_default();
    let mut candidates = names;
    while !candidates.is_empty() {
        for name in candidates {
            if !all.contains(&name) {
                all.push(name);
            }
        }
        let linked = aliases.iter().filter(|other| is_linked(&all, other)).flatten();
        candidates = linked.filter(|name| !all.contains(name)).cloned().collect();
    }
    all
}

/// HMAC-SHA-256, under a scope's secret.
#[derive(Clone)]
pub(super) struct KeyHasher(Hmac<Sha256>);

impl KeyHasher {
    pub fn new(secret: &str) -> Self {
        Self(Hmac::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length"))
    }

    pub fn hash<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> String {
        let mut mac = self.0.clone();
        for text in texts {
            mac.update(&(text.len() as u64).to_be_bytes());
            mac.update(text.as_bytes());
        }
        hex::encode(mac.finalize().into_bytes())
    }
}

/// The text under which a value that an operator typed is hashed.
pub(super) fn canonical_text(value: &str, kind: &DataType, zone: Tz) -> Result<String> {
    let mut text = [None];
    fill(&mut text, &one_text(value), kind, zone)?;
    Ok(text[0].take().unwrap_or_else(|| value.to_owned()))
}

fn one_text(value: &str) -> ArrayRef {
    Arc::new(StringArray::from(vec![value]))
}

/// Gives the rows that have no text yet that of `column`: in `kind` where it fits, else as it is.
fn fill(texts: &mut [Option<String>], column: &ArrayRef, kind: &DataType, zone: Tz) -> Result<()> {
    let converted = convert(column, kind, Reading { zone, declared: true })?;
    for (row, text) in texts.iter_mut().enumerate().filter(|(_, text)| text.is_none()) {
        let is_lost = converted.lost.binary_search(&row).is_ok();
        *text = text_at(if is_lost { column } else { &converted.array }, row);
    }
    Ok(())
}
