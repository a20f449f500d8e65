//! Creates and releases [`Pin`]s.

use std::collections::BTreeMap;

use ticklake_context::{Context, Error, Result, concurrently};
use ticklake_core::model::layout;
use ticklake_core::model::table_id::Layer;
use ticklake_core::store::journal::newest_done;
use ticklake_core::{PinName, Put, Stage};
use ticklake_journal::{JournalHead, read_done};
use ticklake_state::{GoldState, Pin, PinnedTable};
use ticklake_tables::DataFile;

/// Cleanup reads gold's head first and the pins after it. So if that head has not moved once the pin
/// is stored, any cleanup that could remove its files will see it.
pub(crate) async fn create(cx: &Context, name: &PinName) -> Result<Pin> {
    let taken = || {
        Error::Data(format!(
            "there is a pin {name} already: choose another name, or first run `ticklake pin {name} --release`"
        ))
    };
    if Pin::read(cx, name).await?.is_some() {
        return Err(taken());
    }
    loop {
        let gold = JournalHead::<GoldState>::newest(cx).await?;
        let pin = capture(cx, name, &gold).await?;
        let key = layout::pin_record(&cx.scope, name, pin.revision);
        if matches!(cx.lake().create(&key, &pin).await?, Put::Existing(other) if other.created_at != pin.created_at)
        {
            return Err(taken());
        }
        if newest_done(cx.lake(), &cx.scope, Stage::Gold).await?.number == gold.done.number {
            return Ok(pin);
        }
        cx.lake().delete(&key).await?;
    }
}

/// Gold as `gold` left it, and the silver that it was made from.
async fn capture(cx: &Context, name: &PinName, gold: &JournalHead<GoldState>) -> Result<Pin> {
    let refuse = |why: &str| Err(Error::Data(format!("nothing was pinned, since {why}")));
    if gold.state().silver_entry == 0 {
        return refuse("silver and gold have not run yet: run a tick first");
    }
    if gold.state().partial {
        return refuse("only some of gold's steps have run: run `ticklake run` first");
    }
    let silver = read_done(cx, Stage::Silver, gold.state().silver_entry).await?;
    if let Some(failure) =
        silver.progress.failures.values().chain(gold.done.progress.failures.values()).next()
    {
        return refuse(&format!("a table is behind the others; mend it first. {}", failure.reason));
    }

    let in_silver = silver.versions.iter().filter(|(id, _)| id.layer != Layer::Quarantine);
    let snapshots = in_silver.map(|(id, version)| async move {
        let snapshot = cx.table(id).snapshot(*version).await?;
        let files = snapshot.files.iter().map(DataFile::without_stats).collect();
        Ok((id.clone(), PinnedTable { schema: snapshot.schema, files, own_folder: None }))
    });
    let mut tables = BTreeMap::from_iter(concurrently(snapshots).await?);
    for (name, table) in &gold.state().tables {
        let pinned = PinnedTable {
            schema: table.schema.clone(),
            files: table.all_files(),
            own_folder: None,
        };
        tables.insert(Layer::Gold.table(name), pinned);
    }
    for (id, table) in &tables {
        cx.check_files(&cx.folder(id), &table.files).await?;
    }
    Ok(Pin {
        name: name.clone(),
        revision: 1,
        created_at: cx.now(),
        definition: gold.done.progress.definition,
        batch: silver.progress.through,
        tables,
        erased_at: None,
        removed: Vec::new(),
    })
}

/// Returns whether there was such a pin. The next cleanup removes the files that only it kept.
pub(crate) async fn release(cx: &Context, name: &PinName) -> Result<bool> {
    let existed = delete_records(cx, name, u64::MAX).await? > 0;
    let files = cx.lake().list(&layout::pin_files(&cx.scope, name)).await?;
    cx.lake().delete_all(files.into_iter().map(|file| file.location).collect()).await?;
    Ok(existed)
}

/// Those of revisions `before` this one, oldest first, so that an earlier one never counts again.
pub(crate) async fn delete_records(cx: &Context, name: &PinName, before: u64) -> Result<usize> {
    let records = cx.lake().list(&layout::pin_records(&cx.scope)).await?;
    let parsed = records.iter().filter_map(|record| layout::parse_pin_record(&record.location));
    let mut revisions: Vec<_> = parsed
        .filter(|(own, revision)| own == name && *revision < before)
        .map(|(_, revision)| revision)
        .collect();
    revisions.sort_unstable();
    for revision in &revisions {
        cx.lake().delete(&layout::pin_record(&cx.scope, name, *revision)).await?;
    }
    Ok(revisions.len())
}
