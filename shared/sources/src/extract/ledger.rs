//! What has been delivered of each table, kept in a numbered log in the lake or the spool folder.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use ticklake_core::model::arrivals::TableOrigin;
use ticklake_core::model::provenance::Origin;
use ticklake_core::ports::Services;
use ticklake_core::store::journal::newest_done;
use ticklake_core::store::secret::LakeSecret;
use ticklake_core::ticks::admission;
use ticklake_core::ticks::attempts::LatestAttempt;
use ticklake_core::{Lake, Mode, Scope, Stage, TableName, TickId};
use ticklake_definition::Contract;

use super::delivered::Delivered;
use super::digests::RunStore;
use super::hashing::Hashing;
use crate::log::{Log, State};
use crate::{Error, Result, ids};

/// What became of a tick, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TickFate {
    Loaded,
    /// Accepted, and not known to have been judged.
    Waiting,
    /// Never accepted, rejected, or failed before bronze.
    Lost,
}

/// What the lake says of its tables.
#[derive(Debug, Default)]
pub enum Origins {
    Known(BTreeMap<TableName, TableOrigin>),
    /// The server did not answer.
    #[default]
    Unanswered,
    /// The server is one that cannot be asked, and that would take a deletion for a row.
    Unsupported,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Tables {
    #[serde(default)]
    delivered: BTreeMap<TableName, Delivered>,
    /// The first release's record of each table, until its next extract.
    #[serde(default, rename = "tables", skip_serializing_if = "BTreeMap::is_empty")]
    without_digests: BTreeMap<TableName, Vec<Step>>,
    /// No later tick may sort before it.
    floor: Option<TickId>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Step {
    mode: Mode,
    watermark: Option<i64>,
}

impl State for Tables {
    const ORIGIN: Origin = Origin::Extract;
    type Entry = Self;

    fn apply(&mut self, entry: Self) {
        *self = entry;
    }
}

pub struct Ledger {
    store: Lake,
    scope: Scope,
    log: Log<Tables>,
    origins: Origins,
}

impl Ledger {
    /// `store` is the lake that takes the ticks or, where a server does, the spool folder.
    pub async fn read(store: Lake, scope: Scope) -> Result<Self> {
        let log = Log::read(&store, &scope).await?;
        Ok(Self { log, store, scope, origins: Origins::default() })
    }

    pub(super) async fn hashing(&self) -> Result<Hashing> {
        Ok(Hashing::new(&LakeSecret::read_or_make(&self.store).await?, &self.scope.org))
    }

    /// The ticks whose fates [`Self::settle`] needs.
    pub fn ticks(&self) -> BTreeSet<TickId> {
        self.log.state.delivered.values().flat_map(Delivered::ticks).cloned().collect()
    }

    /// Takes in what has happened since the last extract, and returns the tables that lost a tick.
    pub fn settle(
        &mut self,
        fates: &BTreeMap<TickId, TickFate>,
        origins: Origins,
        now: DateTime<Utc>,
    ) -> Vec<TableName> {
        let Tables { delivered, floor, .. } = &mut self.log.state;
        let counts = |(tick, fate): &(&TickId, &TickFate)| {
            **fate != TickFate::Lost || !ids::is_too_far_ahead(tick, now)
        };
        *floor = fates
            .iter()
            .filter(counts)
            .map(|(tick, _)| tick.clone())
            .chain(floor.take().filter(|tick| !ids::is_too_far_ahead(tick, now)))
            .max();
        let mut broken = Vec::new();
        for (name, table) in delivered {
            let mut has_lost = table.record_fates(fates);
            if let Origins::Known(origins) = &origins
                && let Some(origin) = origins.get(name)
            {
                has_lost |= table.record_origin(*origin);
            }
            broken.extend(has_lost.then(|| name.clone()));
        }
        self.origins = origins;
        broken
    }

    /// [`Self::settle`] by the lake's own records. An admission that was cut short is completed.
    pub async fn settle_in_lake(&mut self, services: &Services) -> Result<Vec<TableName>> {
        let now = services.clock.now();
        let mut fates = BTreeMap::new();
        for tick in self.ticks() {
            let fate = match LatestAttempt::read(&services.lake, &self.scope, &tick).await? {
                Some(latest) if latest.is_waiting() => {
                    admission::readmit(services, &self.scope, &latest.record).await?;
                    TickFate::Waiting
                }
                Some(latest) if latest.loaded().is_some() => TickFate::Loaded,
                Some(_) | None => TickFate::Lost,
            };
            fates.insert(tick, fate);
        }
        let ahead = ids::ahead(&services.lake, &self.scope, now).await?;
        self.log.state.floor = self.log.state.floor.take().max(ahead);
        let bronze = newest_done(&services.lake, &self.scope, Stage::Bronze).await?;
        Ok(self.settle(&fates, Origins::Known(bronze.progress.arrivals.origins()), now))
    }

    /// Keeps a spool folder from growing. Only for a ledger that a lock keeps to one run.
    pub async fn prune(&self) -> Result<()> {
        self.log.save_hint(&self.store, &self.scope).await?;
        self.log.delete_newest_entry(&self.store, &self.scope).await
    }

    pub(super) fn scope(&self) -> &Scope {
        &self.scope
    }

    pub(super) fn floor(&self) -> Option<&TickId> {
        self.log.state.floor.as_ref()
    }

    pub(super) fn origins(&self) -> &Origins {
        &self.origins
    }

    pub(super) fn runs(&self) -> RunStore<'_> {
        RunStore { lake: &self.store, scope: &self.scope, entry: self.log.next_number() }
    }

    pub(super) fn delivered(&self, contract: &Contract) -> Option<&Delivered> {
        names(contract).find_map(|name| self.log.state.delivered.get(name))
    }

    /// Where the first release last extracted the table: whether it replaced it every time.
    pub(super) fn was_always_replaced(&self, contract: &Contract) -> Option<bool> {
        let step =
            names(contract).find_map(|name| self.log.state.without_digests.get(name)?.last())?;
        Some(step.mode == Mode::Full && step.watermark.is_none())
    }

    /// Stores the tables' new records, unless none is new, and deletes the runs that none names.
    pub(super) async fn claim(&mut self, records: Vec<(&Contract, Delivered)>) -> Result<()> {
        let mut next = self.log.state.clone();
        for (contract, record) in records {
            for name in names(contract) {
                next.delivered.remove(name);
                next.without_digests.remove(name);
            }
            next.delivered.insert(contract.table.clone(), record);
        }
        if next == self.log.state {
            return Ok(());
        }
        let entry = self.log.next_number();
        if !self.log.claim(&self.store, &self.scope, next).await? {
            return Err(self.overtaken());
        }
        self.log.save_hint(&self.store, &self.scope).await?;
        let kept = self.log.state.delivered.values().flat_map(|table| &table.runs);
        RunStore { entry, ..self.runs() }.delete_others(kept).await
    }

    /// For an error in reading a table's runs, which a later extract may have deleted.
    pub(super) async fn explain_unreadable(&self, table: &TableName, error: Error) -> Error {
        match self.log.is_overtaken(&self.store, &self.scope).await {
            Ok(true) => self.overtaken(),
            _ if matches!(error, Error::Refused(_)) => Error::Refused(format!(
                "{table}: {error}: restore it, or replace the table with `ticklake extract --full --tables {table}`"
            )),
            _ => error,
        }
    }

    fn overtaken(&self) -> Error {
        Error::Unavailable(format!(
            "another extract of {} finished first, so this one sent nothing: run it again, with any schedule paused",
            self.scope
        ))
    }
}

/// The current one first.
fn names(contract: &Contract) -> impl Iterator<Item = &TableName> {
    std::iter::once(&contract.table).chain(&contract.previous_names)
}
