//! One query over many orgs, for an operator. Each table is all of theirs, with a column `org_id`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::logical_expr::lit;
use futures::{StreamExt, TryStreamExt};
use ticklake_catalog::{Catalog, Resolved, gold_plan};
use ticklake_context::{Context, Error, Result, fingerprint};
use ticklake_core::OrgId;
use ticklake_core::model::table_id::Layer;
use ticklake_definition::SessionZone;
use ticklake_definition::names::folded;
use ticklake_sql::{Files, Query, Relation};
use ticklake_state::columns;

use super::describe::Statement;
use super::{Answer, catalog_for, rows_of};

const ORG_ID: &str = "org_id";
/// The name of a table's own column of that name.
const OWN_ORG_ID: &str = "own_org_id";
const ORGS_AT_ONCE: usize = 32;

/// What one org has under a name.
enum Part {
    /// Those of all orgs with one schema are read in one scan, which keeps the plan small.
    Stored(SchemaRef, Files),
    Planned(Box<Relation>),
}

/// `cx` is of an org without an overlay. Its definition gives the time zone, and the columns of a
/// table that none of the `orgs` has.
pub async fn query_all_orgs(cx: &Context, orgs: Vec<OrgId>, sql: &str) -> Result<Answer> {
    let statement = Statement::parse(sql)?;
    let definition = cx.current_definition().await?;
    let mut catalog = Catalog::new(cx, definition, &Layer::ALL, BTreeMap::new(), BTreeMap::new());
    if let Some(query) = statement.query() {
        let zone = catalog.definition.session_zone.clone();
        let orgs = orgs_kept(cx, query, orgs, &zone).await?;
        let reads = orgs.iter().map(async |org| {
            let parts = Box::pin(parts_of(&cx.of_org(org), query)).await;
            parts.map_err(|error| error.at(format_args!("org {org}")))
        });
        let found: Vec<_> =
            futures::stream::iter(reads).buffered(ORGS_AT_ONCE).try_collect().await?;
        let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (org, parts) in orgs.iter().zip(found) {
            parts
                .into_iter()
                .for_each(|(name, part)| by_name.entry(name).or_default().push((org, part)));
        }
        let mut given = BTreeMap::new();
        for name in query.tables().into_iter().filter(|name| name.contains('.')) {
            let table = match by_name.remove(&name) {
                Some(parts) => united(&name, parts, &zone)?,
                None => without_rows(&catalog, &name).await?,
            };
            given.insert(name, table);
        }
        catalog.given = given;
    }
    Answer::of(cx.session()?, &rows_of(&catalog, &statement).await?).await
}

/// Of the others, not even a journal is read.
async fn orgs_kept(
    cx: &Context,
    query: &Query,
    orgs: Vec<OrgId>,
    zone: &SessionZone,
) -> Result<Vec<OrgId>> {
    let session = cx.session()?;
    let ids: ArrayRef = Arc::new(StringArray::from_iter_values(orgs.iter().map(OrgId::as_str)));
    let mut table = Relation::of_batch("orgs", RecordBatch::try_from_iter([(ORG_ID, ids)])?)?;
    for text in query.conditions_on(ORG_ID) {
        // One that cannot stand alone is left to the query itself.
        if let Ok(condition) = session.condition_on(&table, &text, std::iter::empty(), zone) {
            table = table.filter(condition)?;
        }
    }
    let batches: Vec<_> = session.run(&table).await?.try_collect().await?;
    let ids = batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>().iter().flatten());
    Ok(ids.filter_map(|id| id.parse().ok()).collect())
}

/// A table that the org lacks, as one that another's overlay adds, is left out.
async fn parts_of(cx: &Context, query: &Query) -> Result<Vec<(String, Part)>> {
    let catalog = catalog_for(cx, Some(query)).await?;
    let known = catalog.known_names();
    let mut parts = Vec::new();
    for name in query.tables().into_iter().filter(|name| name.contains('.')) {
        let is_given = catalog.given.contains_key(&name);
        let current = catalog.table_id(&name).map(|id| catalog.definition.current(&id).to_string());
        let part = match catalog.stored(&name).await? {
            // Bronze's renamed columns are put together by a plan.
            Some((id, table))
                if !is_given
                    && (id.layer != Layer::Bronze
                        || catalog.definition.renamed_columns(&id).is_empty())
                    && columns::position(table.schema.0.fields(), ORG_ID).is_none() =>
            {
                let schema = without_comments(&table.schema.0);
                Part::Stored(schema.clone(), Files::new(schema, &catalog.folder(&id), &table.files))
            }
            None if !is_given && !known.contains(current.as_ref().unwrap_or(&name)) => continue,
            _ => match catalog.resolve(&name).await? {
                Resolved::Known(rows) => Part::Planned(Box::new(rows)),
                Resolved::AwaitingColumns(_) => continue,
            },
        };
        parts.push((name, part));
    }
    Ok(parts)
}

fn without_comments(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter();
    let fields = fields.map(|field| columns::field(field.name(), field.data_type().clone()));
    Arc::new(Schema::new(Vec::from_iter(fields)))
}

/// A column that only some orgs have is null for the others.
fn united(name: &str, parts: Vec<(&OrgId, Part)>, zone: &SessionZone) -> Result<Relation> {
    let mut by_schema: BTreeMap<String, (SchemaRef, Vec<_>)> = BTreeMap::new();
    let mut tables = Vec::new();
    for (org, part) in parts {
        match part {
            Part::Stored(schema, files) => {
                let key = fingerprint(&format!("{:?}", schema.fields()));
                by_schema
                    .entry(key)
                    .or_insert((schema, Vec::new()))
                    .1
                    .push((org.to_string(), files));
            }
            Part::Planned(rows) => tables.push(with_org_id(&rows, org.as_str())?),
        }
    }
    for (schema, files) in by_schema.into_values() {
        let rows = Relation::of(name, Arc::new(Files::labelled(schema, ORG_ID, files)))?;
        let mut columns = rows.columns();
        columns.rotate_right(1);
        tables.push(rows.select(columns)?);
    }
    if tables.len() > 1 {
        tables = gold_plan::align(&tables, zone).map_err(|error| {
            let remedy = "ask the orgs that agree, with `where org_id in (...)`";
            Error::Data(format!("the orgs differ in a column's type in {name}: {remedy} ({error})"))
        })?;
    }
    Ok(Relation::union_of(tables)?)
}

async fn without_rows(catalog: &Catalog<'_>, name: &str) -> Result<Relation> {
    match catalog.resolve(name).await? {
        Resolved::Known(rows) => Ok(with_org_id(&rows, "")?.filter(lit(false))?),
        Resolved::AwaitingColumns(_) => Err(Error::Data(format!(
            "none of the orgs that the query asks for has {name} yet: check its filter on {ORG_ID}, or run a tick first"
        ))),
    }
}

fn with_org_id(rows: &Relation, org: &str) -> Result<Relation> {
    let mut columns = vec![(ORG_ID.to_owned(), lit(org))];
    for (name, column) in rows.columns() {
        columns.push((if folded(&name) == ORG_ID { OWN_ORG_ID.into() } else { name }, column));
    }
    Ok(rows.select(columns)?)
}
