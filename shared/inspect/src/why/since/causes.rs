//! Picks, among the changed silver rows, those that made the difference.
//!
//! Most are found by tracing the rows then and now to their sources. But a row can make a difference
//! and be the source of nothing, as when it makes `NOT EXISTS` false. So the choice is tested: the
//! earlier silver, with only the chosen changes, must give today's rows. What is missing is found by
//! halving the other changes.

use std::collections::{BTreeSet, HashMap, HashSet};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use futures::TryStreamExt;
use ticklake_context::{Error, Result};
use ticklake_sql::Relation;
use ticklake_state::columns;
use ticklake_trace::{Leaves, Stop};

use super::silver_change::{ChangedRow, RowId, SilverChange};
use super::{ChangeKind, SourceChange};
use crate::compare::{Comparable, same_rows};
use crate::why::silver::removing_ticks;
use crate::why::{Inquiry, Row, names, objects};

/// How often the table's SQL may be run to find changes that no trace shows.
const MAX_TRIALS: usize = 256;

/// A table's position in [`Search::tables`], and that of one of its changed rows.
type Cause = (usize, usize);

pub(super) struct Search<'a> {
    pub inquiry: &'a Inquiry<'a>,
    /// The columns whose values are to be explained.
    pub compared: &'a [String],
    pub tables: Vec<SilverChange>,
}

