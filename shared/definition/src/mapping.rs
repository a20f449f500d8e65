//! Mapping files as people and spreadsheets save them. The result is the clean file's, or a
//! problem that names the cause. Values stay text, without outer spaces.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use ticklake_core::model::delimited::{self, SEPARATORS};

use crate::fields::Unique;
use crate::problems::{Place, Problems};
use crate::{Mapping, MappingRow, limits, names};

/// For a file in which nothing shows the separator.
const DOCUMENTED_SEPARATOR: u8 = b'|';

/// A row that is not blank.
struct Row {
    line: u64,
    cells: Vec<String>,
    /// Whether a quote was left open, or closed in the middle of a value.
    misquoted: bool,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Up to the last cell with a value.
    fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}

#[derive(Clone, Copy)]
struct Layout {
    separator: u8,
    /// The rows above the header.
    titles: usize,
}

/// `text` has LF line ends. `expected` are the columns that gold tables ask of this file.
pub(crate) fn read(
    file: &str,
    text: &str,
    expected: &[&str],
    problems: &mut Problems,
) -> Option<Mapping> {
    let shared: Arc<str> = file.into();
    let place = |line| Place { file: shared.clone(), line };
    let (stated, text) = take_sep_line(text);
    let separators = stated.map_or(SEPARATORS.to_vec(), |separator| vec![separator]);
    let named = separators.into_iter().find_map(|separator| by_names(&text, separator, expected));
    let layout = match named.map_or_else(|| by_shape(&text, stated), Ok) {
        Ok(layout) => layout,
        Err(line) => {
            let message = "this line may be a title, or the header of a single column: remove the title, or start the file with the line sep=| if it has one column";
            problems.at(&place(line), message);
            return None;
        }
    };

    let mut rows = rows(&text, layout.separator).skip(layout.titles);
    let Some(header) = rows.next() else {
        problems.in_file(file, "the file is empty: give it a header, such as uf|regiao");
        return None;
    };
    let mut found = Problems::default();
    let mut taken = Unique::columns();
    // A column without a name, such as a margin or a data frame's index, cannot be asked for.
    let named = header.cells.iter().enumerate().filter(|(_, name)| !name.is_empty());
    let (kept, columns): (Vec<usize>, Vec<String>) = named
        .filter_map(|(at, name)| Some((at, taken.column(name, &place(header.line), &mut found)?)))
        .unzip();
    let mut check = |row: &Row| {
        if let Some(message) = fault(row, &header, layout.separator) {
            found.at(&place(row.line), message);
        }
    };
    check(&header);
    let rows: Vec<_> = rows
        .inspect(check)
        .map(|row| {
            let value = |at: &usize| row.cells.get(*at).filter(|cell| !cell.is_empty()).cloned();
            MappingRow { line: row.line, values: kept.iter().map(value).collect() }
        })
        .filter(|row| row.values.iter().any(Option::is_some))
        .collect();
    let mapping = Mapping {
        file: file.to_owned(),
        digest: digest(&columns, &rows),
        types: vec![None; columns.len()],
        session_zone: Default::default(),
        columns,
        rows,
    };
    found.or_else_ok(mapping).map_err(|found| problems.extend(found)).ok()
}

/// Blanks Excel's `sep=;` line, so that the others keep their numbers, and ends the last line.
fn take_sep_line(text: &str) -> (Option<u8>, String) {
    let text = text.trim_end_matches('\u{1a}');
    let Some(separator) = delimited::stated_separator(text.as_bytes()) else {
        return (None, format!("{text}\n"));
    };
    let rest = text.split_once('\n').map_or("", |(_, rest)| rest);
    (Some(separator), format!("\n{rest}\n"))
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let mut reader = delimited::reader(text.as_bytes(), separator);
    let mut record = csv::StringRecord::new();
    let mut start = 0;
    let mut line = 1;
    let next = move || {
        // Valid UTF-8 in memory, split at ASCII, with any number of cells: no error is possible.
        reader.read_record(&mut record).ok().filter(|more| *more)?;
        let end = reader.position().byte() as usize;
        let raw = text.get(start..end)?;
        let first = line + raw.bytes().take_while(|byte| *byte == b'\n').count() as u64;
        start = end;
        line += raw.matches('\n').count() as u64;
        let misquoted = raw.contains('"') && !record.iter().all(|cell| is_spelled_in(cell, raw));
        Some(Row {
            line: first,
            cells: record.iter().map(|cell| clean(cell, raw)).collect(),
            misquoted,
        })
    };
    std::iter::from_fn(next).filter(|row| row.filled() > 0)
}

