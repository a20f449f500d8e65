//! One silver table at two moments, and the rows that differ between them.
//!
//! Only the files that one moment has and the other lacks are read. Unlike change sets, that needs
//! nothing from between the two, so it reaches back to a pin and across a rebuild.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Decimal128Type};
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, create_udf, lit, try_cast};
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;
use object_store::path::Path;
use ticklake_context::{Context, Result};
use ticklake_core::model::table_id::TableId;
use ticklake_definition::{Renamed, history};
use ticklake_sql::Relation;
use ticklake_sql::pack::{HASH, row_hash};
use ticklake_state::columns;
use ticklake_tables::{DataFile, DeltaSchema};

use crate::moment::Moment;
use crate::why::identity;

/// The hash of where a row was uploaded, which tells it from the table's other rows.
pub(super) type RowId = i128;

/// A key, or a row of a table without one, that differs.
#[derive(Clone, Copy, Debug)]
pub(super) struct ChangedRow {
    pub old: Option<RowId>,
    pub new: Option<RowId>,
}

#[derive(Clone)]
struct Stored {
    folder: Path,
    schema: DeltaSchema,
    files: Vec<DataFile>,
}

pub(super) struct SilverChange {
    cx: Context,
    pub id: TableId,
    pub key: Vec<String>,
    /// The columns of a [`RowId`].
    pub identity: Vec<String>,
    renames: Vec<Renamed>,
    before: Stored,
    after: Stored,
    pub rows: Vec<ChangedRow>,
}

impl SilverChange {
    /// `None` for a table that has never had a tick.
    pub async fn between(then: &Moment<'_>, now: &Moment<'_>, id: TableId) -> Result<Option<Self>> {
        let definition = &now.catalog.definition;
        let names: Vec<_> = definition.table_names(&id).iter().map(TableId::to_string).collect();
        then.check_kept(names.clone()).await?;
        let (before, after) = (stored(then, &names).await?, stored(now, &names).await?);
        let Some(either) = after.as_ref().or(before.as_ref()) else { return Ok(None) };
        let empty = Stored { files: Vec::new(), ..either.clone() };

        let fields = empty.schema.0.fields();
        let spelled = |name: &str| Some(fields[columns::position(fields, name)?].name().clone());
        let valid_from = definition.history_of(&id).and(spelled(history::COLUMNS[0]));
        let declared =
            definition.contract_of(&id).map_or(&[][..], |contract| &contract.primary_key);
        Ok(Some(Self {
            cx: now.catalog.cx.clone(),
            key: declared
                .iter()
                .filter_map(|name| spelled(name))
                .chain(valid_from.clone())
                .collect(),
            identity: identity(valid_from.as_slice()),
            renames: definition.renamed_columns(&id),
            before: before.unwrap_or(empty.clone()),
            after: after.unwrap_or(empty),
            rows: Vec::new(),
            id,
        }))
    }

    pub fn then(&self) -> Result<Relation> {
        self.read(&self.before, &self.before.files)
    }

    pub fn now(&self) -> Result<Relation> {
        self.read(&self.after, &self.after.files)
    }

    /// The table as it was, but for these `rows`, which are as they are now.
    pub fn with_only(&self, rows: &[ChangedRow]) -> Result<Relation> {
        let then = self.then()?;
        let kept = then.filter(!self.is_among(&then, rows.iter().filter_map(|row| row.old)))?;
        Ok(kept.union(&self.new_rows(rows)?)?)
    }

    pub fn old_rows(&self, rows: &[ChangedRow]) -> Result<Relation> {
        let all = self.only_in(&self.before, &self.after)?;
        Ok(all.filter(self.is_among(&all, rows.iter().filter_map(|row| row.old)))?)
    }

    pub fn new_rows(&self, rows: &[ChangedRow]) -> Result<Relation> {
        let all = self.only_in(&self.after, &self.before)?;
        Ok(all.filter(self.is_among(&all, rows.iter().filter_map(|row| row.new)))?)
    }

