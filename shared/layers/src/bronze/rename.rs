//! Carries a renamed table's rows over to its new name, in a batch that has no ticks.
//!
//! The files are copied within the store, and the table of the old name stays as it was, since
//! bronze gives nothing up. Ticks that came under the new name before the deploy have made a table
//! of their own, which the old rows then join.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{FieldRef, Schema};
use ticklake_core::TableName;
use ticklake_core::layout::Layer;
use ticklake_definition::{Contract, Definition};
use ticklake_tables::{DataFile, DeltaSchema, StoredFile};
use ticklake_values::{Reading, Rescued, convert, text_at, widen};

use super::{BronzeBody, BronzeTable};
use crate::compact::read_as;
use crate::journal::{Position, together};
use crate::staging::Staging;
use crate::{Result, columns, pool};

/// The tables that bronze still has under a name which `definition` calls a previous one, or
/// which it does not know while it has a contract for a name that they had: a rename undone.
pub(super) fn due<'a>(
    body: &'a BronzeBody,
    definition: &'a Definition,
) -> Vec<(&'a TableName, &'a Contract)> {
    let names = definition.contracts.values().flat_map(|contract| {
        contract.previous_names.iter().map(|previous| (previous, contract.as_ref()))
    });
    let undone = body.tables.iter().filter_map(|(name, table)| {
        let contract = table.former_names.keys().find_map(|old| definition.contracts.get(old))?;
        let known = definition.current(&Layer::Bronze.table(name)).name;
        (!definition.contracts.contains_key(&known)).then_some((name, contract.as_ref()))
    });
    names.filter(|(previous, _)| body.tables.contains_key(*previous)).chain(undone).collect()
}

/// The files of a bronze table at `position`.
pub(super) async fn files(
    staging: &Staging,
    position: &Position<BronzeBody>,
    name: &TableName,
) -> Result<Vec<DataFile>> {
    let table = Layer::Bronze.table(name);
    match position.done.versions.get(&table) {
        Some(version) => Ok(staging.cx.table(&table).snapshot(*version).await?.files),
        None => Ok(Vec::new()),
    }
}

/// The state of one table with the rows of both, whose `live_rows` must count from the same tick.
/// `kept` has files that cannot change, so where the two differ in a type, its type stands.
pub(super) fn united(kept: &BronzeTable, moved: &BronzeTable) -> BronzeTable {
    let mut fields = kept.source_fields();
    let mut unsettled = kept.unsettled.clone();
    for field in moved.source_fields() {
        let settled = !moved.unsettled.contains(field.name());
        let Some(at) = columns::position(&fields, field.name()) else {
            unsettled.extend((!settled).then(|| field.name().clone()));
            fields.push(field);
            continue;
        };
        if settled {
            let kind = if unsettled.remove(fields[at].name()) {
                field.data_type().clone()
            } else {
                widen(fields[at].data_type(), field.data_type())
            };
            fields[at] = columns::field(fields[at].name(), kind);
        }
    }
    let newest_tick = kept.newest_tick.clone().max(moved.newest_tick.clone());
    BronzeTable {
        schema: DeltaSchema(Arc::new(Schema::new(columns::with_added(&fields, &columns::BRONZE)))),
        unsettled,
        newest_full: kept.newest_full.clone().max(moved.newest_full.clone()),
        other_basis_through: newest_tick.clone(),
        newest_tick,
        rows: kept.rows + moved.rows,
        live_rows: kept.live_rows + moved.live_rows,
        aliases: &kept.aliases | &moved.aliases,
        ..kept.clone()
    }
}

/// Stages `files`, of the table `from` called `previous`, for the contract's table `to`.
pub(super) async fn carry(
    staging: &Staging,
    (previous, from): (&TableName, &BronzeTable),
    (contract, to): (&Contract, &BronzeTable),
    files: Vec<DataFile>,
) -> Result<Vec<DataFile>> {
    staging.cx.check_size(files.iter().map(|file| file.bytes).sum())?;
    let [source, target] =
        [previous, &contract.table].map(|name| staging.cx.folder(&Layer::Bronze.table(name)));
    let before = from.stored_fields();
    let after = to.stored_fields();
    if before.iter().all(|field| after.contains(field)) {
        return together(files.iter().map(|file| staging.copy(&source, file, &target))).await;
    }
    let job = staging.clone();
    let how = Reading { zone: contract.timezone, declared: false };
    let rewrite = move |file| {
        job.put_batch(&target, &converted(&job.fetch(&source, &file)?, &before, &after, how)?)
    };
    pool::map(&staging.cx, files, rewrite).await
}

/// A file's rows in other types. A value that does not fit is rescued, as it is at load.
fn converted(
    file: &StoredFile,
    before: &[FieldRef],
    after: &[FieldRef],
    how: Reading,
) -> Result<RecordBatch> {
    let earlier = read_as(file, &columns::added(columns::RESCUED), None)?;
    let mut rescued = Rescued::from_column(earlier.as_string())?;
    let mut arrays = Vec::new();
    for field in after.iter().filter(|field| field.name() != columns::RESCUED) {
        let own = columns::position(before, field.name()).map_or(field, |at| &before[at]);
        let stored = read_as(file, own, None)?;
        let converted = convert(&stored, field.data_type(), how)?;
        for row in converted.lost {
            rescued.add(own.name(), row, text_at(&stored, row).unwrap_or_default());
        }
        arrays.push((field.name(), converted.array, true));
    }
    let name = columns::RESCUED.to_owned();
    arrays.push((&name, Arc::new(rescued.to_column(file.rows())), true));
    Ok(RecordBatch::try_from_iter_with_nullable(arrays)?)
}
