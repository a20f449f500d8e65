//! `_metadata_row_hash`. This is part of the stored format; `docs/lake.md` defines it.
//!
//! A row's hash is the wrapping sum of a 128-bit XXH3 for each value that is not null, seeded by
//! the column's name and the kind of value. A sum needs no column order, and lets whole columns be
//! hashed at a time.

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::*;
use arrow::error::ArrowError;
use ticklake_definition::names;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

const HEX_LENGTH: usize = 32;

#[derive(Debug)]
pub struct RowHasher {
    sums: Vec<u128>,
}

impl RowHasher {
    pub fn new(rows: usize) -> Self {
        Self { sums: vec![0; rows] }
    }

    /// Adds a column that has one of Delta's types, or is a dictionary of one.
    pub fn add(&mut self, name: &str, column: &dyn Array) -> Result<(), ArrowError> {
        add(&mut self.sums, &names::folded(name), column)
    }

    /// Adds a value that its column could not hold.
    pub fn add_rescued(&mut self, name: &str, row: usize, text: &str) {
        let hash = xxh3_128_with_seed(text.as_bytes(), seed(&names::folded(name), "rescued"));
        self.sums[row] = self.sums[row].wrapping_add(hash);
    }

    pub fn into_numbers(self) -> Vec<u128> {
        self.sums
    }

    /// Each row's hash as 32 lower-case hex digits.
    pub fn finish(self) -> StringArray {
        let mut digits = vec![0; self.sums.len() * HEX_LENGTH];
        for (out, sum) in digits.chunks_exact_mut(HEX_LENGTH).zip(&self.sums) {
            for (out, word) in out.chunks_exact_mut(8).zip([sum >> 96, sum >> 64, sum >> 32, *sum])
            {
                out.copy_from_slice(&hex_digits(word as u32));
            }
        }
        StringArray::new(
            OffsetBuffer::from_repeated_length(HEX_LENGTH, self.sums.len()),
            digits.into(),
            None,
        )
    }
}

/// Spreads eight nibbles over eight bytes and turns them into ASCII all at once.
fn hex_digits(word: u32) -> [u8; 8] {
    let mut spread = u64::from(word);
    spread = (spread | spread << 16) & 0x0000_ffff_0000_ffff;
    spread = (spread | spread << 8) & 0x00ff_00ff_00ff_00ff;
    spread = (spread | spread << 4) & 0x0f0f_0f0f_0f0f_0f0f;
    let letters = ((spread + 0x0606_0606_0606_0606) >> 4) & 0x0101_0101_0101_0101;
    (spread + 0x3030_3030_3030_3030 + letters * u64::from(b'a' - b'0' - 10)).to_be_bytes()
}

fn seed(name: &str, kind: &str) -> u64 {
    xxh3_64(format!("{kind}:{name}").as_bytes())
}

#[inline(always)]
fn accumulate(sums: &mut [u128], nulls: Option<&NullBuffer>, hashes: impl Iterator<Item = u128>) {
    let pairs = sums.iter_mut().zip(hashes);
    match nulls.filter(|nulls| nulls.null_count() > 0) {
        None => pairs.for_each(|(sum, hash)| *sum = sum.wrapping_add(hash)),
        Some(nulls) => pairs
            .zip(nulls)
            .filter(|(_, valid)| *valid)
            .for_each(|((sum, hash), _)| *sum = sum.wrapping_add(hash)),
    }
}

fn fixed<T: ArrowPrimitiveType, const N: usize>(
    sums: &mut [u128],
    column: &dyn Array,
    seed: u64,
    bytes: impl Fn(T::Native) -> [u8; N],
) {
    let values = column.as_primitive::<T>().values().iter();
    accumulate(sums, column.nulls(), values.map(|value| xxh3_128_with_seed(&bytes(*value), seed)));
}

fn spans(
    sums: &mut [u128],
    column: &dyn Array,
    offsets: &[i32],
    hash: impl Fn(std::ops::Range<usize>) -> u128,
) {
    accumulate(
        sums,
        column.nulls(),
        offsets.windows(2).map(|ends| hash(ends[0] as usize..ends[1] as usize)),
    );
}

/// The hash of each value alone; zero for null.
fn each(name: &str, column: &ArrayRef) -> Result<Vec<u128>, ArrowError> {
    let mut hashes = vec![0; column.len()];
    add(&mut hashes, name, column)?;
    Ok(hashes)
}

