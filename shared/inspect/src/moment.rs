//! A moment at which the tables can be read: now, when a tick was done, or as a pin keeps them.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use ticklake_catalog::Catalog;
use ticklake_context::{Context, Error, Result};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::model::tick::{Loaded, TickOutcome, Verdict};
use ticklake_core::store::journal::newest_done;
use ticklake_core::ticks::attempts::LatestAttempt;
use ticklake_core::{Stage, TickId};
use ticklake_journal::{read_done, read_entry};
use ticklake_state::{BronzeState, GoldState, Pin};

pub(crate) struct Moment<'a> {
    /// As the user wrote it.
    name: String,
    pub time: DateTime<Utc>,
    pub definition: u64,
    pub catalog: Catalog<'a>,
}

impl<'a> Moment<'a> {
    /// `name` is a tick's id or a pin's name.
    pub async fn called(cx: &'a Context, name: &str) -> Result<Self> {
        if let Ok(tick) = name.parse() {
            return Self::of_gold_entry(cx, name, entry_that_finished(cx, &tick).await?).await;
        }
        let pins = Pin::read_all(cx).await?;
        let Some(pin) = pins.into_iter().find(|pin| pin.name.as_str() == name) else {
            return Err(Error::Data(format!(
                "{name} is no tick id and no pin of {}: `ticklake status` lists the ticks, and `ticklake pin` the pins",
                cx.scope
            )));
        };
        let (time, definition) = (pin.created_at, pin.definition);
        let catalog = Catalog::of_pin(cx, cx.definition(definition).await?, pin);
        Ok(Self { name: name.to_owned(), time, definition, catalog })
    }

    /// Gold's newest entry, with the silver that it has read.
    pub async fn now(cx: &'a Context) -> Result<Self> {
        let newest = newest_done(cx.lake(), &cx.scope, Stage::Gold).await?;
        Self::of_gold_entry(cx, "now", newest.number).await
    }

    async fn of_gold_entry(cx: &'a Context, name: &str, number: u64) -> Result<Self> {
        let gold = read_entry::<GoldState>(cx, number).await?;
        let mut versions = BTreeMap::new();
        if gold.state.silver_entry > 0 {
            let silver = read_done(cx, Stage::Silver, gold.state.silver_entry).await?;
            let bronze = read_done(cx, Stage::Bronze, silver.progress.through).await?;
            versions.extend(bronze.versions.into_iter().chain(silver.versions));
        }
        let definition = cx.definition(gold.progress.definition).await?;
        let catalog = Catalog::new(cx, definition, &Layer::ALL, versions, gold.state.tables);
        let (time, definition) = (gold.started_at, gold.progress.definition);
        Ok(Self { name: name.to_owned(), time, definition, catalog })
    }

    /// Fails if a table behind `names` can no longer be read as it was.
    pub async fn check_kept(&self, names: Vec<String>) -> Result<()> {
        let catalog = &self.catalog;
        for name in catalog.names_behind(names) {
            let Some(id) = catalog.table_id(&name) else { continue };
            let check = async {
                if let Some(version) = catalog.version(&id) {
                    catalog.cx.check_log(&id, version).await?;
                }
                let Some((_, snapshot)) = catalog.stored(&name).await? else { return Ok(()) };
                catalog.cx.check_files(&catalog.folder(&id), &snapshot.files).await
            };
            match Box::pin(check).await {
                Err(Error::Damaged(_)) => return Err(self.not_kept(&id)),
                checked => checked?,
            }
        }
        Ok(())
    }

    fn not_kept(&self, table: &TableId) -> Error {
        let name = &self.name;
        Error::Data(match self.catalog.pin {
            Some(_) => format!(
                "a file of {table} that the pin {name} keeps was deleted or damaged by another program"
            ),
            None => format!(
                "{table} is no longer kept as it was at {name}: cleanup, an erasure or a deploy has removed that version. Name a later tick; `ticklake pin` keeps a moment for good"
            ),
        })
    }
}

/// A later tick that was done together with the one called `name`, and so is part of its moment.
pub async fn done_together_with(cx: &Context, name: &str) -> Result<Option<TickId>> {
    let Ok(tick) = name.parse() else { return Ok(None) };
    let (own_batch, _) = load_of(cx, &tick).await?;
    let gold = read_done(cx, Stage::Gold, entry_that_finished(cx, &tick).await?).await?;
    for batch in own_batch..=gold.progress.through {
        for decided in read_entry::<BronzeState>(cx, batch).await?.state.ticks {
            let is_later = batch > own_batch || decided.tick > tick;
            if is_later && matches!(decided.verdict, Verdict::Loaded(_)) {
                return Ok(Some(decided.tick));
            }
        }
    }
    Ok(None)
}

/// Gold's first entry after which the tick was `done`. One table's failure may have put that off.
async fn entry_that_finished(cx: &Context, tick: &TickId) -> Result<u64> {
    let (batch, loaded) = load_of(cx, tick).await?;
    let is_done = |number| {
        let loaded = &loaded;
        async move {
            let gold = read_entry::<GoldState>(cx, number).await?;
            if gold.progress.through < batch {
                return Ok(false);
            }
            let silver = read_done(cx, Stage::Silver, gold.state.silver_entry).await?.progress;
            let mut failures = silver.failures.values().chain(gold.progress.failures.values());
            Ok(!failures.any(|failure| failure.holds_up(batch, &loaded.tables)))
        }
    };
    first_entry(cx, Stage::Gold, is_done).await?.ok_or_else(|| {
        Error::Data(format!("tick {tick} is not done yet: `ticklake status {tick}` says why"))
    })
}

/// The bronze batch that loaded a tick.
pub(crate) async fn load_of(cx: &Context, tick: &TickId) -> Result<(u64, Loaded)> {
    match LatestAttempt::read(cx.lake(), &cx.scope, tick).await?.and_then(|latest| latest.outcome) {
        Some(TickOutcome { batch, verdict: Verdict::Loaded(loaded), .. }) => Ok((batch, loaded)),
        _ => Err(Error::Data(format!(
            "tick {tick} has not been loaded, so it has no lineage and no tables: `ticklake status` lists the ticks"
        ))),
    }
}

/// The first finished entry of a stage for which `holds` is true, as it must be for all later ones.
pub(crate) async fn first_entry<F: Future<Output = Result<bool>>>(
    cx: &Context,
    stage: Stage,
    holds: impl Fn(u64) -> F,
) -> Result<Option<u64>> {
    let newest = newest_done(cx.lake(), &cx.scope, stage).await?.number;
    let mut low = 1;
    let mut high = newest + 1;
    while low < high {
        let middle = low.midpoint(high);
        if holds(middle).await? { high = middle } else { low = middle + 1 }
    }
    Ok((high <= newest).then_some(high))
}
