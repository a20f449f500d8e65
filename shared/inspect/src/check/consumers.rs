//! What a definition gives the dashboards and jobs that `pipeline.yml` declares, and which of them it
//! would break.

use std::collections::BTreeSet;

use arrow::datatypes::{DataType, FieldRef};
use ticklake_catalog::gold_plan::{self, THIS};
use ticklake_catalog::{Catalog, Resolved, graph};
use ticklake_context::Result;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::names::folded;
use ticklake_definition::{Consumer, ConsumerRead, GoldTable, Renamed, Sql};
use ticklake_sql::Relation;
use ticklake_state::columns::{self, ORIGEM};

use super::{Checked, Consumed};

enum TableColumns {
    /// The definition has no such table.
    Absent,
    /// They are known only once the table has rows.
    Unknown,
    Known(Vec<FieldRef>),
}

/// `failed` are the tables whose own SQL has a problem.
pub(super) async fn check(
    catalog: &Catalog<'_>,
    mut failed: BTreeSet<TableId>,
    checked: &mut Checked,
) {
    let definition = &catalog.definition;
    for table in graph::in_dependency_order(definition).unwrap_or_default() {
        let fails = |layer: Layer| {
            let inputs = graph::tables_read(definition, table, layer);
            inputs.iter().any(|input| failed.contains(&layer.table(input)))
        };
        if fails(Layer::Silver) || fails(Layer::Gold) {
            failed.insert(Layer::Gold.table(&table.table));
        }
    }
    for consumer in &definition.consumers {
        for read in &consumer.reads {
            let table = definition.current(&read.table);
            if failed.contains(&table) {
                checked.problems.push(breaks(consumer, read, &format!("{table} cannot be built")))
            } else {
                check_read(catalog, consumer, read, &table, checked).await
            }
        }
    }
}

async fn check_read(
    catalog: &Catalog<'_>,
    consumer: &Consumer,
    read: &ConsumerRead,
    table: &TableId,
    checked: &mut Checked,
) {
    let origin = &read.origin;
    let who = describe_consumer(consumer);
    let what = named(read);
    if graph::view_called(&catalog.definition, &table.to_string()).is_some() {
        checked.notes.push(format!(
            "{origin}: {who} reads {table}, a view, which only ticklake's SQL can read: take out `view: true` if it needs a Delta table"
        ));
    }
    let gone = |what| format!("there would be no {what}; keep it, or take it out of `reads`");
    let mut fields = match table_columns(catalog, table).await {
        TableColumns::Known(fields) => fields,
        TableColumns::Absent => {
            return checked.problems.push(breaks(consumer, read, &gone("such table")));
        }
        TableColumns::Unknown if read.column.is_none() => return,
        TableColumns::Unknown => {
            let why = format!("the columns of {table} are known only once it has rows");
            return checked
                .notes
                .push(format!("{origin}: {what} was not checked for {who}: {why}"));
        }
    };
    let mut now = table.to_string();
    if let Some(column) = &read.column {
        let renames = catalog.definition.renamed_columns(table);
        let column = Renamed::current_of(&renames, column).unwrap_or(column);
        let Some(at) = columns::position(&fields, column) else {
            return checked.problems.push(breaks(consumer, read, &gone("such column")));
        };
        fields = vec![fields[at].clone()];
        now = format!("{table}.{column}");
    }
    if folded(&now) != folded(&what) {
        checked.notes.push(format!(
            "{origin}: {who} reads {what}, which is now {now}; outside ticklake's SQL it needs the new name"
        ));
    }
    let typed = fields.iter().map(|f| (format!("{table}.{}", f.name()), f.data_type().clone()));
    checked.consumed.entry(who).or_default().extend(typed);
}

/// Warnings for the consumers whose columns change type, or leave a table that they read whole.
pub fn consumer_changes(before: &Consumed, after: &Consumed) -> Vec<String> {
    let mut warnings = Vec::new();
    for (who, before) in before {
        let Some(after) = after.get(who) else { continue };
        for (column, old) in before {
            let change = match after.get(column) {
                None => "would be gone".to_owned(),
                Some(new) if new == old || new.is_null() || old.is_null() => continue,
                Some(new) => format!("would change from {old} to {new}"),
            };
            warnings.push(format!("{who} may break: {column}, which it reads, {change}"));
        }
    }
    warnings
}

