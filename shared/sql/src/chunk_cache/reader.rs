//! Reads a scan's files through the cache, and fills it with the chunks that are read a second time.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::ObjectStore;
use object_store::path::Path;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::Result;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::layout::{Layout, Source, decompress, range_of};
use super::{ChunkCache, KnownFile};

/// For one scan.
#[derive(Debug)]
pub(crate) struct Readers {
    of_store: DefaultParquetFileReaderFactory,
    cache: Arc<ChunkCache>,
    columns: Arc<HashSet<String>>,
}

impl Readers {
    /// `columns` are those that the scan reads.
    pub fn new(
        store: Arc<dyn ObjectStore>,
        cache: Arc<ChunkCache>,
        columns: HashSet<String>,
    ) -> Self {
        let of_store = DefaultParquetFileReaderFactory::new(store);
        Self { of_store, cache, columns: Arc::new(columns) }
    }
}

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        core: usize,
        file: PartitionedFile,
        footer_bytes: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> crate::Result<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(Reader {
            stored: self.of_store.create_reader(core, file.clone(), footer_bytes, metrics)?,
            file,
            cache: self.cache.clone(),
            columns: self.columns.clone(),
            layout: Layout::default(),
        }))
    }
}

struct Reader {
    stored: Box<dyn AsyncFileReader + Send>,
    file: PartitionedFile,
    cache: Arc<ChunkCache>,
    columns: Arc<HashSet<String>>,
    /// Empty until the footer has been asked for.
    layout: Layout,
}

impl Reader {
    fn path(&self) -> &Path {
        &self.file.object_meta.location
    }

    async fn footer(
        &mut self,
        options: Option<&ArrowReaderOptions>,
    ) -> Result<Arc<ParquetMetaData>> {
        let mut known = match self.cache.file(self.path()) {
            Some(known) => known,
            None => {
                let footer = self.stored.get_metadata(options).await?;
                self.cache.keep_footer(self.path(), footer)
            }
        };
        // The footer says how long each chunk is, so this cannot wait until they are asked for.
        self.decompress_ahead(&mut known).await?;
        let (layout, shown) = Layout::of(known.footer, &known.decompressed)?;
        self.layout = layout;
        Ok(shown)
    }

    async fn decompress_ahead(&mut self, known: &mut KnownFile) -> Result<()> {
        let [group] = known.footer.row_groups() else { return Ok(()) };
        let chunks = self.worth_keeping(known, group);
        let ranges = chunks.iter().map(|at| range_of(group.column(*at))).collect();
        for (at, stored) in chunks.into_iter().zip(self.fetch(ranges).await?) {
            let pages = decompress(group.column(at), group.num_rows() as usize, stored)?;
            self.cache.keep_chunk(self.path(), at, pages.clone());
            known.decompressed.insert(at, pages);
        }
        Ok(())
    }

    /// The chunks that are about to be read again, as far as they fit.
    fn worth_keeping(&self, known: &KnownFile, group: &RowGroupMetaData) -> Vec<usize> {
        let start = group.columns().first().map_or(0, |chunk| range_of(chunk).start);
        let is_another_cores =
            self.file.range.as_ref().is_some_and(|own| !own.contains(start as i64));
        if is_another_cores {
            return Vec::new();
        }
        let mut room = self.cache.room();
        let mut chunks = Vec::new();
        for (at, chunk) in group.columns().iter().enumerate() {
            let bytes = chunk.uncompressed_size() as usize;
            if known.read_before.contains(&at)
                && !known.decompressed.contains_key(&at)
                && self.columns.contains(&chunk.column_path().parts()[0])
                && bytes <= room
            {
                room -= bytes;
                chunks.push(at);
            }
        }
        chunks
    }

    async fn chunks(&mut self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let sources = ranges.iter().map(|range| self.layout.source(range));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let (missing, stored_ranges): (Vec<_>, _) =
            sources.iter().filter_map(Source::stored).unzip();
        let mut fetched = self.fetch(stored_ranges).await?.into_iter();
        self.cache.note_read(self.path(), missing);
        let bytes_of = |source| match source {
            Source::Decompressed(pages) => Some(pages),
            Source::Stored { .. } => fetched.next(),
        };
        Ok(sources.into_iter().filter_map(bytes_of).collect())
    }

    async fn fetch(&mut self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        if ranges.is_empty() {
            return Ok(Vec::new());
        }
        self.stored.get_byte_ranges(ranges).await
    }
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async move { Ok(self.chunks(&[range]).await?.swap_remove(0)) }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        async move { self.chunks(&ranges).await }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        self.footer(options).boxed()
    }
}
