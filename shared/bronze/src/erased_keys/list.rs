//! The keys that were erased, as keyed hashes.

use super::filter::{KeyColumns, KeyFilter, KeyHasher, with_aliases};
use super::protection::{HashedColumn, Protection};
use super::secret;
use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::collections::btree_map::Entry;
use std::fmt::Debug;
use std::sync::Arc;
use ticklake_context::Error;
use ticklake_definition::{Column, Contract};
use ticklake_rules::ComputedColumns;

use serde::{Deserialize, Serialize};
use ticklake_context::{Context, Result, fingerprint};
use ticklake_core::TableName;
use ticklake_core::model::layout;
use ticklake_core::model::table_id::Layer;
use ticklake_core::store::offboarding::Audit;
use ticklake_core::store::secret::{LakeSecret, ValueHasher, random_text};
use ticklake_definition::Definition;
use ticklake_state::BronzeState;
use ticklake_tables::DeltaSchema;
use ticklake_zones::Tz;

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
    /// The same person's rows by silver's columns: under every spelling of a key that silver
    /// computes, and by the primary keys of the rows that were found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub silver_keys: Vec<SilverKeys>,
    /// For rows that reference the person's, the hashes of their other values of the column.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub more_hashes: BTreeSet<String>,
    /// Where the rows stay, the folded names of the columns that they lose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub anonymised: Option<Vec<String>>,
    /// The folded names of the table's columns whose values count by their hashes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hashed: Vec<String>,
    /// Whether no version of any table can have had the rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub matched_nothing: bool,
    /// Who ended it for later ticks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lifted: Option<Audit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SilverKeys {
    #[serde(flatten)]
    pub columns: SilverColumns,
    pub hashes: BTreeSet<String>,
}

/// Some of silver's columns, as a contract made them at the time. A later deploy cannot change that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SilverColumns {
    pub definition: u64,
    pub table: TableName,
    pub names: Vec<String>,
    pub source_columns: DeltaSchema,
}

impl SilverColumns {
    pub(super) async fn compile(&self, cx: &Context) -> Result<Arc<ComputedColumns>> {
        let definition = cx.definition(self.definition).await?;
        let contract = definition.contracts.get(&self.table).ok_or_else(|| {
            Error::Data(format!(
                "version {} of the definition has lost the contract {}",
                self.definition, self.table
            ))
        })?;
        let names: Vec<_> = self.names.iter().map(String::as_str).collect();
        ComputedColumns::compile(cx, contract, self.source_columns.0.fields(), &names).map(Arc::new)
    }
}

impl Erasure {
    pub(super) fn key_columns(&self) -> KeyColumns {
        let kinds = self.columns.0.fields().iter().map(|field| field.data_type().clone());
        KeyColumns::Source(self.spellings.iter().cloned().zip(kinds).collect())
    }