/// A consumer as messages name it.
pub fn describe_consumer(Consumer { kind, name, owner, .. }: &Consumer) -> String {
    format!("{kind} {name} (owner: {owner})")
}

fn named(read: &ConsumerRead) -> String {
    read.column.as_ref().map_or(read.table.to_string(), |name| format!("{}.{name}", read.table))
}

fn breaks(consumer: &Consumer, read: &ConsumerRead, why: &str) -> String {
    format!(
        "{}: {} would break: it reads {}, and {why}",
        read.origin,
        describe_consumer(consumer),
        named(read)
    )
}

async fn table_columns(catalog: &Catalog<'_>, table: &TableId) -> TableColumns {
    let definition = &catalog.definition;
    // Bronze takes whatever tables and columns arrive.
    if matches!(table.layer, Layer::Bronze | Layer::Control) {
        return TableColumns::Unknown;
    }
    if let Ok(Resolved::Known(planned)) = catalog.resolve(&table.to_string()).await {
        return TableColumns::Known(planned.fields().to_vec());
    }
    let names = match table.layer {
        Layer::Gold => match definition.gold.get(&table.name) {
            Some(gold) => gold_names(catalog, gold).await.ok().flatten(),
            None => return TableColumns::Absent,
        },
        _ => {
            let Some(contract) = definition.contract_of(table) else {
                return TableColumns::Absent;
            };
            let own = contract.columns.iter().map(|column| column.name.as_str());
            let own = own.chain(contract.derived.iter().map(|(name, _)| name.as_str()));
            let rejects = [columns::RESCUED, columns::FAILED_RULES];
            let rejects = rejects.into_iter().filter(|_| table.layer == Layer::Quarantine);
            let dates = ticklake_definition::history::COLUMNS;
            let dates = dates.into_iter().filter(|_| definition.history_of(table).is_some());
            let names = own.chain(columns::SILVER).chain(rejects).chain(dates).map(str::to_owned);
            (!contract.columns.is_empty()).then(|| names.collect())
        }
    };
    names.map_or(TableColumns::Unknown, |names| TableColumns::Known(untyped(&names)))
}

fn untyped(names: &[String]) -> Vec<FieldRef> {
    let mut fields = Vec::new();
    for name in names {
        if columns::position(&fields, name).is_none() {
            fields.push(columns::field(name, DataType::Null));
        }
    }
    fields
}

/// The columns of a gold table whose inputs declare no types, where its SQL spells them out.
async fn gold_names(catalog: &Catalog<'_>, table: &GoldTable) -> Result<Option<Vec<String>>> {
    let mut names = Vec::from_iter(table.has_origem().then(|| ORIGEM.to_owned()));
    for source in &table.sources {
        let Some(own) = selected(catalog, &source.sql, None).await? else { return Ok(None) };
        names.extend(own);
    }
    names.extend(table.lookups.iter().flat_map(|lookup| &lookup.add).map(|add| add.name.clone()));
    for enrichment in &table.enrichments {
        let this = Relation::empty(THIS, untyped(&names))?;
        let Some(all) = selected(catalog, &enrichment.sql, Some(&this)).await? else {
            return Ok(None);
        };
        names = all;
    }
    let renames = &table.renamed_columns;
    let current = |name: &String| Renamed::current_of(renames, name).unwrap_or(name).clone();
    Ok(Some(names.iter().map(current).collect()))
}

/// `None` where a `*` may stand for columns that have not arrived. Such a table is planned with one
/// more, which then shows in the result.
async fn selected(
    catalog: &Catalog<'_>,
    sql: &Sql,
    this: Option<&Relation>,
) -> Result<Option<Vec<String>>> {
    const UNARRIVED: &str = "(columns that have not arrived)";
    let result = catalog.plan_supposing(&gold_plan::parse(sql)?, this, Some(UNARRIVED)).await?;
    let result = result.filter(|result| result.column(UNARRIVED).is_none());
    Ok(result.map(|result| result.fields().iter().map(|field| field.name().clone()).collect()))
}
