//! The keys that were erased, as keyed hashes, and the rows that have one.
//!
//! A value is hashed as text, after conversion to the type that its column had at the erasure, so it
//! is found whatever type a file gives it, and where it was rescued too.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;
use chrono_tz::Tz;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use ticklake_context::{Context, Result, fingerprint};
use ticklake_core::model::layout::{self, Layer};
use ticklake_core::store::offboarding::Audit;
use ticklake_core::{Put, TableName};
use ticklake_definition::Definition;
use ticklake_definition::names::folded;
use ticklake_state::BronzeState;
use ticklake_tables::DeltaSchema;
use ticklake_values::{Reading, convert, text_at};

/// One erased key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Erasure {
    /// The bronze batch that took its rows out.
    pub batch: u64,
    #[serde(flatten)]
    pub audit: Audit,
    /// The table's name, then its earlier ones.
    pub tables: Vec<TableName>,
    /// The key's columns, in the order of their folded names.
    pub columns: DeltaSchema,
    /// For each of those, its name and its earlier ones, folded.
    pub spellings: Vec<Vec<String>>,
    /// HMAC-SHA-256 of the values, under the scope's secret.
    pub hash: String,
    pub bronze_rows: u64,
}

impl Erasure {
    /// Adds the names that bronze knows its table and its columns by, whatever the contract lists.
    pub fn add_later_names(&mut self, bronze: &BronzeState) {
        for (name, table) in &bronze.tables {
            let took_over_its_rows = table
                .former_names
                .iter()
                .any(|(old, at)| *at > self.batch && self.tables.contains(old));
            if took_over_its_rows && !self.tables.contains(name) {
                self.tables.push(name.clone());
            }
            for known in self.spellings.iter_mut().filter(|_| self.tables.contains(name)) {
                let next = |known: &[String]| {
                    let related = table
                        .aliases
                        .iter()
                        .filter(|names| names.iter().any(|name| known.contains(name)));
                    related.flatten().find(|name| !known.contains(name)).cloned()
                };
                while let Some(alias) = next(known) {
                    known.push(alias);
                }
            }
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct StoredList {
    erasures: Vec<Erasure>,
}

#[derive(Serialize, Deserialize)]
struct Secret {
    secret: String,
}

#[derive(Clone, Default)]
pub struct ErasedKeys {
    pub all: Vec<Erasure>,
    /// The name of the stored list that these were read from.
    pub digest: Option<String>,
    secret: String,
}

impl ErasedKeys {
    /// Those in force at a bronze entry. It costs no request where there are none.
    pub async fn load(cx: &Context, bronze: &BronzeState) -> Result<Arc<Self>> {
        let Some(digest) = &bronze.erasures else { return Ok(Arc::default()) };
        let keys = (layout::erasures(&cx.scope, digest), layout::erasure_secret(&cx.scope));
        let (StoredList { mut erasures }, Secret { secret }) =
            tokio::try_join!(cx.lake().require(&keys.0), cx.lake().require(&keys.1))?;
        erasures.iter_mut().for_each(|erasure| erasure.add_later_names(bronze));
        Ok(Arc::new(Self { all: erasures, digest: Some(digest.clone()), secret }))
    }

    /// An empty list under a secret that is stored nowhere.
    pub fn unstored() -> Self {
        let random = || uuid::Uuid::new_v4().simple().to_string();
        Self { secret: random() + &random(), ..Self::default() }
    }

    /// An empty list under the scope's secret, which is made if need be.
    pub async fn under_secret(cx: &Context) -> Result<Self> {
        let own = Secret { secret: Self::unstored().secret };
        let secret = match cx.lake().create(&layout::erasure_secret(&cx.scope), &own).await? {
            Put::Created => own.secret,
            Put::Existing(first) => first.secret,
        };
        Ok(Self { secret, ..Self::default() })
    }

    /// Returns the name for a bronze entry to give.
    pub async fn store(cx: &Context, erasures: Vec<Erasure>) -> Result<String> {
        let stored = StoredList { erasures };
        let digest = fingerprint(&stored);
        cx.lake().put(&layout::erasures(&cx.scope, &digest), &stored).await?;
        Ok(digest)
    }

    pub fn hash<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> String {
        hash(&self.mac(), texts)
    }

    fn mac(&self) -> Hmac<Sha256> {
        Hmac::new_from_slice(self.secret.as_bytes()).expect("HMAC takes a key of any length")
    }

    /// What to look for in a table, under any of its names.
    pub fn filters_for(&self, definition: &Definition, table: &TableName) -> Vec<KeyFilter> {
        let names = definition.table_names(&Layer::Bronze.table(table));
        let contract = definition.contracts.get(&names[0].name);
        let mut filters: Vec<KeyFilter> = Vec::new();
        for erasure in self
            .all
            .iter()
            .filter(|erasure| names.iter().any(|id| erasure.tables.contains(&id.name)))
        {
            let kinds = erasure.columns.0.fields().iter().map(|field| field.data_type().clone());
            let spellings = erasure.spellings.iter().map(|then| {
                let declared = contract.iter().flat_map(|contract| &contract.columns);
                let now = declared
                    .map(spellings_of)
                    .find(|now| now.iter().any(|name| then.contains(name)));
                [now.unwrap_or_default(), then.clone()].concat()
            });
            let columns: Vec<_> = spellings.zip(kinds).collect();
            let at =
                filters.iter().position(|filter| filter.columns == columns).unwrap_or_else(|| {
                    let zone = contract.map_or(Tz::UTC, |contract| contract.timezone);
                    filters.push(KeyFilter {
                        columns,
                        zone,
                        mac: self.mac(),
                        hashes: HashSet::new(),
                    });
                    filters.len() - 1
                });
            filters[at].hashes.insert(erasure.hash.clone());
        }
        filters
    }
}

pub fn spellings_of(column: &ticklake_definition::Column) -> Vec<String> {
    std::iter::once(&column.name).chain(&column.previous_names).map(|name| folded(name)).collect()
}

/// Erased keys that have the same columns.
#[derive(Clone)]
pub struct KeyFilter {
    /// Each with the folded names that it may go by, the newest first.
    columns: Vec<(Vec<String>, DataType)>,
    zone: Tz,
    mac: Hmac<Sha256>,
    hashes: HashSet<String>,
}

impl KeyFilter {
    pub fn names(&self) -> BTreeSet<&String> {
        self.columns.iter().flat_map(|(names, _)| names).collect()
    }

    /// Marks the rows that have one of the keys. `read` gives what is stored under a folded name:
    /// nothing, a column, or a column and its rescued texts.
    pub fn mark(
        &self,
        hits: &mut [bool],
        mut read: impl FnMut(&str) -> Result<Vec<ArrayRef>>,
    ) -> Result<()> {
        let mut parts = Vec::new();
        for (names, kind) in &self.columns {
            let mut texts = vec![None; hits.len()];
            let mut tried = BTreeSet::new();
            for name in names.iter().filter(|name| tried.insert(*name)) {
                for column in read(name)? {
                    fill(&mut texts, &column, kind, self.zone)?;
                }
            }
            parts.push(texts);
        }
        for (row, hit) in hits.iter_mut().enumerate() {
            let key: Option<Vec<_>> = parts.iter().map(|texts| texts[row].as_deref()).collect();
            *hit |= key.is_some_and(|key| self.hashes.contains(&hash(&self.mac, key)));
        }
        Ok(())
    }
}

/// The text under which a value that an operator typed is hashed.
pub fn canonical_text(value: &str, kind: &DataType, zone: Tz) -> Result<String> {
    let mut text = [None];
    fill(&mut text, &(Arc::new(StringArray::from(vec![value])) as ArrayRef), kind, zone)?;
    Ok(text[0].take().unwrap_or_else(|| value.to_owned()))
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

fn hash<'a>(mac: &Hmac<Sha256>, texts: impl IntoIterator<Item = &'a str>) -> String {
    let mut mac = mac.clone();
    for text in texts {
        mac.update(&(text.len() as u64).to_be_bytes());
        mac.update(text.as_bytes());
    }
    hex::encode(mac.finalize().into_bytes())
}
