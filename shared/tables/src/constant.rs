//! A column with one value in every row, such as a tick's id. It costs the same for any number of rows.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef, TimeUnit, TimestampMicrosecondType};

use crate::pages::{Pages, push_sized};
use crate::{Chunk, Encoder, Result, Summary};

impl Chunk {
    /// `rows` times the first value of `value`, which may be null.
    pub fn constant(field: &FieldRef, value: &ArrayRef, rows: usize) -> Result<Self> {
        let repeat =
            || Encoder::encode(field, &take(value, &UInt32Array::from(vec![0; rows]), None)?);
        let mut plain = Vec::new();
        match value.data_type() {
            kind if kind.is_nested() || !field.is_nullable() || rows == 0 => return repeat(),
            _ if value.is_null(0) => {}
            DataType::Utf8 => push_sized(&mut plain, value.as_string::<i32>().value(0).as_bytes()),
            DataType::Timestamp(TimeUnit::Microsecond, _) => plain
                .extend(value.as_primitive::<TimestampMicrosecondType>().value(0).to_le_bytes()),
            _ => return repeat(),
        }
        let plain = value.is_valid(0).then_some(plain);
        let pages = Pages::constant(plain, rows)?;
        pages.finish(field, &Summary::constant(&value.slice(0, 1), rows))
    }
}
