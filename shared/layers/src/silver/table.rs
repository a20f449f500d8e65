//! Plans one table's commits to silver and to its quarantine.

use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::datatypes::Schema;
use ticklake_core::layout::Layer;
use ticklake_definition::Contract;
use ticklake_tables::{Commit, DataFile, DeltaSchema};

use super::inputs::{self, Reader};
use super::shape::quarantine_schema;
use super::{Shape, SilverBody, SilverTable, Upstream, history, keyed, stale};
use crate::journal::Position;
use crate::lineage::{self, Ledger, Operation, SilverWrite};
use crate::staging::Staging;
use crate::{Result, compact, pool};

pub(super) struct Updated {
    pub state: SilverTable,
    pub silver: Commit,
    pub quarantine: Commit,
    pub lineage: Ledger,
    pub history: Option<history::Updated>,
}

/// How much of the table is made again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    /// New ticks change what is there.
    Increment,
    /// A new full tick supersedes what is there; a file with the same rows may stay.
    Snapshot,
    /// The definition or bronze's past changed, or an operator asked, so no file can stay.
    Rebuild,
}

/// `None` where there is nothing to do.
pub(super) async fn update(
    staging: &Staging,
    contract: &Contract,
    position: &Position<SilverBody>,
    upstream: &Upstream,
) -> Result<Option<Updated>> {
    let cx = &staging.cx;
    let name = &contract.table;
    let Some(bronze) = upstream.bronze.body().tables.get(name) else { return Ok(None) };
    let known = position.body().tables.get(name);
    let mut ticks = inputs::new_ticks(upstream, name);
    let same_definition =
        position.done.progress.definition == upstream.bronze.done.progress.definition;
    let redo =
        bronze.renamed_in.max(bronze.rewritten_in).max(upstream.bronze.done.progress.rebuilt)
            > position.done.progress.through;
    if ticks.is_empty()
        && !redo
        && same_definition
        && position.body().sql_meaning == ticklake_sql::MEANING
        && known.is_some_and(|known| !known.fingerprint.is_empty())
    {
        return Ok(None);
    }
    ticks.retain(|tick| Some(tick) >= bronze.newest_full.as_ref());
    let shape = Arc::new(Shape::compile(contract, &bronze.source_fields(), || cx.session())?);
    let mut state = known.cloned().unwrap_or_default();
    let extent = match () {
        () if state.fingerprint != shape.fingerprint
            || redo
            || !only_adds_columns(&state.schema.0, &shape.schema) =>
        {
            Extent::Rebuild
        }
        () if state.newest_full != bronze.newest_full => Extent::Snapshot,
        () => Extent::Increment,
    };
    let from =
        if extent == Extent::Increment { ticks.first() } else { bronze.newest_full.as_ref() }
            .cloned();
    let late = state.newest_tick >= from && (extent == Extent::Snapshot || !shape.keys.is_empty());
    let files = match extent {
        Extent::Increment if ticks.is_empty() => Vec::new(),
        _ => {
            inputs::files(staging, upstream, name, from.as_ref(), late || extent == Extent::Rebuild)
                .await?
        }
    };
    cx.check_size(files.iter().map(|file| file.bytes).sum())?;
    cx.settings.observer.expect("silver", files.iter().map(|file| file.rows).sum());
    let fresh = (extent == Extent::Increment).then(|| ticks.clone());
    let reader = Arc::new(Reader {
        staging: staging.clone(),
        shape: shape.clone(),
        table: name.clone(),
        from,
        fresh,
        findings: Default::default(),
    });

    let all_files = async |layer: Layer, rows: u64| match position
        .done
        .versions
        .get(&layer.table(name))
        .filter(|_| rows > 0)
    {
        Some(version) => Ok::<_, crate::Error>(
            cx.table(&layer.table(name))
                .snapshot(*version)
                .await?
                .files
                .iter()
                .map(DataFile::without_stats)
                .collect(),
        ),
        None => Ok(Vec::new()),
    };
    let mut silver = Commit::default();
    if extent == Extent::Rebuild || (extent == Extent::Snapshot && shape.keys.is_empty()) {
        silver.remove = all_files(Layer::Silver, state.rows).await?;
        (state.index, state.small) = Default::default();
    }
    if shape.keys.is_empty() {
        silver.add = append(&reader, files.clone()).await?;
        compact::fold_into(
            &mut silver,
            staging,
            reader.folder(Layer::Silver),
            shape.schema.fields().to_vec(),
            &mut state.small,
        )
        .await?;
    } else if !files.is_empty() || extent != Extent::Increment {
        let upsert = keyed::Upsert {
            reader: reader.clone(),
            untrusted_through: bronze.other_basis_through.clone(),
        };
        state.index = upsert.run(state.index.as_ref(), files.clone(), extent, &mut silver).await?;
    }

    let findings = reader.take_findings();
    let change = stale::Change { extent, files: &files, quarantined: &findings.quarantine };
    state.stale = Box::pin(stale::update(&reader, &state, change)).await?;
    let failing = findings.reasons.into_iter().chain(findings.warnings.clone()).collect();
    state.judged = super::Judged { entry: position.done.number + 1, failing };
    let mut quarantine = Commit { add: findings.quarantine, ..Commit::default() };
    if extent != Extent::Increment {
        quarantine.remove = all_files(Layer::Quarantine, state.quarantined).await?;
        (state.warnings, state.small_quarantine) = Default::default();
    }
    let rejects = quarantine_schema(&shape.schema);
    compact::fold_into(
        &mut quarantine,
        staging,
        reader.folder(Layer::Quarantine),
        rejects.fields().to_vec(),
        &mut state.small_quarantine,
    )
    .await?;
    findings
        .warnings
        .into_iter()
        .for_each(|(rule, rows)| *state.warnings.entry(rule).or_default() += rows);

    let schema = DeltaSchema(shape.schema.clone());
    if known.is_none() || state.schema != schema {
        silver.schema = Some(schema.clone());
        quarantine.schema = Some(DeltaSchema(rejects));
    }
    let state = SilverTable {
        fingerprint: shape.fingerprint.clone(),
        schema,
        newest_full: bronze.newest_full.clone(),
        newest_tick: bronze.newest_tick.clone(),
        rows: rows_after(state.rows, &silver),
        quarantined: rows_after(state.quarantined, &quarantine),
        bronze_rows: bronze.rows,
        history_of: None,
        ..state
    };
    let write = SilverWrite {
        entry: position.done.number + 1,
        operation: match extent {
            Extent::Increment if shape.keys.is_empty() => Operation::Append,
            Extent::Increment => Operation::Upsert,
            Extent::Snapshot => Operation::Snapshot,
            Extent::Rebuild => Operation::Rebuild,
        },
        ticks: if ticks.is_empty() {
            Vec::from_iter(bronze.newest_tick.clone())
        } else {
            Vec::from_iter(ticks)
        },
        bronze_version: upstream.bronze.done.versions.get(&Layer::Bronze.table(name)).copied(),
        commits: [!silver.is_empty(), !quarantine.is_empty()],
        before: &position.body().lineage,
    };
    let lineage = lineage::silver(cx, contract, &shape, write).await?;
    let history = history::update(&reader, contract, position, upstream, extent);
    let history = Box::pin(history).await?;
    Ok(Some(Updated { state, silver, quarantine, lineage, history }))
}

fn only_adds_columns(before: &Schema, after: &Schema) -> bool {
    before.fields().iter().all(|field| after.fields().iter().any(|kept| kept == field))
}

pub(super) fn rows_after(rows: u64, commit: &Commit) -> u64 {
    let total = |files: &[DataFile]| files.iter().map(|file| file.rows).sum::<u64>();
    (rows + total(&commit.add)).saturating_sub(total(&commit.remove))
}

/// Without a key, every valid row stays, but for those that meet `deleted_when`.
async fn append(reader: &Arc<Reader>, files: Vec<DataFile>) -> Result<Vec<DataFile>> {
    let job = reader.clone();
    let written = pool::map(&reader.staging.cx, files, move |file| {
        let mut written = Vec::new();
        job.read(&file, |rows, valid| {
            let kept = UInt32Array::from_iter_values(
                valid.values().iter().copied().filter(|row| !rows.is_deleted(*row as usize)),
            );
            if !kept.is_empty() {
                written.push(job.staging.put(&job.folder(Layer::Silver), rows.to_file(&kept)?)?);
            }
            Ok(())
        })?;
        Ok(written)
    });
    Ok(written.await?.concat())
}
