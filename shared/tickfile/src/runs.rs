//! Reads the counts inside an unpacked Parquet page, without expanding the runs that they stand for.

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

/// The decoder of a delta encoding keeps the length of every value of a page.
const MAX_LENGTHS: u64 = 1 << 25;

/// The lengths of a repeated column's rows, which may go on from one page to the next.
#[derive(Default)]
pub(crate) struct RowLengths {
    open: u64,
    longest: u64,
}

impl RowLengths {
    pub fn longest(&self) -> i64 {
        self.longest as i64
    }

    /// `count` values of one repetition level; level zero begins a row.
    fn add(&mut self, begins: bool, count: u64) {
        if count > 0 {
            self.open = if begins { 1 } else { self.open + count };
            self.longest = self.longest.max(self.open);
        }
    }

    /// Levels in the hybrid of runs and bit packing.
    fn add_levels(&mut self, mut levels: Input, width: u64, mut left: u64) -> Option<()> {
        while left > 0 && !levels.0.is_empty() {
            let header = levels.varint()?;
            if header & 1 == 0 {
                let count = left.min(header >> 1);
                self.add(levels.take(width.div_ceil(8))?.iter().all(|byte| *byte == 0), count);
                left -= count;
                continue;
            }
            // Some writers leave off the padding of the last group.
            let length = (header >> 1).saturating_mul(width).min(levels.0.len() as u64);
            let packed = levels.take(length)?;
            let count = left.min(length * 8 / width);
            let is_clear = |bit: u64| packed[(bit / 8) as usize] >> (bit % 8) & 1 == 0;
            (0..count).for_each(|at| self.add((at * width..(at + 1) * width).all(is_clear), 1));
            left -= count;
        }
        Some(())
    }
}

/// The length of the longest entry in a dictionary of byte arrays.
pub(crate) fn longest(dictionary: &[u8]) -> i64 {
    let mut input = Input(dictionary);
    std::iter::from_fn(|| input.prefixed()).map(|entry| entry.len() as i64).max().unwrap_or(0)
}

/// Adds a data page's rows to `rows`; `None` if a count in it cannot be true.
pub(crate) fn check(page: &Page, column: &ColumnDescriptor, rows: &mut RowLengths) -> Option<()> {
    let mut input = Input(page.buffer());
    let count = u64::from(page.num_values());
    let bits = |level: i16| u64::from(16 - level.leading_zeros());
    let rep_bits = bits(column.max_rep_level());
    let def_bits = bits(column.max_def_level());
    let repetitions = match page {
        Page::DataPage { rep_level_encoding, def_level_encoding, .. } => {
            let mut levels = |encoding: Encoding, bits: u64| match encoding {
                Encoding::RLE if bits > 0 => input.prefixed().map(Some),
                _ => input.take((count * bits).div_ceil(8)).map(|_| None),
            };
            let repetitions = levels(*rep_level_encoding, rep_bits)?;
            levels(*def_level_encoding, def_bits)?;
            repetitions
        }
        Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
            let repetitions = input.take((*rep_levels_byte_len).into())?;
            input.take((*def_levels_byte_len).into())?;
            Some(repetitions)
        }
        Page::DictionaryPage { .. } => return Some(()),
    };
    match repetitions {
        _ if rep_bits == 0 => {}
        Some(levels) => rows.add_levels(Input(levels), rep_bits, count)?,
        // The packing that preceded runs: the page is taken for one row.
        None => [(true, 1), (false, count)].into_iter().for_each(|(begins, n)| rows.add(begins, n)),
    }
    let lists = match page.encoding() {
        _ if input.0.is_empty() => 0,
        Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
        Encoding::DELTA_BYTE_ARRAY => 2,
        _ => 0,
    };
    (0..lists).try_for_each(|_| input.skip_deltas(count.min(MAX_LENGTHS)))
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    /// Bytes that follow their length.
    fn prefixed(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(self.take(4)?.try_into().ok()?);
        self.take(length.into())
    }

    fn varint(&mut self) -> Option<u64> {
        let length = self.0.iter().take(10).position(|byte| *byte < 0x80)? + 1;
        let groups = self.take(length as u64)?.iter().rev();
        Some(groups.fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
    }

    /// Passes over a `DELTA_BINARY_PACKED` list of at most `most` numbers.
    fn skip_deltas(&mut self, most: u64) -> Option<()> {
        let block = self.varint()?;
        let parts = self.varint()?;
        let part = block.checked_div(parts).filter(|part| *part > 0)?;
        let count = self.varint().filter(|count| *count <= most && parts <= MAX_LENGTHS)?;
        let _first = self.varint()?;
        let mut left = count.saturating_sub(1);
        while left > 0 {
            let _least = self.varint()?;
            for width in self.take(parts)?.iter().take(left.div_ceil(part) as usize) {
                // The last part may lack its padding too.
                let length = part.checked_mul((*width).into())? / 8;
                self.take(length.min(self.0.len() as u64))?;
                left = left.saturating_sub(part);
            }
        }
        Some(())
    }
}
