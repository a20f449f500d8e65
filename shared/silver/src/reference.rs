//! Reference data: the one org's silver tables that every other org's gold may read.
//!
//! Each reader's silver keeps copies of the files. So gold reads nothing outside its own org, and
//! cleanup, pins and `why` treat a reference table as any other.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt};
use ticklake_context::{Context, Error, Result, concurrently};
use ticklake_core::model::table_id::Layer;
use ticklake_core::store::journal::newest_done;
use ticklake_core::store::pending::{self, Marker};
use ticklake_core::{Stage, TableName};
use ticklake_definition::Definition;
use ticklake_journal::{Entry, JournalHead, NewEntry, Staging};
use ticklake_state::{ReferenceCopy, SilverState};
use ticklake_tables::{Commit, DataFile};

const MARKS_AT_ONCE: usize = 32;

/// Brings the copies that `definition` reads up to date, and forgets the others.
pub(crate) async fn copy_tables(
    staging: &Staging,
    definition: &Definition,
    head: &JournalHead<SilverState>,
    new: &mut NewEntry<SilverState>,
) -> Result<()> {
    let cx = &staging.cx;
    let mut before = std::mem::take(&mut new.state.reference);
    let org = definition.reference_org.as_ref().filter(|_| !definition.reference.is_empty());
    let Some(source) = org.map(|org| cx.of_org(org)) else { return Ok(()) };
    let versions = newest_done(cx.lake(), &source.scope, Stage::Silver).await?.versions;
    let starts_afresh = new.progress.rebuilt_in > head.done.progress.through;
    for name in definition.reference.keys() {
        let Some(version) = versions.get(&Layer::Silver.table(name)) else { continue };
        let id = Layer::Reference.table(name);
        let known = before.remove(name);
        let is_current =
            |copy: &&ReferenceCopy| (&copy.org, copy.version) == (&source.scope.org, *version);
        if let Some(copy) = known.as_ref().filter(is_current).filter(|_| !starts_afresh) {
            new.state.reference.insert(name.clone(), copy.clone());
            continue;
        }
        let child = staging.child();
        let copied = async {
            match known.as_ref().filter(|_| !starts_afresh) {
                Some(known) => copy(&child, &source, name, *version, known.files.clone()).await,
                None => {
                    let (copy, commit) = copy(&child, &source, name, *version, [].into()).await?;
                    let emptying = head.commit_that_empties(cx, &id).await?;
                    let schema = Some(copy.schema.clone());
                    Ok((copy, Commit { schema, add: commit.add, ..emptying }))
                }
            }
        };
        match staging.keep_or_discard(child.clone(), copied.await).await {
            Ok((copy, mut commit)) => {
                if known.is_some_and(|known| known.schema != copy.schema) {
                    commit.schema = Some(copy.schema.clone());
                }
                new.state.reference.insert(name.clone(), copy);
                new.commits.extend((!commit.is_empty()).then_some((id, commit)));
            }
            // It is the reference org that is in trouble, and its rebuild wakes this one again.
            Err(Error::Damaged(_)) => {
                new.state.reference.extend(known.map(|it| (name.clone(), it)))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Copies the files that are not among the `known` ones.
async fn copy(
    staging: &Staging,
    source: &Context,
    name: &TableName,
    version: u64,
    mut known: BTreeMap<String, DataFile>,
) -> Result<(ReferenceCopy, Commit)> {
    let original = Layer::Silver.table(name);
    let snapshot = source.table(&original).snapshot(version).await?;
    let (from, to) = (source.folder(&original), staging.cx.folder(&Layer::Reference.table(name)));
    let (kept, lacking): (Vec<_>, Vec<_>) =
        snapshot.files.into_iter().partition(|file| known.contains_key(&file.path));
    source.check_files(&from, &lacking).await?;
    let add = concurrently(lacking.iter().map(|file| staging.copy(&from, file, &to))).await?;

    let mut files = BTreeMap::from_iter(kept.iter().filter_map(|it| known.remove_entry(&it.path)));
    files.extend(lacking.into_iter().zip(&add).map(|(it, copy)| (it.path, copy.without_stats())));
    let commit = Commit { add, remove: known.into_values().collect(), ..Commit::default() };
    let org = source.scope.org.clone();
    Ok((ReferenceCopy { org, version, schema: snapshot.schema, files }, commit))
}

/// For an entry of the reference org: marks each org that reads a table which it has changed.
pub(crate) async fn wake_readers(cx: &Context, entry: &Entry<SilverState>) -> Result<()> {
    let is_reference = |it: Definition| it.reference_org.as_ref() == Some(&cx.scope.org);
    let commits = entry.commits.iter();
    let changed = commits.filter(|(id, commit)| id.layer == Layer::Silver && !commit.is_empty());
    let changed = BTreeSet::from_iter(changed.map(|(id, _)| &id.name));
    if changed.is_empty() || !is_reference(cx.definition(entry.progress.definition).await?) {
        return Ok(());
    }
    // An org that is still on an earlier version will read these as it takes up the current one.
    let version = cx.current_definition_version().await?;
    let mut marks = Vec::new();
    for scope in cx.lake().scopes().await?.into_iter().filter(|it| it.pipeline == cx.scope.pipeline)
    {
        let reads = cx.of_org(&scope.org).definition(version).await?.reference;
        if reads.keys().any(|name| changed.contains(name)) {
            let marker = Marker::Reference(entry.number);
            marks.push(
                async move { pending::mark(cx.lake(), &scope, Stage::Bronze, &marker).await },
            );
        }
    }
    Ok(futures::stream::iter(marks).buffer_unordered(MARKS_AT_ONCE).try_collect().await?)
}