impl Search<'_> {
    /// The table's plan, over each silver table as `version` gives it.
    pub async fn plan(
        &self,
        version: impl Fn(&SilverChange) -> Result<Relation>,
    ) -> Result<Relation> {
        let silver = self.tables.iter().map(|table| Ok((table.id.to_string(), version(table)?)));
        self.inquiry.plan_over(silver.collect::<Result<_>>()?).await
    }

    pub async fn result_of(
        &self,
        version: impl Fn(&SilverChange) -> Result<Relation>,
    ) -> Result<Vec<Comparable>> {
        self.inquiry.select(&self.plan(version).await?).await?.values(self.compared)
    }

    /// Also says whether they are enough to give `target`.
    pub async fn causes(&self, target: &[Comparable]) -> Result<(BTreeSet<Cause>, bool)> {
        let before = self.sources(SilverChange::then).await?;
        let after = self.sources(SilverChange::now).await?;
        let mut causes = BTreeSet::new();
        let mut others = Vec::new();
        for (table, change) in self.tables.iter().enumerate() {
            for (at, row) in change.rows.iter().enumerate() {
                let is_source = |sources: &HashSet<_>, id: Option<RowId>| {
                    id.is_some_and(|id| sources.contains(&(table, id)))
                };
                if is_source(&before, row.old) || is_source(&after, row.new) {
                    causes.insert((table, at));
                } else {
                    others.push((table, at));
                }
            }
        }

        // With all of `others` the target is reached. The shortest start of them that reaches it
        // ends in a cause, and what comes after it is not needed.
        let mut trials = 0;
        while !others.is_empty() && !self.reaches(target, &causes, &[]).await? {
            let (mut too_few, mut enough) = (0, others.len());
            while too_few + 1 < enough {
                trials += 1;
                if trials > MAX_TRIALS {
                    return Ok((causes, false));
                }
                let middle = too_few.midpoint(enough);
                if self.reaches(target, &causes, &others[..middle]).await? {
                    enough = middle
                } else {
                    too_few = middle
                }
            }
            others.truncate(enough);
            causes.extend(others.pop());
        }
        Ok((causes, true))
    }

    /// A mix of earlier and later rows may make the SQL fail, which is not the target either.
    async fn reaches(
        &self,
        target: &[Comparable],
        causes: &BTreeSet<Cause>,
        more: &[Cause],
    ) -> Result<bool> {
        let mixed =
            |table: &SilverChange| table.with_only(&self.rows_of(table, causes.iter().chain(more)));
        match self.result_of(mixed).await {
            Err(Error::Data(_)) => Ok(false),
            result => Ok(same_rows(result?, target.to_vec())),
        }
    }

    fn rows_of<'c>(
        &self,
        table: &SilverChange,
        causes: impl Iterator<Item = &'c Cause>,
    ) -> Vec<ChangedRow> {
        let own = causes.filter(|(at, _)| self.tables[*at].id == table.id);
        own.map(|(_, row)| table.rows[*row]).collect()
    }

    /// The silver rows behind the rows that meet the condition; none where they cannot be traced.
    async fn sources(
        &self,
        version: impl Fn(&SilverChange) -> Result<Relation>,
    ) -> Result<HashSet<(usize, RowId)>> {
        let rows = self.plan(version).await?;
        let leaves: Leaves = self
            .tables
            .iter()
            .map(|table| (table.id.to_string(), table.identity.clone()))
            .collect();
        let fields = rows.fields();
        let followed: Vec<_> =
            self.compared.iter().filter_map(|name| columns::position(&fields, name)).collect();
        let (session, condition) = (self.inquiry.cx.session()?, self.inquiry.condition(&rows)?);
        let mut found =
            match ticklake_trace::trace(session, &rows, &leaves, &condition, &followed).await {
                Ok(provenance) => provenance.leaves,
                Err(Stop::Inexact(_)) => Default::default(),
                Err(Stop::Failed(error)) => match Error::from(error) {
                    Error::Data(_) => Default::default(),
                    outage => return Err(outage),
                },
            };
        let mut sources = HashSet::new();
        for (at, table) in self.tables.iter().enumerate() {
            let Some(identities) = found.remove(&table.id.to_string()) else { continue };
            let identities = RecordBatch::try_from_iter(table.identity.iter().zip(identities))?;
            sources.extend(table.ids(identities).await?.into_iter().map(|id| (at, id)));
        }
        Ok(sources)
    }

    /// By table, and then by tick.
    pub async fn describe(&self, causes: &BTreeSet<Cause>) -> Result<Vec<SourceChange>> {
        let mut all = Vec::new();
        for table in &self.tables {
            let rows = self.rows_of(table, causes.iter());
            let mut changes = self.describe_rows(table, &rows).await?;
            changes.sort_by_cached_key(|change| (change.tick_id.clone(), in_order(&change.key)));
            all.extend(changes);
        }
        Ok(all)
    }

    async fn describe_rows(
        &self,
        table: &SilverChange,
        rows: &[ChangedRow],
    ) -> Result<Vec<SourceChange>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let old_rows = self.by_id(table, &table.old_rows(rows)?).await?;
        let new_rows = self.by_id(table, &table.new_rows(rows)?).await?;
        let removed_by = self.removed_by(table, rows).await?;
        let mut changes = Vec::new();
        for row in rows {
            let old = row.old.and_then(|id| old_rows.get(&id));
            let new = row.new.and_then(|id| new_rows.get(&id));
            let delivered_by = |new: &Row| Some(new.get(columns::TICK_ID)?.as_str()?.to_owned());
            let (change, either, tick_id) = match (old, new) {
                (None, None) => continue,
                (None, Some(new)) => (ChangeKind::Inserted, new, delivered_by(new)),
                (Some(_), Some(new)) => (ChangeKind::Updated, new, delivered_by(new)),
                (Some(old), None) => {
                    (ChangeKind::Deleted, old, row.old.and_then(|id| removed_by.get(&id).cloned()))
                }
            };
            let key = table.key.iter().map(|name| (name.clone(), either[name].clone())).collect();
            let (old, new) = (old.map(own_values), new.map(own_values));
            changes.push(SourceChange {
                table: table.id.to_string(),
                key,
                tick_id,
                change,
                old,
                new,
            });
        }
        Ok(changes)
    }

    async fn by_id(&self, table: &SilverChange, rows: &Relation) -> Result<HashMap<RowId, Row>> {
        let batch = self.collect(rows).await?;
        let objects = objects(&names(&rows.fields()), std::slice::from_ref(&batch));
        Ok(table.ids(batch).await?.into_iter().zip(objects).collect())
    }

    /// For the deleted ones among `rows`, where a tick did that.
    async fn removed_by(
        &self,
        table: &SilverChange,
        rows: &[ChangedRow],
    ) -> Result<HashMap<RowId, String>> {
        let deleted: Vec<_> = rows.iter().filter(|row| row.new.is_none()).copied().collect();
        if deleted.is_empty() {
            return Ok(HashMap::new());
        }
        let batch = self.collect(&table.old_rows(&deleted)?).await?;
        let Inquiry { cx, question, definition, .. } = self.inquiry;
        let of_table = Inquiry {
            cx,
            question,
            names: definition.table_names(&table.id),
            definition: definition.clone(),
        };
        let ticks = match removing_ticks(&of_table, &batch).await {
            // A history table, or one whose only tick was undone.
            Err(Error::Data(_)) => Vec::new(),
            ticks => ticks?,
        };
        let ids = table.ids(batch).await?.into_iter();
        Ok(ids.zip(ticks).filter_map(|(id, tick)| Some((id, tick?))).collect())
    }

    async fn collect(&self, rows: &Relation) -> Result<RecordBatch> {
        let batches = self.inquiry.cx.session()?.run(rows).await?;
        let schema = batches.schema();
        Ok(concat_batches(&schema, &batches.try_collect::<Vec<_>>().await?)?)
    }
}

fn own_values(row: &Row) -> Row {
    let mut row = row.clone();
    row.retain(|name, _| !columns::is_added(name));
    row
}

/// Whole numbers by their size, and anything else by its text.
fn in_order(key: &Row) -> Vec<(Option<i64>, String)> {
    key.values().map(|value| (value.as_i64(), value.to_string())).collect()
}
