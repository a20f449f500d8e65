//! A view has no rows to refresh. It is planned when its inputs change, so that a fault in its SQL
//! shows even if nothing reads it, and for its lineage.

use ticklake_catalog::{Catalog, gold_plan, require_plan};
use ticklake_context::{Result, fingerprint};
use ticklake_core::model::table_id::Layer;
use ticklake_definition::GoldTable;
use ticklake_state::{InputVersions, ViewState};
use ticklake_tables::DeltaSchema;

use crate::inputs::common_basis;
use crate::lineage;

/// `now` is the entry in the making.
pub(crate) async fn plan(
    catalog: &Catalog<'_>,
    view: &GoldTable,
    before: Option<&ViewState>,
    now: &InputVersions,
) -> Result<ViewState> {
    let name = Layer::Gold.table(&view.table).to_string();
    let inputs = catalog.input_fingerprints(vec![name.clone()]);
    let fingerprint = fingerprint(&(common_basis(catalog, now), inputs));
    if let Some(before) = before.filter(|before| before.fingerprint == fingerprint) {
        return Ok(before.clone());
    }
    let rows = require_plan(catalog.plan_table(&name).await?)?;
    let rows = gold_plan::as_storable(&rows, &catalog.definition.session_zone)?;
    let schema = DeltaSchema(gold_plan::stored_schema(&rows)?);
    let lineage = lineage::store_view(catalog, view, before.map(|before| &before.lineage)).await?;
    Ok(ViewState { fingerprint, entry: now.entry, schema, lineage })
}
