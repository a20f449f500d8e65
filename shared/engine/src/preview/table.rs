//! One table as a definition that is not deployed would make it, beside the published one.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use futures::TryStreamExt;
use ticklake_catalog::graph;
use ticklake_context::{Context, Error, Result};
use ticklake_core::Stage;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::store::journal::newest_done;
use ticklake_definition::{Plan, SessionZone};
use ticklake_inspect::{Answer, RuleResult, gold_quality};
use ticklake_sql::{Query, Relation, column_cast};
use ticklake_state::columns;

use super::Draft;
use crate::trial::{self, Side, TableChanges};

pub struct TablePreview {
    pub rows: Sample,
    /// `None` where it would be as it is published.
    pub changes: Option<TableChanges>,
    /// The rows that only the new table has, and only the published one, in the columns of both.
    pub added: Option<Sample>,
    pub removed: Option<Sample>,
    /// Its own, and those of the tables that it waits for which reject rows.
    pub rules: Vec<RuleResult>,
}

/// The first rows of a result.
pub struct Sample {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

/// `plan` is the deploy that is not made. Each sample has up to `max_rows`.
pub async fn table(
    cx: &Context,
    plan: &Plan,
    id: &TableId,
    max_rows: usize,
) -> Result<TablePreview> {
    let draft = Draft::of(cx).await?;
    let copy = &draft.context();
    plan.store_in(copy.lake(), &cx.scope.pipeline).await?;
    Box::pin(draft.engine.adopt_definition(&cx.scope)).await?;
    let _ = Box::pin(draft.engine.run(&cx.scope, Stage::Silver)).await?;
    if id.layer == Layer::Gold {
        Box::pin(ticklake_gold::run_draft(copy, &id.name)).await?;
    }
    let failures = newest_done(copy.lake(), &cx.scope, id.layer.stage()).await?.progress.failures;
    if let Some(failure) = failures.get(&id.name) {
        return Err(Error::Data(failure.reason.clone()));
    }

    let definition = copy.current_definition().await?;
    let names: BTreeSet<_> = definition.table_names(id).into_iter().collect();
    let changes = Box::pin(trial::compare_tables([cx, copy], Some(&names))).await?.pop();
    let new = Side::read(copy).await?.relation(Some(id)).await?;
    let new = new.ok_or_else(|| {
        Error::Data(format!("{id} has had no tick, and declares no column types: run a tick first"))
    })?;
    let mut own_columns = new.columns();
    own_columns.retain(|(name, _)| id.layer == Layer::Gold || !columns::is_added(name));
    let sampler = Sampler { cx: copy, max_rows };
    let mut preview = TablePreview {
        rows: sampler.run("select * from new", [("new", new.select(own_columns)?)]).await?,
        added: None,
        removed: None,
        rules: gold_quality(copy).await?,
        changes,
    };
    let awaited = graph::upstream_of(&definition, &id.name, |table| {
        graph::tables_needed(&definition, table, Layer::Gold)
    });
    preview.rules.retain(|rule| {
        let holds_back = rule.rejects() && awaited.contains(&rule.table);
        id.layer == Layer::Gold && (rule.table == id.name || holds_back)
    });

    let differs = |changes: &&TableChanges| {
        !changes.is_new && changes.rows.added + changes.rows.removed + changes.rows.changed > 0
    };
    if let Some(changes) = preview.changes.as_ref().filter(differs)
        && let Some(old) = Side::read(cx).await?.published(&changes.table).await?
        && let Some([old, new]) = in_shared_columns(&old, &new)?
    {
        let sql = "select * from one except all select * from other";
        preview.added =
            Some(sampler.run(sql, [("one", new.clone()), ("other", old.clone())]).await?);
        preview.removed = Some(sampler.run(sql, [("one", old), ("other", new)]).await?);
    }
    Ok(preview)
}

struct Sampler<'a> {
    cx: &'a Context,
    max_rows: usize,
}

impl Sampler<'_> {
    async fn run<const N: usize>(
        &self,
        sql: &str,
        tables: [(&str, Relation); N],
    ) -> Result<Sample> {
        let query = Query::parse(&format!("{sql} limit {}", self.max_rows))?;
        let tables = BTreeMap::from(tables.map(|(name, rows)| (name.to_owned(), rows)));
        let rows = self.cx.session()?.plan(&query, &tables, &SessionZone::default())?;
        let Answer { schema, batches } = Answer::of(self.cx.session()?, &rows).await?;
        Ok(Sample { schema, batches: batches.try_collect().await? })
    }
}

/// A column whose type differs is given as text. `None` where they share no column.
fn in_shared_columns(old: &Relation, new: &Relation) -> Result<Option<[Relation; 2]>> {
    let (old_fields, old_columns) = (old.fields(), old.columns());
    let mut shared = [Vec::new(), Vec::new()];
    for (field, (name, column)) in new.fields().iter().zip(new.columns()) {
        let Some(at) = columns::position(&old_fields, &name) else { continue };
        let (was, is) = (old_fields[at].data_type(), field.data_type());
        if columns::is_added(&name) || (was != is && (was.is_nested() || is.is_nested())) {
            continue;
        }
        let both = if was == is { is } else { &DataType::Utf8 };
        let cast = |column, from| column_cast(&name, column, from, both, &SessionZone::default());
        shared[0].push((name.clone(), cast(old_columns[at].1.clone(), was)?));
        shared[1].push((name.clone(), cast(column, is)?));
    }
    let [of_old, of_new] = shared;
    if of_old.is_empty() {
        return Ok(None);
    }
    Ok(Some([old.select(of_old)?, new.select(of_new)?]))
}
