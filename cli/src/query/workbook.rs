//! A result as an Excel workbook. Its rows wait in a temporary file, and not in memory.
//!
//! Every text is written as a string cell, which Excel never runs as a formula. A value that Excel
//! would change is written as text too: a number of over 15 digits, or a date before March 1900.

use std::io::Write;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType};
use futures::TryStreamExt;
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};
use ticklake_inspect::Answer;
use ticklake_values::text_at;

use crate::failure::{Failure, Result};

const MAX_DIGITS: usize = 15;
/// Excel counts days, and has this number for 1970-01-01.
const UNIX_EPOCH: f64 = 25_569.0;
/// From 1900-03-01, before which Excel's calendar is a day off, to the end of 9999.
const DAYS: std::ops::Range<f64> = 61.0..2_958_466.0;
const MICROS_A_DAY: f64 = 86_400e6;
const COLUMN_WIDTH: u8 = 20;

struct Formats {
    date: Format,
    time: Format,
}

pub async fn write(mut answer: Answer, out: impl Write + Send) -> Result<()> {
    let formats = Formats {
        date: Format::new().set_num_format("yyyy-mm-dd"),
        time: Format::new().set_num_format("yyyy-mm-dd hh:mm:ss"),
    };
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet_with_constant_memory().map_err(unwritable)?;
    let names: Vec<_> = answer.schema.fields().iter().map(|field| field.name()).collect();
    for (name, at) in names.iter().zip(0..) {
        let header = sheet.write_string_with_format(0, at, *name, &Format::new().set_bold());
        header
            .and_then(|sheet| sheet.set_column_width(at, COLUMN_WIDTH))
            .map_err(|error| refused(error, name))?;
    }
    let mut line = 0;
    while let Some(batch) = answer.batches.try_next().await? {
        for row in 0..batch.num_rows() {
            line += 1;
            for ((column, name), at) in batch.columns().iter().zip(&names).zip(0..) {
                write_cell(sheet, (line, at), column, row, &formats)
                    .map_err(|error| refused(error, name))?;
            }
        }
    }
    workbook.save_to_writer(out).map_err(unwritable)
}

fn unwritable(error: XlsxError) -> Failure {
    Failure::Refused(format!("the workbook could not be written ({error}): check -o and TMPDIR"))
}

fn write_cell(
    sheet: &mut Worksheet,
    (line, at): (u32, u16),
    column: &ArrayRef,
    row: usize,
    formats: &Formats,
) -> Result<(), XlsxError> {
    let Some(text) = text_at(column, row) else { return Ok(()) };
    let day = match column.data_type() {
        DataType::Date32 => {
            Some((f64::from(column.as_primitive::<Date32Type>().value(row)), &formats.date))
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            let micros = column.as_primitive::<TimestampMicrosecondType>().value(row);
            Some((micros as f64 / MICROS_A_DAY, &formats.time))
        }
        _ => None,
    };
    if let Some((day, format)) = day.filter(|(day, _)| DAYS.contains(&(day + UNIX_EPOCH))) {
        sheet.write_number_with_format(line, at, day + UNIX_EPOCH, format)?;
    } else if let Some(number) = as_number(&text, column.data_type()) {
        sheet.write_number(line, at, number)?;
    } else if let Some(flags) = column.as_boolean_opt() {
        sheet.write_boolean(line, at, flags.value(row))?;
    } else {
        sheet.write_string(line, at, text)?;
    }
    Ok(())
}

/// A quotient's last places may go. A digit before the point may not, since it may be an id's.
fn as_number(text: &str, kind: &DataType) -> Option<f64> {
    let whole_digits = text.trim_start_matches('-').split('.').next()?.len();
    let fits = kind.is_floating() || (kind.is_numeric() && whole_digits <= MAX_DIGITS);
    text.parse().ok().filter(|number: &f64| fits && number.is_finite())
}

fn refused(error: XlsxError, column: &str) -> Failure {
    let reason = match error {
        XlsxError::RowColumnLimitError => {
            "a sheet holds only 1,048,575 rows and 16,384 columns".into()
        }
        XlsxError::MaxStringLengthExceeded => {
            format!("column {column} has a text of over 32,767 characters, which no cell holds")
        }
        other => format!("column {column}: {other}"),
    };
    Failure::Refused(format!("{reason}: select less, or use --format csv or parquet"))
}
