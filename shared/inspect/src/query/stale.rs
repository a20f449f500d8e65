//! `stale.<table>` in a query: each stale key, with the order of the quarantined row that is newer.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use ticklake_catalog::{Catalog, Resolved};
use ticklake_context::{Context, Error, Result};
use ticklake_core::model::table_id::Layer;
use ticklake_definition::{Contract, Definition};
use ticklake_journal::JournalHead;
use ticklake_sql::{Query, Relation};
use ticklake_state::{SilverState, StaleKeys, columns};

/// The views that a query names.
pub(super) async fn views(
    catalog: &Catalog<'_>,
    cx: &Context,
    query: &Query,
) -> Result<BTreeMap<String, Relation>> {
    let mut views = BTreeMap::new();
    for name in query.tables() {
        if let Some(table) = name.strip_prefix("stale.") {
            views.insert(name.clone(), view(catalog, cx, &name, &format!("silver.{table}")).await?);
        }
    }
    Ok(views)
}

async fn view(catalog: &Catalog<'_>, cx: &Context, name: &str, table: &str) -> Result<Relation> {
    let unknown = || {
        Error::Data(format!("there is no table {name}: only a contract with a key has stale keys"))
    };
    let silver = JournalHead::<SilverState>::newest(cx).await?;
    let id = catalog.table_id(table);
    let id = id.ok_or_else(unknown)?;
    let keyed = |definition: &Definition| {
        let contract = definition.contracts.get(&definition.current(&id).name);
        contract.filter(|contract| !contract.primary_key.is_empty()).cloned().ok_or_else(unknown)
    };
    let Some(state) = silver.state().tables.get(&id.name) else {
        let contract = keyed(&catalog.definition)?;
        let known = match catalog.resolve(table).await? {
            Resolved::Known(relation) => relation.fields().to_vec(),
            Resolved::AwaitingColumns(fields) => fields,
        };
        return Ok(Relation::empty(name, fields(&contract, &known))?);
    };
    let contract = keyed(&cx.definition(silver.done.progress.definition).await?)?;
    let mut fields = fields(&contract, state.schema.0.fields());
    fields.push(columns::field(StaleKeys::SERVED, DataType::Boolean));
    let folder = cx.state_folder(&Layer::Silver.table(&id.name));
    let all = Relation::of_files(name, Arc::new(Schema::new(fields)), &folder, &state.stale.files)?;
    let mut shown = all.columns();
    let (_, served) = shown.pop().ok_or_else(unknown)?;
    Ok(all.filter(served)?.select(shown)?)
}

/// The key, the watermark and the place, in the types that `silver` gives them.
fn fields(contract: &Contract, silver: &[FieldRef]) -> Vec<FieldRef> {
    let names = contract.primary_key.iter().chain(&contract.watermark).map(String::as_str);
    let mut fields = Vec::new();
    for name in names.chain(columns::SILVER[1..].iter().copied()) {
        if columns::position(&fields, name).is_none() {
            let known = columns::position(silver, name).map(|at| silver[at].clone());
            fields.push(known.unwrap_or_else(|| columns::field(name, DataType::Null)));
        }
    }
    fields
}
