//! Finds the deploys that changed how a table is made.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use serde::Serialize;
use ticklake_catalog::graph;
use ticklake_context::{Result, fingerprint};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::names::folded;
use ticklake_definition::{Contract, Definition, GoldTable};

use crate::why::Inquiry;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Deploy {
    /// Of the definition.
    pub version: u64,
    /// The files that it changed, among those that the rows depend on.
    pub files: BTreeSet<String>,
}

/// Among those after the first of `versions`. Gold's files and the mappings count only if
/// `sql_matters`, and a contract only if its table is among the `changed`.
pub(super) async fn find(
    inquiry: &Inquiry<'_>,
    versions: RangeInclusive<u64>,
    sql_matters: bool,
    changed: &BTreeSet<TableId>,
) -> Result<Vec<Deploy>> {
    let mut deploys = Vec::new();
    let mut before = None;
    for version in versions {
        let definition = inquiry.cx.definition(version).await?;
        let mut files = contract_files(inquiry, &definition, changed);
        if sql_matters {
            files.extend(gold_files(inquiry, &definition));
            files.extend(contract_files(
                inquiry,
                &definition,
                &inquiry.names[..1].iter().cloned().collect(),
            ));
        }
        if let Some(before) = before.replace(files.clone()) {
            let files: BTreeSet<_> =
                files.difference(&before).map(|(file, _)| file.clone()).collect();
            deploys.extend((!files.is_empty()).then_some(Deploy { version, files }));
        }
    }
    Ok(deploys)
}

/// Each file with a fingerprint of what in it decides rows.
type Files = BTreeSet<(String, String)>;

fn contract_files(
    inquiry: &Inquiry<'_>,
    definition: &Definition,
    tables: &BTreeSet<TableId>,
) -> Files {
    let silver = tables.iter().filter(|id| id.layer == Layer::Silver);
    let names = silver.flat_map(|id| inquiry.definition.table_names(id));
    let file = |contract: &Contract| {
        let Contract { columns, primary_key, watermark, rules, derived, deleted_when, .. } =
            contract;
        let rules = (columns, primary_key, watermark, rules, derived, deleted_when);
        (contract.file.clone(), fingerprint(&(rules, contract.timezone.name())))
    };
    names.filter_map(|id| definition.contract_of(&id).map(file)).collect()
}

fn gold_files(inquiry: &Inquiry<'_>, definition: &Definition) -> Files {
    let mut files =
        Files::from([("pipeline.yml".into(), fingerprint(&definition.session_zone.name()))]);
    let inputs = |table: &GoldTable| graph::tables_read(definition, table, Layer::Gold);
    let own_names = inquiry.names.iter().filter(|id| id.layer == Layer::Gold);
    for name in own_names.flat_map(|id| graph::upstream_of(definition, &id.name, inputs)) {
        let table = &definition.gold[&name];
        for sql in table.all_sql() {
            let file = sql.origin.rsplit_once(':').map_or(sql.origin.as_str(), |(file, _)| file);
            files.insert((file.to_owned(), fingerprint(sql)));
        }
        let lookups: Vec<_> =
            table.lookups.iter().map(|lookup| (&lookup.on, &lookup.add)).collect();
        let origens: Vec<_> = table.sources.iter().map(|source| &source.origens).collect();
        files.insert((table.file.clone(), fingerprint(&(&table.casts, lookups, origens))));

        let named = graph::names_in(table.all_sql());
        let is_named = |stem: &str| named.contains(&format!("mappings.{}", folded(stem)));
        let joined = definition
            .mappings
            .iter()
            .filter(|(stem, _)| is_named(stem))
            .map(|(_, mapping)| mapping);
        let mappings = joined.chain(table.lookups.iter().map(|lookup| &lookup.mapping));
        files.extend(mappings.map(|mapping| (mapping.file.clone(), mapping.digest.clone())));
    }
    files
}
