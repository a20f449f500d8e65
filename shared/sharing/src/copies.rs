//! A link gives a whole file. So a table that has columns to hide is shared through copies of its
//! files that lack them. Cleanup and erasure delete a copy with its original.

use std::collections::HashMap;

use object_store::ObjectStoreExt;
use object_store::path::Path;
use ticklake_context::{Context, Result, fingerprint, pool};
use ticklake_core::model::layout;
use ticklake_core::model::table_id::Layer;
use ticklake_state::read_as;
use ticklake_tables::{DataFile, DeltaSchema, EncodedFile, Encoder, StoredFile};

use crate::tables::SharedTable;

/// Returns the name of the copies' folder, and the copies.
pub(crate) async fn of(cx: &Context, table: &SharedTable) -> Result<(String, Vec<DataFile>)> {
    let names = Vec::from_iter(table.schema.0.fields().iter().map(|field| field.name()));
    let columns = fingerprint(&names);
    let to = layout::shared_folder(&cx.scope, &table.name, &columns);
    let listed = cx.lake().list(&to).await?.into_iter();
    let sizes: HashMap<Path, u64> = listed.map(|object| (object.location, object.size)).collect();
    let (job, schema) = (cx.clone(), table.schema.clone());
    let from = cx.folder(&Layer::Gold.table(&table.name));
    let copy = move |file: DataFile| {
        let key = file.key(&to);
        if let Some(bytes) = sizes.get(&key) {
            return Ok(DataFile { bytes: *bytes, ..file });
        }
        let original = pool::wait(StoredFile::fetch(job.store(), &from, &file))?;
        let content = with_only(&original, &schema)?.into_content();
        let bytes = content.content_length() as u64;
        pool::wait(job.store().put(&key, content))?;
        Ok(DataFile { bytes, ..file })
    };
    Ok((columns, cx.pool.map(table.files.clone(), copy).await?))
}

fn with_only(file: &StoredFile, schema: &DeltaSchema) -> Result<EncodedFile> {
    let mut chunks = Vec::new();
    for field in schema.0.fields() {
        chunks.push(match file.copy(field.name(), field)? {
            Some(chunk) => chunk,
            None => Encoder::encode(field, &read_as(file, field, None)?)?,
        });
    }
    Ok(EncodedFile::assemble(chunks)?)
}
