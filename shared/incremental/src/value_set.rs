//! The values of one column that a search is for.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, UInt32Array, make_comparator,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{SortOptions, cast, partition, sort, take};
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use foldhash::fast::RandomState;

type Result<T> = std::result::Result<T, ArrowError>;

/// Whether values of the type are equal in SQL only where their bytes are. Floats have two zeros, and
/// one day equals 24 hours.
pub fn is_plain(kind: &DataType) -> bool {
    use DataType as T;
    is_whole_number(kind)
        || matches!(
            kind,
            T::Boolean | T::UInt64 | T::Utf8 | T::Binary | T::Decimal128(..) | T::Decimal256(..)
        )
}

fn is_whole_number(kind: &DataType) -> bool {
    kind.is_signed_integer() || matches!(kind, DataType::Date32 | DataType::Timestamp(..))
}

#[derive(Debug)]
pub struct ValueSet {
    /// Each once, and no null.
    sorted: ArrayRef,
    has_null: bool,
    members: Members,
}

#[derive(Debug)]
enum Members {
    /// Most keys are whole numbers, and a search tests millions of them. These lie close together,
    /// and each has the bit at its distance from the least.
    Bits {
        least: i64,
        bits: BooleanBuffer,
    },
    Numbers(HashSet<i64, RandomState>),
    Bytes(RowConverter, HashSet<Box<[u8]>, RandomState>),
}

impl Members {
    /// Beyond either, the bits would take longer to clear than they save.
    const BITS_FOR_A_NUMBER: u64 = 8192;
    const MAX_BITS: u64 = 1 << 26;

    fn of_numbers(sorted: &[i64]) -> Self {
        let (least, greatest) = (sorted.first().unwrap_or(&0), sorted.last().unwrap_or(&0));
        let span = greatest.abs_diff(*least);
        if span >= Self::MAX_BITS.min(Self::BITS_FOR_A_NUMBER * sorted.len() as u64) {
            return Self::Numbers(sorted.iter().copied().collect());
        }
        let mut bits = BooleanBufferBuilder::new(0);
        bits.append_n(span as usize + 1, false);
        sorted.iter().for_each(|number| bits.set_bit(number.abs_diff(*least) as usize, true));
        Self::Bits { least: *least, bits: bits.finish() }
    }
}

impl ValueSet {
    /// The values of a column whose type [`is_plain`].
    pub fn of(column: &ArrayRef) -> Result<Self> {
        let nulls = column.logical_null_count();
        let all = sort(column, None)?.slice(nulls, column.len() - nulls);
        let runs = partition(std::slice::from_ref(&all))?.ranges();
        let firsts = UInt32Array::from_iter_values(runs.iter().map(|run| run.start as u32));
        let sorted = take(&all, &firsts, None)?;
        let members = if is_whole_number(sorted.data_type()) {
            let numbers = cast(&sorted, &DataType::Int64)?;
            Members::of_numbers(numbers.as_primitive::<Int64Type>().values())
        } else {
            let converter = RowConverter::new(vec![SortField::new(sorted.data_type().clone())])?;
            let rows = converter.convert_columns(std::slice::from_ref(&sorted))?;
            Members::Bytes(converter, rows.iter().map(|row| row.data().into()).collect())
        };
        Ok(Self { sorted, has_null: nulls > 0, members })
    }

    pub(crate) fn without_null(self) -> Self {
        Self { has_null: false, ..self }
    }

    pub(crate) fn has_null(&self) -> bool {
        self.has_null
    }

    pub fn len(&self) -> usize {
        self.sorted.len() + usize::from(self.has_null)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many values, other than null, are in both.
    pub fn shared_with(&self, other: &Self) -> Result<usize> {
        Ok(self.contains(&other.sorted)?.true_count())
    }

    pub(crate) fn is_subset_of(&self, other: &Self) -> Result<bool> {
        Ok((other.has_null || !self.has_null) && other.shared_with(self)? == self.sorted.len())
    }

    pub fn contains(&self, column: &ArrayRef) -> Result<BooleanArray> {
        let found = match &self.members {
            Members::Bits { least, bits } => test_numbers(column, |number| {
                // One below the least wraps around, to far past the last bit.
                let distance = number.wrapping_sub(*least) as u64;
                distance < bits.len() as u64 && bits.value(distance as usize)
            })?,
            Members::Numbers(members) => test_numbers(column, |number| members.contains(&number))?,
            Members::Bytes(converter, members) => {
                let rows = converter.convert_columns(&[cast(column, self.sorted.data_type())?])?;
                rows.iter().map(|row| members.contains(row.data())).collect()
            }
        };
        Ok(match column.logical_nulls() {
            None => found,
            Some(valid) if self.has_null => &found | &!valid.inner(),
            Some(valid) => &found & valid.inner(),
        }
        .into())
    }

    /// For each pair of `ranges`, a least and a greatest value: whether a file with that range may
    /// have one of these values.
    pub(crate) fn overlaps(&self, ranges: &ArrayRef) -> Result<Vec<bool>> {
        let ranges = cast(ranges, self.sorted.data_type())?;
        let compare = make_comparator(&self.sorted, &ranges, SortOptions::default())?;
        let positions = Vec::from_iter(0..self.sorted.len());
        let overlaps = |least: usize| {
            let greatest = least + 1;
            if self.has_null || ranges.is_null(least) || ranges.is_null(greatest) {
                return true;
            }
            let first = positions.partition_point(|at| compare(*at, least) == Ordering::Less);
            first < positions.len() && compare(first, greatest) != Ordering::Greater
        };
        Ok((0..ranges.len()).step_by(2).map(overlaps).collect())
    }

    /// The condition that `value` is one of these.
    pub(crate) fn has(self: &Arc<Self>, value: Expr) -> Expr {
        let within =
            Within { values: self.clone(), signature: Signature::any(1, Volatility::Immutable) };
        ScalarUDF::new_from_impl(within).call(vec![value])
    }
}

fn test_numbers(column: &ArrayRef, test: impl Fn(i64) -> bool) -> Result<BooleanBuffer> {
    let numbers = cast(column, &DataType::Int64)?;
    let numbers: &[i64] = numbers.as_primitive::<Int64Type>().values();
    Ok(BooleanBuffer::collect_bool(numbers.len(), |at| test(numbers[at])))
}

#[derive(Debug)]
struct Within {
    values: Arc<ValueSet>,
    signature: Signature,
}

impl PartialEq for Within {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.values, &other.values)
    }
}

impl Eq for Within {}

impl Hash for Within {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.values).hash(state);
    }
}

impl ScalarUDFImpl for Within {
    fn name(&self) -> &str {
        "within"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> ticklake_sql::Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> ticklake_sql::Result<ColumnarValue> {
        let column = call.args[0].to_array(call.number_rows)?;
        Ok(ColumnarValue::Array(Arc::new(self.values.contains(&column)?)))
    }
}
