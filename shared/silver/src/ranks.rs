//! Rows cut down to what decides a key's winner: the key, then its order, then one flag.

use arrow::datatypes::Int64Type;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::row::{self, RowConverter, SortField};
use futures::stream::BoxStream;
use ticklake_context::Result;
use ticklake_rules::CheckedRows;
use ticklake_state::columns;
use ticklake_tables::DataFile;

use crate::inputs::BronzeReader;
use crate::segments::{self, Holds, MergeJob, SegmentedTable, Sorter};

/// A tick, a file in it, and a row of that file.
pub(crate) type Place = (String, String, i64);

/// The layout of such rows, for one table.
pub(crate) struct Ranks {
    pub table: Arc<SegmentedTable>,
    pub schema: SchemaRef,
    /// Where silver has each column but the flag.
    columns: Vec<usize>,
    /// Positions in `schema`.
    pub order: Vec<usize>,
    converter: RowConverter,
}

impl Ranks {
    /// `flag` names the last column.
    pub fn new(reader: &BronzeReader, flag: &str) -> Result<Self> {
        let compiled = &reader.compiled;
        let columns = reader.compiled.tombstone_columns();
        let fields = columns.iter().map(|at| compiled.schema.fields()[*at].clone());
        let fields: Vec<_> = fields.chain([columns::field(flag, DataType::Boolean)]).collect();
        let order = compiled.order.iter().filter_map(|at| columns.iter().position(|own| own == at));
        let order: Vec<_> = order.collect();
        let kinds = order.iter().map(|at| SortField::new(fields[*at].data_type().clone()));
        Ok(Self {
            table: Arc::new(SegmentedTable::new(
                &reader.staging,
                compiled,
                &reader.table,
                Holds::Winners,
            )?),
            converter: RowConverter::new(kinds.collect())?,
            schema: Arc::new(Schema::new(fields)),
            columns,
            order,
        })
    }

    /// The given ascending rows of bronze, flagged where they delete.
    pub fn of_bronze(&self, rows: &CheckedRows, picks: &UInt32Array) -> Result<RecordBatch> {
        let columns = self.columns.iter().map(|at| rows.column_of(*at, picks));
        let columns = columns.chain([Ok(rows.deletions(picks))]).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    /// The last column.
    pub fn flags(rows: &RecordBatch) -> &BooleanArray {
        rows.column(rows.num_columns() - 1).as_boolean()
    }

    pub fn keys(&self, columns: &[ArrayRef]) -> Result<row::Rows> {
        self.table.keys.encode(columns[..self.table.compiled.keys.len()].iter().cloned().map(Ok))
    }

    /// Bytes that are greater for the row that wins.
    pub fn ranks(&self, columns: &[ArrayRef]) -> Result<row::Rows> {
        let compiled = &self.table.compiled;
        let comparable = |at: &usize| compiled.comparable(self.columns[*at], columns[*at].clone());
        Ok(self.converter.convert_columns(&Vec::from_iter(self.order.iter().map(comparable)))?)
    }

    /// Where a row was uploaded.
    pub fn place(&self, rows: &RecordBatch, row: usize) -> Place {
        let column = |from_end: usize| rows.column(self.order[self.order.len() - from_end]);
        let text = |from_end| column(from_end).as_string::<i32>().value(row).to_owned();
        (text(3), text(2), column(1).as_primitive::<Int64Type>().value(row))
    }

    /// Among rows that are flagged where they delete.
    pub fn is_bare_delete(&self, rows: &RecordBatch, row: usize) -> bool {
        self.table.compiled.may_have_bare_deletes()
            && Self::flags(rows).value(row)
            && rows.column(self.order[0]).is_null(row)
    }

    /// How many keys have a winner that does not delete them, among such rows in key order.
    pub fn live_keys(&self, rows: &RecordBatch) -> Result<u64> {
        let keys = self.keys(rows.columns())?;
        let ranks = self.ranks(rows.columns())?;
        let all: Vec<_> = (0..rows.num_rows()).collect();
        let mut live = 0;
        for versions in all.chunk_by(|a, b| keys.row(*a) == keys.row(*b)) {
            let bare_deletes = versions.iter().filter(|row| self.is_bare_delete(rows, **row));
            let last = bare_deletes.map(|row| self.place(rows, *row)).max();
            let stands =
                |row: &&usize| last.as_ref().is_none_or(|last| self.place(rows, **row) >= *last);
            let winner = versions.iter().filter(stands).max_by_key(|row| ranks.row(**row));
            live += u64::from(winner.is_some_and(|row| !Self::flags(rows).value(*row)));
        }
        Ok(live)
    }

    /// The row that wins each key, among rows in key order.
    pub fn winners(&self, rows: &RecordBatch) -> Result<UInt32Array> {
        let keys = self.keys(rows.columns())?;
        let ranks = self.ranks(rows.columns())?;
        let all: Vec<_> = (0..rows.num_rows()).collect();
        let groups = all.chunk_by(|a, b| keys.row(*a) == keys.row(*b));
        let winners = groups.filter_map(|rows| rows.iter().max_by_key(|row| ranks.row(**row)));
        Ok(UInt32Array::from_iter_values(winners.map(|row| *row as u32)))
    }

    /// What `read` makes of the files, in key order, in parts that fit in memory and divide no key.
    pub async fn sorted_parts(
        &self,
        files: Vec<DataFile>,
        read: impl Fn(DataFile) -> Result<Vec<RecordBatch>> + Send + Sync + 'static,
    ) -> Result<BoxStream<'static, Result<MergeJob>>> {
        let keys: Vec<_> = (0..self.table.compiled.keys.len()).collect();
        let rows = files.iter().map(|file| file.rows as usize).sum();
        let sorter = Sorter::new(&self.table, &self.schema, keys.clone(), rows)?;
        let job = sorter.clone();
        let add = move |file| read(file)?.iter().try_for_each(|batch| job.add(batch));
        self.table.staging.cx.pool.map(files, add).await?;
        Ok(segments::split_into_jobs(
            sorter.into_sorted(),
            self.table.clone(),
            None,
            keys,
            Vec::new(),
        ))
    }
}
