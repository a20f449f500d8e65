//! The tables and columns that a share has, as gold's newest entry left them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ticklake_context::{Context, Result};
use ticklake_core::model::table_id::Layer;
use ticklake_core::store::journal::newest_done;
use ticklake_core::{Stage, TableName};
use ticklake_definition::Definition;
use ticklake_definition::names::folded;
use ticklake_journal::JournalHead;
use ticklake_state::GoldState;
use ticklake_tables::{DataFile, DeltaSchema};

use crate::Share;

pub(crate) struct SharedTable {
    pub name: TableName,
    pub description: Option<String>,
    pub version: u64,
    /// Of the columns that are shared.
    pub schema: DeltaSchema,
    /// Whether its files have others too.
    pub hides_columns: bool,
    pub files: Vec<DataFile>,
}

/// By a table's name in lineage, the folded names of its columns that nothing personal feeds.
type Harmless = BTreeMap<String, BTreeSet<String>>;

pub(crate) async fn of(cx: &Context, share: &Share) -> Result<Vec<SharedTable>> {
    let definition = cx.current_definition().await?;
    loop {
        let gold = JournalHead::<GoldState>::newest(cx).await?;
        if share.personal {
            return Ok(tables(&gold, &definition, None));
        }
        let harmless = harmless_columns(cx, &definition).await?;
        // Otherwise the lineage may be of other SQL than these files.
        if newest_done(cx.lake(), &cx.scope, Stage::Gold).await?.number == gold.done.number {
            return Ok(tables(&gold, &definition, Some(&harmless)));
        }
    }
}

/// A column of which lineage knows nothing is not among them.
async fn harmless_columns(cx: &Context, definition: &Definition) -> Result<Harmless> {
    let graph = ticklake_inspect::lineage(cx, None).await?;
    let mut harmless = Harmless::new();
    for (name, table) in &graph.tables {
        harmless.insert(name.clone(), table.columns.iter().map(|it| folded(it)).collect());
    }
    let personal = ticklake_inspect::fed_by_personal(&graph, definition, true).into_keys();
    for node in personal.chain(ticklake_inspect::fed_by_lost_columns(&graph, definition)) {
        if let (Some(columns), Some(column)) = (harmless.get_mut(&node.table), &node.column) {
            columns.remove(&folded(column));
        }
    }
    Ok(harmless)
}

fn tables(
    gold: &JournalHead<GoldState>,
    definition: &Definition,
    harmless: Option<&Harmless>,
) -> Vec<SharedTable> {
    let mut tables = Vec::new();
    for (name, state) in &gold.state().tables {
        let id = Layer::Gold.table(name);
        let Some(version) = gold.done.versions.get(&id) else { continue };
        let all = state.schema.0.fields();
        let is_shared = |column: &str| {
            harmless.is_none_or(|it| {
                it.get(&id.to_string()).is_some_and(|it| it.contains(&folded(column)))
            })
        };
        let shared = Vec::from_iter((0..all.len()).filter(|at| is_shared(all[*at].name())));
        let Some(schema) = state.schema.0.project(&shared).ok().filter(|_| !shared.is_empty())
        else {
            continue;
        };
        let descriptions = definition.descriptions(&id);
        tables.push(SharedTable {
            name: name.clone(),
            schema: DeltaSchema(Arc::new(schema)).with_comments(|it| descriptions.column(it)),
            description: descriptions.table,
            version: *version,
            hides_columns: shared.len() < all.len(),
            files: state.all_files(),
        });
    }
    tables
}