/// The csv crate forgives a stray quote by dropping it, or by swallowing the rows that follow.
fn is_spelled_in(cell: &str, raw: &str) -> bool {
    let quoted = |text| is_quoted_in(text, raw);
    quoted(cell) || (!cell.contains('\n') && (raw.contains(cell.trim()) || quoted(cell.trim_end())))
}

fn is_quoted_in(cell: &str, raw: &str) -> bool {
    raw.contains(&format!("\"{}\"", cell.replace('"', "\"\"")))
}

fn clean(cell: &str, raw: &str) -> String {
    let bare =
        cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
    // After `a, "b"` the space hides the opening quote from the csv crate.
    match bare.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if cell.starts_with(' ') && !is_quoted_in(cell, raw) => {
            inner.replace("\"\"", "\"").trim().to_owned()
        }
        _ => bare.to_owned(),
    }
}

/// The layout in which one of the first rows has every expected column, if `separator` gives one.
fn by_names(text: &str, separator: u8, expected: &[&str]) -> Option<Layout> {
    if expected.is_empty() {
        return None;
    }
    let has = |row: &Row, name: &str| {
        row.cells.iter().any(|cell| names::folded(cell) == names::folded(name.trim()))
    };
    let is_header = |row: Row| row.filled() > 1 && expected.iter().all(|name| has(&row, name));
    let titles = rows(text, separator).take(limits::TITLE_ROWS + 1).position(is_header)?;
    Some(Layout { separator, titles })
}

/// The layout whose header is the first row with two values. The error is the line of a first row
/// that could be a title, or as well the header of a single column.
fn by_shape(text: &str, stated: Option<u8>) -> Result<Layout, u64> {
    let guessed = || delimited::guess_separator(text.as_bytes());
    let separator = stated.or_else(guessed).unwrap_or(DOCUMENTED_SEPARATOR);
    let rows: Vec<Row> = rows(text, separator).take(limits::TITLE_ROWS + 1).collect();
    let titles = rows.iter().position(|row| row.filled() > 1).unwrap_or(0);
    let layout = Layout { separator, titles };
    if titles == 0 {
        return Ok(layout);
    }
    // `city` above `Rio, RJ` may be a title, or the header of names that hold a comma. A title
    // shows itself by a blank line under it, or by the separators that a spreadsheet pads it with.
    let title = &rows[titles - 1];
    let is_set_apart = title.cells.len() > 1 || title.line + 1 < rows[titles].line;
    let is_common_in_text = stated.is_none() && matches!(separator, b',' | b';');
    if is_common_in_text && !is_set_apart { Err(rows[0].line) } else { Ok(layout) }
}

fn fault(row: &Row, header: &Row, separator: u8) -> Option<String> {
    let columns = header.width();
    let separator = char::from(separator);
    if row.misquoted {
        let remedy = "put quotes around the whole value, and double any quote inside it";
        return Some(format!(
            "a quote in this row is not closed at the end of its value: {remedy}"
        ));
    }
    if row.width() > columns {
        return Some(format!(
            "this row has {} cells and the header on line {} has {columns}: put quotes around a value that holds {separator:?}, name every column, or remove a title above the header",
            row.width(),
            header.line
        ));
    }
    (columns > 1 && row.cells.len() == 1).then(|| {
        format!("this row has no {separator:?}: use the header's separator, or remove the row if it is a note")
    })
}

fn digest(columns: &[String], rows: &[MappingRow]) -> String {
    let mut hash = Sha256::new();
    hash.update((columns.len() as u64).to_le_bytes());
    let values = rows.iter().flat_map(|row| &row.values).map(|v| v.as_deref().unwrap_or_default());
    for text in columns.iter().map(String::as_str).chain(values) {
        hash.update((text.len() as u64).to_le_bytes());
        hash.update(text);
    }
    hex::encode(hash.finalize())
}
