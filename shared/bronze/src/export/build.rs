//! Makes the database: bronze's files are copied out under one schema, and DuckDB picks the rows.
//!
//! No name of the user's but a table's, which is plain, comes into the SQL.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use ticklake_context::{Context, DuckDb, Error, Result, pool};
use ticklake_core::model::table_id::Layer;
use ticklake_core::store::journal::Done;
use ticklake_core::{TableName, TickId};
use ticklake_definition::{Contract, Renamed};
use ticklake_journal::Entry;
use ticklake_rules::{Ranking, declared_fields};
use ticklake_state::{BronzeState, BronzeTableState, columns, may_have_ticks_from, read_as};
use ticklake_tables::{DataFile, StoredFile};

pub(super) const FILE_NAME: &str = "bronze.duckdb";
/// The columns that are only for choosing rows have a space in their names, as no stored one has.
const ORDINAL: &str = "row id";
/// DuckDB needs about this much for each thread, however well it spills.
const THREAD_BYTES: usize = 256 << 20;

/// Returns the path of the database, in `folder`.
pub(super) async fn database(
    cx: &Context,
    duckdb: &DuckDb,
    entry: &Entry<BronzeState>,
    done: &Done,
    folder: &Path,
) -> Result<PathBuf> {
    let definition =
        entry.state.with_remembered_names(cx.definition(entry.progress.definition).await?);
    let memory = cx.settings.memory_bytes.max(THREAD_BYTES);
    let threads = cx.settings.threads.min(memory / THREAD_BYTES);
    let mut sql = format!(
        "SET memory_limit = '{memory}B';\nSET threads = {threads};\nSET temp_directory = 'spill';\n\
         SET preserve_insertion_order = false;\n\
         ATTACH '{FILE_NAME}' AS export (STORAGE_VERSION 'v1.0.0');\n"
    );
    for (name, state) in &entry.state.tables {
        let copy = Arc::new(TableCopy::of(cx, name, state, definition.contracts.get(name))?);
        let table = Layer::Bronze.table(name);
        let from = state.newest_full.as_ref();
        let mut files = match done.versions.get(&table) {
            Some(version) => cx.files_at(&table, *version).await?,
            None => Vec::new(),
        };
        files.retain(|file| may_have_ticks_from(file, from));
        copy.write_all(cx, name, files, folder).await.map_err(|error| error.at(&table))?;
        sql += &copy.sql(name, from);
    }
    // A table that has had no tick is there too, empty, if its contract declares its columns.
    let awaited =
        definition.contracts.iter().filter(|(name, _)| !entry.state.tables.contains_key(*name));
    for (name, declared) in awaited.filter_map(|(name, one)| Some((name, declared_fields(one)?))) {
        let copy = TableCopy::new(columns::with_added(&declared, &columns::BRONZE), None, &[]);
        let copy = Arc::new(copy);
        copy.write_all(cx, name, Vec::new(), folder).await?;
        sql += &copy.sql(name, None);
    }
    duckdb.run(folder, &(sql + "CHECKPOINT export;\n")).await.map_err(|error| match error {
        Error::Data(reason) => Error::Data(format!(
            "{reason}; it needs DuckDB 1.2 or later, room in TMPDIR and enough TICKLAKE_MEMORY_BYTES"
        )),
        other => other,
    })?;
    Ok(folder.join(FILE_NAME))
}

/// How one table's files are copied out.
struct TableCopy {
    /// Bronze's columns, each with those that hold its values from before or after a rename.
    columns: Vec<(FieldRef, Vec<FieldRef>)>,
    ranking: Option<Ranking>,
    /// Those columns, [`ORDINAL`], then the ranking's.
    schema: SchemaRef,
}

impl TableCopy {
    fn of(
        cx: &Context,
        name: &TableName,
        state: &BronzeTableState,
        contract: Option<&Arc<Contract>>,
    ) -> Result<Self> {
        let keyed = contract.filter(|contract| !contract.primary_key.is_empty());
        let ranking = match keyed.map(|one| Ranking::compile(cx, one, state)) {
            // Silver fails for the same reason, and says it. A contract's fault must not stop bronze.
            Some(Err(Error::Data(reason))) => {
                tracing::warn!(table = %name, reason, "the export has every row: the key cannot be read");
                None
            }
            other => other.transpose()?,
        };
        let renames = contract.map(|one| one.renamed_columns()).unwrap_or_default();
        Ok(Self::new(state.schema.0.fields().clone(), ranking, &renames))
    }

    fn new(fields: Fields, ranking: Option<Ranking>, renames: &[Renamed]) -> Self {
        let current = |field: &FieldRef| {
            let name = Renamed::current_of(renames, field.name()).unwrap_or(field.name());
            (columns::position(&fields, name), field.data_type().clone())
        };
        let groups: Vec<_> = fields.iter().map(current).collect();
        let with_aliases = |(at, field): (usize, &FieldRef)| {
            let is_alias = |other: &usize| {
                *other != at && groups[at].0.is_some() && groups[*other] == groups[at]
            };
            (
                field.clone(),
                (0..fields.len()).filter(is_alias).map(|other| fields[other].clone()).collect(),
            )
        };
        let ranks = ranking.iter().flat_map(Ranking::types).enumerate();
        let ranks = ranks.map(|(at, kind)| columns::field(&format!("rank {at}"), kind));
        let all =
            fields.iter().cloned().chain([columns::field(ORDINAL, DataType::Int64)]).chain(ranks);
        let schema = Arc::new(Schema::new(all.collect::<Fields>()));
        Self { columns: fields.iter().enumerate().map(with_aliases).collect(), ranking, schema }
    }