    /// Adds the names of the tables that have taken over its table's rows.
    fn add_later_names(&mut self, bronze: &BronzeState) {
        for (name, table) in &bronze.tables {
            let mut former = table.former_names.iter();
            let took_over = former.any(|(old, at)| *at > self.batch && self.tables.contains(old));
            if took_over && !self.tables.contains(name) {
                self.tables.push(name.clone());
            }
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct StoredList {
    erasures: Vec<Erasure>,
}

#[derive(Clone, Default)]
pub struct ErasedKeys {
    pub all: Vec<Erasure>,
    /// The name of the stored list that these were read from.
    pub digest: Option<String>,
    secret: String,
    /// `None` where no column has ever been hashed.
    value_hasher: Option<ValueHasher>,
    /// See [`ticklake_state::BronzeTableState::aliases`].
    aliases: BTreeMap<TableName, BTreeSet<Vec<String>>>,
    /// For each name that bronze has given up, the table that has its rows.
    renamed_to: BTreeMap<TableName, TableName>,
    /// By the fingerprint of their [`SilverColumns`].
    computed: BTreeMap<String, Arc<ComputedColumns>>,
}

impl ErasedKeys {
    /// Those in force at a bronze entry. It costs no request where there are none.
    pub async fn load(cx: &Context, bronze: &BronzeState) -> Result<Arc<Self>> {
        let mut list = Self { value_hasher: value_hasher(cx, bronze).await?, ..Self::default() };
        list.note_names(bronze);
        let Some(digest) = &bronze.erasures else { return Ok(Arc::new(list)) };
        let key = layout::erasures(&cx.scope, digest);
        let stored = async { Ok(cx.lake().require(&key).await?) };
        let (StoredList { erasures }, secret) = tokio::try_join!(stored, secret::read(cx))?;
        (list.digest, list.secret) = (Some(digest.clone()), secret);
        for mut erasure in erasures {
            erasure.add_later_names(bronze);
            list.add(cx, bronze, erasure).await?;
        }
        Ok(Arc::new(list))
    }

    pub(super) async fn add(
        &mut self,
        cx: &Context,
        bronze: &BronzeState,
        erasure: Erasure,
    ) -> Result<()> {
        if self.all.is_empty() {
            self.note_names(bronze);
        }
        for SilverKeys { columns, .. } in &erasure.silver_keys {
            if let Entry::Vacant(slot) = self.computed.entry(fingerprint(columns)) {
                slot.insert(columns.compile(cx).await?);
            }
        }
        self.all.push(erasure);
        Ok(())
    }

    pub(super) fn note_names(&mut self, bronze: &BronzeState) {
        let renamed = bronze.tables.iter().filter(|(_, table)| !table.aliases.is_empty());
        self.aliases = renamed.map(|(name, table)| (name.clone(), table.aliases.clone())).collect();
        self.renamed_to = crate::rename::renamed_to(bronze);
    }

    /// An empty list under a secret that is stored nowhere.
    pub(super) async fn unstored(cx: &Context, bronze: &BronzeState) -> Result<Self> {
        // Where all values are still plain, any key finds them.
        let for_plain_values = || LakeSecret::temporary().value_hasher(&cx.scope.org);
        let value_hasher = value_hasher(cx, bronze).await?.unwrap_or_else(for_plain_values);
        Ok(Self { secret: random_text(), value_hasher: Some(value_hasher), ..Self::default() })
    }

    /// An empty list under the scope's secret, which its first erasure makes.
    pub(super) async fn under_secret(cx: &Context, bronze: &BronzeState) -> Result<Self> {
        let secret = match bronze.erasures {
            Some(_) => secret::read(cx).await?,
            None => secret::read_or_make(cx).await?,
        };
        Ok(Self { secret, value_hasher: value_hasher(cx, bronze).await?, ..Self::default() })
    }

    /// Returns the name for a bronze entry to give.
    pub(super) async fn store(cx: &Context, erasures: Vec<Erasure>) -> Result<String> {
        let stored = StoredList { erasures };
        let digest = fingerprint(&stored);
        cx.lake().put(&layout::erasures(&cx.scope, &digest), &stored).await?;
        Ok(digest)
    }

    pub(super) fn hasher(&self) -> KeyHasher {
        KeyHasher::new(&self.secret)
    }

    /// What to look for in a table, under any of its names.
    pub fn filters_for(&self, definition: &Definition, table: &TableName) -> Vec<KeyFilter> {
        let names = definition.table_names(&Layer::Bronze.table(table));
        let mut filters: Vec<KeyFilter> = Vec::new();
        for erasure in self.all.iter().filter(|erasure| erasure.lifted.is_none()) {
            if !names.iter().any(|id| erasure.tables.contains(&id.name)) {
                continue;
            }
            let contract = definition.contracts.get(&names[0].name).map(AsRef::as_ref);
            let hashes = erasure.more_hashes.iter().chain([&erasure.hash]).collect::<Vec<_>>();
            let mut own = vec![(erasure.key_columns(), hashes)];
            // A column that has become personal since is emptied in later ticks too.
            let empties = erasure.anonymised.as_ref().map(|then| {
                let now = contract.into_iter().flat_map(Contract::anonymised_columns);
                let names = then.iter().cloned().chain(now.flat_map(Column::spellings));
                self.all_names(contract, &erasure.tables, names.collect())
            });
            for SilverKeys { columns, hashes } in &erasure.silver_keys {
                let computed = self.computed[&fingerprint(columns)].clone();
                own.push((KeyColumns::Silver(computed), hashes.iter().collect()));
            }
            for (columns, hashes) in own {
                let mut filter = self.filter(contract, erasure, columns);
                filter.empties.clone_from(&empties);
                let at = filters.iter().position(|known| known.reads_like(&filter)).unwrap_or_else(
                    || {
                        filters.push(filter);
                        filters.len() - 1
                    },
                );
                filters[at].hashes.extend(hashes.into_iter().cloned());
            }
        }
        filters
    }

    /// One without hashes, that finds its columns under every name that they have had or have now.
    pub(super) fn filter(
        &self,
        contract: Option<&Contract>,
        Erasure { tables, hashed, .. }: &Erasure,
        columns: KeyColumns,
    ) -> KeyFilter {
        let aliases = self.aliases_in(contract, tables);
        let zone = contract.map_or(Tz::UTC, |contract| contract.timezone);
        let mut filter = KeyFilter::new(columns, &aliases, zone, self.hasher());
        if let Some(contract) = contract {
            filter.declared = [&contract.privacy.hashed[..], &contract.columns].concat();
        }
        filter.hashed = self.hashed_columns(contract, tables, hashed);
        filter
    }

    /// What a table's contract asks for, whichever of its names `table` is.
    pub fn protection_of(&self, definition: &Definition, table: &TableName) -> Protection {
        let renamed =
            self.renamed_to.get(table).filter(|_| !definition.contracts.contains_key(table));
        let table = renamed.unwrap_or(table);
        let tables = [definition.current(&Layer::Bronze.table(table)).name];
        let Some(contract) = definition.contracts.get(&tables[0]) else {
            return Protection::default();
        };
        Protection {
            dropped: self.all_names(Some(contract), &tables, contract.privacy.dropped_names()),
            hashed: self.hashed_columns(Some(contract), &tables, &contract.privacy.hashed_names()),
        }
    }

    /// One for each of the folded `names`.
    pub(super) fn hashed_columns(
        &self,
        contract: Option<&Contract>,
        tables: &[TableName],
        names: &[String],
    ) -> Vec<HashedColumn> {
        let column = |name: &String| {
            let names = self.all_names(contract, tables, vec![name.clone()]);
            let declared = names.iter().find_map(|name| contract?.privacy.hashed_column(name));
            Some(HashedColumn {
                declared: declared.cloned(),
                hasher: self.value_hasher.clone()?,
                names,
            })
        };
        names.iter().filter_map(column).collect()
    }

    /// Whether nothing is to be taken out of any tick.
    pub(super) fn is_idle(&self, definition: &Definition) -> bool {
        self.all.iter().all(|erasure| erasure.lifted.is_some())
            && definition.contracts.values().all(|contract| !contract.privacy.protects_any())
    }

    fn all_names(
        &self,
        contract: Option<&Contract>,
        tables: &[TableName],
        names: Vec<String>,
    ) -> Vec<String> {
        if names.is_empty() {
            names
        } else {
            with_aliases(names, &self.aliases_in(contract, tables))
        }
    }

    /// Each is the names of one column.
    fn aliases_in(&self, contract: Option<&Contract>, tables: &[TableName]) -> Vec<Vec<String>> {
        let declared =
            contract.iter().flat_map(|contract| &contract.columns).map(Column::spellings);
        let earlier = tables.iter().filter_map(|name| self.aliases.get(name)).flatten().cloned();
        declared.chain(earlier).filter(|names| names.len() > 1).collect()
    }
}

async fn value_hasher(cx: &Context, bronze: &BronzeState) -> Result<Option<ValueHasher>> {
    let Some(check) = &bronze.secret_check else { return Ok(None) };
    let secret = LakeSecret::require(cx.lake()).await?;
    if secret.check() != *check {
        let own = format!("that of the lake in which {} was loaded", cx.scope);
        return Err(ticklake_core::Error::SecretLost(own).into());
    }
    Ok(Some(secret.value_hasher(&cx.scope.org)))
}
