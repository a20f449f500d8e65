//! What a contract's `protect` asks of a table's columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, FieldRef, Schema};
use rayon::prelude::*;
use ticklake_core::store::secret::ValueHasher;
use ticklake_definition::Column;
use ticklake_definition::names::folded;
use ticklake_tables::DeltaSchema;
use ticklake_values::text_at;

const ROWS_FOR_A_CORE: usize = 1024;

/// Names are folded, and are all that a column has gone by.
#[derive(Clone, Default)]
pub struct Protection {
    pub dropped: Vec<String>,
    pub(super) hashed: Vec<HashedColumn>,
}

#[derive(Clone)]
pub(super) struct HashedColumn {
    pub names: Vec<String>,
    /// As the source has it, while a contract says so.
    pub declared: Option<Column>,
    pub hasher: ValueHasher,
}

impl Protection {
    pub(super) fn is_empty(&self) -> bool {
        self.dropped.is_empty() && self.hashed.is_empty()
    }

    pub(super) fn hashes(&self, name: &str) -> bool {
        HashedColumn::among(&self.hashed, &folded(name)).is_some()
    }

    pub(super) fn with_hashes_as_text(&self, schema: &DeltaSchema) -> DeltaSchema {
        let retyped = |field: &FieldRef| match self.hashes(field.name()) {
            true => Arc::new(field.as_ref().clone().with_data_type(DataType::Utf8)),
            false => field.clone(),
        };
        DeltaSchema(Arc::new(Schema::new(Vec::from_iter(schema.0.fields().iter().map(retyped)))))
    }
}

impl HashedColumn {
    pub fn among<'a>(all: &'a [Self], folded_name: &str) -> Option<&'a Self> {
        all.iter().find(|column| column.names.iter().any(|name| name == folded_name))
    }

    pub fn hash(&self, text: &str) -> String {
        self.hasher.hash_as_text(text, self.is_whole_number())
    }

    fn is_whole_number(&self) -> bool {
        self.declared.as_ref().is_some_and(Column::is_whole_number)
    }

    pub fn hash_all(&self, values: &ArrayRef) -> ArrayRef {
        let texts = match values.as_string_opt::<i32>() {
            Some(texts) => texts.clone(),
            None => (0..values.len()).map(|row| plain_text(values, row)).collect(),
        };
        let is_whole_number = self.is_whole_number();
        let mut hashes = vec![[0; ValueHasher::LENGTH]; texts.len()];
        hashes.par_iter_mut().with_min_len(ROWS_FOR_A_CORE).enumerate().for_each(|(row, hash)| {
            if texts.is_valid(row) {
                *hash = self.hasher.hash(texts.value(row), is_whole_number);
            }
        });
        let offsets = OffsetBuffer::from_repeated_length(ValueHasher::LENGTH, texts.len());
        Arc::new(StringArray::new(offsets, hashes.into_flattened().into(), texts.nulls().cloned()))
    }
}

/// Some writers store text as bytes. It must get the hash that `erase` makes of the same text.
fn plain_text(values: &ArrayRef, row: usize) -> Option<String> {
    let bytes = match values.data_type() {
        _ if values.is_null(row) => return None,
        DataType::Binary => values.as_binary::<i32>().value(row),
        DataType::LargeBinary => values.as_binary::<i64>().value(row),
        DataType::BinaryView => values.as_binary_view().value(row),
        DataType::FixedSizeBinary(_) => values.as_fixed_size_binary().value(row),
        _ => return text_at(values, row),
    };
    String::from_utf8(bytes.into()).ok().or_else(|| text_at(values, row))
}

/// Whether a column is as [`HashedColumn::hash_all`] would leave it.
pub(super) fn is_hashed(values: &ArrayRef) -> bool {
    let texts = values.as_string_opt::<i32>();
    texts.is_some_and(|texts| texts.iter().flatten().all(ValueHasher::is_hash))
}
