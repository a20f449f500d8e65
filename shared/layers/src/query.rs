//! Ad hoc, read-only SQL over one scope's tables.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use ticklake_core::journal::newest_done;
use ticklake_core::layout::Layer;
use ticklake_core::{Scope, Stage};
use ticklake_sql::Query;

use crate::catalog::Catalog;
use crate::gold::GoldBody;
use crate::journal::Position;
use crate::silver::stale;
use crate::{Engine, Error, Result, lineage};

pub struct Answer {
    pub columns: Vec<String>,
    pub batches: BoxStream<'static, Result<arrow::array::RecordBatch>>,
}

impl Engine {
    /// Each layer is read as its newest finished journal entry left it, never in between.
    pub async fn query(&self, scope: &Scope, sql: &str) -> Result<Answer> {
        let cx = self.context(scope);
        let query = Query::parse(sql)?;
        let versions =
            async |stage| Ok::<_, Error>(newest_done(cx.lake(), scope, stage).await?.versions);
        let definition = async { cx.definition(cx.current_definition().await?).await };
        let (mut bronze, silver, gold, definition) = tokio::try_join!(
            versions(Stage::Bronze),
            versions(Stage::Silver),
            Position::<GoldBody>::newest(&cx),
            definition
        )?;
        bronze.extend(silver);
        let mut catalog =
            Catalog::new(&cx, definition, &Layer::ALL, bronze, gold.entry.body.tables);
        catalog.computed = Box::pin(lineage::tables::named(self, &cx, &query)).await?;
        catalog.computed.extend(Box::pin(stale::named(&catalog, &cx, &query)).await?);
        catalog.computed.extend(crate::watermarks::named(&cx, &catalog.definition, &query).await?);
        let Some(relation) = catalog.plan(&query, None).await? else {
            return Err(Error::Data("the query reads a table that has had no tick and declares no column types: run a tick first".into()));
        };
        let batches =
            cx.session()?.run(&relation.for_display()?).await?.map_err(Error::from).boxed();
        Ok(Answer {
            columns: relation.fields().iter().map(|field| field.name().clone()).collect(),
            batches,
        })
    }
}
