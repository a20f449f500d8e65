//! Ad hoc, read-only SQL over one scope's tables, and over the views that only a query has.

mod lineage;
mod stale;
mod watermarks;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use ticklake_catalog::Catalog;
use ticklake_context::{Context, Error, Result};
use ticklake_core::Stage;
use ticklake_core::model::layout::Layer;
use ticklake_core::store::journal::newest_done;
use ticklake_journal::JournalHead;
use ticklake_sql::Query;
use ticklake_state::GoldState;

pub struct Answer {
    pub columns: Vec<String>,
    pub batches: BoxStream<'static, Result<RecordBatch>>,
}

/// Each layer is read as its newest finished journal entry left it, never in between.
pub async fn query(cx: &Context, sql: &str) -> Result<Answer> {
    let query = Query::parse(sql)?;
    let mut catalog = whole_catalog(cx).await?;
    catalog.views = Box::pin(lineage::views(cx, &query)).await?;
    catalog.views.extend(Box::pin(stale::views(&catalog, cx, &query)).await?);
    catalog.views.extend(watermarks::view(cx, &catalog.definition, &query).await?);
    let Some(relation) = catalog.plan(&query, None).await? else {
        return Err(Error::Data("the query reads a table that has had no tick and declares no column types: run a tick first".into()));
    };
    let batches = cx.session()?.run(&relation.for_display()?).await?;
    Ok(Answer {
        columns: relation.fields().iter().map(|field| field.name().clone()).collect(),
        batches: batches.map_err(Error::from).boxed(),
    })
}

/// Every table of every layer.
async fn whole_catalog(cx: &Context) -> Result<Catalog<'_>> {
    let versions =
        async |stage| Ok::<_, Error>(newest_done(cx.lake(), &cx.scope, stage).await?.versions);
    let (bronze, silver, gold, definition) = tokio::try_join!(
        versions(Stage::Bronze),
        versions(Stage::Silver),
        JournalHead::<GoldState>::newest(cx),
        cx.current_definition()
    )?;
    let versions = bronze.into_iter().chain(silver).collect();
    Ok(Catalog::new(cx, definition, &Layer::ALL, versions, gold.entry.state.tables))
}
