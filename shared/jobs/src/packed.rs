//! Arrow's rows and schemas inside JSON, exactly as they are: an IPC stream in base64.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

#[derive(Clone, Debug)]
pub struct PackedRows(pub RecordBatch);

#[derive(Clone, Debug)]
pub struct PackedSchema(pub SchemaRef);

impl Serialize for PackedRows {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let encode = || -> Result<_, ArrowError> {
            let mut writer = StreamWriter::try_new(Vec::new(), self.0.schema_ref())?;
            writer.write(&self.0)?;
            writer.into_inner()
        };
        serializer.serialize_str(&BASE64_STANDARD.encode(encode().map_err(ser::Error::custom)?))
    }
}

impl<'de> Deserialize<'de> for PackedRows {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let bytes = BASE64_STANDARD.decode(text).map_err(de::Error::custom)?;
        let mut reader = StreamReader::try_new(&bytes[..], None).map_err(de::Error::custom)?;
        let rows = reader.next().ok_or_else(|| de::Error::custom("there are no rows"))?;
        rows.map(Self).map_err(de::Error::custom)
    }
}

impl Serialize for PackedSchema {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        PackedRows(RecordBatch::new_empty(self.0.clone())).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PackedSchema {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        PackedRows::deserialize(deserializer).map(|rows| Self(rows.0.schema()))
    }
}