    async fn write_all(
        self: &Arc<Self>,
        cx: &Context,
        name: &TableName,
        files: Vec<DataFile>,
        folder: &Path,
    ) -> Result<()> {
        let folder = folder.join(format!("{name}.rows"));
        std::fs::create_dir(&folder)?;
        if files.is_empty() {
            return Ok(self.writer(&folder, 0)?.close().map(drop)?);
        }
        let copy = self.clone();
        let shared = cx.clone();
        let from = cx.folder(&Layer::Bronze.table(name));
        let job = move |(number, file): (i64, DataFile)| {
            let stored = pool::wait(StoredFile::fetch(shared.store(), &from, &file))?;
            let mut writer = copy.writer(&folder, number)?;
            let step = shared.settings.sizes.max_rows();
            for start in (0..stored.rows()).step_by(step) {
                writer.write(&copy.batch(
                    &stored,
                    number,
                    start..stored.rows().min(start + step),
                )?)?;
                writer.flush()?;
            }
            Ok(writer.close().map(drop)?)
        };
        cx.pool.map((0..).zip(files).collect(), job).await.map(drop)
    }

    fn writer(&self, folder: &Path, number: i64) -> Result<ArrowWriter<File>> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None);
        let file = File::create(folder.join(format!("{number:08}.parquet")))?;
        Ok(ArrowWriter::try_new(file, self.schema.clone(), Some(properties.build()))?)
    }

    fn batch(&self, file: &StoredFile, number: i64, span: Range<usize>) -> Result<RecordBatch> {
        let read = |field| read_as(file, field, Some(std::slice::from_ref(&span)));
        let mut arrays: Vec<ArrayRef> = Vec::new();
        for (field, aliases) in &self.columns {
            let mut array = read(field)?;
            for alias in aliases {
                array = zip(&is_not_null(&array)?, &array, &read(alias)?)?;
            }
            arrays.push(array);
        }
        let ordinals = span.clone().map(|row| (number << 32) + row as i64);
        arrays.push(Arc::new(Int64Array::from_iter_values(ordinals)));
        if let Some(ranking) = &self.ranking {
            arrays.extend(ranking.columns(file, span.clone())?);
        }
        Ok(RecordBatch::try_new(self.schema.clone(), arrays)?)
    }

    /// Only the narrow columns are sorted. A row with a null in its key supersedes none, and stays.
    fn sql(&self, name: &TableName, from: Option<&TickId>) -> String {
        let extra = self.schema.fields()[self.columns.len()..].iter();
        let extra: Vec<_> = extra.map(|field| format!("\"{}\"", field.name())).collect();
        let ordinal = &extra[0];
        let from = from.map_or("", TickId::as_str);
        let rows = format!(
            "(SELECT * FROM read_parquet('{name}.rows/*.parquet') WHERE {} >= '{from}')",
            columns::TICK_ID
        );
        let superseded = self.ranking.as_ref().map(|ranking| {
            let (keys, rest) = extra[1..].split_at(ranking.key_length());
            let is_bare_delete = &rest[0];
 let order = &rest[1..];
            let mut ranked = rows.clone();
            let mut epoch = String::new();
            if ranking.may_have_bare_deletes() {
                // Each bare delete begins an epoch, and only a key's last epoch counts.
                ranked = format!(
                    "(SELECT *, count(*) FILTER ({is_bare_delete}) OVER (PARTITION BY {} ORDER BY {}) \
                     AS \"row epoch\" FROM {rows})",
                    keys.join(", "),
                    order[1..].join(", ")
                );
                epoch = "\"row epoch\" DESC, ".into();
            }
            format!(
                " ANTI JOIN (SELECT {ordinal} FROM {ranked} WHERE {} IS NOT NULL QUALIFY row_number() \
                 OVER (PARTITION BY {} ORDER BY {epoch}{} DESC NULLS LAST) > 1) USING ({ordinal})",
                keys.join(" IS NOT NULL AND "),
                keys.join(", "),
                order.join(" DESC NULLS LAST, ")
            )
        });
        // The export's readers know nothing of deletion marks, so a key that one ends is left out.
        let mut hidden = extra.clone();
        let mut live = String::new();
        if self.schema.column_with_name(columns::DELETED).is_some() {
            hidden.push(columns::DELETED.into());
            live = format!(" WHERE {} IS NOT TRUE", columns::DELETED);
        }
        format!(
            "CREATE TABLE export.\"bronze_{name}\" AS SELECT * EXCLUDE ({}) FROM {rows}{}{live};\n",
            hidden.join(", "),
            superseded.unwrap_or_default()
        )
    }
}
