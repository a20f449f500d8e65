//! One column of a data file, ready to be placed in it.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::basic::{Compression, ConvertedType, Encoding, LogicalType, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, ColumnPath, Type, TypePtr};

use crate::{Result, Summary};

const SAMPLE_ROWS: usize = 2048;

#[derive(Debug)]
pub struct Chunk {
    pub(crate) field: FieldRef,
    pub(crate) parquet_type: TypePtr,
    pub(crate) rows: u64,
    pub(crate) body: Body,
}

#[derive(Debug)]
pub(crate) enum Body {
    /// One for each leaf of the column.
    Encoded(Vec<ArrowColumnChunk>),
    /// Finished pages, with offsets counted from their start.
    Pages(Bytes, Box<ColumnCloseResult>),
}

impl Chunk {
    pub fn encode(field: &FieldRef, column: &ArrayRef) -> Result<Self> {
        let mut encoder = Encoder::new(field);
        encoder.write(column)?;
        encoder.finish()
    }

    /// Whether another writer's chunk is in a form that every Delta reader knows. The caller also
    /// has to know that it decodes to the table's type.
    pub fn is_portable(column: &ColumnChunkMetaData) -> bool {
        let descriptor = column.column_descr();
        let flat = descriptor.path().parts().len() == 1 && descriptor.max_rep_level() == 0;
        let codec = matches!(
            column.compression(),
            Compression::SNAPPY | Compression::ZSTD(_) | Compression::GZIP(_)
        );
        #[expect(deprecated, reason = "older writers list it for levels")]
        let known = [
            Encoding::PLAIN,
            Encoding::RLE,
            Encoding::BIT_PACKED,
            Encoding::PLAIN_DICTIONARY,
            Encoding::RLE_DICTIONARY,
        ];
        let kind = match descriptor.physical_type() {
            Physical::INT96 | Physical::BOOLEAN => false,
            Physical::BYTE_ARRAY => {
                matches!(descriptor.converted_type(), ConvertedType::UTF8 | ConvertedType::NONE)
                    && matches!(descriptor.logical_type_ref(), None | Some(LogicalType::String))
            }
            Physical::FIXED_LEN_BYTE_ARRAY => {
                descriptor.converted_type() == ConvertedType::DECIMAL
                    && descriptor.type_length() <= 16
            }
            Physical::INT32 | Physical::INT64 | Physical::FLOAT | Physical::DOUBLE => {
                !matches!(descriptor.logical_type_ref(), Some(LogicalType::_Unknown { .. }))
            }
        };
        let placed = column
            .dictionary_page_offset()
            .is_none_or(|offset| 0 < offset && offset < column.data_page_offset());
        flat && codec
            && kind
            && placed
            && column.encodings().all(|encoding| known.contains(&encoding))
    }

    /// A flat column's `pages` as they are, under `field`'s name. `summary` replaces the source's
    /// statistics; without it they are kept, which is right only for ticklake's own files.
    pub fn copy(
        field: &FieldRef,
        source: &ColumnChunkMetaData,
        pages: Bytes,
        summary: Option<&Summary>,
    ) -> Result<Self> {
        let from = source.column_descr();
        let renamed = Type::primitive_type_builder(field.name(), from.physical_type())
            .with_repetition(from.self_type().get_basic_info().repetition())
            .with_logical_type(from.logical_type_ref().cloned())
            .with_converted_type(from.converted_type())
            .with_length(from.type_length())
            .with_precision(from.type_precision())
            .with_scale(from.type_scale());
        let descriptor = flat_descriptor(Arc::new(renamed.build()?), from.max_def_level());
        let start = source.dictionary_page_offset().unwrap_or(source.data_page_offset());
        let statistics = summary
            .map(|summary| summary.to_parquet(&descriptor))
            .or_else(|| source.statistics().cloned());
        let metadata = ColumnChunkMetaData::builder(descriptor)
            .set_compression(source.compression())
            .set_encodings_mask(*source.encodings_mask())
            .set_total_compressed_size(source.compressed_size())
            .set_total_uncompressed_size(source.uncompressed_size())
            .set_num_values(source.num_values())
            .set_data_page_offset(source.data_page_offset() - start)
            .set_dictionary_page_offset(source.dictionary_page_offset().map(|_| 0));
        let metadata = match statistics {
            Some(statistics) => metadata.set_statistics(statistics),
            None => metadata,
        };
        Ok(Self::from_pages(field, pages, metadata.build()?))
    }

