//! Reads text columns as views of their pages, for operators that only compare them.
//!
//! Otherwise each row's text is copied out of its dictionary first. All other operators and functions
//! get plain texts.

mod filters;
mod keys;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableScan};

pub(crate) use self::filters::in_filters;
pub(crate) use self::keys::in_group_keys;
use crate::{Files, Result};

/// The same scan with its chosen texts as views, and their names. `None` if there is no such text.
fn scan_of_views(
    scan: &TableScan,
    is_chosen: impl Fn(&Files, &str) -> bool,
) -> Result<Option<(LogicalPlan, HashSet<&str>)>> {
    let Ok(table) = source_as_provider(&scan.source) else { return Ok(None) };
    let Some(files) = table.downcast_ref::<Files>() else { return Ok(None) };
    let fields = scan.projected_schema.fields().iter();
    let texts = fields.filter(|field| *field.data_type() == DataType::Utf8);
    let names = texts.map(|field| field.name().as_str());
    let chosen: HashSet<_> = names.filter(|name| is_chosen(files, name)).collect();
    if chosen.is_empty() || files.is_labelled() || scan.fetch.is_some() {
        return Ok(None);
    }
    let source = provider_as_source(Arc::new(files.with_views(&chosen)));
    let views = LogicalPlanBuilder::scan(scan.table_name.clone(), source, scan.projection.clone())?;
    Ok(Some((views.build()?, chosen)))
}
