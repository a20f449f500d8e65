//! An Arrow schema that is stored as Delta's own JSON.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;
use deltalake::kernel::StructType;
use deltalake::kernel::engine::arrow_conversion::{TryIntoArrow, TryIntoKernel};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeltaSchema(pub SchemaRef);

/// The key under which Delta's readers look for a column's description.
const COMMENT: &str = "comment";

impl DeltaSchema {
    /// With exactly the comments that `comment` gives for the columns' names.
    pub fn with_comments<'a>(&self, comment: impl Fn(&str) -> Option<&'a String>) -> Self {
        let commented = |field: &FieldRef| {
            let mut metadata = field.metadata().clone();
            metadata.remove(COMMENT);
            metadata.extend(comment(field.name()).map(|text| (COMMENT.to_owned(), text.clone())));
            field.as_ref().clone().with_metadata(metadata)
        };
        Self(Arc::new(Schema::new(self.0.fields().iter().map(commented).collect::<Vec<_>>())))
    }

    pub(crate) fn to_delta(&self) -> Result<StructType, ArrowError> {
        self.0.as_ref().try_into_kernel()
    }

    pub(crate) fn from_delta(schema: &StructType) -> Result<Self, ArrowError> {
        let schema: Schema = schema.try_into_arrow()?;
        Ok(Self(Arc::new(schema)))
    }
}

impl Default for DeltaSchema {
    fn default() -> Self {
        Self(Arc::new(Schema::empty()))
    }
}

impl Serialize for DeltaSchema {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_delta().map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for DeltaSchema {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_delta(&StructType::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