    pub(crate) fn from_pages(
        field: &FieldRef,
        pages: Bytes,
        metadata: ColumnChunkMetaData,
    ) -> Self {
        let (rows, parquet_type) =
            (metadata.num_values() as u64, metadata.column_descr().self_type_ptr());
        let close = ColumnCloseResult {
            bytes_written: pages.len() as u64,
            rows_written: rows,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Self { field: field.clone(), parquet_type, rows, body: Body::Pages(pages, Box::new(close)) }
    }

    pub(crate) fn statistics(&self) -> Option<&Statistics> {
        match &self.body {
            _ if self.field.data_type().is_nested() => None,
            Body::Encoded(leaves) => leaves.first()?.close().metadata.statistics(),
            Body::Pages(_, close) => close.metadata.statistics(),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        match &self.body {
            Body::Encoded(leaves) => {
                leaves.iter().map(|leaf| leaf.close().bytes_written as usize).sum()
            }
            Body::Pages(pages, _) => pages.len(),
        }
    }
}

pub(crate) fn flat_descriptor(parquet_type: TypePtr, max_def_level: i16) -> ColumnDescPtr {
    let path = ColumnPath::new(vec![parquet_type.name().to_owned()]);
    Arc::new(ColumnDescriptor::new(parquet_type, max_def_level, 0, path))
}

/// The Parquet schema of a file that has only this column.
pub(crate) fn parquet_root(field: &Field) -> Result<TypePtr> {
    Ok(ArrowSchemaConverter::new().convert(&Schema::new(vec![field.clone()]))?.root_schema_ptr())
}

/// Encodes a column batch by batch.
#[derive(Debug)]
pub struct Encoder {
    field: FieldRef,
    random: bool,
    /// Made on the first batch, which decides whether a dictionary is worth trying.
    writers: Option<Vec<ArrowColumnWriter>>,
    summary: Summary,
    rows: u64,
}

impl Encoder {
    pub fn new(field: &FieldRef) -> Self {
        Self {
            field: field.clone(),
            random: false,
            writers: None,
            summary: Summary::default(),
            rows: 0,
        }
    }

    /// For values such as hashes, on which compression and a range would be wasted.
    pub fn random(field: &FieldRef) -> Self {
        Self { random: true, summary: Summary::unbounded(), ..Self::new(field) }
    }

    pub fn write(&mut self, column: &ArrayRef) -> Result<()> {
        let writers = match &mut self.writers {
            Some(writers) => writers,
            None => self.writers.insert(writers(
                &self.field,
                self.random,
                !self.random && repeats(column),
            )?),
        };
        for (writer, leaf) in writers.iter_mut().zip(compute_leaves(&self.field, column)?) {
            writer.write(&leaf)?;
        }
        self.summary.add(column);
        self.rows += column.len() as u64;
        Ok(())
    }

    /// Roughly the size of the chunk so far.
    pub fn bytes(&self) -> usize {
        self.writers.iter().flatten().map(ArrowColumnWriter::get_estimated_total_bytes).sum()
    }

    pub fn finish(self) -> Result<Chunk> {
        let writers = self.writers.map_or_else(|| writers(&self.field, self.random, false), Ok)?;
        let mut leaves =
            writers.into_iter().map(ArrowColumnWriter::close).collect::<Result<Vec<_>, _>>()?;
        if let (false, [leaf]) = (self.field.data_type().is_nested(), &mut leaves[..]) {
            let metadata = &mut leaf.close_mut().metadata;
            let statistics = self.summary.to_parquet(metadata.column_descr());
            *metadata = metadata.clone().into_builder().set_statistics(statistics).build()?;
        }
        let parquet_type = parquet_root(&self.field)?.get_fields()[0].clone();
        Ok(Chunk { field: self.field, parquet_type, rows: self.rows, body: Body::Encoded(leaves) })
    }
}

pub(crate) fn properties() -> parquet::file::properties::WriterPropertiesBuilder {
    // A file in which only some columns have a page index cannot be closed, and copied ones have none.
    WriterProperties::builder()
        .set_created_by(concat!("ticklake version ", env!("CARGO_PKG_VERSION")).into())
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_write_batch_size(8192)
}

fn writers(field: &FieldRef, random: bool, dictionary: bool) -> Result<Vec<ArrowColumnWriter>> {
    let codec = if random { Compression::UNCOMPRESSED } else { Compression::SNAPPY };
    let properties = properties().set_compression(codec).set_dictionary_enabled(dictionary).build();
    let file =
        SerializedFileWriter::new(std::io::sink(), parquet_root(field)?, Arc::new(properties))?;
    let schema = Arc::new(Schema::new(vec![field.clone()]));
    Ok(ArrowRowGroupWriterFactory::new(&file, schema).create_column_writers(0)?)
}

/// Whether a sample of the column has enough equal values for a dictionary to pay.
fn repeats(column: &dyn Array) -> bool {
    let sample = column.slice(0, column.len().min(SAMPLE_ROWS));
    let data = sample.to_data();
    let distinct: HashSet<&[u8]> = match (sample.data_type(), sample.data_type().primitive_width())
    {
        (DataType::Utf8, _) => {
            sample.as_string::<i32>().iter().flatten().map(str::as_bytes).collect()
        }
        (_, Some(width)) => data.buffers()[0].chunks_exact(width).take(sample.len()).collect(),
        _ => return true,
    };
    distinct.len() * 10 < sample.len() * 9
}