    /// Fills in [`Self::rows`] with those that differ in the columns that are `read`.
    pub async fn find_changed_rows(&mut self, read: Option<&BTreeSet<String>>) -> Result<()> {
        let Some(read) = read else { return Ok(()) };
        let values = Vec::from_iter(read.iter().cloned());
        // Without a key, equal rows pair off, and the rest were inserted or deleted.
        let key = if self.key.is_empty() { &values } else { &self.key };
        let hashed = [key, &values, &self.identity];
        let mut old_by_key: HashMap<_, Vec<_>> = HashMap::new();
        for [key, values, id] in
            self.hashes(&self.only_in(&self.before, &self.after)?, hashed).await?
        {
            old_by_key.entry(key).or_default().push((values, id));
        }
        let mut rows = Vec::new();
        for [key, values, id] in
            self.hashes(&self.only_in(&self.after, &self.before)?, hashed).await?
        {
            let old = old_by_key.get_mut(&key).and_then(Vec::pop);
            if old.is_none_or(|(old_values, _)| old_values != values) {
                rows.push(ChangedRow { old: old.map(|(_, id)| id), new: Some(id) });
            }
        }
        let deleted = old_by_key.into_values().flatten();
        rows.extend(deleted.map(|(_, id)| ChangedRow { old: Some(id), new: None }));
        rows.sort_by_key(|row| (row.new, row.old));
        self.rows = rows;
        Ok(())
    }

    /// The ids of `rows`, which have the [`Self::identity`] columns, in their order.
    pub async fn ids(&self, rows: RecordBatch) -> Result<Vec<RowId>> {
        let rows = Relation::of_batch("rows", rows)?;
        Ok(self.hashes(&rows, [&self.identity]).await?.into_iter().map(|[id]| id).collect())
    }

    /// For each row, the hash of each list of columns.
    async fn hashes<const N: usize>(
        &self,
        rows: &Relation,
        lists: [&Vec<String>; N],
    ) -> Result<Vec<[i128; N]>> {
        let hashes =
            lists.iter().enumerate().map(|(at, names)| (format!("hash{at}"), hash_of(rows, names)));
        let session = self.cx.session()?.on_one_core();
        let mut batches = session.run(&rows.select(hashes.collect())?).await?;
        let mut all = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            let hash =
                |at: usize, row| batch.column(at).as_primitive::<Decimal128Type>().value(row);
            all.extend((0..batch.num_rows()).map(|row| std::array::from_fn(|at| hash(at, row))));
        }
        Ok(all)
    }

    fn is_among(&self, rows: &Relation, ids: impl Iterator<Item = RowId>) -> Expr {
        let ids: HashSet<_> = ids.collect();
        let contains = move |hashes: &[ColumnarValue]| {
            let hashes = ColumnarValue::values_to_arrays(hashes)?;
            let hashes = hashes[0].as_primitive::<Decimal128Type>();
            let found = BooleanArray::from_unary(hashes, |id| ids.contains(&id));
            Ok(ColumnarValue::Array(Arc::new(found)))
        };
        let function = create_udf(
            "is_among",
            vec![HASH],
            DataType::Boolean,
            Volatility::Immutable,
            Arc::new(contains),
        );
        function.call(vec![hash_of(rows, &self.identity)])
    }

    fn only_in(&self, own: &Stored, other: &Stored) -> Result<Relation> {
        let shared: HashSet<_> = other.files.iter().map(|file| file.key(&other.folder)).collect();
        let files = own.files.iter().filter(|file| !shared.contains(&file.key(&own.folder)));
        self.read(own, &Vec::from_iter(files.cloned()))
    }

    /// With the columns that the table has now.
    fn read(&self, stored: &Stored, files: &[DataFile]) -> Result<Relation> {
        let rows = Relation::of_files(
            &self.id.to_string(),
            stored.schema.0.clone(),
            &stored.folder,
            files,
        )?;
        if stored.schema == self.after.schema {
            return Ok(rows);
        }
        let mut columns = Vec::new();
        for field in self.after.schema.0.fields() {
            let mut earlier =
                self.renames.iter().filter(|renamed| renamed.current == *field.name());
            let column = rows
                .column(field.name())
                .or_else(|| earlier.find_map(|renamed| rows.column(&renamed.previous)));
            let column =
                try_cast(column.unwrap_or(lit(ScalarValue::Null)), field.data_type().clone());
            columns.push((field.name().clone(), column));
        }
        Ok(rows.select(columns)?)
    }
}

/// Under the first of `names` that has rows.
async fn stored(moment: &Moment<'_>, names: &[String]) -> Result<Option<Stored>> {
    for name in names {
        if let Some((id, snapshot)) = moment.catalog.stored(name).await? {
            let folder = moment.catalog.folder(&id);
            return Ok(Some(Stored {
                folder,
                schema: snapshot.schema.clone(),
                files: snapshot.files.clone(),
            }));
        }
    }
    Ok(None)
}

/// The constant stands in where there is no column, as for `count(*)`.
fn hash_of(rows: &Relation, names: &[String]) -> Expr {
    row_hash(names.iter().filter_map(|name| rows.column(name)).chain([lit(true)]).collect())
}