fn of_hashes(hashes: &[u128], seed: u64) -> u128 {
    xxh3_128_with_seed(&hashes.iter().flat_map(|hash| hash.to_le_bytes()).collect::<Vec<_>>(), seed)
}

fn add(sums: &mut [u128], name: &str, column: &dyn Array) -> Result<(), ArrowError> {
    let seed = |kind: &str| seed(name, kind);
    let float = |value: f64| {
        if value.is_nan() { 0x7ff8_0000_0000_0000 } else { value.to_bits() }.to_le_bytes()
    };
    match column.data_type() {
        DataType::Int8 => {
            fixed::<Int8Type, 8>(sums, column, seed("integer"), |v| i64::from(v).to_le_bytes())
        }
        DataType::Int16 => {
            fixed::<Int16Type, 8>(sums, column, seed("integer"), |v| i64::from(v).to_le_bytes())
        }
        DataType::Int32 => {
            fixed::<Int32Type, 8>(sums, column, seed("integer"), |v| i64::from(v).to_le_bytes())
        }
        DataType::Int64 => fixed::<Int64Type, 8>(sums, column, seed("integer"), i64::to_le_bytes),
        DataType::Float32 => {
            fixed::<Float32Type, 8>(sums, column, seed("float"), |v| float(v.into()))
        }
        DataType::Float64 => fixed::<Float64Type, 8>(sums, column, seed("float"), float),
        DataType::Date32 => {
            fixed::<Date32Type, 8>(sums, column, seed("date"), |v| i64::from(v).to_le_bytes())
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            fixed::<TimestampMicrosecondType, 8>(sums, column, seed("timestamp"), i64::to_le_bytes)
        }
        DataType::Decimal128(_, scale) => fixed::<Decimal128Type, 16>(
            sums,
            column,
            seed(&format!("decimal{scale}")),
            i128::to_le_bytes,
        ),
        DataType::Boolean => {
            let hashes = [0, 1].map(|byte| xxh3_128_with_seed(&[byte], seed("boolean")));
            accumulate(
                sums,
                column.nulls(),
                column.as_boolean().values().iter().map(|value| hashes[usize::from(value)]),
            );
        }
        DataType::Utf8 => {
            let texts = column.as_string::<i32>();
            let seed = seed("string");
            spans(sums, column, texts.value_offsets(), |span| {
                xxh3_128_with_seed(&texts.value_data()[span], seed)
            });
        }
        DataType::Binary => {
            let bytes = column.as_binary::<i32>();
            let seed = seed("binary");
            spans(sums, column, bytes.value_offsets(), |span| {
                xxh3_128_with_seed(&bytes.value_data()[span], seed)
            });
        }
        DataType::Dictionary(key, _) if **key == DataType::Int32 => {
            let dictionary = column.as_dictionary::<Int32Type>();
            let hashes = each(name, dictionary.values())?;
            let keys = dictionary.keys().values().iter();
            accumulate(
                sums,
                column.nulls(),
                keys.map(|key| hashes.get(*key as usize).copied().unwrap_or(0)),
            );
        }
        DataType::List(_) => {
            let list = column.as_list::<i32>();
            let seed = seed("array");
            let items = each(name, list.values())?;
            spans(sums, column, list.value_offsets(), |span| of_hashes(&items[span], seed));
        }
        DataType::Map(..) => {
            let map = column.as_map();
            let seed = seed("map");
            let keys = each(name, map.keys())?;
            let values = each(name, map.values())?;
            let entries = |span: std::ops::Range<usize>| {
                span.map(|at| of_hashes(&[keys[at], values[at]], seed)).fold(0, u128::wrapping_add)
            };
            spans(sums, column, map.value_offsets(), |span| of_hashes(&[entries(span)], seed));
        }
        DataType::Struct(fields) => {
            let mut inner = vec![0; column.len()];
            let seed = seed("struct");
            for (field, member) in fields.iter().zip(column.as_struct().columns()) {
                add(&mut inner, &names::folded(field.name()), member)?;
            }
            accumulate(sums, column.nulls(), inner.iter().map(|sum| of_hashes(&[*sum], seed)));
        }
        other => {
            return Err(ArrowError::InvalidArgumentError(format!("{other} is not a Delta type")));
        }
    }
    Ok(())
}
