//! Ad hoc, read-only SQL over one scope's tables, and over those that only a query has.

mod all_orgs;
mod describe;
mod failures;
mod lineage;
mod stale;
mod watermarks;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use ticklake_catalog::Catalog;
use ticklake_context::{Context, Error, Result};
use ticklake_core::Stage;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::store::journal::newest_done;
use ticklake_journal::JournalHead;
use ticklake_sql::{Query, Relation, Session};
use ticklake_state::GoldState;

pub use self::all_orgs::query_all_orgs;
use self::describe::Statement;
pub use self::describe::type_name;
use crate::moment::Moment;

pub struct Answer {
    /// With the columns' names as they are to be shown, which may repeat.
    pub schema: SchemaRef,
    pub batches: BoxStream<'static, Result<RecordBatch>>,
}

impl Answer {
    pub async fn of(session: &Session, rows: &Relation) -> Result<Self> {
        let rows = rows.for_display()?;
        let batches = match started(session, &rows).await {
            Err(Error::Memory(_)) => started(&session.frugal()?, &rows).await?,
            other => other?,
        };
        Ok(Self { schema: Arc::new(Schema::new(rows.fields())), batches })
    }
}

/// Waits for the first batch. Until that has been handed on, a query can still be tried in another way,
/// and a join has gathered its smaller side by then.
async fn started(
    session: &Session,
    rows: &Relation,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let mut batches = session.run(rows).await?.map_err(Error::from).fuse();
    let first = batches.try_next().await?;
    Ok(stream::iter(first.map(Ok)).chain(batches).boxed())
}

/// Each layer is read as its newest finished journal entry left it, never in between.
pub async fn query(cx: &Context, sql: &str) -> Result<Answer> {
    let statement = Statement::parse(sql)?;
    let catalog = catalog_for(cx, statement.query()).await?;
    Answer::of(cx.session()?, &rows_of(&catalog, &statement).await?).await
}

/// With those of the tables that only a query has, and that this one names.
async fn catalog_for<'a>(cx: &'a Context, query: Option<&Query>) -> Result<Catalog<'a>> {
    let (mut catalog, gold) = whole_catalog(cx).await?;
    catalog.given = failures::tables(cx, &gold, query)?;
    if let Some(query) = query {
        catalog.given.extend(Box::pin(lineage::views(cx, query)).await?);
        catalog.given.extend(Box::pin(stale::views(&catalog, cx, query)).await?);
        catalog.given.extend(watermarks::view(cx, &catalog.definition, query).await?);
        catalog.given.extend(Box::pin(uncopied_reference(&catalog, query)).await?);
    }
    Ok(catalog)
}

/// The reference tables of which the org has no copy, since its gold does not read them.
async fn uncopied_reference(
    catalog: &Catalog<'_>,
    query: &Query,
) -> Result<Vec<(String, Relation)>> {
    let Some(org) = &catalog.definition.reference_org else { return Ok(Vec::new()) };
    let mut tables = Vec::new();
    for id in query.tables().iter().filter_map(|name| TableId::parse(name)) {
        if id.layer == Layer::Reference && catalog.version(&id).is_none() {
            let source = catalog.cx.of_org(org);
            let (theirs, _) = whole_catalog(&source).await?;
            if theirs.definition.contracts.contains_key(&id.name) {
                let rows = theirs.plan_table(&Layer::Silver.table(&id.name).to_string()).await?;
                tables.extend(rows.map(|rows| (id.to_string(), rows)));
            }
        }
    }
    Ok(tables)
}

/// The same over the tables as they were when a tick was done, or as a pin keeps them. Views,
/// mappings and the clock are those of that time too.
pub async fn query_at(cx: &Context, sql: &str, tick_or_pin: &str) -> Result<Answer> {
    let statement = Statement::parse(sql)?;
    let moment = Moment::called(cx, tick_or_pin).await?;
    moment.check_kept(statement.query().map(Query::tables).unwrap_or_default()).await?;
    let rows = rows_of(&moment.catalog, &statement).await?;
    Answer::of(&cx.session()?.at(moment.time), &rows).await
}

async fn rows_of(catalog: &Catalog<'_>, statement: &Statement) -> Result<Relation> {
    match statement {
        Statement::ShowTables => describe::tables(catalog),
        Statement::Describe(query) => {
            describe::columns(catalog, query, &plan(catalog, query).await?)
        }
        Statement::Select(query) => plan(catalog, query).await,
    }
}

async fn plan(catalog: &Catalog<'_>, query: &Query) -> Result<Relation> {
    let reason = "the query reads a table that has had no tick and declares no column types: run a tick first";
    catalog.plan(query, None).await?.ok_or_else(|| Error::Data(reason.into()))
}

/// Every table of every layer, and the rest of gold's state.
async fn whole_catalog(cx: &Context) -> Result<(Catalog<'_>, GoldState)> {
    let versions =
        async |stage| Ok::<_, Error>(newest_done(cx.lake(), &cx.scope, stage).await?.versions);
    let (bronze, silver, gold, definition) = tokio::try_join!(
        versions(Stage::Bronze),
        versions(Stage::Silver),
        JournalHead::<GoldState>::newest(cx),
        cx.current_definition()
    )?;
    let versions = bronze.into_iter().chain(silver).collect();
    let mut gold = gold.entry.state;
    let tables = std::mem::take(&mut gold.tables);
    Ok((Catalog::new(cx, definition, &Layer::ALL, versions, tables), gold))
}
