//! Encodes a column batch by batch, into a [`Chunk`].

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use crate::chunk::{Leaf, parquet_root};
use crate::pages::Pages;
use crate::{Chunk, Result, Summary};

const MAX_DICTIONARY_VALUE_BYTES: usize = 8 << 10;
const SAMPLE_ROWS: usize = 2048;

#[derive(Debug)]
pub struct Encoder {
    field: FieldRef,
    output: Output,
    summary: Summary,
    rows: u64,
}

#[derive(Debug)]
enum Output {
    /// The first batch decides whether a dictionary is worth trying.
    Undecided,
    /// One for each leaf of the column.
    Writers(Vec<ArrowColumnWriter>),
    Plain(Pages),
}

impl Encoder {
    /// The chunk of a column that is in memory as a whole.
    pub fn encode(field: &FieldRef, column: &ArrayRef) -> Result<Chunk> {
        let mut encoder = Self::new(field);
        encoder.write(column)?;
        encoder.finish()
    }

    pub fn new(field: &FieldRef) -> Self {
        Self {
            field: field.clone(),
            output: Output::Undecided,
            summary: Summary::default(),
            rows: 0,
        }
    }

    /// For text such as hashes, on which compression and a range would be wasted.
    pub fn random(field: &FieldRef) -> Self {
        match field.data_type() {
            DataType::Utf8 => Self {
                output: Output::Plain(Pages::default()),
                summary: Summary::unbounded(),
                ..Self::new(field)
            },
            _ => Self::new(field),
        }
    }

    pub fn write(&mut self, column: &ArrayRef) -> Result<()> {
        // Parquet's writer would store whatever lies under the nulls, without a word.
        if !self.field.is_nullable() && column.null_count() > 0 {
            let problem = format!("the required column {} has nulls", self.field.name());
            return Err(ParquetError::General(problem).into());
        }
        match &mut self.output {
            Output::Undecided => {
                self.output = Output::Writers(writers(&self.field, repeats(column))?);
                return self.write(column);
            }
            Output::Plain(pages) => pages.add_text(column.as_string())?,
            Output::Writers(writers) => {
                for (writer, leaf) in writers.iter_mut().zip(compute_leaves(&self.field, column)?) {
                    writer.write(&leaf)?;
                }
            }
        }
        self.summary.add(column);
        self.rows += column.len() as u64;
        Ok(())
    }

    pub fn finish(self) -> Result<Chunk> {
        let writers = match self.output {
            Output::Plain(pages) => return pages.finish(&self.field, &self.summary),
            Output::Undecided => writers(&self.field, false)?,
            Output::Writers(writers) => writers,
        };
        // The pages can be had only by writing them out, here as a file with no other column.
        let root = parquet_root(&self.field)?;
        let bytes = writers.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum();
        let mut written = Vec::with_capacity(bytes);
        let mut file = SerializedFileWriter::new(&mut written, root.clone(), properties(false))?;
        let mut group = file.next_row_group()?;
        for writer in writers {
            writer.close()?.append_to_row_group(&mut group)?;
        }
        let group = group.close()?;
        file.close()?;
        let written = Bytes::from(written);
        let leaves = group.columns().iter().map(|leaf| {
            let (start, length) = leaf.byte_range();
            let mut metadata = leaf.clone();
            if !self.field.data_type().is_nested() {
                metadata = metadata
                    .into_builder()
                    .set_statistics(self.summary.to_parquet(leaf.column_descr()))
                    .build()?;
            }
            Ok(Leaf {
                pages: vec![written.slice(start as usize..(start + length) as usize)],
                metadata,
            })
        });
        Ok(Chunk {
            leaves: leaves.collect::<Result<_>>()?,
            parquet_type: root.get_fields()[0].clone(),
            rows: self.rows,
            field: self.field,
        })
    }
}

fn properties(dictionary: bool) -> Arc<WriterProperties> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(dictionary)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_write_batch_size(8192);
    Arc::new(properties.build())
}

fn writers(field: &FieldRef, dictionary: bool) -> Result<Vec<ArrowColumnWriter>> {
    let file =
        SerializedFileWriter::new(std::io::sink(), parquet_root(field)?, properties(dictionary))?;
    let schema = Arc::new(Schema::new(vec![field.clone()]));
    Ok(ArrowRowGroupWriterFactory::new(&file, schema).create_column_writers(0)?)
}

/// Whether a sample of the column has enough equal values for a dictionary to pay.
pub fn repeats(column: &dyn Array) -> bool {
    let sample = column.slice(0, column.len().min(SAMPLE_ROWS));
    // A reader takes thousands of rows at a time, and cannot tell how much a dictionary will make of them.
    let is_long = |text: &str| text.len() > MAX_DICTIONARY_VALUE_BYTES;
    if sample.as_string_opt::<i32>().is_some_and(|texts| texts.iter().flatten().any(is_long)) {
        return false;
    }
    let data = sample.to_data();
    let distinct: HashSet<&[u8], foldhash::fast::RandomState> =
        match (sample.data_type(), sample.data_type().primitive_width()) {
            (DataType::Utf8, _) => {
                sample.as_string::<i32>().iter().flatten().map(str::as_bytes).collect()
            }
            (_, Some(width)) => data.buffers()[0].chunks_exact(width).take(sample.len()).collect(),
            _ => return true,
        };
    distinct.len() * 10 < sample.len() * 9
}
