//! `ticklake lineage --personal`: where personal data flows.

use std::collections::BTreeMap;

use serde_json::json;
use ticklake_lineage::Zone;

use crate::failure::Result;
use crate::options::{self, Options};
use crate::output;

/// With `direct_only`, not what a personal column merely filters, joins or groups.
pub async fn run(options: &Options, direct_only: bool) -> Result<()> {
    let engine = options::engine(options.read_lake()?, options::settings()?);
    let cx = engine.context(&options.scope());
    let graph = ticklake_inspect::lineage(&cx, None).await?;
    let definition = cx.current_definition().await?;
    let fed = ticklake_inspect::fed_by_personal(&graph, &definition, direct_only).into_iter();
    let fed = fed.filter(|(node, _)| matches!(node.zone(), Some(Zone::Gold | Zone::External)));
    let fed = BTreeMap::from_iter(fed.map(|(node, from)| (node.to_string(), Vec::from_iter(from))));
    if options.json {
        let rows = fed.iter().map(|(node, from)| json!({"node": node, "personal": from}));
        return output::json(&rows.collect::<Vec<_>>());
    }
    if fed.is_empty() {
        return output::line("no gold column or consumer is fed by a `personal` column");
    }
    let rows = fed.into_iter().map(|(node, from)| vec![node, from.join(", ")]);
    output::table(&["column or consumer", "fed by"], |_| false, rows)
}
