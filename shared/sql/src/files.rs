//! A fixed list of Parquet files as a table: a Delta snapshot, or files that are only staged.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::stats::Precision;
use datafusion::common::{ScalarValue, Statistics, project_schema};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown as Pushdown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use object_store::path::Path;
use ticklake_tables::DataFile;

use crate::Result;
use crate::chunk_cache::{ChunkCache, Readers};

const STORE_URL: &str = "lake://lake";
/// Enough to get a footer in one request.
const FOOTER_HINT_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Files {
    schema: SchemaRef,
    /// A column after those, which has one value for each file.
    label: Option<FieldRef>,
    files: Vec<PartitionedFile>,
    pub(crate) rows: u64,
    bytes: u64,
    pub(crate) is_searched: bool,
}

impl Files {
    pub fn new(schema: SchemaRef, folder: &Path, files: &[DataFile]) -> Self {
        Self {
            schema,
            label: None,
            files: files
                .iter()
                .map(|file| PartitionedFile::new(file.key(folder).to_string(), file.bytes))
                .collect(),
            rows: files.iter().map(|file| file.rows).sum(),
            bytes: files.iter().map(|file| file.bytes).sum(),
            is_searched: false,
        }
    }

    /// The files of `tables`, which have one schema, with each table's text in a column `label`. A
    /// filter on that column opens no file of the tables that it rules out.
    pub fn labelled(schema: SchemaRef, label: &str, tables: Vec<(String, Self)>) -> Self {
        let mut all = Self::new(schema, &Path::default(), &[]);
        all.label = Some(Arc::new(Field::new(label, DataType::Utf8, true)));
        for (text, table) in tables {
            let labelled =
                |file: PartitionedFile| file.with_partition_values(vec![text.as_str().into()]);
            all.files.extend(table.files.into_iter().map(labelled));
            all.rows += table.rows;
            all.bytes += table.bytes;
        }
        all
    }

    /// Those whose labels pass all of `filters`, which read nothing else.
    fn files_that_pass(
        &self,
        session: &dyn Session,
        filters: &[Expr],
    ) -> Result<Vec<PartitionedFile>> {
        let condition = conjunction(filters.iter().cloned()).filter(|_| !self.files.is_empty());
        let Some((label, condition)) = self.label.clone().zip(condition) else {
            return Ok(self.files.clone());
        };
        let labels = self.files.iter().flat_map(|file| file.partition_values.clone());
        let schema = Arc::new(Schema::new(vec![label]));
        let labels =
            RecordBatch::try_new(schema.clone(), vec![ScalarValue::iter_to_array(labels)?])?;
        let condition =
            session.create_physical_expr(unnormalize_col(condition), &schema.try_into()?)?;
        let passes = condition.evaluate(&labels)?.into_array(labels.num_rows())?;
        let files = self.files.iter().zip(as_boolean_array(&passes)?);
        Ok(files
            .filter(|(_, passes)| *passes == Some(true))
            .map(|(file, _)| file.clone())
            .collect())
    }

    fn table_schema(&self) -> TableSchema {
        TableSchema::builder(self.schema.clone())
            .with_table_partition_cols(Vec::from_iter(self.label.clone()))
            .build()
    }

    /// The same files, with these text columns read as views of the pages that hold them.
    pub(crate) fn with_views(&self, columns: &HashSet<&str>) -> Self {
        let retyped = |field: &FieldRef| match columns.contains(field.name().as_str()) {
            true => Arc::new(field.as_ref().clone().with_data_type(DataType::Utf8View)),
            false => field.clone(),
        };
        let fields: Vec<_> = self.schema.fields().iter().map(retyped).collect();
        Self { schema: Arc::new(Schema::new(fields)), ..self.clone() }
    }

    pub(crate) fn is_labelled(&self) -> bool {
        self.label.is_some()
    }

    /// For a filter that keeps few rows: its columns are decoded first, and the others only for those.
    pub fn searched(self) -> Self {
        Self { is_searched: true, ..self }
    }
}

#[async_trait]
impl TableProvider for Files {
    fn schema(&self) -> SchemaRef {
        match self.label {
            Some(_) => self.table_schema().table_schema().clone(),
            None => self.schema.clone(),
        }
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<Pushdown>> {
        let support = |filter: &&Expr| {
            let is_label = |name: &String| self.label.as_ref().is_some_and(|it| it.name() == name);
            let columns = filter.column_refs();
            let is_on_label = !columns.is_empty() && columns.iter().all(|it| is_label(&it.name));
            if is_on_label && !filter.is_volatile() {
                Pushdown::Inexact
            } else {
                Pushdown::Unsupported
            }
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let files = self.files_that_pass(session, filters)?;
        let columns = project_schema(&self.schema(), projection)?;
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(columns)));
        }
        let statistics = Statistics::new_unknown(&self.schema())
            .with_num_rows(Precision::Inexact(self.rows as usize))
            .with_total_byte_size(Precision::Inexact(self.bytes as usize));
        // The lake's files have neither a page index nor Bloom filters.
        let mut source = ParquetSource::new(self.table_schema())
            .with_metadata_size_hint(FOOTER_HINT_BYTES)
            .with_enable_page_index(false)
            .with_bloom_filter_on_read(false)
            .with_pushdown_filters(self.is_searched);
        let url = ObjectStoreUrl::parse(STORE_URL)?;
        if let Some(cache) = ChunkCache::of(session.runtime_env()) {
            let names = columns.fields().iter().map(|field| field.name().clone()).collect();
            let readers = Readers::new(session.runtime_env().object_store(&url)?, cache, names);
            source = source.with_parquet_file_reader_factory(Arc::new(readers));
        }
        let config = FileScanConfigBuilder::new(url, Arc::new(source))
            .with_file_groups(
                FileGroup::new(files).split_files(session.config().target_partitions()),
            )
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}
