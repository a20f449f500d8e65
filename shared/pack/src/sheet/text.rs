//! The rows of a CSV or TSV file.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use ticklake_core::model::delimited;
use ticklake_core::model::text::line_ends;

use super::{Failure, Quotes, Row, SheetOptions};

/// What is looked at to choose the separator.
const START_BYTES: u64 = 64 << 10;
/// A quote that is left open makes one row of the rest of the file.
const MAX_ROW_BYTES: usize = 128 << 20;
const MISQUOTED: &str = "a quote is not closed at the end of its value: double any quote inside a value, or give `--quotes backslash` if they are written as \\\", or `--quotes none` if no value is quoted";

/// Keeps what the csv crate has read. That forgives a stray quote by dropping it, or by swallowing
/// the rows that follow, so each row is compared with its bytes.
struct Recorded {
    input: Box<dyn Read>,
    bytes: Vec<u8>,
    /// Where in the input `bytes` start, and where the next row does.
    offset: u64,
    next_row: u64,
}

impl Read for Recorded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.drain(..(self.next_row - self.offset) as usize);
        self.offset = self.next_row;
        if self.bytes.len() > MAX_ROW_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let count = self.input.read(buffer)?;
        self.bytes.extend(&buffer[..count]);
        Ok(count)
    }
}

impl Recorded {
    /// The bytes of the row that ends at `end`.
    fn take_row(&mut self, end: u64) -> &[u8] {
        let start = std::mem::replace(&mut self.next_row, end);
        &self.bytes[(start - self.offset) as usize..(end - self.offset) as usize]
    }
}

pub(super) struct Rows {
    reader: csv::Reader<Recorded>,
    pub separator: u8,
    quotes: Option<Quotes>,
    /// The name of the encoding that the user stated, whose decoder marks what it cannot read.
    stated: Option<&'static str>,
    line: u64,
    /// Whether the last row ended in a CR, which an LF may complete.
    after_return: bool,
    has_sep_line: bool,
}

impl Rows {
    pub fn open(path: &Path, options: &SheetOptions) -> Result<Self, Failure> {
        let stated = options.encoding.filter(|encoding| encoding.name() != "UTF-8");
        let mut input = DecodeReaderBytesBuilder::new()
            .encoding(stated)
            .bom_override(true)
            .strip_bom(true)
            .utf8_passthru(stated.is_none())
            .build(File::open(path).map_err(Failure::Read)?);
        let mut start = Vec::new();
        input.by_ref().take(START_BYTES).read_to_end(&mut start).map_err(Failure::Read)?;
        if start.contains(&0) {
            let reason = "this is not text: save it as CSV in UTF-8, or give its --encoding, such as utf-16le";
            return Err(Failure::Input(reason.into()));
        }
        let in_sep_line = delimited::stated_separator(&start);
        let separator = in_sep_line.or_else(|| delimited::guess_separator(&start)).unwrap_or(b',');
        let input = Box::new(Cursor::new(start).chain(input));
        let reader = delimited::builder(separator)
            .quoting(options.quotes != Some(Quotes::None))
            .escape((options.quotes == Some(Quotes::Backslash)).then_some(b'\\'))
            .from_reader(Recorded { input, bytes: Vec::new(), offset: 0, next_row: 0 });
        Ok(Self {
            reader,
            separator,
            quotes: options.quotes,
            stated: stated.map(|encoding| encoding.name()),
            line: 1,
            after_return: false,
            has_sep_line: in_sep_line.is_some(),
        })
    }

    /// A blank one too.
    fn read_row(&mut self) -> Result<Option<Row>, Failure> {
        let mut cells = csv::ByteRecord::new();
        match self.reader.read_byte_record(&mut cells).map_err(csv::Error::into_kind) {
            Ok(true) => {}
            Ok(false) => return Ok(None),
            Err(csv::ErrorKind::Io(error)) if error.kind() != io::ErrorKind::FileTooLarge => {
                return Err(Failure::Read(error));
            }
            Err(_) => {
                let (line, limit) = (self.line, MAX_ROW_BYTES >> 20);
                let reason =
                    format!("row {line} is over the limit of {limit} MiB: close any quote in it");
                return Err(Failure::Input(reason));
            }
        }
        let end = self.reader.position().byte();
        let mut raw = self.reader.get_mut().take_row(end);
        if self.after_return {
            raw = raw.strip_prefix(b"\n").unwrap_or(raw);
        }
        self.after_return = raw.ends_with(b"\r");
        let (blank_lines, raw) =
            raw.split_at(raw.iter().take_while(|byte| is_line_end(byte)).count());
        let number = self.line + line_ends(blank_lines) as u64;
        self.line = number + line_ends(raw) as u64;

        let fault = |reason: &str| Failure::Input(format!("row {number}: {reason}"));
        if self.quotes != Some(Quotes::None) && raw.contains(&b'"') {
            if !is_well_quoted(raw, self.separator, self.quotes == Some(Quotes::Backslash)) {
                return Err(fault(MISQUOTED));
            }
            if self.quotes.is_none() && may_be_several_rows(raw, self.separator, cells.len()) {
                return Err(fault(
                    "a quote here may open a value of several lines, or be part of its text: give `--quotes doubled` for the first, or `--quotes none` for the second",
                ));
            }
        }
        let is_whole = |cells: &csv::StringRecord| {
            self.stated.is_none() || !cells.as_slice().contains(char::REPLACEMENT_CHARACTER)
        };
        let Some(cells) = csv::StringRecord::from_byte_record(cells).ok().filter(is_whole) else {
            return Err(Failure::Input(format!(
                "line {number} is not {}: save the file as UTF-8, or give its --encoding, such as windows-1252",
                self.stated.unwrap_or("UTF-8")
            )));
        };
        Ok(Some(Row { number, cells }))
    }
}

impl Iterator for Rows {
    type Item = Result<Row, Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let row = self.read_row().transpose()?;
            // Some programs for DOS end a file with the character SUB.
            let is_blank = |row: &Row| row.filled().all(|cell| cell == "\u{1a}");
            if !std::mem::take(&mut self.has_sep_line) && !row.as_ref().is_ok_and(is_blank) {
                return Some(row);
            }
        }
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// Whether each value that starts with a quote ends with the one that closes it.
fn is_well_quoted(raw: &[u8], separator: u8, has_backslashes: bool) -> bool {
    let mut bytes = raw.iter().copied().peekable();
    let ends_value = |byte: &u8| *byte == separator || is_line_end(byte);
    while bytes.peek().is_some() {
        if bytes.next_if_eq(&b'"').is_none() {
            bytes.find(ends_value);
            continue;
        }
        loop {
            match bytes.next() {
                None => return false,
                Some(b'\\') if has_backslashes => drop(bytes.next()),
                Some(b'"') if bytes.next_if_eq(&b'"').is_none() => break,
                Some(_) => {}
            }
        }
        if bytes
            .find(|byte| ends_value(byte) || *byte != b' ')
            .is_some_and(|byte| !ends_value(&byte))
        {
            return false;
        }
    }
    true
}

/// Whether each line of a row is as wide as the whole. An address of two lines, beside one other
/// column, often is, so commas and semicolons need more.
fn may_be_several_rows(raw: &[u8], separator: u8, width: usize) -> bool {
    let lines = || raw.split(is_line_end).filter(|line| !line.is_empty());
    let is_as_wide = |line: &[u8]| line.split(|byte| *byte == separator).count() == width;
    let least = if matches!(separator, b',' | b';') && width == 2 { 3 } else { 2 };
    width > 1 && lines().count() >= least && lines().all(is_as_wide)
}
