//! Walks Thrift's compact encoding without building anything from it.
//!
//! The parquet crate trusts the sizes and the depth that a file states, and neither a failed
//! allocation nor a stack overflow can be caught. So they are looked at here first.

use std::ops::Range;

const MAX_DEPTH: usize = 16;

/// A field that has just been walked: the ids that lead to it, its bytes, and its value if it is
/// an integer.
pub(crate) type Visitor<'a> = dyn FnMut(&[i16], Range<usize>, Option<i64>) + 'a;

/// Walks the struct at the start of `bytes` and returns its length; `None` if it is malformed or
/// cut short.
pub(crate) fn walk(bytes: &[u8], visit: &mut Visitor) -> Option<usize> {
    let mut walker = Walker { bytes, at: 0, path: Vec::new(), visit };
    walker.fields(0)?;
    Some(walker.at)
}

struct Walker<'a, 'v> {
    bytes: &'a [u8],
    at: usize,
    path: Vec<i16>,
    visit: &'a mut Visitor<'v>,
}

impl Walker<'_, '_> {
    fn skip(&mut self, count: usize) -> Option<()> {
        self.at = self.at.checked_add(count).filter(|end| *end <= self.bytes.len())?;
        Some(())
    }

    fn byte(&mut self) -> Option<u8> {
        self.skip(1)?;
        Some(self.bytes[self.at - 1])
    }

    fn unsigned(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn fields(&mut self, depth: usize) -> Option<()> {
        let mut id: i16 = 0;
        loop {
            let start = self.at;
            let header = self.byte()?;
            if header == 0 {
                return Some(());
            }
            id = match header >> 4 {
                0 => self.signed()?.try_into().ok()?,
                step => id.checked_add(step.into())?,
            };
            self.path.push(id);
            let integer = match header & 0x0f {
                // A boolean field's value is its type.
                1 | 2 => None,
                4..=6 => Some(self.signed()?),
                kind => self.value(kind, depth + 1).map(|()| None)?,
            };
            (self.visit)(&self.path, start..self.at, integer);
            self.path.pop();
        }
    }

    fn value(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > MAX_DEPTH => None,
            1..=3 => self.skip(1),
            4..=6 => self.unsigned().map(drop),
            7 => self.skip(8),
            8 => self.unsigned().and_then(|length| self.skip(length.try_into().ok()?)),
            9 | 10 => {
                let header = self.byte()?;
                let count =
                    if header >> 4 == 15 { self.unsigned()? } else { u64::from(header >> 4) };
                (0..count).try_for_each(|_| self.value(header & 0x0f, depth + 1))
            }
            12 => self.fields(depth),
            _ => None,
        }
    }
}
