//! CSV and TSV as Parquet in which every column is text, so that `01` and `NA` arrive as they were
//! written. Types are the contract's to give, and bronze sets aside what does not fit them.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayBuilder, RecordBatch, StringBuilder};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use parquet::file::properties::WriterProperties;
use ticklake_core::model::{delimited, text};

use crate::messages::unreadable;

const MARK: &str = "ticklake.converted_from";
const BATCH_ROWS: usize = 8_192;
const GROUP_BYTES: usize = 64 << 20;
/// Read after the file. It comes back as a row of its own unless a quote was left open.
const END: &str = "\u{0}end";

/// Whether a file's columns are text only because it was CSV.
pub(crate) fn is_converted(footer: &ParquetMetaData) -> bool {
    footer.file_metadata().key_value_metadata().into_iter().flatten().any(|pair| pair.key == MARK)
}

enum Failure {
    NotUtf8,
    Input(String),
    Read(std::io::Error),
    Write(ParquetError),
}

impl From<ParquetError> for Failure {
    fn from(error: ParquetError) -> Self {
        Self::Write(error)
    }
}

impl From<csv::Error> for Failure {
    fn from(error: csv::Error) -> Self {
        match error.into_kind() {
            csv::ErrorKind::Io(error) => Self::Read(error),
            // A flexible reader of text has no other way to fail.
            _ => Self::NotUtf8,
        }
    }
}

/// A temporary file. UTF-8 is streamed; other encodings are decoded in memory.
pub(crate) fn to_parquet(path: &Path) -> Result<File, String> {
    let converted = match File::open(path).map_err(Failure::Read).and_then(convert) {
        Err(Failure::NotUtf8) => std::fs::read(path)
            .map_err(Failure::Read)
            .and_then(|bytes| convert(text::decode(&bytes).as_bytes())),
        other => other,
    };
    converted.map_err(|failure| match failure {
        Failure::NotUtf8 => {
            format!("{}: this is not text: save it as CSV in UTF-8", path.display())
        }
        Failure::Input(reason) => format!("{}: {reason}", path.display()),
        Failure::Read(error) => unreadable(path, error),
        Failure::Write(error) => format!(
            "{} cannot be converted ({error}): free some space in the temporary folder",
            path.display()
        ),
    })
}

fn is_blank(row: &csv::StringRecord) -> bool {
    row.iter().all(|cell| cell.trim().is_empty())
}

fn convert(input: impl Read) -> Result<File, Failure> {
    let mut input = BufReader::with_capacity(64 << 10, input);
    let start = input.fill_buf().map_err(Failure::Read)?;
    if start.contains(&0) {
        return Err(Failure::NotUtf8);
    }
    let stated = delimited::stated_separator(start);
    let separator = stated.or_else(|| delimited::guess_separator(start)).unwrap_or(b',');
    let end = format!("\n{END}");
    let mut rows = delimited::reader(input.chain(end.as_bytes()), separator)
        .into_records()
        .skip(stated.is_some().into());
    let mut table: Option<Table> = None;
    for number in 1.. {
        let Some(row) = rows.next().transpose()? else { break };
        let fault = |reason: String| Failure::Input(format!("row {number}: {reason}"));
        match &mut table {
            _ if row.iter().eq([END]) => break,
            _ if row.iter().next_back().is_some_and(|cell| cell.ends_with(END)) => {
                return Err(fault(
                    "a quote is never closed: close it, and double any quote inside a value".into(),
                ));
            }
            _ if is_blank(&row) => {}
            Some(table) => {
                table.check(&row, separator).map_err(fault)?;
                table.push(&row)?;
            }
            None => table = Some(Table::new(&row)?),
        }
    }
    let table =
        table.ok_or_else(|| Failure::Input("the file is empty: give it a header row".into()))?;
    Ok(table.finish()?)
}

struct Table {
    /// The cells of the header, unnamed ones included.
    header: Vec<String>,
    /// Whether the header has a space after each separator, which is then no part of a value.
    spaced: bool,
    schema: SchemaRef,
    columns: Vec<StringBuilder>,
    writer: ArrowWriter<File>,
}

impl Table {
    fn new(header: &csv::StringRecord) -> Result<Self, Failure> {
        let spaced = header.iter().skip(1).all(|name| name.starts_with(' '));
        let header: Vec<_> = header.iter().map(|name| name.trim().to_owned()).collect();
        let names = || header.iter().filter(|name| !name.is_empty());
        let mut seen = std::collections::HashMap::new();
        for name in names() {
            if let Some(other) = seen.insert(ticklake_definition::names::folded(name), name) {
                return Err(Failure::Input(format!(
                    "the header has both {other:?} and {name:?}: rename one"
                )));
            }
        }
        let fields: Vec<_> = names().map(|name| Field::new(name, DataType::Utf8, true)).collect();
        let schema = Arc::new(Schema::new(fields));
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_key_value_metadata(Some(vec![KeyValue::new(MARK.into(), "csv".to_owned())]));
        let file = tempfile::tempfile().map_err(ParquetError::from)?;
        let writer = ArrowWriter::try_new(file, schema.clone(), Some(properties.build()))?;
        Ok(Self {
            columns: names().map(|_| StringBuilder::new()).collect(),
            header,
            spaced,
            schema,
            writer,
        })
    }

    /// A row may differ from the header only in empty cells that have no name.
    fn check(&self, row: &csv::StringRecord, separator: u8) -> Result<(), String> {
        let unnamed = |at: usize| self.header.get(at).is_none_or(String::is_empty);
        if let Some(at) =
            row.iter().enumerate().position(|(at, cell)| unnamed(at) && !cell.trim().is_empty())
        {
            return Err(format!(
                "cell {} has a value but no name in the header: name every column, remove any title above the header, and put quotes around a value that holds {:?}",
                at + 1,
                char::from(separator)
            ));
        }
        match (row.len()..self.header.len()).find(|at| !unnamed(*at)) {
            Some(at) => Err(format!(
                "it ends before the column {:?}: complete the row, or remove it if it is a note",
                self.header[at]
            )),
            None => Ok(()),
        }
    }

    fn push(&mut self, row: &csv::StringRecord) -> Result<(), ParquetError> {
        let cells = row.iter().enumerate().zip(&self.header).filter(|(_, name)| !name.is_empty());
        for (column, ((at, cell), _)) in self.columns.iter_mut().zip(cells) {
            let cell = cell.strip_prefix(' ').filter(|_| self.spaced && at > 0).unwrap_or(cell);
            column.append_option(Some(cell).filter(|cell| !cell.is_empty()));
        }
        let large = self.columns.iter().any(|column| column.values_slice().len() > GROUP_BYTES);
        if large || self.columns[0].len() == BATCH_ROWS { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), ParquetError> {
        let columns = self.columns.iter_mut().map(ArrayBuilder::finish).collect();
        self.writer.write(&RecordBatch::try_new(self.schema.clone(), columns)?)?;
        if self.writer.in_progress_size() > GROUP_BYTES { self.writer.flush() } else { Ok(()) }
    }

    fn finish(mut self) -> Result<File, ParquetError> {
        self.flush()?;
        self.writer.into_inner()
    }
}
