//! Finds what lineage cannot account for: gold columns that lead nowhere, and others' commits.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use serde::{Deserialize, Serialize};
use ticklake_context::{Context, Result};
use ticklake_core::model::layout;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::store::journal;
use ticklake_journal::JournalHead;
use ticklake_lineage::Node;
use ticklake_state::GoldState;
use ticklake_tables::{Authorship, authorship};

use crate::lineage;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Coverage {
    /// How many gold columns and how many commits were looked at.
    pub columns: u64,
    pub commits: u64,
    /// The gold columns with no path to a source, a mapping or a constant.
    pub untraced_columns: Vec<String>,
    pub foreign_commits: Vec<ForeignCommit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ForeignCommit {
    pub table: TableId,
    pub version: u64,
    /// What the commit says of itself, where it does.
    pub operation: Option<String>,
    pub engine: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Accepted {
    versions: BTreeMap<TableId, BTreeSet<u64>>,
}

/// Reads every commit that the tables' logs still have. It is safe beside running workers.
pub async fn coverage(cx: &Context) -> Result<Coverage> {
    let mut coverage = Coverage::default();
    // Gold first, so that the graph is no older than the columns that are looked for in it.
    let gold = JournalHead::<GoldState>::newest(cx).await?;
    let definition = cx.definition(gold.done.progress.definition).await?;
    let graph = lineage(cx, None).await?;
    let grounded = graph.grounded();
    for (name, state) in &gold.state().tables {
        if !definition.gold.contains_key(name) {
            continue;
        }
        let columns = state.schema.0.fields().iter();
        let nodes = columns.map(|field| Node::column(Layer::Gold.table(name), field.name()));
        let untraced = nodes.filter(|node| !grounded.contains(node));
        coverage.untraced_columns.extend(untraced.map(|node| node.to_string()));
        coverage.columns += state.schema.0.fields().len() as u64;
    }
    let accepted = read_accepted(cx).await?.versions;
    for table in tables(cx).await? {
        let commits = authorship(cx.store(), &cx.folder(&table)).await?;
        coverage.commits += commits.len() as u64;
        let known = accepted.get(&table);
        let found = foreign_commits(cx, &table, commits).await?.into_iter();
        coverage
            .foreign_commits
            .extend(found.filter(|commit| known.is_none_or(|k| !k.contains(&commit.version))));
    }
    Ok(coverage)
}

/// Leaves these commits out of later checks. A log keeps its commits, so nothing else would.
pub async fn accept_commits(cx: &Context, commits: &[ForeignCommit]) -> Result<()> {
    let mut accepted = read_accepted(cx).await?;
    for commit in commits {
        accepted.versions.entry(commit.table.clone()).or_default().insert(commit.version);
    }
    Ok(cx.lake().put(&layout::accepted_commits(&cx.scope), &accepted).await?)
}

async fn read_accepted(cx: &Context) -> Result<Accepted> {
    Ok(cx.lake().get(&layout::accepted_commits(&cx.scope)).await?.unwrap_or_default())
}

/// From the folders and not from the journals, which do not know of a table that another made.
async fn tables(cx: &Context) -> Result<Vec<TableId>> {
    let layers: &[Layer] = if cx.settings.external_silver {
        &[Layer::Bronze]
    } else {
        &[Layer::Bronze, Layer::Silver, Layer::Quarantine, Layer::Gold]
    };
    let mut tables = vec![TableId::processed_files()];
    for layer in layers {
        let names = cx.lake().folders(&layout::layer(&cx.scope, *layer)).await?;
        tables.extend(names.iter().filter_map(|name| Some(layer.table(&name.parse().ok()?))));
    }
    Ok(tables)
}

/// Each of ours has its stage's transaction, with the number of a claimed entry that is later than
/// that of the commit before.
async fn foreign_commits(
    cx: &Context,
    table: &TableId,
    commits: Vec<Authorship>,
) -> Result<Vec<ForeignCommit>> {
    let stage = table.layer.stage();
    // Read after the commits, since an entry is claimed before any of its own.
    let head = journal::newest_claimed(cx.lake(), &cx.scope, stage).await?.number as i64;
    let mut last = 0;
    let mut found = Vec::new();
    for Authorship { version, transactions, operation, engine } in commits {
        // Around an erasure or an undo, two commits turn `delta.appendOnly` off and on.
        let sets_property = |(app_id, number): (&String, &i64)| {
            app_id.starts_with(&format!("{stage}.")) && *number <= head
        };
        if transactions.iter().any(sets_property) {
            continue;
        }
        match transactions.get(stage.as_str()).filter(|number| (last + 1..=head).contains(number)) {
            Some(number) => last = *number,
            None => found.push(ForeignCommit { table: table.clone(), version, operation, engine }),
        }
    }
    Ok(found)
}
