//! Finds the ZIPs that have been kept long enough.

use chrono::TimeDelta;
use object_store::ObjectMeta;
use ticklake_context::{Context, Result, concurrently};
use ticklake_core::control::status::{Status, StatusReader, TickStatus};
use ticklake_core::model::layout;
use ticklake_core::model::table_id::Layer;
use ticklake_definition::{Contract, Definition};

/// No upload takes this long, so its sender has died.
const UPLOAD_LIFETIME: TimeDelta = TimeDelta::days(1);

pub(super) async fn zips(cx: &Context, definition: &Definition) -> Result<Vec<ObjectMeta>> {
    if definition.contracts.values().all(|contract| days(contract).is_none()) {
        return Ok(Vec::new());
    }
    let lake = cx.lake();
    let now = cx.now();
    let reader = &StatusReader::read(lake, &cx.scope).await?;
    let mut kept = lake.list(&layout::incoming_zips(&cx.scope)).await?;
    kept.extend(lake.list(&layout::corrected_zips(&cx.scope)).await?);
    let expired = kept.into_iter().map(|object| async move {
        let Some(tick) = layout::parse_zip(&object.location) else { return Ok(None) };
        let Some(status) = reader.tick(&tick).await? else { return Ok(None) };
        // Another ZIP under the same id, such as one that was corrected, has never been loaded.
        let is_its_own = status.zip_key == lake.full_key(&object.location);
        let is_over =
            retention(definition, &status).is_some_and(|kept| now - status.queued_at >= kept);
        Ok((status.status == Status::Done && is_its_own && is_over).then_some(object))
    });
    Ok(concurrently(expired).await?.into_iter().flatten().collect())
}

pub(super) async fn uploads(cx: &Context) -> Result<Vec<ObjectMeta>> {
    let mut uploads = cx.lake().list(&layout::uploads(&cx.scope)).await?;
    uploads.retain(|upload| cx.now() - upload.last_modified > UPLOAD_LIFETIME);
    Ok(uploads)
}

/// The longest that any of a tick's tables asks for. A table that sets none asks for ever.
fn retention(definition: &Definition, status: &TickStatus) -> Option<TimeDelta> {
    let of_tables = status.tables.keys().map(|name| {
        days(definition.contracts.get(&definition.current(&Layer::Bronze.table(name)).name)?)
    });
    let longest = of_tables.collect::<Option<Vec<_>>>()?.into_iter().max()?;
    TimeDelta::try_days(longest.into())
}

fn days(contract: &Contract) -> Option<u32> {
    contract.landing.as_ref()?.retention_days
}
