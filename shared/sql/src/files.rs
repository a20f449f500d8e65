//! A fixed list of Parquet files as a table: a Delta snapshot, or files that are only staged.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use object_store::path::Path;
use ticklake_tables::DataFile;

use crate::Result;

pub(crate) const STORE_URL: &str = "lake://lake";
/// Enough to get a footer in one request.
const FOOTER_HINT_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub struct Files {
    schema: SchemaRef,
    files: Vec<PartitionedFile>,
    pub(crate) rows: u64,
    bytes: u64,
    is_searched: bool,
}

impl Files {
    pub fn new(schema: SchemaRef, folder: &Path, files: &[DataFile]) -> Self {
        Self {
            schema,
            files: files
                .iter()
                .map(|file| PartitionedFile::new(file.key(folder).to_string(), file.bytes))
                .collect(),
            rows: files.iter().map(|file| file.rows).sum(),
            bytes: files.iter().map(|file| file.bytes).sum(),
            is_searched: false,
        }
    }

    /// For a filter that keeps few rows: its columns are decoded first, and the others only for those.
    pub fn searched(self) -> Self {
        Self { is_searched: true, ..self }
    }
}

#[async_trait]
impl TableProvider for Files {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if self.files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(datafusion::common::project_schema(
                &self.schema,
                projection,
            )?)));
        }
        let statistics = Statistics::new_unknown(&self.schema)
            .with_num_rows(Precision::Inexact(self.rows as usize))
            .with_total_byte_size(Precision::Inexact(self.bytes as usize));
        let source = ParquetSource::new(self.schema.clone())
            .with_metadata_size_hint(FOOTER_HINT_BYTES)
            .with_pushdown_filters(self.is_searched);
        let config =
            FileScanConfigBuilder::new(ObjectStoreUrl::parse(STORE_URL)?, Arc::new(source))
                .with_file_groups(
                    FileGroup::new(self.files.clone())
                        .split_files(session.config().target_partitions()),
                )
                .with_statistics(statistics)
                .with_projection_indices(projection.cloned())?
                .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}
