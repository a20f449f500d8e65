//! Shows what a deploy, an undo or some SQL would do, by doing it where it changes nothing.
//!
//! The real stages run on a *draft* of the org's lake, which reads the real files and writes to
//! scratch space. So a preview is exact, and costs what the change itself would.

mod overlay;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use object_store::local::LocalFileSystem;
use object_store::path::Path;
use serde::Serialize;
use ticklake_bronze::Undone;
use ticklake_bronze::erased_keys::{ProtectionChange, protection_change};
use ticklake_context::{Context, Result};
use ticklake_core::model::layout;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::store::journal::{Done, newest_done};
use ticklake_core::{Scope, Scratch, Stage, TickId};
use ticklake_definition::Plan;
use ticklake_journal::JournalHead;
use ticklake_state::{GoldState, SilverState};
use ticklake_tables::LOG_FOLDER;

use self::overlay::Overlay;
pub use self::table::{Sample, TablePreview, table};
use crate::engine::Engine;
use crate::trial::{self, TableChanges};

/// A table that a deploy would drop, or take over half of the rows from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Loss {
    pub table: TableId,
    pub before: u64,
    /// `None` for a table that is dropped.
    pub after: Option<u64>,
}

/// What the version that `plan` describes would take away from one org.
pub async fn losses(cx: &Context, plan: &Plan) -> Result<Vec<Loss>> {
    let draft = Draft::of(cx).await?;
    if cx.settings.external_silver || draft.heads[&Stage::Silver].number == 0 {
        return Ok(Vec::new());
    }
    let copy = draft.context();
    // What is still on its way through the stages is none of the deploy's doing.
    draft.finish().await?;
    let before = row_counts(&copy).await?;
    plan.store_in(copy.lake(), &cx.scope.pipeline).await?;
    draft.engine.adopt_definition(&cx.scope).await?;
    draft.finish().await?;
    let after = row_counts(&copy).await?;

    let old = cx.definition(plan.current).await?;
    let new = copy.definition(plan.current + 1).await?;
    let mut losses = Vec::new();
    for (table, before) in before {
        let renamed_back =
            || after.iter().find(|(id, _)| old.current(id) == table).map(|(_, rows)| rows);
        let after = after.get(&new.current(&table)).or_else(renamed_back).copied();
        if 2 * after.unwrap_or(0) < before {
            losses.push(Loss { table, before, after });
        }
    }
    Ok(losses)
}

/// What a change of `protect` would do to one org's columns.
pub async fn protection(cx: &Context, plan: &Plan) -> Result<ProtectionChange> {
    let org = Some(&cx.scope.org);
    let Ok(new) = plan.after().bundle(org).definition(org) else {
        return Ok(ProtectionChange::default());
    };
    protection_change(cx, &new).await
}

/// What [`Engine::undo`] would take out of bronze, and how silver's and gold's tables would change.
pub async fn undo(cx: &Context, tick: &TickId) -> Result<(Undone, Vec<TableChanges>)> {
    let draft = Draft::of(cx).await?;
    let undone = draft.engine.undo(&cx.scope, tick).await?;
    if cx.settings.external_silver {
        return Ok((undone, Vec::new()));
    }
    draft.finish().await?;
    let copy = draft.context();
    let mut changed = BTreeSet::new();
    for stage in [Stage::Silver, Stage::Gold] {
        let after = newest_done(copy.lake(), &cx.scope, stage).await?.versions;
        let before = draft.heads[&stage].versions.iter();
        changed.extend(
            before.filter(|(id, version)| after.get(id) != Some(version)).map(|(id, _)| id.clone()),
        );
    }
    Ok((undone, Box::pin(trial::compare_tables([cx, &copy], Some(&changed))).await?))
}

async fn row_counts(cx: &Context) -> Result<BTreeMap<TableId, u64>> {
    let silver = JournalHead::<SilverState>::newest(cx).await?.entry.state.tables;
    let gold = JournalHead::<GoldState>::newest(cx).await?.entry.state.tables;
    let silver = silver.iter().map(|(name, table)| (Layer::Silver.table(name), table.rows));
    let gold = gold.iter().map(|(name, table)| (Layer::Gold.table(name), table.rows()));
    Ok(silver.chain(gold).collect())
}

struct Draft {
    engine: Engine,
    scope: Scope,
    /// Where the real journals stood when the draft was made.
    heads: BTreeMap<Stage, Done>,
    _scratch: Scratch,
}

impl Draft {
    async fn of(cx: &Context) -> Result<Self> {
        let scope = cx.scope.clone();
        // The later stages first, so that none is ahead of the one before it.
        let mut heads = BTreeMap::new();
        for stage in Stage::ALL.into_iter().rev() {
            heads.insert(stage, newest_done(cx.lake(), &scope, stage).await?);
        }
        let scratch = Scratch::new()?;
        let frozen_scope = scope.clone();
        let frozen_heads = heads.clone();
        let lake = cx.lake().seen_through(Arc::new(Overlay {
            lake: cx.lake().store().clone(),
            scratch: Arc::new(LocalFileSystem::new_with_prefix(scratch.path())?),
            is_later: Arc::new(move |key| is_later(&frozen_scope, &frozen_heads, key)),
            own_keys: Arc::default(),
        }));
        for (stage, done) in &heads {
            lake.put(&layout::journal_hint(&scope, *stage), done).await?;
        }
        Ok(Self { engine: trial::scratch_engine(cx, lake), scope, heads, _scratch: scratch })
    }

    fn context(&self) -> Context {
        self.engine.context(&self.scope)
    }

    async fn finish(&self) -> Result<()> {
        for stage in [Stage::Silver, Stage::Gold] {
            let _ = self.engine.run(&self.scope, stage).await?;
        }
        Ok(())
    }
}

/// Live workers go on while a draft is used. It must not take their entries and commits for its own.
fn is_later(scope: &Scope, heads: &BTreeMap<Stage, Done>, key: &Path) -> bool {
    let Some(parts) = key.prefix_match(&layout::scope(scope)) else { return false };
    let parts: Vec<_> = parts.map(|part| part.as_ref().to_owned()).collect();
    let parts: Vec<_> = parts.iter().map(String::as_str).collect();
    let number = |name: &str| name.split('.').next()?.parse::<u64>().ok();
    match parts[..] {
        ["control", "journal", stage, name] => {
            stage.parse().is_ok_and(|stage| number(name) > Some(heads[&stage].number))
        }
        [.., layer, table, LOG_FOLDER, name] => {
            let id = TableId::parse(&format!("{layer}.{table}"));
            let version = id.and_then(|id| heads[&id.layer.stage()].versions.get(&id).copied());
            // The pointer to the last checkpoint has no number, and may name a later one.
            number(name).is_none() || number(name) > version
        }
        _ => false,
    }
}
