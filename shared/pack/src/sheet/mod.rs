//! CSV, TSV and Excel as Parquet in which every column is text, so that `01` and `NA` arrive as they
//! were written. Types are the contract's to give, and bronze sets aside what does not fit them.
//!
//! | Step | Module | Finds |
//! |---|---|---|
//! | 1 | `text`, `workbook` | The file's rows, each with its number |
//! | 2 | `header` | The header, under any titles |
//! | 3 | `totals` | The rows that only add up others |
//! | 4 | `notation` | How each column writes numbers or dates |
//! | 5 | `table` | Writes the rest, with those notations in the footer |

mod header;
mod notation;
mod table;
mod text;
mod totals;
mod workbook;

use std::fs::File;
use std::path::Path;

use parquet::errors::ParquetError;
use ticklake_core::model::delimited::SAMPLE_ROWS;
use ticklake_core::model::text::Encoding;

use self::header::Header;
use self::notation::Source;
use self::table::Table;
pub(crate) use self::table::is_converted;
use self::totals::Sums;
use crate::messages::unreadable;

/// What settles a file that has two readings. Each holds for all the files of a command.
#[derive(Clone, Debug, Default)]
pub struct SheetOptions {
    pub encoding: Option<&'static Encoding>,
    pub header_row: Option<u64>,
    pub quotes: Option<Quotes>,
    pub sheet: Option<String>,
    pub totals: Option<Totals>,
}

/// How a value holds a quote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quotes {
    Doubled,
    Backslash,
    /// No value is quoted, so a quote is a character like any other.
    None,
}

/// What becomes of a row that looks like totals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Totals {
    Skip,
    Keep,
}

/// One that is not blank.
struct Row {
    /// As an editor or a spreadsheet counts it.
    number: u64,
    cells: csv::StringRecord,
}

impl Row {
    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(str::trim).filter(|cell| !cell.is_empty())
    }

    fn fault(&self, reason: impl std::fmt::Display) -> Failure {
        Failure::Input(format!("row {}: {reason}", self.number))
    }
}

enum Failure {
    Input(String),
    Read(std::io::Error),
    Write(ParquetError),
}

impl From<ParquetError> for Failure {
    fn from(error: ParquetError) -> Self {
        Self::Write(error)
    }
}

fn has_extension(name: &str, known: &[&str]) -> bool {
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    known.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

pub(crate) fn is_sheet(name: &str) -> bool {
    has_extension(name, &["csv", "tsv"]) || has_extension(name, &workbook::EXTENSIONS)
}

/// A temporary file. Text and `.xlsx` are streamed.
pub(crate) fn to_parquet(
    path: &Path,
    options: &SheetOptions,
    warnings: &mut Vec<String>,
) -> Result<File, String> {
    let mut skipped = Vec::new();
    let mut convert = |rows: &mut dyn Iterator<Item = Result<Row, Failure>>, source| {
        convert(rows, source, options, &mut skipped)
    };
    let converted = if has_extension(&path.to_string_lossy(), &workbook::EXTENSIONS) {
        workbook::with_rows(path, options, |rows| convert(rows, Source::Workbook))
    } else {
        text::Rows::open(path, options).and_then(|mut rows| {
            let separator = rows.separator;
            convert(&mut rows, Source::Text { separator })
        })
    };
    if let Some(first) = skipped.first() {
        let (path, count) = (path.display(), skipped.len());
        warnings.push(format!("{path}: rows of totals are left out, {count} from row {first} on"));
    }
    converted.map_err(|failure| match failure {
        Failure::Input(reason) => format!("{}: {reason}", path.display()),
        Failure::Read(error) => unreadable(path, error),
        Failure::Write(error) => format!(
            "{} cannot be converted ({error}): free some space in the temporary folder",
            path.display()
        ),
    })
}

/// `skipped` gets the numbers of the rows of totals.
fn convert(
    rows: &mut dyn Iterator<Item = Result<Row, Failure>>,
    source: Source,
    options: &SheetOptions,
    skipped: &mut Vec<u64>,
) -> Result<File, Failure> {
    let is_above =
        |row: &Result<Row, _>| row.as_ref().is_ok_and(|row| Some(row.number) < options.header_row);
    let mut rows = rows.skip_while(is_above);
    let mut sample = rows.by_ref().take(SAMPLE_ROWS).collect::<Result<Vec<_>, _>>()?;
    let header = Header::take_from(&mut sample, source, options.header_row.is_some())?;

    let mut table = Table::new(header.names())?;
    let mut sums = Sums::new(header.names().count(), options.totals);
    let mut rows = sample.into_iter().map(Ok).chain(rows).peekable();
    while let Some(row) = rows.next().transpose()? {
        if header.is_repeated_in(&row) {
            continue;
        }
        let values = header.values(&row);
        if sums.is_total(&values, rows.peek().is_none()).map_err(|reason| row.fault(reason))? {
            skipped.push(row.number);
            continue;
        }
        header.check(&row, source).map_err(|reason| row.fault(reason))?;
        table.push(&values)?;
    }
    Ok(table.finish(source)?)
}
