//! Carries a renamed table's rows over to its new name, in a batch that has no ticks.
//!
//! The files are copied within the store, and the table of the old name is retired. Ticks that came
//! under the new name before the deploy have made a table of their own, which the old rows then join.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{FieldRef, Schema};
use ticklake_context::{Result, concurrently};
use ticklake_core::TableName;
use ticklake_core::model::table_id::Layer;
use ticklake_definition::{Contract, Definition};
use ticklake_journal::{JournalHead, NewEntry, Staging};
use ticklake_state::{BronzeState, BronzeTableState, columns, read_as};
use ticklake_tables::{DataFile, DeltaSchema, StoredFile};
use ticklake_values::{Inferred, Reading, Rescued, convert, text_at, widen};

use crate::{live_rows, rewrite};
use std::ops::Bound;

/// Each table that has to move, with the contract of the name that it moves to.
pub(crate) fn due<'a>(
    bronze: &'a BronzeState,
    definition: &'a Definition,
) -> Vec<(&'a TableName, &'a Contract)> {
    let mut moves = Vec::new();
    for contract in definition.contracts.values() {
        let stored =
            contract.previous_names.iter().filter(|name| bronze.tables.contains_key(*name));
        moves.extend(stored.map(|previous| (previous, contract.as_ref())));
    }
    // A rename was undone where the definition knows a table only by a name that it once had.
    for (name, table) in &bronze.tables {
        let current_name = definition.current(&Layer::Bronze.table(name)).name;
        if !definition.contracts.contains_key(&current_name)
            && let Some(contract) =
                table.former_names.keys().find_map(|old| definition.contracts.get(old))
        {
            moves.push((name, contract.as_ref()));
        }
    }
    moves
}

/// Adds the move of the table `previous` to `new`, the batch after `head`.
pub(crate) async fn stage(
    staging: &Staging,
    head: &JournalHead<BronzeState>,
    new: &mut NewEntry<BronzeState>,
    previous: &TableName,
    contract: &Contract,
) -> Result<()> {
    let name = &contract.table;
    let table = Layer::Bronze.table(name);
    let Some(mut moved) = new.state.tables.remove(previous) else { return Ok(()) };
    let files = head.files(&staging.cx, &Layer::Bronze.table(previous)).await?;

    let mut state = moved.clone();
    if let Some(mut kept) = new.state.tables.remove(name) {
        // The newer of the two tables' full ticks supersedes the older rows of both.
        match kept.newest_full.cmp(&moved.newest_full) {
            Ordering::Greater if let Some(full) = &kept.newest_full => {
                moved.live_rows =
                    live_rows::count(staging, previous, files.clone(), Bound::Excluded(full))
                        .await?;
            }
            Ordering::Less if let Some(full) = &moved.newest_full => {
                let own = rewrite::files_after(&staging.cx, head, &new.commits, name).await?;
                kept.live_rows =
                    live_rows::count(staging, name, own, Bound::Excluded(full)).await?;
            }
            _ => {}
        }
        state = united(&kept, &moved);
    }

    let files = copy_files(staging, files, previous, &moved, contract, &state).await?;
    new.commits.entry(table).or_default().add.extend(files);
    state.renamed_in = head.next_number();
    state.former_names.extend(moved.former_names);
    state.former_names.insert(previous.clone(), state.renamed_in);
    state.former_names.remove(name);
    new.state.tables.insert(name.clone(), state);
    Ok(())
}

/// The state of one table with the rows of both, whose `live_rows` must count from the same tick.
/// `kept` has files that cannot change, so where the two differ in a type, its type stands.
fn united(kept: &BronzeTableState, moved: &BronzeTableState) -> BronzeTableState {
    let mut fields = kept.source_fields();
    let mut all_null_columns = kept.all_null_columns.clone();
    for field in moved.source_fields() {
        let has_values = !moved.all_null_columns.contains(field.name());
        let Some(at) = columns::position(&fields, field.name()) else {
            all_null_columns.extend((!has_values).then(|| field.name().clone()));
            fields.push(field);
            continue;
        };
        if has_values {
            let kind = if all_null_columns.remove(fields[at].name()) {
                field.data_type().clone()
            } else {
                widen(fields[at].data_type(), field.data_type())
            };
            fields[at] = columns::field(fields[at].name(), kind);
        }
    }
    let with_newer_snapshot = if kept.newest_full < moved.newest_full { moved } else { kept };
    let newest_tick = kept.newest_tick.clone().max(moved.newest_tick.clone());
    let mut united = BronzeTableState {
        schema: DeltaSchema(Arc::new(Schema::new(columns::with_added(&fields, &columns::BRONZE)))),
        all_null_columns,
        newest_full: with_newer_snapshot.newest_full.clone(),
        last_part: with_newer_snapshot.last_part.clone(),
        old_hashes_through: newest_tick.clone(),
        newest_tick,
        rows: kept.rows + moved.rows,
        live_rows: kept.live_rows + moved.live_rows,
        aliases: &kept.aliases | &moved.aliases,
        ..kept.clone()
    };
    let sides = [kept, moved].map(|table| (table, table.source_fields()));
    for field in &fields {
        let own = sides.iter().filter_map(|(table, own)| {
            Some(table.inferred_type(&own[columns::position(own, field.name())?]))
        });
        united.set_inferred_type(field, own.fold(Inferred::Open, Inferred::join));
    }
    united
}

/// Stages `files`, of the table `from` called `previous`, for the contract's table `to`.
async fn copy_files(
    staging: &Staging,
    files: Vec<DataFile>,
    previous: &TableName,
    from: &BronzeTableState,
    contract: &Contract,
    to: &BronzeTableState,
) -> Result<Vec<DataFile>> {
    let cx = &staging.cx;
    cx.check_size(files.iter().map(|file| file.bytes).sum())?;
    let source = cx.folder(&Layer::Bronze.table(previous));
    let target = cx.folder(&Layer::Bronze.table(&contract.table));
    let before = from.stored_fields();
    let after = to.stored_fields();
    if before.iter().all(|field| after.contains(field)) {
        return concurrently(files.iter().map(|file| staging.copy(&source, file, &target))).await;
    }
    let job = staging.clone();
    let how = Reading { zone: contract.timezone, declared: false };
    let rewrite = move |file| {
        let rows = converted(&job.fetch(&source, &file)?, &before, &after, how)?;
        job.put_batch(&target, &rows)
    };
    cx.pool.map(files, rewrite).await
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

/// For each name that bronze has given up, the table that has its rows.
pub(crate) fn renamed_to(bronze: &BronzeState) -> BTreeMap<TableName, TableName> {
    let mut renamed_to = BTreeMap::new();
    for (name, table) in &bronze.tables {
        let given_up = table.former_names.keys().filter(|old| !bronze.tables.contains_key(*old));
        renamed_to.extend(given_up.map(|old| (old.clone(), name.clone())));
    }
    renamed_to
}
