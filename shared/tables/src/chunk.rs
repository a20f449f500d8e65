//! One column of a data file, ready to be placed in it.

use std::io::Write;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Compression, ConvertedType, Encoding, LogicalType, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedRowGroupWriter;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, ColumnPath, Type, TypePtr};

use crate::{Result, Summary};

#[derive(Debug)]
pub struct Chunk {
    pub(crate) field: FieldRef,
    pub(crate) parquet_type: TypePtr,
    pub(crate) rows: u64,
    pub(crate) leaves: Vec<Leaf>,
}

/// Finished pages. Their metadata's offsets are those of wherever they were before.
#[derive(Debug)]
pub(crate) struct Leaf {
    pub pages: Vec<Bytes>,
    pub metadata: ColumnChunkMetaData,
}

impl Chunk {
    /// Whether another writer's chunk is in a form that every Delta reader knows. The caller also
    /// has to know that it decodes to the table's type. Only `random` values may be uncompressed.
    pub fn is_portable(column: &ColumnChunkMetaData, random: bool) -> bool {
        let descriptor = column.column_descr();
        let flat = descriptor.path().parts().len() == 1 && descriptor.max_rep_level() == 0;
        let codec = matches!(
            column.compression(),
            Compression::SNAPPY | Compression::ZSTD(_) | Compression::GZIP(_)
        ) || (random && column.compression() == Compression::UNCOMPRESSED);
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

        let statistics = summary
            .map(|summary| summary.to_parquet(&descriptor))
            .or_else(|| source.statistics().cloned());
        let metadata = ColumnChunkMetaData::builder(descriptor)
            .set_compression(source.compression())
            .set_encodings_mask(*source.encodings_mask())
            .set_total_compressed_size(source.compressed_size())
            .set_total_uncompressed_size(source.uncompressed_size())
            .set_num_values(source.num_values())
            .set_data_page_offset(source.data_page_offset())
            .set_dictionary_page_offset(source.dictionary_page_offset());
        let metadata = match statistics {
            Some(statistics) => metadata.set_statistics(statistics),
            None => metadata,
        };
        Ok(Self::flat(field, vec![pages], metadata.build()?))
    }

    /// The type under which a column is encoded.
    pub fn parquet_type(field: &Field) -> Result<TypePtr> {
        Ok(parquet_root(field)?.get_fields()[0].clone())
    }

    /// Makes it the next column of a file that Parquet's own writer is writing.
    pub fn append_to<W: Write + Send>(self, group: &mut SerializedRowGroupWriter<W>) -> Result<()> {
        for Leaf { pages, metadata } in self.leaves {
            let dictionary = metadata.dictionary_page_offset();
            let data =
                metadata.data_page_offset() - dictionary.unwrap_or(metadata.data_page_offset());
            let placed = metadata.into_builder().set_data_page_offset(data);
            let metadata = placed.set_dictionary_page_offset(dictionary.map(|_| 0)).build()?;
            let chunk = ColumnCloseResult {
                bytes_written: metadata.compressed_size() as u64,
                rows_written: self.rows,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            group.append_column(&Bytes::from(pages.concat()), chunk)?;
        }
        Ok(())
    }

    pub(crate) fn flat(field: &FieldRef, pages: Vec<Bytes>, metadata: ColumnChunkMetaData) -> Self {
        let rows = metadata.num_values() as u64;
        let parquet_type = metadata.column_descr().self_type_ptr();
        Self { field: field.clone(), parquet_type, rows, leaves: vec![Leaf { pages, metadata }] }
    }

    pub(crate) fn statistics(&self) -> Option<&Statistics> {
        self.leaves.first().filter(|_| !self.field.data_type().is_nested())?.metadata.statistics()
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
