//! What a definition gives the dashboards and jobs that `pipeline.yml` declares, and which of them it
//! would break.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::{DataType, FieldRef};
use ticklake_core::layout::{Layer, TableId};
use ticklake_definition::names::folded;
use ticklake_definition::{Consumer, ConsumerRead, GoldTable, Renamed, Sql};
use ticklake_sql::Relation;

use crate::catalog::{Catalog, Found};
use crate::columns::{self, ORIGEM};
use crate::gold::plan::{self, THIS};
use crate::{Checked, Result};

/// For each consumer, the type of each column that it reads; `Null` where that is not declared.
pub type Consumed = BTreeMap<String, BTreeMap<String, DataType>>;

enum Offer {
    Absent,
    Unknown,
    Columns(Vec<FieldRef>),
}

/// `failed` are the tables whose own SQL has a problem.
pub(crate) async fn check(catalog: &Catalog<'_>, mut failed: BTreeSet<TableId>, to: &mut Checked) {
    let definition = &catalog.definition;
    for table in plan::in_order(definition).unwrap_or_default() {
        let fails = |layer: Layer| {
            let inputs = plan::reads(definition, table, layer);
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
                to.problems.push(breaks(consumer, read, &format!("{table} cannot be built")))
            } else {
                judge(catalog, consumer, read, &table, to).await
            }
        }
    }
}

async fn judge(
    catalog: &Catalog<'_>,
    consumer: &Consumer,
    read: &ConsumerRead,
    table: &TableId,
    to: &mut Checked,
) {
    let origin = &read.origin;
    let who = who(consumer);
    let what = named(read);
    let gone = |what| format!("there would be no {what}; keep it, or take it out of `reads`");
    let mut fields = match offer(catalog, table).await {
        Offer::Columns(fields) => fields,
        Offer::Absent => return to.problems.push(breaks(consumer, read, &gone("such table"))),
        Offer::Unknown if read.column.is_none() => return,
        Offer::Unknown => {
            let why = format!("the columns of {table} are known only once it has rows");
            return to.notes.push(format!("{origin}: {what} was not checked for {who}: {why}"));
        }
    };
    let mut now = table.to_string();
    if let Some(column) = &read.column {
        let renames = catalog.definition.renamed_columns(table);
        let column = Renamed::current_of(&renames, column).unwrap_or(column);
        let Some(at) = columns::position(&fields, column) else {
            return to.problems.push(breaks(consumer, read, &gone("such column")));
        };
        fields = vec![fields[at].clone()];
        now = format!("{table}.{column}");
    }
    if folded(&now) != folded(&what) {
        to.notes.push(format!(
            "{origin}: {who} reads {what}, which is now {now}; outside ticklake's SQL it needs the new name"
        ));
    }
    let typed = fields.iter().map(|f| (format!("{table}.{}", f.name()), f.data_type().clone()));
    to.consumed.entry(who).or_default().extend(typed);
}

/// Warnings for the consumers whose columns change type, or leave a table that they read whole.
pub fn changes(before: &Consumed, after: &Consumed) -> Vec<String> {
    let mut warnings = Vec::new();
    for (who, (before, after)) in before.iter().filter_map(|(w, b)| Some((w, (b, after.get(w)?)))) {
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

pub(crate) fn who(Consumer { kind, name, owner, .. }: &Consumer) -> String {
    format!("{kind} {name} (owner: {owner})")
}

fn named(read: &ConsumerRead) -> String {
    read.column.as_ref().map_or(read.table.to_string(), |name| format!("{}.{name}", read.table))
}

fn breaks(consumer: &Consumer, read: &ConsumerRead, why: &str) -> String {
    format!("{}: {} would break: it reads {}, and {why}", read.origin, who(consumer), named(read))
}

async fn offer(catalog: &Catalog<'_>, table: &TableId) -> Offer {
    let definition = &catalog.definition;
    // Bronze takes whatever tables and columns arrive.
    if matches!(table.layer, Layer::Bronze | Layer::Control) {
        return Offer::Unknown;
    }
    if let Ok(Found::Known(planned)) = catalog.find(&table.to_string()).await {
        return Offer::Columns(planned.fields().to_vec());
    }
    let names = match table.layer {
        Layer::Gold => match definition.gold.get(&table.name) {
            Some(gold) => gold_names(catalog, gold).await.ok().flatten(),
            None => return Offer::Absent,
        },
        _ => {
            let Some(contract) = definition.contract_of(table) else {
                return Offer::Absent;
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
    names.map_or(Offer::Unknown, |names| Offer::Columns(untyped(&names)))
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
    let mut names = vec![ORIGEM.to_owned()];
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
    let result = catalog.plan_supposing(&plan::parse(sql)?, this, Some(UNARRIVED)).await?;
    let result = result.filter(|result| result.column(UNARRIVED).is_none());
    Ok(result.map(|result| result.fields().iter().map(|field| field.name().clone()).collect()))
}
